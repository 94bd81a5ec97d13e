"""Telling numbers from categories, and both from ids and free text, which no model can fill."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

from wgnn_jax.columns.column import DATES, DURATIONS, Column, as_numbers, is_plain_float

KINDS = ("numerical", "categorical", "unmodelled")
MAX_CATEGORIES = 1000

# Text with more distinct values than this, and than half its rows, is taken for ids.
_FEW_CATEGORIES = 50
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_ID_NAME = re.compile(r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$")
_DAY = 86_400.0
# A number's range may be its scale's, but the calendar goes on. So a date may be filled outside
# those seen, by this share of their span.
_DATE_MARGIN = 0.25


def describe(cells: pd.Series, kind: str | None, find_ids: bool) -> Column:
    """The `Column` for these cells. A `kind` of None is inferred."""
    name = cells.name
    seen = cells if is_plain_float(cells) else cells.dropna()  # NumPy drops NaN faster, below.
    if (is_empty := bool(pd.isna(seen.array).all())) or kind == "unmodelled":
        return Column(name, "unmodelled", "no observed value" if is_empty else "as asked")
    content = types.infer_dtype(seen)
    if kind == "numerical" or (kind is None and content in _NUMBERS + DATES + DURATIONS):
        numbers = as_numbers(seen)
        numbers = numbers[~np.isnan(numbers)]
        steps = (_DAY, 1.0) if content in DATES + DURATIONS else (1.0,)
        step = next(
            (step for step in steps if (np.floor(numbers / step) * step == numbers).all()), 0.0
        )
        if find_ids and kind is None and step and content in _NUMBERS and _are_ids(cells, numbers):
            return Column(name, "unmodelled", "ids")
        margin = _DATE_MARGIN * np.ptp(numbers) * (content in DATES)
        margin -= margin % step if step else 0
        limits = float(numbers.min() - margin), float(numbers.max() + margin)
        return Column(name, "numerical", "", (), *limits, step, content)
    seen = seen.dropna()
    if not all(map(types.is_hashable, seen.head(100))):
        return Column(name, "unmodelled", "neither numbers nor text")
    values = sorted(seen.astype(object).unique(), key=str)
    declared = kind is not None or content == "categorical"
    unrepeated = len(values) == len(seen) and (len(seen) >= 10 or is_id_name(name))
    if not declared and (unrepeated or len(values) > max(_FEW_CATEGORIES, len(seen) / 2)):
        return Column(name, "unmodelled", "ids or free text")
    if len(values) > MAX_CATEGORIES:
        return Column(name, "unmodelled", f"over {MAX_CATEGORIES:,} categories")
    return Column(name, "categorical", "", tuple(values), 0, len(values) - 1, 1)


def is_id_name(name: Hashable) -> bool:
    return _ID_NAME.search(str(name)) is not None


def _are_ids(cells: pd.Series, numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and are named as ids, too long for floats, or a count."""
    count = len(numbers) == len(cells) == np.ptp(numbers) + 1 > _FEW_CATEGORIES
    long = types.is_integer_dtype(cells) and numbers.max() > 2**53
    return bool(count or long or is_id_name(cells.name)) and cells.dropna().is_unique

"""What the default imputer reads in a column beyond its type: codes, remarks, order, wild cells."""

import dataclasses
import re
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from wgnn_jax.columns.column import CODES, ORDERED, Column, as_numbers
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.kinds import MAX_CATEGORIES, is_id_name

_CODE_NAME = re.compile(
    r"(?i)(^|[\W_])(zip|plz|fips|postal|code)$|(zip|post|postal)code|(?-i:[a-z]Code$)"
)
_REMARK_NAME = re.compile(r"(?i)(^|[\W_])(comment|remark|note|feedback|description)s?$")
# Text is a remark if it has this many words, and is in under this share of the rows.
_REMARK_WORDS, _REMARK_SHARE = 4, 0.4
# An id that has more values than this links rows, and is no category.
_MOST_ID_CATEGORIES = 50
# The words of common scales, from the lowest to the highest.
_SCALES = (
    "none,very low,vlow,low,medium,med,moderate,high,very high,vhigh",
    "strongly disagree,disagree,somewhat disagree,neutral,neither agree nor disagree,"
    "somewhat agree,agree,strongly agree",
    "very dissatisfied,dissatisfied,neutral,satisfied,very satisfied",
    "never,rarely,seldom,sometimes,often,usually,always",
    "very poor,poor,fair,good,very good,excellent",
    "none,mild,moderate,severe",
)
# A cell is wild if it lies this many times the span of the others beyond them. At most this share
# of a column's cells can be, and it needs this many different values to tell.
_WILD_SPANS, _WILD_SHARE, _WILD_VALUES = 3, 0.002, 15
_WILD = "wild, and not used: "


def refine(
    encoder: ColumnEncoder, table: pd.DataFrame, kinds: Mapping[Hashable, str], is_frame: bool
) -> ColumnEncoder:
    """`kinds` are those that the user gave. An array's columns keep the kinds that they have."""
    columns = []
    for column, (_, cells) in zip(encoder.columns, table.items(), strict=True):
        may_change_kind = is_frame and column.name not in kinds
        if column.width and may_change_kind:
            column = _as_codes(column, cells) or _as_remarks(column, cells) or column
        if column.kind == "categorical":
            column = _in_order(column, cells)
        elif column.kind == "numerical":
            column = _less_wild_cells(column, cells)
        columns.append(column)
    return ColumnEncoder(tuple(columns))


def read_usable(encoder: ColumnEncoder, table: pd.DataFrame) -> np.ndarray:
    """As `encoder.read`, with NaN for the wild cells of the columns that had some in the fit."""
    values = encoder.read(table)
    for column, cells in zip(encoder.modelled, values.T, strict=True):
        if column.note.startswith(_WILD):
            cells[_are_wild(cells, column.low, column.high)] = np.nan
    return values


def _are_wild(numbers: np.ndarray, low: float, high: float) -> np.ndarray:
    reach = _WILD_SPANS * (high - low)
    return (numbers < low - reach) | (numbers > high + reach)


def _as_codes(column: Column, cells: pd.Series) -> Column | None:
    """Ids, and whole numbers that name things, so that none lies between two others."""
    is_whole = column.step == 1 and column.content != "boolean" and not column.dates
    is_named = is_id_name(column.name) or _CODE_NAME.search(str(column.name)) is not None
    # Postcodes by another name: a few long numbers, far apart and not round.
    is_long = column.kind == "numerical" and column.low >= 1000 and column.high < 10 * column.low
    if not is_whole or not (is_named or is_long):
        return None
    seen = cells.dropna()
    values = (
        np.sort(seen.unique()) if column.kind == "numerical" else np.arange(len(column.categories))
    )
    if is_id_name(column.name) and len(values) > _MOST_ID_CATEGORIES:
        return Column(column.name, "unmodelled", "ids")
    if column.kind != "numerical":
        return None
    if not is_named:
        is_sparse = np.median(np.diff(values)) > 50 if len(values) > 2 else False
        if not is_sparse or 10 * len(values) > len(seen) or np.mean(values % 5 == 0) > 0.6:
            return None
    if len(values) > MAX_CATEGORIES:
        return Column(column.name, "unmodelled", f"over {MAX_CATEGORIES:,} codes")
    return Column(column.name, "categorical", CODES, tuple(values.tolist()), 0, len(values) - 1, 1)


def _as_remarks(column: Column, cells: pd.Series) -> Column | None:
    """Most rows have nothing to remark, so an empty cell is no hole."""
    if column.kind != "categorical" or isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    words, share = np.mean([len(str(x).split()) for x in column.categories]), cells.notna().mean()
    is_named = _REMARK_NAME.search(str(column.name)) is not None
    if (words >= _REMARK_WORDS and share < _REMARK_SHARE) or (is_named and share < 0.5):
        return Column(column.name, "unmodelled", "remarks")
    return None


def _in_order(column: Column, cells: pd.Series) -> Column:
    order = []
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        order = [value for value in cells.cat.categories if value in column.categories]
    else:
        words = {str(value).lower().replace("_", " "): value for value in column.categories}
        for scale in (scale.split(",") for scale in _SCALES):
            if set(words) <= set(scale):
                order = [words[word] for word in scale if word in words]
    if not 3 <= len(order) == len(column.categories):
        return column
    return dataclasses.replace(column, note="ordered", categories=tuple(order), content=ORDERED)


def _less_wild_cells(column: Column, cells: pd.Series) -> Column:
    """With a range that leaves out the few cells that are far from all others, and a note."""
    numbers = as_numbers(cells)
    values = np.sort(numbers[~np.isnan(numbers)])
    most = 1 + int(_WILD_SHARE * len(values)) + (len(values) > 100)
    if len(np.unique(values[most:-most])) < _WILD_VALUES:
        return column
    span = values[-most - 1] - values[most]
    # From the bulk outwards, the first gap of several spans is where the wild cells start.
    low, high = (
        side[np.argmax(np.append(np.abs(np.diff(side)) > _WILD_SPANS * span, True))]
        for side in (values[most::-1], values[-most - 1 :])
    )
    if not (rows := np.flatnonzero(_are_wild(numbers, low, high))).size:
        return column
    shown = [f"{cells.iloc[row]} at {cells.index[row]}" for row in rows[:3]] + ["..."] * (
        len(rows) > 3
    )
    return dataclasses.replace(
        column, note=_WILD + ", ".join(shown), low=float(low), high=float(high)
    )

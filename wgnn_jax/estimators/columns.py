"""A DataFrame's columns as numbers, and numbers back into its holes."""

import dataclasses
import decimal
import re
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from wgnn_jax.arrays import check_choice

KINDS = ("numerical", "categorical", "unmodelled")
MAX_CATEGORIES = 1000

# Text with more distinct values than this, and than half its rows, is taken for ids.
_FEW_CATEGORIES = 50
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_DATES, _DURATIONS = ("datetime64", "datetime", "date"), ("timedelta64", "timedelta")
_ID_NAME = re.compile(r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$")
_DAY = 86_400.0
_LARGEST = 1e100  # Squares must stay finite.


@dataclasses.dataclass(frozen=True)
class Column:
    name: Hashable
    kind: str  # one of KINDS
    note: str = ""  # why it is unmodelled
    categories: tuple = ()
    low: float = 0.0
    high: float = 0.0
    step: float = 0.0  # every value seen is a multiple of this; dates count in seconds
    content: str = ""  # of a numerical column, as pandas infers it

    @property
    def dates(self) -> bool:
        return self.content in _DATES

    @property
    def width(self) -> int:
        return {"numerical": 1, "categorical": len(self.categories), "unmodelled": 0}[self.kind]

    def read(self, cells: pd.Series) -> np.ndarray:
        """Numbers, or positions among the categories; NaN for a hole or a category not seen."""
        if self.kind == "numerical":
            return _numbers(cells)
        codes = pd.Index(self.categories, dtype=object).get_indexer(cells.astype(object))
        return np.where(codes < 0, np.nan, codes)

    def plausible(self, numbers: np.ndarray) -> np.ndarray:
        """Inside the range seen, and whole if every value seen was."""
        rounded = np.round(numbers / self.step) * self.step + 0.0 if self.step else numbers
        return np.clip(rounded, self.low, self.high)

    def write(self, cells: pd.Series, numbers: np.ndarray) -> pd.Series:
        """`cells` with `numbers` in its holes. It keeps its dtype if that can hold them."""
        holes, filled = np.flatnonzero(cells.isna()), cells.copy()
        if holes.size == 0:
            return cells
        if self.kind == "categorical":
            values: Any = np.fromiter(self.categories, object)[numbers[holes].astype(int)]
        else:
            values = _like(cells, self.content, numbers[holes])
        values = pd.Series(values).infer_objects()
        if isinstance(cells.dtype, pd.CategoricalDtype):
            filled = filled.cat.add_categories(values[~values.isin(cells.cat.categories)].unique())
        elif holes.size == len(cells) and cells.dtype == float and values.dtype.kind not in "iuf":
            filled = filled.astype(object)  # pandas makes floats of a column of holes alone.
        filled.iloc[holes] = values.astype(filled.dtype).array
        return filled


@dataclasses.dataclass(frozen=True)
class ColumnEncoder:
    """Numbers, booleans and dates are numerical; text and categories are one 0/1 column a value."""

    columns: tuple[Column, ...]

    @classmethod
    def fit(
        cls, table: pd.DataFrame, kinds: Mapping[Any, str] | None = None, find_ids: bool = True
    ) -> "ColumnEncoder":
        """`kinds` overrides what is inferred; `find_ids` looks for ids among whole numbers too."""
        kinds = kinds or {}
        if table.columns.has_duplicates:
            name = table.columns[table.columns.duplicated()][0]
            raise ValueError(f"There is more than one column named {name!r}.")
        for name, kind in kinds.items():
            check_choice(f"The kind of column {name!r}", kind, KINDS)
            if name not in table.columns:
                raise ValueError(f"A kind is given for column {name!r}, which is not in the table.")
        return cls(tuple(_describe(c, kinds.get(name), find_ids) for name, c in table.items()))

    @cached_property
    def modelled(self) -> list[Column]:
        return [column for column in self.columns if column.width]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each column that `one_hot` gives, its place among the modelled ones."""
        return np.repeat(np.arange(len(self.modelled)), [column.width for column in self.modelled])

    @property
    def categorical(self) -> np.ndarray:
        """For each column that `one_hot` gives, whether it stands for a category."""
        return np.array([column.kind == "categorical" for column in self.modelled])[self.owners]

    def read(self, table: pd.DataFrame) -> np.ndarray:
        """`[rows, modelled columns]`, from each column's `read`."""
        if absent := [column.name for column in self.modelled if column.name not in table.columns]:
            raise ValueError(f"Column {absent[0]!r} was there in fit, and is not now.")
        values = np.empty((len(table), len(self.modelled)), order="F")
        for j, column in enumerate(self.modelled):
            values[:, j] = column.read(table[column.name])
        return values

    def one_hot(self, values: np.ndarray) -> np.ndarray:
        """What `read` gave, spread over each column's width; a hole is NaN in all of it."""
        blocks = [np.empty((len(values), 0))]
        for column, cells in zip(self.modelled, values.T[:, :, None], strict=True):
            if column.kind == "categorical":
                cells = np.where(np.isnan(cells), np.nan, cells == np.arange(column.width))
            blocks.append(cells)
        return np.hstack(blocks)

    def collapse(self, spread: np.ndarray) -> np.ndarray:
        """The inverse of `one_hot`: each category's highest score wins."""
        values, start = np.empty((len(spread), len(self.modelled)), order="F"), 0
        for j, column in enumerate(self.modelled):
            block, start = spread[:, start : start + column.width], start + column.width
            values[:, j] = block.argmax(axis=1) if column.kind == "categorical" else block[:, 0]
        return values

    def plausible(self, values: np.ndarray) -> np.ndarray:
        pairs = zip(self.modelled, values.T, strict=True)
        return np.array([column.plausible(cells) for column, cells in pairs]).T.reshape(
            values.shape
        )

    def write(self, table: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of `table` whose modelled columns have `values` in their holes."""
        filled = table.copy()
        for column, numbers in zip(self.modelled, values.T, strict=True):
            place = table.columns.get_loc(column.name)
            filled.isetitem(place, column.write(table[column.name], numbers).array)
            if table.dtypes.iloc[place] == np.dtype(object):  # pandas would infer text or dates.
                filled.isetitem(place, filled.iloc[:, place].astype(object))
        return filled


def _describe(cells: pd.Series, kind: str | None, find_ids: bool) -> Column:
    name, seen = cells.name, cells.dropna()
    if kind == "unmodelled" or seen.empty:
        return Column(name, "unmodelled", "no observed value" if seen.empty else "as asked")
    content = types.infer_dtype(seen)
    if kind == "numerical" or (kind is None and content in _NUMBERS + _DATES + _DURATIONS):
        numbers = _numbers(seen)
        steps = (_DAY, 1.0) if content in _DATES + _DURATIONS else (1.0,)
        step = next((step for step in steps if not (numbers % step).any()), 0.0)
        if find_ids and kind is None and step and content in _NUMBERS and _are_ids(cells, numbers):
            return Column(name, "unmodelled", "ids")
        limits = float(numbers.min()), float(numbers.max())
        return Column(name, "numerical", "", (), *limits, step, content)
    if not all(map(types.is_hashable, seen.head(100))):
        return Column(name, "unmodelled", "neither numbers nor text")
    values = sorted(seen.astype(object).unique(), key=str)
    declared = kind is not None or content == "categorical"
    unrepeated = len(values) == len(seen) and (len(seen) >= 10 or _ID_NAME.search(str(name)))
    if not declared and (unrepeated or len(values) > max(_FEW_CATEGORIES, len(seen) / 2)):
        return Column(name, "unmodelled", "ids or free text")
    if len(values) > MAX_CATEGORIES:
        return Column(name, "unmodelled", f"over {MAX_CATEGORIES:,} categories")
    return Column(name, "categorical", "", tuple(values), 0, len(values) - 1, 1)


def _are_ids(cells: pd.Series, numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and are named as ids, too long for floats, or a count."""
    count = len(numbers) == len(cells) == np.ptp(numbers) + 1 > _FEW_CATEGORIES
    long = types.is_integer_dtype(cells) and numbers.max() > 2**53
    return bool(count or long or _ID_NAME.search(str(cells.name))) and cells.dropna().is_unique


def _numbers(cells: pd.Series) -> np.ndarray:
    content = types.infer_dtype(cells)
    if content in _DATES:
        cells = pd.to_datetime(cells).dt.tz_localize(None) - np.datetime64(0, "s")
    if content in _DATES + _DURATIONS:
        cells = pd.to_timedelta(cells).dt.total_seconds()
    try:
        numbers = cells.astype("Float64").to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {cells.name!r} must hold numbers: {error}") from error
    if (excessive := np.abs(numbers) > _LARGEST).any():
        raise ValueError(
            f"Column {cells.name!r} is infinite or beyond ±{_LARGEST:g} at row "
            f"{cells.index[excessive.argmax()]}; a hole must be NaN."
        )
    return numbers


def _like(cells: pd.Series, fitted: str, numbers: np.ndarray) -> Any:
    """The inverse of `_numbers`, in the type that `cells` holds, or else held when `fitted`."""
    untyped = cells.isna().all() and cells.dtype in (float, object)
    content = fitted if untyped else types.infer_dtype(cells)
    if content in _DATES + _DURATIONS:
        elapsed = np.round(1e6 * numbers).astype("timedelta64[us]")
        if content in _DURATIONS:
            return elapsed
        dates, zone = pd.DatetimeIndex(np.datetime64(0, "s") + elapsed), pd.to_datetime(cells).dt.tz
        dates = dates.tz_localize(zone, np.zeros(len(dates), bool), "shift_forward")
        return dates.date if content == "date" else dates
    if content == "decimal":
        return [decimal.Decimal(f"{number:.15g}") for number in numbers]
    if content in ("boolean", "integer"):
        return np.round(numbers).astype(bool if content == "boolean" else np.int64)
    return numbers

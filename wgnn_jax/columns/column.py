"""One column of a table: what a fit saw of it, its cells as numbers, and numbers as cells."""

import dataclasses
import decimal
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

# What `pandas.api.types.infer_dtype` calls the contents of such columns.
DATES = ("datetime64", "datetime", "date")
DURATIONS = ("timedelta64", "timedelta")
# The `content` of a categorical column whose categories are in order.
ORDERED = "ordered"
# The `note` of a categorical column whose categories came as numbers.
CODES = "codes"

_LARGEST = 1e100  # Squares must stay finite.


@dataclasses.dataclass(frozen=True)
class Column:
    name: Hashable
    kind: str  # "numerical", "categorical" or "unmodelled"
    note: str = ""  # why it is unmodelled, or what else is special about it
    categories: tuple = ()
    low: float = 0.0  # the least value that a fill may have
    high: float = 0.0  # and the greatest
    step: float = 0.0  # every value seen is a multiple of this; dates count in seconds
    content: str = ""  # of a numerical column, as pandas infers it

    @property
    def dates(self) -> bool:
        return self.content in DATES

    @property
    def is_spread(self) -> bool:
        """Over a 0/1 column for each category. Categories that are in order count by their rank."""
        return self.kind == "categorical" and self.content != ORDERED

    @property
    def width(self) -> int:
        """How many numbers stand for a cell: one, one for each category, or none."""
        return len(self.categories) if self.is_spread else int(self.kind != "unmodelled")

    def read(self, cells: pd.Series) -> np.ndarray:
        """Numbers, or positions among the categories; NaN for a hole or a category not seen."""
        if self.kind == "numerical":
            return as_numbers(cells)
        codes = pd.Index(self.categories, dtype=object).get_indexer(cells.astype(object))
        return np.where(codes < 0, np.nan, codes)

    def plausible(self, numbers: np.ndarray) -> np.ndarray:
        """Inside the column's range, and whole if every value seen was."""
        return np.clip(self.rounded(numbers), self.low, self.high)

    def rounded(self, numbers: np.ndarray) -> np.ndarray:
        return np.round(numbers / self.step) * self.step + 0.0 if self.step else numbers

    def write(self, cells: pd.Series, numbers: np.ndarray) -> pd.Series:
        """`cells` with `numbers` in its holes. It keeps its dtype if that can hold them."""
        if is_plain_float(cells) and self.kind == "numerical" and self.content == "floating":
            plain = cells.to_numpy()
            return pd.Series(
                np.where(np.isnan(plain), numbers, plain).astype(plain.dtype), cells.index
            )
        holes, filled = np.flatnonzero(cells.isna()), cells.copy()
        if holes.size == 0:
            return cells
        if self.kind == "categorical":
            values = np.fromiter(self.categories, object)[numbers[holes].astype(int)]
        else:
            values = _like(cells, self.content, numbers[holes])
        values = pd.Series(values).infer_objects()
        if isinstance(cells.dtype, pd.CategoricalDtype):
            filled = filled.cat.add_categories(values[~values.isin(cells.cat.categories)].unique())
        elif holes.size == len(cells) and cells.dtype == float and values.dtype.kind not in "iuf":
            filled = filled.astype(object)  # pandas makes floats of a column of holes alone.
        filled.iloc[holes] = values.astype(filled.dtype).array
        return filled


def as_numbers(cells: pd.Series) -> np.ndarray:
    """Floats, with NaN in the holes. Dates and durations count in seconds."""
    content = types.infer_dtype(cells)
    if content in DATES:
        cells = pd.to_datetime(cells).dt.tz_localize(None) - np.datetime64(0, "s")
    if content in DATES + DURATIONS:
        cells = pd.to_timedelta(cells).dt.total_seconds()
    try:
        if is_plain_float(cells):
            numbers = cells.to_numpy(float)
        else:
            numbers = cells.astype("Float64").to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {cells.name!r} must hold numbers: {error}") from error
    if (excessive := np.abs(numbers) > _LARGEST).any():
        raise ValueError(
            f"Column {cells.name!r} is infinite or beyond ±{_LARGEST:g} at row "
            f"{cells.index[excessive.argmax()]}; a hole must be NaN."
        )
    return numbers


def is_plain_float(cells: pd.Series) -> bool:
    """Most columns of a wide table are, and NumPy handles them ten times as fast as pandas."""
    return isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "f"


def _like(cells: pd.Series, fitted: str, numbers: np.ndarray) -> ArrayLike | pd.Index:
    """The inverse of `as_numbers`, in the type that `cells` holds, or else held when `fitted`."""
    untyped = cells.isna().all() and cells.dtype in (float, object)
    content = fitted if untyped else types.infer_dtype(cells)
    if content in DATES + DURATIONS:
        elapsed = np.round(1e6 * numbers).astype("timedelta64[us]")
        if content in DURATIONS:
            return elapsed
        dates, zone = pd.DatetimeIndex(np.datetime64(0, "s") + elapsed), pd.to_datetime(cells).dt.tz
        dates = dates.tz_localize(zone, np.zeros(len(dates), bool), "shift_forward")
        return dates.date if content == "date" else dates
    if content == "decimal":
        return [decimal.Decimal(f"{number:.15g}") for number in numbers]
    if content in ("boolean", "integer"):
        return np.round(numbers).astype(bool if content == "boolean" else np.int64)
    return numbers

"""Finding the columns that link a table's rows: an id that repeats, and a date that orders them."""

import dataclasses
import re
from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd

from wgnn_jax.columns.column import as_numbers
from wgnn_jax.tables.copies import positions
from wgnn_jax.tables.links import Links, Near

_CLOCK = r"(\d\d?)[:.](\d\d)(?:[:.](\d\d))?"
_HOUR_NAME = re.compile(r"(?i)hours?|hr")
# A date orders the rows if at least this share of them have a time of their own.
_LEAST_DISTINCT = 0.8
# Links are kept if they make some column correlate this much, and by this many standard errors.
_LEAST_CORRELATION, _SIGNIFICANT = 0.3, 4.5


@dataclasses.dataclass(frozen=True)
class Linking:
    """Rows are linked in time if there are `dates`, within each id if there is a `key`."""

    key: Hashable | None
    dates: tuple[Hashable, ...]  # the date column, and any that has the time of day
    ids: np.ndarray  # the key's values
    # The fitted rows that are linked in time, in order: their positions, ids' positions and times.
    rows: np.ndarray
    groups: np.ndarray
    times: np.ndarray
    step: float  # the usual time between two of them

    @classmethod
    def of(cls, table: pd.DataFrame, key: Hashable | None, dates: tuple[Hashable, ...]) -> Self:
        ids = np.asarray([] if key is None else pd.factorize(table[key])[1], object)
        none = np.zeros(0, int)
        linking = cls(key, dates, ids, none, none, np.zeros(0), 1.0)
        if not dates:
            return linking
        groups, times = linking._places(table)
        stamps = pd.DataFrame({"group": groups, "time": times})[(groups >= 0) & ~np.isnan(times)]
        # Of rows that share a time, none is before another, so all are left out.
        stamps = stamps.drop_duplicates(keep=False).sort_values(["group", "time"])
        step = stamps.groupby("group")["time"].diff().median()
        ordered = stamps.index.to_numpy(), stamps["group"].to_numpy(), stamps["time"].to_numpy()
        return cls(key, dates, ids, *ordered, float(step))

    @property
    def columns(self) -> list[Hashable]:
        return [*self.dates, *([] if self.key is None else [self.key])]

    def near(self, table: pd.DataFrame) -> Near:
        """The fitted rows that each row of `table` is linked to."""
        groups, times = self._places(table)
        if not self.dates:
            return Near(
                np.tile(np.maximum(groups, 0)[:, None], 2),
                np.tile(groups[:, None] >= 0, 2).astype(np.float32),
            )
        # Complex numbers sort by their real part first, so this searches by id and then by time.
        fitted, wanted = self.groups + 1j * self.times, groups + 1j * np.nan_to_num(times)
        before, after = (
            np.searchsorted(fitted, wanted) - 1,
            np.searchsorted(fitted, wanted, "right"),
        )
        sides = np.stack([before, after], axis=1)
        found = np.clip(sides, 0, len(fitted) - 1)
        is_linked = (
            (found == sides) & (self.groups[found] == groups[:, None]) & ~np.isnan(times)[:, None]
        )
        gaps = np.maximum(np.abs(self.times[found] - times[:, None]) / self.step, 0.25)
        return Near(self.rows[found], np.where(is_linked, 1 / gaps, 0).astype(np.float32))

    def links(self, table: pd.DataFrame, keys: np.ndarray) -> Links:
        """Among the rows of the `table` that it was made from."""
        near, previous = self.near(table), np.full(len(table), -1)
        if self.dates:
            near.weights[np.setdiff1d(np.arange(len(table)), self.rows)] = 0
            return Links(
                np.arange(len(table)),
                near,
                np.where(near.weights[:, 0] > 0, near.sets[:, 0], -1),
                keys,
            )
        groups = self._places(table)[0]
        order = self.order(table)
        follows = (groups[order[1:]] == groups[order[:-1]]) & (groups[order[1:]] >= 0)
        previous[order[1:][follows]] = order[:-1][follows]
        # Rows with no id share a set that nothing is linked to.
        return Links(np.where(groups < 0, len(table) - 1, groups), near, previous, keys)

    def order(self, table: pd.DataFrame) -> np.ndarray:
        """The rows' positions, by id and then by time."""
        return np.lexsort(self._places(table)[::-1])

    def tells(self, table: pd.DataFrame, x: np.ndarray, keys: np.ndarray) -> bool:
        """Whether linked rows are alike in some column of `x` other than the `keys`."""
        if self.dates and (
            len(self.rows) < _LEAST_DISTINCT * table[list(self.dates)].notna().all(axis=1).sum()
            or not self.step > 0
        ):
            return False
        previous = self.links(table, keys).previous
        cells = np.ma.masked_invalid(x[:, ~keys])
        cells = (cells - cells.mean(axis=0)) / cells.std(axis=0)
        products = cells[previous >= 0] * cells[previous[previous >= 0]]
        correlations, counts = products.mean(axis=0).filled(0), products.count(axis=0)
        noise = np.maximum(products.std(axis=0).filled(0), 1)
        return bool(
            np.any(
                (correlations > _LEAST_CORRELATION)
                & (correlations * counts**0.5 > _SIGNIFICANT * noise)
            )
        )

    def _places(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position among the ids, or -1; and its time in seconds, or NaN."""
        if not set(self.columns) <= set(table.columns):
            return np.full(len(table), -1), np.full(len(table), np.nan)
        groups = (
            np.zeros(len(table), int) if self.key is None else positions(self.ids, table[self.key])
        )
        times = as_numbers(table[self.dates[0]]) if self.dates else np.zeros(len(table))
        return groups, times + sum(_seconds(table[name]) for name in self.dates[1:])


def find_clock(table: pd.DataFrame) -> tuple[Hashable, ...]:
    """The name of a column that holds the time of day, if there is one."""
    for name, cells in table.items():
        if cells.dtype.kind == "O" or _HOUR_NAME.fullmatch(str(name)):
            seconds = _seconds(cells.head(1000).dropna())
            if len(seconds) and (seconds <= 86_400).all():
                return (name,)
    return ()


def _seconds(cells: pd.Series) -> np.ndarray:
    """Since midnight, from hours or from times such as 18:30; NaN for anything else."""
    if cells.dtype.kind in "iuf":
        return 3600 * as_numbers(cells)
    parts = cells.astype(str).str.extract(f"^{_CLOCK}$").astype(float).fillna({2: 0})
    return parts.to_numpy() @ [3600, 60, 1]

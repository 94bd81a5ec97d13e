"""A whole DataFrame as a matrix of numbers, and a filled matrix back as a DataFrame."""

import dataclasses
from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from wgnn_jax.arrays import check_choice
from wgnn_jax.columns.column import Column
from wgnn_jax.columns.kinds import KINDS, describe


@dataclasses.dataclass(frozen=True)
class ColumnEncoder:
    """Numbers, booleans and dates are numerical; text and categories are one 0/1 column a value."""

    columns: tuple[Column, ...]

    @classmethod
    def fit(
        cls, table: pd.DataFrame, kinds: Mapping[Hashable, str] | None = None, find_ids: bool = True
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
        return cls(tuple(describe(c, kinds.get(name), find_ids) for name, c in table.items()))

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
        return np.array([column.is_spread for column in self.modelled])[self.owners]

    @property
    def limits(self) -> np.ndarray:
        """`[2, width]`: the least and the greatest fill of each column that `one_hot` gives."""
        return np.where(self.categorical, [[0], [1]], self.ranges[:, self.owners])

    @cached_property
    def ranges(self) -> np.ndarray:
        """`[2, modelled columns]`: the same, for what `read` gives."""
        return np.array([(column.low, column.high) for column in self.modelled]).reshape(-1, 2).T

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
        if not any(column.is_spread for column in self.modelled):
            return np.array(values, float, order="C")
        blocks = []
        for column, cells in zip(self.modelled, values.T[:, :, None], strict=True):
            if column.is_spread:
                cells = np.where(np.isnan(cells), np.nan, cells == np.arange(column.width))
            blocks.append(cells)
        return np.hstack(blocks)

    def collapse(self, spread: np.ndarray) -> np.ndarray:
        """The inverse of `one_hot`: each category's highest score wins."""
        values, start = np.empty((len(spread), len(self.modelled)), order="F"), 0
        for j, column in enumerate(self.modelled):
            block, start = spread[:, start : start + column.width], start + column.width
            values[:, j] = block.argmax(axis=1) if column.is_spread else block[:, 0]
        return values

    def plausible(self, values: np.ndarray) -> np.ndarray:
        """What `read` would give for values like those seen, from each column's `plausible`."""
        return np.clip(self.rounded(values), *self.ranges)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Whole in each column in which every value seen was."""
        pairs = zip(self.modelled, values.T, strict=True)
        columns = np.array([column.rounded(cells) for column, cells in pairs])
        return columns.T.reshape(values.shape)

    def write(self, table: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of `table` whose modelled columns have `values` in their holes."""
        columns = [cells for _, cells in table.reset_index(drop=True).items()]
        for column, numbers in zip(self.modelled, values.T, strict=True):
            place = table.columns.get_loc(column.name)
            columns[place] = column.write(columns[place], numbers)
        filled = pd.DataFrame(dict(enumerate(columns)), range(len(table)))
        return filled.set_axis(table.index).set_axis(table.columns, axis=1).__finalize__(table)

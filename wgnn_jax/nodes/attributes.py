"""Node attributes on the host: their holes, and the columns that a fit saw."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import numpy as np
from scipy.sparse import csc_array, csr_array

from wgnn_jax.columns.column import Column
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.tokens import Tokens
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.nodes.cells import Cells

# A column whose range is less than this share of its size would lose precision in float32.
NARROW_RANGE = 1e-3


class Missingness(NamedTuple):
    kind: Literal["partial", "entire"]  # "entire" if most holes are in nodes with no attributes
    rate: float  # the share of cells that are holes


class Block(NamedTuple):
    """The observed cells of some columns."""

    columns: slice
    entries: csc_array  # those that are not zero
    zeros: np.ndarray  # how many more each column has

    def totals(
        self, function: Callable[[np.ndarray], np.ndarray], centre: np.ndarray
    ) -> np.ndarray:
        """For each column, the sum of `function` of its cells' distances from its `centre`."""
        sizes = np.diff(self.entries.indptr)
        terms = function(np.abs(self.entries.data - centre.repeat(sizes)))
        sums = self.zeros * function(np.abs(centre)).astype(float)
        sums[sizes > 0] += np.add.reduceat(terms, self.entries.indptr[:-1][sizes > 0], dtype=float)
        return sums


@dataclasses.dataclass(frozen=True)
class Attributes:
    """Holes are NaN in `values`, and every cell of a `blank` node: sparse rows then stay empty."""

    values: np.ndarray | csr_array  # [nodes, attributes]
    blank: np.ndarray  # [nodes]
    encoder: ColumnEncoder | None = None  # of the DataFrame that the values came from
    tokens: tuple[Tokens, ...] = ()  # its columns of lists, whose counts are the last values

    @cached_property
    def holes(self) -> np.ndarray | csr_array:
        """Booleans, dense or sparse like `values`; the rows of blank nodes may hold anything."""
        if isinstance(self.values, np.ndarray):
            return np.isnan(self.values)
        return with_entries(self.values, np.isnan(self.values.data))

    @cached_property
    def row_holes(self) -> np.ndarray:
        return np.where(self.blank, self.values.shape[1], self.holes.sum(axis=1))

    @cached_property
    def column_counts(self) -> np.ndarray:
        """Of the observed cells."""
        holes = self.holes[np.flatnonzero(~self.blank)] if self.blank.any() else self.holes
        return holes.shape[0] - holes.sum(axis=0)

    @property
    def hole_shares(self) -> np.ndarray:
        return self.row_holes / self.values.shape[1]

    def blanked(self, nodes: np.ndarray) -> "Attributes":
        """With every cell of these `nodes` a hole."""
        blank, values = self.blank.copy(), self.values.copy()
        blank[nodes] = True
        if isinstance(values, np.ndarray):
            values[nodes] = np.nan
        else:  # The zeros stay stored, so that the matrix keeps its shapes on the device.
            values.data[np.repeat(blank, np.diff(values.indptr))] = 0
        return dataclasses.replace(self, values=values, blank=blank)

    def shuffled(
        self, nodes: np.ndarray, columns: np.ndarray, rng: np.random.Generator
    ) -> "Attributes":
        """With these `columns` shuffled together among these `nodes`, none of which is blank."""
        moved = np.arange(len(self.blank))
        moved[nodes] = rng.permutation(nodes)
        if isinstance(self.values, np.ndarray):
            values = self.values.copy()
            values[:, columns] = self.values[np.ix_(moved, columns)]
        else:
            cells = self.values.tocoo()
            rows = np.where(np.isin(cells.col, columns), moved[cells.row], cells.row)
            values = csr_array((cells.data, (rows, cells.col)), cells.shape)
        return dataclasses.replace(self, values=values)

    def correlations(self, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For each column, a multiple of its squared correlation with the centred `targets`."""
        x = self._with(self.column_means())[nodes].astype(float)
        variance = (x * x).mean(axis=0) - x.mean(axis=0) ** 2
        return np.sum((x.T @ targets) ** 2, axis=1) / np.where(variance > 0, variance, np.inf)

    def missingness(self) -> Missingness:
        (nodes, columns), holes = self.values.shape, self.row_holes
        entire = 2 * holes[holes == columns].sum() > holes.sum()
        return Missingness(
            "entire" if entire else "partial", float(holes.sum() / (nodes * columns))
        )

    def column_means(self) -> np.ndarray:
        """Of the observed cells; zero for a column that has none."""
        return self._with(0).sum(axis=0, dtype=float) / np.maximum(self.column_counts, 1)

    def filled(self, fill: np.ndarray, centred: bool = False) -> np.ndarray | SparseMatrix:
        """With `fill[j]` in the holes of column j; if `centred`, less `fill[j]` in every cell."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        values = self._with(fill.astype(self.values.dtype))
        if isinstance(values, np.ndarray):
            if centred:
                values -= fill.astype(values.dtype)
            return values.astype(dtype, copy=False)
        values.eliminate_zeros()
        left, right = self.blank[:, None].astype(dtype) - centred, fill[:, None].astype(dtype)
        entries, (left, right) = (
            SparseMatrix.of(values.astype(dtype)),
            jax.device_put((left, right)),
        )
        return dataclasses.replace(entries, left=left, right=right)

    def dense_columns(self, columns: np.ndarray | slice) -> np.ndarray:
        """Some columns, with NaN in every hole."""
        if isinstance(self.values, np.ndarray):
            return self.values[:, columns]
        return np.where(self.blank[:, None], np.nan, self._by_column[:, columns].toarray())

    def blocks(self) -> Iterator[Block]:
        """All the columns, a few at a time, so that no second copy of a dense array is made."""
        (nodes, columns), sparse = self.values.shape, not isinstance(self.values, np.ndarray)
        width = columns if sparse else max(8, 2**22 // nodes)
        for start in range(0, columns, width):
            block = slice(start, start + width)
            if sparse:
                entries = csc_array(self._with(0))
                entries.eliminate_zeros()
            else:
                part = self.values[:, block]
                places = np.divmod(np.flatnonzero(np.abs(part) > 0), part.shape[1])
                entries = csc_array((part[places], places), part.shape)
            yield Block(block, entries, self.column_counts[block] - np.diff(entries.indptr))

    @cached_property
    def _by_column(self) -> csc_array:
        return csc_array(self.values)

    def _with(self, fill: np.ndarray | float) -> np.ndarray | csr_array:
        """`values` with `fill`, which is one number or one for each column, in place of NaN."""
        if isinstance(self.values, np.ndarray):
            return np.where(self.holes, fill, self.values)
        data = self.values.data
        fill = fill[self.values.indices] if isinstance(fill, np.ndarray) else fill
        return with_entries(self.values, np.where(np.isnan(data), fill, data))


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that a fit saw, which new nodes must have too."""

    width: int
    encoder: ColumnEncoder | None
    tokens: tuple[Tokens, ...]
    origin: np.ndarray  # [width]: what is taken from each column before it goes to the device

    @classmethod
    def of(cls, attributes: Attributes) -> "Schema":
        x = attributes.values
        origin = np.zeros(x.shape[1])
        full: slice | np.ndarray = slice(None)
        if x.dtype == np.float64:
            if not isinstance(x, np.ndarray):  # A sparse column with a zero has a wide range.
                stored = np.bincount(x.indices, minlength=x.shape[1])
                full = np.flatnonzero(stored == np.sum(~attributes.blank))
            cells = attributes.dense_columns(full)
            low, high = np.fmin.reduce(cells), np.fmax.reduce(cells)
            origin[full] = np.where((low < high) & (high - low < NARROW_RANGE * abs(low)), low, 0)
        return cls(x.shape[1], attributes.encoder, attributes.tokens, origin)

    @property
    def is_empty(self) -> bool:
        """Whether the fit had no attributes, for which one column of zeros stands."""
        return self.encoder is not None and not (self.encoder.columns or self.tokens)

    def places(self) -> dict[Hashable, np.ndarray]:
        """Where each of the user's columns is among the values."""
        if self.encoder is None:
            return {j: np.array([j]) for j in range(self.width)}
        columns: list[Column | Tokens] = [*self.encoder.modelled, *self.tokens]
        ends = np.cumsum([column.width for column in columns])
        return {c.name: np.arange(end - c.width, end) for c, end in zip(columns, ends, strict=True)}

    def cells(self, attributes: Attributes) -> Cells:
        """The attributes as traced code takes them."""
        x, shifted = attributes.values, self.origin.any()
        if isinstance(x, np.ndarray):
            return Cells.of(x - self.origin if shifted else x)
        if shifted:
            x = x - csr_array(~attributes.blank[:, None] * 1.0) @ csr_array(self.origin[None])
        return Cells.of(x)._replace(blank=attributes.blank)


def with_entries(matrix: csr_array, data: np.ndarray) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape, copy=True)

"""Checking node attributes, finding their holes, and filling those for the SVD."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy.sparse

from wgnn_jax.estimators.columns import ColumnEncoder
from wgnn_jax.graph.sparse import SparseMatrix

# Squared singular values must fit in float32.
MAX_MAGNITUDE = 1e15


class Missingness(NamedTuple):
    kind: Literal["partial", "entire"]  # "entire" if most holes are in nodes with no attributes
    rate: float  # the share of cells that are holes


@dataclasses.dataclass(frozen=True)
class Attributes:
    """Holes are NaN in `values`, and every cell of a `blank` node: sparse rows then stay empty."""

    values: Any  # a NumPy array or a SciPy CSR array
    blank: np.ndarray  # [nodes]

    def missingness(self) -> Missingness:
        nodes, columns = self.values.shape
        holes = np.where(self.blank, columns, self._holes().sum(axis=1))
        entire = 2 * holes[holes == columns].sum() > holes.sum()
        return Missingness(
            "entire" if entire else "partial", float(holes.sum() / (nodes * columns))
        )

    def column_means(self) -> np.ndarray:
        """Of the observed cells; zero for a column that has none."""
        seen = (~self.blank).sum() - (~self.blank).astype(np.int64) @ self._holes()
        return self._with(0).sum(axis=0, dtype=float) / np.maximum(seen, 1)

    def filled(self, fill: np.ndarray) -> np.ndarray | SparseMatrix:
        """With `fill[j]` in the holes of column j."""
        fill = fill.astype(self.values.dtype)
        if not scipy.sparse.issparse(self.values):
            return self._with(fill)
        stored = self._with(fill)
        stored.eliminate_zeros()
        whole_rows: Any = {"left": self.blank[:, None].astype(fill.dtype), "right": fill[:, None]}
        return dataclasses.replace(SparseMatrix.of(stored), **whole_rows)

    def _holes(self) -> Any:
        if not scipy.sparse.issparse(self.values):
            return np.isnan(self.values)
        return _with_entries(self.values, np.isnan(self.values.data))

    def _with(self, fill: Any) -> Any:
        if not scipy.sparse.issparse(self.values):
            return np.where(np.isnan(self.values), fill, self.values)
        data = self.values.data
        fill = fill[self.values.indices] if np.ndim(fill) else fill
        return _with_entries(self.values, np.where(np.isnan(data), fill, data))


def read_attributes(x: Any, num_nodes: int, observed: Any = None) -> Attributes:
    """Check `x`: an array, a DataFrame or a sparse matrix, with a row for each node.

    `observed` is True for each node or cell that is known; the others are holes whatever they hold.
    """
    if hasattr(x, "todense") and not scipy.sparse.issparse(x):
        entries = SparseMatrix.of(x)
        inside = np.asarray(entries.rows) < x.shape[0]
        data, *places = (
            np.asarray(a)[inside] for a in (entries.values, entries.rows, entries.columns)
        )
        x = scipy.sparse.coo_array((data, tuple(places)), x.shape)
    elif not scipy.sparse.issparse(x) and not isinstance(x, pd.DataFrame):
        x = np.asarray(x)
    if x.ndim != 2 or x.shape[0] != num_nodes or x.shape[1] == 0:
        raise ValueError(
            f"x must have a row for each of the graph's {num_nodes} nodes and at least one column, "
            f"got shape {x.shape}."
        )
    blank, known = _read_observed(observed, x.shape)
    values = _sparse(x, blank, known) if scipy.sparse.issparse(x) else _dense(x, blank, known)
    _check_magnitude(values)
    attributes = Attributes(values.astype(jax.dtypes.canonicalize_dtype(float)), blank)
    if attributes.missingness().rate == 1:
        raise ValueError("Nothing is observed: every attribute of every node is missing.")
    return attributes


def _read_observed(observed: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
    """The nodes marked as unobserved, and the cells marked as observed if they are marked."""
    if observed is None:
        return np.zeros(shape[0], bool), None
    observed = observed.toarray() if scipy.sparse.issparse(observed) else np.asarray(observed)
    if observed.dtype != bool or observed.shape not in (shape, shape[:1]):
        raise ValueError(
            f"observed must be booleans of shape {shape[:1]}, one a node, or {shape}, one a cell; "
            f"got {observed.dtype} of shape {observed.shape}."
        )
    return (~observed, None) if observed.ndim == 1 else (~observed.any(axis=1), observed)


def _dense(x: Any, blank: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    keep = np.broadcast_to(~blank[:, None] if known is None else known, x.shape)
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        return np.where(keep, x, np.nan)
    table = pd.DataFrame(x)
    if not keep.all():
        table = table.where(keep)
    return ColumnEncoder.fit(table).transform(table)


def _sparse(x: Any, blank: np.ndarray, known: np.ndarray | None) -> Any:
    values = scipy.sparse.csr_array(x, dtype=float, copy=True)
    values.sum_duplicates()
    values.data[np.repeat(blank, np.diff(values.indptr))] = 0
    values.eliminate_zeros()
    if known is None:
        return values
    holes = scipy.sparse.csr_array(~known & ~blank[:, None])
    return values + _with_entries(holes, np.full(holes.nnz, np.nan))


def _with_entries(matrix: Any, data: np.ndarray) -> Any:
    return scipy.sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def _check_magnitude(values: Any) -> None:
    excessive = abs(values) > MAX_MAGNITUDE
    if excessive.sum():
        row, column = (int(axis[0]) for axis in excessive.nonzero())
        if np.isinf(values[row, column]):
            raise ValueError(f"x is infinite at node {row}, column {column}; a hole must be NaN.")
        raise ValueError(
            f"x is {values[row, column]:g} at node {row}, column {column}, and the limit is "
            f"±{MAX_MAGNITUDE:g}. Rescale that column."
        )

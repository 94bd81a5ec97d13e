"""Checking node attributes, finding their holes, and filling those for the SVD."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, csr_array

from wgnn_jax.columns.column import Column
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.frames import to_pandas
from wgnn_jax.columns.graph_rows import join_graph
from wgnn_jax.columns.kinds import MAX_CATEGORIES
from wgnn_jax.columns.rows import Rows, align_columns
from wgnn_jax.columns.tokens import Tokens, holds_tokens, is_token_lists
from wgnn_jax.graph.construct import GraphLike, count_nodes
from wgnn_jax.graph.segments import Graph, ShardedGraph
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.memory import check_memory
from wgnn_jax.nodes.cells import Cells

# Squared singular values must fit in float32.
MAX_MAGNITUDE = 1e15
# A column whose range is less than this share of its size would lose precision in float32.
NARROW_RANGE = 1e-3
_HOLE_BYTES = 30  # The peak memory for each hole that a sparse matrix stores.

# What a caller may pass as attributes. A JAX `BCOO` counts among the sparse matrices, and the
# frames of Polars and PyArrow among the DataFrames.
Matrix: TypeAlias = ArrayLike | pd.DataFrame | scipy.sparse.sparray | scipy.sparse.spmatrix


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
        return _with_entries(self.values, np.isnan(self.values.data))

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
        return _with_entries(self.values, np.where(np.isnan(data), fill, data))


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


def read_nodes(
    graph: GraphLike | ShardedGraph,
    x: Matrix | None,
    observed: Matrix | None,
    schema: Schema | None = None,
) -> tuple[Graph, Rows, Attributes]:
    """The graph with a node for each row of `x`, those rows, and their `read_attributes`."""
    if isinstance(x, pd.Series) and is_token_lists(x):
        x = x.to_frame("tokens")
    joined, rows = join_graph(graph, x)
    x, observed = to_pandas(x), align_observed(observed, x, rows)
    if x is None or is_token_lists(x):
        x = pd.DataFrame(index=range(rows.count)) if x is None else pd.DataFrame({"tokens": x})
    # The column that holds the ids is not an attribute. With a schema, columns are found by name.
    if rows.id_column is not None and (schema is None or schema.encoder is None):
        x, observed = rows.without_ids(with_holes(x, *read_observed(observed, np.shape(x)))), None
    return joined, rows, read_attributes(x, count_nodes(joined), observed, schema)


def read_attributes(
    x: Matrix, num_nodes: int, observed: Matrix | None = None, schema: Schema | None = None
) -> Attributes:
    """Check `x`: an array, a DataFrame or a sparse matrix, with a row for each node.

    `observed` is True for each node or cell that is known; the others are holes whatever they hold.
    With the `schema` of a fit, `x` is encoded as it was then, and may be all holes.
    """
    cells = as_cells(x)
    is_table = isinstance(cells, pd.DataFrame)
    if cells.ndim != 2 or cells.shape[0] != num_nodes or not (cells.shape[1] or is_table):
        raise ValueError(
            f"x must have a row for each of the graph's {num_nodes} nodes and at least one column, "
            f"got shape {cells.shape}."
        )
    blank, known = read_observed(observed, cells.shape)
    encoder = None if schema is None else schema.encoder
    tokens = _token_columns(cells, schema)
    if tokens:
        table = with_holes(cells, blank, known)
        values, blank, encoder = _with_tokens(table, tokens, encoder, schema is None)
    elif is_table and (schema.is_empty if schema else not cells.shape[1]):
        values, blank, encoder = np.zeros((num_nodes, 1)), np.zeros_like(blank), ColumnEncoder(())
    elif scipy.sparse.issparse(cells):
        values = _sparse(cells, blank, known)
    else:
        values, encoder = _dense(cells, blank, known, encoder, schema is None)
    if schema is not None and values.shape[1] != schema.width:
        raise ValueError(f"x has {values.shape[1]} columns, and had {schema.width} in fit.")
    _check_magnitude(values)
    attributes = Attributes(values, blank, encoder, tokens)
    if schema is None and (values.shape[1] == 0 or attributes.missingness().rate == 1):
        raise ValueError("Nothing is observed: every attribute of every node is missing.")
    return attributes


def as_cells(x: Matrix) -> np.ndarray | pd.DataFrame | scipy.sparse.sparray:
    """JAX's sparse matrices become SciPy's, frames pandas', and lists and other arrays NumPy's."""
    x = to_pandas(x)
    if scipy.sparse.issparse(x) or isinstance(x, pd.DataFrame):
        return x
    return SparseMatrix.of(x).to_scipy() if hasattr(x, "todense") else np.asarray(x)


def align_observed(observed: Matrix | None, x: Matrix, rows: Rows) -> Matrix | None:
    """`observed` in the order of the rows and columns of `x`, where it names them."""
    if observed is None:
        return None
    return align_columns("observed", to_pandas(rows.align("observed", observed)), to_pandas(x))


def read_observed(
    observed: Matrix | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The nodes marked as unobserved, and the cells marked as observed if they are marked."""
    if observed is None:
        return np.zeros(shape[0], bool), None
    if scipy.sparse.issparse(observed):
        job = f"Marking the holes among {shape[0]:,} × {shape[1]:,} cells"
        advice = "Holes are stored one by one; observed can also mark whole nodes, at no cost."
        marks = csr_array(observed)
        check_memory(_HOLE_BYTES * (shape[0] * shape[1] - marks.nnz), job, advice)
        observed = marks.toarray()
    observed = np.asarray(observed)
    if observed.dtype != bool or observed.shape not in (shape, shape[:1]):
        raise ValueError(
            f"observed must be booleans of shape {shape[:1]}, one a node, or {shape}, one a cell; "
            f"got {observed.dtype} of shape {observed.shape}."
        )
    return (
        (~observed, None) if observed.ndim == 1 else (np.asarray(~observed.any(axis=1)), observed)
    )


def with_holes(
    x: np.ndarray | pd.DataFrame, blank: np.ndarray, known: np.ndarray | None
) -> np.ndarray | pd.DataFrame:
    """An array of floats or a DataFrame, with the holes that `read_observed` found."""
    keep = ~blank[:, None] if known is None else known
    if keep.all():
        return x
    keep = np.broadcast_to(keep, x.shape)
    return x.where(keep) if isinstance(x, pd.DataFrame) else np.where(keep, x, np.nan)


def _dense(
    x: np.ndarray | pd.DataFrame,
    blank: np.ndarray,
    known: np.ndarray | None,
    encoder: ColumnEncoder | None,
    fitting: bool,
) -> tuple[np.ndarray, ColumnEncoder | None]:
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        x = x.astype(np.result_type(x, np.float32), copy=False)
        return with_holes(x, blank, known), encoder
    table: pd.DataFrame = with_holes(pd.DataFrame(x), blank, known)
    if encoder is None:
        # A column of holes keeps its place, as it does in an array.
        fitted = ColumnEncoder.fit(table, find_ids=False).columns
        encoder = ColumnEncoder(
            tuple(Column(c.name, "numerical") if table[c.name].isna().all() else c for c in fitted)
        )
    for column in encoder.columns:
        if fitting and not column.width:
            raise ValueError(
                f"Column {column.name!r} holds {column.note}. Drop it (--ignore {column.name}), or "
                f"give it the category dtype (--categorical {column.name}), with at most "
                f"{MAX_CATEGORIES:,} values."
            )
    return encoder.one_hot(encoder.read(table)), encoder


def _token_columns(cells: object, schema: Schema | None) -> tuple[Tokens, ...]:
    names = cells.columns if isinstance(cells, pd.DataFrame) else ()
    if schema is None:
        columns = cells.items() if isinstance(cells, pd.DataFrame) else ()
        return tuple(Tokens.fit(column) for _, column in columns if holds_tokens(column))
    if absent := [column.name for column in schema.tokens if column.name not in names]:
        raise ValueError(f"The lists of tokens {absent[0]!r} were there in fit, and are not now.")
    return schema.tokens


def _with_tokens(
    table: pd.DataFrame, tokens: tuple[Tokens, ...], encoder: ColumnEncoder | None, fitting: bool
) -> tuple[csr_array, np.ndarray, ColumnEncoder | None]:
    """The other columns and then the tokens' counts; the blank nodes; the others' encoder."""
    names, nobody = [column.name for column in tokens], np.zeros(len(table), bool)
    others, encoder = _dense(table.drop(columns=names), nobody, None, encoder, fitting)
    blank = np.isnan(others).all(axis=1) & table[names].isna().to_numpy().all(axis=1)
    counts = [column.counts(table[column.name]) for column in tokens]
    return _sparse(scipy.sparse.hstack([csr_array(others), *counts]), blank, None), blank, encoder


def _sparse(x: scipy.sparse.sparray, blank: np.ndarray, known: np.ndarray | None) -> csr_array:
    values = csr_array(x, dtype=float, copy=True)
    values.sum_duplicates()
    values.data[np.repeat(blank, np.diff(values.indptr))] = 0
    values.eliminate_zeros()
    if known is None:
        return values
    holes = csr_array(~known & ~blank[:, None])
    return values + _with_entries(holes, np.full(holes.nnz, np.nan))


def _with_entries(matrix: csr_array, data: np.ndarray) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def _check_magnitude(values: np.ndarray | csr_array) -> None:
    cells = values.data if scipy.sparse.issparse(values) else values
    extremes = (extreme.reduce(cells, axis=None, initial=0) for extreme in (np.fmax, np.fmin))
    if max(map(abs, extremes)) > MAX_MAGNITUDE:
        excessive = abs(values) > MAX_MAGNITUDE
        row, column = (int(axis[0]) for axis in excessive.nonzero())
        if np.isinf(values[row, column]):
            raise ValueError(f"x is infinite at node {row}, column {column}; a hole must be NaN.")
        raise ValueError(
            f"x is {values[row, column]:g} at node {row}, column {column}, and the limit is "
            f"±{MAX_MAGNITUDE:g}. Rescale that column."
        )

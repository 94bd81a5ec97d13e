"""Checking the attributes that a caller passes, in any of their forms, and finding their holes."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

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
from wgnn_jax.nodes.attributes import Attributes, Schema, with_entries

# Squared singular values must fit in float32.
MAX_MAGNITUDE = 1e15
_HOLE_BYTES = 30  # The peak memory for each hole that a sparse matrix stores.

# What a caller may pass as attributes. A JAX `BCOO` counts among the sparse matrices, and the
# frames of Polars and PyArrow among the DataFrames.
Matrix: TypeAlias = ArrayLike | pd.DataFrame | scipy.sparse.sparray | scipy.sparse.spmatrix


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
        empty = {c.name for c in fitted if not c.width and table[c.name].isna().all()}
        encoder = ColumnEncoder(
            tuple(Column(c.name, "numerical") if c.name in empty else c for c in fitted)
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
    return values + with_entries(holes, np.full(holes.nnz, np.nan))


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

"""The attributes of users or of items, as a matrix with a row for each position."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike

from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.frames import to_pandas
from wgnn_jax.columns.kinds import is_id_name
from wgnn_jax.columns.rows import holds_ids
from wgnn_jax.columns.tokens import Tokens, holds_tokens
from wgnn_jax.memory import check_memory

# The frames of Polars and PyArrow count among the DataFrames.
Attributes: TypeAlias = ArrayLike | pd.DataFrame | scipy.sparse.sparray | scipy.sparse.spmatrix

# Of a sparse matrix, or of a column's tokens, this many of the commonest are kept.
_SPARSE_COLUMNS = 380
_CELL_BYTES = 40  # The peak memory for each cell of the matrix.


def read_attributes(side: str, x: Attributes, needed: int, most: int) -> np.ndarray:
    """Numbers from 0 to 1, with NaN in the holes, and at least the `needed` rows.

    A frame's ids must be positions below `most`, and the positions that it lacks are all holes.
    """
    name, x, ids = f"{side}_attributes", to_pandas(x), None
    if isinstance(x, pd.DataFrame | pd.Series):
        ids, x = _split_ids(name, side, pd.DataFrame(x), most)
    elif not scipy.sparse.issparse(x) and np.ndim(x := np.asarray(x)) != 2:
        raise ValueError(f"{name} must be a matrix or a frame, got shape {np.shape(x)}.")
    if ids is None and np.shape(x)[0] < needed:
        raise ValueError(
            f"{name} has {np.shape(x)[0]} rows, but there are {needed} {side}s. Give it a row for "
            "each, or index a frame by the positions that it describes."
        )
    rows = np.shape(x)[0] if ids is None else max(needed, int(ids.max(initial=0)) + 1)
    values = _encoded(name, x, rows)
    if np.isinf(values).any():
        raise ValueError(f"{name} has an infinite value; a hole must be NaN.")
    if np.isnan(values).all():
        raise ValueError(f"{name} has nothing to use: its columns are ids, free text or holes.")
    # Dates and other large numbers would lose their precision in float32.
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    placed = np.full((rows, values.shape[1]), np.nan, np.float32)
    placed[slice(None) if ids is None else ids] = (values - low) / np.where(
        high > low, high - low, 1
    )
    return placed


def _split_ids(
    name: str, side: str, table: pd.DataFrame, most: int
) -> tuple[np.ndarray | None, pd.DataFrame]:
    """The ids are the index, or else a column named as the side's ids are. None is row order."""

    def names_side(column: object) -> bool:
        stem = str(column).lower()
        return (stem[:-2].strip("_ ") if is_id_name(column) else stem) in (side, "")

    if holds_ids(table.index):
        ids = table.index
    elif named := list(filter(names_side, table.columns)):
        ids, table = pd.Index(table[named[0]]), table.drop(columns=named[0])
    else:
        return None, table
    if ids.dtype.kind not in "iu" or ids.hasnans or ids.min() < 0 or ids.max() >= most:
        raise ValueError(
            f"The ids of {name}, such as {ids.tolist()[0]!r}, must be the {side}s' positions. Put "
            "its rows in their order, with frame.reindex(ids).reset_index(drop=True)."
        )
    if ids.has_duplicates:
        raise ValueError(f"{name} has two rows for {side} {ids[ids.duplicated()][0]}.")
    return ids.to_numpy(int), table


def _encoded(name: str, x: Attributes, rows: int) -> np.ndarray:
    def check_width(width: int) -> None:
        check_memory(_CELL_BYTES * rows * width, f"Encoding {name}", "Leave some columns out.")

    if scipy.sparse.issparse(x):
        check_width(min(np.shape(x)[1], _SPARSE_COLUMNS))
        return _commonest(scipy.sparse.csc_array(x))
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        check_width(x.shape[1])
        return x.astype(float)
    table = pd.DataFrame(x)
    tokens = [Tokens.fit(cells) for _, cells in table.items() if holds_tokens(cells)]
    encoder = ColumnEncoder.fit(table.drop(columns=[column.name for column in tokens]))
    check_width(len(encoder.owners) + sum(min(c.width, _SPARSE_COLUMNS) for c in tokens))
    blocks = [encoder.one_hot(encoder.read(table))]
    for column in tokens:
        counts = _commonest(column.counts(table[column.name])[:, :-1].tocsc())
        blocks.append(np.where(table[[column.name]].isna(), np.nan, counts))
    return np.hstack(blocks)


def _commonest(x: scipy.sparse.csc_array) -> np.ndarray:
    kept = np.argsort(-np.diff(x.indptr), kind="stable")[:_SPARSE_COLUMNS]
    return x[:, np.sort(kept)].toarray().astype(float)

"""The attributes on one scale, cut into blocks of columns that are filled one at a time."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from wgnn_jax.embedding.svd import truncated_svd
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.attributes import Attributes
from wgnn_jax.nodes.filling.regression import WIDEST

# The factors through which a node's other attributes inform a hole.
_RANK = 48
# The factors of a dense table are fitted to at most this many nodes for each of its columns, or to
# the second number if that is more.
_NODES_A_COLUMN, _FITTED_NODES = 256, 2**15
# A block has about this many cells, within these limits on its columns. A hop over a large graph
# waits on memory for each edge, so it costs less for each cell of a wider block.
_BLOCK_CELLS = 2**24
_NARROWEST, _WIDEST = 32, 128


@dataclasses.dataclass(frozen=True)
class Factorised:
    scores: Array  # [nodes, k]: the scaled attributes, with zero in the holes, on the factors
    share: np.ndarray  # [nodes, 1]: of each node's cells that are holes
    s: np.ndarray  # [k]
    vt: np.ndarray  # [k, attributes]


class ColumnBlocks:
    """The `wanted` columns of the attributes, in `blocks`, which are slices of `wanted`.

    `groups` numbers the wanted columns. Those of one group, such as the 0/1 columns of one
    category, share a block.
    """

    def __init__(self, attributes: Attributes, wanted: np.ndarray, groups: np.ndarray) -> None:
        x, self.attributes, self.wanted = attributes.values, attributes, wanted
        self._groups = groups
        self.blank = attributes.row_holes == x.shape[1]
        self.blocks = list(_blocks(groups, x.shape[0]))
        self._width = max(block.stop - block.start for block in self.blocks)
        self._centre = attributes.column_means()
        self._spread = _spreads(attributes, self._centre)
        if not isinstance(x, np.ndarray):  # It is centred later, so that it stays sparse.
            self._offset, scaled = self._centre / self._spread, x.astype(float)
            scaled.data /= self._spread[x.indices]
        else:
            self._offset = np.zeros_like(self._centre)
            scaled = x - self._centre.astype(x.dtype)
            scaled /= self._spread.astype(x.dtype)
            scaled = scaled.astype(np.float32, copy=False)
        self._scaled = dataclasses.replace(attributes, values=scaled)
        self._own = jax.device_put(self._scaled.filled(self._offset, centred=True))

    def factorise(self, key: Array, probes: np.ndarray, emptied: np.ndarray) -> Factorised:
        """The SVD of all the columns, fitted without the `probes`, whose cells are to be hidden.

        The `emptied` nodes are scored as if they had no attributes. Both are `[nodes]` booleans.
        """
        own, width = self._own, self._own.shape[1]
        most = max(_NODES_A_COLUMN * width, _FITTED_NODES)
        if not isinstance(own, SparseMatrix) and len(given := np.flatnonzero(~self.blank)) > most:
            chosen = np.random.default_rng(0).choice(given, most, replace=False)
            own, probes = np.asarray(own)[chosen], probes[chosen]
        kept = _without(own, probes)
        s, vt = map(np.asarray, truncated_svd(kept, _RANK, key, iterations=2)[1:])
        share = np.where(emptied, 1, self.attributes.row_holes / width)[:, None]
        scores = multiply(_without(self._own, emptied), vt.T)
        return Factorised(scores, share.astype(vt.dtype), s, vt)

    def cells(self, block: slice, vt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A block's scaled cells and its columns of `vt`, padded so that blocks share a program."""
        columns = self._columns(block)
        padding = (0, 0), (0, self._width - (block.stop - block.start))
        cells = self._scaled.dense_columns(columns).astype(vt.dtype, copy=False)
        cells = np.pad(cells - self._offset[columns].astype(vt.dtype), padding)
        return cells, np.pad(vt[:, columns], padding)

    def groups(self, block: slice) -> np.ndarray:
        """Those of a block's columns, counted from 0."""
        return self._groups[block] - self._groups[block.start]

    @property
    def regressed_groups(self) -> np.ndarray | None:
        """The columns' groups, if they are few enough for a regression each; else None."""
        return self._groups if len(self._groups) <= WIDEST else None

    def with_fills(self, block: slice, fills: np.ndarray) -> np.ndarray:
        """A block's cells as given, with the scaled `fills` in its holes, inside its range."""
        columns = self._columns(block)
        given = self.attributes.dense_columns(columns)
        # A column with no value at all has no range, and is filled with zeros.
        low, high = (np.nan_to_num(extreme.reduce(given)) for extreme in (np.fmin, np.fmax))
        fills = self._spread[columns] * fills
        fills += self._centre[columns]
        np.clip(fills, low, high, out=fills)
        np.copyto(fills, given, where=~np.isnan(given))
        return fills

    def _columns(self, block: slice) -> np.ndarray | slice:
        """As a slice where they are one, since NumPy is slow to gather columns."""
        columns = self.wanted[block]
        return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns


def _blocks(groups: np.ndarray, nodes: int) -> Iterator[slice]:
    """Slices of about one width, none of which ends inside a group."""
    count = -(-len(groups) // max(_NARROWEST, min(_WIDEST, _BLOCK_CELLS // nodes)))
    start, width = 0, -(-len(groups) // count)
    while start < len(groups):
        last = groups[min(start + width, len(groups)) - 1]
        stop = int(np.searchsorted(groups, last, side="right"))
        yield slice(start, stop)
        start = stop


def _without(
    own: Array | np.ndarray | SparseMatrix, nodes: np.ndarray
) -> Array | np.ndarray | SparseMatrix:
    """With zeros in the rows of the `nodes` that are marked True."""
    if not nodes.any():
        return own
    if isinstance(own, SparseMatrix):
        return jax.device_put(jax.device_get(own).without(nodes))
    return np.where(nodes[:, None], 0, np.asarray(own))


def _spreads(attributes: Attributes, centre: np.ndarray) -> np.ndarray:
    """√(Σd⁴ / Σd²) about the mean: near the deviation for most columns, and 1 for rare 0/1 ones."""
    spread = np.ones(len(centre))
    for block in attributes.blocks():
        second = block.totals(np.square, centre[block.columns])
        fourth = block.totals(lambda d: np.square(d * d), centre[block.columns])
        np.divide(fourth, second, out=spread[block.columns], where=fourth > 0)
    return np.sqrt(spread)

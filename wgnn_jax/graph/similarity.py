"""Nearest-neighbour graphs over a table's rows.

The anchors are the rows among which neighbours are sought. Distances to them are found for a block
of rows at a time, so the matrix of all pairs is never stored.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from wgnn_jax.arrays import INSIDE, Tree, as_float, check_count, check_values, matmul, on_cpu
from wgnn_jax.graph.construct import make_graph

# The lower bound leaves no row isolated, and the upper one keeps the edges linear in the rows.
FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 3, 32
# GINN keeps the similarities above their 97.72nd percentile: two standard deviations of a normal.
_KEPT_SHARE = 1 - 0.9772
# A search among many scores first takes the maximum of each group of this many.
_GROUP = 16
# The distances in a block: few enough for a CPU's cache, or enough to keep an accelerator busy.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**20, 2**26


def nearest(queries: Array, weights: Array, anchors: Array, count: int) -> Array:
    """The positions of each query's nearest anchors, nearest first, as `[queries, count]`.

    `queries` and `weights` are `[queries, columns]`. The distance to an anchor is the sum over the
    columns of weight × squared difference.
    """
    sides = jnp.hstack([2 * weights * queries, -weights]), jnp.hstack([anchors, anchors**2])
    return _in_blocks(lambda row: _largest(matmul(row, sides[1].T), count), sides[0], anchors)


@jax.jit(static_argnames="count")
def _most_similar(rows: Array, anchors: Array, count: int) -> tuple[Array, Array]:
    """Each row's largest similarities, over the cells that both rows have, and their anchors."""
    seen, known = (~jnp.isnan(anchors)).astype(anchors.dtype), jnp.nan_to_num(anchors)
    typical = 2 * jnp.nanmean(jnp.nanvar(anchors, axis=0))

    def search(row: Array) -> tuple[Array, Array]:
        has, row = (~jnp.isnan(row)).astype(row.dtype), jnp.nan_to_num(row)
        squares = matmul(seen, row**2) - 2 * matmul(known, row) + matmul(known**2, has)
        shared = matmul(seen, has)
        # One typical cell is added, or rows that share almost nothing would look identical.
        similarity = 1 / (1 + jnp.sqrt((jnp.maximum(squares, 0) + typical) / (shared + 1)))
        itself = (shared == has.sum()) & (shared == seen.sum(axis=1)) & (squares <= 1e-6 * shared)
        return lax.top_k(jnp.where(itself, 0, similarity), count)

    return _in_blocks(search, rows, anchors)


def _largest(scores: Array, count: int) -> Array:
    """The positions of the `count` largest scores, largest first.

    They all lie in the `count` groups with the largest maxima, so only those groups are sorted.
    """
    if len(scores) < 4 * _GROUP * count:
        return lax.top_k(scores, count)[1]
    groups = jnp.pad(scores, (0, -len(scores) % _GROUP), constant_values=-jnp.inf)
    groups = groups.reshape(_GROUP, -1)
    best = lax.top_k(reduce(jnp.maximum, groups), count)[1]
    places = (best[None] + groups.shape[1] * jnp.arange(_GROUP, dtype=best.dtype)[:, None]).ravel()
    return places[lax.top_k(groups.ravel().at[places].get(**INSIDE), count)[1]]


def _in_blocks(search: Callable[[Array], Tree], rows: Array, anchors: Array) -> Tree:
    size = max(1, (_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK) // len(anchors))
    return lax.map(search, rows, batch_size=min(len(rows), 1 << size.bit_length()))


def similar_rows(
    rows: ArrayLike, anchors: ArrayLike, cut: float | None = None, most: int = MOST_NEIGHBOURS
) -> tuple[np.ndarray, np.ndarray, float]:
    """The senders and receivers of edges from anchors to rows, and the similarity threshold.

    A row keeps its most similar 2.28% of the anchors, where they also reach the threshold `cut`. It
    keeps at least 3 and at most `most`. With `cut=None`, the threshold is the similarity that 2.28%
    of all pairs reach.
    """
    total = np.shape(anchors)[0]
    count = min(max(round(_KEPT_SHARE * total), FEWEST_NEIGHBOURS), most, total)
    similarity, found = map(np.asarray, _most_similar(rows, anchors, min(2 * count, total)))
    if cut is None:
        passing = min(1.0, _KEPT_SHARE * total / similarity.shape[1])
        cut = float(np.quantile(similarity, 1 - passing))
    kept = (similarity >= cut) | (np.arange(similarity.shape[1]) < FEWEST_NEIGHBOURS)
    receivers, rank = np.nonzero((kept & (similarity > 0))[:, :count])
    return found[receivers, rank], receivers, cut


def similarity_graph(x: ArrayLike, max_degree: int = MOST_NEIGHBOURS) -> jraph.GraphsTuple:
    """GINN's graph over a table: each row has incoming edges from the rows most similar to it.

    Two rows are compared by their Euclidean distance over the cells that both have. A row gets
    edges from its nearest 2.28% of the rows, where those pairs are also among the nearest 2.28% of
    all pairs, and from at least 3. Identical rows are not joined. This runs on the host.

    Args:
        x: `[rows, columns]`, with NaN in the missing cells and the columns on one scale.
        max_degree: The most incoming edges that a row may have.

    Returns:
        A directed, unweighted graph whose `nodes` are `x`.

    Raises:
        ValueError: If `x` is not a matrix with rows and columns, or has an infinite entry, or if
            `max_degree` is not a positive integer.

    Example:
        >>> x = np.array([[0.0, 0.0], [0.1, np.nan], [5.0, 5.0], [5.1, 5.0]])
        >>> graph = similarity_graph(x, max_degree=1)
        >>> graph.senders.tolist(), graph.receivers.tolist()
        ([1, 0, 3, 2], [0, 1, 2, 3])
    """
    x = as_float(x)
    if x.ndim != 2 or x.size == 0:
        raise ValueError(f"x must be a matrix with rows and columns, got shape {x.shape}.")
    check_values("x", np.where(np.isnan(x), 0, x), signed=True)
    senders, receivers, _ = similar_rows(x, x, most=check_count("max_degree", max_degree))
    return make_graph(senders, receivers, len(x), x, directed=True)

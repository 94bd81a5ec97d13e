"""Graphs over a table's rows. Distances are found a block at a time, never for all pairs."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from wgnn_jax.arrays import INSIDE, as_float, check_count, check_values, matmul, on_cpu
from wgnn_jax.graph.construct import make_graph

FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 3, 32
_KEPT_SHARE, _GROUP = 1 - 0.9772, 16


def nearest(queries: Array, weights: Array, anchors: Array, count: int) -> Array:
    """`[queries, count]`, nearest first, by squared distances in which each cell has a weight."""
    sides = jnp.hstack([2 * weights * queries, -weights]), jnp.hstack([anchors, anchors**2])
    return _in_blocks(lambda row: _largest(matmul(row, sides[1].T), count), sides[0], anchors)


@jax.jit(static_argnames="count")
def _most_similar(rows: Array, anchors: Array, count: int) -> tuple[Array, Array]:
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
    """Their places, largest first. They all lie in the groups that have the largest maxima."""
    if len(scores) < 4 * _GROUP * count:
        return lax.top_k(scores, count)[1]
    groups = jnp.pad(scores, (0, -len(scores) % _GROUP), constant_values=-jnp.inf)
    groups = groups.reshape(_GROUP, -1)
    best = lax.top_k(reduce(jnp.maximum, groups), count)[1]
    places = (best[None] + groups.shape[1] * jnp.arange(_GROUP, dtype=best.dtype)[:, None]).ravel()
    return places[lax.top_k(groups.ravel().at[places].get(**INSIDE), count)[1]]


def _in_blocks(search: Callable[[Array], Any], rows: Array, anchors: Array) -> Any:
    size = max(1, (2**20 if on_cpu() else 2**26) // len(anchors))
    return lax.map(search, rows, batch_size=min(len(rows), 1 << size.bit_length()))


def similar_rows(
    rows: ArrayLike, anchors: ArrayLike, cut: float | None = None, most: int = MOST_NEIGHBOURS
) -> tuple[np.ndarray, np.ndarray, float]:
    """Edges from anchors to rows, and the cut on their similarity, which None finds.

    A row keeps its most similar 2.28% of the anchors, if they are also above the cut, which that
    share of all pairs passes; but at least 3, and at most `most`.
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
    """GINN's graph: each row of `x` hears from the rows most like it over the cells both have.

    `x`, with NaN in its holes and columns on one scale, becomes the graph's nodes.
    """
    x = as_float(x)
    if x.ndim != 2 or x.size == 0:
        raise ValueError(f"x must be a matrix with rows and columns, got shape {x.shape}.")
    check_values("x", np.where(np.isnan(x), 0, x), signed=True)
    senders, receivers, _ = similar_rows(x, x, most=check_count("max_degree", max_degree))
    return make_graph(senders, receivers, len(x), x, directed=True)

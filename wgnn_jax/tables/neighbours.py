"""Guesses at a row's holes from the fitted rows that are most like it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.similarity import nearest
from wgnn_jax.tables.blocks import earlier_equals, in_blocks
from wgnn_jax.tables.denoiser import FirstFill
from wgnn_jax.tables.padding import Room, resized

# A model keeps this many of its rows, which bounds both its size and the search for neighbours.
MOST_ANCHORS = 20_000
_NEIGHBOURS = 40
# Rows of padding lie this far away, so they come after every real row.
_FAR = 1e12


class Anchors(NamedTuple):
    """The fitted rows among which any row finds its neighbours."""

    cells: AnyArray  # standardised, with NaN in the holes
    filled: AnyArray  # warped, after the network's fill
    rarity: AnyArray  # [width], from `rarity`


def neighbour_guesses(anchors: Anchors, x: AnyArray, first: FirstFill, room: Room) -> AnyArray:
    """`[rows, 3, width]`: weighted means of the observed cells of each row's nearest anchors.

    In the first, weights fall fast with a neighbour's rank, and in the second slowly. In the third
    they are the odds that it is the same record, from the cells in which the two agree exactly.
    Each mean also counts the network's guess, with a weight of 1.
    """
    count, rows = len(anchors.cells), min(room.rows, MOST_ANCHORS)
    cells = resized(anchors.cells, rows, room.width, fill=np.nan)
    filled = resized(resized(anchors.filled, room.width), rows, room.width, fill=_FAR)
    padded = jax.device_put(Anchors(cells, filled, resized(anchors.rarity, room.width)))
    given = [resized(part, room.width) for part in (x, first.filled, first.guesses[:, -1])]
    found = in_blocks(lambda parts: _means(padded, count, *parts), given, room.block)
    return resized(found, x.shape[1])


@quick_jit()
def _means(anchors: Anchors, real: int, x: Array, filled: Array, guess: Array) -> Array:
    """Past the `real` anchors comes padding, which has no observed cell and so counts nowhere."""
    count, seen = min(_NEIGHBOURS, len(anchors.cells)), ~jnp.isnan(x)
    importance = jnp.where(seen, 1, 0.3).astype(x.dtype)
    found = nearest(filled, importance, jnp.asarray(anchors.filled), count)
    cells = anchors.cells[found]
    known, rank = ~jnp.isnan(cells), np.arange(count, dtype=x.dtype)[None]
    evidence = jnp.where(cells == x[:, None], anchors.rarity[None, None], -6)
    odds = jnp.sum(evidence * (known & seen[:, None]), axis=2) - jnp.log(real)
    by_rank = [jnp.broadcast_to(w, odds.shape) for w in (8 * 0.6**rank, 0.93**rank)]
    weights = jnp.stack([*by_rank, jnp.exp(jnp.minimum(odds, 5))], axis=1)
    both = jnp.concatenate([jnp.where(known, cells, 0), known.astype(x.dtype)], axis=2)
    sums, totals = jnp.split(jnp.einsum("rgk,rkw->rgw", weights, both, precision="highest"), 2, 2)
    return (sums + guess[:, None]) / (totals + 1)


def rarity(x: AnyArray, owner: np.ndarray) -> AnyArray:
    """`[width]`: -log of the chance that two rows of `x` agree in a column.

    Two rows that agree on a category do so in each of its 0/1 columns, so those count half.
    """
    xp = namespace(x)
    seen = ~xp.isnan(x)
    pairs = xp.sum(seen * (2.0 * earlier_equals(xp.sort(x, axis=0)) + 1), axis=0)
    chances = (pairs + 1) / (xp.sum(seen, axis=0, dtype=x.dtype) ** 2 + 1)
    return (-xp.log(chances) / np.minimum(np.bincount(owner)[owner], 2)).astype(x.dtype)

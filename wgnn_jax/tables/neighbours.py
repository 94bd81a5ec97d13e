"""Guesses at a row's holes from the fitted rows that are most like it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.graph.similarity import nearest
from wgnn_jax.tables.blocks import earlier_equals
from wgnn_jax.tables.denoiser import FirstFill

# A model keeps this many of its rows, which bounds both its size and the search for neighbours.
MOST_ANCHORS = 20_000
_NEIGHBOURS = 40


class Anchors(NamedTuple):
    """The fitted rows among which any row finds its neighbours."""

    cells: Array  # standardised, with NaN in the holes
    filled: Array  # warped, after the network's fill
    rarity: Array  # [width], from `rarity`


@jax.jit
def neighbour_guesses(anchors: Anchors, x: Array, first: FirstFill) -> Array:
    """`[3, rows, width]`: weighted means of the observed cells of each row's nearest anchors.

    In the first, weights fall fast with a neighbour's rank, and in the second slowly. In the third
    they are the odds that it is the same record, from the cells in which the two agree exactly.
    Each mean also counts the network's guess, with a weight of 1.
    """
    count, seen = min(_NEIGHBOURS, len(anchors.cells)), ~jnp.isnan(x)
    found = nearest(first.filled, jnp.where(seen, 1, 0.3).astype(x.dtype), anchors.filled, count)
    cells = anchors.cells[found]
    known, rank = ~jnp.isnan(cells), jnp.arange(count, dtype=x.dtype)[None]
    evidence = jnp.where(cells == x[:, None], anchors.rarity[None, None], -6)
    odds = jnp.sum(evidence * (known & seen[:, None]), axis=2) - np.log(len(anchors.cells))
    by_rank = [jnp.broadcast_to(w, odds.shape) for w in (8 * 0.6**rank, 0.93**rank)]
    weights = jnp.stack([*by_rank, jnp.exp(jnp.minimum(odds, 5))], axis=1)
    both = jnp.concatenate([jnp.nan_to_num(cells), known.astype(x.dtype)], axis=2)
    sums, totals = jnp.split(jnp.einsum("rgk,rkw->grw", weights, both, precision="highest"), 2, 2)
    return (sums + first.guesses[-1:]) / (totals + 1)


@jax.jit
def rarity(x: Array, owner: Array) -> Array:
    """`[width]`: -log of the chance that two rows of `x` agree in a column.

    Two rows that agree on a category do so in each of its 0/1 columns, so those count half.
    """
    seen = ~jnp.isnan(x)
    pairs = jnp.sum(seen * (2.0 * earlier_equals(jnp.sort(x, axis=0)) + 1), axis=0)
    chances = (pairs + 1) / (jnp.sum(seen, axis=0, dtype=x.dtype) ** 2 + 1)
    return -jnp.log(chances) / jnp.minimum(jnp.bincount(owner, length=len(owner))[owner], 2)

"""Ratings laid out for Gram matrices: each user's or item's are cut into chunks of one length."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, namespace, on_cpu, round_up
from wgnn_jax.graph.runs import cut_rows, most_runs
from wgnn_jax.ratings.lists import NEVER, Lists, to_device

# Long chunks are faster but hold more padding, so they need this many ratings an owner on average.
_SHORT, _LONG, _RATINGS_FOR_LONG = 8, 16, 24
# Chunks summed at a time: few enough for a CPU's cache, or enough to keep an accelerator busy.
_CPU_TILE, _ACCELERATOR_TILE = 512, 2**16


class Chunks(NamedTuple):
    """Ratings sorted by owner. The shapes depend only on the numbers of ratings and owners."""

    owners: Array  # [tiles, chunks]
    others: Array  # [tiles, chunks, length]
    values: Array  # [tiles, chunks, length]
    stages: Array  # [tiles, chunks, length]: the stage of the fit from which a rating counts
    used: Array  # how many tiles hold any rating

    @classmethod
    def of(cls, lists: Lists) -> "Chunks":
        xp, pairs = namespace(lists), len(lists.others)
        length = _SHORT if pairs < _RATINGS_FOR_LONG * lists.rows else _LONG
        most = most_runs(pairs, lists.rows, length)
        tile = min(most, _CPU_TILE if on_cpu() else _ACCELERATOR_TILE)
        rows, taken, filled = cut_rows(lists.starts, length, round_up(most, tile))
        others, values, stages = (xp.asarray(x)[taken] for x in lists[1:])
        slots = rows, others, values, xp.where(filled, stages, np.int8(NEVER))
        tiles = (x.reshape(-1, tile, *x.shape[1:]) for x in slots)
        return to_device(cls._make((*tiles, -(-filled[:, 0].sum() // tile))))

    def grams(self, count: int, table: Array, weights: Array, stage: Array | int) -> Array:
        """`[count, k, k]`: for each owner, the sum of `weights[other] * z zᵀ` over its ratings.

        z is `table[other]`, whose first entry is 1, with the rating added to its last entry.
        Ratings whose stage is later than `stage` are left out.
        """
        last = (jnp.arange(table.shape[1]) == table.shape[1] - 1).astype(table.dtype)
        table *= jnp.sqrt(weights)[:, None]

        def add(index: Array, total: Array) -> Array:
            tile = Chunks._make((*(x[index] for x in self[:-1]), None))
            z = table.at[tile.others].get(**INSIDE)
            z += (tile.values[..., None] * z[..., :1]) * last
            z *= (tile.stages <= stage)[..., None]
            # An explicit sum fuses into one loop, three times as fast as a batched product.
            terms = (x[:, :, None] * x[:, None] for x in jnp.unstack(z, axis=1))
            return total.at[tile.owners].add(reduce(jnp.add, terms), **INSIDE)

        return lax.fori_loop(
            0, self.used, add, jnp.zeros((count, *2 * table.shape[1:]), table.dtype)
        )

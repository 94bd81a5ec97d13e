"""Ratings laid out for matrix products: each owner's are cut into chunks of one length."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, on_cpu, round_up


class Chunks(NamedTuple):
    owners: Array  # [tiles, chunks]
    others: Array  # [tiles, chunks, length]: the other end of each rating
    values: Array  # [tiles, chunks, length]
    stages: Array  # [tiles, chunks, length]: the stage from which a rating counts
    used: Array  # tiles; there is room for any spread of so many ratings, so shapes don't vary

    @classmethod
    def of(
        cls,
        owners: np.ndarray,
        count: int,
        others: np.ndarray,
        values: np.ndarray,
        stages: np.ndarray,
    ) -> "Chunks":
        order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
        length = 8 if len(owners) < 24 * count else 16
        counts, most = -(-sizes // length), len(owners) // length + min(count, len(owners))
        tile = min(most, 512 if on_cpu() else 2**16)
        total = round_up(most, tile)
        shift = (length * (np.cumsum(counts) - counts) - (np.cumsum(sizes) - sizes))[owners[order]]
        slots = np.arange(len(owners)) + shift

        def spread(x: np.ndarray, vacant: int) -> np.ndarray:
            padded = np.full(total * length, vacant, x.dtype)
            padded[slots] = x[order]
            return padded.reshape(-1, tile, length)

        chunk_owners = np.zeros(total, np.int32)
        chunk_owners[: counts.sum()] = np.repeat(np.arange(len(sizes)), counts)
        laid = (
            spread(others.astype(np.int32), 0),
            spread(values, 0),
            spread(stages.astype("i1"), 127),
        )
        return jax.device_put(
            cls._make((chunk_owners.reshape(-1, tile), *laid, -(-counts.sum() // tile)))
        )

    def grams(self, count: int, table: Array, weights: Array, stage: Array) -> Array:
        """`[count, k, k]`: for each owner, the sum of `weights[other] * z zᵀ` over its ratings.

        z is `table[other]`, whose first entry is 1, with the rating added to its last.
        """
        last = (jnp.arange(table.shape[1]) == table.shape[1] - 1).astype(table.dtype)
        table *= jnp.sqrt(weights)[:, None]

        def add(index: Array, total: Array) -> Array:
            tile = Chunks._make((*(x[index] for x in self[:-1]), None))
            z = table.at[tile.others].get(**INSIDE)
            z += (tile.values[..., None] * z[..., :1]) * last
            z *= (tile.stages <= stage)[..., None]
            # Written out, the terms fuse into one loop, three times as fast as a batched product.
            terms = (x[:, :, None] * x[:, None] for x in jnp.unstack(z, axis=1))
            return total.at[tile.owners].add(reduce(jnp.add, terms), **INSIDE)

        return lax.fori_loop(
            0, self.used, add, jnp.zeros((count, *2 * table.shape[1:]), table.dtype)
        )

"""What the prior knows of each user or item: its attributes, its pairs, and its place in its graph.

The features come from who rated what, never from the ratings, which would then count twice.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import matmul
from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost, unit_rows
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.ratings.gibbs import Prior
from wgnn_jax.ratings.lists import LAST
from wgnn_jax.ratings.sides import FACTORS

_EPSILON = 0.2  # As for nodes.
# A neighbour with this many ratings counts half as much as one with very many.
_HALF_WEIGHT_RATINGS = 5
# An axis with less mean square than this is rounding error. A row's is about 1.
_LEAST_POWER = 1e-5
# Within a block, groups of axes share a variance. They double in size as the axes weaken.
_GROUPS = np.log2(1 + np.arange(FACTORS) / 4).astype(int)


@quick_jit("hops")
def prior_of(
    walk: Diffusion | None, content: Array | None, counts: Array, u: Array, s: Array, hops: int
) -> Prior:
    """For one side, from its graph, its embedded attributes, and its `counts` and factors."""
    counts, s = counts[LAST], s[:FACTORS]
    own, rated, neighbours = unit_rows(u[:, :FACTORS] * s[None]), counts > 0, None
    # Attributes come first. They then take all that they explain, and carry it to unrated rows.
    described = [] if content is None else [content]
    blocks = [own, *([] if walk is None else wasserstein_features(walk, own, s, hops))]
    activity = jnp.pad(jnp.log(jnp.maximum(counts, 1))[:, None], ((0, 0), (0, FACTORS - 1)))
    features = _orthogonal(jnp.stack([*described, activity, *blocks]), rated)
    kept, inferred = jnp.split(features, [len(described)])
    inferred = jnp.hstack([inferred[0, :, :1], *inferred[1:]]) * rated[:, None]
    if walk is not None:
        neighbours = _means_of_others(walk.means, counts / (counts + _HALF_WEIGHT_RATINGS))
        inferred = _borrowed(inferred, neighbours @ inferred, rated)

    one = np.zeros(1, int)
    parts = [one, *[_GROUPS] * len(described), one, *[_GROUPS] * len(blocks)]
    firsts = np.cumsum([0, *(part[-1] + 1 for part in parts)])
    groups = np.hstack([first + part for first, part in zip(firsts[:-1], parts, strict=True)])
    features = jnp.hstack([jnp.ones_like(own[:, :1]), *kept, inferred])
    return Prior(features, jnp.asarray(np.eye(firsts[-1])[groups], s.dtype), neighbours)


def wasserstein_features(walk: Diffusion, u: Array, s: Array, hops: int) -> Array:
    """`[depths, rows, k]`: the factors `u` after one barycenter hop, and after all the `hops`."""
    hop = one_step_hop(walk, scaled_cost(s, 1, False, _EPSILON), _EPSILON)
    return at_depths(hop, u, tuple(sorted({1, hops})))


def _means_of_others(means: SparseMatrix, weight: Array) -> SparseMatrix:
    """Each neighbour is scaled by its `weight`. A node's own share goes to the prior's mean, 0."""
    rows, columns, values, _ = means.entries
    itself = columns == rows[:, None]
    weighed = values * jnp.where(itself, 1, weight[columns])
    totals = jnp.maximum(jnp.zeros_like(weight).at[rows].add(weighed.sum(axis=1)), 1e-30)
    shares = weighed / totals[rows, None] * ~itself
    return dataclasses.replace(means, entries=means.entries._replace(values=shares))


def _borrowed(features: Array, near: Array, rated: Array) -> Array:
    """Rows with no ratings take `near`, their neighbours' mean, as far as it fits the others."""
    slopes = jnp.sum(near * features, axis=0) / (jnp.sum(rated[:, None] * near**2, axis=0) + 1e-9)
    return jnp.where(rated[:, None], features, jnp.clip(slopes, 0, 1.2)[None] * near)


def _orthogonal(blocks: Array, rated: Array) -> Array:
    """What each of `blocks`, `[blocks, rows, k]`, adds to a constant and to those before it.

    That is measured over the `rated` rows, and is given on its principal axes, strongest first.
    """
    count, rows, width = blocks.shape
    shares = (rated / rated.sum()).astype(blocks.dtype)[:, None]

    def add(index: Array, done: Array) -> Array:
        block = blocks[index] - jnp.sum(shares * blocks[index], axis=0, keepdims=True)
        powers = jnp.sum(shares * done**2, axis=0)[:, None] + 1e-30
        block -= matmul(done, matmul(done.T, shares * block) / powers)
        power, axes = jnp.linalg.eigh(matmul(block.T, shares * block))
        # An axis has either sign, and rounding error must not be what chooses.
        axes *= (jnp.sign(jnp.sum(axes**3, axis=0)) * (power > _LEAST_POWER))[None]
        return lax.dynamic_update_slice_in_dim(done, matmul(block, axes[:, ::-1]), index * width, 1)

    done = lax.fori_loop(0, count, add, jnp.zeros((rows, count * width), blocks.dtype))
    return done.reshape(rows, count, width).swapaxes(0, 1)

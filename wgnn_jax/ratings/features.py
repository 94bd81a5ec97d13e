"""What the prior knows of each user or item: whom or what it rated, and its place in its graph.

The features come from who rated what, never from the ratings, which would then count twice.
"""

import dataclasses

import jax
import jraph
import numpy as np
from jax import Array

from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost, unit_rows
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.graph.means import Diffusion, diffusion
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.ratings.gibbs import Prior
from wgnn_jax.ratings.matrix import Ratings

_FACTORS = 32
_SVD_ITERATIONS = 3
_EPSILON = 0.2  # As for nodes.
# A neighbour with this many ratings counts half as much as one with very many.
_HALF_WEIGHT_RATINGS = 5


def factorise_pattern(
    ratings: Ratings, key: Array, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SVD `u, s, vt` of who rated what, with the busiest users and items damped."""
    users, items = (np.maximum(count, 1).astype(dtype) ** -0.25 for count in ratings.counts)
    pattern = ratings.matrix(users[ratings.users] * items[ratings.items])
    return nonzero_svd(pattern, _FACTORS, key, _SVD_ITERATIONS)


def prior_of(
    graph: jraph.GraphsTuple, counts: np.ndarray, factors: np.ndarray, s: np.ndarray, hops: int
) -> Prior:
    """For the users or the items, from their graph, their `counts` of ratings and their factors."""
    own, rated, neighbours = np.asarray(unit_rows(factors * s)), counts > 0, None
    activity = np.log(np.maximum(counts, counts[rated].min()))[:, None]
    blocks = [np.ones((len(own), 1)), activity, own]
    if len(graph.senders):
        walk = diffusion(graph, len(own))
        blocks += list(np.asarray(wasserstein_features(walk, own, s, hops)))
        neighbours = _means_of_others(walk.means, counts / (counts + _HALF_WEIGHT_RATINGS))
    features, groups = _orthogonal(blocks, rated)
    features[~rated, 1:] = 0  # A row with no ratings is typical, not extreme.
    if neighbours is not None:
        features = _borrowed(features, neighbours.to_scipy() @ features, rated)
    return Prior._make((features.astype(s.dtype), groups.astype(s.dtype), neighbours))


@jax.jit(static_argnames="hops")
def wasserstein_features(walk: Diffusion, u: Array, s: Array, hops: int) -> Array:
    """`[depths, rows, k]`: the factors `u` after one barycenter hop, and after all the `hops`."""
    hop = one_step_hop(walk, scaled_cost(s, 1, False, _EPSILON), _EPSILON)
    return at_depths(hop, u, tuple(sorted({1, hops})))


def _means_of_others(means: SparseMatrix, weight: np.ndarray) -> SparseMatrix:
    """Each neighbour is scaled by its `weight`. A node's own share goes to the prior's mean, 0."""
    rows, columns, values = map(np.asarray, means.entries[:3])
    itself = columns == rows[:, None]
    weighed = values * np.where(itself, 1, weight[columns])
    totals = np.maximum(np.bincount(rows, weighed.sum(axis=1)), 1e-30)
    shares = (weighed / totals[rows, None] * ~itself).astype(values.dtype)
    return dataclasses.replace(means, entries=means.entries._replace(values=shares))


def _borrowed(features: np.ndarray, near: np.ndarray, rated: np.ndarray) -> np.ndarray:
    """Rows with no ratings take `near`, their neighbours' mean, as far as it fits the others."""
    slopes = np.sum((near * features)[rated], axis=0) / (np.sum(near[rated] ** 2, axis=0) + 1e-9)
    borrowed = np.clip(slopes, 0, 1.2) * near
    borrowed[:, 0] = features[:, 0]
    return np.where(rated[:, None], features, borrowed)


def _orthogonal(blocks: list[np.ndarray], rated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each block adds to those before it, on its principal axes; and the axes' groups.

    Groups double in size along each block, as its axes weaken.
    """
    done, groups = np.empty((len(rated), 0)), np.empty(0, int)
    for block in blocks:
        basis = done[rated]
        explained = basis.T @ block[rated] / (np.sum(basis**2, axis=0)[:, None] + 1e-30)
        block = block - done @ explained
        power, axes = np.linalg.eigh(block[rated].T @ block[rated] / rated.sum())
        axes = (axes * (power > 1e-6))[:, ::-1]
        within = np.log2(1 + np.arange(axes.shape[1]) / 4).astype(int)
        groups = np.concatenate([groups, groups.max(initial=-1) + 1 + within])
        done = np.hstack([done, block @ axes])
    return done, np.eye(groups.max() + 1)[groups]

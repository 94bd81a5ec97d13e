"""Several cheap classifiers of the same nodes, each of which gives every node class scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

from wgnn_jax.arrays import matmul
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.means import Diffusion, running_sums
from wgnn_jax.graph.sparse import SparseMatrix, multiply

PENALTIES = (1.0, 10.0)
LABEL_DEPTHS = (0, 2, 10, 40)


class Features(NamedTuple):
    """All that the classifiers know of a graph."""

    walk: Diffusion
    own: Array | SparseMatrix  # [nodes, attributes]: scaled and centred, with zero in the holes
    factors: Array  # [nodes, k]: those, projected
    pattern: Array  # [nodes, _]: where the holes are; first, their share
    depths: Array  # [depths, nodes, k + 1]: the Wasserstein layers' outputs


class Linear(NamedTuple):
    weights: Array  # [inputs, outputs]
    bias: Array

    def __call__(self, x: Array | SparseMatrix) -> Array:
        return multiply(x, self.weights) + self.bias[None]


@jax.jit
def fit_ridges(features: Features, rows: Array, targets: Array) -> tuple[Linear, Linear]:
    """Ridge regressions of `targets` on each depth at each penalty, and on the holes' pattern.

    `targets` has a one-hot row for each of `rows`, or zeros for a node to leave out.
    """
    weight = targets.sum(axis=1, keepdims=True)

    def ridge(x: Array, penalties: Array) -> Linear:
        mean, base = (jnp.sum(a * weight, axis=0) / weight.sum() for a in (x, targets))
        x = (x - mean[None]) * weight
        gram, moments = matmul(x.T, x), matmul(x.T, targets)
        shifted = gram[None] + penalties[:, None, None] * jnp.eye(len(gram), dtype=x.dtype)[None]
        weights = jnp.hstack(jax.vmap(lambda a: cho_solve(cho_factor(a), moments))(shifted))
        return Linear(weights, jnp.tile(base, len(penalties)) - matmul(mean, weights))

    # Rounding in a large Gram matrix must not outweigh its penalty.
    penalties = jnp.asarray(PENALTIES, targets.dtype) + 1e-6 * len(rows)
    on_depths = jax.lax.map(lambda x: ridge(x[rows], penalties), features.depths)
    return on_depths, ridge(features.pattern[rows], 3 * penalties[1:])


@jax.jit
def ridge_views(ridges: tuple[Linear, Linear], features: Features) -> Array:
    """`[views, nodes, classes]`."""
    on_pattern = ridges[1](features.pattern)
    on_depths = jax.vmap(Linear.__call__)(ridges[0], features.depths)
    return jnp.concatenate([*jnp.split(on_depths, len(PENALTIES), axis=2), on_pattern[None]])


@jax.jit
def fit_on_attributes(own: Any, rows: Array, targets: Array) -> Linear:
    """Ridge regression on a node's own attributes, for what the factors leave out."""
    targets = jnp.zeros((own.shape[0], targets.shape[1]), targets.dtype).at[rows].set(targets)
    weight = targets.sum(axis=1, keepdims=True)
    base = targets.sum(axis=0) / weight.sum()
    entries = own.values if isinstance(own, SparseMatrix) else own
    penalty = 3 * jnp.sum(entries**2) / own.shape[0] + 1e-6

    def normal(weights: Array) -> Array:
        return multiply(own.T, weight * multiply(own, weights)) + penalty * weights

    moments = multiply(own.T, targets - weight * base[None])
    return Linear(cg(normal, moments, tol=1e-2, maxiter=20)[0], base)


@jax.jit
def _spread(walk: Diffusion, scores: Array) -> Array:
    return walk.root[None] * running_sums(walk.means.__matmul__, scores / walk.root, LABEL_DEPTHS)


def label_views(walk: Diffusion, known: ArrayLike) -> Array:
    """The known one-hot labels, spread to three depths; faint evidence stays somewhat faint."""
    return _evidence(_spread(walk, known))


def smoothed_views(walk: Diffusion, probabilities: ArrayLike) -> Array:
    """Log probabilities, as they are and averaged to three depths."""
    return _log_shares(_spread(walk, probabilities))


@jax.jit
def _evidence(spread: Array) -> Array:
    return unit_rows(spread[1:], 0.5)


@jax.jit
def _log_shares(spread: Array) -> Array:
    return jnp.log(spread / spread.sum(axis=2, keepdims=True) + 1e-3)

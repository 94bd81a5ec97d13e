"""Ridge regressions of one-hot labels, which are most of the default's base models."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg

from wgnn_jax.arrays import matmul
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.features import Features

# For rows of unit length. Each penalty gives a base model, so the stack chooses between them.
_PENALTIES = (1.0, 10.0)


class Linear(NamedTuple):
    weights: Array  # [inputs, outputs]
    bias: Array

    def __call__(self, x: Array | SparseMatrix) -> Array:
        return multiply(x, self.weights) + self.bias[None]


@jax.jit
def fit_on_features(features: Features, rows: Array, targets: Array) -> tuple[Linear, Linear]:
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
    penalties = jnp.asarray(_PENALTIES, targets.dtype) + 1e-6 * len(rows)
    on_depths = jax.lax.map(lambda x: ridge(x[rows], penalties), features.depths)
    return on_depths, ridge(features.pattern[rows], 3 * penalties[1:])


@jax.jit
def scores(on_depths: Linear, on_pattern: Linear, features: Features) -> Array:
    """`[models, nodes, classes]`, from the regressions of `fit_on_features`."""
    by_depth = jax.vmap(Linear.__call__)(on_depths, features.depths)
    by_penalty = jnp.split(by_depth, len(_PENALTIES), axis=2)
    return jnp.concatenate([*by_penalty, on_pattern(features.pattern)[None]])


@jax.jit
def fit_on_attributes(own: Array | SparseMatrix, rows: Array, targets: Array) -> Linear:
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

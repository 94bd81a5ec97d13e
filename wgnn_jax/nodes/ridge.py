"""Ridge regressions of the targets, which are most of the default's base models."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.targets import Targets

# Each penalty gives a base model, so the stack chooses between them. These are for rows of unit
# length; and, for a node's own attributes, in units of a row's mean squared length.
_PENALTIES = (1.0, 10.0)
_OWN_PENALTIES = (0.5, 5.0)


class Linear(NamedTuple):
    weights: Array  # [inputs, penalties × outputs]
    bias: Array

    def __call__(self, x: Array | SparseMatrix) -> Array:
        return multiply(x, self.weights) + self.bias[None]

    def scores(self, x: Array | SparseMatrix, outputs: int) -> Array:
        """`[penalties, nodes, outputs]`."""
        return self(x).reshape(x.shape[0], -1, outputs).swapaxes(0, 1)


def fit(x: Array, targets: Targets, penalties: tuple[float, ...]) -> Linear:
    """The regressions of the known `targets` on their rows of `x`."""
    count = nonzero(targets.shown.sum())
    mean = jnp.sum(x * targets.shown, axis=0) / count
    x = (x - mean[None]) * targets.shown
    gram, moments = matmul(x.T, x), matmul(x.T, targets.values)
    # Rounding in a large Gram matrix must not outweigh its penalty.
    shifts = jnp.asarray(penalties, x.dtype) + 1e-6 * jnp.maximum(count, jnp.trace(gram))
    shifted = gram[None] + shifts[:, None, None] * jnp.eye(len(gram), dtype=x.dtype)[None]
    weights = jnp.hstack(jax.vmap(lambda a: cho_solve(cho_factor(a), moments))(shifted))
    return Linear(weights, jnp.tile(targets.mean(), len(penalties)) - matmul(mean, weights))


def fit_on_features(features: Features, rows: Array, targets: Targets) -> tuple[Linear, Linear]:
    """On each depth at each penalty, and on the holes' pattern. `targets` are those of `rows`."""
    on_depths = jax.lax.map(lambda x: fit(x[rows], targets, _PENALTIES), features.depths)
    return on_depths, fit(features.pattern[rows], targets, (3 * _PENALTIES[-1],))


def scores(on_depths: Linear, on_pattern: Linear, features: Features) -> Array:
    """`[models, nodes, outputs]`, from the regressions of `fit_on_features`."""
    by_depth = jax.vmap(Linear.__call__)(on_depths, features.depths)
    by_penalty = jnp.split(by_depth, len(_PENALTIES), axis=2)
    return jnp.concatenate([*by_penalty, on_pattern(features.pattern)[None]])


def fit_on_attributes(features: Features, rows: Array, kept: Targets, targets: Targets) -> Linear:
    """On every one of a node's own attributes, for what the factors leave out.

    `kept` are the `targets` at the `rows`.
    """
    own = features.own
    base, copies = targets.mean(), len(_OWN_PENALTIES)
    entries = own.values if isinstance(own, SparseMatrix) else own
    penalties = jnp.asarray(_OWN_PENALTIES, base.dtype).repeat(len(base))[None]
    penalties = penalties * jnp.sum(entries**2) / features.nodes + 1e-6
    if not isinstance(own, SparseMatrix):
        own, targets = own[rows], kept

    def normal(weights: Array) -> Array:
        return multiply(own.T, targets.shown * multiply(own, weights)) + penalties * weights

    moments = jnp.tile(multiply(own.T, targets.values - targets.shown * base[None]), copies)
    return Linear(cg(normal, moments, tol=1e-2, maxiter=20)[0], jnp.tile(base, copies))

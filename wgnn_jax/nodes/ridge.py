"""Ridge regressions of the targets, which are most of the default's base models."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.graph.sparse import SparseMatrix, multiply, row_squares
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.targets import Targets

# Each penalty gives a base model, so the stack chooses between them. These are for rows of unit
# length; and, for a node's own attributes, in units of a row's mean squared length.
_PENALTIES = (1.0, 10.0)
_OWN_PENALTIES = (0.5, 5.0, 4.0)
# This many of the latter take the rows as they are. For the rest, this share of the mean squared
# length is added to each row's own, so that a nearly empty row is not blown up.
_UNSCALED, _SHORT_ROW = 2, 0.25


class Linear(NamedTuple):
    weights: Array  # [inputs, penalties × outputs]
    bias: Array

    def __call__(self, x: Array | SparseMatrix) -> Array:
        return multiply(x, self.weights) + self.bias[None]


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


def fit_on_features(
    features: Features, rows: Array | slice, targets: Targets
) -> tuple[Linear, Linear]:
    """On each depth at each penalty, and on the holes' pattern. `targets` are those of `rows`."""
    on_depths = jax.lax.map(lambda x: fit(x[rows], targets, _PENALTIES), features.depths)
    return on_depths, fit(features.pattern[rows], targets, (3 * _PENALTIES[-1],))


def scores(on_depths: Linear, on_pattern: Linear, features: Features) -> Array:
    """`[models, nodes, outputs]`, from the regressions of `fit_on_features`."""
    by_depth = jax.vmap(Linear.__call__)(on_depths, features.depths)
    by_penalty = jnp.split(by_depth, len(_PENALTIES), axis=2)
    return jnp.concatenate([*by_penalty, on_pattern(features.pattern)[None]])


def fit_on_attributes(
    features: Features, rows: Array | slice, kept: Targets, targets: Targets
) -> Linear:
    """On every one of a node's own attributes, for what the factors leave out.

    `kept` are the `targets` at the `rows`.
    """
    own, base, copies = features.own, targets.mean(), len(_OWN_PENALTIES)
    scales, mean_square = _row_scales(features, copies, len(base))
    penalties = jnp.asarray(_OWN_PENALTIES, base.dtype).repeat(len(base))[None] * mean_square + 1e-6
    if not isinstance(own, SparseMatrix):
        own, scales, targets = own[rows], scales[rows], kept
    transposed = own.T  # Inside the loop, XLA would copy it at every step.

    def normal(weights: Array) -> Array:
        fitted = targets.shown * scales**2 * multiply(own, weights)
        return multiply(transposed, fitted) + penalties * weights

    centred = jnp.tile(targets.values - targets.shown * base[None], copies)
    weights = cg(normal, multiply(transposed, scales * centred), tol=1e-2, maxiter=20)[0]
    return Linear(weights, jnp.tile(base, copies))


def attribute_scores(linear: Linear, features: Features, outputs: int) -> Array:
    """`[models, nodes, outputs]`, from the regressions of `fit_on_attributes`."""
    copies = len(linear.bias) // outputs
    scores = _row_scales(features, copies, outputs)[0] * multiply(features.own, linear.weights)
    return (scores + linear.bias[None]).reshape(-1, copies, outputs).swapaxes(0, 1)


def _row_scales(features: Features, copies: int, outputs: int) -> tuple[Array, Array]:
    """What multiplies each row, `[nodes, copies × outputs]`; and the rows' mean squared length.

    It is 1 for the first models. The others see rows of nearly one length, so that a node with many
    words is no surer of its class than one with few.
    """
    squares = row_squares(features.own)[:, None]
    mean = squares.sum() / features.nodes
    scales = jnp.sqrt((1 + _SHORT_ROW) / (squares / nonzero(mean) + _SHORT_ROW))
    return jnp.where(jnp.arange(copies * outputs)[None] < _UNSCALED * outputs, 1, scales), mean

"""Linear models on every one of a node's own attributes, for what the factors leave out.

The first two are ridge regressions on the rows as they are. The third sees rows of nearly one
length, so that a node with many words is no surer of its class than one with few; and for classes
it is a logistic regression.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from wgnn_jax.arrays import nonzero
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.sparse import SparseMatrix, multiply, row_squares
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.ridge import Linear, rows_to_fit
from wgnn_jax.nodes.targets import Targets

_PENALTIES = (0.5, 5.0, 1.5)  # In units of a row's mean squared length.
_PLAIN_MODELS = 2
# This share of the mean squared length is added to each row's own, so none is blown up.
_SHORT_ROW = 0.25
# Descent stops after this many steps, or once every model's gradient has shrunk by this factor.
_MOST_STEPS, _TOLERANCE = 20, 0.02


@quick_jit("mesh")
def fit(
    features: Features, rows: Array, kept: Targets, targets: Targets, mesh: Mesh | None = None
) -> Linear:
    """By nonlinear conjugate gradients. `kept` are the `targets` at the `rows`."""
    own, mean, models = features.own, targets.mean(), len(_PENALTIES)
    scales, mean_square = _row_scales(features, models)
    penalties = jnp.asarray(_PENALTIES, mean.dtype)[None, :, None] * mean_square + 1e-6
    if not isinstance(own, SparseMatrix):
        chosen, targets = rows_to_fit(mesh, rows, kept, targets)
        own, scales = own[chosen], scales[chosen]
    transposed = own.T  # Inside the loop, XLA would copy it at every step.
    logistic = (jnp.arange(models)[None, :, None] >= _PLAIN_MODELS) & (not targets.numerical)
    bias = jnp.where(logistic, jnp.log(jnp.maximum(mean, 1e-6))[None, None], mean[None, None])

    def errors(outputs: Array) -> Array:
        """The gradient of the loss by the outputs."""
        predicted = jnp.where(logistic, jax.nn.softmax(outputs), outputs)
        return targets.shown[:, None] * predicted - targets.values[:, None]

    def step(state: tuple) -> tuple:
        done, weights, outputs, last_direction, last_size, first_size = state
        gradient = _times(transposed, scales * errors(outputs)) + penalties * weights
        size = _dots(gradient, gradient)
        direction = size / nonzero(last_size) * last_direction - gradient
        # One Newton step along the direction. Where the softmax is flat it would go too far.
        change = scales * _times(own, direction)
        bend = _dots(change, jax.jvp(errors, (outputs,), (change,))[1])
        bend = jnp.maximum(bend, 0.02 * _dots(change, targets.shown[:, None] * change))
        length = -_dots(gradient, direction) / nonzero(
            bend + penalties * _dots(direction, direction)
        )
        moved = weights + length * direction, outputs + length * change
        return done + 1, *moved, direction, size, jnp.where(done == 0, size, first_size)

    def unfinished(state: tuple) -> Array:
        done, *_, size, first_size = state
        return (done == 0) | (done < _MOST_STEPS) & (size > _TOLERANCE**2 * first_size).any()

    zeros = jnp.zeros((own.shape[1], models, len(mean)), mean.dtype)
    outputs, sizes = bias.repeat(own.shape[0], axis=0), jnp.zeros_like(penalties)
    weights = jax.lax.while_loop(unfinished, step, (0, zeros, outputs, zeros, sizes, sizes))[1]
    return Linear(weights.reshape(len(weights), -1), bias.ravel())


def scores(linear: Linear, features: Features, outputs: int) -> Array:
    """`[models, nodes, outputs]`."""
    weights, bias = (x.reshape(*x.shape[:-1], -1, outputs) for x in linear)
    scales = _row_scales(features, len(bias))[0]
    return (scales * _times(features.own, weights) + bias[None]).swapaxes(0, 1)


def _row_scales(features: Features, models: int) -> tuple[Array, Array]:
    """What multiplies each row, `[nodes, models, 1]`; and the rows' mean squared length."""
    squares = row_squares(features.own)[:, None, None]
    mean = squares.sum() / features.nodes
    scales = jnp.sqrt((1 + _SHORT_ROW) / (squares / nonzero(mean) + _SHORT_ROW))
    return jnp.where(jnp.arange(models)[None, :, None] < _PLAIN_MODELS, 1, scales), mean


def _times(matrix: Array | SparseMatrix, x: Array) -> Array:
    """The product with each model's part of `x`, `[any, models, outputs]`."""
    return multiply(matrix, x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def _dots(a: Array, b: Array) -> Array:
    """`[1, models, 1]`: one for each model."""
    return jnp.sum(a * b, axis=(0, 2), keepdims=True)

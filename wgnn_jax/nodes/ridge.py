"""Ridge regressions of the targets, which are most of the default's base models."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.sharding import Mesh

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.targets import Targets

# For rows of unit length. Each penalty gives a base model, so the stack chooses between them.
_PENALTIES = (1.0, 10.0)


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


def rows_to_fit(
    mesh: Mesh | None, rows: Array, kept: Targets, targets: Targets
) -> tuple[Array | slice, Targets]:
    """The labelled `rows` with their `kept` targets; but on a mesh, all nodes with their `targets`.

    There each device sums over its own nodes, where the unlabelled weigh nothing, so no row moves.
    """
    return (rows, kept) if mesh is None else (slice(None), targets)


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

"""The linear path of the default imputer: a Gaussian, conditioned on each row's observed cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import matmul

_SOLVER_STEPS = 12
_EM_ROUNDS = 16
# EM runs on a number of rows in about this range.
_FEWEST_ROWS, _MOST_ROWS = 4096, 16_384


class Gaussian(NamedTuple):
    mean: Array
    precision: Array

    def condition(self, x: Array, holes: Array, push: Array | float = 0.0) -> Array:
        """`x` with the conditional mean where `holes` is 1, by conjugate gradients row by row.

        All rows take the same few steps. JAX's `cg` under `vmap` checks each row at each step,
        which costs a third more on narrow tables, and this runs in every training step.
        """
        scale = holes / jnp.diag(self.precision)[None]

        def step(_: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
            x, residual, direction, size = loop
            image = matmul(direction, self.precision)
            length = size / (jnp.sum(direction * image, axis=1, keepdims=True) + 1e-20)
            residual -= length * image
            following = jnp.sum(scale * residual**2, axis=1, keepdims=True)
            turned = scale * residual + following / (size + 1e-20) * direction
            return x + length * direction, residual, turned, following

        x = jnp.where(holes > 0, 0, x - self.mean[None])
        residual = push - matmul(x, self.precision)
        start = x, residual, scale * residual, jnp.sum(scale * residual**2, axis=1, keepdims=True)
        return lax.fori_loop(0, _SOLVER_STEPS, step, start)[0] + self.mean[None]


def rows_to_fit(shuffled: np.ndarray) -> np.ndarray:
    """Some of the `shuffled` rows. A small table is repeated, which averages EM's random draws."""
    return np.resize(shuffled, len(shuffled) * max(_FEWEST_ROWS // len(shuffled), 1))[:_MOST_ROWS]


def fit_gaussian(x: Array, rows: int, noise: np.ndarray) -> Gaussian:
    """For `x`, which has NaN in its holes and is a sample of a table with this many `rows`.

    `noise` is standard normal, of the shape of `x`. The fewer rows for each column, the more the
    covariance is shrunk.
    """
    return _stochastic_em(x, 5e-4 + 0.1 * x.shape[1] / rows, noise)


@jax.jit
def _stochastic_em(x: Array, ridge: float, noise: Array) -> Gaussian:
    holes, identity = jnp.isnan(x).astype(x.dtype), jnp.eye(x.shape[1], dtype=x.dtype)

    def step(_: Array, loop: tuple[Gaussian, Array]) -> tuple[Gaussian, Array]:
        # A push of covariance `precision` turns the conditional mean into a conditional draw.
        drawn = loop[0].condition(x, holes, matmul(noise, loop[1]))
        centred = drawn - drawn.mean(axis=0, keepdims=True)
        root = jnp.linalg.cholesky(matmul(centred.T, centred) / len(x) + ridge * identity)
        inverse = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        return Gaussian(drawn.mean(axis=0), matmul(inverse.T, inverse)), inverse

    return lax.fori_loop(0, _EM_ROUNDS, step, (Gaussian(0 * identity[0], identity), identity))[0]

"""The linear path of the default imputer: a Gaussian, conditioned on each row's observed cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import matmul

_SOLVER_STEPS, _ROUNDS = 12, 16


class Gaussian(NamedTuple):
    mean: Array
    precision: Array

    def condition(self, x: Array, holes: Array, push: Array | float = 0.0) -> Array:
        """`x` with the conditional mean where `holes` is 1, by conjugate gradients row by row."""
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


@jax.jit
def fit_gaussian(x: Array, ridge: float, noise: Array) -> Gaussian:
    """Stochastic EM on standardised `x` with NaN in its holes; `noise` is normal, of its shape."""
    holes, identity = jnp.isnan(x).astype(x.dtype), jnp.eye(x.shape[1], dtype=x.dtype)

    def step(_: Array, loop: tuple[Gaussian, Array]) -> tuple[Gaussian, Array]:
        # A push of covariance `precision` turns the conditional mean into a conditional draw.
        drawn = loop[0].condition(x, holes, matmul(noise, loop[1]))
        centred = drawn - drawn.mean(axis=0, keepdims=True)
        root = jnp.linalg.cholesky(matmul(centred.T, centred) / len(x) + ridge * identity)
        inverse = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        return Gaussian(drawn.mean(axis=0), matmul(inverse.T, inverse)), inverse

    return lax.fori_loop(0, _ROUNDS, step, (Gaussian(0 * identity[0], identity), identity))[0]

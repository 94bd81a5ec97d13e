"""The linear path of the default imputer: a Gaussian, conditioned on each row's observed cells."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import AnyArray, is_traced, matmul, round_up
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.tables.blocks import some_rows
from wgnn_jax.tables.host import fetched
from wgnn_jax.tables.padding import Room, resized
from wgnn_jax.tables.randomness import Key, normal

_EM_ROUNDS = 16
_RESUMED_STEPS = 4
# EM runs on a number of rows in about this range; and for the low-rank form, on this many cells.
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 4096, 16_384, 2**21
# The low-rank form is used past the second width, and past the first if the rows are fewer.
_WIDE, _VERY_WIDE = 128, 600
_MOST_FACTORS = 64
# No column's own noise is less than this variance, which keeps the precision finite.
_LEAST_NOISE = 2e-3


class Gaussian(NamedTuple):
    mean: AnyArray
    precision: AnyArray

    def resized(self, width: int) -> "Gaussian":
        """With fewer columns; or with more, which are independent of the others."""
        precision = resized(self.precision, width, width)
        added = np.diag(np.arange(width) >= len(self.mean)).astype(precision.dtype)
        return Gaussian(resized(self.mean, width), precision + added)

    @property
    def solver_steps(self) -> int:
        return 12

    def times_precision(self, x: Array) -> Array:
        return matmul(x, self.precision)

    def precision_diagonal(self) -> Array:
        return jnp.diag(self.precision)

    def deviations(self, noise: Array) -> Array:
        """Rows with this covariance and a mean of zero, from standard normal ones."""
        root = jnp.linalg.cholesky(self.precision)
        inverse = jax.scipy.linalg.solve_triangular(
            root, jnp.eye(len(root), dtype=root.dtype), lower=True
        )
        return matmul(noise, inverse)


class LowRankGaussian(NamedTuple):
    """A factor model. In units of `noise`, its covariance is I + factors · strengths · factorsᵀ."""

    mean: Array
    noise: Array  # [width]: the standard deviation that the factors leave
    factors: Array  # [width, rank], orthonormal
    strengths: Array  # [rank]

    @property
    def solver_steps(self) -> int:
        return 5  # Its precision is nearly diagonal.

    def times_precision(self, x: Array) -> Array:
        x = x / self.noise[None]
        return (x - self.along_factors(x, self.strengths / (1 + self.strengths))) / self.noise[None]

    def precision_diagonal(self) -> Array:
        explained = matmul(self.factors**2, self.strengths / (1 + self.strengths))
        return jnp.maximum(1 - explained, 1e-3) / self.noise**2

    def deviations(self, noise: Array) -> Array:
        """Rows with this covariance and a mean of zero, from standard normal ones."""
        shared = self.along_factors(noise, jnp.sqrt(1 + self.strengths) - 1)
        return (noise + shared) * self.noise[None]

    def along_factors(self, x: Array, gains: Array) -> Array:
        return matmul(matmul(x, self.factors) * gains[None], self.factors.T)


AnyGaussian: TypeAlias = Gaussian | LowRankGaussian


def condition(model: AnyGaussian, x: Array, holes: Array) -> Array:
    """`x` with the conditional mean where `holes` is 1."""
    start = jnp.where(holes > 0, model.mean[None], x)
    return _towards_mean(model, start, holes, model.solver_steps)


def _towards_mean(model: AnyGaussian, x: Array, holes: Array, steps: int) -> Array:
    """`x`, with its guesses in the `holes` moved towards their conditional mean."""
    scale, mean = holes / model.precision_diagonal()[None], model.mean[None]
    return minimise(model.times_precision, 0, x - mean, scale, steps) + mean


def draw_holes(model: AnyGaussian, x: Array, noise: Array) -> Array:
    """`x` with each row's NaN drawn together, given its other cells. `noise` is standard normal."""
    holes, free = jnp.isnan(x), model.deviations(noise)
    # What a free draw's observed cells don't explain of its holes is the noise that is wanted.
    return jnp.where(holes, free + condition(model, x - free, holes.astype(x.dtype)), x)


def minimise(
    times: Callable[[Array], Array],
    pull: Array | float,
    x: Array,
    scale: Array,
    steps: int,
    by_row: bool = True,
) -> Array:
    """Conjugate gradients on ½ x·times(x) − pull·x, moving only where `scale` is not zero.

    `scale` is the inverse of the map's diagonal. All rows take the same few steps: JAX's `cg` under
    `vmap` checks each row at each step, which costs a third more on narrow tables.
    """

    def total(terms: Array) -> Array:
        return jnp.sum(terms, axis=1 if by_row else None, keepdims=True)

    def step(_: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
        x, residual, direction, size = loop
        image = times(direction)
        length = size / (total(direction * image) + 1e-20)
        residual -= length * image
        following = total(scale * residual**2)
        turned = scale * residual + following / (size + 1e-20) * direction
        return x + length * direction, residual, turned, following

    residual = pull - times(x)
    start = x, residual, scale * residual, total(scale * residual**2)
    return lax.fori_loop(0, steps, step, start)[0]


def is_wide(rows: int, width: int) -> bool:
    return width > _VERY_WIDE or width > max(_WIDE, rows)


def rows_to_fit(rows: int, width: int) -> int:
    """How many rows EM takes. A small table is repeated, which averages EM's random draws."""
    if is_wide(rows, width):
        return min(rows, _MOST_CELLS // width)
    return min(rows * max(_FEWEST_ROWS // rows, 1), _MOST_ROWS)


def fit_gaussian(key: Key, x: AnyArray, shrinkage: float = 1.0, resume: bool = True) -> AnyGaussian:
    """By stochastic EM. `x` has NaN in its holes, and columns of about unit variance.

    The fewer rows for each column, the more the covariance is shrunk; `shrinkage` scales that.
    If each round's solver may `resume` from the last round's draws, it takes a third of the steps.
    """
    (rows, width), count = x.shape, rows_to_fit(*x.shape)
    sample, noise = some_rows(x, count), normal(key, (count, width), x.dtype)
    if is_wide(rows, width):
        return fetched(_fit_factors(sample, noise))
    if not is_traced(sample, noise):
        shape = round_up(count, _FEWEST_ROWS // 2), Room.of(rows, width).width
        sample, noise = resized(sample, *shape), resized(noise, *shape)
    ridge = shrinkage * (5e-4 + 0.1 * width / rows)
    return _fit_covariance(sample, noise, count, ridge, resume).resized(width)


@quick_jit("resume")
def _fit_covariance(x: Array, noise: Array, count: int, ridge: float, resume: bool) -> Gaussian:
    """The rows past the first `count`, and any columns of padding, are zeros."""
    identity, is_row = jnp.eye(x.shape[1], dtype=x.dtype), jnp.arange(len(x))[:, None] < count
    holes = jnp.isnan(x)

    def resumed(model: Gaussian, drawn: Array) -> Array:
        free = model.deviations(noise)  # As in `draw_holes`.
        rest = _towards_mean(model, drawn - free, holes.astype(x.dtype), _RESUMED_STEPS)
        return jnp.where(holes, free + rest, x)

    def step(_: Array, last: tuple[Gaussian, Array]) -> tuple[Gaussian, Array]:
        drawn = resumed(*last) if resume else draw_holes(last[0], x, noise)
        mean = drawn.sum(axis=0) / count
        centred = jnp.where(is_row, drawn - mean[None], 0)
        root = jnp.linalg.cholesky(matmul(centred.T, centred) / count + ridge * identity)
        inverse = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        return Gaussian(mean, matmul(inverse.T, inverse)), drawn

    start = Gaussian(0 * identity[0], identity), jnp.where(holes, 0, x)
    return lax.fori_loop(0, _EM_ROUNDS, step, start)[0]


@quick_jit()
def _fit_factors(x: Array, noise: Array) -> LowRankGaussian:
    """Each round of EM takes one step of subspace iteration, so no width × width array is made."""
    rows, width = x.shape
    rank, ratio = max(min(_MOST_FACTORS, rows // 2), 1), width / rows

    def step(_: Array, model: LowRankGaussian) -> LowRankGaussian:
        drawn = draw_holes(model, x, noise)
        mean = drawn.mean(axis=0)
        white = (drawn - mean[None]) / model.noise[None]
        basis = jnp.linalg.qr(matmul(white.T, matmul(white, model.factors)))[0]
        scores = matmul(white, basis)
        variances, turn = jnp.linalg.eigh(matmul(scores.T, scores) / rows)
        # Noise alone gives variances up to (1 + √ratio)², and inflates those above. This undoes it
        # as in the spiked covariance model (Baik and Silverstein 2006).
        is_signal, gap = variances > (1 + ratio**0.5) ** 2, variances - 1 - ratio
        strengths = is_signal * (gap + jnp.sqrt(jnp.maximum(gap**2 - 4 * ratio, 0))) / 2
        model = LowRankGaussian(mean, model.noise, matmul(basis, turn), strengths)
        rest = (white - model.along_factors(white, is_signal)) * model.noise[None]
        variance = jnp.sum(rest**2, axis=0) / jnp.maximum(rows - 1 - is_signal.sum(), 1)
        following = jnp.sqrt(jnp.maximum(variance, _LEAST_NOISE))
        # The loadings stay as they are, in the units of the new noise.
        loadings = model.factors * (model.noise / following)[:, None]
        basis, upper = jnp.linalg.qr(loadings)
        strengths, turn = jnp.linalg.eigh(matmul(upper * strengths[None], upper.T))
        return LowRankGaussian(mean, following, matmul(basis, turn), jnp.maximum(strengths, 0))

    ones = jnp.ones(width, x.dtype)
    start = LowRankGaussian(0 * ones, ones, noise[:rank].T, 0 * ones[:rank])
    return lax.fori_loop(0, _EM_ROUNDS // 2, step, start)

"""The Gibbs kernel K = exp(-cost / ε), applied to rows of logarithms.

As with an OTT geometry, the solver need not know how K is applied. Rows are exponentiated and
multiplied by K as they are, which is fast. The few whose values leave the range where that is
accurate are then computed again in the log domain. Both forms are ordinary JAX, so they can be
differentiated in any mode, to any order.

On a grid K is a Kronecker product, and is applied one axis at a time.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike

from wgnn_jax.arrays import any_in_batch, matmul
from wgnn_jax.transport import elementary
from wgnn_jax.transport.logarithmic import LOG_ZERO, log_product, redo_rows

# The checkpoint name of what a gradient should store of a step. The rest is cheap to recompute.
PRODUCT = "kernel product"

# K is stored times a scale, so that its small entries are not flushed to zero. A product is
# accurate while its inputs and the reciprocals of its outputs stay below a limit. These are two
# choices of scale and limit, as exponents of two for float32. The first keeps every entry down to
# e^-101, which is enough at the default ε. The second is for smaller ε: it loses the entries under
# 2^-166, and its lower limit keeps each of those under 2^-24 of a product.
_SCALES, _LIMITS = (20, 40), (98, 71)
# Marks a logarithm that has to be computed again. It is finite, and larger than any valid one.
_MARK = 1e4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factor:
    """One axis's matrix, to multiply rows by from the right."""

    log: Array
    scaled: Array  # exp(log) * scale
    shrink: Array  # 1 / scale


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Kernel:
    """K and its transpose, with the range in which plain products with them are accurate."""

    to_inputs: tuple[Factor, ...]  # v -> K v
    to_outputs: tuple[Factor, ...]  # u -> Kᵀ u
    limit: Array  # see `_LIMITS`
    floor: Array  # 1 / limit
    log_limit: Array

    @classmethod
    def of(cls, log_axes: Sequence[Array]) -> "Kernel":
        """From each axis's log K, `[input bins, output bins]`, with rows that peak at 0."""
        dtype = log_axes[0].dtype
        smallest = math.log(jnp.finfo(dtype).tiny) - math.log(_power_of_two(dtype, _SCALES[0]))
        narrow = jnp.stack([lax.stop_gradient(x).min() for x in log_axes]).min() > smallest
        scale, limit = (
            jnp.where(narrow, _power_of_two(dtype, a), _power_of_two(dtype, b)).astype(dtype)
            for a, b in (_SCALES, _LIMITS)
        )
        factors = [Factor(x, _scaled_exp(x, scale), 1 / scale) for x in log_axes]
        transposed = (Factor(x.log.T, x.scaled.T, x.shrink) for x in factors)
        return cls(tuple(transposed), tuple(factors), limit, 1 / limit, jnp.log(limit))

    def smooth(self, log_v: Array) -> Array:
        """log K v for each row."""
        kv = self._multiply(self.to_inputs, self._exp(log_v))
        return self._log(kv, lambda log_v: _log_multiply(self.to_inputs, log_v), log_v)

    def push(self, log_v: Array, p: Array) -> Array:
        """log Kᵀ(p / K v) for each row: where the mass p goes, before it is weighed by v."""

        def on_logarithms(log_v: Array, p: Array) -> Array:
            log_u = log_mass(p) - _log_multiply(self.to_inputs, log_v)
            return _log_multiply(self.to_outputs, log_u)

        return self._log(self.plain_push(self._exp(log_v), p), on_logarithms, log_v, p)

    def plain_push(self, v: Array, p: Array) -> Array:
        """Kᵀ(p / K v). It is right if v is below the limit and the result is `in_range`."""
        kv = self._multiply(self.to_inputs, v)
        # The small term keeps 0 / 0 from empty bins. Where it matters, u passes the limit.
        u = elementary.vectorized(elementary.divide(p, kv + 256 * jnp.finfo(p.dtype).tiny))
        return self._multiply(self.to_outputs, _capped(u, 2 * self.limit))

    def in_range(self, product: Array) -> Array:
        """For each entry of a plain product, whether it is accurate."""
        return (product > self.floor) & (product < self.limit)

    def _multiply(self, factors: tuple[Factor, ...], x: Array) -> Array:
        return _each_axis(lambda x, by: checkpoint_name(_product(x, by), PRODUCT), factors, x)

    def _exp(self, log_v: Array) -> Array:
        return elementary.exp(_capped(log_v, self.log_limit))

    def _log(self, product: Array, on_logarithms: Callable[..., Array], *rows: Array) -> Array:
        """`log(product)`, with `on_logarithms(*rows)` in the rows where that is not accurate.

        `rows[0]` is the logarithm of what was multiplied.
        """
        began_in_range = rows[0] < self.log_limit
        if began_in_range.shape != product.shape:
            began_in_range = began_in_range.all(axis=1, keepdims=True)
        result = _log_or_mark(product, began_in_range & self.in_range(product), self.floor)

        def redo(result: Array) -> Array:
            longest_axis = max(len(factor.log) for factor in self.to_outputs)
            pairs = max(rows[0].shape[1], result.shape[1]) * longest_axis
            marked = lax.stop_gradient(result).max(axis=1) == _MARK
            return redo_rows(on_logarithms, rows, marked, result, pairs)

        needed = checkpoint_name(any_in_batch(lax.stop_gradient(result).max() == _MARK), PRODUCT)
        return lax.cond(needed, jax.checkpoint(redo, prevent_cse=False), lambda x: x, result)


def log_mass(p: Array) -> Array:
    """log p, with a finite stand-in and no derivative at empty bins."""
    empty = p < jnp.finfo(p.dtype).tiny
    return jnp.where(empty, LOG_ZERO, elementary.log(jnp.where(empty, 1, p)) + 0 * p)


@jax.custom_jvp
def _capped(x: Array, cap: Array) -> Array:
    """`minimum`, to keep finite the rows that will be recomputed. Their derivatives go unused."""
    return jnp.minimum(x, cap)


@jax.custom_jvp
def _log_or_mark(x: Array, right: Array, floor: Array) -> Array:
    return jnp.where(right, elementary.log(x), _MARK)


_capped.defjvps(lambda dot, out, x, cap: dot, None)
_log_or_mark.defjvps(lambda dot, out, x, right, floor: dot / jnp.maximum(x, floor), None, None)


def _power_of_two(dtype: DTypeLike, exponent: int) -> float:
    """2^exponent for float32, and the same share of the range of exponents for float64."""
    return 2.0 ** round(exponent * jnp.finfo(dtype).minexp / jnp.finfo(jnp.float32).minexp)


def _scaled_exp(log_matrix: Array, scale: Array | float) -> Array:
    """`scale * exp(log_matrix)`, with no denormals: they are slow, and some devices flush them."""
    # Squaring keeps full relative precision, which adding log(scale) to the argument would not.
    root = jnp.exp(log_matrix / 2)
    matrix = (root * scale) * root
    return jnp.where(matrix < jnp.finfo(matrix.dtype).tiny, 0, matrix)


def _each_axis(
    multiply: Callable[[Array, Factor], Array], factors: tuple[Factor, ...], x: Array
) -> Array:
    """Multiplies along the last axis and moves it to the front, until each has had its turn."""
    rows = len(x)
    for factor in reversed(factors):
        x = multiply(x.reshape(-1, len(factor.log)), factor)
        x = x.reshape(rows, -1, x.shape[1]).swapaxes(1, 2)
    return x.reshape(rows, -1)


def _log_multiply(factors: tuple[Factor, ...], log_x: Array) -> Array:
    # At the ε that images need, most rows come here, so grids also try the blockwise form.
    return _each_axis(
        lambda x, factor: log_product(x, factor.log, len(factors) > 1), factors, log_x
    )


@jax.custom_jvp
def _product(x: Array, factor: Factor) -> Array:
    return matmul(x, factor.scaled) * factor.shrink


@partial(_product.defjvp, symbolic_zeros=True)
def _product_jvp(
    primals: tuple[Array, Factor], tangents: tuple[Array, Factor]
) -> tuple[Array, Array]:
    """Here the scale is divided out first, so that small cotangents don't underflow in reverse."""
    (x, factor), (x_dot, factor_dot) = primals, tangents
    terms = []
    if not isinstance(x_dot, SymbolicZero):
        terms.append(matmul(x_dot * factor.shrink, _scaled_exp(factor.log, 1 / factor.shrink)))
    if not isinstance(factor_dot.log, SymbolicZero):
        terms.append(_product_by_log_change(x, factor.log, factor_dot.log))
    product = _product(x, factor)
    return product, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(product)


def _product_by_log_change(x: Array, log_matrix: Array, log_dot: Array) -> Array:
    """`x @ (matrix * log_dot)`, scaled so that it and its transpose stay in range.

    In reverse it sums terms as large as 1 / K, so K is scaled up by 2^34. Each row of x is brought
    to a largest entry of 2^30, and back, in two halves: the whole factor could overflow.
    """
    root = jnp.sqrt(lax.stop_gradient(x).max(axis=1, keepdims=True) + jnp.finfo(x.dtype).tiny)
    half = _power_of_two(x.dtype, 17)
    up, matrix = _power_of_two(x.dtype, 15) / root, _scaled_exp(log_matrix, half * half)
    down = 1 / (up * half)
    return matmul(x * up * up, matrix * log_dot) * down * down

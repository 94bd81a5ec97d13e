"""`exp`, `log` and division for the inner loop, where they cost as much as the kernel products.

On a CPU, float32 takes polynomials that skip the special cases of XLA's own versions (zero,
denormals, infinities, NaN), which callers rule out anyway. They are right to about two units in
the last place. Each stays differentiable without its custom rule, which JAX drops inside a `scan`
that it differentiates twice.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from wgnn_jax.arrays import on_cpu

_EXPONENT_BITS, _MANTISSA_BITS = 8, 23
# The lengths of row that XLA unrolls into scalar code. It joins shorter rows into longer loops.
_UNROLLED_ROWS = range(9, 41)
# The bits of √½ as a float32.
_SQRT_HALF_BITS = 0x3F3504F3
# ln 2 in two parts; the first is short enough that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def _fit(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int
) -> list[float]:
    """Coefficients, lowest first, of the polynomial through `function` at Chebyshev points."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=(low, high))
    return np.asarray(series.convert(kind=np.polynomial.Polynomial).coef, float).tolist()


# Both are divided by their argument, so that exp(0) = 1 and log(1) = 0 exactly.
_EXPM1 = _fit(lambda r: np.expm1(r) / r, -math.log(2) / 2, math.log(2) / 2, degree=5)
_LOG1P = _fit(lambda f: np.log1p(f) / f, math.sqrt(0.5) - 1, math.sqrt(2) - 1, degree=8)


def _polynomial(x: Array, coefficients: Sequence[Array | float]) -> Array:
    """By Estrin's scheme, whose products don't wait for one another as Horner's do."""
    if len(coefficients) == 1:
        return jnp.asarray(coefficients[0])
    pairs = [
        low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)
    ]
    return _polynomial(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


@jax.custom_jvp
def exp(x: Array) -> Array:
    """`e ** x` for `x` below 88, but no less than about the smallest normal number."""
    if not (on_cpu() and x.dtype == jnp.float32):
        return jnp.exp(x)
    x = jnp.where(x > -87.0, x, -87.0)
    n = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    mantissa = 1 + r * _polynomial(r, _EXPM1)
    # Adding 2**23 leaves the biased exponent in the low bits, with no conversion to an integer.
    biased = lax.bitcast_convert_type(n + (2.0**_MANTISSA_BITS + 127), jnp.int32)
    return mantissa * lax.bitcast_convert_type(biased << _MANTISSA_BITS, jnp.float32)


@jax.custom_jvp
def log(x: Array) -> Array:
    """The natural logarithm of normal, positive numbers below 2^126."""
    if not (on_cpu() and x.dtype == jnp.float32):
        return jnp.log(x)
    # x = m * 2**n, with m in [√½, √2).
    n = (lax.bitcast_convert_type(x, jnp.int32) - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    m = x * lax.bitcast_convert_type((127 - n) << _MANTISSA_BITS, jnp.float32)
    return n.astype(jnp.float32) * math.log(2) + (m - 1) * _polynomial(m - 1, _LOG1P)


@jax.custom_jvp
def divide(a: Array, b: Array) -> Array:
    """`a / b`. JAX's own derivative divides by b², which leaves float32's range long before b."""
    return a / b


def vectorized(x: Array) -> Array:
    """`x`, perhaps without its last bit, from a loop that uses the CPU's vector instructions.

    XLA unrolls a short formula over a short row into scalar code, which is five times slower.
    Rounding adds enough instructions to prevent that, here and in derivatives.
    """
    if on_cpu() and x.dtype == jnp.float32 and x.ndim == 2 and x.shape[1] in _UNROLLED_ROWS:
        return lax.reduce_precision(x, _EXPONENT_BITS, _MANTISSA_BITS - 1)
    return x


exp.defjvps(lambda dot, out, x: dot * out)
log.defjvps(lambda dot, out, x: dot / x)


@partial(divide.defjvp, symbolic_zeros=True)
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    quotient = divide(*primals)
    a_dot, b_dot = (x if isinstance(x, SymbolicZero) else vectorized(x) for x in tangents)
    if not isinstance(b_dot, SymbolicZero):
        a_dot = -quotient * b_dot if isinstance(a_dot, SymbolicZero) else a_dot - quotient * b_dot
    return quotient, vectorized(a_dot / primals[1])

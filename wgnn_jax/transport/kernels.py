"""Two ways to apply the kernel to log-potentials, each with its derivative.

`FastKernel` exponentiates and multiplies. Where that could lose mass it returns NaN, which spreads
to the whole segment; the solver then gives that segment to `ExactKernel`, which shifts by
the maximum where that is enough, and otherwise takes a `logsumexp` over every pair of bins.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import matmul, on_cpu
from wgnn_jax.transport import elementary
from wgnn_jax.transport.products import Product, scaled_exp

Saved = tuple[Array, ...]


class Kernel(Protocol):
    """The kernel K, bound to the histograms p of one tile's members."""

    def push(self, log_v: Array) -> tuple[Array, Saved]:
        """log t for t = Kᵀ(p / K v), and what the next two methods need of this call."""

    def marginals(self, saved: Saved) -> Array:
        """v t: each transport plan's marginal on the barycenter's side."""

    def push_vjp(self, saved: Saved, bar: Array) -> tuple[Array, Array, Array]:
        """The cotangents of log v, log p and log K, given that of log t."""

    def smooth(self, log_d: Array) -> Array:
        """log K d."""

    def smooth_vjp(self, log_d: Array, bar: Array) -> tuple[Array, Array]:
        """The cotangents of log d and log K."""


def _power_of_two(dtype: Any, exponent: int) -> float:
    """2^exponent for float32, and the same share of the range of exponents for float64."""
    return 2.0 ** round(exponent * jnp.finfo(dtype).minexp / jnp.finfo(jnp.float32).minexp)


def _is_narrow(log_kernel: Array) -> Array:
    """Whether no entry is below e^-101 in float32, as at the default ε."""
    dtype = log_kernel.dtype
    return log_kernel.min() > math.log(jnp.finfo(dtype).tiny) - math.log(_power_of_two(dtype, 20))


@dataclasses.dataclass(frozen=True)
class Gibbs:
    """What `FastKernel` needs of the cost, prepared once for all tiles. In float32:

    K is stored times a scale. 2^20 is enough for a narrow kernel; then u and v may reach 2^100,
    and t need only stay clear of the denormals. Otherwise the scale is 2^44, and entries under
    2^-170 become zero. With u and v below 2^72 each takes at most 2^-98 from a product, which a
    floor of 2^-74 for t keeps to a rounding error.
    """

    right: Product  # v -> scale K v
    left: Product  # u -> scale Kᵀ u
    log_ceiling: Array  # for v
    floor: Array  # for the scaled t
    ceiling: Array  # for the scaled t, and so for u: each row of K holds a 1

    @classmethod
    def of(cls, log_kernel: Array, interleaved: bool) -> "Gibbs":
        dtype = log_kernel.dtype
        narrow = _is_narrow(log_kernel)
        scale, ceiling, floor = (
            jnp.where(narrow, _power_of_two(dtype, a), _power_of_two(dtype, b)).astype(dtype)
            for a, b in ((20, 44), (100, 72), (-118, -74))
        )
        right, left = (Product.of(x, scale, interleaved) for x in (log_kernel.T, log_kernel))
        return cls(right, left, jnp.log(ceiling), floor * scale, ceiling * scale)


@dataclasses.dataclass(frozen=True)
class FastKernel:
    gibbs: Gibbs
    p: Array  # times the kernel's scale, so that dividing by its products gives the true u

    @classmethod
    def of(cls, gibbs: Gibbs, log_p: Array) -> "FastKernel":
        return cls(gibbs, jnp.exp(log_p) * gibbs.right.scale)

    def push(self, log_v: Array) -> tuple[Array, Saved]:
        v = self._exp(log_v)
        kv = self.gibbs.right(v)
        t = self.gibbs.left(self.p / self._positive(kv))
        return self._log(t), (v, kv, t)

    def marginals(self, saved: Saved) -> Array:
        return saved[0] * self._unscaled(saved[2])

    def push_vjp(self, saved: Saved, bar: Array) -> tuple[Array, Array, Array]:
        right, left = self.gibbs.right, self.gibbs.left
        v, kv = saved[0], self._positive(saved[1])
        t_bar = bar / self._unscaled(saved[2])
        log_p_bar = right(t_bar) / kv * self._unscaled(self.p)
        kv_bar = -log_p_bar / self._unscaled(kv)
        log_v_bar = self._unscaled(left(kv_bar)) * v
        log_k_bar = self._outer(self.p / kv, t_bar, v) + self._outer(kv_bar, v, v)
        return log_v_bar, log_p_bar, log_k_bar

    def smooth(self, log_d: Array) -> Array:
        return self._log(self.gibbs.right(self._exp(log_d)))

    def smooth_vjp(self, log_d: Array, bar: Array) -> tuple[Array, Array]:
        d = self._exp(log_d)
        kd_bar = bar / self._unscaled(self.gibbs.right(d))
        return self._unscaled(self.gibbs.left(kd_bar)) * d, self._outer(kd_bar, d, d)

    def _unscaled(self, x: Array | float) -> Array:
        return x * (1 / self.gibbs.right.scale)

    def _positive(self, kv: Array) -> Array:
        """Keeps 0 / 0 from empty bins. Where it matters to a filled bin, u passes the ceiling."""
        return kv + jnp.finfo(kv.dtype).tiny * self.gibbs.right.scale

    def _exp(self, x: Array) -> Array:
        return jnp.where(x < self.gibbs.log_ceiling, elementary.exp(x), jnp.nan)

    def _log(self, t: Array) -> Array:
        safe = (t > self.gibbs.floor) & (t < self.gibbs.ceiling)
        # XLA repeats cheap operations for each of their users, but never a division.
        return elementary.log(self._unscaled(t)) / jnp.where(safe, 1, jnp.nan).astype(t.dtype)

    def _outer(self, a: Array, b: Array, v: Array) -> Array:
        """K ∘ aᵀb, for b as large as v and a as large as u, whose product can reach 1 / K."""
        shrink, grow = _power_of_two(a.dtype, -50), _power_of_two(a.dtype, 22)
        largest = jnp.maximum(v.max(axis=1, keepdims=True), 1)
        product = matmul((a * (largest * shrink)).T, b * (grow / largest))
        return self.gibbs.left.matrix * product * self._unscaled(1 / (shrink * grow))


def _smooth(log_kernel: Array, log_v: Array) -> Array:
    """log K v, right to rounding for any values."""
    dtype = log_v.dtype

    def shifted() -> Array:
        # Both factors are at most 1 before they are scaled up, so that in float32 neither loses an
        # entry above 2^-182, and the sum is at least K's smallest entry.
        largest = lax.stop_gradient(log_v.max(axis=1, keepdims=True))
        scale = _power_of_two(dtype, 56)
        product = matmul(scaled_exp(log_v - largest, scale), scaled_exp(log_kernel.T, scale))
        product = jnp.maximum(product * _power_of_two(dtype, -80), jnp.finfo(dtype).tiny)
        offset = 2 * math.log(scale) + math.log(_power_of_two(dtype, -80))
        return largest + (jnp.log(product) - offset)

    def pairwise() -> Array:
        return jax.nn.logsumexp(log_v[:, :, None] + log_kernel.T[None], axis=1)

    return lax.cond(_is_narrow(log_kernel), shifted, pairwise)


def _push(log_kernel: Array, log_v: Array, log_p: Array) -> Array:
    return _smooth(log_kernel.T, log_p - _smooth(log_kernel, log_v))


@dataclasses.dataclass(frozen=True)
class ExactKernel:
    """Works through the first `num_rows` rows, a few at a time: each takes bins² of memory.

    With `num_rows=None` it takes all rows at once, in operations that JAX can differentiate.
    """

    log_kernel: Array
    log_p: Array
    num_rows: Array | None

    def push(self, log_v: Array) -> tuple[Array, Saved]:
        log_t = self._map(_push, log_v, self.log_p)
        return log_t, (log_v, log_t)

    def marginals(self, saved: Saved) -> Array:
        return jnp.exp(saved[0] + saved[1])

    def push_vjp(self, saved: Saved, bar: Array) -> tuple[Array, Array, Array]:
        log_k_bar, log_v_bar, log_p_bar = self._map_vjp(_push, bar, saved[0], self.log_p)
        return log_v_bar, log_p_bar, log_k_bar

    def smooth(self, log_d: Array) -> Array:
        return self._map(_smooth, log_d)

    def smooth_vjp(self, log_d: Array, bar: Array) -> tuple[Array, Array]:
        log_k_bar, log_d_bar = self._map_vjp(_smooth, bar, log_d)
        return log_d_bar, log_k_bar

    def _map(self, function: Callable[..., Array], *rows: Array) -> Array:
        if self.num_rows is None:
            return function(self.log_kernel, *rows)

        def write(index: Array, out: Array) -> Array:
            return out.at[index].set(function(self.log_kernel, *(x[index] for x in rows)))

        return self._fold(write, jnp.zeros_like(rows[0]), len(rows[0]))

    def _map_vjp(self, function: Callable[..., Array], bar: Array, *rows: Array) -> list[Array]:
        def write(index: Array, bars: list[Array]) -> list[Array]:
            vjp = jax.vjp(function, self.log_kernel, *(x[index] for x in rows))[1]
            log_k_bar, *row_bars = vjp(bar.at[index].get(mode="fill", fill_value=0))
            written = [out.at[index].set(x) for out, x in zip(bars[1:], row_bars, strict=True)]
            return [bars[0] + log_k_bar, *written]

        return self._fold(write, [jnp.zeros_like(x) for x in (self.log_kernel, *rows)], len(bar))

    def _fold(self, write: Callable[[Array, Any], Any], carry: Any, length: int) -> Any:
        assert self.num_rows is not None
        size = max(1, min(length, (2**17 if on_cpu() else 2**24) // self.log_kernel.size))
        offsets = jnp.arange(size, dtype=jnp.int32)
        count = (jnp.minimum(self.num_rows, length) + size - 1) // size
        return lax.fori_loop(
            jnp.int32(0), count, lambda i, carry: write(i * size + offsets, carry), carry
        )

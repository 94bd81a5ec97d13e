"""What a barycenter minimises, from the scalings that solve it.

With OT(p, b) = min <P, cost> + ε Σ P log P over the plans P from p to b, that is Σ w OT(p, b). The
debiased barycenter minimises Sinkhorn divergences, Σ w (OT(p, b) - OT(p, p) / 2 - OT(b, b) / 2).
Both are written in their dual forms, where an error in the scalings only counts by its square.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import AnyArray
from wgnn_jax.graph.tiling import Tile
from wgnn_jax.transport.geometry import GroundCost
from wgnn_jax.transport.iteration import Problem
from wgnn_jax.transport.kernel import Kernel, log_mass

# Each step at least halves the error of a histogram's transport to itself.
_SELF_STEPS = 24


def objective(
    tile: Tile,
    histograms: Array,
    by_member: Callable[[Array], Array],
    weights: AnyArray | None,
    cost: GroundCost,
    log_v: Array,
    debiased: bool,
) -> Array:
    """Each segment's objective, and 0 for an empty one. `by_member` picks the members' rows."""
    log_axes, shift = cost.log_kernel(debiased)
    kernel = Kernel.of(log_axes)
    problem = Problem.of(tile, kernel, by_member(histograms), weights, jnp.zeros((1, 1)), debiased)
    log_v += shift[0] / 2 if debiased else 0
    log_u = log_mass(problem.p) - kernel.smooth(log_v)
    if not debiased:
        return cost.epsilon * problem.mean(_dot(problem.p, log_u - shift[None]))[:, 0]
    # The divergence is the same for the shifted kernel.
    usable = histograms.sum(axis=1, keepdims=True) > 0
    own = _half_self_transport(kernel, jnp.where(usable, histograms, 1 / histograms.shape[1]))
    value = problem.mean(_dot(problem.p, log_u) - by_member(own))
    value += _half_excess_mass(kernel, problem.mean(log_v))
    return cost.epsilon * jnp.where(problem.solvable, value[:, 0], 0)


def _half_self_transport(kernel: Kernel, p: Array) -> Array:
    """OT(p, p) / 2ε for each row, by averaged Sinkhorn steps (Feydy et al. 2019)."""
    log_p = jnp.maximum(log_mass(p), jnp.log(jnp.finfo(p.dtype).tiny))

    @jax.checkpoint
    def step(log_a: Array, _: None) -> tuple[Array, None]:
        return (log_a + log_p - kernel.smooth(log_a)) / 2, None

    log_a = lax.scan(step, log_p / 2, length=_SELF_STEPS)[0]
    return _dot(p, log_a) - _half_excess_mass(kernel, log_a)


def _half_excess_mass(kernel: Kernel, log_a: Array) -> Array:
    """(aᵀ K a - 1) / 2 for each row."""
    return (jnp.exp(log_a + kernel.smooth(log_a)).sum(axis=1, keepdims=True) - 1) / 2


def _dot(p: Array, log_x: Array) -> Array:
    return jnp.where(p == 0, 0, p * log_x).sum(axis=1, keepdims=True)

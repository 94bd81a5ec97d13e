"""Entropic Wasserstein distances between nodes, through OTT's Sinkhorn solver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count, check_values, on_cpu
from wgnn_jax.graph.segments import check_endpoints
from wgnn_jax.transport.barycenters import MAX_ITERATIONS, count_rows, warn_if_missed
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost


class Distances(NamedTuple):
    """One distance a pair, in the cost's unit: a squared cost gives squared distances."""

    distances: Array
    residual: Array  # the L1 error of the transport plan's marginal
    converged: Array


def wasserstein_distances(
    histograms: ArrayLike,
    senders: ArrayLike,
    receivers: ArrayLike,
    cost: Cost,
    epsilon: ArrayLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = 1e-3,
    *,
    debiased: bool = True,
) -> Distances:
    """The cost of transport from each sender's histogram to its receiver's.

    For a graph's edges, pass `graph.senders` and `graph.receivers`. Works under `jit`, `vmap` and
    `grad`. The cost must be square; it and `epsilon` are as in `segment_barycenters`.

    Args:
        histograms: `[nodes, bins]`. Each row is divided by its sum; a row of zeros is uniform.
        max_iterations, tolerance: Static.
        debiased: Give the Sinkhorn divergence OT(a, b) - OT(a, a) / 2 - OT(b, b) / 2, which is
            zero between equal histograms. Otherwise give OT(a, b) = min <P, C> + ε KL(P | a bᵀ).
    """
    num_nodes = count_rows(histograms)
    check_values("histograms", histograms)
    check_values("tolerance", tolerance)
    check_endpoints(senders, receivers, num_nodes)
    histograms = as_float(histograms)
    ground = read_cost(cost, epsilon, histograms.shape[1])
    if ground.shape[0] != ground.shape[1]:
        raise ValueError(f"cost must be square to compare two nodes, got {ground.shape}.")
    pairs = jnp.stack([jnp.asarray(senders, jnp.int32), jnp.asarray(receivers, jnp.int32)], axis=1)
    steps = check_count("max_iterations", max_iterations)
    out = _distances(histograms, pairs, ground, steps, float(tolerance), debiased)
    warn_if_missed(out.residual, tolerance, "distances", stacklevel=2)
    return out


@jax.jit(static_argnames=("max_iterations", "tolerance", "debiased"))
def _distances(
    histograms: Array,
    pairs: Array,
    ground: GroundCost,
    max_iterations: int,
    tolerance: float,
    debiased: bool,
) -> Distances:
    from ott.geometry.geometry import Geometry  # Importing ott takes a second.
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    histograms = jnp.where(histograms == 0, 0, histograms)  # No derivative at empty bins.
    mass = histograms.sum(axis=1, keepdims=True)
    histograms = jnp.where(
        mass == 0, 1 / ground.shape[0], histograms / jnp.where(mass == 0, 1, mass)
    )
    cost, epsilon = (x.astype(histograms.dtype) for x in (ground.matrix(), ground.epsilon))
    solver = Sinkhorn(
        threshold=tolerance, max_iterations=max_iterations, inner_iterations=min(10, max_iterations)
    )

    def transport(pair: Array) -> tuple[Array, Array]:
        a, b = histograms[pair[0]], histograms[pair[1]]
        fixed: Any = jax.lax.stop_gradient((cost, epsilon, a, b))
        out = solver(LinearProblem(Geometry(fixed[0], epsilon=fixed[1]), fixed[2], fixed[3]))
        # The dual objective at the solver's potentials. At the optimum they don't move it, so this
        # has the right derivatives; empty bins, where they are infinite, are left out.
        f = jnp.where(a > 0, out.f - fixed[1] * jnp.log(jnp.where(a > 0, fixed[2], 1)), 0)
        g = jnp.where(b > 0, out.g - fixed[1] * jnp.log(jnp.where(b > 0, fixed[3], 1)), 0)
        filled = (a > 0)[:, None] & (b > 0)[None]
        log_plan = jnp.log(jnp.where(filled, a[:, None], 1)) + jnp.log(
            jnp.where(filled, b[None], 1)
        )
        log_plan += (f[:, None] + g[None] - cost) / epsilon
        plan = jnp.exp(jnp.where(filled, log_plan, -jnp.inf))
        value = jnp.sum(f * a) + jnp.sum(g * b) + epsilon * (1 - plan.sum())
        error = jnp.maximum(jnp.abs(plan.sum(0) - b).sum(), jnp.abs(plan.sum(1) - a).sum())
        return value, jax.lax.stop_gradient(error)

    count = len(pairs)
    if debiased:
        # Transport to itself is solved once a node, or once for each end of a pair if that is less.
        nodes, ends = jnp.arange(len(histograms)), count + pairs
        if len(nodes) > 2 * count:
            nodes, ends = pairs.ravel(), count + jnp.arange(2 * count).reshape(count, 2)
        pairs = jnp.concatenate([pairs, jnp.stack([nodes, nodes], axis=1).astype(pairs.dtype)])
    batch = max(1, (2**17 if on_cpu() else 2**26) // cost.size)
    values, errors = jax.lax.map(jax.checkpoint(transport), pairs, batch_size=batch)
    distances, residual = values[:count], errors[:count]
    if debiased:
        distances -= values[ends].mean(axis=1)
        residual = jnp.maximum(residual, errors[ends].max(axis=1))
    return Distances(distances, residual, residual <= tolerance)

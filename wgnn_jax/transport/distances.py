"""Entropic Wasserstein distances between nodes, through OTT's Sinkhorn solver."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count, check_values, nonzero, on_cpu
from wgnn_jax.graph.segments import check_endpoints
from wgnn_jax.transport.barycenters import MAX_ITERATIONS, count_rows, warn_if_missed
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost

# The entries of the plans that are solved at a time: few enough for a CPU's cache, or enough to
# keep an accelerator busy.
_CPU_BATCH, _ACCELERATOR_BATCH = 2**17, 2**26
# Sinkhorn steps between checks of the error, as in OTT's default.
_CHECK_EVERY = 10


class Distances(NamedTuple):
    """One distance for each pair of nodes, and how well each was solved.

    Attributes:
        distances: `[pairs]`, in the cost's unit: a squared cost gives squared distances.
        residual: `[pairs]`: the largest L1 error of a marginal of the transport plans.
        converged: `[pairs]`: whether the residual met the tolerance.

    Example:
        >>> from wgnn_jax import line_cost
        >>> wasserstein_distances(jnp.eye(3), [0, 0], [1, 2], line_cost(3)).converged.tolist()
        [True, True]
    """

    distances: Array
    residual: Array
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
    `grad`.

    Args:
        histograms: `[nodes, bins]`. Each row is divided by its sum; a row of zeros is uniform.
        senders: `[pairs]`: the row of each pair's first histogram.
        receivers: `[pairs]`: the row of its second.
        cost: `[bins, bins]`, as an array or an ott `Geometry`. Infinity forbids a move.
        epsilon: The entropy's weight, in the cost's unit. None means the `Geometry`'s own, or
            0.01 of an array's largest cost of an allowed move.
        max_iterations: Static. The most Sinkhorn steps that a pair may take.
        tolerance: Static. The L1 error of a plan's marginal at which a pair stops.
        debiased: Static. Give the Sinkhorn divergence OT(a, b) - OT(a, a) / 2 - OT(b, b) / 2, which
            is zero between equal histograms. Otherwise give OT(a, b) = min <P, C> + ε KL(P | a bᵀ).

    Returns:
        `Distances`, with one entry for each pair.

    Raises:
        ValueError: If the cost is not square, the shapes disagree, a pair names a row that does not
            exist, or a histogram is negative or not finite. Traced values are not checked.

    Warns:
        ConvergenceWarning: Outside `jit`, if a pair misses the tolerance.

    Example:
        >>> from wgnn_jax import line_cost
        >>> out = wasserstein_distances(jnp.eye(3), [0, 0], [1, 2], line_cost(3))
        >>> [round(x, 3) for x in out.distances.tolist()]
        [0.25, 1.0]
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
    histograms = jnp.where(mass == 0, 1 / ground.shape[0], histograms / nonzero(mass))
    cost, epsilon = (x.astype(histograms.dtype) for x in (ground.matrix(), ground.epsilon))
    solver = Sinkhorn(
        threshold=tolerance,
        max_iterations=max_iterations,
        inner_iterations=min(_CHECK_EVERY, max_iterations),
    )

    def transport(pair: Array) -> tuple[Array, Array]:
        a, b = histograms[pair[0]], histograms[pair[1]]
        c0, e0, a0, b0 = jax.lax.stop_gradient((cost, epsilon, a, b))
        # ott takes an array for ε, though its annotation says a float.
        out = solver(LinearProblem(Geometry(c0, epsilon=cast(float, e0)), a0, b0))
        # The dual objective at the solver's potentials. At the optimum they don't move it, so this
        # has the right derivatives; empty bins, where they are infinite, are left out.
        f = jnp.where(a > 0, out.f - e0 * jnp.log(jnp.where(a > 0, a0, 1)), 0)
        g = jnp.where(b > 0, out.g - e0 * jnp.log(jnp.where(b > 0, b0, 1)), 0)
        filled = (a > 0)[:, None] & (b > 0)[None]
        log_a, log_b = (jnp.log(jnp.where(filled, x, 1)) for x in (a[:, None], b[None]))
        log_plan = log_a + log_b + (f[:, None] + g[None] - cost) / epsilon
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
    batch = max(1, (_CPU_BATCH if on_cpu() else _ACCELERATOR_BATCH) // cost.size)
    values, errors = jax.lax.map(jax.checkpoint(transport), pairs, batch_size=batch)
    distances, residual = values[:count], errors[:count]
    if debiased:
        distances -= values[ends].mean(axis=1)
        residual = jnp.maximum(residual, errors[ends].max(axis=1))
    return Distances(distances, residual, residual <= tolerance)

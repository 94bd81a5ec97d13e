"""Entropic Wasserstein barycenters of many groups of histograms at once."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count, check_values, is_traced
from wgnn_jax.graph.segments import Graph, Segments, group, neighborhoods, shard
from wgnn_jax.transport.costs import Cost, log_gibbs, read_cost
from wgnn_jax.transport.iteration import Method, Outcome
from wgnn_jax.transport.solver import solve

MAX_ITERATIONS = 2000
TOLERANCE = 3e-5


class ConvergenceWarning(UserWarning):
    """A solver ran out of steps before it met its tolerance."""


class Barycenters(NamedTuple):
    """One barycenter a segment, and how well each was solved."""

    histograms: Array  # [segments, bins]; each row sums to 1
    residual: Array  # [segments]: the worst L1 error of a member's marginal
    converged: Array  # [segments]: whether the residual met the tolerance
    iterations: Array  # [segments]


def segment_barycenters(
    histograms: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    cost: Cost,
    epsilon: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: ArrayLike = TOLERANCE,
    *,
    debiased: bool = False,
    tile_size: int | None = None,
    mesh: Mesh | None = None,
) -> Barycenters:
    """The barycenter of each segment's histograms. Works under `jit`, `vmap` and `grad`.

    Args:
        histograms: `[members, input bins]`, not negative. Each row is divided by its sum, and a
            row of zeros is left out.
        segment_ids: `[members]`, in any order. Ids outside `[0, num_segments)` are padding.
        num_segments: Static. An empty or weightless segment gives the uniform histogram.
        cost: `cost[a, b]` moves mass from input bin `a` to barycenter bin `b`; an array or an
            ott `Geometry`.
        epsilon: The entropy's weight, in the cost's unit. None means the `Geometry`'s own, or
            0.01 of an array's largest cost.
        weights: `[members]`, normalised within each segment. None means equal weights.
        max_iterations: Static.
        tolerance: Each segment stops at the first check at which its residual is this small.
            Zero runs exactly `max_iterations` plain steps from v = 1.
        debiased: Remove the entropy's blur (Janati et al. 2020). Needs a symmetric cost.
        tile_size: Members solved together. It changes time and memory, not results.
        mesh: Its devices share out the segments, whose ids must then not be traced.

    >>> from wgnn_jax import line_cost
    >>> peaks = jnp.eye(5)[jnp.array([0, 4])]
    >>> out = segment_barycenters(peaks, jnp.array([0, 0]), 1, line_cost(5))
    >>> int(out.histograms[0].argmax()), bool(out.converged[0])
    (2, True)
    """
    num_segments = check_count("num_segments", num_segments, 0)
    members = count_rows(histograms)
    ids: Any = segment_ids if is_traced(segment_ids) else np.asarray(segment_ids)
    for name, value in (("segment_ids", ids), ("weights", weights)):
        if value is not None and np.shape(value) != (members,):
            raise ValueError(
                f"{name} must have shape ({members},), one entry a histogram, "
                f"got {np.shape(value)}."
            )
    if members and not jnp.issubdtype(ids.dtype, jnp.integer):
        raise TypeError(f"segment_ids must be integers, got {ids.dtype}.")
    for name, value in (("histograms", histograms), ("weights", weights)):
        if value is not None and not is_traced(value, ids):
            real = (ids >= 0) & (ids < num_segments)  # Padding may hold anything.
            check_values(name, np.where(real, np.asarray(value).T, 0).T)
    grouped: tuple[Any, Any] = group(ids, num_segments, np.arange(members), weights)
    if mesh is not None and members and num_segments:
        grouped = shard(*grouped, mesh)
    return _barycenters(
        histograms, *grouped, cost, epsilon, max_iterations, tolerance, debiased, tile_size
    )


def neighbor_barycenters(
    graph: Graph,
    histograms: ArrayLike,
    cost: Cost,
    epsilon: ArrayLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: ArrayLike = TOLERANCE,
    *,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
    debiased: bool = False,
    max_degree: int | None = None,
    tile_size: int | None = None,
    mesh: Mesh | None = None,
) -> Barycenters:
    """For each node, the barycenter of its own histogram and those of its incoming edges.

    The graph may be a traced argument, and may come from `jraph.batch` or
    `jraph.pad_with_graphs`. Self-loops in it are ignored: a node counts once. The arguments not
    listed here are those of `segment_barycenters`.

    Args:
        histograms: `[nodes, input bins]`.
        edge_weights: `[edges]`. None means `graph.edges` if that is a vector, else equal weights.
        self_weight: A number or `[nodes]`. None means each node's mean incoming weight.
        max_degree: Static. For a traced graph, a bound on any node's incoming edges, which saves
            compile time and memory. A node that exceeds it may come out as NaN.
    """
    num_nodes = count_rows(histograms)
    check_values("histograms", histograms)
    grouped = neighborhoods(graph, num_nodes, edge_weights, self_weight, max_degree, mesh)
    return _barycenters(
        histograms, *grouped, cost, epsilon, max_iterations, tolerance, debiased, tile_size
    )


def read_method(max_iterations: int, tolerance: Any, debiased: bool, cost: Array) -> Method:
    """The solver's static choices, checked."""
    if np.ndim(tolerance) != 0:
        raise ValueError(f"tolerance must be one number, got shape {np.shape(tolerance)}.")
    check_values("tolerance", tolerance)
    if debiased and not _may_be_symmetric(cost):
        raise ValueError("debiased=True needs a square, symmetric cost.")
    stops_early = is_traced(tolerance) or float(tolerance) > 0
    return Method(check_count("max_iterations", max_iterations), stops_early, bool(debiased))


def warn_if_missed(residual: Array, tolerance: Any, what: str, stacklevel: int) -> None:
    """Warn of residuals above a non-zero tolerance, unless they are traced."""
    if is_traced(residual, tolerance) or float(tolerance) == 0:
        return
    known = np.asarray(residual)
    if missed := int(np.sum(~(known <= np.asarray(tolerance, known.dtype)))):
        warnings.warn(
            f"{missed} of {known.size} {what} missed the tolerance of {float(tolerance):g}; the "
            f"worst marginal error is {known.max():.2g}. Raise max_iterations, epsilon or "
            "tolerance.",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )


def _may_be_symmetric(cost: Array) -> bool:
    if cost.shape != cost.shape[::-1]:
        return False
    if is_traced(cost):
        return True
    known = np.asarray(cost)
    return bool(np.abs(known - known.T).max() <= 1e-5 * np.abs(known).max())


def count_rows(histograms: Any) -> int:
    if np.ndim(histograms) != 2:
        raise ValueError(f"histograms must have shape (rows, bins), got {np.shape(histograms)}.")
    return np.shape(histograms)[0]


def _barycenters(
    histograms: Any,
    segments: Segments,
    weights: Array | None,
    cost: Cost,
    epsilon: ArrayLike | None,
    max_iterations: int,
    tolerance: ArrayLike,
    debiased: bool,
    tile_size: int | None,
) -> Barycenters:
    histograms = as_float(histograms)
    matrix, epsilon = read_cost(cost, epsilon, histograms.shape[1])
    method = read_method(max_iterations, tolerance, debiased, matrix)
    tile_size = None if tile_size is None else check_count("tile_size", tile_size)
    log_p, log_kernel = _normalized_log(histograms), log_gibbs(matrix, epsilon)
    outcome = solve(log_p, segments, weights, log_kernel, tolerance, method, tile_size)
    warn_if_missed(outcome.residual, tolerance, "barycenters", stacklevel=3)
    return _report(outcome, tolerance)


@jax.jit
def _report(outcome: Outcome, tolerance: ArrayLike) -> Barycenters:
    log_b, residual, iterations = outcome
    converged = residual <= jnp.asarray(tolerance, residual.dtype)
    return Barycenters(jax.nn.softmax(log_b), residual, converged, iterations)


@jax.custom_jvp
@jax.jit
def _normalized_log(histograms: Array) -> Array:
    """log(row / its sum): -inf in empty bins and empty rows, where the derivative is zero."""
    mass = histograms.sum(axis=1, keepdims=True)
    return jnp.log(histograms / jnp.where(mass == 0, 1, mass))


@_normalized_log.defjvp
@jax.jit
def _normalized_log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Selecting, not multiplying by zero, also keeps NaN in padding rows out of the gradient.
    filled = primals[0] >= jnp.finfo(primals[0].dtype).tiny
    histograms, dot = jnp.where(filled, primals[0], 0), jnp.where(filled, tangents[0], 0)
    mass = histograms.sum(axis=1, keepdims=True)
    relative = dot.sum(axis=1, keepdims=True) / jnp.where(mass == 0, 1, mass)
    log_dot = jnp.where(filled, dot / jnp.where(filled, histograms, 1) - relative, 0)
    return _normalized_log(primals[0]), log_dot

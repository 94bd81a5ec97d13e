"""Entropic Wasserstein barycenters of many groups of histograms at once."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, as_vector, check_count, check_values, is_traced
from wgnn_jax.graph.segments import (
    Graph,
    Grouping,
    ShardedGraph,
    as_indices,
    group,
    group_neighbors,
    neighborhoods,
    shard,
)
from wgnn_jax.transport import elementary
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost
from wgnn_jax.transport.potentials import Potentials, find_potentials
from wgnn_jax.transport.solver import Inputs, Method, solve

MAX_ITERATIONS = 2000
TOLERANCE = 3e-5
# A converged barycenter counts every bin as holding this much more. That changes no value, and
# gives an empty bin the derivative of adding mass to it.
_LEAST_MASS = 1e-20


class ConvergenceWarning(UserWarning):
    """A solver ran out of steps before it met its tolerance."""


class Barycenters(NamedTuple):
    """One barycenter a segment, and how well each was solved."""

    histograms: Array  # [segments, bins]; each row sums to 1
    residual: Array  # [segments]: the worst L1 error of a member's marginal
    converged: Array  # [segments]: whether the residual met the tolerance
    iterations: Array  # [segments]


class FullBarycenters(NamedTuple):
    """What `full_output=True` gives: the fields of `Barycenters`, and the transport behind them."""

    histograms: Array
    residual: Array
    converged: Array
    iterations: Array
    objective: Array  # [segments], in the cost's unit: what the barycenter minimises
    potentials: Potentials | None  # None on a mesh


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
    full_output: bool = False,
    warm_start: ArrayLike | None = None,
) -> Any:
    """The barycenter of each segment's histograms. Works under `jit`, `vmap`, `grad` and `jvp`.

    Args:
        histograms: `[members, input bins]`, not negative. Each row is divided by its sum, and a
            row of zeros is left out.
        segment_ids: `[members]`, in any order. Ids outside `[0, num_segments)` are padding.
        num_segments: Static. An empty or weightless segment gives the uniform histogram.
        cost: `cost[a, b]` moves mass from input bin `a` to barycenter bin `b`; an array or an
            ott `Geometry`. An infinite entry forbids the move.
        epsilon: The entropy's weight, in the cost's unit. None means the `Geometry`'s own, or
            0.01 of an array's largest cost of an allowed move.
        weights: `[members]`, normalised within each segment. None means equal weights.
        max_iterations: Static.
        tolerance: Each segment stops at the first check at which its residual is this small.
            Zero runs exactly `max_iterations` plain steps from v = 1.
        debiased: Remove the entropy's blur (Janati et al. 2020). Needs a symmetric cost.
        tile_size: Members solved together. It changes time and memory, not results.
        mesh: Its devices share out the segments, whose ids must then not be traced.
        full_output: Static. Also find each segment's objective and each member's potentials.
        warm_start: `[members, bins]`: the `potentials.g` of an earlier call, to start from.

    Returns:
        `Barycenters`, or `FullBarycenters` with `full_output`. With a tolerance, derivatives are
        those of the converged barycenter; with `tolerance=0`, those of the steps.

    >>> from wgnn_jax import line_cost
    >>> peaks = jnp.eye(5)[jnp.array([0, 4])]
    >>> out = segment_barycenters(peaks, jnp.array([0, 0]), 1, line_cost(5))
    >>> int(out.histograms[0].argmax()), bool(out.converged[0])
    (2, True)
    """
    num_segments = check_count("num_segments", num_segments, 0)
    members = count_rows(histograms)
    ids, weights = as_indices(segment_ids), as_vector(weights)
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
            known = np.asarray(ids)
            real = (known >= 0) & (known < num_segments)  # Padding may hold anything.
            check_values(name, np.where(real, np.asarray(value).T, 0).T)
    ground = read_cost(cost, epsilon, np.shape(histograms)[1])
    method = read_method(max_iterations, tolerance, debiased, ground, tile_size, full_output)
    layout = _lay_out(group(ids, num_segments), weights, mesh if members and num_segments else None)
    return _barycenters(histograms, layout, ground, tolerance, method, warm_start)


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
    full_output: bool = False,
    warm_start: ArrayLike | None = None,
) -> Any:
    """For each node, the barycenter of its own histogram and those of its incoming edges.

    The graph may be a traced argument, and may come from `jraph.batch` or
    `jraph.pad_with_graphs`. Self-loops in it are ignored: a node counts once. The arguments not
    listed here are those of `segment_barycenters`. The members, for `potentials` and `warm_start`,
    are the edges followed by the nodes.

    Args:
        histograms: `[nodes, input bins]`.
        edge_weights: `[edges]`. None means `graph.edges` if that is a vector or one column, else
            equal weights.
        self_weight: A number or `[nodes]`. None means each node's mean incoming weight.
        max_degree: Static. For a traced graph, a bound on any node's incoming edges, which saves
            compile time. A node that exceeds it may come out as NaN.
    """
    num_nodes = count_rows(histograms)
    check_values("histograms", histograms)
    ground = read_cost(cost, epsilon, np.shape(histograms)[1])
    method = read_method(max_iterations, tolerance, debiased, ground, tile_size, full_output)
    if isinstance(graph, ShardedGraph):
        layout = _Layout(*neighborhoods(graph, num_nodes, edge_weights, self_weight), None)
    else:
        grouped = group_neighbors(graph, num_nodes, edge_weights, self_weight, max_degree)
        layout = _lay_out(*grouped, mesh)
    return _barycenters(histograms, layout, ground, tolerance, method, warm_start)


def read_method(
    max_iterations: int,
    tolerance: Any,
    debiased: bool,
    cost: GroundCost,
    tile_size: int | None = None,
    full_output: bool = False,
) -> Method:
    """The solver's static choices, checked."""
    if np.ndim(tolerance) != 0:
        raise ValueError(f"tolerance must be one number, got shape {np.shape(tolerance)}.")
    check_values("tolerance", tolerance)
    if debiased and not cost.may_be_symmetric():
        raise ValueError("debiased=True needs a square, symmetric cost.")
    return Method(
        check_count("max_iterations", max_iterations),
        None if is_traced(tolerance) else float(tolerance) > 0,
        bool(debiased),
        None if tile_size is None else check_count("tile_size", tile_size),
        bool(full_output),
    )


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


def count_rows(histograms: Any) -> int:
    if np.ndim(histograms) != 2:
        raise ValueError(f"histograms must have shape (rows, bins), got {np.shape(histograms)}.")
    return np.shape(histograms)[0]


class _Layout(NamedTuple):
    segments: Any  # `Segments`, or `Shards` of them
    weights: Array | None  # in their order
    grouping: Grouping | None  # None on a mesh


def _lay_out(grouping: Grouping, weights: Any, mesh: Mesh | None) -> _Layout:
    if mesh is None:
        return _Layout(grouping.segments, grouping.sorted(weights), grouping)
    return _Layout(*shard(grouping.segments, grouping.sorted(weights), mesh), None)


def _barycenters(
    histograms: Any,
    layout: _Layout,
    cost: GroundCost,
    tolerance: ArrayLike,
    method: Method,
    warm_start: ArrayLike | None,
) -> Barycenters | FullBarycenters:
    p = _normalized(as_float(histograms), tolerance, method.debiased)
    start = None if warm_start is None else _read_start(warm_start, layout.grouping, cost)
    solved = solve(Inputs(p, layout.weights, cost, tolerance, start), layout.segments, method)
    warn_if_missed(solved.residual, tolerance, "barycenters", stacklevel=3)
    found = _report(solved.log_b, solved.residual, solved.iterations, tolerance)
    if not method.full_output:
        return found
    potentials = None
    if layout.grouping is not None:
        potentials = find_potentials(layout.grouping, p, cost, solved.log_v, solved.iterations > 0)
    return FullBarycenters._make((*found, solved.objective, potentials))


def _read_start(g: Any, grouping: Grouping | None, cost: GroundCost) -> Array:
    """The log v of the potentials `g`, in the segments' order."""
    if grouping is None:
        raise ValueError("warm_start is not available on a mesh.")
    if np.shape(g) != (shape := (len(grouping.order), cost.shape[1])):
        raise ValueError(
            f"warm_start must have shape {shape}, as an earlier call's potentials.g has, "
            f"got {np.shape(g)}."
        )
    check_values("warm_start", g, signed=True)
    return grouping.sorted(g) / cost.epsilon


@jax.jit
def _report(log_b: Array, residual: Array, iterations: Array, tolerance: ArrayLike) -> Barycenters:
    converged = residual <= jnp.asarray(tolerance, residual.dtype)
    return Barycenters(jax.nn.softmax(log_b), residual, converged, iterations)


@jax.jit(static_argnums=2)
def _normalized(histograms: Array, tolerance: ArrayLike, debiased: bool) -> Array:
    """Each row over its sum. A row of zeros stays so, and one that is no histogram becomes NaN."""
    mass = lax.stop_gradient(histograms).sum(axis=1, keepdims=True)
    valid = (histograms >= 0).all(axis=1, keepdims=True) & (mass < jnp.inf)
    usable = valid & (mass > 0)
    converges = jnp.asarray(tolerance) > 0
    # Selecting, not multiplying by zero, keeps NaN in padding rows out of the gradient.
    p = jnp.where(usable, histograms, 1)
    # At an empty bin, the derivative of fixed steps or of debiasing can be too large to hold.
    p = jnp.where((p == 0) & (debiased | ~converges), 0, p)
    p = elementary.divide(p, p.sum(axis=1, keepdims=True)) + converges * _LEAST_MASS
    return jnp.where(usable, p, jnp.where(valid, 0, jnp.nan).astype(p.dtype))

"""Entropic Wasserstein barycenters of many groups of histograms at once."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from wgnn_jax.arrays import (
    as_array,
    as_float,
    as_vector,
    check_count,
    check_values,
    is_traced,
    to_host,
)
from wgnn_jax.graph.boundary import on_mesh
from wgnn_jax.graph.segments import (
    Graph,
    Grouping,
    Members,
    as_indices,
    group,
    lay_out,
    mesh_of,
    neighbor_members,
)
from wgnn_jax.transport import elementary
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost
from wgnn_jax.transport.potentials import Potentials, find_potentials
from wgnn_jax.transport.solver import Inputs, Method, solve

# The default bound on steps. A cost that is not squared can need over a thousand.
MAX_ITERATIONS = 2000
# The default residual. It keeps a barycenter's L1 error near 1e-4, and float32 can reach it.
TOLERANCE = 3e-5
# A converged barycenter counts every bin as holding this much more. That changes no value, and
# gives an empty bin the derivative of adding mass to it.
_LEAST_MASS = 1e-20


class ConvergenceWarning(UserWarning):
    """A solver ran out of steps before it met its tolerance.

    It is only issued outside `jit`. Inside, read the result's `converged` instead.

    Example:
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", ConvergenceWarning)  # A miss now raises.
    """


class Barycenters(NamedTuple):
    """One barycenter for each segment, and how well each was solved.

    Attributes:
        histograms: `[segments, bins]`. Each row sums to 1.
        residual: `[segments]`: the largest L1 distance between the barycenter and the marginal of
            a member's transport plan.
        converged: `[segments]`: whether the residual met the tolerance.
        iterations: `[segments]`: the steps taken, or 0 for an empty or weightless segment.

    Example:
        >>> from wgnn_jax import line_cost
        >>> out = segment_barycenters(np.eye(5)[[0, 4]], [0, 0], 1, line_cost(5))
        >>> out.histograms.shape, out.converged.tolist()
        ((1, 5), [True])
    """

    histograms: Array
    residual: Array
    converged: Array
    iterations: Array


class FullBarycenters(NamedTuple):
    """The result with `full_output=True`: the barycenters, and the transport behind them.

    Attributes:
        histograms: `[segments, bins]`, as in `Barycenters`.
        residual: `[segments]`, as in `Barycenters`.
        converged: `[segments]`, as in `Barycenters`.
        iterations: `[segments]`, as in `Barycenters`.
        objective: `[segments]`: what the barycenter minimises, in the cost's unit. That is the
            weighted mean of its members' entropic transport costs or, if debiased, of their
            Sinkhorn divergences.
        potentials: Each member's dual potentials. None on a mesh.

    Example:
        >>> from wgnn_jax import line_cost
        >>> out = segment_barycenters(np.eye(3)[[0, 2]], [0, 0], 1, line_cost(3), full_output=True)
        >>> round(float(out.objective[0]), 2)  # Both members move their mass by 1/2.
        0.25
    """

    histograms: Array
    residual: Array
    converged: Array
    iterations: Array
    objective: Array
    potentials: Potentials | None


# These two and the overloads only tell type checkers which result `full_output` selects.
class _Options(TypedDict, total=False):
    debiased: bool
    tile_size: int | None
    mesh: Mesh | None
    warm_start: ArrayLike | None


class _GraphOptions(_Options, total=False):
    edge_weights: ArrayLike | None
    self_weight: ArrayLike | None
    max_degree: int | None


@overload
def segment_barycenters(
    histograms: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    cost: Cost,
    epsilon: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    max_iterations: int = ...,
    tolerance: ArrayLike = ...,
    *,
    full_output: Literal[False] = ...,
    **options: Unpack[_Options],
) -> Barycenters: ...
@overload
def segment_barycenters(
    histograms: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    cost: Cost,
    epsilon: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    max_iterations: int = ...,
    tolerance: ArrayLike = ...,
    *,
    full_output: Literal[True],
    **options: Unpack[_Options],
) -> FullBarycenters: ...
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
) -> Barycenters | FullBarycenters:
    """The entropic Wasserstein barycenter of each segment's histograms.

    A segment is a group of rows, its members, as in `jax.ops.segment_sum`. This works under `jit`,
    `vmap`, `grad` and `jvp`. Arguments marked static must not be traced.

    Args:
        histograms: `[members, input bins]`, not negative. Each row is divided by its sum, and a
            row of zeros is left out.
        segment_ids: `[members]`, in any order. Ids outside `[0, num_segments)` are padding.
        num_segments: Static. How many barycenters there are. An empty or weightless segment gives
            the uniform histogram.
        cost: `[input bins, bins]`, as an array or an ott `Geometry`. `cost[a, b]` is the price of
            moving mass from input bin `a` to barycenter bin `b`. Infinity forbids the move.
        epsilon: The entropy's weight, in the cost's unit. None means the `Geometry`'s own, or
            0.01 of an array's largest cost of an allowed move.
        weights: `[members]`, normalised within each segment. None means equal weights.
        max_iterations: Static. The most steps that a segment may take.
        tolerance: A segment stops at the first check, every fourth step, at which its residual is
            this small. Zero runs exactly `max_iterations` Bregman projections, with no momentum.
        debiased: Static. Remove the entropy's blur (Janati et al. 2020). Needs a symmetric cost.
        tile_size: Static. The members solved at a time. It changes time and memory, not results.
        mesh: Its devices share out the segments, whose ids must then not be traced.
        full_output: Static. Also find each segment's objective and each member's potentials.
        warm_start: `[members, bins]`: the `potentials.g` of an earlier call, to start from.

    Returns:
        `Barycenters`, or `FullBarycenters` with `full_output`. With a tolerance, derivatives are
        those of the converged barycenter; with `tolerance=0`, those of the steps.

    Raises:
        ValueError: If the shapes disagree; if a histogram, a weight or the tolerance is negative or
            not finite; if `epsilon` is not positive; or if `debiased` is set and the cost is not
            symmetric. Traced values are not checked: a bad row or weight makes its segment NaN.
        TypeError: If the ids are not integers, or if a static count is traced.

    Warns:
        ConvergenceWarning: Outside `jit`, if a segment misses a tolerance that is not zero.

    Example:
        The barycenter of two peaks is a peak between them.

        >>> from wgnn_jax import line_cost
        >>> peaks = np.eye(5)[[0, 4]]
        >>> out = segment_barycenters(peaks, [0, 0], 1, line_cost(5))
        >>> int(out.histograms[0].argmax())
        2
    """
    num_segments = check_count("num_segments", num_segments, 0)
    rows = count_rows(histograms)
    ids, weights = as_indices(segment_ids), None if weights is None else as_vector(weights)
    for name, value in (("segment_ids", ids), ("weights", weights)):
        if value is not None and np.shape(value) != (rows,):
            raise ValueError(
                f"{name} must have shape ({rows},), one entry a histogram, got {np.shape(value)}."
            )
    if rows and not jnp.issubdtype(ids.dtype, jnp.integer):
        raise TypeError(f"segment_ids must be integers, got {ids.dtype}.")
    for name, values in (("histograms", histograms), ("weights", weights)):
        if values is not None and not is_traced(values, ids):
            known = to_host(ids)
            real = (known >= 0) & (known < num_segments)  # Padding may hold anything.
            check_values(name, np.where(real, to_host(values).T, 0).T)
    ground = read_cost(cost, epsilon, np.shape(histograms)[1])
    method = read_method(max_iterations, tolerance, debiased, ground, tile_size, full_output)
    grouping, mesh = group(ids, num_segments), mesh if rows and num_segments else None
    members = partial(lay_out, grouping, mesh=mesh)
    given = histograms, ground, tolerance, method, warm_start
    return _barycenters(members, (weights,), num_segments, mesh, *given)


@overload
def neighbor_barycenters(
    graph: Graph,
    histograms: ArrayLike,
    cost: Cost,
    epsilon: ArrayLike | None = ...,
    max_iterations: int = ...,
    tolerance: ArrayLike = ...,
    *,
    full_output: Literal[False] = ...,
    **options: Unpack[_GraphOptions],
) -> Barycenters: ...
@overload
def neighbor_barycenters(
    graph: Graph,
    histograms: ArrayLike,
    cost: Cost,
    epsilon: ArrayLike | None = ...,
    max_iterations: int = ...,
    tolerance: ArrayLike = ...,
    *,
    full_output: Literal[True],
    **options: Unpack[_GraphOptions],
) -> FullBarycenters: ...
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
) -> Barycenters | FullBarycenters:
    """For each node, the barycenter of its own histogram and those of its incoming edges' senders.

    This is `segment_barycenters` with one segment for each node. The members, for `potentials` and
    `warm_start`, are the edges followed by the nodes.

    Args:
        graph: A `jraph.GraphsTuple`, or the result of `shard_graph`. It may be traced, and may come
            from `jraph.batch` or `jraph.pad_with_graphs`. Self-loops are ignored: a node counts
            once in its own neighbourhood.
        histograms: `[nodes, input bins]`, not negative. Each row is divided by its sum.
        cost: `[input bins, bins]`, as an array or an ott `Geometry`.
        epsilon: The entropy's weight, in the cost's unit. None means the `Geometry`'s own, or
            0.01 of an array's largest cost of an allowed move.
        max_iterations: Static. The most steps that a node may take.
        tolerance: The residual at which a node stops. Zero runs exactly `max_iterations` steps.
        edge_weights: `[edges]`. None means `graph.edges` if that is a vector or one column, else
            equal weights.
        self_weight: A number or `[nodes]`. None means each node's mean incoming weight.
        debiased: Static. Remove the entropy's blur. Needs a symmetric cost.
        max_degree: Static. For a traced graph, a bound on any node's incoming edges, which saves
            compile time. A node that exceeds it may come out as NaN.
        tile_size: Static. The members solved at a time. It changes time and memory, not results.
        mesh: Its devices share out the nodes. The graph must then not be traced.
        full_output: Static. Also find each node's objective and each member's potentials.
        warm_start: `[edges + nodes, bins]`: the `potentials.g` of an earlier call, to start from.

    Returns:
        `Barycenters` with a row for each node, or `FullBarycenters` with `full_output`.

    Raises:
        ValueError: If `histograms` has not one row for each node, if an edge joins a node that does
            not exist, or for any of the reasons that `segment_barycenters` has.
        TypeError: If `graph` is of another type, or if a static count is traced.

    Warns:
        ConvergenceWarning: Outside `jit`, if a node misses a tolerance that is not zero.

    Example:
        Node 1 has an edge from node 0, so its peak moves half of the way to node 0's.

        >>> from wgnn_jax import line_cost, make_graph
        >>> graph = make_graph([0], [1], directed=True)
        >>> out = neighbor_barycenters(graph, np.eye(5)[[0, 4]], line_cost(5))
        >>> out.histograms.argmax(axis=1).tolist()
        [0, 2]
    """
    num_nodes = count_rows(histograms)
    check_values("histograms", histograms)
    ground = read_cost(cost, epsilon, np.shape(histograms)[1])
    method = read_method(max_iterations, tolerance, debiased, ground, tile_size, full_output)
    mesh = mesh_of(graph, mesh)
    members = partial(neighbor_members, graph, num_nodes, max_degree=max_degree, mesh=mesh)
    given = histograms, ground, tolerance, method, warm_start
    return _barycenters(members, (edge_weights, self_weight), num_nodes, mesh, *given)


def read_method(
    max_iterations: int,
    tolerance: ArrayLike,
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
        None if is_traced(tolerance) else bool(np.asarray(tolerance) > 0),
        bool(debiased),
        None if tile_size is None else check_count("tile_size", tile_size),
        bool(full_output),
    )


def warn_if_missed(residual: Array, tolerance: ArrayLike, what: str, stacklevel: int) -> None:
    """Warn of residuals above a non-zero tolerance, unless they are traced."""
    if is_traced(residual, tolerance) or (limit := float(np.asarray(tolerance))) == 0:
        return
    known = to_host(residual)
    if missed := int(np.sum(~(known <= np.asarray(limit, known.dtype)))):
        warnings.warn(
            f"{missed} of {known.size} {what} missed the tolerance of {limit:g}; the "
            f"worst marginal error is {known.max():.2g}. Raise max_iterations, epsilon or "
            "tolerance.",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )


def count_rows(histograms: ArrayLike) -> int:
    """The number of histograms, which must be the rows of a matrix."""
    if np.ndim(histograms) != 2:
        raise ValueError(f"histograms must have shape (rows, bins), got {np.shape(histograms)}.")
    return np.shape(histograms)[0]


def _barycenters(
    members_with: Callable[..., Members],
    weights: tuple[ArrayLike | None, ...],
    count: int,
    mesh: Mesh | None,
    histograms: ArrayLike,
    cost: GroundCost,
    tolerance: ArrayLike,
    method: Method,
    warm_start: ArrayLike | None,
) -> Barycenters | FullBarycenters:
    """The barycenters of the `count` segments of `members_with(*weights)`."""

    def run(
        histograms: ArrayLike, weights: tuple, cost: GroundCost, tolerance: ArrayLike
    ) -> Barycenters | FullBarycenters:
        segments, in_order, grouping = members_with(*weights)
        p = _normalized(as_float(histograms), tolerance, method.debiased)
        start = None if warm_start is None else _read_start(warm_start, grouping, cost)
        solved = solve(Inputs(p, in_order, cost, tolerance, start), segments, method)
        found = _report(solved.log_b, solved.residual, solved.iterations, tolerance)
        if not method.full_output:
            return found
        potentials = None
        if grouping is not None:
            potentials = find_potentials(grouping, p, cost, solved.log_v, solved.iterations > 0)
        return FullBarycenters._make((*found, solved.objective, potentials))

    found = on_mesh(run, mesh, as_array(histograms), weights, cost, tolerance, out=count)
    warn_if_missed(found.residual, tolerance, "barycenters", stacklevel=3)
    return found


def _read_start(g: ArrayLike, grouping: Grouping | None, cost: GroundCost) -> Array:
    """The log v of the potentials `g`, in the segments' order."""
    if grouping is None:
        raise ValueError("warm_start is not available on a mesh.")
    if np.shape(g) != (shape := (len(grouping.order), cost.shape[1])):
        raise ValueError(
            f"warm_start must have shape {shape}, as an earlier call's potentials.g has, "
            f"got {np.shape(g)}."
        )
    check_values("warm_start", g, signed=True)
    return jnp.asarray(grouping.sorted(g)) / cost.epsilon


@jax.jit
def _report(log_b: Array, residual: Array, iterations: Array, tolerance: ArrayLike) -> Barycenters:
    converged = residual <= jnp.asarray(tolerance, residual.dtype)
    return Barycenters(jax.nn.softmax(log_b), residual, converged, iterations)


@jax.jit(static_argnums=2)
def _normalized(histograms: Array, tolerance: ArrayLike, debiased: bool) -> Array:
    """Each row divided by its sum. A row of zeros stays zero, and an invalid one becomes NaN."""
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

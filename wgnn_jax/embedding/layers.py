"""The Wasserstein layers of Algorithm 2 (Chen et al. 2021)."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_array, as_float, check_count, check_values, is_traced
from wgnn_jax.embedding.orthogonal import orthogonalize
from wgnn_jax.graph.boundary import on_mesh
from wgnn_jax.graph.segments import Graph, Segments, Shards, mesh_of, neighborhoods
from wgnn_jax.transport.barycenters import read_method, warn_if_missed
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost
from wgnn_jax.transport.solver import Inputs, Method, solve

# Section 4.2.1 gives each barycenter this many plain steps, at this absolute ε.
PAPER_EPSILON = 0.01
PAPER_STEPS = 100

# One round of aggregation: from `[nodes, bins]` logits to the logs of the neighbour barycenters.
Hop: TypeAlias = jax.tree_util.Partial
Rows = TypeVar("Rows", Array, np.ndarray)
State = TypeVar("State")


def to_histograms(u: ArrayLike) -> Array:
    """Turn each row of `u` into a histogram over its columns, by a softmax.

    Args:
        u: `[..., bins]`, any real numbers.

    Returns:
        An array of the same shape, whose rows are positive and sum to 1.

    Example:
        >>> [round(mass, 2) for mass in to_histograms([0.0, 1.0]).tolist()]
        [0.27, 0.73]
    """
    return jax.nn.softmax(as_float(u), axis=-1)


def wasserstein_layers(
    graph: Graph,
    u: ArrayLike,
    cost: Cost,
    layers: int = 14,
    hops: int = 2,
    *,
    epsilon: ArrayLike | None = PAPER_EPSILON,
    max_iterations: int = PAPER_STEPS,
    tolerance: ArrayLike = 0.0,
    debiased: bool = False,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
    max_degree: int | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """Aggregate the nodes' factors over the graph, as Algorithm 2 of Chen et al. (2021) does.

    A layer turns each row into a histogram, replaces it by its neighbourhood's barycenter `hops`
    times, takes logarithms and orthogonalises the columns. The defaults are the paper's.

    Args:
        graph: A `jraph.GraphsTuple`, or a graph from `shard_graph`.
        u: `[nodes, k]`, such as the left factors from `truncated_svd`.
        cost: `[k, k]`, the cost of moving mass between factors, such as `spectral_cost` gives.
        layers: The number of layers, which the paper calls L.
        hops: The barycenters taken in each layer, which the paper calls h.
        epsilon: The entropic regularisation, in the cost's unit.
        max_iterations, tolerance, debiased, edge_weights, self_weight, max_degree, mesh: As for
            `neighbor_barycenters`.

    Returns:
        `[nodes, k]`: the mean of the layers' outputs.

    Raises:
        ValueError: If `u` is not a finite matrix, or its shape disagrees with the graph or cost.

    Example:
        >>> import wgnn_jax as wg
        >>> path = wg.make_graph([0, 1, 2], [1, 2, 3])
        >>> u = [[1.0, 0.0], [0.5, 0.0], [0.0, 0.5], [0.0, 1.0]]
        >>> wasserstein_layers(path, u, wg.line_cost(2), layers=2, max_iterations=1).shape
        (4, 2)
    """
    u = as_array(u)
    if u.ndim != 2:
        raise ValueError(f"u must have shape (nodes, factors), got {u.shape}.")
    check_values("u", u, signed=True)
    layers, hops = check_count("layers", layers), check_count("hops", hops)
    shape, mesh = u.shape, mesh_of(graph, mesh)

    def run(u: Array, cost: GroundCost, tolerance: ArrayLike, weights: tuple) -> Array:
        options = None, max_iterations, tolerance, debiased
        u, hop = (
            as_float(u),
            barycenter_hop(graph, shape, cost, *options, *weights, max_degree, mesh),
        )
        orthogonalized = partial(orthogonalize, mesh=mesh)
        return run_layers(hop, u, layers, hops, orthogonalized, jnp.add, jnp.zeros_like(u)) / layers

    # On a mesh, the rows that pad `u` leave each hop as zeros, and so change no column's length.
    ground = read_cost(cost, epsilon, shape[1])
    return on_mesh(run, mesh, u, ground, tolerance, (edge_weights, self_weight), out=len(u))


def run_layers(
    hop: Hop,
    u: Rows,
    layers: int,
    hops: int,
    orthogonalized: Callable[[Rows], Rows],
    collect: Callable[[Rows, Rows], Rows],
    collected: Rows,
) -> Rows:
    """Algorithm 2's loop. Each layer's output joins the others by `collect(collected, output)`."""
    traced = is_traced(u, hop)

    def layer(state: tuple[Rows, Rows]) -> tuple[Rows, Rows]:
        u = orthogonalized(_repeat(hop, state[0], hops, traced))
        return u, collect(state[1], u)

    return _repeat(layer, (u, collected), layers, traced)[1]


def barycenter_hop(
    graph: Graph,
    shape: tuple[int, ...],
    cost: Cost,
    epsilon: ArrayLike | None,
    max_iterations: int,
    tolerance: ArrayLike,
    debiased: bool = False,
    *weighting: Any,
) -> Hop:
    """The hop for logits of `shape`. `weighting` holds the rest of `neighborhoods`' arguments."""
    ground = read_cost(cost, epsilon, shape[1])
    if ground.shape[1] != shape[1]:
        raise ValueError(f"cost must be square to be used hop after hop, got {ground.shape}.")
    method = read_method(max_iterations, tolerance, debiased, ground)
    members = neighborhoods(graph, shape[0], *weighting)
    return jax.tree_util.Partial(_hop_by(method), *members, ground, tolerance)


@cache
def _hop_by(method: Method) -> Callable[..., Array]:
    def hop(
        segments: Segments | Shards,
        weights: Array | None,
        ground: GroundCost,
        tolerance: ArrayLike,
        u: Array,
    ) -> Array:
        solved = solve(Inputs(to_histograms(u), weights, ground, tolerance), segments, method)
        warn_if_missed(solved.residual, tolerance, "barycenters", stacklevel=9)
        return solved.log_b

    return hop


def _repeat(function: Callable[[State], State], state: State, times: int, traced: bool) -> State:
    """A compiled loop when tracing; else a Python one, which can warn of a missed tolerance."""
    if traced:
        return jax.lax.scan(lambda state, _: (function(state), None), state, length=times)[0]
    for _ in range(times):
        state = function(state)
    return state

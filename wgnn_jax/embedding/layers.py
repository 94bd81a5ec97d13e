"""The Wasserstein layers of Algorithm 2 (Chen et al. 2021)."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count, check_values, is_traced
from wgnn_jax.embedding.orthogonal import orthogonalize
from wgnn_jax.graph.segments import Graph, mesh_of, neighborhoods
from wgnn_jax.transport.barycenters import read_method, warn_if_missed
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost
from wgnn_jax.transport.solver import Inputs, Method, solve

State = TypeVar("State")


def to_histograms(u: ArrayLike) -> Array:
    """Each row of `u` as a histogram over its columns: a softmax."""
    return jax.nn.softmax(as_float(u), axis=-1)


def wasserstein_layers(
    graph: Graph,
    u: ArrayLike,
    cost: Cost,
    layers: int = 14,
    hops: int = 2,
    *,
    epsilon: ArrayLike | None = 0.01,
    max_iterations: int = 100,
    tolerance: ArrayLike = 0.0,
    debiased: bool = False,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
    max_degree: int | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """The mean of the layers' outputs, `[nodes, k]`, from the factors `u`, `[nodes, k]`.

    A layer turns rows into histograms, replaces each by its neighbourhood's barycenter `hops`
    times, takes logarithms and orthogonalises the columns. One compiled hop serves them all.

    The defaults are the paper's, whose ε is absolute. The keyword arguments are those of
    `neighbor_barycenters`.
    """
    u = as_float(u)
    if u.ndim != 2:
        raise ValueError(f"u must have shape (nodes, factors), got {u.shape}.")
    check_values("u", u, signed=True)
    layers, hops = check_count("layers", layers), check_count("hops", hops)
    options = epsilon, max_iterations, tolerance, debiased, edge_weights, self_weight, max_degree
    hop = barycenter_hop(graph, u.shape, cost, *options, mesh)
    traced = is_traced(u, hop)

    def layer(state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, total = state
        u = orthogonalize(repeat(hop, u, hops, traced), mesh=mesh or mesh_of(graph))
        return u, total + u

    return repeat(layer, (u, jnp.zeros_like(u)), layers, traced)[1] / layers


def barycenter_hop(
    graph: Graph,
    shape: tuple[int, ...],
    cost: Cost,
    epsilon: ArrayLike | None,
    max_iterations: int,
    tolerance: ArrayLike,
    debiased: bool = False,
    *weighting: Any,
) -> jax.tree_util.Partial:
    """A function from logits of `shape` to the logs of their softmaxes' neighbour barycenters."""
    ground = read_cost(cost, epsilon, shape[1])
    if ground.shape[1] != shape[1]:
        raise ValueError(f"cost must be square to be used hop after hop, got {ground.shape}.")
    method = read_method(max_iterations, tolerance, debiased, ground)
    members = neighborhoods(graph, shape[0], *weighting)
    return jax.tree_util.Partial(_hop_by(method), *members, ground, tolerance)


@cache
def _hop_by(method: Method) -> Callable[..., Array]:
    def hop(segments: Any, weights: Any, ground: GroundCost, tolerance: Any, u: Array) -> Array:
        solved = solve(Inputs(to_histograms(u), weights, ground, tolerance), segments, method)
        warn_if_missed(solved.residual, tolerance, "barycenters", stacklevel=6)
        return solved.log_b

    return hop


def repeat(function: Callable[[Any], Any], state: State, times: int, traced: bool) -> State:
    """A compiled loop when tracing; else a Python one, which can warn of a missed tolerance."""
    if traced:
        return jax.lax.scan(lambda state, _: (function(state), None), state, length=times)[0]
    for _ in range(times):
        state = function(state)
    return state

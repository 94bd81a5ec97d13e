"""Segments: groups of rows, sorted so that each group's members are adjacent.

A graph's neighbourhoods are segments too, with one member for each incoming edge and one for the
node itself.
"""

import dataclasses
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from wgnn_jax.arrays import (
    AnyArray,
    as_vector,
    check_count,
    check_values,
    is_traced,
    namespace,
    round_up,
)
from wgnn_jax.graph.memo import memoized
from wgnn_jax.graph.partition import Packing, across_hosts, partition, shared_count
from wgnn_jax.graph.shards import flat

# Known segment sizes are rounded up to this or to a power of two, so that graphs of one shape
# share a compiled program.
_SMALLEST_BOUND = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Segments:
    """Segment `i` holds the rows `rows[starts[i]:starts[i + 1]]`; later entries are padding."""

    rows: AnyArray  # [members]
    starts: AnyArray  # [segments + 1]
    longest: int = dataclasses.field(metadata={"static": True})  # no segment is larger


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shards:
    """Segments dealt to a mesh's devices. `Dealt` describes the fields that it has too."""

    parts: Segments  # with a first axis over the devices; `rows` count from the first device's
    ids: Array
    place: Array
    count: int = dataclasses.field(metadata={"static": True})  # of the segments
    packings: tuple[Packing, ...] = dataclasses.field(metadata={"static": True})
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    @property
    def shared(self) -> int:
        """How many of a device's segments, which are its last, are parts of hubs."""
        return shared_count(self.packings)


class ShardedGraph(NamedTuple):
    """A graph's neighbourhoods, split over a mesh. It stands for the graph, also under `jit`."""

    segments: Shards
    weights: AnyArray | None  # [devices, members of each]
    n_node: AnyArray  # [1]
    nodes: AnyArray | None = None  # as in a `GraphsTuple`, for the Flax modules


Graph: TypeAlias = jraph.GraphsTuple | ShardedGraph


def shard(
    segments: Segments, weights: AnyArray | None, mesh: Mesh, owned: np.ndarray | None = None
) -> tuple[Shards, AnyArray | None]:
    """The segments and their weights, with a first axis over the mesh's devices."""
    if is_traced(segments):
        raise TypeError(
            "Work is split over a mesh before tracing. Close over the graph or the segment ids, or "
            "pass shard_graph(graph, mesh) as the traced argument."
        )
    mesh = flat(mesh)
    if owned is not None and across_hosts(weights is not None).any() and weights is None:
        weights = np.ones(len(segments.rows))
    starts = np.asarray(segments.starts)
    dealt, (rows, weights) = partition(starts, (segments.rows, weights), mesh, owned)
    parts = Segments(rows, dealt.starts, max(packing.longest for packing in dealt.packings))
    return Shards(parts, dealt.ids, dealt.place, len(starts) - 1, dealt.packings, mesh), weights


def mesh_of(graph: Graph, otherwise: Mesh | None = None) -> Mesh | None:
    """The flat mesh of a sharded graph; for an ordinary one, the `otherwise` that was given."""
    if isinstance(graph, ShardedGraph):
        return graph.segments.mesh
    return None if otherwise is None else flat(otherwise)


def with_more_nodes(graph: Graph, extra: int) -> Graph:
    """The graph with `extra` nodes after its own, which have no edges and only pad node arrays."""
    if not extra:
        return graph
    n_node = namespace(graph.n_node).append(graph.n_node, np.int32(extra))
    if not isinstance(graph, ShardedGraph):
        return graph._replace(n_node=n_node)
    shards = graph.segments
    count, place = shards.count + extra, shards.place
    if more := max(round_up(count, shards.mesh.size) - len(place), 0):
        place = jnp.pad(place, (0, more), constant_values=-1)
    segments = dataclasses.replace(shards, place=place, count=count)
    return graph._replace(segments=segments, n_node=n_node)


class Grouping(NamedTuple):
    """Members sorted into segments, and where each stood before."""

    segments: Segments
    order: AnyArray  # [members]: the permutation that sorts them

    def sorted(self, values: ArrayLike) -> AnyArray:
        """`[members, ...]`, from the caller's order to that of the segments."""
        return namespace(values, self.order).asarray(values)[self.order]

    def unsorted(self, values: Array) -> Array:
        """The inverse of `sorted`."""
        return jnp.zeros_like(values).at[self.order].set(values, unique_indices=True)


class Members(NamedTuple):
    """Segments and their members' weights, as the solver takes them."""

    segments: Segments | Shards
    weights: AnyArray | None  # in the segments' order; None if all are equal
    grouping: Grouping | None  # the way back to the caller's order; None on a mesh


def lay_out(grouping: Grouping, weights: AnyArray | None, mesh: Mesh | None) -> Members:
    """Sort the weights as the members were, and split both over the mesh if there is one."""
    weights = None if weights is None else grouping.sorted(weights)
    if mesh is None:
        return Members(grouping.segments, weights, grouping)
    return Members(*shard(grouping.segments, weights, mesh), None)


def group(segment_ids: AnyArray, num_segments: int) -> Grouping:
    """Sort row i into segment `segment_ids[i]`. Ids outside `[0, num_segments)` are padding."""
    return memoized(_group, segment_ids, num_segments)


def _group(
    ids: AnyArray, num_segments: int, rows: AnyArray | None = None, longest: int | None = None
) -> Grouping:
    """`longest` bounds the segments' sizes where the ids are traced and so can't be counted."""
    xp = namespace(ids, rows)
    ids = xp.asarray(ids)
    ids = xp.where((ids >= 0) & (ids < num_segments), ids, num_segments).astype(np.int32)
    order = xp.argsort(ids, stable=True).astype(np.int32)
    starts = xp.searchsorted(ids[order], xp.arange(num_segments + 1, dtype=np.int32))
    if xp is np:
        longest = int(np.diff(starts).max(initial=1))
    bound = len(ids) if longest is None else max(_SMALLEST_BOUND, 1 << (longest - 1).bit_length())
    rows = order if rows is None else xp.asarray(rows)[order].astype(np.int32)
    return Grouping(Segments(rows, starts.astype(np.int32), min(bound, len(ids))), order)


def neighborhoods(
    graph: Graph,
    num_nodes: int,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
    max_degree: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[Segments | Shards, AnyArray | None]:
    """The segments and weights of `neighbor_members`, for callers that need no more."""
    return neighbor_members(graph, num_nodes, edge_weights, self_weight, max_degree, mesh)[:2]


def neighbor_members(
    graph: Graph,
    num_nodes: int,
    edge_weights: ArrayLike | None,
    self_weight: ArrayLike | None,
    max_degree: int | None,
    mesh: Mesh | None,
) -> Members:
    """Each node's incoming edges plus the node itself, once, with their weights if any.

    In the caller's order, the members are the edges followed by the nodes. The arguments are those
    of `neighbor_barycenters`.
    """
    if isinstance(graph, ShardedGraph):
        if edge_weights is not None or self_weight is not None:
            raise ValueError("A sharded graph has its weights: give them to shard_graph.")
        check_count_of(graph, num_nodes)
        return Members(graph.segments, graph.weights, None)
    check_edges(graph, num_nodes)
    longest = None if max_degree is None else check_count("max_degree", max_degree, 0) + 1
    ends = as_indices(graph.senders), as_indices(graph.receivers)
    grouping, receivers = memoized(_group_edges, *ends, num_nodes, longest)
    weights = weights_of(graph) if edge_weights is None else as_vector(edge_weights)
    if weights is not None or self_weight is not None:
        with nullcontext() if mesh is None else on_host_if_known(weights, self_weight):
            weights = _with_self_weights(weights, self_weight, receivers, num_nodes)
    return lay_out(grouping, weights, mesh)


def on_host_if_known(*weights: object) -> AbstractContextManager:
    """Keeps known weights known inside `jit`, so that the host splits them and not every device."""
    return nullcontext() if is_traced(weights) else jax.ensure_compile_time_eval()


def check_count_of(graph: ShardedGraph, num_nodes: int) -> None:
    """Check that the sharded graph has so many nodes."""
    if graph.segments.count != num_nodes:
        raise ValueError(f"The graph has {graph.segments.count} nodes, not {num_nodes}.")


def _group_edges(
    senders: AnyArray, receivers: AnyArray, num_nodes: int, longest: int | None
) -> tuple[Grouping, AnyArray]:
    """The neighbourhoods, and the receivers with `num_nodes` in place of edges that don't count."""
    xp = namespace(senders, receivers)
    senders, receivers = xp.asarray(senders), xp.asarray(receivers)
    # The input's self-loops become padding. So do jraph's dummy edges, which are all self-loops.
    real = (senders != receivers) & (senders >= 0) & (senders < num_nodes) & (receivers >= 0)
    receivers, nodes = xp.where(real, receivers, num_nodes), xp.arange(num_nodes, dtype=np.int32)
    ids, rows = xp.concatenate([receivers, nodes]), xp.concatenate([senders, nodes])
    return _group(ids, num_nodes, rows, longest), receivers


def as_indices(x: ArrayLike) -> AnyArray:
    """`x` as an array. One that already is stays the same object, by which `memoized` knows it."""
    return x if isinstance(x, Array) else np.asarray(x)


def weights_of(graph: jraph.GraphsTuple) -> AnyArray | None:
    """`graph.edges` as a vector, if it is one or a single column; else None."""
    edges = as_vector(graph.edges) if hasattr(graph.edges, "ndim") else None
    return edges if edges is not None and edges.ndim == 1 else None


def check_edges(graph: jraph.GraphsTuple, num_nodes: int) -> None:
    """Check the edges' shapes and, unless they are traced, that they join existing nodes."""
    if not isinstance(graph, jraph.GraphsTuple):
        raise TypeError(
            f"graph must be a jraph.GraphsTuple, got {type(graph).__name__}; "
            "convert it with as_graph, or build it with make_graph."
        )
    if (
        not is_traced(graph.n_node)
        and (total := int(np.sum(np.asarray(graph.n_node)))) != num_nodes
    ):
        raise ValueError(f"The graph has {total} nodes, but the node array has {num_nodes} rows.")
    check_endpoints(graph.senders, graph.receivers, num_nodes)


def check_endpoints(senders: ArrayLike, receivers: ArrayLike, num_nodes: int) -> None:
    """As `check_edges`, for the two index vectors alone."""
    if np.ndim(senders) != 1 or np.shape(senders) != np.shape(receivers):
        raise ValueError(
            "senders and receivers must be vectors of one length, "
            f"got shapes {np.shape(senders)} and {np.shape(receivers)}."
        )
    if is_traced(senders, receivers):
        return
    for name, ends in (("senders", np.asarray(senders)), ("receivers", np.asarray(receivers))):
        outside = np.flatnonzero((ends < 0) | (ends >= num_nodes))
        if outside.size:
            raise ValueError(
                f"Edge {outside[0]} joins a node that does not exist: {name}[{outside[0]}] is "
                f"{ends[outside[0]]}, and the graph has nodes 0 to {num_nodes - 1}."
            )


def _with_self_weights(
    weights: AnyArray | None, self_weight: ArrayLike | None, receivers: AnyArray, num_nodes: int
) -> Array:
    """The edges' weights, followed by each node's own."""
    weights = np.ones(len(receivers), np.float32) if weights is None else weights
    if np.shape(weights) != receivers.shape:
        raise ValueError(
            f"Edge weights must have shape {receivers.shape}, one an edge, got {np.shape(weights)}."
        )
    check_values("edge_weights", weights)
    if self_weight is not None:
        self_weight = as_vector(self_weight)
        if self_weight.shape not in ((), (num_nodes,)):
            raise ValueError(
                f"self_weight must be a number or have shape ({num_nodes},), "
                f"got {self_weight.shape}."
            )
        check_values("self_weight", self_weight)
        self_weight = jnp.asarray(self_weight)
    return _append_self_weights(jnp.asarray(weights), self_weight, receivers, num_nodes)


@jax.jit(static_argnames="num_nodes")
def _append_self_weights(
    weights: Array, self_weight: Array | None, receivers: Array, num_nodes: int
) -> Array:
    weights = weights.astype(jnp.result_type(weights, jnp.float32))
    if self_weight is None:
        # An edge of weight zero is no edge: it doesn't count in the mean, and has no gradient.
        present = weights != 0
        total = jax.ops.segment_sum(jnp.where(present, weights, 0), receivers, num_nodes)
        count = jax.ops.segment_sum(present.astype(weights.dtype), receivers, num_nodes)
        self_weight = jnp.where(count > 0, total / jnp.maximum(count, 1), 1)
    own = jnp.broadcast_to(self_weight, (num_nodes,)).astype(weights.dtype)
    return jnp.concatenate([weights, own])

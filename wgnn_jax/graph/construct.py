"""Building a `jraph.GraphsTuple` on the host, from edge lists or other libraries' graphs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, Union, cast, get_args

import jax
import jraph
import numpy as np
import scipy.sparse
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, as_vector, check_choice, check_count, check_values
from wgnn_jax.graph.ids import NodeIds, find, node_ids, remember_ids
from wgnn_jax.graph.libraries import EdgeList, list_edges
from wgnn_jax.graph.segments import (
    Graph,
    Segments,
    ShardedGraph,
    check_edges,
    check_endpoints,
    neighborhoods,
    on_host_if_known,
    shard,
    weights_of,
)

if TYPE_CHECKING:
    import networkx
    from torch_geometric.data import Data

# How the weights of an edge that is listed more than once become one weight.
Combine = Literal["sum", "mean", "max", "min"]
# The graphs that `as_graph` converts.
GraphLike: TypeAlias = Union[
    jraph.GraphsTuple, scipy.sparse.sparray, scipy.sparse.spmatrix, "networkx.Graph", "Data"
]

# Edges and the nodes' own entries are indexed together, in 32 bits.
MAX_ENTRIES = 2**31 - 1


class WeightConflictError(ValueError):
    """An edge is listed more than once, with different weights."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position  # of one of its listings


def make_graph(
    senders: ArrayLike,
    receivers: ArrayLike,
    num_nodes: int | None = None,
    nodes: jraph.ArrayTree | ArrayLike | None = None,
    weights: ArrayLike | None = None,
    directed: bool = False,
    *,
    combine: Combine | None = None,
) -> jraph.GraphsTuple:
    """Build a checked graph from a list of edges, on the host.

    Args:
        senders: `[edges]`: the node that each edge leaves, as a position from 0.
        receivers: `[edges]`: the node that each edge enters.
        num_nodes: None means the rows of `nodes`, or else one more than the largest position.
        nodes: `[nodes, ...]`, or a pytree of such arrays; stored as `graph.nodes`.
        weights: `[edges]`, not negative; stored as `graph.edges`.
        directed: If False, each edge goes both ways.
        combine: "sum", "mean", "max" or "min": how to merge the weights of an edge that is listed
            twice or, unless `directed`, in both directions. None requires them to be equal.

    Returns:
        A graph whose edges are sorted by receiver, with each listed once in each of its directions.

    Raises:
        TypeError: If a position is not a whole number.
        ValueError: If the shapes disagree, an edge joins a node that does not exist, a weight is
            negative or not finite, or an edge has different weights and `combine` is None.

    Example:
        >>> graph = make_graph([0, 1, 1], [1, 0, 2], num_nodes=4)
        >>> graph.senders.tolist(), graph.receivers.tolist()
        ([1, 0, 2, 1], [0, 1, 1, 2])
    """
    check_choice("combine", combine, (None, *get_args(Combine)))
    senders, receivers = read_positions("senders", senders), read_positions("receivers", receivers)
    rows = [np.shape(leaf)[0] for leaf in jax.tree.leaves(nodes, is_leaf=_is_list)]
    if num_nodes is None:
        num_nodes = rows[0] if rows else 1 + max(x.max(initial=-1) for x in (senders, receivers))
    num_nodes = check_count("num_nodes", num_nodes)
    if any(count != num_nodes for count in rows):
        raise ValueError(f"nodes must have a row for each of {num_nodes} nodes, got {rows} rows.")
    if num_nodes + (1 if directed else 2) * senders.size > MAX_ENTRIES:
        raise ValueError(f"A graph can have {MAX_ENTRIES:,} nodes and directed edges in all.")
    check_endpoints(senders, receivers, num_nodes)
    if not directed:
        senders, receivers = np.minimum(senders, receivers), np.maximum(senders, receivers)
    keys, edge = np.unique(receivers * num_nodes + senders, return_inverse=True)
    if weights is not None:
        weights = _combined(
            np.asarray(as_vector(weights), float), edge, len(keys), combine, senders, receivers
        )
    receivers, senders = np.divmod(keys, num_nodes)
    if not directed:
        mirror = np.flatnonzero(senders != receivers)
        keys = np.concatenate([keys, senders[mirror] * num_nodes + receivers[mirror]])
        order = np.argsort(keys)
        receivers, senders = np.divmod(keys[order], num_nodes)
        if weights is not None:
            weights = np.concatenate([weights, weights[mirror]])[order]
    return jraph.GraphsTuple(
        nodes=np.asarray(nodes) if _is_list(nodes) else nodes,
        edges=weights,
        senders=senders.astype(np.int32),
        receivers=receivers.astype(np.int32),
        globals=None,
        n_node=np.array([num_nodes], np.int32),
        n_edge=np.array([len(senders)], np.int32),
    )


def as_graph(
    obj: GraphLike, *, combine: Combine | None = None, ids: Iterable[Hashable] | None = None
) -> jraph.GraphsTuple:
    """Convert another library's graph to a checked `GraphsTuple`, on the host.

    Args:
        obj: One of these.

            - A `jraph.GraphsTuple`, which is checked and returned as it is.
            - A SciPy sparse matrix, `[nodes, nodes]`. `obj[i, j]` weighs the edge from i to j.
            - A NetworkX graph, in which `"weight"` weighs an edge. Its nodes keep the order of
              `obj.nodes`, and the estimators can still join the result to a DataFrame by their ids.
            - A PyTorch Geometric `Data`, with an `edge_index`, `adj_t` or `adj`. Its `x` becomes
              the nodes. The weights are its `edge_weight`, the matrix's values, or a one-column
              `edge_attr`.
        combine: How to merge the weights of parallel edges, as in `make_graph`. Without weights,
            `"sum"` counts them. It also merges the entries that a SciPy matrix stores twice, which
            are otherwise summed.
        ids: For a NetworkX graph, the node to put at each position. One that the graph lacks has
            no edges. A table that lacks these ids is then taken to be in their order.

    Returns:
        A graph with the edges of `obj`, in their own directions.

    Raises:
        TypeError: If `obj` is none of the above.
        ValueError: If a matrix is not square, a `Data` holds no edges, or `ids` lacks or repeats a
            node; or for any of the reasons that `make_graph` has.

    Example:
        >>> graph = as_graph(scipy.sparse.csr_array([[0, 2.0], [0, 0]]))
        >>> graph.senders.tolist(), graph.receivers.tolist(), graph.edges.tolist()
        ([0], [1], [2.0])
    """
    if isinstance(obj, jraph.GraphsTuple):
        graph = obj
        check_edges(graph, count_nodes(graph))
        if (weights := weights_of(graph)) is not None:
            check_values("graph.edges", weights)
    else:
        graph = _from_library(list_edges(obj, keep_repeats=combine is not None), combine)
    if ids is None:
        return graph
    # Iterating over an array of NumPy, JAX or PyArrow would give that library's own scalars.
    listed = list(ids) if not hasattr(ids, "__array__") else np.asarray(ids).tolist()
    return renumbered(graph, listed, "ids")


def renumbered(graph: jraph.GraphsTuple, ids: Sequence[Hashable], name: str) -> jraph.GraphsTuple:
    """A graph from NetworkX with a node for each of `ids`, in their order."""
    if (known := node_ids(graph)) is None:
        raise ValueError("ids is for a NetworkX graph. This graph's nodes are only positions.")
    if repeated := [node for node, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is in {name} more than once, and names only one node.")
    nodes, places = known.names, find(known.names, ids)
    if (lacking := np.flatnonzero(places < 0)).size:
        raise ValueError(
            f"The graph's node {nodes[lacking[0]]!r} is not in {name}, which starts with "
            f"{list(ids[:3])} and lacks {len(lacking):,} of the {len(nodes):,} nodes. Use the same "
            "ids in both. Give a node with no data a row of holes, with DataFrame.reindex, or "
            "leave it out, with graph.subgraph."
        )
    ends = places[graph.senders], places[graph.receivers]
    graph = make_graph(*ends, len(ids), weights=weights_of(graph), directed=True)
    remember_ids(graph, NodeIds(ids, chosen=True))
    return graph


def shard_graph(
    graph: GraphLike,
    mesh: Mesh,
    *,
    owned: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
) -> ShardedGraph:
    """Split a graph's neighbourhoods over a mesh, so that its devices have about as many edges.

    Args:
        graph: Anything that `as_graph` takes. It must not be traced. Its nodes are numbered as
            `as_graph` numbers them, and can't be put in another order afterwards.
        mesh: All its devices are used, whatever its axes.
        owned: `[nodes]`, booleans. With several processes, each may own some of the nodes, and
            hold only the edges into those. None means that every process has the whole graph.
        self_weight: A number or `[nodes]`: a node's weight in its own neighbourhood. None means
            the mean weight of its incoming edges.

    Returns:
        A pytree to pass to `neighbor_barycenters`, `embed`, the estimators or the Flax modules in
        place of the graph. It can be a traced argument. It keeps `nodes` that are an array of
        numbers, and `_replace(nodes=...)` gives it others.

    Raises:
        TypeError: If `mesh` is not a `jax.sharding.Mesh`.
        ValueError: If `owned` has the wrong shape or type, or a node has not exactly one owner.

    Example:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("devices",))
        >>> shard_graph(make_graph([0, 1], [1, 2]), mesh).n_node.tolist()
        [3]
    """
    graph = as_graph(graph)
    nodes, mask = count_nodes(graph), None if owned is None else np.asarray(owned)
    if mask is not None and (mask.dtype != bool or mask.shape != (nodes,)):
        raise ValueError(f"owned must be booleans of shape ({nodes},), one a node.")
    with on_host_if_known(graph.edges, self_weight):
        segments, weights = neighborhoods(graph, nodes, self_weight=self_weight)
    assert isinstance(segments, Segments)
    # Anything but an array of numbers would stop the graph from being a traced argument.
    numbers = isinstance(graph.nodes, AnyArray) and graph.nodes.dtype.kind not in "OSUMm"
    sharded = ShardedGraph(
        *shard(segments, weights, mesh, mask),
        np.array([nodes], np.int32),
        cast(AnyArray, graph.nodes) if numbers else None,
    )
    if (ids := node_ids(graph)) is not None:
        remember_ids(sharded, ids)
    return sharded


def placed(graph: Graph, mesh: Mesh | None) -> Graph:
    """The graph, split over `mesh` if there is one. A sharded graph stays as it is."""
    return graph if mesh is None or isinstance(graph, ShardedGraph) else shard_graph(graph, mesh)


def count_nodes(graph: Graph) -> int:
    """The nodes of all the graphs in a batch. `n_node` must not be traced."""
    return int(np.sum(np.asarray(graph.n_node)))


def _is_list(x: object) -> bool:
    return isinstance(x, list)


def read_positions(name: str, values: ArrayLike) -> np.ndarray:
    """Node positions as int64. Floats are accepted if they are whole numbers."""
    values = np.asarray(values)
    whole = values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all()
    if values.dtype.kind not in "iu" and not whole:
        raise TypeError(
            f"{name} must be whole numbers, the nodes' positions, got {values.dtype}. "
            "For nodes with ids of their own, use read_graph."
        )
    return values.astype(np.int64)


def _combined(
    weights: np.ndarray,
    edge: np.ndarray,
    count: int,
    combine: Combine | None,
    senders: np.ndarray,
    receivers: np.ndarray,
) -> np.ndarray:
    """One weight for each of `count` distinct edges, of which listing i is number `edge[i]`."""
    if weights.shape != edge.shape:
        raise ValueError(f"weights must have shape {edge.shape}, one an edge, got {weights.shape}.")
    check_values("weights", weights)
    if combine in ("sum", "mean"):
        total = np.bincount(edge, weights, count)
        return total if combine == "sum" else total / np.bincount(edge, minlength=count)
    extreme = np.full(count, np.inf if combine == "min" else 0.0)
    (np.minimum if combine == "min" else np.maximum).at(extreme, edge, weights)
    differing = np.flatnonzero(~np.isclose(weights, extreme[edge], rtol=1e-6, atol=0))
    if combine is None and differing.size:
        first = int(differing[0])
        raise WeightConflictError(
            f"The edge between nodes {senders[first]} and {receivers[first]} is listed with the "
            f"weights {weights[first]:g} and {extreme[edge[first]]:g}. Say how to combine them "
            'with combine="sum", "mean", "max" or "min".',
            first,
        )
    return extreme


def _from_library(edges: EdgeList, combine: Combine | None) -> jraph.GraphsTuple:
    counting = edges.weights is None and combine == "sum"
    weights = np.ones(len(edges.senders)) if counting else edges.weights
    ends = edges.senders, edges.receivers
    try:
        graph = make_graph(
            *ends, edges.num_nodes, edges.nodes, weights, edges.directed, combine=combine
        )
    except WeightConflictError as error:
        places = [int(end[error.position]) for end in ends]
        a, b = places if edges.ids is None else [edges.ids[place] for place in places]
        raise WeightConflictError(
            f"The graph has parallel edges between nodes {a!r} and {b!r}, with different weights. "
            'Say how to combine them: as_graph(graph, combine="sum"), "mean", "max" or "min".',
            error.position,
        ) from error
    if edges.ids is not None:
        remember_ids(graph, NodeIds(edges.ids))
    return graph._replace(edges=None) if counting and (graph.edges == 1).all() else graph

"""Listing the edges of a SciPy, NetworkX or PyTorch Geometric graph, with any repeats."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse

if TYPE_CHECKING:
    import networkx
    from torch import Tensor
    from torch_geometric.data import Data


class EdgeList(NamedTuple):
    senders: np.ndarray
    receivers: np.ndarray
    weights: np.ndarray | None
    num_nodes: int | None
    directed: bool = True
    nodes: np.ndarray | None = None  # their attributes
    ids: Sequence[Hashable] | None = None


def list_edges(graph: object, keep_repeats: bool) -> EdgeList:
    """The libraries are told apart by their graphs' attributes, so that none is imported.

    Without `keep_repeats`, an entry that a SciPy matrix stores twice is their sum, as in SciPy.
    """
    if scipy.sparse.issparse(graph):
        return _from_scipy(graph, keep_repeats)
    if hasattr(graph, "is_multigraph"):
        return _from_networkx(graph)
    if hasattr(graph, "to_homogeneous"):
        raise TypeError("A HeteroData has several kinds of nodes. Pass data.to_homogeneous().")
    if hasattr(graph, "edge_index") or hasattr(graph, "adj_t"):
        return _from_pyg(graph)
    raise TypeError(
        "as_graph takes a jraph.GraphsTuple, a SciPy sparse matrix, a NetworkX graph or a PyTorch "
        f"Geometric Data, got {type(graph).__name__}. For a list of edges, use make_graph."
    )


def _from_scipy(matrix: scipy.sparse.sparray, keep_repeats: bool) -> EdgeList:
    count, entries = _side(matrix.shape), scipy.sparse.coo_array(matrix, copy=True)
    if not keep_repeats:
        entries.sum_duplicates()
    edge = entries.data != 0
    return EdgeList(entries.row[edge], entries.col[edge], _unless_ones(entries.data[edge]), count)


def _from_networkx(graph: "networkx.Graph") -> EdgeList:
    ids = list(graph.nodes)
    position = {node: i for i, node in enumerate(ids)}
    edges = [(position[a], position[b], w) for a, b, w in graph.edges(data="weight", default=1)]
    senders, receivers, weights = np.array(edges, float).reshape(-1, 3).T
    ends = senders.astype(np.int64), receivers.astype(np.int64)
    return EdgeList(*ends, _unless_ones(weights), len(ids), graph.is_directed(), ids=ids)


def _from_pyg(data: "Data") -> EdgeList:
    def array(name: str) -> np.ndarray | None:
        tensor = getattr(data, name, None)
        return None if tensor is None else _numpy(tensor)

    weights, attributes, values = array("edge_weight"), array("edge_attr"), None
    if (edges := array("edge_index")) is not None:
        (senders, receivers), count = edges, data.num_nodes
    elif (transposed := getattr(data, "adj_t", None)) is not None:
        receivers, senders, values, count = _entries(transposed)
    elif (adjacency := getattr(data, "adj", None)) is not None:
        senders, receivers, values, count = _entries(adjacency)
    else:
        raise ValueError(
            "This Data has no edge_index, adj_t or adj. Store its edges under one of those names; "
            "for a graph with no edges, give it an edge_index of shape (2, 0)."
        )
    if weights is None and values is not None:
        weights = _unless_ones(values)
    if weights is None and attributes is not None and attributes.size == len(senders):
        weights = attributes.ravel()
    if values is not None and not values.all():  # A matrix may store zeros, which are not edges.
        edge = values != 0
        senders, receivers = senders[edge], receivers[edge]
        weights = None if weights is None else _unless_ones(weights[edge])
    return EdgeList(senders, receivers, weights, count, nodes=array("x"))


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, int]:
    """The rows, columns and values of a torch tensor or a `SparseTensor`, and its number of rows.

    There are no values if the entries hold nothing, or hold vectors, which are features.
    """
    if hasattr(matrix, "sparse_sizes"):
        shape, (rows, columns, values) = matrix.sparse_sizes(), matrix.coo()
    else:
        entries = matrix.detach().to_sparse_coo()
        # The public accessors need `coalesce`, which would sum parallel edges.
        indices, values = entries._indices(), entries._values()
        shape, (rows, columns) = tuple(entries.shape[: len(indices)]), (indices[0], indices[-1])
    numbers = None if values is None else _numpy(values)
    numbers = numbers.ravel() if numbers is not None and numbers.size == len(rows) else None
    return _numpy(rows), _numpy(columns), numbers, _side(shape)


def _side(shape: tuple[int, ...]) -> int:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"An adjacency matrix must be square, got shape {shape}.")
    return shape[0]


def _numpy(tensor: "Tensor") -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _unless_ones(weights: np.ndarray) -> np.ndarray | None:
    return None if (weights == 1).all() else weights

import types

import jraph
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import wgnn_jax as wg
from wgnn_jax.graph.means import neighbor_means


def edges(graph):
    """{(sender, receiver): weight}"""
    weights = np.ones(len(graph.senders)) if graph.edges is None else graph.edges
    found = {
        (int(a), int(b)): w for a, b, w in zip(graph.senders, graph.receivers, weights, strict=True)
    }
    assert len(found) == len(graph.senders) == graph.n_edge[0]
    return found


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))), st.booleans())
def test_each_edge_is_listed_once_a_direction(pairs, directed):
    graph = wg.make_graph([a for a, _ in pairs], [b for _, b in pairs], 8, directed=directed)
    assert isinstance(graph, jraph.GraphsTuple)
    assert graph.n_node.tolist() == [8]
    assert set(edges(graph)) == set(pairs) | (set() if directed else {(b, a) for a, b in pairs})


@pytest.mark.parametrize(("combine", "weight"), [("sum", 4), ("mean", 2), ("max", 3), ("min", 1)])
def test_differing_weights_are_combined_as_asked(combine, weight):
    graph = wg.make_graph([0, 1, 2], [1, 0, 2], weights=[1, 3, 5], combine=combine)
    assert edges(graph) == {(0, 1): weight, (1, 0): weight, (2, 2): 5}


def test_equal_weights_need_no_combining():
    assert edges(wg.make_graph([0, 1, 0], [1, 0, 1], weights=[2, 2, 2])) == {(0, 1): 2, (1, 0): 2}


def test_size_comes_from_nodes_or_edges():
    assert wg.make_graph([0], [4]).n_node[0] == 5
    assert wg.make_graph([0], [1], nodes=[[1.0], [2.0], [3.0]]).nodes.shape == (3, 1)
    assert wg.make_graph([0], [1], nodes={"x": np.ones((7, 2))}).n_node[0] == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"receivers": [1, 3]}, r"receivers\[1\] is 3, and the graph has nodes 0 to 2"),
        ({"senders": [-1, 1]}, "node that does not exist"),
        ({"senders": [0]}, "vectors of one length"),
        ({"senders": [0.5, 1]}, "whole numbers"),
        ({"senders": ["a", "b"]}, "read_graph"),
        ({"weights": [1]}, r"weights must have shape \(2,\)"),
        ({"weights": [1, -2]}, r"weights\[1\] is negative"),
        ({"weights": [1, np.inf]}, "is infinite"),
        ({"weights": [1, 2]}, "listed with the weights 1 and 2"),
        ({"nodes": np.ones((2, 4))}, "a row for each of 3 nodes"),
        ({"combine": "first"}, "combine must be one of"),
        ({"num_nodes": 2**31}, "nodes and directed edges in all"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wg.make_graph(**{"senders": [0, 1], "receivers": [1, 0], "num_nodes": 3} | change)


def test_from_scipy():
    matrix = scipy.sparse.coo_matrix(([2.0, 0.0, 1.0, 2.0], ([0, 1, 2, 2], [1, 2, 0, 0])), (4, 4))
    assert edges(wg.as_graph(matrix)) == {(0, 1): 2, (2, 0): 3}
    assert matrix.nnz == 4
    assert wg.as_graph(matrix.tocsr() > 0).edges is None
    with pytest.raises(ValueError, match="square"):
        wg.as_graph(matrix.tocsr()[:3])


def test_from_networkx():
    graph = nx.Graph()
    graph.add_nodes_from("cabz")
    graph.add_edges_from([("a", "b", {"weight": 2}), ("c", "a")])
    assert edges(wg.as_graph(graph)) == {(1, 2): 2, (2, 1): 2, (0, 1): 1, (1, 0): 1}
    assert edges(wg.as_graph(nx.DiGraph([(0, 1)]))) == {(0, 1): 1}
    assert edges(wg.as_graph(nx.MultiDiGraph([(0, 1), (0, 1)]), combine="sum")) == {(0, 1): 2}
    assert wg.as_graph(nx.empty_graph(3)).n_node[0] == 3


def test_from_pytorch_geometric():
    fields = {"edge_index": [[0, 1], [1, 2]], "edge_attr": [[2.0], [3.0]], "x": np.eye(4)}
    graph = wg.as_graph(
        types.SimpleNamespace(num_nodes=4, **{k: tensor(v) for k, v in fields.items()})
    )
    assert edges(graph) == {(0, 1): 2, (1, 2): 3}
    assert graph.nodes.shape == (4, 4)


def test_networkx_nodes_keep_their_order():
    assert set(edges(wg.as_graph(nx.DiGraph([(2, 0), (1, 2)])))) == {(0, 1), (2, 0)}


def test_ids_number_a_networkx_graph():
    graph = nx.DiGraph([("b", "a", {"weight": 2})])
    assert edges(wg.as_graph(graph, ids=np.array(["a", "alone", "b"]))) == {(2, 0): 2}
    for ids, message in (("a", "node 'b' is not in ids"), ("aba", "'a' is in ids more than once")):
        with pytest.raises(ValueError, match=message):
            wg.as_graph(graph, ids=ids)
    with pytest.raises(ValueError, match="only positions"):
        wg.as_graph(wg.make_graph([0], [1]), ids="ab")


class Tensor(np.ndarray):
    detach = cpu = lambda self: self

    def numpy(self):
        return np.asarray(self)


def tensor(values):
    return np.array(values).view(Tensor)


def sparse_tensor_data(weights):
    entries = tensor([1, 1, 2]), tensor([0, 0, 1]), tensor(weights)
    adj_t = types.SimpleNamespace(sparse_sizes=lambda: (3, 3), coo=lambda: entries)
    return types.SimpleNamespace(adj_t=adj_t)


@pytest.mark.parametrize(
    "build",
    [
        lambda w: scipy.sparse.coo_array((w, ([0, 0, 1], [1, 1, 2])), (3, 3)),
        lambda w: scipy.sparse.csr_array((w, [1, 1, 2], [0, 2, 3, 3]), (3, 3)),
        lambda w: nx.MultiDiGraph(
            (a, a + 1, {"weight": x}) for a, x in zip((0, 0, 1), w, strict=True)
        ),
        lambda w: types.SimpleNamespace(
            edge_index=tensor([[0, 0, 1], [1, 1, 2]]), edge_weight=tensor(w), num_nodes=3
        ),
        sparse_tensor_data,
    ],
)
def test_parallel_edges_follow_combine(build):
    assert edges(wg.as_graph(build([1, 1, 1]), combine="sum")) == {(0, 1): 2, (1, 2): 1}
    assert edges(wg.as_graph(build([1, 3, 5]), combine="max")) == {(0, 1): 3, (1, 2): 5}
    if scipy.sparse.issparse(graph := build([2, 2, 5])):
        assert edges(wg.as_graph(graph)) == {(0, 1): graph.toarray()[0, 1], (1, 2): 5}
        return
    assert edges(wg.as_graph(graph)) == {(0, 1): 2, (1, 2): 5}
    with pytest.raises(ValueError, match=r"between nodes 0 and 1.*as_graph\(graph, combine="):
        wg.as_graph(build([1, 3, 5]))


def test_a_data_with_no_edges_is_refused():
    with pytest.raises(ValueError, match="no edge_index, adj_t or adj"):
        wg.as_graph(types.SimpleNamespace(edge_index=None, links=tensor([[0], [1]]), num_nodes=2))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_torch_adjacency_in_any_layout():
    torch = pytest.importorskip("torch")
    dense = torch.zeros(4, 4)
    dense[1, 0], dense[2, 1] = 2, 3
    blocks = dense.to_sparse_bsr((2, 2)), dense.to_sparse_bsc((2, 2))
    for matrix in (dense, dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc(), *blocks):
        assert edges(wg.as_graph(types.SimpleNamespace(adj_t=matrix))) == {(0, 1): 2, (1, 2): 3}
    twice = types.SimpleNamespace(adj_t=torch.sparse_coo_tensor([[1, 1], [0, 0]], [2, 2], (2, 2)))
    assert edges(wg.as_graph(twice)) == {(0, 1): 2}


def test_a_graphs_tuple_is_checked():
    graph = wg.make_graph([0], [1], 2)
    assert wg.as_graph(graph) is graph
    with pytest.raises(ValueError, match="does not exist"):
        wg.as_graph(graph._replace(senders=np.array([0, 2])))
    with pytest.raises(ValueError, match="negative"):
        wg.as_graph(graph._replace(edges=np.array([1.0, -1])))
    with pytest.raises(TypeError, match="make_graph"):
        wg.as_graph([(0, 1)])
    with pytest.raises(ValueError, match="2 nodes, but the node array has 3 rows"):
        wg.neighbor_barycenters(graph, np.ones((3, 2)), wg.line_cost(2))


def test_neighbor_means():
    graph = wg.make_graph([1, 2, 0], [0, 0, 0], 3, weights=[1, 3, 9], directed=True)
    means = neighbor_means(graph, wg.to_histograms(np.zeros((3, 1))) * np.array([[6.0], [12], [2]]))
    np.testing.assert_allclose(means[:, 0], [(2 * 6 + 12 + 3 * 2) / 6, 12, 2], rtol=1e-6)

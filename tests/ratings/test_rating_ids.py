import networkx as nx
import numpy as np
import pandas as pd
import pytest

import wgnn_jax as wg
from wgnn_jax.ratings.matrix import read_pairs, read_problem, read_rated

TABLE = pd.DataFrame({"user": [0, 1, 2], "item": [1, 0, 1], "rating": [5.0, 3.0, 1.0]})


@pytest.mark.filterwarnings("ignore:The index of")
@pytest.mark.parametrize("table", [TABLE, TABLE.set_axis([7, 3, 5])])
def test_series_are_joined_by_index(table):
    found = read_rated(table.user, table["item"].iloc[[1, 2, 0]], table.rating[::-1])
    assert (found.items.tolist(), found.values.tolist()) == ([1, 0, 1], [5, 3, 1])
    assert read_pairs(table.user, table["item"].iloc[[1, 2, 0]])[1].tolist() == [1, 0, 1]


def test_arrays_go_by_order():
    found = read_rated([0, 1, 2], [1, 0, 1], TABLE.rating[::-1])
    assert found.values.tolist() == [1, 3, 5]


@pytest.mark.parametrize("as_index", [True, False])
def test_attributes_are_joined_by_their_ids(as_index):
    table = pd.DataFrame({"item_id": [3, 0], "price": [20.0, 10.0]})
    table = table.set_index("item_id") if as_index else table
    problem, _ = read_problem(read_rated([0, 1], [0, 1], None), attributes=(None, table))
    assert problem.shape == (2, 4)
    np.testing.assert_array_equal(problem.attributes[1][:, 0], [0, np.nan, np.nan, 1])


def user_edges(users, graph):
    graph = read_problem(read_rated(users, [0] * len(users), None), (graph, None))[0].graphs[0]
    return sorted(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("users", "listed", "expected"),
    [
        ([1, 2, 3], [(3, 1), (2, 3)], [(2, 3), (3, 1)]),
        ([1, 3], [("3", "1"), ("2", "3")], [(2, 3), (3, 1)]),
        ([0, 1, 2, 3], [(3, 0)], [(3, 0)]),
        ([0, 1, 2], [(1, 2), (3, 2)], [(0, 1), (2, 1)]),
    ],
)
def test_a_networkx_graph_is_numbered_as_the_users_are(users, listed, expected):
    assert user_edges(users, nx.DiGraph(listed)) == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([(2, 0), (1, 2)], [(1, 2), (2, 0)]),
        ([(3, 1), (2, 3)], [(0, 1), (2, 0)]),
        ([("c", "a"), ("b", "c")], [(0, 1), (2, 0)]),
    ],
)
def test_users_that_may_count_along_unsorted_nodes_warn(listed, expected):
    graph = nx.DiGraph(listed)
    with pytest.warns(UserWarning, match=r"as_graph\(user_graph, ids="):
        assert user_edges([0, 1, 2], graph) == expected
    assert user_edges([0, 1, 2], wg.as_graph(graph, ids=sorted(graph))) == [(1, 2), (2, 0)]


def test_too_few_nodes_from_one_beside_users_from_zero_stop():
    with pytest.raises(ValueError, match="not clear which node is whose"):
        user_edges([0, 1, 2], nx.DiGraph([(3, 1)]))

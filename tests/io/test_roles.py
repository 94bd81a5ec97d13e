import numpy as np
import pandas as pd
import pytest
from reading_helpers import saved

import wgnn_jax as wg
from wgnn_jax.io.rating_files import RatingColumns, read_pairs_file, read_ratings_file
from wgnn_jax.io.reading import Reading

_RANDOM = np.random.default_rng(0)
NODES = pd.DataFrame({"id": _RANDOM.permutation(40) + 1, "size": _RANDOM.normal(size=40).round(2)})
EDGES = pd.DataFrame(_RANDOM.integers(1, 41, (120, 2)), columns=["source", "target"])
RATINGS = pd.DataFrame(
    _RANDOM.integers([1, 100, 1], [30, 140, 6], (150, 3)), columns=["user", "item", "rating"]
)
TIMES = 1_600_000_000 + 977 * _RANDOM.permutation(150)


def as_csv(table):
    return table if isinstance(table, str) else table.to_csv(index=False)


def named(table, names):
    return table.set_axis(names.split(","), axis=1)


@pytest.fixture
def graph(tmp_path):
    def graph(edges=EDGES, nodes=NODES, **options):
        paths = saved(tmp_path / "e.csv", as_csv(edges)), saved(tmp_path / "n.csv", as_csv(nodes))
        graph, x, ids = wg.read_graph(*paths, directed=True, **options)
        return sorted(zip(ids[graph.senders], ids[graph.receivers], strict=True)), x[
            "size"
        ].to_dict()

    return graph


@pytest.mark.parametrize(
    "nodes",
    [
        named(NODES, "node_id,size").to_csv(),
        named(NODES, "paper,size").reset_index(names="Unnamed: 0"),
        named(NODES, "user,size").assign(row=range(1, 41))[["row", "size", "user"]],
        NODES.set_index("id").rename_axis(None).to_csv(),
        NODES.assign(name=[f"n{i}" for i in range(40)])[["name", "size", "id"]],
        named(NODES, "code,size").assign(id=range(1000, 1040)),
    ],
)
def test_the_id_column_is_the_one_that_the_edges_refer_to(graph, nodes):
    assert graph(nodes=nodes) == graph()


@pytest.mark.parametrize(
    "edges",
    [
        EDGES.to_csv(),
        named(EDGES, "from,to")[["to", "from"]],
        named(EDGES, "from_user,to_user").iloc[:, ::-1],
        named(EDGES, "FromNodeId,ToNodeId").iloc[:, ::-1],
        named(EDGES, "a,b").reset_index(names="edge_id"),
        named(EDGES, "a,b").reset_index(names="id"),
        named(EDGES, "a,b").reset_index().to_csv(index=False, header=False),
        named(EDGES, "a,b").assign(at=TIMES[:120], count=2)[["at", "count", "a", "b"]],
        named(EDGES, "a,b").assign(source="survey", start_date="2020-01-01"),
        EDGES.astype({"target": float}),
        EDGES.astype(float).to_csv(index=False, header=False, sep=" "),
    ],
)
def test_the_ends_are_found_by_name_and_contents(graph, edges):
    assert graph(edges) == graph()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"edges": pd.crosstab(EDGES.source, EDGES.target).add_prefix("n").to_csv()}, "matrix"),
        ({"edges": "1,2,3,4\n2,5\n3,6,7\n4,8,9\n", "edges_header": False}, "a row for each edge"),
        ({"nodes": named(NODES, "user_id,size").assign(order_id=range(1, 41))}, "with --id"),
        ({"edges": as_csv(EDGES) + "7,NULL\n"}, "--not-missing NULL"),
        ({"nodes": "id,size\n01,1\n2,2\n", "edges": "a,b\n1,2\n"}, "the same zeros"),
        ({"nodes": "id,size\nAl,1\nbo,2\n", "edges": "from,to\nal,bo\n"}, "--ignore-case"),
    ],
)
def test_a_graph_that_is_unclear_is_stopped_by_name(graph, given, message):
    with pytest.raises(ValueError, match=message):
        graph(**given)


def test_ids_can_be_joined_whatever_their_case(graph):
    files = "from,to\nal,bo\n", "id,size\nAl,1\nbo,2\n"
    assert graph(*files, ignore_case=True)[0] == [("Al", "bo")]
    assert graph(*files, ignore_case=False)[0] == [("al", "bo")]


def test_a_data_frames_index_may_hold_the_ids():
    graph, x, ids = wg.read_graph(EDGES[1:], NODES.set_index("id"))
    assert (ids.tolist(), x.columns.tolist()) == (NODES["id"].tolist(), ["size"])
    assert np.array_equal(graph.senders, wg.read_graph(EDGES[1:], NODES)[0].senders)


@pytest.fixture
def ratings(tmp_path):
    def ratings(table):
        path = saved(tmp_path / "r.csv", as_csv(table))
        _, ((users, items), ids), values = read_ratings_file(path, RatingColumns(), Reading())
        return np.column_stack([ids[0][users], ids[1][items], values]).astype(float).tolist()

    return ratings


@pytest.mark.parametrize(
    "table",
    [
        named(RATINGS, "customer_id,product_id,rating").to_csv(index_label="id"),
        named(RATINGS, "a,b,c").to_csv(),
        RATINGS.to_csv(header=False),
        RATINGS.set_axis([f"r{i}" for i in _RANDOM.permutation(150)]).to_csv(header=False),
        named(RATINGS, "reviewerID,asin,overall").iloc[:, ::-1],
        named(RATINGS, "User-ID,ISBN,Book-Rating").assign(user_age=30).iloc[:, ::-1],
        named(RATINGS, "a,b,c").assign(t=TIMES)[["a", "b", "t", "c"]],
        RATINGS.assign(t=1000 * TIMES).iloc[:, [0, 1, 3, 2]].to_csv(index=False, header=False),
        named(RATINGS, "a,b,c").assign(on="2020-01-31")[["on", "a", "b", "c"]],
        as_csv(RATINGS) + "99,999,\n",
    ],
)
def test_ratings_are_found_by_name_and_contents(ratings, table):
    assert ratings(table) == RATINGS.to_numpy().tolist()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (RATINGS.pivot_table("rating", "user", "item", "max").to_csv(), "matrix"),
        (RATINGS.pivot_table("rating", "user", "item", "max", 0).to_csv(header=False), "matrix"),
        (as_csv(RATINGS) + "1,100,9999\n", "line 152: 9999 .* scale of the ratings, 1 to 5"),
        (named(RATINGS, "user,item,food").assign(service=RATINGS.rating % 3), "--rating"),
        (RATINGS.iloc[:, ::-1].to_csv(index=False, header=False), "--user, --item and --rating"),
        (as_csv(RATINGS) + "1,100,-99\n2,100,-99\n", "--missing -99"),
        (RATINGS.set_axis(range(3), axis=1).replace({1: {100: 1}}), "--header or --no-header"),
        (as_csv(RATINGS) + "NULL,100,3\n", "looks like a hole"),
    ],
)
def test_ratings_that_are_unclear_are_stopped_by_name(ratings, table, message):
    with pytest.raises(ValueError, match=message):
        ratings(table)


def test_pairs_in_the_other_order_show_by_their_ids(tmp_path):
    known = [pd.Index(["ann", "bo"], object, name="user"), pd.Index(["m1"], object, name="item")]
    _, pairs = read_pairs_file(saved(tmp_path / "p.csv", "m1,ann\nm1,bo\n"), known)
    assert [ids.tolist() for ids in pairs.ids] == [["ann", "bo"], ["m1"]]


@pytest.mark.parametrize(
    "table",
    [
        RATINGS[["user", "item"]],
        RATINGS[["user", "item"]].assign(t=TIMES),
        RATINGS[["item", "user"]].assign(event="view", session_id=RATINGS.rating),
    ],
)
def test_a_list_with_no_ratings_is_one_of_clicks(table, tmp_path):
    table.to_csv(path := tmp_path / "clicks.csv", index=False)
    _, ((users, _), ids), values = read_ratings_file(path, RatingColumns(), Reading())
    assert (ids[0][users].astype(int).tolist(), values) == (RATINGS.user.tolist(), None)
    with pytest.raises(ValueError, match="Name one with --rating"):
        read_ratings_file(path, RatingColumns(), Reading(), "counts")

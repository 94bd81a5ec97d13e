"""Graphs, frames and Series are joined by id."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import wgnn_jax as wg
from wgnn_jax.columns.graph_rows import join_graph
from wgnn_jax.nodes import auto
from wgnn_jax.nodes.attributes import Schema
from wgnn_jax.nodes.labels import align_labels, read_labels
from wgnn_jax.nodes.reading import align_observed, read_nodes

POSITIONS = wg.make_graph([2, 1], [0, 2], directed=True)
no_warning = pytest.mark.filterwarnings("error::UserWarning")

LABELS = ["p", "q", "r"]


def network(ids):
    """The edges of `POSITIONS`, with the nodes added in another order."""
    return nx.DiGraph([(ids[2], ids[0]), (ids[1], ids[2])])


def frame(index=None):
    return pd.DataFrame({"size": [0.5, 1.5, 2.5]}, index)


def edges(graph, x):
    graph, _ = join_graph(graph, x)
    return sorted(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True))


def labels(graph, x, y, train_mask=None):
    rows = join_graph(graph, x)[1]
    y, *masks = align_labels(rows, y, train_mask, None)
    found = read_labels(y, rows.count, *masks)
    return [None if code < 0 else found.classes[code] for code in found.codes]


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ([0, 1, 2], frame().rename_axis("id")),
        ([1, 2, 0], frame(list("abc")).assign(node=[1, 2, 0])),
        ([1, 2, 0], frame().assign(paperId=[1, 2, 0])),
        ([1, 2, 0], frame([1, 2, 0])),
        ([1, 2, 0], frame().assign(node_id=[1, 2, 0])),
        ([1, 2, 3], frame([1, 2, 3])),
        ("123", frame([1, 2, 3])),
        ("abc", frame(list("abc"))),
        ("abc", frame([7, 4, 5]).assign(name=list("abc"))),
        ("abc", pl.DataFrame({"name": list("abc"), "parts": [[1], [2, 3], []]})),
        ([(0, 0), (0, 1), (1, 0)], frame(pd.MultiIndex.from_arrays([[0, 0, 1], [0, 1, 0]]))),
    ],
)
@no_warning
def test_nodes_are_joined_to_rows(nodes, x):
    assert edges(network(nodes), x) == edges(wg.as_graph(network(nodes)), x) == [(1, 2), (2, 0)]


@no_warning
def test_order_holds_where_there_is_nothing_to_join():
    assert edges(POSITIONS, frame([5, 3, 4])) == [(1, 2), (2, 0)]
    assert edges(wg.as_graph(network("abc"), ids="abc"), frame()) == [(1, 2), (2, 0)]
    assert edges(nx.DiGraph([(1, 2), (3, 2)]), frame()) == [(0, 1), (2, 1)]
    for x in (frame([1, 2, 3]), frame(list("abc")), frame().assign(rank=[1, 2, 0])):
        assert edges(nx.DiGraph([(0, 1), (2, 1)]), x) == [(0, 1), (2, 1)]


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ([0, 1, 2], np.ones((3, 1))),
        ([1, 2, 3], frame()),
        ("abc", np.ones((3, 1))),
        ("abc", frame()),
        ("abc", frame([7, 4, 5])),
    ],
)
@no_warning
def test_rows_with_no_ids_follow_the_nodes_with_a_warning(nodes, x):
    with pytest.warns(UserWarning, match="by the order of graph.nodes"):
        assert edges(network(nodes), x) == [(0, 1), (2, 0)]
    graph = network(nodes)
    assert edges(wg.as_graph(graph, ids=list(graph)), x) == [(0, 1), (2, 0)]


def test_a_default_index_names_nodes_that_count_from_zero():
    with pytest.warns(UserWarning, match="by their own numbers"):
        assert edges(network([0, 1, 2]), frame()) == [(1, 2), (2, 0)]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_the_column_of_ids_is_not_an_attribute(kind):
    x = kind({"name": list("abc"), "size": [0.5, 1.5, 2.5]})
    attributes = read_nodes(network("abc"), x, np.array([True, False, True]))[2]
    np.testing.assert_array_equal(attributes.values, [[0.5], [np.nan], [2.5]])
    again = read_nodes(network("abc"), x[::-1], None, Schema.of(attributes))[2]
    assert again.values.tolist() == [[2.5], [1.5], [0.5]]


@no_warning
def test_a_row_that_the_graph_lacks_has_no_edges():
    assert edges(nx.DiGraph([("c", "a")]), frame(list("abc"))) == [(2, 0)]
    assert edges(nx.DiGraph([(2, 0)]), frame()) == [(2, 0)]


@pytest.mark.parametrize(
    ("graph", "x", "message"),
    [
        (nx.DiGraph(["ab"]), frame(), r"as_graph\(graph, ids="),
        (network([1, 2, 3]), frame([1, 2, 4]), "node 3 is not in the index of x"),
        (network("abc"), frame(list("ABC")), "node 'c' is not in the index of x"),
        (nx.DiGraph([(2, 1)]), frame(), "nothing says which"),
        (network("abc"), frame(list("abd")), "node 'c' is not in the index of x"),
        (network("abc"), frame(list("aba")), "'a' is in the index of x more than once"),
        (network([0, 1, 2]), frame([1, 2, 0]).assign(id=[2, 1, 0]), "Column 'id'"),
    ],
)
def test_rows_that_cannot_be_joined_stop(graph, x, message):
    with pytest.raises(ValueError, match=message):
        join_graph(graph, x)


def test_a_sharded_graph_keeps_its_order():
    mesh, x = jax.make_mesh((1,), ("devices",)), frame(list("abc"))
    join_graph(wg.shard_graph(wg.as_graph(network("abc"), ids=x.index), mesh), x)
    with pytest.raises(ValueError, match=r"as_graph\(graph, ids=x.index\)"):
        join_graph(wg.shard_graph(network("abc"), mesh), x)


@pytest.mark.parametrize(
    ("graph", "x", "y"),
    [
        (POSITIONS, frame(list("abc")), pd.Series(LABELS, list("abc"))[::-1]),
        (POSITIONS, frame(list("abc")), pd.Series([*LABELS, "s"], list("abcd"))),
        (POSITIONS, frame(list("aab")), pd.Series(LABELS, list("aab"))),
        (POSITIONS, frame([1, 2, 3]), pd.Series(LABELS)),
        (POSITIONS, frame([5, 3, 4]), LABELS),
        (POSITIONS, frame([5, 3, 4]), pl.Series(LABELS)),
        (POSITIONS, frame(), pd.Series(LABELS, [9, 4, 6])),
        (POSITIONS, np.ones((3, 1)), pd.Series(LABELS, [9, 4, 6])),
        (nx.path_graph(3), frame(), pd.Series(LABELS)[::-1]),
        (wg.as_graph(network("abc"), ids="abc"), frame(), pd.Series(LABELS, list("abc"))[::-1]),
        (network([0, 1, 2]), frame([2, 0, 1]), pd.Series(["q", "r", "p"])),
        (network("abc"), frame().assign(id=list("abc")), pd.Series(LABELS, list("abc"))[::-1]),
        (network([1, 2, 0]), frame().assign(id=[1, 2, 0]), pd.Series(LABELS)),
    ],
)
@no_warning
def test_labels_follow_the_rows(graph, x, y):
    assert labels(graph, x, y) == LABELS


@pytest.mark.parametrize(
    ("graph", "x", "y"),
    [
        (POSITIONS, frame(), pd.Series(LABELS)[::-1]),
        (POSITIONS, np.ones((3, 1)), pd.Series(LABELS, [2, 0, 1])),
        (POSITIONS, frame([2, 0, 1]), pd.Series(LABELS, [2, 0, 1])),
        (nx.path_graph(3), np.ones((3, 1)), pd.Series(LABELS)[::-1]),
        (network([0, 1, 2]), np.ones((3, 1)), pd.Series(LABELS)),
        (network([0, 1, 2]), frame(), pd.Series(LABELS)),
        (network("abc"), np.ones((3, 1)), pd.Series({"a": "q", "b": "r", "c": "p"})),
    ],
)
def test_labels_beside_rows_with_no_ids_warn(graph, x, y):
    with pytest.warns(UserWarning, match="ids|index"):
        assert labels(graph, x, y) == LABELS


def test_labels_that_a_series_leaves_out_are_unknown():
    y = pd.Series({"c": -1, "a": 0})
    assert repr(labels(POSITIONS, frame(list("abc")), y, y < 5)) == repr(
        [np.int64(0), None, np.int64(-1)]
    )
    assert labels(POSITIONS, frame(), pd.Series(["p", None, "r"]).dropna()) == ["p", None, "r"]


@pytest.mark.parametrize(
    ("graph", "x", "y", "message"),
    [
        (POSITIONS, frame([2, 0, 1]), pd.Series(LABELS), "y.reindex"),
        (POSITIONS, frame(), pd.Series(LABELS[:2]), "2 entries for 3 rows"),
        (POSITIONS, frame(), pd.Series("p", pd.Index([1, 2], name="id")), "could hold the ids"),
        (network([1, 2, 3]), frame().assign(id=[1, 2, 3]), pd.Series("p", [1, 2]), "could hold"),
        (POSITIONS, frame(list("abc")), pd.Series(LABELS, list("abd")), "entry for 'd'"),
        (POSITIONS, frame(list("aab")), pd.Series(LABELS, list("baa")), "'a' twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:Row i")
def test_labels_with_two_readings_stop(graph, x, y, message):
    with pytest.raises(ValueError, match=message):
        labels(graph, x, y)


@no_warning
def test_masks_and_observed_follow_the_rows():
    x, y = frame(list("abc")).assign(age=1), pd.Series(LABELS, list("abc"))
    for attributes in (x, x.to_numpy(), pl.from_pandas(x)):
        assert labels(POSITIONS, attributes, y, (y != "p")[::-1]) == [None, "q", "r"]
    with pytest.raises(ValueError, match="train_mask has no entry for 'a'"):
        labels(POSITIONS, x, y, (y != "p")[1:])
    observed, rows = x > 1, join_graph(POSITIONS, x)[1]
    assert align_observed(observed.iloc[::-1, ::-1], x, rows).equals(observed)
    with pytest.raises(ValueError, match="observed has no column 'size'"):
        align_observed(observed.set_axis(["age", "other"], axis=1), x, rows)


def test_the_entry_points_pass_on_what_was_joined(monkeypatch):
    class Reached(Exception):
        pass

    def record(graph, values, *rest):
        assert (graph.senders.tolist(), np.isnan(values).ravel().tolist()) == ([2, 1], [1, 0, 0])
        raise Reached(*rest)

    for name in ("fit_folds", "embed"):
        monkeypatch.setattr(
            auto, name, lambda _, key, graph, x, *rest, **more: record(graph, x.values, *rest)
        )
    graph, x, y = network("abc"), frame(list("abc")), pd.Series(LABELS, list("abc"))[::-1]
    with pytest.raises(Reached) as reached:
        wg.WGNNClassifier().fit(graph, x, y, observed=y != "p")
    assert reached.value.args[0].argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(Reached):
        wg.embed(graph, x, observed=y != "p")
    for fill in (wg.fill_attributes, lambda *given: wg.fill_histograms(*given, np.zeros((1, 1)))):
        with pytest.raises(ValueError, match="node 'c' is not in the index"):
            fill(graph, frame(list("abd")))


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, -1],
        np.array([0.0, 1, -1]),
        pd.Series([0, 1, -1], dtype=object),
        pl.Series([2, 1, -1]),
    ],
)
@pytest.mark.parametrize("train_mask", [None, np.array([True, True, True])])
def test_minus_one_among_codes_stops(y, train_mask):
    with pytest.raises(ValueError, match=r"NaN.*pd\.Categorical"):
        read_labels(y, 3, train_mask, None)


@pytest.mark.parametrize(
    "y",
    [
        [1, -1, 1],
        [0, -1, None],
        [0, -1, -2],
        [0, -1, 0.5],
        pd.Categorical([0, 1, -1]),
        np.array(["0", "1", "-1"]),
    ],
)
def test_minus_one_is_otherwise_a_label(y):
    assert -1 in read_labels(y, 3, None, None).classes.astype(float)


def test_minus_one_counts_only_inside_the_masks():
    y, train = np.array([0, 1, -1, 1]), np.array([True, True, False, False])
    assert read_labels(y, 4, train, None).classes.tolist() == [0, 1]
    with pytest.raises(ValueError, match="y has -1"):
        read_labels(y, 4, train, np.array([False, False, True, False]))

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wgnn_jax as wg
from wgnn_jax.io.reading import Reading
from wgnn_jax.io.tables import read_table
from wgnn_jax.io.values import attributes

NODES = "id,size,colour\n007,1.5,red\n7,,None\nNA,-2,?\n1234567890123456789,NA,red\n"
EDGES = "source,target,w\n7,007,2\nNA,7,0.5\n"


@pytest.fixture
def read(tmp_path):
    def read(edges=EDGES, nodes=NODES, **options):
        for name, text in (("edges.csv", edges), ("nodes.csv", nodes)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return wg.read_graph(tmp_path / "edges.csv", tmp_path / "nodes.csv", **options)

    return read


def assert_is_the_sample(graph, x, ids):
    assert ids.tolist() == ["007", "7", "NA", "1234567890123456789"]
    assert list(zip(graph.senders, graph.receivers, strict=True)) == [
        (1, 0),
        (0, 1),
        (2, 1),
        (1, 2),
    ]
    assert x.columns.tolist() == ["size", "colour"]
    np.testing.assert_array_equal(x["size"], [1.5, np.nan, -2, np.nan])
    assert x["colour"].fillna("hole").tolist() == ["red", "None", "hole", "red"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", " , "),
        lambda text: "# A comment\n\n" + text.replace("\n", "\n\n") + ",,\n",
        lambda text: text.replace("\n", ",\n"),
        lambda text: "Export of March\n\n" + text,
        lambda text: "Export,,\n,,\n" + text,
        lambda text: "Export, March\n" + text,
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(",", "|"),
        lambda text: text.replace(",", "::"),
        lambda text: text.replace("\n", "\n,-,\n", 1),
        lambda text: text.replace(",,", ",?,").replace(",", "   "),
        lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.splitlines())),
    ],
)
def test_files_as_people_save_them(read, saved):
    graph, x, ids = read(saved(EDGES), saved(NODES), weight="w")
    assert_is_the_sample(graph, x, ids)
    assert graph.edges.tolist() == [2, 2, 0.5, 0.5]


def test_an_edge_list_with_no_header_keeps_its_first_edge(read):
    assert_is_the_sample(*read("7 007\nNA   7\n"))


def test_unused_columns_and_unlisted_nodes_are_reported(read, caplog):
    graph, x, ids = read(
        EDGES + "new,7,1\n", directed=True, ignore=["colour"], categorical=["size"]
    )
    assert (graph.edges, len(graph.senders), ids[-1]) == (None, 3, "new")
    assert x["size"].cat.categories.tolist() == ["-2", "1.5"]
    assert x.loc["new"].isna().all()
    assert "Column 'w'" in caplog.text
    assert "Nodes that are only in" in caplog.text
    assert "Nodes with no edge: 1, such as '1234567890123456789'" in caplog.text


def test_data_frames_keep_their_types():
    edges = pd.DataFrame({"target": [10], "source": [30]})
    graph, x, ids = wg.read_graph(
        edges, pd.DataFrame({"a": [True, False], "id": [30, 10]}), directed=True
    )
    assert (graph.senders.tolist(), graph.receivers.tolist(), ids.tolist()) == ([0], [1], [30, 10])
    assert x["a"].dtype == bool


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"nodes": NODES + "\n7,1,red\n"}, "line 7: the id '7' is there twice"),
        ({"nodes": NODES + ",1,red\n"}, "line 6: the id in column 'id' is empty"),
        ({"nodes": NODES + "x,1..5,red\n"}, "line 6: '1..5' in column 'size' is not a finite"),
        ({"nodes": NODES + "x,inf,red\n"}, "line 6: 'inf'"),
        ({"nodes": 'id,a\n7,"1,200"\n007,\nNA,\n'}, "decimals or thousands"),
        ({"nodes": "id,a\n7,5%\n007,6%\nNA,7\n"}, "'7' in column 'a'"),
        ({"nodes": "id,a,a\n7,1,2\n"}, "more than one column named 'a'"),
        ({"nodes": NODES + "x,1,red,extra\n"}, "line 6 has 4 fields"),
        ({"nodes": "id,a\n7,1\n", "edges": "7,id\n"}, "may have no header"),
        ({"nodes": b"id,a\n7,\0\n"}, "is not text"),
        ({"nodes": "\n"}, "is empty"),
        ({"nodes": NODES + "Total,-0.5,\n"}, "line 6 is a row of totals"),
        ({"edges": "from,to\na,b\n"}, "share no id"),
        ({"edges": "from\n7\n"}, "needs two columns"),
        ({"edges": EDGES + "7,NA,-1\n", "weight": "w"}, "line 4: the weight '-1'"),
        ({"edges": EDGES + "007,7,3\n", "weight": "w"}, "line 2: .* '7' and '007' .*--combine"),
        ({"weight": "strength"}, "no column 'strength' .* It has: source, target, w"),
    ],
)
def test_what_cannot_be_read_is_named(read, given, message):
    with pytest.raises(ValueError, match=message):
        read(**given)


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "xlsx"])
def test_other_formats(tmp_path, suffix):
    paths = []
    for name, text in (("edges", EDGES), ("nodes", NODES)):
        paths.append(path := tmp_path / f"{name}.{suffix}")
        header, *rows = (line.split(",") for line in text.splitlines())
        table = pd.DataFrame(rows, columns=header)
        if name == "nodes":
            table = table.assign(size=[1.5, None, -2, None]).replace("?", None)
        if suffix == "csv.gz":
            path.write_bytes(gzip.compress(text.encode()))
        else:
            (table.to_parquet if suffix == "parquet" else table.to_excel)(path, index=False)
    graph, x, ids = wg.read_graph(*paths)
    assert_is_the_sample(graph, x.astype({"size": float}), ids)
    paths[1].write_bytes(paths[1].read_bytes()[:-30])
    with pytest.raises(ValueError, match="cut off"):
        wg.read_graph(*paths)


def test_a_snap_edge_list_and_a_node_table_with_no_header(read):
    edges = "# Directed graph\n# From\tTo\n7\t007\n# More\nNA\t7\n"
    graph, x, ids = read(edges, NODES.split("\n", 1)[1].replace(",NA", ",-200.0"), missing=-200)
    assert_is_the_sample(graph, x.set_axis(["size", "colour"], axis=1), ids)


def test_an_unclear_file_is_settled_by_the_flag_that_the_message_names(read):
    assert read("7,007", 'id,a\n7,"1,200"\n', decimal=".")[1]["a"]["7"] == 1200
    assert read("7,007", "id;a;b\n7;1,200;0,5\n")[1]["a"]["7"] == 1.2
    years = "a,2019,2020\nb,1,2\nc,3,4\n"
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("a,b", years)
    assert read("a,b", years, header=False)[1].shape == (3, 2)
    assert_is_the_sample(*read("id,id\n" + EDGES, edges_skip=1))
    assert_is_the_sample(*read(nodes="Export, March\n" + NODES, skip=1))


@pytest.mark.parametrize(
    ("file", "rows", "kinds", "holes"),
    [
        ("air-quality/AirQualityUCI.csv", 9357, "MO" + "f" * 13, 16701),
        ("car-evaluation/car.data", 1728, "O" * 7, 0),
        ("mammographic-masses/mammographic_masses.data", 961, "f" * 6, 162),
        ("phishing/PhishingData.arff", 1353, "O" * 10, 0),
        ("satellite/sat.tst", 2000, "f" * 37, 0),
        ("tic-tac-toe/tic-tac-toe.data", 958, "O" * 10, 0),
        ("titanic/titanic.csv", 891, "fffOOfffOfOO", 866),
        ("yeast/yeast.data", 1484, "OffffffffO", 0),
    ],
)
def test_public_tables(file, rows, kinds, holes):
    path = Path(os.environ.get("WGNN_DATA", ""), "tables", file)
    if not path.exists():
        pytest.skip(f"WGNN_DATA does not hold tables/{file}")
    x = attributes(read_table(path, "", Reading(missing=["-200"])))
    found = len(x), "".join(dtype.kind for dtype in x.dtypes), x.isna().sum().sum()
    assert found == (rows, kinds, holes)

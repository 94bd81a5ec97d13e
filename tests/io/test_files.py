import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wgnn_jax as wg
from wgnn_jax.io.cells import as_typed
from wgnn_jax.io.output import replacing, write_table
from wgnn_jax.io.tables import Reading, read_table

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
        ({"nodes": 'id,a\n7,"1,200"\n'}, "decimals or thousands"),
        ({"nodes": "id,a\n7,5%\n007,6%\n"}, "'5%' in column 'a'"),
        ({"nodes": "id,a,a\n7,1,2\n"}, "more than one column named 'a'"),
        ({"nodes": NODES + "x,1,red,extra\n"}, "Expected 3 fields in line 6"),
        ({"nodes": "id,a\n7,1\n", "edges": "7,id\n"}, "may have no header"),
        ({"nodes": NODES.encode("utf-16")}, "not UTF-8"),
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
    assert read(nodes='id,a\n7,"1,200"\n', decimal=".")[1]["a"]["7"] == 1200
    assert read(nodes="id;a;b\n7;1,200;0,5\n")[1]["a"]["7"] == 1.2
    years = "a,2019,2020\nb,1,2\nc,3,4\n"
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("a,b", years)
    assert read("a,b", years, header=False)[1].shape == (3, 2)
    with pytest.raises(ValueError, match="--skip 1"):
        read(nodes="Export, March\n" + NODES)
    assert_is_the_sample(*read(nodes="Export, March\n" + NODES, skip=1))


def test_fills_are_written_like_their_column():
    values = pd.Series([2.0, -0.001, 1234.567])
    assert as_typed(values, ["1,50", "3"], ",") == ["2,00", "0,00", "1234,57"]
    assert as_typed(values.round(), ["7"], None) == ["2", "0", "1235"]


@pytest.mark.parametrize(
    ("file", "rows", "kinds", "holes"),
    [
        ("air-quality/AirQualityUCI.csv", 9357, "OO" + "f" * 13, 16701),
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
    x = read_table(path, "", Reading(missing=["-200"])).typed([])
    found = len(x), "".join(dtype.kind for dtype in x.dtypes), x.isna().sum().sum()
    assert found == (rows, kinds, holes)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("odd", ["plain", 'a "b"', "a,b\tc", "two\nlines", "é"])
def test_written_text_reads_back(tmp_path, suffix, odd):
    table = pd.DataFrame(
        {
            "id": ["007", odd, None],
            odd: np.array([0.1, np.nan, 1e-30], np.float32),
            "whole": pd.array([2**60 + 1, None, -1], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "day": pd.to_datetime(["2020-01-02", None, "1999-12-31"]),
        }
    )
    write_table(path := tmp_path / f"out{suffix}", table)
    with path.open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, delimiter="," if suffix == ".csv" else "\t")) == [
            ["id", odd, "whole", "flag", "day"],
            ["007", "0.1", str(2**60 + 1), "True", "2020-01-02"],
            [odd, "", "", "", ""],
            ["", "1e-30", "-1", "False", "1999-12-31"],
        ]
    assert (odd not in ("plain", "é")) == ('"' in path.read_text(encoding="utf-8"))


def test_replacing_follows_a_link_and_keeps_permissions(tmp_path):
    target, link, usual = (tmp_path / name for name in ("target", "link", "usual"))
    link.symlink_to(target)
    usual.touch()
    with replacing(link) as draft:
        draft.write_text("first")
    assert target.stat().st_mode == usual.stat().st_mode
    target.chmod(0o640)
    with replacing(link) as draft:
        draft.write_text("second")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("second", 0o640)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_draft_that_fails_to_reach_the_disk_leaves_no_trace(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(error), replacing(path) as draft:
        draft.write_text("new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_unfinished_draft_does_not_block_the_next(tmp_path):
    with replacing(path := tmp_path / "out.csv") as unfinished:
        unfinished.write_text("slow")
        with replacing(path) as draft:
            draft.write_text("fast")
        assert (path.read_text(), unfinished.read_text()) == ("fast", "slow")

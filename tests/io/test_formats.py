import json
import os
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from reading_helpers import fill, listed, read, saved

import wgnn_jax as wg

TEXT = "size;town\r\n1,5;Zürich\r\n;Genève\r\n2,5;\r\n"
FILLS = {"size": 2.0, "town": "Zürich"}
FILLED = {"size": [1.5, 2, 2.5], "town": ["Zürich", "Genève", "Zürich"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_written_back_in_its_own_encoding(tmp_path, encoding):
    path = saved(tmp_path / "in.csv", TEXT.encode(encoding))
    wanted = TEXT.replace("\n;", "\n2,0;").replace(";\r", ";Zürich\r")
    assert fill(path, tmp_path / "out.csv", FILLS).read_bytes() == wanted.encode(encoding)


@pytest.mark.parametrize("suffix", ["tsv", "tsv.gz", "parquet", "xlsx"])
def test_the_outputs_suffix_names_its_format(tmp_path, suffix):
    output = fill(saved(tmp_path / "in.csv", TEXT), tmp_path / f"out.{suffix}", FILLS)
    if suffix.startswith("tsv"):
        written = pd.read_csv(output, sep="\t", decimal=",")
    else:
        written = (pd.read_parquet if suffix == "parquet" else pd.read_excel)(output)
    assert written.to_dict("list") == FILLED


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="A pipe has no path here.")
def test_a_pipe_is_read_once(tmp_path):
    out, into = os.pipe()
    with open(out, "rb"):
        with open(into, "wb") as file:
            file.write(TEXT.encode())
        assert read(fill(f"/dev/fd/{out}", tmp_path / "out.csv", FILLS)) == FILLED


@pytest.mark.parametrize("suffix", ["graphml", "gml", "gexf", "json"])
def test_a_graph_format_holds_the_edges_and_the_nodes(tmp_path, suffix):
    network, path = nx.Graph(), tmp_path / f"graph.{suffix}"
    network.add_nodes_from([("bo", {"age": 31}), ("ann", {}), ("cy", {"age": 45})])
    network.add_weighted_edges_from([("ann", "bo", 2.0), ("cy", "ann", 0.5)])
    if suffix == "json":
        path.write_text(json.dumps(nx.node_link_data(network, edges="links")))
    else:
        getattr(nx, f"write_{suffix}")(network, path)
    graph, x, ids = wg.read_graph(path, path, weight="weight", directed=True)
    assert (ids.tolist(), list(x), listed(x["age"])) == (
        ["bo", "ann", "cy"],
        ["age"],
        [31, None, 45],
    )
    edges = zip(graph.senders, graph.receivers, graph.edges, strict=True)
    assert sorted(edges) == [(0, 1, 2), (1, 0, 2), (1, 2, 0.5), (2, 1, 0.5)]
    with pytest.raises(ValueError, match="cut off"):
        wg.read_graph(saved(path, path.read_bytes()[:-30]), path)


@pytest.mark.parametrize("first", [0, 1])
def test_matrix_market_counts_as_the_node_table_does(tmp_path, first):
    scipy.io.mmwrite(path := tmp_path / "e.mtx", scipy.sparse.coo_array(np.eye(3, k=1)))
    nodes = pd.DataFrame({"id": first + np.arange(3), "size": [1.5, 2, 3]})
    graph, _, _ = wg.read_graph(path, nodes, directed=True)
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 1], [1, 2])


def test_arff_with_comments_and_sparse_rows(tmp_path):
    top = "@relation t\n@attribute size numeric\n@attribute region {EU,NA}\n@data\n"
    rows = "1.5,NA\n% A comment?\n?,EU\n{1 ?}\n{0 2.5, 1 NA}\n"
    path = saved(tmp_path / "in.arff", top + rows)
    assert read(path) == {"size": [1.5, None, 0, 2.5], "region": ["NA", "EU", None, "NA"]}
    output = fill(path, tmp_path / "out.arff", {"size": 2, "region": "NA"})
    assert output.read_text() == top + rows.replace("?,", "2.0,").replace("?}", "NA}")


def test_a_stata_file_keeps_its_labels(tmp_path):
    frame = pd.DataFrame({"size": [1.5, None, 2.5], "answer": [5, 9, None], "town": ["a", "b", ""]})
    labels = {"value_labels": {"answer": {5: "no", 9: "yes"}}, "variable_labels": {"size": "In m"}}
    frame.to_stata(path := tmp_path / "in.dta", write_index=False, **labels)
    output = fill(path, tmp_path / "out.dta", {"size": 2, "answer": "yes", "town": "a"})
    with pd.read_stata(output, convert_categoricals=False, iterator=True) as reader:
        assert reader.read().to_numpy().tolist() == [[1.5, 5, "a"], [2, 9, "b"], [2.5, 9, "a"]]
        assert reader.variable_labels()["size"] == "In m"
    assert read(output)["answer"] == ["no", "yes", "yes"]


def test_a_parquet_file_keeps_its_index_and_types(tmp_path):
    frame = pd.DataFrame(
        {
            "size": np.array([1.5, np.nan, 2.5], np.float32),
            "count": pd.array([1, None, 3], "Int8"),
            "grade": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
            "at": pd.to_datetime(["2024-01-01", None, "2024-01-03"]).tz_localize("Asia/Tokyo"),
            "tags": [["a"], [], None],
        },
        ["p", "q", "r"],
    )
    frame.to_parquet(path := tmp_path / "in.parquet")
    values = {"size": 2, "count": 2, "grade": "low", "at": frame["at"]["p"]}
    output = fill(path, tmp_path / "out.parquet", values)
    assert pyarrow.parquet.read_schema(output).equals(pyarrow.parquet.read_schema(path), True)
    pd.testing.assert_frame_equal(pd.read_parquet(output), pd.read_parquet(path).fillna(values))


def test_a_workbook_keeps_its_formulas_merged_cells_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    sheet.append(["size", "twice", "site"])
    for row in ([1.5, "=2*A2", "north"], [None, "=2*A3", None], [2.5, "=2*A4", None]):
        sheet.append(row)
    sheet.merge_cells("C2:C3")
    book.save(plain := tmp_path / "plain.xlsx")
    # Unlike openpyxl, a spreadsheet stores each formula's result.
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path := tmp_path / "in.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).replace(b"<v></v>", b"").replace(b"<v/>", b"")
            new.writestr(name, text.replace(b"A2</f>", b"A2</f><v>3</v>"))
    assert read(path)["site"] == ["north", "north", None]

    output = fill(path, tmp_path / "out.xlsx", {"size": 2, "twice": 9, "site": "north"})
    book = openpyxl.load_workbook(output)
    assert list(book["Data"].values)[2:] == [(2, "=2*A3", None), (2.5, "=2*A4", "north")]
    assert (str(book["Data"].merged_cells), book["Sheet"]["A1"].value) == (
        "C2:C3",
        "About this file",
    )
    assert read(output)["twice"] == [3, None, None]
    with pytest.raises(ValueError, match=r"no sheet 'Rest'. It has: Sheet, Data"):
        read(path, sheet="Rest")

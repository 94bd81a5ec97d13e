"""Files that hold a whole graph, read as a table of its edges or as a table of its nodes."""

import dataclasses
import io
import json
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from wgnn_jax.io.formats.files import read_bytes, suffix_of
from wgnn_jax.io.formats.typed import of_frame
from wgnn_jax.io.reading import Contents, Expected
from wgnn_jax.io.spelling import canonical

_NAMES = {
    ".graphml": "GraphML",
    ".gml": "GML",
    ".gexf": "GEXF",
    ".json": "node-link JSON",
    ".mtx": "Matrix Market",
}


def read_graph_format(path: Path, expected: Expected) -> Contents:
    """The edges, if a list is `expected`; and otherwise the nodes with their attributes."""
    file, suffix = io.BytesIO(read_bytes(path)), suffix_of(path)
    if suffix == ".mtx" and not expected.is_list:
        raise ValueError(f"{path} is a Matrix Market file, which can only hold edges or ratings.")
    try:
        if suffix == ".mtx":
            return of_frame(_entries(file, expected), _NAMES[suffix])
        graph = _parse(file, suffix)
    except (
        nx.NetworkXException,
        ParseError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"{path} is cut off, or is not a {_NAMES[suffix]} file: {error}"
        ) from error
    nodes = pd.DataFrame([attributes for _, attributes in graph.nodes(data=True)], list(graph))
    key = _naming_attribute(nodes, expected, suffix)
    ids = (nodes.index.to_series() if key is None else nodes.pop(key)).astype(str)
    if expected.is_list:
        sources, targets, attributes = (
            zip(*graph.edges(data=True), strict=True) if graph.edges else ((), (), ())
        )
        ends = {"source": ids[list(sources)].tolist(), "target": ids[list(targets)].tolist()}
        rest = pd.DataFrame(list(attributes)).drop(columns=[*ends, "id"], errors="ignore")
        frame = pd.DataFrame(ends).join(rest)
    else:
        # Drawing programs add a label that repeats the id, and positions and colours.
        copies = [name for name, cells in nodes.items() if cells.astype(str).equals(ids)]
        frame = nodes.drop(columns=[*copies, "viz", "graphics", "id"], errors="ignore")
        frame = frame.set_axis(pd.Index(ids, name="id")).replace("", np.nan)
    return dataclasses.replace(of_frame(frame, _NAMES[suffix]), directed=graph.is_directed())


def _parse(file: io.BytesIO, suffix: str) -> nx.Graph:
    if suffix == ".json":
        data = json.load(file)
        return nx.node_link_graph(data, edges="links" if "links" in data else "edges")
    if suffix == ".gml":
        return nx.parse_gml(file.read().decode(), label="id")
    return nx.read_graphml(file) if suffix == ".graphml" else nx.read_gexf(file)


def _naming_attribute(nodes: pd.DataFrame, expected: Expected, suffix: str) -> str | None:
    """The attribute that holds the user's ids, if the format's own are only serial numbers."""
    named = [
        x
        for x in ("label", "name")
        if x in nodes and nodes[x].notna().all() and nodes[x].astype(str).is_unique
    ]
    options = [*named, None] if suffix == ".gml" else [None, *named]

    def matches(key: str | None) -> int:
        return sum(canonical(str(x)) in expected.ids for x in (nodes[key] if key else nodes.index))

    return max(options, key=matches)


def _entries(file: io.BytesIO, expected: Expected) -> pd.DataFrame:
    """The format counts from 1, and so do the ids, unless the node table counts from 0."""
    matrix = scipy.sparse.coo_array(scipy.io.mmread(file))
    first = 0 if "0" in expected.ids and str(matrix.shape[0]) not in expected.ids else 1
    frame = pd.DataFrame({"row": matrix.row + first, "column": matrix.col + first})
    return frame if (matrix.data == 1).all() else frame.assign(weight=matrix.data)

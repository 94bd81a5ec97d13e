"""A graph from an edge list and a node table that use ids of their own."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.graph.construct import Combine, WeightConflictError, make_graph
from wgnn_jax.io.tables import Table, read_table

_log = logging.getLogger("wgnn_jax")


def read_graph(
    edges: Any,
    nodes: Any,
    *,
    id: str | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    directed: bool = False,
    combine: Combine | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
) -> tuple[jraph.GraphsTuple, pd.DataFrame, pd.Index]:
    """`graph, x, ids`, in one order: the node table's, then nodes that only the edges name.

    `x` holds every column but the id and those in `ignore`; a label column is among them.

    Args:
        edges, nodes: Paths of CSV files, or DataFrames. Ids in files are text, kept as typed.
        id: The node table's id column; by default the one named "id", or else the first.
        source, target: The edge list's columns; by default those so named, or else the first two.
        weight: The edge list's weight column. Without it, all edges weigh the same.
        directed, combine: As for `make_graph`.
        categorical: Columns to keep as categories, though they may look like numbers.
    """
    node_table, edge_table = read_table(nodes, "node"), read_table(edges, "edge")
    _check_header(node_table)
    id = _named(node_table, "id", node_table.cells.columns[0]) if id is None else id
    ids = node_table.ids(id, "--id")
    if ids.empty:
        raise ValueError(f"{node_table.name} has a header but no nodes.")
    if (repeated := np.flatnonzero(ids.duplicated())).size:
        row = repeated[0]
        raise ValueError(f"{node_table.place(row)}: the id {ids.iloc[row]!r} is there twice.")

    edge_table = _with_header(edge_table, ids)
    _check_header(edge_table)
    source, target = _endpoint_columns(edge_table, source, target)
    ends = pd.concat([edge_table.ids(source, "--source"), edge_table.ids(target, "--target")])
    if ends.dtype != ids.dtype:  # Such as a DataFrame's integers beside a file's text.
        ends, ids = _as_text(ends), _as_text(ids)
    known = ends.isin(ids)
    if len(ends) and not known.any():
        raise ValueError(
            f"{edge_table.name} and {node_table.name} share no id: the edges have ids such as "
            f"{ends.iloc[0]!r}, and the nodes such as {ids.iloc[0]!r}. Name the right columns with "
            "--id, --source and --target."
        )
    extra = ends[~known].drop_duplicates()
    if node_table.separator is not None and (extra == id).any():
        raise ValueError(f"{node_table.name} needs a header line: {id!r} is one of the nodes.")
    _report_strays(edge_table, extra, ids[~ids.isin(ends)])
    if unused := [c for c in edge_table.cells.columns if c not in (source, target, weight, "")]:
        advice = "" if weight else f"; pass --weight {unused[0]} to weigh the edges by it"
        _log.warning("Column %r of %s is not used%s.", unused[0], edge_table.name, advice)

    index = pd.Index(pd.concat([ids, extra]) if len(extra) else ids, name=id)
    x = _attributes(node_table, id, _listed(ignore), _listed(categorical))
    x = x.reset_index(drop=True).reindex(range(len(index))).set_axis(index)
    senders, receivers = index.get_indexer(ends).reshape(2, -1)
    weights = None if weight is None else _weights(edge_table, weight)
    try:
        graph = make_graph(senders, receivers, len(index), None, weights, directed, combine=combine)
    except WeightConflictError as error:
        row = error.position
        raise ValueError(
            f"{edge_table.place(row)}: the edge between {index[senders[row]]!r} and "
            f"{index[receivers[row]]!r} is also listed with another weight. Pass --combine sum, "
            "mean, max or min, or --directed if the two go in opposite directions."
        ) from error
    return graph, x, index


def _report_strays(edge_table: Table, unlisted: pd.Series, edgeless: pd.Series) -> None:
    """Either kind may be a mistyped id, or a row of totals."""
    only_edges = f"that are only in {edge_table.name}, and so have no attributes"
    for what, ids in ((only_edges, unlisted), ("with no edge", edgeless)):
        if len(ids):
            _log.warning("Nodes %s: %d, such as %r.", what, len(ids), ids.tolist()[0])


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _as_text(ids: pd.Series) -> pd.Series:
    return ids.convert_dtypes().astype(str).astype(object)


def _check_header(table: Table) -> None:
    columns = table.cells.columns
    if columns.has_duplicates:
        raise ValueError(
            f"{table.name} has more than one column named {columns[columns.duplicated()][0]!r}. "
            "Its first line must name each column once, with no title above it."
        )


def _named(table: Table, name: str, default: Any) -> Any:
    return next((c for c in table.cells.columns if str(c).lower() == name), default)


def _with_header(table: Table, ids: pd.Series) -> Table:
    """An edge file whose first line is an edge gets it back, and columns named from "1"."""
    first = table.cells.columns[:2]
    nodes = pd.concat([_as_text(ids), *(table.cells.iloc[:, i] for i in range(len(first)))])
    if table.separator is None or not (first.isin(nodes).any() or first.str.isdigit().all()):
        return table
    line = table.cells.index[0] - 1 if len(table.cells) else 1
    names = [str(i + 1) for i in range(table.cells.shape[1])]
    rows = np.vstack([table.cells.columns.to_numpy(object), table.cells.to_numpy()])
    cells = pd.DataFrame(rows, [line, *table.cells.index], names, dtype=object)
    _log.warning("%s has no header line: its columns are called %s.", table.name, ", ".join(names))
    return dataclasses.replace(table, cells=cells)


def _endpoint_columns(table: Table, source: Any, target: Any) -> tuple[Any, Any]:
    source = _named(table, "source", None) if source is None else source
    target = _named(table, "target", None) if target is None else target
    # A column with no name is the row numbers that pandas and R write.
    others = [c for c in table.cells.columns if c not in (source, target, "")]
    if len(others) < (source is None) + (target is None):
        raise ValueError(f"{table.name} needs two columns: each edge's source and its target.")
    source = others.pop(0) if source is None else source
    return source, others[0] if target is None else target


def _attributes(table: Table, id: Any, ignore: list[str], categorical: list[str]) -> pd.DataFrame:
    for name in ignore:
        table.column(name, "--ignore")
    declared = {name: table.categories(name, "--label or --categorical") for name in categorical}
    names = [name for name in table.cells.columns if name not in (id, "", *ignore)]
    if id != "" and "" in table.cells.columns:
        _log.warning("%s has a column with no name, which is not used.", table.name)
    columns = {name: declared[name] if name in declared else table.values(name) for name in names}
    return pd.DataFrame(columns, table.cells.index)


def _weights(table: Table, name: str) -> np.ndarray:
    typed = table.column(name, "--weight")
    weights = pd.to_numeric(table.values(name), errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise ValueError(
            f"{table.place(bad[0])}: the weight {typed.iloc[bad[0]]!r} must be a finite number "
            "and not negative."
        )
    return weights

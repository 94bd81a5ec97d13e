"""A graph from an edge list and a node table that use ids of their own."""

import logging
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.graph.construct import Combine
from wgnn_jax.graph.ids import NodeIds, remember_ids
from wgnn_jax.io.edge_lists import EdgeFlags, EdgeList, read_edge_list
from wgnn_jax.io.reading import Expected, Reading, Source
from wgnn_jax.io.roles import choose_id, id_candidates
from wgnn_jax.io.spelling import canonical_ids
from wgnn_jax.io.tables import Table, read_table
from wgnn_jax.io.values import attributes

_log = logging.getLogger("wgnn_jax")


class Linked(NamedTuple):
    graph: jraph.GraphsTuple
    ids: pd.Index  # the node table's, then those that only the edges name; named as their column
    edges: EdgeList


def read_graph(
    edges: Source,
    nodes: Source,
    *,
    id: str | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    directed: bool = False,
    combine: Combine | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numerical: Sequence[str] = (),
    missing: Sequence[object] = (),
    not_missing: Sequence[object] = (),
    decimal: str | None = None,
    day_first: bool | None = None,
    ignore_case: bool | None = None,
    skip: int | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    edges_skip: int | None = None,
    edges_header: bool | None = None,
    edges_sheet: str | None = None,
) -> tuple[jraph.GraphsTuple, pd.DataFrame, pd.Index]:
    """Read a graph from an edge list and a node table that name the nodes by ids of their own.

    Args:
        edges: A path or a DataFrame with a row for each edge. docs/files.md lists the formats.
        nodes: A path or a DataFrame with a row for each node. Ids in files are kept as text.
        id: The node table's id column; by default the one whose ids the edges use.
        source: The column of the edges' sources; by default found by its name and contents.
        target: The same for their targets.
        weight: The edge list's weight column. Without it, all edges weigh the same.
        directed: Whether each edge runs only from its source to its target.
        combine: `"sum"`, `"mean"`, `"max"` or `"min"`, for an edge listed with different weights.
        ignore: Columns of the node table to leave out.
        categorical: Columns to read as categories, whatever they look like.
        numerical: Columns to read as numbers, whatever they look like.
        missing: More ways in which the node table writes a hole, such as -200.
        not_missing: Values that only look like holes, such as "NA" or -999. This and the
            arguments below are found from the files, and are needed only if an error asks for one.
        decimal: The decimal mark, "." or ",".
        day_first: Whether 01/02/2024 is the first of February.
        ignore_case: Whether texts that differ only in case are one id or category.
        skip: The number of lines above the node table.
        header: Whether the node table has a header.
        sheet: The sheet of a workbook that holds the node table.
        edges_skip: As `skip`, for the edge list.
        edges_header: As `header`, for the edge list.
        edges_sheet: As `sheet`, for the edge list.

    Returns:
        `graph, x, ids`, with the nodes in one order: those of the node table, then those that
        only the edges name, whose attributes are all missing. `x` is a DataFrame indexed by `ids`.
        It holds every column but the id, row numbers and those in `ignore`, so a label column is
        among them.

    Raises:
        ValueError: If a file is malformed or could be read in two ways, a named column is absent,
            an id is empty or repeated, the two tables share no id, or a weight is negative or
            conflicts with another.
        OSError: If a file can't be opened.

    Example:
        >>> import pandas as pd, wgnn_jax as wg
        >>> edges = pd.DataFrame({"source": ["ann", "bo"], "target": ["bo", "cy"]})
        >>> nodes = pd.DataFrame({"id": ["ann", "bo", "cy"], "age": [31, None, 45]})
        >>> graph, x, ids = wg.read_graph(edges, nodes, directed=True)
        >>> ids[graph.senders].tolist(), ids[graph.receivers].tolist()
        (['ann', 'bo'], ['bo', 'cy'])
        >>> x["age"].tolist()
        [31.0, nan, 45.0]
    """
    reading = Reading(
        header=header,
        skip=skip,
        sheet=sheet,
        missing=_as_list(missing),
        not_missing=_as_list(not_missing),
        decimal=decimal,
        day_first=day_first,
        ignore_case=ignore_case,
    )
    kinds = [_as_list(names) for names in (ignore, categorical, numerical)]
    named = [name for names in kinds for name in names]
    table = read_table(nodes, "node", reading, Expected(names=[id, *named]))
    flags = EdgeFlags(
        source, target, weight, directed, combine, edges_header, edges_skip, edges_sheet
    )
    graph, ids, _ = link_nodes(table, id, edges, flags, named)
    return graph, on_nodes(attributes(table, *kinds), ids), ids


def on_nodes(rows: pd.DataFrame | pd.Series, ids: pd.Index) -> pd.DataFrame | pd.Series:
    """The node table's rows, then one of holes for each node that only the edges name."""
    return rows.reset_index(drop=True).reindex(range(len(ids))).set_axis(ids)


def link_nodes(
    table: Table, id: Hashable, source: Source, flags: EdgeFlags, others: Sequence[Hashable] = ()
) -> Linked:
    """The graph over a node table's rows. Unless `id` says so, none of `others` holds the ids."""
    if not len(table):
        raise ValueError(f"{table.name} has a header but no nodes.")
    if id is None:
        names = id_candidates(table, list(map(table.lookup, others))) or table.contents.names[:1]
    else:
        names = [table.find(id, "--id")]
    candidates = {name: canonical_ids(table.columns[name]) for name in names}
    edges = read_edge_list(source, flags, table.reading, set().union(*candidates.values()))
    id = choose_id(table, candidates, edges.some_ids()) if len(names) > 1 else names[0]
    table.roles[id] = "id"

    codes, known = table.ids(id)
    if len(known) < len(table):
        row = int(pd.Index(codes).duplicated().argmax())
        raise ValueError(f"{table.place(row)}: the id {table.cell(id, row)!r} is there twice.")
    graph, ids = edges.graph_over(known.rename(id), table.name, "attributes")
    if (
        "header" in table.contents.facts
        and table.reading.header is None
        and id in ids[len(known) :]
    ):
        raise ValueError(f"{table.name} may have no header: {id!r} is a node. Pass --no-header.")
    linked = np.bincount(np.concatenate([graph.senders, graph.receivers]), minlength=len(ids))
    if (edgeless := ids[linked == 0]).size:
        _log.warning("Nodes with no edge: %d, such as %r.", len(edgeless), edgeless.tolist()[0])
    remember_ids(graph, NodeIds(ids.tolist(), chosen=True))
    return Linked(graph, ids, edges)


def _as_list(names: Sequence[Hashable]) -> list[Hashable]:
    """A caller may also pass one name or value by itself."""
    return list(names) if pd.api.types.is_list_like(names) else [names]

"""Joining a graph's nodes to the rows of a table, by id wherever both have ids."""

import re
from collections.abc import Hashable, Sequence

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.columns.frames import to_pandas
from wgnn_jax.columns.kinds import is_id_name
from wgnn_jax.columns.rows import Rows, holds_ids, index_of
from wgnn_jax.graph.construct import GraphLike, as_graph, count_nodes, renumbered
from wgnn_jax.graph.ids import NodeIds, are_positions, find, node_ids, warn_of_other_reading
from wgnn_jax.graph.segments import Graph, ShardedGraph

_NODE_NAME = re.compile(r"node|vertex", re.IGNORECASE)


def join_graph(graph: GraphLike | ShardedGraph, x: object, name: str = "x") -> tuple[Graph, Rows]:
    """The checked graph, in which node i is row i of `x`, and those rows.

    A row whose id the graph lacks becomes a node with no edges.
    """
    graph = graph if isinstance(graph, ShardedGraph) else as_graph(graph)
    nodes, index = node_ids(graph), index_of(x)
    rows = Rows(name, count_nodes(graph), None) if index is None else Rows.of(name, x)
    if nodes is None:
        if index is not None and _is_shuffled(index):
            warn_of_other_reading(
                f"Row i of {name} is taken for the graph's node i, though its index has the same "
                f"numbers in another order. If those are the nodes, pass {name}.sort_index(). If "
                "they are not, reset the indexes with reset_index(drop=True)."
            )
        return graph, rows
    table = to_pandas(x)
    ids = _row_ids(name, table, nodes) if isinstance(table, pd.DataFrame) else None
    if ids is None:
        nodes.warn_if_unsorted(f"the rows of {name}", "graph")
        ids = pd.Index(nodes.names, tupleize_cols=False)
        return graph, rows.with_ids("the graph", ids, assumed=not nodes.chosen)
    graph = _in_order(graph, nodes.names, ids.tolist(), name)
    if ids is table.index:
        return graph, Rows(name, len(ids), ids, are_ids=True, confirmed=True)
    rows = rows.with_ids(name, ids)
    rows.id_column = ids.name
    return graph, rows


def _is_shuffled(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and not index.is_monotonic_increasing and are_positions(index)


def _row_ids(name: str, table: pd.DataFrame, nodes: NodeIds) -> pd.Index | None:
    """The id by which the graph knows each row, or None if the rows are in the nodes' order."""
    index, names = table.index, nodes.names
    covered = _has_all(index, names)
    if covered and index.name is not None:
        return index
    found = [index] if covered and holds_ids(index) else []
    found += [] if nodes.chosen else _id_columns(table, names)
    for ids in found:
        if not ids.equals(found[0]):
            raise ValueError(
                f"Column {ids.name!r} of {name} holds the graph's nodes, and so does its index or "
                f"another column, in another order. Say which with {name}.set_index, or drop one."
            )
    if found:
        return found[0]
    if len(index) == len(names) and (nodes.chosen or not (covered or _tries_to_name(index, names))):
        return None
    if holds_ids(index):
        return index  # `_in_order` names the id that is wrong.
    # Node 0 must be there, since nodes that count from 1 also fit if the last one has no edge.
    if covered and not nodes.chosen and find([0], names)[0] >= 0:
        if len(index) == len(names):
            nodes.warn_if_unsorted(f"the rows of {name}", "graph", by_id=True)
        return index
    raise ValueError(
        f"The graph has {len(names):,} nodes with ids, such as {list(names[:3])}, and nothing says "
        f"which of the {len(index):,} rows of {name} is whose. Index {name} by those ids, or pass "
        "as_graph(graph, ids=...) with the id of each row."
    )


def _tries_to_name(index: pd.Index, names: Sequence[Hashable]) -> bool:
    """Whether an index that lacks some of the nodes was still meant to hold their ids.

    It was not if the nodes are only numbered, or if it is left over from picking a table's rows.
    """
    if not holds_ids(index) or are_positions(names):
        return False
    left_over = index.name is None and index.dtype.kind in "iu"
    return not left_over or bool((find(names, index.tolist()) >= 0).any())


def _id_columns(table: pd.DataFrame, names: Sequence[Hashable]) -> list[pd.Index]:
    """The columns that hold every node once. As any ranks hold 0, 1, 2..., those need a name."""
    needs_name = are_positions(names)
    columns = (
        pd.Index(cells)
        for name, cells in table.items()
        if not needs_name or is_id_name(name) or _NODE_NAME.fullmatch(str(name))
        if not (cells.dtype.kind == "f" and (cells.round() != cells).any())
    )
    return [ids for ids in columns if _has_all(ids, names)]


def _has_all(ids: pd.Index, names: Sequence[Hashable]) -> bool:
    hashable = ids.dtype != object or all(map(pd.api.types.is_hashable, ids))
    return hashable and ids.is_unique and bool((find(names, ids.tolist()) >= 0).all())


def _in_order(graph: Graph, names: Sequence[Hashable], ids: list[Hashable], name: str) -> Graph:
    if np.array_equal(find(names, ids), np.arange(len(ids))):
        return graph
    if isinstance(graph, jraph.GraphsTuple):
        return renumbered(graph, ids, f"the index of {name}")
    raise ValueError(
        f"The graph was sharded with other nodes than the rows of {name}, or in another order. "
        f"Shard as_graph(graph, ids={name}.index) instead."
    )

"""A graph from an edge list and a node table that use ids of their own."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.graph.construct import Combine, WeightConflictError, make_graph
from wgnn_jax.io.cells import look_numerical
from wgnn_jax.io.tables import Reading, Table, read_table

_log = logging.getLogger("wgnn_jax")


@dataclasses.dataclass(frozen=True)
class EdgeFlags:
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    directed: bool = False
    combine: Combine | None = None
    edges_header: bool | None = None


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
    numerical: Sequence[str] = (),
    missing: Sequence[Any] = (),
    decimal: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    edges_header: bool | None = None,
) -> tuple[jraph.GraphsTuple, pd.DataFrame, pd.Index]:
    """`graph, x, ids`, in one order: the node table's, then nodes that only the edges name.

    `x` holds every column but the id and those in `ignore`; a label column is among them.

    Args:
        edges, nodes: Paths, or DataFrames. Ids in files are text, kept as typed.
        id: The node table's id column; by default the one named "id", or else the first.
        source, target: The edge list's columns; by default those so named, or else the first two.
        weight: The edge list's weight column. Without it, all edges weigh the same.
        directed, combine: As for `make_graph`.
        categorical, numerical: Columns to read as such, whatever they look like.
        missing: More ways in which the node table writes a hole, such as -200.
        decimal, skip, header, edges_header: Needed only where an error asks for one: the decimal
            mark, the lines above the node table, and whether each file has a header.
    """
    table = read_table(nodes, "node", Reading(header, _listed(missing), decimal, skip))
    flags = EdgeFlags(source, target, weight, directed, combine, edges_header)
    id, graph, index = link_nodes(table, id, edges, flags)
    x = table.typed([id, *_listed(ignore)], _listed(categorical), _listed(numerical))
    return graph, on_nodes(x, index), index


def on_nodes(rows: Any, ids: pd.Index) -> Any:
    """The node table's rows, then one of holes for each node that only the edges name."""
    return rows.reset_index(drop=True).reindex(range(len(ids))).set_axis(ids)


def link_nodes(
    table: Table, id: Any, edges: Any, flags: EdgeFlags
) -> tuple[Any, jraph.GraphsTuple, pd.Index]:
    """The id column, the graph, and its nodes' ids: the table's, then those only the edges name."""
    id = (table.named("id") or table.cells.columns[0]) if id is None else id
    ids = table.ids(id, "--id")
    if ids.empty:
        raise ValueError(f"{table.name} has a header but no nodes.")
    if (repeated := np.flatnonzero(ids.duplicated())).size:
        row = repeated[0]
        raise ValueError(f"{table.place(row)}: the id {ids.iloc[row]!r} is there twice.")
    known = pd.Index(ids.to_numpy(object) if table.grid else ids, name=id)
    graph, index = read_edges(edges, known, table.name, flags, table.reading.decimal, "attributes")
    if table.grid and id in index[len(known) :] and table.reading.header is None:
        raise ValueError(f"{table.name} may have no header: {id!r} is a node. Pass --no-header.")
    linked = np.bincount(np.concatenate([graph.senders, graph.receivers]), minlength=len(index))
    if (edgeless := index[linked == 0]).size:
        _log.warning("Nodes with no edge: %d, such as %r.", len(edgeless), edgeless.tolist()[0])
    return id, graph, index


def read_edges(
    edges: Any, ids: pd.Index, owner: str, flags: EdgeFlags, decimal: str | None, lacking: str
) -> tuple[jraph.GraphsTuple, pd.Index]:
    """The graph over `ids`, which come from the file `owner`, and over any more that it names."""

    def is_header(cells: pd.DataFrame) -> bool:
        first, rest = cells.iloc[0].tolist()[:2], cells.iloc[1:, :2].items()
        known = [as_text(ids), *(column for _, column in rest)]
        return not (any(x.isin(first).any() for x in known) or look_numerical(first).all())

    table = read_table(edges, "edge", Reading(flags.edges_header, (), decimal), is_header, True)
    source, target = _endpoint_columns(table, flags.source, flags.target)
    sides = [
        pd.factorize(table.ids(*named)) for named in ((source, "--source"), (target, "--target"))
    ]
    ends = [pd.Index(np.asarray(names)) for _, names in sides]
    if any(names.dtype.kind != ids.dtype.kind or names.dtype == object for names in ends):
        ids, *ends = map(as_text, (ids, *ends))  # Such as a DataFrame's integers beside text.
    named = ends[0].append(ends[1]).unique()
    extra = named[ids.get_indexer(named) < 0]  # isin loops over text in Python.
    if len(extra) == len(named) > 0:
        raise ValueError(
            f"{table.name} and {owner} share no id: the edges have ids such as "
            f"{named.tolist()[0]!r}, and the nodes such as {ids.tolist()[0]!r}. Name the right "
            "columns with --id, --source and --target."
        )
    if len(extra):  # They may be mistyped ids.
        what = f"Nodes that are only in {table.name}, and so have no {lacking}"
        _log.warning("%s: %d, such as %r.", what, len(extra), extra.tolist()[0])
        ids = ids.append(extra).rename(ids.name)
    if unused := [c for c in table.cells.columns if c not in (source, target, flags.weight, "")]:
        advice = "" if flags.weight else f"; pass --weight {unused[0]} to weigh the edges by it"
        _log.warning("Column %r of %s is not used%s.", unused[0], table.name, advice)
    senders, receivers = (
        ids.get_indexer(e)[codes] for e, (codes, _) in zip(ends, sides, strict=True)
    )
    weights = None if flags.weight is None else _weights(table, flags.weight)
    try:
        options = None, weights, flags.directed
        return make_graph(senders, receivers, len(ids), *options, combine=flags.combine), ids
    except WeightConflictError as error:
        row = error.position
        raise ValueError(
            f"{table.place(row)}: the edge between {ids[senders[row]]!r} and "
            f"{ids[receivers[row]]!r} is also listed with another weight. Pass --combine sum, "
            "mean, max or min, or --directed if the two go in opposite directions."
        ) from error


def as_text(ids: pd.Index) -> pd.Index:
    values = ids.to_series().convert_dtypes() if ids.dtype.kind == "f" else ids
    return pd.Index(list(map(str, values.tolist())), object, name=ids.name)


def _listed(names: Any) -> list[Any]:
    return list(names) if pd.api.types.is_list_like(names) else [names]


def _endpoint_columns(table: Table, source: Any, target: Any) -> tuple[Any, Any]:
    source = table.named("source") if source is None else source
    target = table.named("target") if target is None else target
    # A column with no name is the row numbers that pandas and R write.
    others = [c for c in table.cells.columns if c not in (source, target, "")]
    if len(others) < (source is None) + (target is None):
        raise ValueError(f"{table.name} needs two columns: each edge's source and its target.")
    source = others.pop(0) if source is None else source
    return source, others[0] if target is None else target


def _weights(table: Table, name: str) -> np.ndarray:
    weights = table.numbers(name, "--weight").to_numpy()
    if (bad := np.flatnonzero(~(weights >= 0))).size:
        raise ValueError(
            f"{table.place(bad[0])}: the weight {table.cells[name].iloc[bad[0]]!r} must be a "
            "finite number and not negative."
        )
    return weights

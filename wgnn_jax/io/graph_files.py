"""A graph from an edge list and a node table that use ids of their own."""

import dataclasses
import logging
from collections.abc import Hashable, Sequence

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.graph.construct import Combine, WeightConflictError, make_graph
from wgnn_jax.io.cells import look_numerical
from wgnn_jax.io.tables import Reading, Source, Table, read_table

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
    decimal: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    edges_header: bool | None = None,
) -> tuple[jraph.GraphsTuple, pd.DataFrame, pd.Index]:
    """Read a graph from an edge list and a node table that name the nodes by ids of their own.

    Args:
        edges: A path or a DataFrame with a row for each edge. docs/files.md lists the formats.
        nodes: A path or a DataFrame with a row for each node. Ids in files are kept as text.
        id: The node table's id column; by default the one named "id", or else the first.
        source: The column of the edges' sources; by default "source", or else the first.
        target: The column of the edges' targets; by default "target", or else the next.
        weight: The edge list's weight column. Without it, all edges weigh the same.
        directed: Whether each edge runs only from its source to its target.
        combine: `"sum"`, `"mean"`, `"max"` or `"min"`, for an edge listed with different weights.
        ignore: Columns of the node table to leave out.
        categorical: Columns to read as categories, whatever they look like.
        numerical: Columns to read as numbers, whatever they look like.
        missing: More ways in which the node table writes a hole, such as -200.
        decimal: The decimal mark, "." or ",". This and the next three are found from the files,
            and are needed only if an error asks for one.
        skip: The number of lines above the node table.
        header: Whether the node table has a header.
        edges_header: Whether the edge list has a header.

    Returns:
        `graph, x, ids`, with the nodes in one order: those of the node table, then those that
        only the edges name, whose attributes are all missing. `x` is a DataFrame indexed by `ids`.
        It holds every column but the id and those in `ignore`, so a label column is among them.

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
    table = read_table(nodes, "node", Reading(header, _listed(missing), decimal, skip))
    flags = EdgeFlags(source, target, weight, directed, combine, edges_header)
    id_column, graph, index = link_nodes(table, id, edges, flags)
    x = table.typed([id_column, *_listed(ignore)], _listed(categorical), _listed(numerical))
    return graph, on_nodes(x, index), index


def on_nodes(rows: pd.DataFrame | pd.Series, ids: pd.Index) -> pd.DataFrame | pd.Series:
    """The node table's rows, then one of holes for each node that only the edges name."""
    return rows.reset_index(drop=True).reindex(range(len(ids))).set_axis(ids)


def link_nodes(
    table: Table, id: Hashable, edges: Source, flags: EdgeFlags
) -> tuple[Hashable, jraph.GraphsTuple, pd.Index]:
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
    edges: Source, ids: pd.Index, owner: str, flags: EdgeFlags, decimal: str | None, lacking: str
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


def _listed(names: Sequence[Hashable]) -> list[Hashable]:
    """A caller may also pass one name or value by itself."""
    return list(names) if pd.api.types.is_list_like(names) else [names]


def _endpoint_columns(
    table: Table, source: Hashable, target: Hashable
) -> tuple[Hashable, Hashable]:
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

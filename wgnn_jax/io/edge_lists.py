"""An edge list, and its graph over the ids of another table."""

import dataclasses
import logging
from collections.abc import Collection

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.graph.construct import Combine, WeightConflictError, make_graph
from wgnn_jax.io.holes import holes_among_ids
from wgnn_jax.io.reading import SAMPLED_ROWS, Expected, Reading, Source
from wgnn_jax.io.roles import choose_ends, is_row_number
from wgnn_jax.io.spelling import as_text, canonical, caseless, find
from wgnn_jax.io.tables import Ids, Table, read_table
from wgnn_jax.io.values import numbers

_log = logging.getLogger("wgnn_jax")


@dataclasses.dataclass(frozen=True)
class EdgeFlags:
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    directed: bool = False
    combine: Combine | None = None
    edges_header: bool | None = None
    edges_skip: int | None = None
    edges_sheet: str | None = None


@dataclasses.dataclass(frozen=True)
class EdgeList:
    table: Table
    ends: list[Ids]  # the sources, then the targets
    weights: np.ndarray | None
    directed: bool
    combine: Combine | None

    def some_ids(self) -> set[str]:
        """From the whole length of the list, in their canonical spelling."""
        some = (ids[:: 1 + len(ids) // SAMPLED_ROWS] for _, ids in self.ends)
        return {canonical(str(id)) for ids in some for id in ids.tolist()}

    def graph_over(
        self, ids: pd.Index, owner: str, lacking: str
    ) -> tuple[jraph.GraphsTuple, pd.Index]:
        """The graph over `ids`, which are those of `owner`, and any more that the list names."""
        ends = [distinct for _, distinct in self.ends]
        if any(names.dtype.kind != ids.dtype.kind or names.dtype.kind == "O" for names in ends):
            ids, *ends = map(as_text, (ids, *ends))  # Such as a DataFrame's integers beside text.
        named = ends[0].append(ends[1]).unique()
        places = self._places(named, ids, owner)
        if (absent := places < 0).any():
            # The same new id may be spelt in two ways, as 12 and 12.0.
            codes, _ = pd.factorize(as_text(named[absent]).map(canonical))
            extra = named[absent][np.unique(codes, return_index=True)[1]]
            what = f"Nodes that are only in {self.table.name}, and so have no {lacking}"
            _log.warning("%s: %d, such as %r.", what, len(extra), extra.tolist()[0])
            places[absent], ids = len(ids) + codes, ids.append(extra).rename(ids.name)
        senders, receivers = (
            places[named.get_indexer(names)][codes]
            for names, (codes, _) in zip(ends, self.ends, strict=True)
        )
        try:
            options = None, self.weights, self.directed
            return make_graph(senders, receivers, len(ids), *options, combine=self.combine), ids
        except WeightConflictError as error:
            row = error.position
            raise ValueError(
                f"{self.table.place(row)}: the edge between {ids[senders[row]]!r} and "
                f"{ids[receivers[row]]!r} is also listed with another weight. Pass --combine sum, "
                "mean, max or min, or --directed if the two go in opposite directions."
            ) from error

    def _places(self, named: pd.Index, ids: pd.Index, owner: str) -> np.ndarray:
        """Where each id that the edges name is among `ids`, or -1 for a new one."""
        file, reading = self.table.name, self.table.reading
        if ids.dtype != object:
            places = ids.get_indexer(named)
        elif (absent := np.flatnonzero((places := find(named, ids)) < 0)).size:
            strangers = named[absent]
            by_case = find(strangers, ids, caseless)
            if reading.ignore_case:
                places[absent] = by_case
            elif reading.ignore_case is None and (by_case >= 0).any():
                raise ValueError(
                    f"{file} has the id {strangers[by_case.argmax()]!r}, and {owner} has "
                    f"{ids[by_case.max()]!r}. Pass --ignore-case if they are one node, or "
                    "--keep-case if they are two."
                )
            # A spreadsheet drops the zeros in front of a number.
            unpadded = find(strangers, ids, lambda id: id.lstrip("0") if id.isdigit() else id)
            if (lost := (unpadded >= 0) & ~np.isin(unpadded, places)).any():
                raise ValueError(
                    f"{file} has the id {strangers[lost.argmax()]!r}, and {owner} has "
                    f"{ids[unpadded[lost.argmax()]]!r}, which has no edge. Save the ids as text, "
                    "with the same zeros in both files."
                )
            refuse_holes_as_ids(self.table, strangers, ids)
        if len(named) and (places < 0).all():
            raise ValueError(
                f"{file} and {owner} share no id: the edges have ids such as "
                f"{named.tolist()[0]!r}, and the nodes such as {ids.tolist()[0]!r}. Name the right "
                "columns with --id, --source and --target."
            )
        return places


def read_edge_list(
    source: Source, flags: EdgeFlags, others: Reading, ids: Collection[str]
) -> EdgeList:
    """`others` says how the job's other files are read, and `ids` are those that they hold."""
    reading = dataclasses.replace(
        others,
        header=flags.edges_header,
        skip=flags.edges_skip,
        sheet=flags.edges_sheet,
        missing=(),
        prefix="edges-",
    )
    named = {"source": flags.source, "target": flags.target, "weight": flags.weight}
    table = read_table(
        source, "edge", reading, Expected(names=named.values(), ids=ids, is_list=True)
    )
    given = {role: table.find(x, f"--{role}") for role, x in named.items() if x is not None}
    ends = choose_ends(table, given, ids)
    table.roles |= dict(zip(ends, ("source", "target"), strict=True))
    weights = None
    if "weight" in given:
        table.roles[given["weight"]] = "weight"
        weights = numbers(table, given["weight"]).to_numpy()
        if (bad := np.flatnonzero(~(weights >= 0))).size:
            raise ValueError(
                f"{table.place(bad[0])}: the weight {table.cell(given['weight'], bad[0])!r} must "
                "be a finite number and not negative."
            )
    if unused := [x for x in table.columns if x not in table.roles and not is_row_number(table, x)]:
        advice = "" if flags.weight else f"; pass --weight {unused[0]} to weigh the edges by it"
        _log.warning("Column %r of %s is not used%s.", unused[0], table.name, advice)
    if table.contents.directed and not flags.directed:
        _log.warning("%s has directed edges; pass --directed to keep their directions.", table.name)
    directed = flags.directed and table.contents.directed is not False
    return EdgeList(table, [table.ids(name) for name in ends], weights, directed, flags.combine)


def refuse_holes_as_ids(table: Table, ids: pd.Index, others: pd.Index) -> None:
    """Stop if one of `ids`, which no node table vouches for, is how a program writes a hole."""
    for id in holes_among_ids(ids, others):
        if id not in map(str, table.reading.not_missing):
            raise ValueError(
                f"{table.name} has the id {id!r}, which looks like a hole. Remove its rows; or if "
                f"it is an id, pass --not-missing {id}."
            )

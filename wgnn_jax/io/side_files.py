"""A table of the users' attributes, or of the items', joined to the ratings by id."""

import dataclasses
import logging
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.tokens import holds_tokens
from wgnn_jax.io.names import closeness
from wgnn_jax.io.reading import Expected, Reading, Source, sample_of
from wgnn_jax.io.roles import id_candidates, is_row_number
from wgnn_jax.io.spelling import as_text, canonical_ids, caseless, find
from wgnn_jax.io.tables import Table, listed, read_table
from wgnn_jax.io.values import attributes, token_lists

# A column is one of lists if this share of its cells has a separator that prose does not use.
_LISTS_SHARE = 0.1

_log = logging.getLogger("wgnn_jax")


def read_side_table(path: Source, ids: pd.Index, named: Sequence[str], others: Reading) -> Table:
    """`ids` are the ratings', and `named` the columns that flags name on either side."""
    # These three describe the ratings' own file.
    reading = dataclasses.replace(others, header=None, skip=None, sheet=None)
    expected = Expected(names=[ids.name, *named], ids=canonical_ids(ids.to_series()))
    table = read_table(path, "attribute", reading, expected)
    if not len(table):
        raise ValueError(f"{table.name} has a header but no rows.")
    return table


def join_side(
    table: Table, side: str, ids: pd.Index, kinds: Mapping[str, Sequence[str]]
) -> tuple[pd.DataFrame, pd.Index]:
    """The attributes, indexed by position; and `ids`, with those that only this table names.

    `kinds` has the columns that each of `--ignore`, `--categorical`, `--numerical` and `--tokens`
    names. Those that this table lacks are the other table's.
    """
    table.roles[column := _id_column(table, side, ids)] = "id"
    codes, own = table.ids(column)
    if len(own) < len(table):
        row = int(pd.Index(codes).duplicated().argmax())
        raise ValueError(f"{table.place(row)}: the id {table.cell(column, row)!r} is there twice.")
    places = _places(table, own := as_text(own), ids)
    extra = own[places < 0].sort_values()  # So that the order of the rows changes nothing.
    places[places < 0] = len(ids) + extra.get_indexer(own[places < 0])

    here = {kind: [x for x in map(table.lookup, kinds[kind]) if x is not None] for kind in kinds}
    declared = [name for names in here.values() for name in names]
    found = [x for x in table.columns if x not in (column, *declared) and _holds_lists(table, x)]
    lists = {name: token_lists(table, name) for name in (*here["tokens"], *found)}
    frame = attributes(table, here["ignore"], here["categorical"], here["numerical"])
    frame = frame.reset_index(drop=True)
    plain = [name for name, cells in frame.items() if not holds_tokens(cells)]
    for unused in [x for x in ColumnEncoder.fit(frame[plain]).columns if not x.width]:
        table.roles[unused.name] = "ignored"
        _log.warning("Column %r of %s is not used: %s.", unused.name, table.name, unused.note)
    frame = pd.concat([frame, pd.DataFrame(lists, frame.index)], axis=1)
    if "attribute" not in table.roles.values():
        raise ValueError(f"{table.name} has no column of attributes beside its ids.")
    positions = pd.Index(places, name="position")
    return frame.set_axis(positions).sort_index(), ids.append(extra).rename(ids.name)


def _id_column(table: Table, side: str, ids: pd.Index) -> Hashable:
    """The column that is called as in the ratings; or else the one that holds their ids."""
    if (named := table.lookup(ids.name)) is not None:
        return named
    known = canonical_ids(ids.to_series())
    names = id_candidates(table, ()) or table.contents.names[:1]
    shared = {name: len(known & canonical_ids(table.columns[name])) for name in names}
    best = [name for name in names if 2 * shared[name] >= max(shared.values())]
    for telling in (lambda x: closeness(x, side), lambda x: not is_row_number(table, x)):
        best = list(filter(telling, best)) or best
    if len(best) > 1 and shared[best[0]]:
        raise ValueError(
            f"In {table.name}, several columns could hold the {side}s: {listed(best)}. Give the "
            f"right one the name that it has in the ratings, {ids.name!r}."
        )
    return best[0]


def _places(table: Table, own: pd.Index, ids: pd.Index) -> np.ndarray:
    """Where each of the table's `own` ids is among `ids`, or -1 for a new one."""
    places, ignore_case = find(own, ids), table.reading.ignore_case
    absent, free = np.flatnonzero(places < 0), np.setdiff1d(np.arange(len(ids)), places)
    by_case = find(own[absent], ids[free], caseless)
    if ignore_case:
        places[absent] = np.append(free, -1)[by_case]
    elif ignore_case is None and (by_case >= 0).any():
        raise ValueError(
            f"{table.name} has the id {own[absent[by_case.argmax()]]!r}, and the ratings have "
            f"{ids[free[by_case.max()]]!r}. Pass --ignore-case if they are one, or --keep-case."
        )
    # A spreadsheet drops the zeros in front of a number.
    unpadded = find(own[absent], ids[free], lambda id: id.lstrip("0") if id.isdigit() else id)
    if (unpadded >= 0).any():
        raise ValueError(
            f"{table.name} has the id {own[absent[unpadded.argmax()]]!r}, and the ratings have "
            f"{ids[free[unpadded.max()]]!r}. Save the ids as text, with the same zeros in both."
        )
    if (places < 0).all():
        raise ValueError(
            f"{table.name} and the ratings share no id: it has ids such as {own[0]!r}, and they "
            f"have {ids[0]!r}. Give its column of ids the name {ids.name!r}."
        )
    return places


def _holds_lists(table: Table, name: Hashable) -> bool:
    """Whether many cells are like `Action|Comedy`."""
    cells = sample_of(table.columns[name])
    return sum("|" in cell or ";" in cell for cell in cells) > _LISTS_SHARE * len(cells)

"""Ratings and pairs from files with ids of their own."""

import dataclasses
import logging
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from wgnn_jax.io.edge_lists import refuse_holes_as_ids
from wgnn_jax.io.reading import Expected, Reading, Source
from wgnn_jax.io.roles import choose_rating_roles
from wgnn_jax.io.spelling import as_text, canonical_ids
from wgnn_jax.io.tables import Table, read_table
from wgnn_jax.io.values import numbers, refuse_stand_in

_SIDES = ("user", "item")

_log = logging.getLogger("wgnn_jax")


class Pairs(NamedTuple):
    """For the users and then the items: each row's position among the distinct ids, and those."""

    positions: list[np.ndarray]
    ids: list[pd.Index]  # named after their columns


@dataclasses.dataclass(frozen=True)
class RatingColumns:
    """None is to be found by the columns' names and contents."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None


def read_ratings_file(
    path: Source, columns: RatingColumns, reading: Reading
) -> tuple[Table, Pairs, np.ndarray]:
    """The rows that have a rating. One that is a hole says nothing, so its row is left out."""
    named = dataclasses.asdict(columns)
    table = read_table(path, "ratings", reading, Expected(names=named.values(), is_list=True))
    if not len(table):
        raise ValueError(f"{table.name} has a header but no ratings.")
    given = {role: name and table.find(name, f"--{role}") for role, name in named.items()}
    *sides, rating = choose_rating_roles(table, given)
    table.roles[rating] = "rating"
    ratings = numbers(table, rating, ". Write a plain number, or pass --missing with it").to_numpy()
    refuse_stand_in(table, rating, ratings)
    if not (rated := ~np.isnan(ratings)).any():
        raise ValueError(f"Column {rating!r} of {table.name} holds no rating.")
    if not rated.all():
        count, first = np.sum(~rated), table.place(int(rated.argmin()))
        _log.warning("Rows that have no rating, and are left out: %d, such as %s.", count, first)
    pairs = _pairs(table, sides, rated)
    for side in pairs.ids:
        refuse_holes_as_ids(table, side, side)
    return table, pairs, ratings[rated]


def read_pairs_file(path: Source, known: list[pd.Index]) -> tuple[Table, Pairs]:
    """`known` has the ratings' users and items, and the names of their columns."""
    ids = [canonical_ids(side.to_series()) for side in known]
    expected = Expected(names=[side.name for side in known], ids=ids[0] | ids[1], is_list=True)
    table = read_table(path, "pairs", None, expected)
    given = {role: table.lookup(side.name) for role, side in zip(_SIDES, known, strict=True)}
    sides = choose_rating_roles(table, given)
    if None in given.values():  # Columns in the other order show by their ids.
        found = [canonical_ids(table.columns[name]) for name in sides]
        if len(found[0] & ids[1]) + len(found[1] & ids[0]) > 2 * sum(
            len(ours & theirs) for ours, theirs in zip(found, ids, strict=True)
        ):
            sides.reverse()
    return table, _pairs(table, sides)


def _pairs(table: Table, names: list[Hashable], rows: np.ndarray | slice = slice(None)) -> Pairs:
    """Ids are sorted, so that the order of the rows changes nothing."""
    pairs = Pairs([], [])
    for name, role in zip(names, _SIDES, strict=True):
        table.roles[name] = role
        codes, ids = table.ids(name)
        codes, used = pd.factorize(codes[rows])
        ids = as_text(ids[used].rename(role if str(name).isdigit() else name))
        pairs.ids.append(ids.sort_values())
        pairs.positions.append(pairs.ids[-1].get_indexer(ids)[codes])
    return pairs

"""Ratings and pairs from files with ids of their own."""

import dataclasses
import logging
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wgnn_jax.io.edge_lists import refuse_holes_as_ids
from wgnn_jax.io.numbers import as_floats
from wgnn_jax.io.reading import Expected, Reading, Source
from wgnn_jax.io.roles import choose_rating_roles
from wgnn_jax.io.spelling import as_text, canonical_ids
from wgnn_jax.io.tables import Table, listed, read_table
from wgnn_jax.io.values import numbers, refuse_stand_in
from wgnn_jax.ratings.feedback import is_far_off, kind_of, usual_range
from wgnn_jax.ratings.layout import SIDES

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
    fitted: Sequence[pd.Index] = ()  # a model's users and items, named after their columns


def read_ratings_file(
    path: Source,
    columns: RatingColumns,
    reading: Reading,
    feedback: str | None = None,
    scale: tuple[float, float] | None = None,
) -> tuple[Table, Pairs, np.ndarray | None]:
    """The rows that have a rating. One that is a hole says nothing, so its row is left out.

    The ratings are None if there is no column of them, or if the `feedback` is said to be clicks.
    `scale` is that of a fitted model, if they are for one.
    """
    named = {"user": columns.user, "item": columns.item, "rating": columns.rating}
    if feedback == "clicks":
        del named["rating"]
    names = [*named.values(), *(side.name for side in columns.fitted)]
    ids = set().union(*(canonical_ids(side.to_series()) for side in columns.fitted))
    table = read_table(path, "ratings", reading, Expected(names=names, ids=ids, is_list=True))
    if not len(table):
        raise ValueError(f"{table.name} has a header but no ratings.")
    given = {role: name and table.find(name, f"--{role}") for role, name in named.items()}
    for role, side in zip(SIDES, columns.fitted, strict=False):
        given[role] = table.lookup(side.name) if given[role] is None else given[role]
    user, item, rating, *_ = *choose_rating_roles(table, given), None
    ratings, rows = None, np.ones(len(table), bool)
    if rating is not None:
        ratings = _read_ratings(table, rating, feedback, scale)
        ratings = ratings[rows := ~np.isnan(ratings)]
    elif feedback not in ("clicks", None):
        raise ValueError(
            f"No column of {table.name} seems to hold the {feedback}. Name one with --rating. It "
            f"has: {listed(table.columns)}."
        )
    pairs = _pairs(table, [user, item], rows)
    for side in pairs.ids:
        refuse_holes_as_ids(table, side, side)
    return table, pairs, ratings


def _read_ratings(
    table: Table, name: Hashable, feedback: str | None, scale: tuple[float, float] | None
) -> np.ndarray:
    table.roles[name] = "rating"
    ratings = numbers(table, name, ". Write a plain number, or pass --missing with it").to_numpy()
    if not (rated := ~np.isnan(ratings)).any():
        raise ValueError(f"Column {name!r} of {table.name} holds no rating.")
    # Counts have no scale to be off, but they can't be negative.
    found = "ratings" if scale else kind_of(ratings[rated])
    judged = rated & ~np.isin(ratings, as_floats(table.reading.not_missing))
    if (feedback or found) == "counts":
        _refuse_rows(table, name, ratings < 0, "is negative, so it is not a count")
    elif found != "counts" and judged.any():
        refuse_stand_in(table, name, ratings)
        low, high = scale or usual_range(ratings[judged])
        reason = (
            f"is far off the scale of the ratings, {low:g} to {high:g}. Correct it; or pass "
            "--missing with it to leave it out, or --not-missing with it to keep it"
        )
        _refuse_rows(table, name, judged & is_far_off(ratings, low, high), reason)
    if not rated.all():
        count, first = np.sum(~rated), table.place(int(rated.argmin()))
        _log.warning("Rows that have no rating, and are left out: %d, such as %s.", count, first)
    return ratings


def _refuse_rows(table: Table, name: Hashable, rows: np.ndarray, reason: str) -> None:
    if rows.any():
        row = int(rows.argmax())
        raise ValueError(
            f"{table.place(row)}: {table.cell(name, row)} in column {name!r} {reason}."
        )


def read_pairs_file(path: Source, known: list[pd.Index]) -> tuple[Table, Pairs]:
    """`known` has the ratings' users and items, and the names of their columns."""
    ids = [canonical_ids(side.to_series()) for side in known]
    expected = Expected(names=[side.name for side in known], ids=ids[0] | ids[1], is_list=True)
    table = read_table(path, "pairs", None, expected)
    given = {role: table.lookup(side.name) for role, side in zip(SIDES, known, strict=True)}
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
    for name, role in zip(names, SIDES, strict=True):
        table.roles[name] = role
        codes, ids = table.ids(name)
        codes, used = pd.factorize(codes[rows])
        ids = as_text(ids[used].rename(role if str(name).isdigit() else name))
        pairs.ids.append(ids.sort_values())
        pairs.positions.append(pairs.ids[-1].get_indexer(ids)[codes])
    return pairs

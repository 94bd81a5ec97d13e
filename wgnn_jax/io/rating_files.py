"""Ratings and pairs from files with ids of their own."""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from wgnn_jax.io.cells import HOLES, look_numerical
from wgnn_jax.io.graph_files import as_text
from wgnn_jax.io.tables import Reading, Source, Table, read_table

_USUAL_NAMES = {
    "user": ("user", "userid"),
    "item": ("item", "itemid", "movie", "movieid", "product", "productid"),
    "rating": ("rating", "score", "stars"),
}


class Pairs(NamedTuple):
    """For the users and then the items: each row's position among the distinct ids, and those."""

    positions: list[np.ndarray]
    ids: list[pd.Index]  # named after their columns


@dataclasses.dataclass(frozen=True)
class RatingColumns:
    """None means the column with a usual name, or else the next one that has no role."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None


def read_ratings_file(
    path: Source, columns: RatingColumns, reading: Reading
) -> tuple[Pairs, np.ndarray]:
    def is_header(cells: pd.DataFrame) -> bool:
        first = cells.iloc[0].tolist()
        if columns.rating in first and not str(columns.rating).isdigit():
            return True
        return not (look_numerical(first[:3]).any() or (len(first) > 2 and first[2] in HOLES))

    table = read_table(path, "ratings", reading, is_header, comments=True)
    user, item, rating = _find(table, dataclasses.asdict(columns))
    ratings = table.numbers(rating, "--rating").to_numpy()
    if (holes := np.flatnonzero(np.isnan(ratings))).size:
        raise ValueError(
            f"{table.place(holes[0])}: the rating {table.cells[rating].iloc[holes[0]]!r} is not a "
            "number. Leave out the pairs that have no rating, and list them under --pairs."
        )
    if ratings.size == 0:
        raise ValueError(f"{table.name} has a header but no ratings.")
    return _pairs(table, user, item), ratings


def read_pairs_file(path: Source, known: list[pd.Index]) -> Pairs:
    """Its columns are found by the names that `known`, the ratings' ids, have."""

    def is_header(cells: pd.DataFrame) -> bool:
        first = cells.iloc[0].tolist()[:2]
        return not (look_numerical(first).any() or any(ids.isin(first).any() for ids in known))

    table = read_table(path, "pairs", None, is_header, comments=True)
    names = [ids.name if ids.name in table.cells.columns else None for ids in known]
    return _pairs(table, *_find(table, dict(zip(("user", "item"), names, strict=True))))


def _find(table: Table, given: dict[str, Hashable]) -> list[Hashable]:
    found = [name or table.named(*_USUAL_NAMES[role]) for role, name in given.items()]
    others = [column for column in table.cells.columns if column not in (*found, "")]
    if len(others) < found.count(None):
        raise ValueError(f"{table.name} needs {len(given)} columns: {', '.join(given)}.")
    return [others.pop(0) if name is None else name for name in found]


def _pairs(table: Table, user: Hashable, item: Hashable) -> Pairs:
    """Ids are sorted, so that the order of the rows changes nothing."""
    pairs = Pairs([], [])
    for name, role in ((user, "user"), (item, "item")):
        codes, ids = pd.factorize(table.ids(name, f"--{role}"))
        ids = as_text(pd.Index(np.asarray(ids), name=role if str(name).isdigit() else name))
        pairs.ids.append(ids.sort_values())
        pairs.positions.append(pairs.ids[-1].get_indexer(ids)[codes])
    return pairs

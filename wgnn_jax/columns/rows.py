"""Putting the entries of a Series or a DataFrame in the order of another object's rows, by id."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from wgnn_jax.graph.ids import find, warn_of_other_reading


def index_of(data: object) -> pd.Index | None:
    """The index of a pandas object. Nothing else has one."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def holds_ids(index: pd.Index) -> bool:
    """False for pandas' default index, which has no name and counts the rows from 0."""
    return index.name is not None or not index.equals(pd.RangeIndex(len(index)))


@dataclasses.dataclass
class Rows:
    """The rows of one argument, which the other arguments must follow.

    Rows that have no ids take those of the first argument that is matched to them by its order, so
    that later ones are joined to that.
    """

    owner: str  # the name of the argument that the index is from
    count: int
    index: pd.Index | None  # None for an array
    are_ids: bool = False  # False if the index may be no more than a count of the rows
    confirmed: bool = False  # True if a graph names its nodes by these ids too
    assumed: bool = False  # True if the rows have these ids only by being in a graph's order
    by_number: "Rows | None" = None  # the same rows without these ids, for a Series that lacks them
    id_column: Hashable | None = None  # the column that holds the ids, if the index does not

    @classmethod
    def of(cls, owner: str, data: Any) -> "Rows":
        index = index_of(data)
        return cls(owner, len(data), index, index is not None and holds_ids(index))

    def with_ids(self, owner: str, ids: pd.Index, assumed: bool = False) -> "Rows":
        """The same rows, known by `ids` unless their own index holds some."""
        if self.are_ids:
            return self
        by_number = self if holds_ids(ids.rename(None)) else None
        return Rows(owner, len(ids), ids, are_ids=True, assumed=assumed, by_number=by_number)

    def without_ids(self, data: Any) -> Any:
        """A frame without the column that holds the rows' ids, which is not one of their values."""
        return data if self.id_column is None else data.drop(columns=[self.id_column])

    def align(self, name: str, data: Any, optional: np.ndarray | bool = False) -> Any:
        """`data` with an entry for each row, in their order. What has no index is left as it is.

        It may lack the rows that are `optional`, and then has NaN for them.
        """
        index = index_of(data)
        places = None if index is None else self._places(name, index)
        if places is None:
            return data
        if (lacking := np.flatnonzero((places < 0) & ~np.asarray(optional))).size:
            assert self.index is not None
            raise ValueError(
                f"{name} has no entry for {_shown(self.index, lacking[0])}, which {self.owner} "
                f"has. Give it one for each row, with {name}.reindex."
            )
        if (places >= 0).all():
            return data.iloc[places]
        return data.astype(object).reset_index(drop=True).reindex(places)  # Integers stay whole.

    def _places(self, name: str, index: pd.Index) -> np.ndarray | None:
        """For each row, its place in `index` or -1. None means that their order matches them."""
        own = pd.RangeIndex(self.count) if self.index is None else self.index
        if index.equals(own):
            return None
        if self.by_number and index.name is None and index.isin(range(self.count)).all():
            if holds_ids(index) and index.isin(own).all():
                raise self._ambiguous(name, index)
            return self.by_number._places(name, index)
        places, whole = find(own.tolist(), index.tolist()), len(index) == self.count
        permuted = whole and own.is_unique and bool((places >= 0).all())
        by_order = self.index is None or not (permuted or (self.are_ids and holds_ids(index)))
        if permuted and (self.assumed or not self.are_ids):
            warn_of_other_reading(
                f"The index of {name} is not in the order of the rows, which have no ids of their "
                f"own, and {name} is {'taken in its order' if by_order else 'joined by it'}. To "
                f"settle it, index every argument by the same ids, or pass {name}.to_numpy() in "
                "the order of the rows."
            )
        if whole and by_order:
            if holds_ids(index):
                self.owner, self.index, self.are_ids = name, index, True
            return None
        if not self._may_join(index, permuted):
            raise self._ambiguous(name, index)
        for owner, ids in ((name, index), (self.owner, own)):
            if ids.has_duplicates:
                raise ValueError(
                    f"{name} and {self.owner} have different indexes, and can't be joined since "
                    f"{owner} has {_shown(ids, ids.duplicated().argmax())} twice. If they are in "
                    f"one order, pass {name}.to_numpy()."
                )
        strange = np.setdiff1d(np.arange(len(index)), places)
        if strange.size and not (self.are_ids and (places >= 0).all()):
            raise ValueError(
                f"{name} has an entry for {_shown(index, strange[0])}, which is not among the ids "
                f"of {self.owner}. Index both by the same ids or, if they are in one order, pass "
                f"{name}.to_numpy()."
            )
        return places

    def _may_join(self, index: pd.Index, permuted: bool) -> bool:
        """Whether `index` and the rows can only be naming the same things."""
        if not holds_ids(index):  # It may have been reset.
            return permuted and self.confirmed
        if self.are_ids or self.index is None:
            return self.are_ids
        # These rows are only counted. Ids from `set_index` may count from 1, and so be off by one.
        return permuted or index.name is None

    def _ambiguous(self, name: str, index: pd.Index) -> ValueError:
        return ValueError(
            f"The index of {name} could hold the ids of {self.owner}, or only number the rows of a "
            f"table: it starts with {index[:3].tolist()}, and has {len(index):,} entries for "
            f"{self.count:,} rows. To join by it, pass {name}.reindex(ids) with the id of each "
            f"row. To go by order, pass {name}.to_numpy() with an entry for each row."
        )


def align_together(**vectors: Any) -> list[Any]:
    """The vectors, with each Series in the order of the first Series among them."""
    indexed = [name for name, vector in vectors.items() if index_of(vector) is not None]
    if len({len(vectors[name]) for name in indexed}) == 1:  # Other lengths are the caller's error.
        rows = Rows.of(indexed[0], vectors[indexed[0]])
        return [rows.align(name, vector) for name, vector in vectors.items()]
    return list(vectors.values())


def align_columns(name: str, data: Any, x: object) -> Any:
    """A DataFrame's columns in the order of those of `x`, if the two share any name."""
    if not (isinstance(data, pd.DataFrame) and isinstance(x, pd.DataFrame)):
        return data
    shared = x.columns.isin(data.columns)
    if data.columns.equals(x.columns) or not shared.any():
        return data
    if shared.all():
        return data[x.columns]
    if not (holds_ids(data.columns) and holds_ids(x.columns)):
        return data
    raise ValueError(
        f"{name} has no column {_shown(x.columns, shared.argmin())}, which x has. Give it the "
        f"columns of x or, if they are in one order, pass {name}.to_numpy()."
    )


def _shown(index: pd.Index, place: int | np.integer) -> str:
    return repr(index[[place]].tolist()[0])

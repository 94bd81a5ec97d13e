"""Values that are the same wherever an id is, as a patient's year of birth is at each visit."""

import dataclasses
from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd

# A column is constant for a key if rows that share the key agree in it this many more times than
# they would by chance, and hardly ever disagree. A key that is named as an id needs less evidence.
_AGREEMENTS, _AGREEMENTS_FOR_AN_ID, _SLIPS = 20, 3, 0.02


@dataclasses.dataclass(frozen=True)
class Copies:
    key: Hashable  # the column's name
    ids: np.ndarray  # its values
    places: np.ndarray  # the columns that are constant, among the modelled ones
    values: np.ndarray  # [ids, places], with NaN where no row gave one

    @classmethod
    def of(cls, cells: pd.Series, places: np.ndarray, values: np.ndarray) -> Self:
        """From a key's `cells`, and the modelled columns of the same rows."""
        codes, ids = pd.factorize(cells)
        known = pd.DataFrame(values[codes >= 0][:, places]).groupby(codes[codes >= 0])
        # The median is a value that was seen, and that a slip can't move.
        middle = known.quantile(0.5, interpolation="lower").to_numpy(float)
        return cls(cells.name, np.asarray(ids, object), places, middle)

    def fill(self, table: pd.DataFrame, values: np.ndarray) -> None:
        """Put what is known of each row's id into the holes of `values`."""
        if self.key in table.columns:
            known = np.vstack([self.values, np.full(len(self.places), np.nan)])
            cells, copied = values[:, self.places], known[positions(self.ids, table[self.key])]
            values[:, self.places] = np.where(np.isnan(cells), copied, cells)


def positions(ids: np.ndarray, cells: pd.Series) -> np.ndarray:
    """Each cell's position among the `ids`, or -1."""
    return pd.Index(ids, object, tupleize_cols=False).get_indexer(cells.astype(object))


def constant_columns(cells: pd.Series, values: np.ndarray, is_id: bool) -> np.ndarray:
    """The places of the columns of `values` that a key's `cells` determine."""
    codes = pd.factorize(cells)[0]
    order = np.argsort(codes, kind="stable")[np.sum(codes < 0) :]
    codes, ordered, found = codes[order], np.asfortranarray(values[order]), []
    for place, column in enumerate(ordered.T):
        seen = ~np.isnan(column)
        keys, column = codes[seen], column[seen]
        differ = (column[1:] != column[:-1])[keys[1:] == keys[:-1]]
        if differ.sum() <= _SLIPS * len(differ):
            counts = np.unique(column, return_counts=True)[1] / max(len(column), 1)
            by_chance = len(differ) * (1 - counts @ counts)
            enough = _AGREEMENTS_FOR_AN_ID if is_id else _AGREEMENTS
            if by_chance >= enough and differ.sum() <= _SLIPS * by_chance:
                found.append(place)
    return np.array(found, int)

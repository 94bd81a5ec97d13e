"""Attributes that are lists of tokens, such as tags or words, as a sparse matrix of counts."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

_LISTS = list, tuple, set, frozenset, np.ndarray


@dataclasses.dataclass(frozen=True)
class Tokens:
    """One column of lists, and the tokens that a fit saw in it."""

    name: Hashable
    vocabulary: tuple

    @classmethod
    def fit(cls, cells: pd.Series) -> "Tokens":
        return cls(cells.name, tuple(sorted(_exploded(cells).unique().tolist(), key=str)))

    @property
    def width(self) -> int:
        return len(self.vocabulary) + 1

    def counts(self, cells: pd.Series) -> csr_array:
        """A column for each token, and a last one that is a hole where the whole list is."""
        tokens, holes = _exploded(cells), np.flatnonzero(cells.isna())
        places = pd.Index(self.vocabulary, object).get_indexer(tokens)
        rows, places = tokens.index[places >= 0], places[places >= 0]
        values = np.append(np.ones(len(rows)), np.full(len(holes), np.nan))
        ends = np.append(rows, holes), np.append(places, np.full(len(holes), self.width - 1))
        return csr_array((values, ends), (len(cells), self.width))


def holds_tokens(cells: pd.Series) -> bool:
    """Whether a column holds lists. Tuples alone may be categories, since they can be compared."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype | pd.StringDtype):
        return False
    seen = cells.dropna().head(100)
    return any(isinstance(cell, list | set | np.ndarray) for cell in seen)


def is_token_lists(x: object) -> bool:
    """Whether `x` is a list for each node, and can't be a table: of sets, or of unequal lengths."""
    if isinstance(x, pd.Series):
        return holds_tokens(x)
    if not isinstance(x, list | tuple) or not all(r is None or isinstance(r, _LISTS) for r in x):
        return False
    if any(isinstance(row, set | frozenset) for row in x):
        return True
    # Rows of unequal lengths that hold fractions are a table with a mistake in it.
    ragged = len({None if row is None else len(row) for row in x}) > 1
    return ragged and not any(isinstance(t, float) for row in x if row is not None for t in row)


def _exploded(cells: pd.Series) -> pd.Series:
    """Each token, under the position of its row. A cell that is no list is one token."""
    tokens = cells.astype(object).reset_index(drop=True).explode().dropna()
    if not all(map(pd.api.types.is_hashable, tokens)):
        raise ValueError(f"Column {cells.name!r} holds lists whose items are not text or numbers.")
    return tokens

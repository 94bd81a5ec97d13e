"""Turning a DataFrame's columns into numbers."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

MAX_CATEGORIES = 1000
# A text column with more distinct values than this, and than half its rows, is taken for ids.
_FEW_CATEGORIES = 50


@dataclasses.dataclass(frozen=True)
class ColumnEncoder:
    """Numbers and booleans pass; text and categories become one 0/1 column a value."""

    categories: dict[Hashable, pd.Index | None]  # None for a numerical column

    @classmethod
    def fit(cls, table: pd.DataFrame) -> "ColumnEncoder":
        if table.columns.has_duplicates:
            name = table.columns[table.columns.duplicated()][0]
            raise ValueError(f"x has more than one column named {name!r}.")
        return cls({name: _categories(name, column) for name, column in table.items()})

    def transform(self, table: pd.DataFrame) -> np.ndarray:
        """`[rows, encoded columns]`, with NaN in all the columns of a missing value."""
        blocks = [np.empty((len(table), 0))]
        for name, categories in self.categories.items():
            if categories is None:
                blocks.append(
                    table[name].astype("Float64").to_numpy(float, na_value=np.nan)[:, None]
                )
            else:
                codes = categories.get_indexer(table[name])[:, None]
                blocks.append(np.where(codes < 0, np.nan, codes == np.arange(len(categories))))
        return np.hstack(blocks)


def _categories(name: Hashable, column: pd.Series) -> pd.Index | None:
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    kind = types.infer_dtype(column, skipna=True)
    numerical = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
    if column.isna().all() or (kind in numerical and not declared):
        return None
    if kind != "string" and not declared:
        raise TypeError(
            f"Column {name!r} holds {kind} values. Attributes must be numbers, booleans, text or "
            "categories: convert the column, or drop it."
        )
    values = pd.Index(sorted(column.dropna().unique(), key=str), dtype=object)
    if len(values) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(values):,} distinct values, and the limit is "
            f"{MAX_CATEGORIES:,} categories. Drop it (--ignore {name})."
        )
    if not declared and len(values) > max(_FEW_CATEGORIES, column.count() / 2):
        raise ValueError(
            f"Column {name!r} has {len(values):,} distinct texts, such as {values[0]!r}, so it "
            f"looks like ids or free text. Drop it (--ignore {name}), or give it the category "
            f"dtype (--categorical {name})."
        )
    return values

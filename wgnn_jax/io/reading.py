"""What the reader is told about a file, and what each format gives back."""

import dataclasses
import os
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

# Where a table comes from: a file, or a DataFrame that is already in memory.
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
# A column is text as it was typed, less the spaces around it, or else it has a type of its own.
Cells: TypeAlias = pa.Array | pd.Series

# The header, the columns' roles and the style of their cells are judged on this many rows.
SAMPLED_ROWS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """The user's word on what a file may leave unclear. None is to be found out."""

    header: bool | None = None
    skip: int | None = None  # the lines above the table
    sheet: str | None = None
    missing: Sequence[object] = ()  # more ways to write a hole
    not_missing: Sequence[object] = ()  # values that only look like holes
    decimal: str | None = None
    day_first: bool | None = None
    ignore_case: bool | None = None  # in ids and categories
    prefix: str = ""  # of the flags for the first three, in messages: "edges-" for an edge list


@dataclasses.dataclass(frozen=True, kw_only=True)
class Expected:
    """What a job knows of a table before reading it, which helps to tell a header from data."""

    names: Collection[Hashable] = ()  # of columns that the user has named in a flag
    ids: Collection[str] = frozenset()  # that its cells may refer to, as `canonical` spells them
    is_list: bool = False  # of edges or ratings, in which any line may be a comment


class Fill(NamedTuple):
    """New content for some of a column's holes."""

    rows: np.ndarray  # positions among the table's rows
    values: pd.Series
    texts: list[str]  # the values, in the style of the column's other cells


# By the position of the column.
Fills: TypeAlias = dict[int, Fill]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """A table as its format holds it, before any cell is taken for a number or a hole."""

    names: list[Hashable]
    columns: list[Cells]
    rows: np.ndarray  # the number by which a message calls each row
    unit: str = "row"  # or "line"
    facts: dict[str, object] = dataclasses.field(default_factory=dict)  # about the format, to print
    separator: str | None = None
    quotes_text: bool = False  # Whether text is quoted and holes are not, as R writes them.
    declared: Collection[Hashable] = ()  # the columns that the format declares as categories
    native: Collection[Hashable] = ()  # those whose text was made here, from numbers or dates
    index: Collection[Hashable] = ()  # those that are a DataFrame's index
    locked: dict[int, list[int]] = dataclasses.field(default_factory=dict)  # cells never to fill
    directed: bool | None = None  # of a graph format
    # Writes a copy of the file with some holes filled, if the output has one of these suffixes.
    write_back: Callable[[Path, Fills], None] | None = None
    suffixes: Collection[str] = ()


def sample_of(cells: Cells) -> list[str]:
    """The first cells as text, which is empty for a typed hole."""
    if isinstance(cells, pd.Series):
        first = cells.iloc[:SAMPLED_ROWS]
        return [str(cell) for cell in first.astype(object).where(first.notna(), "")]
    return cells[:SAMPLED_ROWS].to_pylist()

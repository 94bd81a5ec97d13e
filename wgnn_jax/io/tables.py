"""The one reader: a file or a DataFrame as named columns, and a record of how each was used."""

import dataclasses
import os
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wgnn_jax.arrays import check_choice
from wgnn_jax.io.cells import Survey, survey
from wgnn_jax.io.decimals import evident_mark
from wgnn_jax.io.formats import read_contents
from wgnn_jax.io.holes import MARKERS, QUOTED, Usage
from wgnn_jax.io.reading import Cells, Contents, Expected, Reading, Source
from wgnn_jax.io.spelling import canonical, plain_name

# Messages list this many names.
_LISTED = 12
# On shorter columns, threads would mostly wait for each other.
_MANY_ROWS = 20_000


class Ids(NamedTuple):
    codes: np.ndarray  # [rows]: each row's position among the distinct ids
    distinct: pd.Index  # in the order in which they first appear


class Style(NamedTuple):
    """How a column's cells were read, and so how more of them are to be written."""

    kind: str  # in words, such as "numbers in $"
    holes: Collection[str] = ()  # the ways in which it writes a hole
    write: Callable[[pd.Series], list[str]] | None = None


@dataclasses.dataclass
class Table:
    """A table's cells. The functions of `roles` and `values` record here what they made of them."""

    name: str
    contents: Contents
    reading: Reading
    roles: dict[Hashable, str] = dataclasses.field(default_factory=dict)
    styles: dict[Hashable, Style] = dataclasses.field(default_factory=dict)
    _surveys: dict[Hashable, Survey] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.contents.rows)

    @cached_property
    def columns(self) -> dict[Hashable, Cells]:
        return dict(zip(self.contents.names, self.contents.columns, strict=True))

    def place(self, row: int) -> str:
        return f"{self.name}, {self.contents.unit} {self.contents.rows[row]}"

    def cell(self, name: Hashable, row: int) -> object:
        cells = self.columns[name]
        return cells.iloc[[row]].item() if isinstance(cells, pd.Series) else cells[row].as_py()

    def lookup(self, name: Hashable) -> Hashable | None:
        """The column so called; or else the only one whose name differs just in case or spacing."""
        if name is None or name in self.columns:
            return name
        alike = [other for other in self.columns if plain_name(other) == plain_name(name)]
        return alike[0] if len(alike) == 1 and plain_name(name) else None

    def find(self, name: Hashable, flag: str) -> Hashable:
        """As `lookup`, for a column that must be there because `flag` names it."""
        if (found := self.lookup(name)) is None:
            raise ValueError(
                f"{self.name} has no column {name!r} ({flag}). It has: {listed(self.columns)}."
            )
        return found

    def find_fitted(self, fitted: Hashable) -> Hashable:
        """The column that a model calls `fitted`; one fitted to an array knows them by place."""
        names = self.contents.names
        if isinstance(fitted, int) and str(names[0]) != "0" and fitted < len(names):
            return names[fitted]
        return self.find(str(fitted), "the model needs it")

    def ids(self, name: Hashable) -> Ids:
        """A column in which no cell may be empty. An id takes the shortest of its spellings."""
        cells = self.columns[name]
        if isinstance(cells, pd.Series):
            codes, values = pd.factorize(cells)
            distinct = pd.Index(np.asarray(values), tupleize_cols=False)
        else:
            encoded = cells.dictionary_encode()
            texts = encoded.dictionary.to_numpy(zero_copy_only=False)
            same, _ = pd.factorize(np.array([canonical(text) for text in texts], object))
            codes = same[encoded.indices.to_numpy()]
            order = np.argsort(pc.binary_length(encoded.dictionary).to_numpy(), kind="stable")
            distinct = pd.Index(texts[order[np.unique(same[order], return_index=True)[1]]], object)
        if (empty := np.flatnonzero(np.append(distinct == "", True)[codes])).size:
            raise ValueError(f"{self.place(empty[0])}: the id in column {name!r} is empty.")
        self.styles[name] = Style("ids")
        return Ids(codes, distinct)

    def survey(self, name: Hashable, kind: str | None = None) -> Survey:
        """Of a column of text. A `kind` of None is inferred."""
        if name not in self._surveys:
            self._surveys[name] = survey(self.columns[name], self._markers)
        if kind in (None, self._surveys[name].kind):
            return self._surveys[name]
        return survey(self.columns[name], self._markers, kind)

    @cached_property
    def usage(self) -> Usage:
        """How the file as a whole writes its holes."""
        among_numbers: set[str] = set()
        among_text: set[str] = set()
        for found in self.survey_all():
            if not found.holes.all():
                (among_text if found.kind == "text" else among_numbers).update(found.markers)
        return Usage(among_numbers, among_text, self.contents.quotes_text)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """Those that are evident in some column of numbers."""
        numbers = (found.numbers for found in self.survey_all() if found.numbers is not None)
        return set(filter(None, map(evident_mark, numbers)))

    @cached_property
    def _markers(self) -> set[str]:
        return {*MARKERS, *QUOTED, *map(str, self.reading.missing)}

    def survey_all(self) -> list[Survey]:
        """Of every column of text but the ids. Arrow lets several threads work at once."""
        texts = [x for x, cells in self.columns.items() if not isinstance(cells, pd.Series)]
        names = [name for name in texts if self.roles.get(name) != "id"]
        if len(self) <= _MANY_ROWS:
            return list(map(self.survey, names))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(self.survey, names))


def read_table(
    source: Source, what: str, reading: Reading | None = None, expected: Expected | None = None
) -> Table:
    """docs/files.md lists the formats. Messages call a DataFrame "the `what` table"."""
    reading = reading or Reading()
    check_choice("--decimal", reading.decimal, (None, ".", ","))
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {what} table"
    contents = read_contents(source, reading, expected or Expected())
    if (names := pd.Index(contents.names, object, tupleize_cols=False)).has_duplicates:
        raise ValueError(
            f"{name} has more than one column named {names[names.duplicated()][0]!r}. Its header "
            f"must name each column once; if it has none, pass --no-{reading.prefix}header."
        )
    return Table(name, contents, reading)


def listed(names: Collection[Hashable]) -> str:
    """The first few, for a message."""
    shown = [str(name) or "(no name)" for name in list(names)[:_LISTED]]
    return ", ".join(shown) + (
        f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    )

"""The one reader: a file or a DataFrame as named columns of ids, categories or numbers."""

import dataclasses
import logging
import os
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from wgnn_jax.arrays import check_choice
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.io import cells as text
from wgnn_jax.io.formats import Grid, check_size, text_grid, workbook_grid
from wgnn_jax.io.headers import has_header, refuse_totals, without_titles

# Where a table comes from: a file, or a DataFrame that is already in memory.
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_log = logging.getLogger("wgnn_jax")


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a file may leave unclear. None is to be found out."""

    header: bool | None = None
    missing: Sequence[object] = ()  # more ways to write a hole
    decimal: str | None = None
    skip: int | None = None  # the lines above the table


class _Parsed(NamedTuple):
    codes: np.ndarray  # each cell's place among the column's distinct texts
    texts: np.ndarray
    numbers: np.ndarray  # of each text, or NaN
    hole: np.ndarray


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells under their header. The index is what a message should call each row."""

    cells: pd.DataFrame
    name: str
    reading: Reading
    grid: Grid | None  # None for a DataFrame or Parquet file, whose cells keep their types

    def place(self, row: int) -> str:
        unit = "line" if self.grid is not None and self.grid.separator else "row"
        return f"{self.name}, {unit} {self.cells.index[row]}"

    def column(self, name: Hashable, flag: str) -> pd.Series:
        if name not in self.cells.columns:
            names = [str(column) for column in self.cells.columns]
            listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
            raise ValueError(f"{self.name} has no column {name!r} ({flag}). It has: {listed}.")
        return self.cells[name]

    def name_of(self, fitted: Hashable) -> Hashable:
        """The column that a model calls `fitted`; one fitted to an array knows them by place."""
        by_place = isinstance(fitted, int) and str(self.cells.columns[0]) != "0"
        return (
            self.cells.columns[fitted] if by_place and fitted < self.cells.shape[1] else str(fitted)
        )

    def named(self, *names: str) -> Hashable:
        """The first column called one of `names`, whatever its case and spacing; or None."""
        plain = {"".join(filter(str.isalnum, str(c).lower())): c for c in self.cells.columns[::-1]}
        return next((plain[name] for name in names if name in plain), None)

    def ids(self, name: Hashable, flag: str) -> pd.Series:
        """A column as it was typed, in which no cell may be empty."""
        column = self.column(name, flag)
        if (empty := np.flatnonzero(column.isna() | (column == ""))).size:
            raise ValueError(f"{self.place(empty[0])}: the id in column {name!r} is empty.")
        return column

    def categories(self, name: Hashable, flag: str, known: Sequence[Hashable] = ()) -> pd.Series:
        """Text stays as typed, unless it is how one of the values `known` to a model prints."""
        column = self.column(name, flag)
        holes = [*self.reading.missing, *map(str, self.reading.missing)]
        column = column.mask(column.isin(holes + list(text.HOLES) * (self.grid is not None)))
        column = column.astype("category").cat.remove_unused_categories()
        meanings = {text: v for v in known for text in (str(v).removesuffix(".0"), str(v))}
        column = column.cat.reorder_categories(sorted(column.cat.categories, key=str))
        return (
            column.map(lambda cell: meanings.get(str(cell), cell), "ignore") if meanings else column
        )

    def numbers(self, name: Hashable, flag: str) -> pd.Series:
        """A column that must hold numbers; holes are NaN."""
        return self._as_numbers(name, self._parse(name, flag), "")

    def values(self, name: Hashable) -> pd.Series:
        """A column as numbers or dates if that is what it holds, else as text; holes are NaN."""
        column = self.cells[name]
        if self.grid is None:
            holes = [*self.reading.missing, *text.to_numbers(list(map(str, self.reading.missing)))]
            return column.mask(column.isin(holes)) if holes else column
        if name in self.grid.nominal:
            return self.categories(name, "")
        codes, texts, numbers, hole = parsed = self._parse(name, "")
        counts, odd = np.bincount(codes), ~np.isfinite(numbers) & ~hole
        words = odd.copy()
        words[odd] = ~text.matching(texts[odd], text.NUMBER_LIKE)
        if odd.any() and text.matching(texts[~hole], text.DATE).all():
            dates = pd.to_datetime(np.where(hole, "NaT", texts), format="ISO8601", errors="coerce")
            if not dates[~hole].hasnans:
                return pd.Series(dates[codes], column.index)
        # A few odd cells among numbers are mistakes. Many kinds of them are text, and a common one
        # among a few numbers, such as "5more", is a category.
        common = len(texts) <= 12 and (counts[words] >= max(3, len(codes) / 10)).any()
        mostly_words = 2 * counts[words].sum() > counts[~hole].sum() or words.sum() > 10
        if mostly_words or common or text.matching(texts[~hole], text.CODE).any():
            return self.categories(name, "").astype(object)
        advice = f", or pass --missing with it, or --categorical {name}"
        return self._as_numbers(name, parsed, advice)

    def typed(
        self,
        left_out: Sequence[Hashable],
        categorical: Sequence[Hashable] = (),
        numerical: Sequence[Hashable] = (),
    ) -> pd.DataFrame:
        """The other columns, each as declared or else as `values` finds it."""
        for name in left_out:
            self.column(name, "--ignore")
        if "" in self.cells.columns and "" not in left_out:
            _log.warning("%s has a column with no name, which is not used.", self.name)
        declared = {name: self.categories(name, "--categorical") for name in categorical}
        declared |= {name: self.numbers(name, "--numerical") for name in numerical}
        names = [name for name in self.cells.columns if name not in ("", *left_out)]
        columns = {
            name: declared[name] if name in declared else self.values(name) for name in names
        }
        return pd.DataFrame(columns, self.cells.index)

    def typed_as(self, encoder: ColumnEncoder) -> pd.DataFrame:
        """The columns that a fit used, of the kinds that they had then."""
        columns, flag = {}, "the model needs it"
        for column in encoder.modelled:
            name = self.name_of(column.name)
            if column.kind == "categorical":
                cells = self.categories(name, flag, column.categories)
            elif column.dates:
                cells = pd.to_datetime(self.categories(name, flag).astype(object), format="ISO8601")
            else:
                cells = self.numbers(name, flag)
            columns[column.name] = cells
        return pd.DataFrame(columns, self.cells.index)

    @cached_property
    def decimal(self) -> str | None:
        """As given; or a comma, if some column of numbers has one that can't be grouping."""
        for _, column in self.cells.items() if self.reading.decimal is None and self.grid else ():
            texts = column.cat.categories[:1000].to_numpy()
            commas = texts[text.matching(texts, text.COMMA_NUMBER)]
            if not text.matching(commas, text.GROUPED % ",").all():
                return ","
        return self.reading.decimal

    def _parse(self, name: Hashable, flag: str) -> _Parsed:
        codes, values = pd.factorize(self.column(name, flag), use_na_sentinel=False)
        texts = np.asarray(values, object)
        texts = texts if self.grid else np.array(list(map(str, texts)), object)
        missing = list(map(str, self.reading.missing))
        numbers = text.to_numbers(texts, self._decimal_of(name, texts))
        hole = pd.Index(texts, object).isin([*text.HOLES, *text.HOLES_AMONG_NUMBERS, *missing])
        hole |= np.isin(numbers, text.to_numbers(missing, self.decimal))
        return _Parsed(codes, texts, numbers, hole)

    def _decimal_of(self, name: Hashable, texts: np.ndarray) -> str | None:
        """The table's mark, unless that was only inferred and this column has no comma."""
        if self.reading.decimal is not None:
            return self.reading.decimal
        mark, other = (".", ",") if self.decimal else (",", ".")
        joined = "".join(texts)
        if mark in joined and other not in joined:
            marked = texts[[mark in cell for cell in texts]]
            if text.matching(marked, text.GROUPED % f"[{mark}]").all():
                row = int(np.argmax(self.cells[name].astype(str) == marked[0]))
                raise ValueError(
                    f"{self.place(row)}: the {mark!r} in {marked[0]!r}, column {name!r}, may mark "
                    "decimals or thousands. Pass --decimal , or --decimal . to say which is used."
                )
        return self.decimal if "," in joined else None

    def _as_numbers(self, name: Hashable, parsed: _Parsed, advice: str) -> pd.Series:
        codes, texts, numbers, hole = parsed
        if (bad := ~np.isfinite(numbers) & ~hole).any():
            row = int(bad[codes].argmax())
            raise ValueError(
                f"{self.place(row)}: {texts[codes[row]]!r} in column {name!r} is not a finite "
                f"number. Write a plain number{advice}."
            )
        return pd.Series(np.where(hole, np.nan, numbers)[codes], self.cells.index)


def read_table(
    source: Source,
    what: str,
    reading: Reading | None = None,
    is_header: Callable[[pd.DataFrame], bool | None] = has_header,
    comments: bool = False,
) -> Table:
    """A DataFrame, or a Parquet, xlsx or UTF-8 text file, which may be gzipped.

    `is_header` says whether the first row of some cells names their columns, or None if unsure.
    Without a header, the columns are called "1", "2" and so on.
    """
    reading = reading or Reading()
    check_choice("--decimal", reading.decimal, (None, ".", ","))
    if isinstance(source, pd.DataFrame):
        return _checked(Table(source, f"the {what} table", reading, None))
    path = Path(source)
    if path.suffix.lower() == ".parquet":
        return _checked(Table(_parquet(path), str(path), reading, None))
    is_workbook = path.suffix.lower() == ".xlsx"
    grid = (
        workbook_grid(path, reading.skip)
        if is_workbook
        else text_grid(path, reading.skip, comments)
    )
    if grid.cells.empty:
        raise ValueError(f"{path} is empty.")
    cells = grid.cells if reading.skip is not None else without_titles(grid.cells, path, is_header)
    header = False if grid.names else reading.header
    if header is None and (header := is_header(cells)) is None:
        raise ValueError(
            f"{path}, line {cells.index[0]} may be a header or a row of data. Pass --header or "
            "--no-header."
        )
    names = cells.iloc[0].tolist() if header else [str(i + 1) for i in range(cells.shape[1])]
    refuse_totals(cells.iloc[int(header) :], path)
    if grid.names:
        names = [grid.names[min(field, len(grid.names) - 1)] for field in cells.columns]
    elif not header and reading.header is None:
        _log.warning("%s has no header line: its columns are called 1 to %d.", path, len(names))
    return _checked(
        Table(cells.iloc[int(header) :].set_axis(names, axis=1), str(path), reading, grid)
    )


def _parquet(path: Path) -> pd.DataFrame:
    check_size(path, path.stat().st_size)
    try:
        table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except ValueError as error:
        raise ValueError(f"{path} is cut off, or is not a Parquet file.") from error
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(table.index + 1).rename(columns=str)


def _checked(table: Table) -> Table:
    columns = table.cells.columns
    if columns.has_duplicates:
        raise ValueError(
            f"{table.name} has more than one column named {columns[columns.duplicated()][0]!r}. "
            "Its header must name each column once; if it has none, pass --no-header."
        )
    return table

"""Reading a delimited text file as cells of text, and those as numbers or categories."""

import dataclasses
import os
import re
from typing import Any

import numpy as np
import pandas as pd

HOLES = ("", "NA", "N/A", "#N/A", "NaN", "nan", "?")
# These may be categories, so they are holes only among numbers.
_HOLES_AMONG_NUMBERS = ("null", "NULL", "None", "n/a", "na", "NAN")

_SEPARATORS = ("\t", ";", ",", "|")


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells under their header. The index is what a message should call each row."""

    cells: pd.DataFrame
    name: str
    separator: str | None  # None for a DataFrame, whose cells keep their types

    def place(self, row: int) -> str:
        unit = "row" if self.separator is None else "line"
        return f"{self.name}, {unit} {self.cells.index[row]}"

    def column(self, name: Any, flag: str) -> pd.Series:
        if name not in self.cells.columns:
            names = [str(column) for column in self.cells.columns]
            listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
            raise ValueError(f"{self.name} has no column {name!r} ({flag}). It has: {listed}.")
        return self.cells[name]

    def ids(self, name: Any, flag: str) -> pd.Series:
        """A column as it was typed, in which no cell may be empty."""
        column = self.column(name, flag)
        if (empty := np.flatnonzero(column.isna() | (column == ""))).size:
            raise ValueError(f"{self.place(empty[0])}: the id in column {name!r} is empty.")
        return column

    def categories(self, name: Any, flag: str) -> pd.Series:
        column = self.column(name, flag)
        return (column if self.separator is None else column.mask(column.isin(HOLES))).astype(
            "category"
        )

    def values(self, name: Any) -> pd.Series:
        """A column as numbers if it holds any, else as text; holes are NaN."""
        column = self.cells[name]
        if self.separator is None:
            return column
        codes, texts = pd.factorize(column)
        hole = texts.isin(HOLES + _HOLES_AMONG_NUMBERS)
        numbers = pd.to_numeric(self._with_points(name, texts), errors="coerce").to_numpy(float)
        bad = ~np.isfinite(numbers) & ~hole
        if not bad.any():
            return pd.Series(np.where(hole, np.nan, numbers)[codes], column.index)
        # Cells that start like numbers but aren't ("1 200", "5%") would make useless categories.
        numerical = texts.str.fullmatch(r"[-+−($€£]*[\d.,'\s]*\d[\s%)$€£]*") | np.isfinite(numbers)
        if 2 * np.sum(numerical[codes]) < np.sum(~hole[codes]):
            return column.mask(column.isin(HOLES))
        row = int(np.flatnonzero(bad[codes])[0])
        raise ValueError(
            f"{self.place(row)}: {column.iloc[row]!r} in column {name!r} is not a finite number. "
            f"Write a plain number, leave a hole empty, or pass --categorical {name}."
        )

    def _with_points(self, name: Any, texts: pd.Index) -> pd.Index:
        """Decimal commas as points, unless the commas could be grouping thousands."""
        commas = texts[texts.str.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?")]
        if commas.empty or texts.str.contains(".", regex=False).any():
            return texts
        if commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            row = int(np.flatnonzero(self.cells[name] == commas[0])[0])
            raise ValueError(
                f"{self.place(row)}: the comma in {commas[0]!r}, column {name!r}, may mark "
                "decimals or thousands. Save numbers with a decimal point and no grouping."
            )
        return texts.str.replace(",", ".")


def read_table(source: Any, what: str) -> Table:
    """A DataFrame, or a UTF-8 file whose first line, after any `# ` comments, names its columns."""
    if isinstance(source, pd.DataFrame):
        return Table(source, f"the {what} table", None)
    path = os.fspath(source)
    try:
        skipped, separator = _find_header(path)
        cells = pd.read_csv(
            path,
            sep=separator,
            header=None,
            skiprows=skipped,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise ValueError(
            f"{path} is not a table with its header on line {skipped + 1}: {cause}. "
            "Remove any title above the header, and quote cells that hold the separator."
        ) from error
    codes, texts = pd.factorize(cells.to_numpy().ravel(), use_na_sentinel=False)
    texts = pd.Index(texts, dtype=object).fillna("").str.strip().to_numpy(object)
    grid, filled = (x[codes].reshape(cells.shape) for x in (texts, texts != ""))
    rows, columns = np.flatnonzero(filled.any(axis=1)), filled.any(axis=0)
    grid = grid[rows][:, columns]
    cells = pd.DataFrame(grid[1:], rows[1:] + skipped + 1, list(grid[0]), dtype=object)
    return Table(cells, path, separator)


def _find_header(path: str) -> tuple[int, str]:
    """The lines above the header, and the separator that it uses most outside quotes."""
    with open(path, encoding="utf-8-sig") as file:
        for skipped, line in enumerate(file):
            if line.strip(' \r\n"' + "".join(_SEPARATORS)) and not re.match(r"#+\s", line):
                unquoted = "".join(line.split('"')[::2])
                separator = max(_SEPARATORS, key=unquoted.count)
                return skipped, separator if separator in unquoted else r"\s+"
    raise ValueError(f"{path} is empty.")

"""From the fields of a text file or a sheet to a table: without what is empty, or is no data."""

import logging
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wgnn_jax.io.arrow_text import starts_and_bytes
from wgnn_jax.io.header import Layout
from wgnn_jax.io.numbers import read_numbers
from wgnn_jax.io.reading import SAMPLED_ROWS, Reading

# Notes are looked for in this many of the last rows, and totals in this many columns.
_LAST_ROWS, _COLUMNS = 5, 100

_log = logging.getLogger("wgnn_jax")


class Grid(NamedTuple):
    names: list[str]
    columns: list[pa.Array]
    lines: np.ndarray  # [rows]
    fields: list[int]  # each column's place in a line, from 0


def columns_of(rows: list[list[str]], width: int) -> list[pa.Array]:
    """Of rows that each have `width` cells."""
    cells = pa.array(rows, pa.list_(pa.string())).flatten()
    return [cells.take(np.arange(field, len(cells), width)) for field in range(width)]


def tidy(
    columns: list[pa.Array], lines: np.ndarray, layout: Layout, file: str, reading: Reading
) -> Grid:
    """Less empty rows, columns with neither name nor value, repeats of the header, and notes."""
    names = [*(layout.names or ()), *[""] * len(columns)]
    filled, fields = np.zeros(len(lines), np.int32), []
    for field, cells in enumerate(columns):
        used = np.diff(starts_and_bytes(cells)[0]) > 0
        filled += used
        if names[field] or used.any():
            fields.append(field)
    if not fields:
        raise ValueError(f"{file} is empty.")
    columns, kept = [columns[field] for field in fields], filled > 0
    names = [names[field] for field in fields]
    if layout.names is None:
        names = [str(place + 1) for place in range(len(fields))]
        if reading.header is None:
            _log.warning("%s has no header line: its columns are called 1 to %d.", file, len(names))
    elif len(names) > 1 and not names[-1].isdigit():  # Files that were joined repeat their header.
        for row in pc.indices_nonzero(pc.equal(columns[-1], names[-1])).to_pylist():
            kept[row] &= [cells[row].as_py() for cells in columns] != names

    spaced = np.sum(
        pc.match_substring(columns[0][:SAMPLED_ROWS], " ").to_numpy(False)
        & (filled[:SAMPLED_ROWS] > 1)
    )
    for row in np.flatnonzero(kept)[::-1][:_LAST_ROWS] if len(names) > 1 and not spaced else ():
        if filled[row] > 1 or not re.search(r"\S \S", text := columns[0][row].as_py()):
            break
        _log.warning("%s, line %d is taken for a note: %r.", file, lines[row], text[:60])
        kept[row] = False

    if not kept.all():
        columns, lines = [cells.filter(kept) for cells in columns], lines[kept]
    if len(lines) >= 3 and _ends_in_totals(columns):
        raise ValueError(f"{file}, line {lines[-1]} is a row of totals. Remove it.")
    return Grid(names, columns, lines, fields)


def _ends_in_totals(columns: list[pa.Array]) -> bool:
    """A last row that is called a total, and holds some column's sum, is no row of data."""
    if not re.match(r"(?i)(grand )?(total|sum)", columns[0][-1].as_py()):
        return False
    for cells in columns[1:_COLUMNS]:
        numbers = read_numbers(cells)
        for *others, last in (numbers.under("."), numbers.under(",")):
            if last != 0 and np.isclose(np.nansum(others), last, rtol=1e-3):
                return True
    return False

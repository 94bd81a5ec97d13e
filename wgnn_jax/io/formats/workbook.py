"""Reading a sheet of an Excel workbook."""

import datetime
import io
import itertools
import logging
import warnings
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
from lxml import etree

from wgnn_jax.io.formats.files import check_size, read_bytes, suffix_of
from wgnn_jax.io.formats.grid import columns_of, tidy
from wgnn_jax.io.formats.sheet_xml import formulas_and_merges, write_workbook
from wgnn_jax.io.header import find_layout
from wgnn_jax.io.reading import SAMPLED_ROWS, Contents, Expected, Reading

_log = logging.getLogger("wgnn_jax")


def read_workbook(path: Path, reading: Reading, expected: Expected) -> Contents:
    """Formulas are read as their stored results, and cells merged downwards as their one value."""
    content, file = read_bytes(path), str(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
            sheet, cells = _read_sheet(content, file, reading)
            formulas, merges = formulas_and_merges(archive, sheet)
    except (zipfile.BadZipFile, KeyError, etree.XMLSyntaxError) as error:
        raise ValueError(f"{path} is cut off, or is not an xlsx workbook.") from error
    width, locked = max(map(len, cells), default=0), set(formulas)
    cells = [row + [None] * (width - len(row)) for row in cells]
    for left, top, right, bottom in merges:
        for line in range(top, min(bottom, len(cells)) + 1 if left <= width else 0):
            cells[line - 1][left - 1] = cells[top - 1][left - 1]
            locked.update((line, field) for field in range(left - 1, min(right, width)))

    lines = itertools.count(1)
    rows = {line: list(map(_as_text, row)) for line, row in zip(lines, cells, strict=False)}
    rows = {line: row for line, row in rows.items() if line > (reading.skip or 0) and any(row)}
    if not rows:
        raise ValueError(f"{path} is empty.")
    used = [field for field, column in enumerate(zip(*rows.values(), strict=True)) if any(column)]
    rows = {line: [row[field] for field in used] for line, row in rows.items()}
    layout = find_layout(
        dict(itertools.islice(rows.items(), SAMPLED_ROWS)), file, reading, expected
    )
    rows = {line: row for line, row in rows.items() if line >= layout.first_line}
    grid = tidy(
        columns_of(list(rows.values()), len(used)), np.array(list(rows), int), layout, file, reading
    )
    grid = grid._replace(fields=[used[field] for field in grid.fields])

    def is_native(field: int) -> bool:
        kinds = {type(cells[line - 1][field]) for line in grid.lines}
        return bool(kinds & {float, datetime.datetime}) or (int in kinds and str not in kinds)

    native = [place for place, field in enumerate(grid.fields) if is_native(field)]
    return Contents(
        names=list(grid.names),
        columns=grid.columns,
        rows=grid.lines,
        facts={"format": "workbook", "sheet": sheet, "header": layout.header_line},
        native=[grid.names[place] for place in native],
        locked={
            place: [row for row, line in enumerate(grid.lines.tolist()) if (line, field) in locked]
            for place, field in enumerate(grid.fields if locked else ())
        },
        write_back=partial(write_workbook, content, sheet, grid),
        suffixes=(suffix_of(path),),
    )


def _read_sheet(content: bytes, file: str, reading: Reading) -> tuple[str, list[list[object]]]:
    """The name and cells of the sheet that was asked for, or else of the first that has a table."""
    with warnings.catch_warnings(action="ignore"):  # They are about what a save would lose.
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if reading.sheet is not None and reading.sheet not in sheets:
            raise ValueError(f"{file} has no sheet {reading.sheet!r}. It has: {', '.join(sheets)}.")
        for sheet in sheets.values():
            sheet.reset_dimensions()  # Some programs state a wrong size.

        def has_table(name: str) -> bool:
            top = itertools.islice(sheets[name].values, SAMPLED_ROWS)
            return sum(len(row) - row.count(None) > 1 for row in top) > 1

        name = reading.sheet or next(filter(has_table, sheets), next(iter(sheets)))
        if reading.sheet is None and len(sheets) > 1:
            _log.warning(
                "Only the sheet %r of %s is read; --%ssheet names another.",
                name,
                file,
                reading.prefix,
            )
        return name, [list(row) for row in sheets[name].values]


def _as_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return "" if cell is None else str(cell).removesuffix(" 00:00:00").strip()

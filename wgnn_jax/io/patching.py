"""Writing a user's file again with only its holes changed."""

import csv
import gzip
import io
import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from wgnn_jax.io.cells import as_typed
from wgnn_jax.io.formats import SPACES, read_text
from wgnn_jax.io.output import FORMATS, inert, replacing, write_table
from wgnn_jax.io.tables import Table

# For each line, the new content of some of its fields.
Patches = dict[int, dict[int, Any]]


def output_formats(source: Path) -> tuple[str, ...]:
    """Text is patched whatever the output is called, so its own suffix is allowed too."""
    return tuple(dict.fromkeys([*FORMATS, source.suffix.lower()]))


def write_filled(path: Path, table: Table, holed: pd.DataFrame, filled: pd.DataFrame) -> None:
    """`holed` is some of the table's columns as they were read, and `filled` the same, filled."""
    grid, suffix, source = table.grid, path.suffix.lower(), Path(table.name)
    if (
        grid is None
        or suffix in (".parquet", ".npz")
        or (grid.separator is None) != (suffix == ".xlsx")
    ):
        whole = table.cells.astype(object) if grid else table.cells.copy()
        for name, column in filled.items():
            whole[name] = column
        write_table(path, whole)
        return
    patches: Patches = defaultdict(dict)
    for name in filled:
        changed = holed[name].isna() & filled[name].notna()
        values, typed = filled[name][changed], table.cells[name][holed[name].notna()]
        if grid.separator is not None and len(values):
            texts = as_typed(values, typed.unique()[:1000].tolist(), table.decimal)
            is_text, values = values.dtype.kind == "O", pd.Series(texts, values.index)
            values = inert(values) if is_text else values
        field = int(grid.cells.columns[table.cells.columns.get_loc(name)])
        for line, value in zip(values.index.tolist(), values.tolist(), strict=True):
            patches[line][field] = value
    with replacing(path) as draft:
        if grid.separator is None:
            _patch_workbook(source, draft, patches)
        else:
            start = int(grid.cells.index[0])
            content = _patch_text(read_text(source), grid.separator, start, patches).encode()
            draft.write_bytes(gzip.compress(content, 6, mtime=0) if suffix == ".gz" else content)


def _patch_text(text: str, separator: str, start: int, patches: Patches) -> str:
    mark = "\ufeff" * text.startswith("\ufeff")
    records = io.StringIO(text[len(mark) :], newline="").readlines()
    delimiter = " " if separator == SPACES else separator
    if '"' in text:
        records[start - 1 :] = _joined(records[start - 1 :], delimiter)
    gap = r"[ \t]" if separator == SPACES else re.escape(separator)
    other = r"[^ \t]" if separator == SPACES else f"[^{gap}]"
    run = "+" if separator == SPACES else ""
    field = re.compile(rf'{gap}{run}( *"(?:[^"]|"")*"{other}*|{other}*)')
    special = re.compile(rf'{gap}|["\r\n]')
    for line, changes in patches.items():
        body = records[line - 1].rstrip("\r\n")
        if separator != SPACES and '"' not in body:
            fields = body.split(separator)
            gaps = ["", *[separator] * (len(fields) - 1)]
        else:  # A separator in front gives an empty first field something to match.
            padded = delimiter + body
            found = list(field.finditer(padded))
            fields, gaps = [m[1] for m in found], [padded[m.start() : m.start(1)] for m in found]
            gaps[0] = gaps[0][1:]
        absent = max(changes) + 1 - len(fields)
        fields, gaps = fields + [""] * absent, gaps + [delimiter] * absent
        for place, value in changes.items():
            fields[place] = '"' + value.replace('"', '""') + '"' if special.search(value) else value
        records[line - 1] = "".join(map(str.__add__, gaps, fields)) + records[line - 1][len(body) :]
    return mark + "".join(records)


def _joined(lines: list[str], delimiter: str) -> list[str]:
    """The lines, joined where a quoted cell runs over several."""
    limit = csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    ends = [0, *(reader.line_num for _ in reader)]
    csv.field_size_limit(limit)
    return ["".join(lines[a:b]) for a, b in itertools.pairwise(ends)]


def _patch_workbook(source: Path, draft: Path, patches: Patches) -> None:
    import openpyxl

    book = openpyxl.load_workbook(source)
    for line, changes in patches.items():
        for field, value in changes.items():
            cell = book.worksheets[0].cell(line, field + 1, value)
            if isinstance(value, str):
                cell.data_type = "s"  # Not a formula, whatever it starts with.
    book.save(draft)

"""Cutting text into records and their fields, with no stray quote ever joining two rows."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from wgnn_jax.io.arrow_text import trimmed
from wgnn_jax.io.formats.grid import columns_of
from wgnn_jax.io.numbers import looks_numerical

# The csv module's records are turned into columns this many cells at a time.
_CELLS_AT_ONCE = 2**18
_BLOCK_BYTES = 2**22
# It stands in for `::`, since both parsers take a separator of one character.
_UNIT_SEPARATOR = "\x1f"


@dataclasses.dataclass(frozen=True)
class Dialect:
    separator: str  # A space stands for any run of spaces and tabs.
    escape: str | None = None  # The backslash, if it goes before a quote inside quotes.

    @cached_property
    def field(self) -> re.Pattern:
        """Matches a separator, and the field after it as it was typed."""
        gap = r"[ \t]+" if self.separator == " " else re.escape(self.separator)
        rest, inside = rf"(?:(?!{gap})[^\r\n])*", r'[^"\\]|\\.|""' if self.escape else '[^"]|""'
        return re.compile(rf'{gap}( *"(?:{inside})*+"{rest}|{rest})', re.DOTALL)

    def quoted(self, text: str) -> str:
        """`text` as a field."""
        if self.separator not in text and not re.search('["\r\n\t]', text):
            return text
        return '"' + text.replace('"', (self.escape or '"') + '"') + '"'


class Record(NamedTuple):
    line: int  # its first, counted from 1
    lines: int
    fields: list[str]


class Fields(NamedTuple):
    columns: list[pa.Array]
    lines: np.ndarray  # [rows]: each record's first line
    spans: dict[int, int]  # by first line, the length of each record that has several


def split_lines(utf8: bytes) -> list[str]:
    """With their ends. `str.splitlines` would also split at characters that no parser does."""
    # A sample may end in the middle of a character.
    return [line.decode(errors="ignore") for line in utf8.splitlines(keepends=True)]


def records(
    lines: list[str], dialect: Dialect, first_line: int, file: str, width: int = 0
) -> Iterator[Record]:
    """Those that are not blank. `width` is that of the record above the `lines`, if any."""
    separator = dialect.separator
    if separator in ("::", " "):
        old, separator = ("::", _UNIT_SEPARATOR) if separator == "::" else ("\t", " ")
        lines = [line.replace(old, separator).strip(" \r\n") + "\n" for line in lines]
    csv.field_size_limit(2**31 - 1)
    done = 0
    while done < len(lines):
        start = done
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
        for fields in reader:
            first, done = done, start + reader.line_num
            where = f"{file}, line {first_line + first}"
            stray = done > first + 1 and _is_stray(lines[first:done], separator, width, where)
            if stray:
                typed = Dialect(separator).field.findall(separator + lines[first])
                fields = [cell[1:-1] if re.fullmatch('".*"', cell) else cell for cell in typed]
                done = first + 1
            if any(fields):
                width = len(fields)
                yield Record(first_line + first, done - first, fields)
            if stray:
                break


def _is_stray(lines: list[str], separator: str, width: int, where: str) -> bool:
    """Whether the quote that joins these lines is part of a cell, as in `"Big Jim` or `5"`.

    `width` is that of the record above them.
    """
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    split = Dialect(separator).field.findall
    first, *others = (split(separator + line) for line in lines if line.strip())
    if len(first) < max(2, width) or not others or any(len(row) != len(first) for row in others):
        return False
    places = [place for place, cell in enumerate(first) if looks_numerical(cell.strip())]
    if not places:
        raise ValueError(
            f"{where}: a quote may start a cell of {len(lines)} lines, but each of those also "
            'looks like a row. Write a quote that is part of a cell as "", inside quotes.'
        )
    return any(looks_numerical(row[place].strip()) for row in others for place in places)


def read_fields(
    utf8: bytes, start: int, dialect: Dialect, width: int, first_line: int, file: str
) -> Fields:
    """The text from byte `start` on, as `width` columns, less the spaces around each cell."""
    if (columns := _read_regular(utf8, start, dialect, width)) is not None:
        fields = Fields(columns, first_line + np.arange(len(columns[0])), {})
    else:
        fields = _read_any(split_lines(utf8[start:]), dialect, width, first_line, file)
    return fields._replace(columns=[trimmed(cells) for cells in fields.columns])


def _read_regular(utf8: bytes, start: int, dialect: Dialect, width: int) -> list[pa.Array] | None:
    """Arrow is several times as fast as the csv module, if each line is one whole record."""
    separator, has_quotes = dialect.separator, utf8.find(b'"', start) >= 0
    if separator == "::":
        separator = _UNIT_SEPARATOR
        utf8, start = utf8[start:].replace(b"::", separator.encode()), 0
    if separator == " ":
        if utf8.find(b"  ", start) >= 0 or utf8.find(b"\t", start) >= 0:
            return None
    elif has_quotes and re.search(f'{re.escape(separator)} +"'.encode(), utf8):
        return None
    names, end = list(map(str, range(width))), len(utf8)
    while end > start and utf8[end - 1] in b"\r\n":
        end -= 1
    try:
        columns = pyarrow.csv.read_csv(
            pa.py_buffer(utf8)[start:end],
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
    if has_quotes:
        newlines, returns, both = (utf8.count(x, start, end) for x in (b"\n", b"\r", b"\r\n"))
        if len(columns[0]) != 1 + newlines + returns - both:
            return None
    # Each column's pieces are freed as soon as they are joined.
    return [columns.pop(0).combine_chunks() for _ in names]


def _read_any(texts: list[str], dialect: Dialect, width: int, first_line: int, file: str) -> Fields:
    lines, spans, parts = [], {}, [columns_of([], width)]
    found = records(texts, dialect, first_line, file, width)
    while batch := list(itertools.islice(found, 1 + _CELLS_AT_ONCE // width)):
        for line, span, fields in batch:
            if len(fields) != width:
                _fit_to(width, fields, dialect, f"{file}, line {line}")
            lines.append(line)
            if span > 1:
                spans[line] = span
        parts.append(columns_of([record.fields for record in batch], width))
    columns = [pa.concat_arrays(chunks) for chunks in zip(*parts, strict=True)]
    return Fields(columns, np.array(lines, int), spans)


def _fit_to(width: int, fields: list[str], dialect: Dialect, where: str) -> None:
    """Spreadsheets leave out the empty cells at a line's end, or add some."""
    if "".join(fields[width:]).strip():
        raise ValueError(
            f"{where} has {len(fields)} fields, and the table has {width}. Quote cells that hold "
            "the separator, or pass --skip with the number of lines above the table."
        )
    if dialect.separator == " " and len(fields) < width:
        raise ValueError(
            f"{where}: a cell is absent, and between spaces it can't be told which. Write holes "
            "as NA."
        )
    fields[:] = [*fields, *[""] * width][:width]

"""Each file format as a grid of text, before anything is known about its header or its columns."""

import csv
import dataclasses
import gzip
import io
import itertools
import logging
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from wgnn_jax.memory import check_memory

MAX_BYTES = 2**31
SPACES = r"\s+"

_SEPARATORS = ("\t", ";", ",", "|", "::", " ")
_COMMENT = re.compile(r"[#%]+(\s|$)|```")
_ARFF_COLUMN = re.compile(r"""(?im)^@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))\s+(\{?)""")
_SAMPLED_LINES = 200

_log = logging.getLogger("wgnn_jax")


@dataclasses.dataclass(frozen=True)
class Grid:
    """Rows are labelled by line from 1, and columns by field from 0. Empty rows are left out."""

    cells: pd.DataFrame  # categories of stripped text
    separator: str | None  # None for a workbook
    names: tuple[str, ...] = ()  # where the format gives them
    nominal: tuple[str, ...] = ()  # of those, the ones that it declares as categories


def read_text(path: Path) -> str:
    """With its line ends and any byte order mark as they are."""
    if path.suffix in (".Z", ".zip", ".bz2", ".xz"):
        how = f"gzip -dc {path.name}" if path.suffix == ".Z" else "its own tool"
        raise ValueError(f"{path} is compressed in a format other than .gz. Unpack it with {how}.")
    check_size(path, path.stat().st_size)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8", newline="") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is cut off, or is not a gzip file: {error}.") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    check_size(path, len(text))
    return text


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds over {MAX_BYTES // 2**30} GB, which is the limit.")
    check_memory(8 * size, f"Reading {path}")


def text_grid(path: Path, skip: int | None, comments: bool) -> Grid:
    """`skip` counts the lines above the table, or is found. `comments` allows them on any line."""
    text, declared = read_text(path).removeprefix("\ufeff"), {}
    text = text.rstrip("\r\n").removesuffix("\n```")  # Pasted from Markdown.
    if comments and "#" in text:
        text = re.sub(r"(?m)^#+(?:[ \t][^\r\n]*)?(?=\r|$)", "", text)
    if ".arff" in path.name.lower() and (arff := re.search(r"(?im)^@data", text)):
        declared = {"".join(c[:3]): c[3] for c in _ARFF_COLUMN.findall(text[: arff.start()])}
        skip = text.count("\n", 0, arff.start()) + 1
    lines = list(itertools.islice(io.StringIO(text[: 2**23], newline=""), (skip or 0) + 5000))
    numbered = [(i, line) for i, line in enumerate(lines) if i >= (skip or 0) and line.strip()]
    while numbered and (_COMMENT.match(numbered[0][1]) or re.match(r"sep=.\s*$", numbered[0][1])):
        del numbered[0]
    if not numbered:
        raise ValueError(f"{path} is empty.")
    separator, width = _separator([line for _, line in numbered[:_SAMPLED_LINES]])
    start = numbered[0][0] if skip is not None else _start(path, numbered, separator, width)
    parsed_by = {" ": SPACES, "::": ":"}.get(separator, separator)
    body = text[sum(map(len, lines[:start])) :]
    try:
        cells = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=parsed_by,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + start), cause)
        raise ValueError(
            f"{path} is not a table that starts on line {start + 1}: {cause}. Quote cells that "
            "hold the separator, or pass --skip with the number of lines above the table."
        ) from error
    cells = _tidy(cells.set_axis(cells.index + start + 1))
    if separator == " " and (short := cells.index[cells.iloc[:, -1] == ""]).size:
        raise ValueError(
            f"{path}, line {short[0]}: a cell is absent, and between spaces it can't be told "
            "which. Write holes as NA."
        )
    return Grid(cells, parsed_by, tuple(declared), tuple(filter(declared.get, declared)))


def workbook_grid(path: Path, skip: int | None) -> Grid:
    check_size(path, 10 * path.stat().st_size)
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            cells, sheets = (
                pd.read_excel(book, header=None, dtype=object, na_filter=False),
                book.sheet_names,
            )
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is cut off, or is not an xlsx workbook.") from error
    if len(sheets) > 1:
        _log.warning("Only the first sheet of %s is read: %r.", path, sheets[0])
    cells = cells.map(lambda cell: str(cell).removesuffix(" 00:00:00"))
    return Grid(_tidy(cells.set_axis(cells.index + 1).iloc[skip or 0 :]), None)


def _fields(lines: list[str], separator: str) -> list[list[str]]:
    if separator in (" ", "::"):
        lines = [line.replace("\t", " ").replace("::", ":").strip() for line in lines]
    try:
        return list(csv.reader(lines, delimiter=separator[0], skipinitialspace=True))
    except csv.Error:  # A field of enormous length, which pandas will read or refuse.
        return [line.split(separator[0]) for line in lines]


def _separator(lines: list[str]) -> tuple[str, int]:
    """The first that splits about as many lines alike as any does, and how many fields it makes."""
    found = []
    for separator in _SEPARATORS:
        if any(separator in line for line in lines):
            widths = Counter(len(row) for row in _fields(lines, separator) if len(row) > 1)
            width = max(widths, key=lambda w: (widths[w], w), default=1)
            found.append((widths[width] / len(lines), separator, width))
    best = max((share for share, _, _ in found), default=0)
    chosen = [(separator, width) for share, separator, width in found if share >= 0.6 * best]
    return chosen[0] if best >= 0.3 else (",", 1)


def _start(path: Path, numbered: list[tuple[int, str]], separator: str, width: int) -> int:
    """The first line with a field for each column. Words above it are a title."""
    for index, line in numbered[:_SAMPLED_LINES]:
        fields = _fields([line], separator)[0]
        if any(fields) and (len(fields) >= width or line.count('"') % 2):
            return index
        if (
            len(fields) > 1
            and any(fields)
            and (separator != " " or not re.search("[A-Za-z]", line))
        ):
            raise ValueError(
                f"{path}, line {index + 1} has {len(fields)} fields, and most have {width}. If "
                f"it is a title, pass --skip {index + 1}; if it is the header, name every column."
            )
        if any(fields):
            _log.warning(
                "%s, line %d is taken for a title: %r.", path, index + 1, line.strip()[:60]
            )
    return numbered[0][0]


def _tidy(cells: pd.DataFrame) -> pd.DataFrame:
    columns, filled = {}, np.zeros(len(cells), bool)
    for field, column in cells.items():
        codes, typed = pd.factorize(column.to_numpy(object))
        renumbered, texts = pd.factorize(np.array([*map(str.strip, typed), ""], object))
        codes = renumbered[codes]
        if (used := codes != renumbered[-1]).any():
            columns[field] = pd.Categorical.from_codes(
                codes, pd.Index(texts, object), validate=False
            )
            filled |= used
    return pd.DataFrame(columns, cells.index)[filled]

"""Weka's ARFF files, with dense or sparse rows."""

import re
from functools import partial
from pathlib import Path

import arff
import numpy as np

from wgnn_jax.io.formats.files import Text, read_text
from wgnn_jax.io.formats.grid import columns_of
from wgnn_jax.io.formats.records import split_lines
from wgnn_jax.io.reading import Contents, Fills

# A quoted text, or else a hole.
_HOLE = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?<![^\s,{])(\?)(?![^\s,}])""")


def read_arff(path: Path) -> Contents:
    source = read_text(path)
    lines = split_lines(source.utf8)
    # The library knows no dates, so those are read as text, like any other file's.
    text = re.sub(
        r"""(?im)^(\s*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*$""",
        r"\1string",
        source.utf8.decode(),
    )
    try:
        table = arff.loads("\n".join(line.strip() for line in split_lines(text.encode())))
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"{path} is not a valid ARFF file: {error}") from error
    start = next(i for i, line in enumerate(lines) if line.strip().lower().startswith("@data")) + 1
    numbers = [i + 1 for i in range(start, len(lines)) if lines[i].strip()[:1] not in ("", "%")]
    rows = [[_as_text(cell) for cell in row] for row in table["data"]]
    kinds = dict(table["attributes"])
    return Contents(
        names=list(kinds),
        columns=columns_of(rows, len(kinds)),
        rows=np.array(numbers, int),
        unit="line",
        facts={"format": "ARFF", "encoding": source.encoding},
        declared=[name for name, kind in kinds.items() if isinstance(kind, list)],
        native=[name for name, kind in kinds.items() if kind in ("NUMERIC", "REAL", "INTEGER")],
        write_back=partial(_write_back, source, numbers, table["data"]),
        suffixes=(".arff",),
    )


def _as_text(cell: str | float | None) -> str:
    return (
        repr(cell).removesuffix(".0")
        if isinstance(cell, float)
        else ""
        if cell is None
        else str(cell)
    )


def _write_back(
    source: Text, numbers: list[int], rows: list[list], path: Path, fills: Fills
) -> None:
    """In a dense row and in a sparse one alike, the question marks are its holes, in order."""
    changes: dict[int, dict[int, str]] = {}
    for place, fill in fills.items():
        for row, text in zip(fill.rows.tolist(), fill.texts, strict=True):
            changes.setdefault(row, {})[place] = arff.encode_string(text)
    lines = split_lines(source.utf8)
    for row, changed in changes.items():
        line, holes = (
            lines[numbers[row] - 1],
            [j for j, cell in enumerate(rows[row]) if cell is None],
        )
        marks = [match for match in _HOLE.finditer(line) if match[1]]
        if len(marks) == len(holes) and set(changed) <= set(holes):
            for place, mark in reversed(list(zip(holes, marks, strict=True))):
                line = line[: mark.start()] + changed.get(place, "?") + line[mark.end() :]
        else:  # A value that --missing made a hole is among them, so the row is written anew.
            cells = ("?" if x is None else arff.encode_string(_as_text(x)) for x in rows[row])
            ending = line[len(line.rstrip("\r\n")) :]
            line = ",".join(changed.get(j, cell) for j, cell in enumerate(cells)) + ending
        lines[numbers[row] - 1] = line
    source.write(path, "".join(lines))

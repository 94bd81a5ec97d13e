"""Finding a table among a file's first rows: its titles, its header and where its data starts."""

import functools
import logging
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from wgnn_jax.io.dates import looks_like_date
from wgnn_jax.io.holes import MARKERS, QUOTED
from wgnn_jax.io.names import is_role_name
from wgnn_jax.io.numbers import looks_numerical
from wgnn_jax.io.reading import Expected, Reading
from wgnn_jax.io.spelling import canonical

# A header is looked for in this many rows, and on this many columns.
_TOP_ROWS, _COLUMNS = 30, 100
_HOLES = frozenset([*MARKERS, *QUOTED])
# The line that databases and Markdown draw under a header.
_RULE = re.compile(r"[-+=|: ]*(---|===)[-+=|: ]*")

Row = list[str]

_log = logging.getLogger("wgnn_jax")


class Layout(NamedTuple):
    names: Row | None
    header_line: int | None
    first_line: int  # of the data
    width: int


def find_layout(
    rows: dict[int, Row], file: str, reading: Reading, expected: Expected, spaced: bool = False
) -> Layout:
    """`rows` holds the fields of the file's first lines that are not blank, by line number.

    `spaced` says that spaces separate the fields, so that a title may seem to have many.
    """
    lines, table = list(rows), list(rows.values())
    widths = Counter(map(len, table))
    width = max(widths, key=lambda w: (w > 1, widths[w], w))
    start = 0 if reading.skip is not None else _count_titles(table, width, expected, spaced)
    for line, title in zip(lines[:start], table, strict=False):
        _log.warning(
            "%s, line %d is taken for a title: %r.", file, line, " ".join(title)[:60].strip()
        )
    lines, (first, *rest) = lines[start:], table[start:]

    if len(first) == width - 1 and len({row[0] for row in rest}) == len(rest) > 0:
        named = ["", *first]  # R names every column but the one of row names.
        first = named if is_header(named, rest, expected) else first
    header = reading.header
    if header is None and (header := is_header(first, rest, expected)) is None:
        raise ValueError(
            f"{file}, line {lines[0]} may be a header or a row of data. Pass "
            f"--{reading.prefix}header or --no-{reading.prefix}header."
        )
    if header and len(first) < max((len(_trimmed(row)) for row in rest[:5]), default=0) == width:
        raise ValueError(
            f"{file}, line {lines[0]} has {len(first)} fields, and most have {width}. If it is a "
            f"title, pass --{reading.prefix}skip {lines[0]}; if it is the header, name every "
            "column."
        )
    if not header:
        return Layout(None, None, lines[0], max(width, len(first)))
    below = 0
    while below < min(3, len(rest) - 1) and _is_subheading(rest[below], rest[below + 1 :]):
        below += 1
        _log.warning("%s, line %d is taken for part of the header.", file, lines[below])
    first_line = lines[below + 1] if rest else lines[0] + 1
    return Layout(
        [QUOTED.get(name, name) for name in first], lines[0], first_line, max(width, len(first))
    )


def is_header(first: Row, rest: list[Row], expected: Expected) -> bool | None:
    """Whether a row is unlike the rows below it. None if the evidence points both ways."""
    votes = _votes(first, rest, expected)
    words, numbers = votes["word above numbers"], votes["number"]
    if votes["known id"] and not words and votes["name"] < 2:
        return False
    if votes["name"] or votes["gap above a count"]:
        return True
    if votes["in sequence"]:  # Such as years, or 0, 1, 2.
        is_clear = numbers > 3 or (numbers > 2 and votes["whole above fractions"] == numbers)
        return True if words or votes["stranger"] or is_clear else None
    if words:
        return True if words >= numbers or words + votes["stranger"] > 1 else None
    alike = numbers + votes["familiar"]
    if votes["stranger"] and alike:
        return False if alike > 2 * votes["stranger"] or (expected.is_list and numbers) else None
    return not alike


def _votes(first: Row, rest: list[Row], expected: Expected) -> Counter[str]:
    """How each cell of a row compares with its column."""
    votes: Counter[str] = Counter()
    sequence = []
    for place, cell in enumerate(first[:_COLUMNS]):
        below = [row[place] for row in rest if place < len(row) and row[place] not in _HOLES]
        if cell in _HOLES:
            counts = below[:3] in (["0", "1", "2"], ["1", "2", "3"]) and len(set(below)) == len(
                rest
            )
            votes["gap above a count"] += counts and cell == "" and place == 0
            continue
        is_known, distinct = canonical(cell) in expected.ids, set(below)
        votes["known id"] += is_known
        if _is_quantity(cell) and _are_quantities(below):
            votes["number"] += 1
            votes["whole above fractions"] += not any(text.isdecimal() for text in below)
            sequence.append((int(cell) if cell.isdecimal() else np.nan, distinct))
        elif is_known or cell in distinct:
            votes["familiar"] += 1
        else:
            votes["name"] += is_role_name(cell) or (cell in expected.names and not cell.isdigit())
            votes[_compare(cell, below, expected)] += 1
    if len(sequence) >= 2 and (np.diff([number for number, _ in sequence]) == 1).all():
        outside = sum(_is_outside(*pair) for pair in sequence)
        like_pandas = outside and first[:3] == ["0", "1", "2"]  # Its names for unnamed columns.
        votes["in sequence"] = like_pandas or 2 * outside >= len(sequence) + expected.is_list
    return votes


def _is_outside(number: float, texts: set[str]) -> bool:
    numbers = [float(text) for text in texts if re.fullmatch(r"-?\d+(\.\d+)?", text)]
    return bool(numbers) and not min(numbers) <= number <= max(numbers)


def _compare(cell: str, below: list[str], expected: Expected) -> str:
    """The vote of a word that its column doesn't repeat."""
    if not below:
        return "none"
    if _are_quantities(below):
        return "word above numbers"
    shape = re.sub(r"\d+", "0", cell)
    if shape != cell and 2 * sum(re.sub(r"\d+", "0", text) == shape for text in below) > len(below):
        return "familiar"  # Such as c17 above c3 and c250.
    are_ids = 2 * sum(canonical(text) in expected.ids for text in below) > len(below)
    return "stranger" if are_ids or len(set(below)) <= len(below) / 4 else "none"


def _count_titles(table: list[Row], width: int, expected: Expected, spaced: bool) -> int:
    """How many rows lie above the header, or above the data if there is no header."""

    def strength(index: int) -> tuple[int, int, int]:
        votes = _votes(table[index], table[index + 1 : index + _TOP_ROWS], expected)
        clear = votes["name"] >= 2 or (votes["word above numbers"] and not votes["number"])
        names = len(set(table[index]) - {""})
        return (
            (names, votes["name"], votes["word above numbers"])
            if clear and 2 * names > width
            else (0, 0, 0)
        )

    def is_lone(row: Row) -> bool:
        """Some words on a line of their own, which a spreadsheet pads to the table's width."""
        is_words = len(_trimmed(row)) == 1 or (
            spaced and len(row) != width and len(row) != width - 1
        )
        return width > 1 and is_words and re.search(r"[^\W\d]", " ".join(row)) is not None

    # A clear header may have anything above it, but rows of data.
    top = [i for i, row in enumerate(table[: min(_TOP_ROWS, len(table) - 1)]) if len(row) == width]
    strengths = {index: strength(index) for index in top}
    best = max(top, key=strengths.__getitem__, default=0)
    if any(strengths.get(best, ())):
        above = [
            row
            for row in table[:best]
            if len(_trimmed(row)) >= width - 1 > 1 or len(row) == width == 2
        ]
        has_data = any(
            _votes(row, table[best + 1 : best + 100], expected)["number"] for row in above
        )
        if strengths[best][1] >= 2 or not has_data:
            return best
    count = next((index for index, row in enumerate(table) if not is_lone(row)), 0)
    are_padded = any(len(row) == width for row in table[:count])
    return 0 if are_padded and not is_header(table[count], table[count + 1 :], expected) else count


def _is_subheading(row: Row, rest: list[Row]) -> bool:
    """A rule, or a row of units or descriptions: it has words wherever the data has numbers."""
    votes = _votes(row, rest, Expected())
    words, cells = votes["word above numbers"], [cell for cell in row if cell not in ("", "-")]
    # A dash stands for "no unit" here, unless the data has dashes for its holes.
    has_dashes = "-" in row and not any("-" in other for other in rest)
    is_words = words >= 2 or (has_dashes and words == len(cells))
    is_data = votes["number"] or votes["familiar"]
    return (is_words and not is_data) or _RULE.fullmatch("".join(row)) is not None


@functools.lru_cache(_TOP_ROWS * _COLUMNS * 2)
def _is_quantity(text: str) -> bool:
    return looks_numerical(text) or looks_like_date(text)


def _are_quantities(texts: list[str]) -> bool:
    texts = texts[-100:]
    return sum(map(_is_quantity, texts)) >= 0.9 * len(texts)


def _trimmed(row: Row) -> Row:
    """Without the empty cells at its end."""
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]

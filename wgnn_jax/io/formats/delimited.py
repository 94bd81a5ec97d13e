"""Text with separators, such as CSV."""

import re
from functools import partial
from pathlib import Path

from wgnn_jax.io.formats.files import Text, read_text, suffix_of
from wgnn_jax.io.formats.grid import Grid, tidy
from wgnn_jax.io.formats.records import Dialect, read_fields, records, split_lines
from wgnn_jax.io.header import find_layout
from wgnn_jax.io.holes import QUOTED
from wgnn_jax.io.reading import SAMPLED_ROWS, Contents, Expected, Fills, Reading

# Above a table: a comment, Excel's note of the separator, or a fence copied from Markdown.
_PREAMBLE = re.compile(r'[#%]+(\s|$)|"?sep=."?\s*$|```')
_PLAIN_LINE = re.compile(r"(?=.*,)[\w .,&+%()-]*\r?\n?", re.ASCII)
# The table's start is looked for in this many bytes, and its dialect in fewer.
_SAMPLED_BYTES, _DIALECT_CHARACTERS, _DIALECT_LINES = 2**22, 2**15, 100
# Of a wide table, fewer lines are enough to show its layout.
_ENOUGH_CHARACTERS, _FEWEST_LINES = 2**18, 130


def read_delimited(path: Path, reading: Reading, expected: Expected) -> Contents:
    source, file = read_text(path), str(path)
    utf8 = source.utf8
    if utf8[-20:].rstrip().endswith(b"\n```"):
        utf8 = utf8.rstrip().removesuffix(b"```")
    if expected.is_list and b"#" in utf8:  # Comments go, and their lines stay.
        utf8 = re.sub(rb"(?m)^#+(?:[ \t][^\r\n]*)?(?=\r|$)", b"", utf8)
    start = reading.skip or 0
    top = _first_lines(utf8, start + SAMPLED_ROWS)
    while start < len(top) and (not top[start].strip() or _PREAMBLE.match(top[start])):
        start += 1
    width = sum(map(len, top[start:])) // max(1, len(top) - start)
    top = top[: start + max(_FEWEST_LINES, _ENOUGH_CHARACTERS // (width + 1))]
    dialect = _find_dialect(top[start:])
    if dialect.escape:  # The parsers would also drop other backslashes, such as that of \N.
        utf8 = re.sub(rb'\\(["\\])', lambda found: found[1].replace(b'"', b'""'), utf8)
    unquoted = re.sub('"[^"]*"', "", "".join(top[start:]))
    has_bare_cells = re.search(r"\w", unquoted) is not None
    utf8 = _keeping_quotes_on_markers(utf8) if has_bare_cells else utf8
    top = _first_lines(utf8, len(top))
    sampled = records(top[start:], dialect, start + 1, file)
    rows = {line: [cell.strip() for cell in fields] for line, _, fields in sampled}
    if not (rows := {line: row for line, row in rows.items() if any(row)}):
        raise ValueError(f"{path} is empty.")
    layout = find_layout(rows, file, reading, expected, spaced=dialect.separator == " ")

    above = len("".join(top[: layout.first_line - 1]).encode())
    fields = read_fields(utf8, above, dialect, layout.width, layout.first_line, file)
    grid = tidy(fields.columns, fields.lines, layout, file, reading)
    separator = dialect.separator
    # The output is this file again, unless its suffix names a format with another separator.
    named = {",": ".csv", ";": ".csv", "\t": ".tsv"}.get(separator, ".txt")
    return Contents(
        names=list(grid.names),
        columns=grid.columns,
        rows=grid.lines,
        unit="line",
        facts={
            "format": "text",
            "encoding": source.encoding,
            "separator": separator,
            "header": layout.header_line,
        },
        separator=separator,
        quotes_text=has_bare_cells and top[min(rows) - 1].count('"') >= 2 * len(grid.names) - 2 > 0,
        write_back=partial(_write_back, source, dialect, grid, fields.spans),
        suffixes=(named, suffix_of(path)),
    )


def _first_lines(utf8: bytes, count: int) -> list[str]:
    lines = split_lines(utf8[:_SAMPLED_BYTES])
    is_cut = len(utf8) > _SAMPLED_BYTES and len(lines) > 1
    return lines[: min(count, len(lines) - is_cut)]


def _find_dialect(lines: list[str]) -> Dialect:
    lines = lines[:_DIALECT_LINES]
    if len({line.count(",") for line in lines}) == 1 and all(map(_PLAIN_LINE.fullmatch, lines)):
        return Dialect(",", None)
    import clevercsv  # It is slow to load, and would say the same of such lines.

    sample = "".join(lines)[:_DIALECT_CHARACTERS]
    # The library knows separators of one character. A bar stands in for `::`.
    doubled = "::" in sample and "|" not in sample
    found = clevercsv.Detector().detect(
        sample.replace("::", "|") if doubled else sample, delimiters=list(",;\t| ")
    )
    separator = (found and found.delimiter) or ","
    escape = "\\" if found and found.escapechar == "\\" and '\\"' in sample else None
    return Dialect("::" if doubled and separator == "|" else separator, escape)


def _keeping_quotes_on_markers(utf8: bytes) -> bytes:
    """Makes a field such as `"NA"` keep its quotes when it is parsed, which tells it from `NA`."""
    markers = "|".join(map(re.escape, QUOTED.values()))
    # Starting with the quote, and not with what comes before it, makes the search much faster.
    field = re.compile(rf'"(?<![^,;\t|\r\n]")({markers})"(?![^,;\t|\r\n])'.encode())
    # Often only the header has quotes, so the search ends at the last one.
    return field.sub(rb'"""\1"""', utf8) if field.search(utf8, 0, utf8.rfind(b'"') + 2) else utf8


def _write_back(
    source: Text, dialect: Dialect, grid: Grid, spans: dict[int, int], path: Path, fills: Fills
) -> None:
    """Only the filled fields change. Every other character stays as it was typed."""
    changes: dict[int, dict[int, str]] = {}
    for place, fill in fills.items():
        for line, text in zip(grid.lines[fill.rows].tolist(), fill.texts, strict=True):
            changes.setdefault(line, {})[grid.fields[place]] = dialect.quoted(text)
    lines, separator = split_lines(source.utf8), dialect.separator
    for line, changed in changes.items():
        span = slice(line - 1, line - 1 + spans.get(line, 1))
        record = "".join(lines[span])
        body = record.rstrip("\r\n")
        if separator != " " and '"' not in body:
            fields = body.split(separator)
            gaps = ["", *[separator] * (len(fields) - 1)]
        else:  # A separator in front gives the first field something to follow.
            found = list(dialect.field.finditer(separator + body))
            fields = [match[1] for match in found]
            gaps = [match.string[match.start() : match.start(1)] for match in found]
            gaps[0] = gaps[0][len(separator) :]
        absent = max(changed) + 1 - len(fields)
        fields, gaps = fields + [""] * absent, gaps + [separator] * absent
        for field, text in changed.items():
            fields[field] = text
        record = "".join(map(str.__add__, gaps, fields)) + record[len(body) :]
        lines[span] = [record, *[""] * (span.stop - span.start - 1)]
    source.write(path, "".join(lines))

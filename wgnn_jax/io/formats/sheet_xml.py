"""A sheet's own XML, in which holes are filled with nothing else in the workbook changed.

A save through openpyxl would drop the results of formulas, and charts, pictures and pivot tables.
"""

import io
import posixpath
import zipfile
from pathlib import Path

import pandas as pd
from lxml import etree
from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, to_excel

from wgnn_jax.io.formats.grid import Grid
from wgnn_jax.io.reading import Fills

_BOOK = "xl/workbook.xml"
# The elements that the format puts before a workbook's settings for calculation.
_BEFORE_CALCULATION = ("sheets", "functionGroups", "externalReferences", "definedNames")


def formulas_and_merges(
    archive: zipfile.ZipFile, sheet: str
) -> tuple[list[tuple[int, int]], list[tuple[int, int, int, int]]]:
    """The line and field of each formula; and each merged range's left, top, right and bottom."""
    xml = archive.read(_member(archive, sheet))
    if not any(tag in xml for tag in (b"<f", b":f", b"mergeCell")):
        return [], []
    root = _parse(xml)
    formulas = [
        (line, field)
        for line, row in _rows(root).items()
        for field, cell in _cells(row).items()
        if cell.find("{*}f") is not None
    ]
    return formulas, [range_boundaries(merge.get("ref")) for merge in root.iter("{*}mergeCell")]


def write_workbook(content: bytes, sheet: str, grid: Grid, path: Path, fills: Fills) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(path, "w") as new:
        member = _member(old, sheet)
        book, root = _parse(old.read(_BOOK)), _parse(old.read(member))
        settings = book.find("{*}workbookPr")
        is_mac = settings is not None and settings.get("date1904") in ("1", "true")
        _fill(root, grid, fills, MAC_EPOCH if is_mac else WINDOWS_EPOCH)
        _recalculate_on_opening(book)
        changed = {_BOOK: book, member: root}
        for info in old.infolist():
            if info.filename in changed:
                new.writestr(
                    info,
                    etree.tostring(
                        changed[info.filename],
                        xml_declaration=True,
                        encoding="UTF-8",
                        standalone=True,
                    ),
                )
            else:
                new.writestr(info, old.read(info))


def _fill(root: etree._Element, grid: Grid, fills: Fills, epoch: pd.Timestamp) -> None:
    rows = _rows(root)
    cells = {line: _cells(rows[line]) for line in grid.lines.tolist() if line in rows}
    for place, fill in fills.items():
        field, lines = grid.fields[place], grid.lines[fill.rows].tolist()
        holes = set(lines)
        others = (row[field] for line, row in cells.items() if field in row and line not in holes)
        # A fill takes the type and the number format of its column's first value.
        model = next((cell for cell in others if len(cell)), etree.Element("c"))
        for line, value, text in zip(lines, fill.values.tolist(), fill.texts, strict=True):
            cell = cells[line].get(field)
            if cell is None:
                cell = cells[line][field] = _child(rows[line], "c")
                rows[line].insert(sorted(cells[line]).index(field), cell)
            style = (
                model.get("s") if isinstance(value, pd.Timestamp) else cell.get("s", model.get("s"))
            )
            cell.clear()
            cell.set("r", f"{get_column_letter(field + 1)}{line}")
            if style is not None:
                cell.set("s", style)
            _set_value(cell, model.get("t", "n"), value, text, epoch)


def _set_value(
    cell: etree._Element, kind: str, value: object, text: str, epoch: pd.Timestamp
) -> None:
    if kind == "b" and text in ("True", "False"):
        cell.set("t", "b")
        _child(cell, "v").text = str(int(text == "True"))
    elif kind in ("n", "d") and isinstance(value, pd.Timestamp):
        _child(cell, "v").text = str(to_excel(value.tz_localize(None).to_pydatetime(), epoch))
    elif kind == "n" and pd.notna(pd.to_numeric(text, errors="coerce")):
        _child(cell, "v").text = text
    else:  # Text in this form is never a formula, whatever it starts with.
        cell.set("t", "inlineStr")
        _child(_child(cell, "is"), "t").text = value if isinstance(value, str) else text


def _recalculate_on_opening(book: etree._Element) -> None:
    """A stored result is out of date if its formula reads a cell that was filled."""
    if (settings := book.find("{*}calcPr")) is None:
        last = [part for part in book if etree.QName(part).localname in _BEFORE_CALCULATION][-1]
        last.addnext(settings := _child(book, "calcPr"))
    settings.set("fullCalcOnLoad", "1")


def _member(archive: zipfile.ZipFile, sheet: str) -> str:
    """The name of a sheet's XML in the archive."""
    entry = next(x for x in _parse(archive.read(_BOOK)).iter("{*}sheet") if x.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = _parse(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(x.get("Target") for x in links if x.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _rows(root: etree._Element) -> dict[int, etree._Element]:
    """By line, from 1. A row or a cell may leave out its place, if it follows the one before."""
    rows, line = {}, 0
    for row in root.iterfind("{*}sheetData/{*}row"):
        rows[line := int(row.get("r", line + 1))] = row
    return rows


def _cells(row: etree._Element) -> dict[int, etree._Element]:
    """By field, from 0."""
    cells, field = {}, -1
    for cell in row.iterfind("{*}c"):
        field = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else field + 1
        cells[field] = cell
    return cells


def _child(parent: etree._Element, name: str) -> etree._Element:
    return etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name))


def _parse(xml: bytes) -> etree._Element:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False))

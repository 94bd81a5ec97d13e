"""Writing results, whole or not at all."""

import contextlib
import logging
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from wgnn_jax.io.formats.files import suffix_of
from wgnn_jax.io.numbers import looks_numerical

TEXT_FORMATS = (".csv", ".tsv")
FORMATS = (*TEXT_FORMATS, ".parquet", ".npz", ".xlsx")

# Text that a spreadsheet would run as a formula. A sign or an @ is harmless if only a number or a
# plain word follows it.
_FORMULA = re.compile(r"\s*(=|[-+@](?![\w.]*\Z))")
# The rows and columns that a sheet can hold.
_SHEET = (2**20, 2**14)

_log = logging.getLogger("wgnn_jax")


def check_output(
    flag: str, path: Path, others: Iterable[Path], formats: Iterable[str] = ()
) -> None:
    """Refuse a path that could not be written, before the work that would fill it."""
    if formats and path.suffix.lower() not in formats:
        raise ValueError(f"{flag} must end in {', '.join(formats)}; got {path}.")
    folder = path.resolve().parent
    special = path.exists() and not (path.is_file() and os.access(path, os.W_OK))
    if special or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(
            f"Can't write {path}: it must be a file in a folder that you can write to."
        )
    for other in others:
        if path.resolve() == other.resolve() or (
            path.exists() and other.exists() and path.samefile(other)
        ):
            raise ValueError(f"{flag} {path} is one of the inputs or outputs. Choose another name.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the path of a draft, which replaces `path` only if the block ends without an error.

    The draft has a new folder to itself, so one that a killed run left behind is never in the way.
    A symbolic link is followed, and an existing file keeps its permissions.
    """
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".wgnn-") as folder:
        yield (draft := Path(folder, "draft" + "".join(path.suffixes[-2:]).lower()))
        # Without this, a power cut could leave the new name on a file whose data never arrived.
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def write_table(path: Path, table: pd.DataFrame, matrix: tuple[str, int] | None = None) -> None:
    """Write `table` in the format that the suffix of `path` names.

    An npz file gets an array for each column. With `matrix=(name, start)`, the columns from
    position `start` on are stored together, as one array called `name`.
    """
    with replacing(path) as draft:
        if draft.suffix == ".npz":
            name, start = matrix or ("", table.shape[1])
            arrays: dict = {
                str(column): cells.to_numpy(str if cells.dtype.kind == "O" else None)
                for column, cells in table.iloc[:, :start].items()
            }
            if matrix:
                arrays |= {name: table.iloc[:, start:].to_numpy()}
                arrays |= {"columns": table.columns[start:].to_numpy(str)}
            _write_arrays(draft, arrays)
        elif draft.suffix == ".parquet":
            table.to_parquet(draft, index=False)
        elif draft.suffix == ".xlsx":
            _write_workbook(draft, table)
        else:
            _write_text(draft, table, "\t" if suffix_of(draft) == ".tsv" else ",")


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """`np.savez` takes the names as keywords, so it can't write an array called "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _write_workbook(path: Path, table: pd.DataFrame) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(table) >= _SHEET[0] or table.shape[1] > _SHEET[1]:
        raise ValueError("A workbook's sheet can't hold a table of this size. Write it as .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def as_cell(value: object) -> object:
        if isinstance(value, pd.Timestamp):  # A workbook has no time zones.
            return value.tz_localize(None)
        if not isinstance(value, str):
            return value
        if ILLEGAL_CHARACTERS_RE.search(value):
            raise ValueError(f"A workbook can't hold the text {value!r}. Write the table as .csv.")
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # It is text, even if it starts with "=".
        return cell

    cells = table.astype(object).where(table.notna(), None)
    for row in [map(str, table.columns), *cells.itertuples(index=False, name=None)]:
        sheet.append([as_cell(value) for value in row])
    book.save(path)


def _write_text(path: Path, table: pd.DataFrame, separator: str) -> None:
    """Arrow formats numbers ten times as fast as pandas, but quotes all texts or none."""
    import pyarrow.csv

    columns, quoted = [], table.shape[1] == 1  # A lone empty cell would be a blank line.
    for _, cells in table.items():
        if cells.dtype.kind == "O":
            cells = inert(cells)
            quoted |= re.search(f'["\r\n{separator}]', "".join(cells.tolist())) is not None
        elif cells.dtype.kind not in "iuf":
            cells = cells.astype(str).where(cells.notna(), "")
        columns.append(pyarrow.array(cells))
    header = list(inert(table.columns.to_series()))
    line = table.head(0).to_csv(sep=separator, index=False, header=header, lineterminator="\n")
    style = {"delimiter": separator, "quoting_style": "needed" if quoted else "none"}
    with pyarrow.output_stream(path) as file:  # It compresses if the suffix is .gz.
        file.write(line.encode())
        options = pyarrow.csv.WriteOptions(include_header=False, **style)
        pyarrow.csv.write_csv(pyarrow.table(columns, names=header), file, options)


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run `text`."""
    return _FORMULA.match(text) is not None and not looks_numerical(text)


def inert(column: pd.Series) -> pd.Series:
    """The column as text, with a leading ' on whatever a spreadsheet would run as a formula."""
    column = column.astype(object).fillna("").astype(str).astype(object)
    formulas = column.isin(list(filter(is_formula, column.unique())))
    if formulas.any():
        _log.warning(
            "%d texts, such as %r, got a leading ' so that spreadsheets don't run them. "
            "Parquet, npz and xlsx output keep them exact.",
            *(formulas.sum(), column[formulas].iloc[0]),
        )
    return column.mask(formulas, "'" + column)

"""Writing results, whole or not at all."""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

FORMATS = (".csv", ".tsv", ".parquet", ".npz")

# Text that a spreadsheet would run as a formula. A sign or an @ is harmless if only a number or a
# plain word follows it.
_FORMULA = r"(?s)\s*(=|[-+@](?![\w.]*$)).*"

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
        yield (draft := Path(folder, "draft" + path.suffix.lower()))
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
            np.savez(draft, **arrays)
        elif draft.suffix == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            _write_text(draft, table, "\t" if draft.suffix == ".tsv" else ",")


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
    table.head(0).to_csv(path, sep=separator, index=False, header=header, lineterminator="\n")
    style = {"delimiter": separator, "quoting_style": "needed" if quoted else "none"}
    with path.open("ab") as file:
        options = pyarrow.csv.WriteOptions(include_header=False, **style)
        pyarrow.csv.write_csv(pyarrow.table(columns, names=header), file, options)


def inert(column: pd.Series) -> pd.Series:
    """The column as text, with a leading ' on whatever a spreadsheet would run as a formula."""
    column = column.astype(object).fillna("").astype(str).astype(object)
    formulas = column.str.fullmatch(_FORMULA)
    if formulas.any():
        _log.warning(
            "%d texts, such as %r, got a leading ' so that spreadsheets don't run them. "
            "Parquet and npz output keep them exact.",
            *(formulas.sum(), column[formulas].iloc[0]),
        )
    return column.mask(formulas, "'" + column)

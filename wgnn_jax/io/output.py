"""Writing results, whole or not at all."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

FORMATS = (".csv", ".tsv", ".parquet", ".npz")

# What a spreadsheet would run. A number, or a plain word after a sign or an @, runs nothing.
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
    """A draft to write, which becomes `path` if the block ends well, and is removed if not."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".wgnn-") as folder:
        yield (draft := Path(folder, "draft" + path.suffix.lower()))
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def write_table(path: Path, table: pd.DataFrame, matrix: tuple[str, int] | None = None) -> None:
    """In an npz file each column is an array; `matrix` names one for those from a place on."""
    texts = [j for j, dtype in enumerate(table.dtypes) if dtype.kind == "O"]
    with replacing(path) as draft:
        if draft.suffix == ".npz":
            name, start = matrix or ("", table.shape[1])
            arrays: dict = {
                str(column): cells.to_numpy(str if j in texts else None)
                for j, (column, cells) in enumerate(table.iloc[:, :start].items())
            }
            if matrix:
                arrays |= {name: table.iloc[:, start:].to_numpy()}
                arrays |= {"columns": table.columns[start:].to_numpy(str)}
            np.savez(draft, **arrays)
        elif draft.suffix == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            table, separator = table.copy(), "\t" if draft.suffix == ".tsv" else ","
            for j in texts:
                table.isetitem(j, inert(table.iloc[:, j]))
            header = list(inert(table.columns.to_series()))
            table.to_csv(draft, sep=separator, index=False, header=header)


def inert(column: pd.Series) -> pd.Series:
    """As text that a spreadsheet shows and does not run."""
    column = column.astype(object).fillna("").astype(str).astype(object)
    formulas = column.str.fullmatch(_FORMULA)
    if formulas.any():
        _log.warning(
            "%d texts, such as %r, got a leading ' so that spreadsheets don't run them. "
            "Parquet and npz output keep them exact.",
            *(formulas.sum(), column[formulas].iloc[0]),
        )
    return column.mask(formulas, "'" + column)

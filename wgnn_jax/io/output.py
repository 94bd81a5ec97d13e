"""Writing a table of results, whole or not at all."""

import logging
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

FORMATS = (".csv", ".parquet", ".npz")

# What a spreadsheet would run. A number, or a plain word after a sign or an @, runs nothing.
_FORMULA = r"(?s)\s*(=|[-+@](?![\w.]*$)).*"

_log = logging.getLogger("wgnn_jax")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that could not be written, before the work that would fill it."""
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"--output must end in {', '.join(FORMATS)}; got {path}.")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(
            f"Can't write {path}: it must be a file in a folder that you can write to."
        )
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"--output {path} is one of the inputs. Choose another name.")


def write_table(path: Path, text: pd.DataFrame, numbers: pd.DataFrame, numbers_name: str) -> None:
    """Columns of ids or labels, then of numbers. An npz file has the numbers as one array."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".wgnn-") as folder:
        draft = Path(folder, "draft" + path.suffix.lower())
        if draft.suffix == ".npz":
            arrays: dict = {name: column.to_numpy(str) for name, column in text.items()}
            arrays |= {numbers_name: numbers.to_numpy(), "columns": numbers.columns.to_numpy(str)}
            np.savez(draft, **arrays)
        elif draft.suffix == ".parquet":
            pd.concat([text, numbers], axis=1).to_parquet(draft, index=False)
        else:
            table = pd.concat([text.apply(_inert), numbers], axis=1)
            table.to_csv(draft, index=False, header=list(_inert(table.columns.to_series())))
        draft.replace(path)


def _inert(column: pd.Series) -> pd.Series:
    column = column.astype(str).astype(object)
    formulas = column.str.fullmatch(_FORMULA)
    if formulas.any():
        _log.warning(
            "%d texts, such as %r, got a leading ' so that spreadsheets don't run them. "
            "Parquet and npz output keep them exact.",
            *(formulas.sum(), column[formulas].iloc[0]),
        )
    return column.mask(formulas, "'" + column)

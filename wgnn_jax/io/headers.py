"""Telling a title, a header, a row of data and a row of totals apart."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from wgnn_jax.io.cells import DATE, HOLES, HOLES_AMONG_NUMBERS, look_numerical, matching, to_numbers

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 1000, 100

_log = logging.getLogger("wgnn_jax")


def has_header(cells: pd.DataFrame) -> bool | None:
    """Whether the first row is unlike the others; None if the evidence points both ways."""
    rows = cells.iloc[:_SAMPLED_ROWS, :_SAMPLED_COLUMNS].to_numpy(object)
    if any(cell.lower() == "id" for cell in rows[0]):
        return True
    named, repeated, unrepeated, numbers, outside = 0, 0, 0, [], 0
    for first, *rest in rows.T:
        rest = np.array([cell for cell in rest if cell not in HOLES + HOLES_AMONG_NUMBERS], object)
        if first in HOLES or rest.size == 0:
            continue
        numerical = look_numerical(np.append(rest, first)) | matching([*rest, first], DATE)
        if numerical[:-1].mean() > 0.9 and numerical[-1]:
            number, others = to_numbers([first], ",")[0], to_numbers(rest, ",")
            numbers.append(number)
            outside += not np.fmin.reduce(others) <= number <= np.fmax.reduce(others)
        elif first in rest:
            repeated += 1
        elif numerical[:-1].mean() > 0.9:
            named += first not in HOLES_AMONG_NUMBERS
        else:
            unrepeated += len(set(rest)) <= len(rest) / 4
    if len(numbers) >= 2 and (np.diff(numbers) == 1).all() and 2 * outside >= len(numbers):
        return (
            True if named or unrepeated or len(numbers) > 3 else None
        )  # Such as years, or 0, 1, 2.
    if named:
        return True if named >= len(numbers) or named + unrepeated > 1 else None
    if unrepeated and len(numbers) + repeated:
        return False if len(numbers) + repeated > 2 * unrepeated else None
    return not (numbers or repeated)


def without_titles(
    cells: pd.DataFrame, path: Path, is_header: Callable[[pd.DataFrame], bool | None]
) -> pd.DataFrame:
    """A spreadsheet pads a title to the table's width: one cell of words, above a header."""
    top = cells.iloc[:10].to_numpy(object)
    alone = (top[:, 1:] == "").all(axis=1) & ~look_numerical(top[:, 0]) & (top.shape[1] > 1)
    count = int(np.argmin(alone))
    if count == 0 or not is_header(cells.iloc[count:]):
        return cells
    _log.warning("%s, line %d is taken for a title: %r.", path, cells.index[0], top[0, 0][:60])
    return cells.iloc[count:]


def refuse_totals(cells: pd.DataFrame, path: Path) -> None:
    """A last row that is called a total and holds a column's sum is no row of data."""
    if len(cells) < 3 or not re.match(r"(?i)(grand )?(total|sum)", cells.iloc[-1, 0]):
        return
    for _, column in cells.iloc[:, 1:_SAMPLED_COLUMNS].items():
        numbers = to_numbers([cell.replace(",", ".") for cell in column])
        if numbers[-1] != 0 and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-3):
            raise ValueError(f"{path}, line {cells.index[-1]} is a row of totals. Remove it.")

"""Cells that an imputer hides from itself, and what they say about its errors."""

import dataclasses
from collections.abc import Hashable, Mapping
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from wgnn_jax.arrays import AnyArray
from wgnn_jax.columns.column import Column
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.learning.holdout import hold_out
from wgnn_jax.tables.hiding import hide_in_patterns, hide_in_runs
from wgnn_jax.tables.warps import Layout, fit_layout

# This share of each column's cells is held out, in this many of its rows at most.
HELD_SHARE, _MOST_ROWS = 0.12, 8000


class Encoded(NamedTuple):
    """A table as a preset's `fit` takes it, with each category spread over 0/1 columns."""

    x: AnyArray  # [rows, width], with NaN in the holes
    owner: np.ndarray  # [width]: the table's column that each encodes
    categorical: np.ndarray  # [width]: booleans
    limits: AnyArray  # [2, width]: the least and the greatest fill


class Findings(NamedTuple):
    """What a preset's `fit` says of the held cells, from a model that was not trained on them."""

    rows: AnyArray  # the positions of rows that have held cells, and perhaps of others
    scores: AnyArray  # [those rows, width]
    history: AnyArray  # of the training, as `Trained` holds it


def standardise(table: Encoded, xp: ModuleType) -> tuple[AnyArray, AnyArray, AnyArray, Layout]:
    """The centre and the unit of each column, the standard cells, and their layout."""
    x, owner, categorical, limits = table
    centre, spread = xp.where(categorical, 0, xp.nanmean(x, axis=0)), xp.nanstd(x, axis=0)
    unit, dtype = (
        xp.where(categorical | (spread == 0), 1, spread),
        jax.dtypes.canonicalize_dtype(float),
    )
    x, limits = (((part - centre[None]) / unit[None]).astype(dtype) for part in (x, limits))
    return centre, unit, x, fit_layout(x, owner, categorical, limits)


def choose_held(
    values: np.ndarray, rng: np.random.Generator, order: np.ndarray | None = None
) -> np.ndarray:
    """Booleans like `values`: about an eighth of each column's cells, and never all of them.

    They fall as the table's own holes do. Runs of holes count if the rows have an `order`.
    """
    holes, rows = np.isnan(values), rng.permutation(len(values))
    held = np.zeros(values.shape, bool)
    for j in range(values.shape[1]):
        seen = rows[~holes[rows, j]][:_MOST_ROWS]
        count = min(int(np.ceil(HELD_SHARE * len(seen))), len(seen) - 1)
        held[:, j] = hold_out(len(values), seen, count, rng)
    key = (int(rng.integers(2**31)),)
    hidings = [hide_in_patterns(key, holes, HELD_SHARE)]
    if order is not None:
        runs = hide_in_runs(key, holes[order], HELD_SHARE)
        hidings.append(runs._replace(cells=runs.cells[np.argsort(order)]))
    for cells, patterned in hidings:
        cells = cells & ~holes
        counts = cells.sum(axis=0)
        held = np.where(patterned & (counts > 0) & (counts < np.sum(~holes, axis=0)), cells, held)
    return held


@dataclasses.dataclass(frozen=True)
class HeldCells:
    """The held-out cells of one column, and what was guessed for them."""

    truth: np.ndarray  # numbers, or positions among the categories
    scores: np.ndarray  # [cells, the column's width]: numbers, or probabilities
    usual: float  # the mean or the mode of the other cells

    def errors(self, column: Column) -> tuple[float, float]:
        """The RMSE or the share wrong: the imputer's, then that of the mean or mode."""
        if self.truth.size == 0:
            return np.nan, np.nan
        best = self.scores.argmax(axis=1) if column.is_spread else self.scores[:, 0]
        misses = [guess - self.truth for guess in (column.plausible(best), self.usual)]
        if column.kind == "categorical":
            ours, usual = (np.mean(miss != 0) for miss in misses)
        else:
            ours, usual = (np.sqrt(np.mean(miss**2)) for miss in misses)
        return float(ours), float(usual)


def held_cells(
    encoder: ColumnEncoder,
    values: np.ndarray,
    held: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> list[HeldCells]:
    """For each modelled column. `scores` are one-hot encoded, for the `rows` that were tried."""
    found, start = [], 0
    for column, cells, hidden in zip(encoder.modelled, values.T, held.T, strict=True):
        others = cells[~hidden & ~np.isnan(cells)]
        usual = (
            np.bincount(others.astype(int)).argmax()
            if column.kind == "categorical"
            else others.mean()
        )
        own, start = scores[hidden[rows], start : start + column.width], start + column.width
        found.append(HeldCells(cells[rows][hidden[rows]], own, float(usual)))
    return found


def summarise(
    encoder: ColumnEncoder,
    held: list[HeldCells],
    holes: np.ndarray,
    relations: Mapping[Hashable, list[str]] | None = None,
) -> pd.DataFrame:
    """`relations` has more notes for some columns."""
    errors = {c.name: cells.errors(c) for c, cells in zip(encoder.modelled, held, strict=True)}
    rows = []
    for column, count in zip(encoder.columns, holes, strict=True):
        note = "; ".join(filter(None, [column.note, *(relations or {}).get(column.name, ())]))
        rows.append((column.kind, note, count, *errors.get(column.name, (np.nan, np.nan))))
    names = pd.Index([column.name for column in encoder.columns], tupleize_cols=False)
    return pd.DataFrame(rows, names, ["kind", "note", "holes", "error", "baseline_error"])

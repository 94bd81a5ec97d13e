"""Cells that an imputer hides from itself, and what they say about its errors."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from wgnn_jax.columns.column import Column
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.learning.holdout import hold_out

# This share of each column's cells is held out, in this many of its rows at most.
_SHARE, _MOST_ROWS = 0.12, 8000
# A drawn number takes the error of one of this many held cells whose guesses are nearest its own.
_DONORS = 25


class Encoded(NamedTuple):
    """A table as a preset's `fit` takes it, with each category spread over 0/1 columns."""

    x: np.ndarray  # [rows, width], with NaN in the holes
    owner: np.ndarray  # [width]: the table's column that each encodes
    categorical: np.ndarray  # [width]: booleans
    limits: np.ndarray  # [2, width]: the least and the greatest fill


class Findings(NamedTuple):
    """What a preset's `fit` says of the held cells, from a model that was not trained on them."""

    scores: np.ndarray  # [rows that have a held cell, width]
    curve: np.ndarray  # [points, 2]: training steps, and the loss on those cells at each


def choose_held(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Booleans like `values`: about an eighth of each column's cells, in some rows; never all."""
    held, rows = np.zeros(values.shape, bool), rng.permutation(len(values))
    for j in range(values.shape[1]):
        seen = rows[~np.isnan(values[rows, j])][:_MOST_ROWS]
        count = min(int(np.ceil(_SHARE * len(seen))), len(seen) - 1)
        held[:, j] = hold_out(len(values), seen, count, rng)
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
        if column.kind == "categorical":
            guesses = self.scores.argmax(axis=1), self.usual
            ours, usual = (np.mean(guess != self.truth) for guess in guesses)
        else:
            guesses = column.plausible(self.scores[:, 0]), self.usual
            ours, usual = (np.sqrt(np.mean((guess - self.truth) ** 2)) for guess in guesses)
        return float(ours), float(usual)

    def draw(self, column: Column, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A plausible value for each row of `scores`.

        The held cells are resampled once a call, so that draws differ by the model's uncertainty as
        well as by noise. A number gets the error of a held cell whose guess was close to its own.
        """
        sample = rng.integers(max(len(self.truth), 1), size=len(self.truth))
        truth, guessed = self.truth[sample], self.scores[sample]
        if column.kind == "categorical":
            counts = np.bincount(truth.astype(int), minlength=column.width)
            expected = np.maximum(guessed, 0).sum(axis=0)
            odds = np.maximum(scores, 1e-6) * (counts + 1) / (expected + 1)
            return np.argmax(np.log(odds) + rng.gumbel(size=odds.shape), axis=1)
        if truth.size == 0:
            return scores[:, 0]
        order, donors = np.argsort(guessed[:, 0]), min(_DONORS, len(truth))
        first = np.searchsorted(guessed[order, 0], scores[:, 0]) - donors // 2
        first = np.clip(first, 0, len(truth) - donors)
        donor = order[first + rng.integers(donors, size=len(first))]
        return scores[:, 0] + truth[donor] - guessed[donor, 0]


def held_cells(
    encoder: ColumnEncoder, values: np.ndarray, held: np.ndarray, scores: np.ndarray
) -> list[HeldCells]:
    """For each modelled column. `scores` are one-hot encoded, for the rows that have held cells."""
    found, tried = [], held[held.any(axis=1)]
    for j, (column, cells) in enumerate(zip(encoder.modelled, values.T, strict=True)):
        others = pd.Series(cells[~held[:, j]])
        usual = others.mode()[0] if column.kind == "categorical" else others.mean()
        own = scores[np.ix_(tried[:, j], encoder.owners == j)]
        found.append(HeldCells(cells[held[:, j]], own, float(usual)))
    return found


def summarise(encoder: ColumnEncoder, held: list[HeldCells], holes: np.ndarray) -> pd.DataFrame:
    errors = {c.name: cells.errors(c) for c, cells in zip(encoder.modelled, held, strict=True)}
    rows = [
        (c.kind, c.note, count, *errors.get(c.name, (np.nan, np.nan)))
        for c, count in zip(encoder.columns, holes, strict=True)
    ]
    names = pd.Index([column.name for column in encoder.columns], tupleize_cols=False)
    return pd.DataFrame(rows, names, ["kind", "note", "holes", "error", "baseline_error"])

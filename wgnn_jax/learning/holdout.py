"""Holding data out of a fit, to stop it, to weigh its parts and to measure its error.

Labels, ratings, cells and histograms are all held out here, as positions in an array.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# With this many judged labels, an accuracy's standard error is about two points.
_ENOUGH_HELD = 500


class Fold(NamedTuple):
    kept: np.ndarray  # the positions to train on
    held: np.ndarray  # the positions to judge on


def hold_out(size: int, candidates: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`[size]` booleans that mark `count` positions, drawn at random from the `candidates`."""
    held = np.zeros(size, bool)
    held[rng.choice(candidates, count, replace=False)] = True
    return held


def deal(positions: np.ndarray, count: int) -> list[np.ndarray]:
    """Up to `count` parts, dealt like cards, so that each stretch of `positions` is shared out."""
    return [positions[start::count] for start in range(min(count, len(positions)))]


def first_parts(positions: np.ndarray, count: int, most: int) -> list[np.ndarray]:
    """`positions` cut into `count` consecutive parts, and only as far as the first `most`."""
    size = -(-len(positions) // count)
    return np.split(positions[:most], range(size, min(most, len(positions)), size))


def stratified_folds(
    positions: np.ndarray, classes: np.ndarray, seed: int, count: int = 5
) -> list[Fold]:
    """Up to `count` random folds of `positions`, each with its share of every class.

    `classes[position]` is a class, counted from 0.
    """
    shuffled = np.random.default_rng(seed).permutation(positions)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    parts = map(np.sort, deal(_spare(by_class, classes), count))
    return folds_of(positions, parts, classes)


def folds_of(positions: np.ndarray, parts: Iterable[np.ndarray], classes: np.ndarray) -> list[Fold]:
    """For each of the `parts` that meets `positions`, the fold that holds their overlap out."""
    spare = _spare(positions, classes)
    overlaps = (part[np.isin(part, spare)] for part in parts)
    return [Fold(positions[~np.isin(positions, held)], held) for held in overlaps if held.size]


def enough_folds(folds: list[Fold]) -> list[Fold]:
    """The first few folds, which together hold out enough to judge by."""
    sizes = np.cumsum([len(fold.held) for fold in folds])
    return folds[: np.searchsorted(sizes, _ENOUGH_HELD) + 1]


def _spare(positions: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Those that may be held out: all but a class's only member, which every fit needs."""
    return positions[np.bincount(classes[positions])[classes[positions]] > 1]

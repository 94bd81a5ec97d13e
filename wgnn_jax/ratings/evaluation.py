"""Pairs held out of a fit, the scores on them, and the baselines that those stand beside."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.lists import padded_count

# A tenth of the ratings is held out up to the first number, and then 4% up to the second.
_FEW_HELD, _MOST_HELD = 1500, 20_000
# In the baseline, each mean is shrunk as if by this many more ratings at the overall mean.
_PRIOR_RATINGS = 3
JUDGED_TOP = 10  # Recommendations are judged by this many, as is usual.


class Held(NamedTuple):
    """The held-out pairs, sorted by user. Every array is `[room]`, and ends with padding."""

    places: AnyArray  # among the sorted pairs
    real: AnyArray  # False for padding
    users: AnyArray
    items: AnyArray
    values: AnyArray  # standardised ratings

    @classmethod
    def at(cls, places: AnyArray, real: AnyArray, *columns: AnyArray) -> "Held":
        """`columns` are the users, the items and the standardised ratings of all the pairs."""
        xp = namespace(places, columns)
        return cls(places, real, *(xp.asarray(x)[places] for x in columns))


class Judgement(NamedTuple):
    """How well ten recommendations found the held-out items that their users liked."""

    users: AnyArray | int  # how many were judged
    ndcg: AnyArray | float
    recall: AnyArray | float
    baseline_ndcg: AnyArray | float  # of recommending the most popular items
    baseline_recall: AnyArray | float


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Ratings that a first fit did not see. Counts are given as their logarithms."""

    ratings: np.ndarray
    predicted: np.ndarray
    baseline: np.ndarray  # from user and item means
    spreads: np.ndarray  # each prediction's, in standard deviations of the training ratings

    @property
    def rmse(self) -> float:
        return rmse(self.predicted, self.ratings)

    @property
    def baseline_rmse(self) -> float:
        return rmse(self.baseline, self.ratings)


def rmse(predicted: np.ndarray, ratings: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - ratings) ** 2)))


def held_count(pairs: int) -> int:
    return min(max(pairs // 25, min(pairs // 10, _FEW_HELD)), _MOST_HELD)


def hold_out_evenly(key: Array, users: AnyArray, items: AnyArray, z: AnyArray) -> Held:
    """One pair from each of many equal stretches of the sorted pairs, which takes no shuffle."""
    size, room = len(users), held_count(padded_count(len(users)))
    count, draws = held_count(size), _uniform(key, room)
    xp, (width, rest) = namespace(draws, users, items, z), divmod(size, max(count, 1))
    stretch = np.minimum(np.arange(room), max(count - 1, 0))
    offsets = xp.minimum((xp.asarray(draws) * width).astype(np.int32), width - 1)
    places = (stretch * width + stretch * rest // max(count, 1)).astype(np.int32) + offsets
    return Held.at(places, np.arange(room) < count, users, items, z)


@quick_jit("size", optimize=False)
def _uniform(key: Array, size: int) -> Array:
    return jax.random.uniform(key, (size,))


def ranking_scores(hits: AnyArray, relevant: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The mean nDCG and recall of `hits`, `[users, top]`, over the users with a `relevant` item.

    `relevant` counts each user's, and a hit is a recommendation that is one of them.
    """
    xp, top = namespace(hits, relevant), hits.shape[1]
    discounts = (1 / np.log2(2 + np.arange(top, dtype=np.float32)))[None]
    best = xp.sum(discounts * (np.arange(top)[None] < relevant[:, None]), axis=1)
    ndcg = xp.sum(hits * discounts, axis=1) / xp.maximum(best, 1)
    recall, users = hits.sum(axis=1) / xp.maximum(relevant, 1), xp.maximum((relevant > 0).sum(), 1)
    return ndcg.sum() / users, recall.sum() / users


def means_baseline(
    users: np.ndarray, items: np.ndarray, ratings: np.ndarray, *pairs: np.ndarray
) -> np.ndarray:
    """The overall mean plus a shrunken mean for the user and one for the item, at `pairs`."""
    ends, rest = (users, items), ratings - ratings.mean()
    biases = [
        np.zeros(1 + max(a.max(), b.max(initial=0))) for a, b in zip(ends, pairs, strict=True)
    ]
    for side in (0, 1) * 3:
        sums, counts = (
            np.bincount(ends[side], weights, len(biases[side]))
            for weights in (rest - biases[1 - side][ends[1 - side]], None)
        )
        biases[side] = sums / (counts + _PRIOR_RATINGS)
    predicted = ratings.mean() + biases[0][pairs[0]] + biases[1][pairs[1]]
    return np.clip(predicted, ratings.min(), ratings.max())

"""Ratings held out of a fit, and the baseline of user and item means that it is compared with."""

import dataclasses

import numpy as np

from wgnn_jax.learning.holdout import hold_out

# A tenth of the ratings is held out up to the first number, and then 4% up to the second.
_FEW_HELD, _MOST_HELD = 1500, 20_000
# In the baseline, each mean is shrunk as if by this many more ratings at the overall mean.
_PRIOR_RATINGS = 3


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Ratings that a first fit did not see."""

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


def choose_held(size: int, seed: int) -> np.ndarray:
    """`[size]` booleans that mark the ratings to hold out."""
    count = min(max(size // 25, min(size // 10, _FEW_HELD)), _MOST_HELD)
    return hold_out(size, np.arange(size), count, np.random.default_rng(seed))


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

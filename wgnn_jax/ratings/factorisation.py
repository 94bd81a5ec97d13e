"""A completed ratings matrix, kept as factors: the parameters that either preset fits.

Everything here is on the scale on which the training ratings have mean 0 and variance 1.
"""

from typing import NamedTuple

import numpy as np

_PAIRS_AT_ONCE = 2**14


class Rows(NamedTuple):
    """The users, or the items. A last row stands for any that the fit never saw.

    A rating's variance is its user's `noise` times its item's, plus the `uncertainty` of both.
    """

    factors: np.ndarray  # [rows + 1, width]
    noise: np.ndarray  # [rows + 1]
    uncertainty: np.ndarray  # [rows + 1]

    @classmethod
    def of(
        cls, factors: np.ndarray, noise: np.ndarray, uncertainty: np.ndarray, rated: np.ndarray
    ) -> "Rows":
        """Adds the last row: the mean of the `rated` ones, and as uncertain as any."""
        return cls(
            np.concatenate([factors, factors[rated].mean(axis=0, keepdims=True)]),
            np.concatenate([noise, noise[rated].mean(keepdims=True)]),
            np.concatenate([uncertainty, uncertainty.max(keepdims=True)]),
        )

    def find(self, positions: np.ndarray) -> np.ndarray:
        """Each position's row, which is the last for one that the fit never saw."""
        return np.where((positions >= 0) & (positions < len(self.noise)), positions, -1)


class Params(NamedTuple):
    users: Rows
    items: Rows


class Fit(NamedTuple):
    """What a preset's `fit` returns."""

    params: Params
    without_held: Params  # from a fit that did not train on the held-out ratings
    curve: np.ndarray  # [points, 2]: training steps, and the RMSE on those ratings at each


def predict(params: Params, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The rating of each pair."""
    users, items, scores = params.users.find(users), params.items.find(items), np.empty(len(users))
    for start in range(0, len(users), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        pairs = params.users.factors[users[part]], params.items.factors[items[part]]
        scores[part] = np.einsum("nk,nk->n", *pairs)
    return scores


def spreads(params: Params, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The standard deviation of each pair's rating about its prediction."""
    users, items = params.users.find(users), params.items.find(items)
    noise = params.users.noise[users] * params.items.noise[items]
    return np.sqrt(noise + params.users.uncertainty[users] + params.items.uncertainty[items])

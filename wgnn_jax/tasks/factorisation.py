"""A completed ratings matrix, kept as factors."""

from typing import NamedTuple

import numpy as np

_PAIRS_AT_ONCE = 2**14


class Rows(NamedTuple):
    """The users, or the items. A last row stands for any that the fit never saw."""

    factors: np.ndarray  # [rows + 1, width]
    noise: np.ndarray  # [rows + 1]: a rating's variance is its user's times its item's,
    doubt: np.ndarray  # [rows + 1]: plus both of these

    @classmethod
    def of(
        cls, factors: np.ndarray, noise: np.ndarray, doubt: np.ndarray, rated: np.ndarray
    ) -> "Rows":
        typical = [x[rated].mean(axis=0, keepdims=True) for x in (factors, noise)]
        added = zip((factors, noise, doubt), (*typical, doubt.max(keepdims=True)), strict=True)
        return cls(*map(np.concatenate, added))

    def find(self, positions: np.ndarray) -> np.ndarray:
        return np.where((positions >= 0) & (positions < len(self.noise)), positions, -1)


class Factorisation(NamedTuple):
    """On the scale on which the training ratings have mean 0 and variance 1."""

    users: Rows
    items: Rows

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        users, items, scores = self.users.find(users), self.items.find(items), np.empty(len(users))
        for start in range(0, len(users), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            pairs = self.users.factors[users[part]], self.items.factors[items[part]]
            scores[part] = np.einsum("nk,nk->n", *pairs)
        return scores

    def spreads(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        users, items = self.users.find(users), self.items.find(items)
        noise = self.users.noise[users] * self.items.noise[items]
        return np.sqrt(noise + self.users.doubt[users] + self.items.doubt[items])

"""A completed ratings matrix, kept as factors: what either preset fits.

Everything here is on the scale on which the training ratings have mean 0 and variance 1.
"""

from typing import NamedTuple

import numpy as np

from wgnn_jax.arrays import AnyArray, is_traced, namespace
from wgnn_jax.ratings.lists import find_rows

_PAIRS_AT_ONCE = 2**14  # Their factors then stay in cache.


class Rows(NamedTuple):
    """The users, or the items. The last row stands for any that the fit never saw.

    A rating's variance is its user's `noise` times its item's, plus the `uncertainty` of both.
    """

    factors: AnyArray  # [rows, width]
    noise: AnyArray  # [rows]
    uncertainty: AnyArray  # [rows]

    @classmethod
    def flat(cls, rows: int, dtype: np.dtype) -> "Rows":
        """For pairs that have no ratings to tell them apart."""
        return cls(np.zeros((rows, 1), dtype), np.ones(rows, dtype), np.zeros(rows, dtype))

    def with_typical(self, rated: AnyArray, count: AnyArray | int) -> "Rows":
        """Rows from `count` on become the mean of the `rated` ones, and as uncertain as any."""
        xp = namespace(self, rated, count)
        real, shares = xp.arange(len(rated)) < count, (rated / rated.sum()).astype(self.noise.dtype)
        return Rows(
            xp.where(real[:, None], self.factors, (shares[:, None] * self.factors).sum(0)[None]),
            xp.where(real, self.noise, (shares * self.noise).sum()),
            xp.where(real, self.uncertainty, (real * self.uncertainty).max()),
        )

    def find(self, positions: AnyArray) -> AnyArray:
        return find_rows(positions, len(self.noise))


class Factorisation(NamedTuple):
    users: Rows
    items: Rows

    @property
    def has_ratings(self) -> bool:
        """False for clicks, whose rows are `Rows.flat`."""
        return self.items.factors.shape[1] > 1

    def predict(self, users: AnyArray, items: AnyArray) -> AnyArray:
        """The rating of each pair."""
        xp = namespace(self, users, items)
        users, items = self.users.find(users), self.items.find(items)
        left, right = xp.asarray(self.users.factors), xp.asarray(self.items.factors)
        if is_traced(self, users, items):
            return xp.sum(left[users] * right[items], axis=-1)
        parts = (slice(i, i + _PAIRS_AT_ONCE) for i in range(0, len(users) + 1, _PAIRS_AT_ONCE))
        return np.hstack([np.einsum("nk,nk->n", left[users[p]], right[items[p]]) for p in parts])

    def spreads(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The standard deviation of each pair's rating about its prediction."""
        users_at, items_at = self.users.find(users), self.items.find(items)
        noise = self.users.noise[users_at] * self.items.noise[items_at]
        return np.sqrt(noise + self.users.uncertainty[users_at] + self.items.uncertainty[items_at])

"""The parameters that either preset fits, and the ratings that they predict."""

from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.ratings.choices import Choices
from wgnn_jax.ratings.evaluation import Held, Judgement
from wgnn_jax.ratings.factorisation import Factorisation
from wgnn_jax.ratings.lists import Lists


class Scale(NamedTuple):
    """How ratings are standardised. For counts, all four numbers are those of their logarithms."""

    mean: AnyArray
    unit: AnyArray
    low: AnyArray
    high: AnyArray
    of_counts: AnyArray  # a boolean

    @classmethod
    def of(cls, ratings: AnyArray, of_counts: bool) -> "Scale":
        xp = namespace(ratings)
        x = xp.log(ratings) if of_counts else ratings
        unit = xp.where(x.min() < x.max(), x.std(), 1)
        return cls._make(map(xp.asarray, (x.mean(), unit, x.min(), x.max(), of_counts)))

    def modelled(self, ratings: AnyArray) -> AnyArray:
        """The ratings as they are; or the counts' logarithms."""
        xp = namespace(self, ratings)
        return xp.where(self.of_counts, xp.log(xp.where(self.of_counts, ratings, 1)), ratings)

    def standardised(self, ratings: AnyArray) -> AnyArray:
        z = (self.modelled(ratings) - self.mean) / self.unit
        return z.astype(jax.dtypes.canonicalize_dtype(float))

    def clipped(self, z: AnyArray) -> AnyArray:
        """Standardised ratings, within the range of the training ratings."""
        ends = ((x - self.mean) / self.unit for x in (self.low, self.high))
        return namespace(self, z).clip(z, *ends)

    def restored(self, z: AnyArray) -> AnyArray:
        """The inverse of `standardised`, within the range of the training ratings."""
        xp = namespace(self, z)
        x = xp.clip(self.mean + self.unit * z, self.low, self.high)
        return xp.where(self.of_counts, xp.exp(xp.where(self.of_counts, x, 0)), x)


class Params(NamedTuple):
    scale: Scale
    factorisation: Factorisation
    history: Lists  # each user's items, which are not recommended again
    candidates: AnyArray  # [items]: True for those that may be recommended
    choices: Choices | None  # None if items are ranked by their predicted ratings alone


class Fitted(NamedTuple):
    """The parameters, and how a first fit did on the pairs that were held out of it."""

    params: Params
    held: Held
    without_held: Factorisation
    curve: AnyArray  # [points, 2]: training steps, and the RMSE at each; NaN for those not reached
    judgement: Judgement | None


def predict(params: Params, users: ArrayLike, items: ArrayLike) -> AnyArray:
    """Predict the rating of each pair. It is pure, and works under `jit`, `vmap` and `grad`.

    Args:
        params: From `fit` or `add_users`.
        users, items: `[pairs]` positions. One that the fit never saw, or -1, is a typical user or
            item.

    Returns:
        `[pairs]` ratings, within the range of those that were fitted. For clicks they are all 1.

    Raises:
        ValueError: If `users` and `items` are not vectors of integers, of one length.

    Example:
        >>> import jax, wgnn_jax as wg
        >>> pairs = [0, 0, 1, 1, 2], [0, 1, 0, 2, 1]
        >>> params = wg.ratings.fit(jax.random.key(0), *pairs, [5, 3, 4, 1, 2])
        >>> bool(1 < jax.jit(wg.ratings.predict)(params, [2], [0])[0] < 5)
        True
    """
    return params.scale.restored(params.factorisation.predict(*as_pairs(users, items)))


def as_positions(name: str, positions: ArrayLike) -> AnyArray:
    array = namespace(positions).asarray(positions)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be a vector of integers, got {array.dtype} of shape {array.shape}."
        )
    return array


def as_pairs(users: ArrayLike, items: ArrayLike) -> tuple[AnyArray, AnyArray]:
    pairs = as_positions("users", users), as_positions("items", items)
    if len(pairs[0]) != len(pairs[1]):
        raise ValueError(
            f"users and items must be vectors of one length, got {len(pairs[0])} and "
            f"{len(pairs[1])}."
        )
    return pairs


def as_ratings(ratings: ArrayLike | None, count: int) -> AnyArray:
    """`[count]` floats. Clicks, which have no ratings, are all 1."""
    values = np.ones(count) if ratings is None else namespace(ratings).asarray(ratings, float)
    if values.shape != (count,) or not count:
        raise ValueError(
            f"ratings must have one value for each of the {count} pairs, and at least one; "
            f"got shape {values.shape}."
        )
    return values

"""Completing a ratings matrix, with graphs over its users and items."""

import dataclasses
from typing import Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.arrays import check_count
from wgnn_jax.graph.construct import GraphLike, read_positions
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, seed_of
from wgnn_jax.memory import check_memory
from wgnn_jax.ratings import auto, factorisation, paper
from wgnn_jax.ratings.evaluation import HeldOut, choose_held, means_baseline
from wgnn_jax.ratings.matrix import Ratings, read_pairs, read_ratings
from wgnn_jax.ratings.ranking import top_items

# A fit's peak memory is about this many bytes for each rating, and for each user or item.
_RATING_BYTES, _ROW_BYTES = 150, 4000


class WGNNCompleter(BaseEstimator):
    """Predicts ratings from Wasserstein embeddings of the users and the items.

    A setting left at None takes the preset's value, which docs/ratings.md lists. One that the
    preset does not use is refused by `fit`.

    Args:
        preset: `"auto"`, a Bayesian factorisation whose prior comes from those embeddings, or
            `"paper"`, the published Multi-WGNN.
        random_state: Seeds the SVD, the held-out ratings and the training. None takes a fresh seed.
        rank: The number of factors of each user and item.
        layers: The number of Wasserstein layers along each graph.
        hops: The barycenters taken in each layer.
        max_steps: Under `"paper"`, the most training steps.

    Attributes:
        held_out_: Training ratings that were held out of a first fit, with its `rmse` on them and
            the `baseline_rmse` of user and item means. None if there are too few to spare.
        curve_: `[points, 2]`: training steps, and the RMSE on those ratings at each.
        repeats_: How many ratings repeated a pair. Each pair counts once, with its mean.
        scale_: The lowest and the highest training rating, between which predictions stay.
        settings_: Every setting as used.

    Example:
        >>> users, items, ratings = [0, 0, 1, 1, 2], [0, 1, 0, 2, 1], [5, 3, 4, 1, 2]
        >>> model = WGNNCompleter().fit(users, items, ratings)
        >>> low, high = model.predict_interval([2], [0])
        >>> bool(1 <= low[0] < model.predict([2], [0])[0] < high[0] <= 5)
        True
        >>> model.recommend([0], top=2).tolist()  # User 0 has rated all but item 2.
        [[2, -1]]
    """

    # What a fit learns, and so what a saved model holds.
    params_: factorisation.Params
    mean_: float  # A rating is this, plus `unit_` times what `params_` predicts.
    unit_: float
    scale_: tuple[float, float]
    rated_: csr_array
    candidates_: np.ndarray
    settings_: dict[str, int]
    repeats_: int
    curve_: np.ndarray
    held_out_: HeldOut | None

    def __init__(
        self,
        preset: str = "auto",
        random_state: int | None = 0,
        *,
        rank: int | None = None,
        layers: int | None = None,
        hops: int | None = None,
        max_steps: int | None = None,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.rank = rank
        self.layers = layers
        self.hops = hops
        self.max_steps = max_steps

    def fit(
        self,
        users: ArrayLike,
        items: ArrayLike,
        ratings: ArrayLike,
        user_graph: GraphLike | None = None,
        item_graph: GraphLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from some of the ratings that users gave to items.

        Args:
            users, items: `[ratings]` positions counted from 0, which are also the graphs' nodes.
            ratings: `[ratings]` numbers, on any scale. Series among these three are joined by
                their indexes.
            user_graph, item_graph: Anything that `as_graph` takes, or None. docs/ratings.md says
                how a NetworkX graph's nodes are numbered.
            progress: Called with a stage's name, the parts of it that are done, and their total.

        Returns:
            This completer.

        Raises:
            ValueError: If the lengths or indexes disagree, a rating is not finite, or a position is
                negative or is not in its graph; or if a setting is out of range, or is one that the
                preset does not use.
            MemoryError: If the job can't fit in the device's memory.
        """
        method, seed = choose_preset(self.preset, auto, paper), seed_of(self.random_state)
        given = read_ratings(users, items, ratings, user_graph, item_graph)
        values, (rows, columns) = given.values, given.shape
        counts = {name: getattr(self, name) for name in ("rank", "layers", "hops", "max_steps")}
        counts = {name: check_count(name, n) for name, n in counts.items() if n is not None}
        settings = method.choose_settings(len(values) / (rows * columns), counts)
        needed = _RATING_BYTES * len(values) + _ROW_BYTES * (rows + columns)
        check_memory(needed, "Completing these ratings", on_device=True)
        mean, unit = float(values.mean()), float(values.std()) or 1.0
        z = ((values - mean) / unit).astype(jax.dtypes.canonicalize_dtype(float))
        held = choose_held(len(z), seed)

        self.params_, without_held, curve = method.fit(
            settings, given, z, held, seed, progress or ignore
        )

        self.mean_, self.unit_, self.scale_ = mean, unit, (float(values.min()), float(values.max()))
        self.rated_, self.candidates_ = given.matrix(np.ones(len(z), bool)), given.known_items()
        self.settings_, self.repeats_ = dataclasses.asdict(settings), given.repeats
        self.curve_ = curve * [1, unit]
        self.held_out_ = self._judged(without_held, given, held) if held.any() else None
        return self

    def predict(self, users: ArrayLike, items: ArrayLike) -> np.ndarray:
        """Predict the rating of each pair.

        Args:
            users, items: `[pairs]` positions. One that the fit never saw, or -1, is a typical user
                or item. Two Series are joined by their indexes, in the order of `users`.

        Returns:
            `[pairs]` ratings, within `scale_`.

        Raises:
            ValueError: If `users` and `items` are not vectors of one length, or can't be joined.
        """
        check_is_fitted(self)
        return self._ratings(self.params_, *read_pairs(users, items))

    def predict_interval(
        self, users: ArrayLike, items: ArrayLike, level: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bound the rating of each pair.

        Args:
            users, items: As for `predict`.
            level: The share of the held-out ratings that such intervals are scaled to hold.

        Returns:
            The lower and the upper bounds, each `[pairs]`, within `scale_`.

        Raises:
            ValueError: If `level` is not between 0 and 1, or as for `predict`.
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, got {level}.")
        predicted, held, (low, high) = self.predict(users, items), self.held_out_, self.scale_
        multiple = self.unit_ * ndtri((1 + level) / 2)
        if held is not None and len(held.ratings) * (1 - level) >= 2:
            multiple = np.quantile(np.abs(held.ratings - held.predicted) / held.spreads, level)
        half = multiple * factorisation.spreads(self.params_, *read_pairs(users, items))
        return np.maximum(predicted - half, low), np.minimum(predicted + half, high)

    def recommend(self, users: ArrayLike, top: int = 10) -> np.ndarray:
        """Find the items with the highest predicted ratings, among those a user has not rated.

        Args:
            users: `[users]` positions.
            top: How many items to find for each.

        Returns:
            `[users, top]` item positions, best first, and -1 once none is left.

        Raises:
            ValueError: If `top` is not a positive integer.
        """
        check_is_fitted(self)
        top, positions = check_count("top", top), read_positions("users", users)
        best = top_items(self.params_, self.rated_, self.candidates_, positions.ravel(), top)
        return best.reshape(*positions.shape, top)

    def _ratings(self, params: factorisation.Params, *pairs: np.ndarray) -> np.ndarray:
        return np.clip(
            self.mean_ + self.unit_ * factorisation.predict(params, *pairs), *self.scale_
        )

    def _judged(self, params: factorisation.Params, given: Ratings, held: np.ndarray) -> HeldOut:
        pairs = given.users[held], given.items[held]
        others = given.users[~held], given.items[~held], given.values[~held]
        return HeldOut(
            ratings=given.values[held],
            predicted=self._ratings(params, *pairs),
            baseline=means_baseline(*others, *pairs),
            spreads=factorisation.spreads(params, *pairs),
        )

"""Completing a ratings matrix, with graphs over its users and items."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.arrays import check_count
from wgnn_jax.estimators.auto_completion import complete_auto
from wgnn_jax.estimators.paper_completion import complete_paper
from wgnn_jax.estimators.presets import completion_settings, seed_of
from wgnn_jax.estimators.progress import Progress, ignore
from wgnn_jax.estimators.ratings import Ratings, read_pairs, read_ratings
from wgnn_jax.graph.construct import read_positions
from wgnn_jax.memory import check_memory

_FEW_HELD, _MOST_HELD, _SCORES_AT_ONCE = 1500, 20_000, 2**22


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Ratings that a first fit did not see."""

    ratings: np.ndarray
    predicted: np.ndarray
    baseline: np.ndarray  # from user and item means
    spreads: np.ndarray

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean((self.predicted - self.ratings) ** 2)))

    @property
    def baseline_rmse(self) -> float:
        return float(np.sqrt(np.mean((self.baseline - self.ratings) ** 2)))


class WGNNCompleter(BaseEstimator):
    """Predicts ratings from Wasserstein embeddings of the users and the items.

    Args:
        preset: `"auto"`, a Bayesian factorisation whose prior comes from those embeddings, or
            `"paper"`, Algorithm 3.
        random_state: Seeds the SVD, the held-out ratings and the training.
        rank, layers, hops: k, L and h; None takes the preset's.
        max_steps: Of the `"paper"` preset's training.

    Attributes:
        held_out_: Training ratings that were held out of a first fit, with its `rmse` on them and
            the `baseline_rmse` of user and item means. None if there are too few to spare.
        curve_: `[points, 2]`: training steps, and the RMSE on those ratings at each.
        repeats_: How many ratings repeated a pair. Each pair counts once, with its mean.
        scale_: The lowest and the highest training rating, between which predictions stay.
    """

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
        users: Any,
        items: Any,
        ratings: Any,
        user_graph: Any = None,
        item_graph: Any = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """`users` and `items` are positions from 0, and so the nodes of the optional graphs."""
        given, seed = (
            read_ratings(users, items, ratings, user_graph, item_graph),
            seed_of(self.random_state),
        )
        overrides = {name: getattr(self, name) for name in ("rank", "layers", "hops", "max_steps")}
        values, (rows, columns) = given.values, given.shape
        settings = completion_settings(self.preset, len(values) / (rows * columns), **overrides)
        needed = 150 * len(values) + 4000 * (rows + columns)
        check_memory(needed, "Completing these ratings", on_device=True)
        mean, unit = float(values.mean()), float(values.std()) or 1.0
        z = ((values - mean) / unit).astype(jax.dtypes.canonicalize_dtype(float))
        count = min(max(len(z) // 25, min(len(z) // 10, _FEW_HELD)), _MOST_HELD)
        held = np.zeros(len(z), bool)
        held[np.random.default_rng(seed).choice(len(z), count, replace=False)] = True

        complete = complete_paper if self.preset == "paper" else complete_auto
        trial, self.factorisation_, curve = complete(
            given, z, held, settings, seed, progress or ignore
        )

        self.mean_, self.unit_, self.scale_ = mean, unit, (float(values.min()), float(values.max()))
        self.settings_, self.repeats_ = dataclasses.asdict(settings), given.repeats
        self.curve_ = curve * [1, unit]
        self.rated_ = given.matrix(np.ones(len(z), bool))
        self.candidates_ = np.flatnonzero(given.counts[1] + _degrees(given, 1))
        pairs = given.users[held], given.items[held]
        baseline = means_baseline(given.users[~held], given.items[~held], values[~held], *pairs)
        found = values[held], self._ratings(trial.scores(*pairs)), baseline, trial.spreads(*pairs)
        self.held_out_ = HeldOut(*found) if count else None
        return self

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """A rating for each pair. A position that the fit never saw, or -1, is a typical one."""
        check_is_fitted(self)
        return self._ratings(self.factorisation_.scores(*read_pairs(users, items)))

    def predict_interval(
        self, users: Any, items: Any, level: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds, scaled so that they held this share of the held-out ratings."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, got {level}.")
        predicted, held = self.predict(users, items), self.held_out_
        multiple = self.unit_ * ndtri((1 + level) / 2)
        if held is not None and len(held.ratings) * (1 - level) >= 2:
            multiple = np.quantile(np.abs(held.ratings - held.predicted) / held.spreads, level)
        half = multiple * self.factorisation_.spreads(*read_pairs(users, items))
        return np.maximum(predicted - half, self.scale_[0]), np.minimum(
            predicted + half, self.scale_[1]
        )

    def recommend(self, users: Any, top: int = 10) -> np.ndarray:
        """`[users, top]`: the best items that each has not rated, best first; -1 past the last."""
        check_is_fitted(self)
        top, positions = check_count("top", top), read_positions("users", users)
        rows, items = self.factorisation_.users.find(positions.ravel()), self.candidates_
        factors, best = self.factorisation_.items.factors[items], np.full((len(rows), top), -1)
        size, kept = max(1, _SCORES_AT_ONCE // len(items)), min(top, len(items))
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            scores = self.factorisation_.users.factors[part] @ factors.T
            known = np.flatnonzero((part >= 0) & (part < self.rated_.shape[0]))
            row, item = self.rated_[part[known]].nonzero()
            scores[known[row], np.searchsorted(items, item)] = -np.inf
            values, places = map(np.asarray, jax.lax.top_k(scores, kept))
            best[start : start + size, :kept] = np.where(values > -np.inf, items[places], -1)
        return best.reshape(*positions.shape, top)

    def _ratings(self, scores: np.ndarray) -> np.ndarray:
        return np.clip(self.mean_ + self.unit_ * scores, *self.scale_)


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
        biases[side] = sums / (counts + 3)
    predicted = ratings.mean() + biases[0][pairs[0]] + biases[1][pairs[1]]
    return np.clip(predicted, ratings.min(), ratings.max())


def _degrees(ratings: Ratings, side: int) -> np.ndarray:
    return np.bincount(np.asarray(ratings.graphs[side].receivers), minlength=ratings.shape[side])

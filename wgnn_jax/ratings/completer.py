"""Predicting ratings and recommending items, with graphs and attributes on either side."""

import copy
import dataclasses
from typing import Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.arrays import check_count
from wgnn_jax.graph.construct import GraphLike, read_positions
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, key_of, seed_of
from wgnn_jax.memory import check_memory
from wgnn_jax.ratings import auto, paper
from wgnn_jax.ratings.attributes import Attributes
from wgnn_jax.ratings.evaluation import HeldOut, Judgement, means_baseline
from wgnn_jax.ratings.layout import Problem
from wgnn_jax.ratings.matrix import (
    check_positions,
    each_pair_once,
    read_pairs,
    read_problem,
    read_rated,
)
from wgnn_jax.ratings.model import Fitted, Params, predict
from wgnn_jax.ratings.new_users import add_users
from wgnn_jax.ratings.ranking import recommend, score_pairs

# A fit's peak memory is about this many bytes for each pair, and for each user or item: with
# ratings or counts to model, and with only clicks.
_PAIR_BYTES, _ROW_BYTES, _CLICKS_ROW_BYTES = 150, 4000, 1500


class WGNNCompleter(BaseEstimator):
    """Predicts ratings, and recommends the items that a user is likely to choose and to like.

    A setting left at None takes the preset's value, which docs/ratings.md lists. One that the
    preset does not use is refused by `fit`.

    Args:
        preset: `"auto"`, a Bayesian factorisation whose prior comes from Wasserstein embeddings,
            with a model of who chooses what; or `"paper"`, the published Multi-WGNN.
        random_state: Seeds the SVD, the held-out ratings and the training. None takes a fresh seed.
        rank: The number of factors of each user and item.
        layers: The number of Wasserstein layers along each graph.
        hops: The barycenters taken in each layer.
        max_steps: Under `"paper"`, the most training steps.
        feedback: What the values are: `"ratings"`, `"counts"` or `"clicks"`. By default, `"auto"`
            finds that from their distribution.
        rank_by: `"choice"`; or `"rating"`, which recommends by the predicted rating alone, and
            saves fitting the model of who chooses what.

    Attributes:
        held_out_: Training ratings that were held out of a first fit, with its `rmse` on them and
            the `baseline_rmse` of user and item means. None if there are too few to spare, and for
            clicks. Counts are compared by their logarithms.
        ranking_: The `ndcg` and `recall` of ten recommendations on the held-out pairs of so many
            `users`, with the `baseline_ndcg` and `baseline_recall` of the most popular items. None
            if there are too few pairs, or if items are ranked by rating.
        feedback_: What the values were taken for.
        shape_: The numbers of users and of items.
        curve_: `[points, 2]`: training steps, and the RMSE on those ratings at each.
        repeats_: How many ratings repeated a pair. It counts once, with their mean, or counts' sum.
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
    params_: Params
    shape_: tuple[int, int]
    feedback_: str
    scale_: tuple[float, float]
    settings_: dict[str, object]
    repeats_: int
    curve_: np.ndarray
    held_out_: HeldOut | None
    ranking_: Judgement | None

    def __init__(
        self,
        preset: str = "auto",
        random_state: int | None = 0,
        *,
        rank: int | None = None,
        layers: int | None = None,
        hops: int | None = None,
        max_steps: int | None = None,
        feedback: str | None = None,
        rank_by: str | None = None,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.rank = rank
        self.layers = layers
        self.hops = hops
        self.max_steps = max_steps
        self.feedback = feedback
        self.rank_by = rank_by

    def fit(
        self,
        users: ArrayLike,
        items: ArrayLike,
        ratings: ArrayLike | None = None,
        user_graph: GraphLike | None = None,
        item_graph: GraphLike | None = None,
        *,
        user_attributes: Attributes | None = None,
        item_attributes: Attributes | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from the items that users chose, and from their ratings if there are any.

        Args:
            users, items: `[ratings]` positions counted from 0, which are also the graphs' nodes.
            ratings: `[ratings]` numbers, on any scale; or counts; or None for clicks. Series among
                these three are joined by their indexes.
            user_graph, item_graph: Anything that `as_graph` takes, or None. docs/ratings.md says
                how a NetworkX graph's nodes are numbered.
            user_attributes, item_attributes: A frame or a matrix with a row for each user, or for
                each item, which may have holes. A frame's index holds the rows' positions.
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
        counts = {name: getattr(self, name) for name in ("rank", "layers", "hops", "max_steps")}
        given = {name: check_count(name, n) for name, n in counts.items() if n is not None}
        feedback = self.feedback
        if feedback is None and method is paper:
            feedback = "clicks" if ratings is None else "ratings"
        if ratings is None and feedback not in ("clicks", None):
            raise ValueError(f"feedback is {feedback!r}, so ratings can't be None.")
        sides = (user_graph, item_graph), (user_attributes, item_attributes)
        problem, repeats = read_problem(read_rated(users, items, ratings), *sides, feedback)
        values, (rows, columns) = problem.values, problem.shape
        density = len(values) / (rows * columns)
        settings = method.choose_settings(density, given | {"rank_by": self.rank_by})
        row_bytes = _CLICKS_ROW_BYTES if problem.feedback == "clicks" else _ROW_BYTES
        needed = _PAIR_BYTES * len(values) + row_bytes * (rows + columns)
        check_memory(needed, "Completing these ratings", on_device=True)

        if method is paper:
            fitted = paper.fit(settings, problem, seed, progress or ignore)
        else:
            fitted = auto.fit_problem(settings, problem, key_of(seed), progress or ignore)

        fitted = jax.device_get(fitted)
        self.params_, self.shape_, self.feedback_ = fitted.params, problem.shape, problem.feedback
        self.scale_ = float(values.min()), float(values.max())
        self.settings_, self.repeats_ = dataclasses.asdict(settings), repeats
        curve = np.asarray(fitted.curve)
        self.curve_ = curve[~np.isnan(curve[:, 1])] * [1, self.params_.scale.unit]
        has_errors = problem.feedback != "clicks" and fitted.held.real.any()
        self.held_out_ = _held_out(fitted, problem) if has_errors else None
        scores = jax.tree.map(lambda x: x.item(), fitted.judgement)
        self.ranking_ = scores if scores and scores.users else None
        return self

    def add_users(
        self, users: ArrayLike, items: ArrayLike, ratings: ArrayLike | None = None
    ) -> Self:
        """Take in new users from their few ratings, or more ratings of known ones, with no refit.

        Args:
            users: `[ratings]` positions. New users take those from `shape_[0]` on.
            items: `[ratings]` positions. One that the fit never saw, or -1, is a typical item.
            ratings: As for `fit`. A pair that the model already has is left as it was.

        Returns:
            A copy of this completer that knows these pairs too. This one does not change.

        Raises:
            ValueError: If a user's position is negative, the ratings are absent though the model
                has some, or as for `fit`.
        """
        check_is_fitted(self)
        if ratings is None and self.feedback_ != "clicks":
            raise ValueError(f"The model was fitted to {self.feedback_}, so it needs the new ones.")
        rated, history = read_rated(users, items, ratings), self.params_.history
        check_positions("user", rated.users, self.shape_[0])
        count, width = max(self.shape_[0], int(rated.users.max()) + 1), len(self.params_.candidates)
        # Unknown items stay apart from each other, so that each one's rating counts.
        is_known = (rated.items >= 0) & (rated.items < self.shape_[1])
        apart = np.where(is_known, rated.items, width + np.arange(len(is_known)))
        rated, _ = each_pair_once(rated._replace(items=apart), self.feedback_)
        is_new, model = ~history.holds(rated.users, rated.items), copy.copy(self)
        if is_new.any():
            users, items, values = (x[is_new] for x in rated)
            ratings = None if self.feedback_ == "clicks" else values
            model.params_ = add_users(self.params_, users, items, ratings, num_users=count)
        model.shape_ = count, self.shape_[1]
        return model

    def predict(self, users: ArrayLike, items: ArrayLike) -> np.ndarray:
        """Predict the rating of each pair.

        Args:
            users, items: `[pairs]` positions. One that the fit never saw, or -1, is a typical user
                or item. Two Series are joined by their indexes, in the order of `users`.

        Returns:
            `[pairs]` ratings, within `scale_`. A count is the median for a pair that is chosen.

        Raises:
            ValueError: If `users` and `items` are not vectors of one length, or can't be joined.
        """
        check_is_fitted(self)
        return np.clip(predict(self.params_, *read_pairs(users, items)), *self.scale_)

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
        check_is_fitted(self)
        pairs, held, (scale, fitted, *_) = read_pairs(users, items), self.held_out_, self.params_
        multiple = ndtri((1 + level) / 2)
        if held is not None and len(held.ratings) * (1 - level) >= 2:
            errors = np.abs(held.ratings - held.predicted) / held.spreads
            multiple = np.quantile(errors, level) / scale.unit
        z, half = scale.clipped(fitted.predict(*pairs)), multiple * fitted.spreads(*pairs)
        low, high = (np.clip(scale.restored(x), *self.scale_) for x in (z - half, z + half))
        return low, high

    def recommend(
        self, users: ArrayLike, top: int = 10, *, rank_by: str | None = None
    ) -> np.ndarray:
        """Find the items that each user is likeliest to choose and like, among those not chosen.

        Args:
            users: `[users]` positions.
            top: How many items to find for each.
            rank_by: `"rating"` ranks by the predicted rating alone. None is as it was fitted.

        Returns:
            `[users, top]` item positions, best first, and -1 once none is left.

        Raises:
            ValueError: If `top` is not a positive integer, or `rank_by` is `"choice"` and the model
                was not fitted for that.
        """
        check_is_fitted(self)
        positions = read_positions("users", users)
        best, _ = recommend(self.params_, positions.ravel(), top, rank_by=rank_by)
        return np.asarray(best, int).reshape(*positions.shape, top)

    def predict_choice(self, users: ArrayLike, items: ArrayLike) -> np.ndarray:
        """Score each pair as `recommend` does.

        Args:
            users, items: As for `predict`.

        Returns:
            `[pairs]` scores from 0 to 1: the chance that this is the user's next liked item, if
            that is on their shortlist. An item that they already have gets 0.

        Raises:
            ValueError: If the model ranks by rating alone, or as for `predict`.
        """
        check_is_fitted(self)
        pairs = read_pairs(users, items)
        return score_pairs(self.params_, *pairs) * ~self.params_.history.holds(*pairs)


def _held_out(fitted: Fitted, problem: Problem) -> HeldOut:
    scale, places = fitted.params.scale, fitted.held.places[fitted.held.real]
    users, items, values = map(np.asarray, (*problem[:2], scale.modelled(problem.values)))
    pairs, others = (
        (users[places], items[places]),
        (np.delete(x, places) for x in (users, items, values)),
    )
    predicted = scale.restored(fitted.without_held.predict(*pairs))
    return HeldOut(
        ratings=values[places],
        predicted=np.asarray(scale.modelled(predicted)),
        baseline=means_baseline(*others, *pairs),
        spreads=fitted.without_held.spreads(*pairs),
    )

"""The default head: views of the nodes, mixed, smoothed along the graph, and mixed again."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wgnn_jax.tasks import views
from wgnn_jax.tasks.mixing import Mixture, fit_mixture
from wgnn_jax.tasks.settings import HeadSettings
from wgnn_jax.tasks.views import Features, Linear

_EVENNESS, _SMOOTHING_EVENNESS = 0.1, 0.03
_LABEL_VIEWS = len(views.LABEL_DEPTHS) - 1


class Fold(NamedTuple):
    kept: np.ndarray  # nodes to train on
    held: np.ndarray  # nodes to judge on


class Classifiers(NamedTuple):
    ridges: tuple[Linear, Linear]
    # These two need many labels.
    on_attributes: Linear | None
    network: Any


class Mixtures(NamedTuple):
    of_views: Mixture
    of_smoothings: Mixture


class Ensemble(NamedTuple):
    classifiers: Classifiers
    with_labels: Mixtures
    without_labels: Mixtures | None  # for graphs on which no label is known


@dataclasses.dataclass(frozen=True)
class Problem:
    features: Features
    codes: np.ndarray  # [nodes]: classes from 0, or -1
    training: np.ndarray  # every node that any fold may train on, so that all share one shape
    num_classes: int
    head: HeadSettings
    seed: int

    def known(self, nodes: np.ndarray) -> np.ndarray:
        known = np.zeros((len(self.codes), self.num_classes), self.features.depths.dtype)
        known[nodes, self.codes[nodes]] = 1
        return known

    @property
    def has_many_labels(self) -> bool:
        return len(self.training) > max(2 * self.features.factors.shape[1], 25 * self.num_classes)


def fit_ensemble(
    problem: Problem, kept: np.ndarray, folds: Sequence[Fold], inductive: bool
) -> Ensemble:
    """Trains on `kept`, with mixtures chosen on each fold's held labels."""
    features, fitted = problem.features, [_fit_classifiers(problem, fold.kept) for fold in folds]
    classes = np.concatenate([problem.codes[fold.held] for fold in folds])

    def fold_views(index: int) -> np.ndarray:
        return _views(fitted[index], problem.head, features, problem.known(folds[index].kept))

    # All folds' views of a large graph would not fit in memory: keep one, and remake the others.
    last, held = np.empty(0), []
    for index, fold in enumerate(folds):
        last = fold_views(index)
        held.append(last[:, fold.held])
    stacked = np.concatenate(held, axis=1)
    firsts = [fit_mixture(stacked, classes, _EVENNESS)]
    if inductive:
        firsts.append(fit_mixture(stacked[:-_LABEL_VIEWS], classes, _EVENNESS))
    smoothed: list[list[np.ndarray]] = [[] for _ in firsts]
    for index, fold in enumerate(folds):
        scores = last if index == len(folds) - 1 else fold_views(index)
        for first, known, parts in zip(firsts, (problem.known(fold.kept), None), smoothed):  # noqa: B905
            parts.append(_smoothed(first, scores, features, known)[:, fold.held])
    mixtures = [
        Mixtures(first, fit_mixture(np.concatenate(parts, axis=1), classes, _SMOOTHING_EVENNESS))
        for first, parts in zip(firsts, smoothed, strict=True)
    ]
    same = np.array_equal(kept, folds[0].kept)
    final = fitted[0] if same else _fit_classifiers(problem, kept)
    return Ensemble(final, mixtures[0], mixtures[1] if inductive else None)


def ensemble_probabilities(
    ensemble: Ensemble, head: HeadSettings, features: Features, known: np.ndarray | None
) -> np.ndarray:
    """`known` has a one-hot row for each node whose label is known, and zeros for the others."""
    mixtures = ensemble.without_labels if known is None else ensemble.with_labels
    assert mixtures is not None
    scores = _views(ensemble.classifiers, head, features, known)
    return mixtures.of_smoothings(_smoothed(mixtures.of_views, scores, features, known))


def _fit_classifiers(problem: Problem, nodes: np.ndarray) -> Classifiers:
    features, rows = problem.features, problem.training
    targets = problem.known(nodes)[rows]
    ridges = views.fit_ridges(features, rows, targets)
    if not problem.has_many_labels:
        return Classifiers(ridges, None, None)
    from wgnn_jax.tasks.classification import fit_network  # Importing Flax takes a while.

    network = fit_network(problem.head, features, rows, targets, problem.seed)
    return Classifiers(ridges, views.fit_on_attributes(features.own, rows, targets), network)


def _views(
    classifiers: Classifiers, head: HeadSettings, features: Features, known: np.ndarray | None
) -> np.ndarray:
    parts = [views.ridge_views(classifiers.ridges, features)]
    if classifiers.on_attributes is not None:
        from wgnn_jax.tasks.classification import network_view

        parts.append(classifiers.on_attributes(features.own)[None])
        parts.append(network_view(head, classifiers.network, features, parts[0].shape[2])[None])
    if known is not None:
        parts.append(views.label_views(features.walk, known))
    return np.concatenate(parts)


def _smoothed(
    first: Mixture, scores: np.ndarray, features: Features, known: np.ndarray | None
) -> np.ndarray:
    probabilities = first(scores[: len(first.weights)])
    if known is not None:
        probabilities = np.where(known.any(axis=1, keepdims=True), known, probabilities)
    return np.asarray(views.smoothed_views(features.walk, probabilities))

"""The default head: views of the nodes, mixed, smoothed along the graph, and mixed again."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wgnn_jax.graph.means import Diffusion
from wgnn_jax.tasks import views
from wgnn_jax.tasks.mixing import Mixture, fit_mixture
from wgnn_jax.tasks.settings import HeadSettings
from wgnn_jax.tasks.views import Features, Linear

_EVENNESS, _SMOOTHING_EVENNESS = 0.1, 0.03
FEW_LABELS = 25  # a class: too few for an MLP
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
        few = max(2 * self.features.factors.shape[1], FEW_LABELS * self.num_classes)
        return len(self.training) > few


class Fitted(NamedTuple):
    """What some nodes' labels gave."""

    classifiers: Classifiers
    known: np.ndarray  # [nodes, classes]
    views: np.ndarray  # [views, nodes, classes]


def fit_ensemble(
    problem: Problem,
    fitted_to: Callable[[np.ndarray], Fitted],
    kept: np.ndarray,
    folds: Sequence[Fold],
    inductive: bool,
) -> tuple[Ensemble, np.ndarray]:
    """The ensemble trained on `kept` and mixed on each fold's held labels, and its probabilities.

    All folds' views of a large graph would not fit in memory, so `fitted_to` is asked for them
    again, the latest first.
    """
    walk, classes = problem.features.walk, [problem.codes[fold.held] for fold in folds]

    def mixture(parts: list[np.ndarray], evenness: float) -> Mixture:
        return fit_mixture(np.concatenate(parts, axis=1), np.concatenate(classes), evenness)

    def smoothed(first: Mixture, nodes: np.ndarray, labelled: bool) -> np.ndarray:
        _, known, scores = fitted_to(nodes)
        return _smoothed(first, scores, walk, known if labelled else None)

    held = [fitted_to(fold.kept).views[:, fold.held] for fold in folds]
    firsts = {False: mixture([x[:-_LABEL_VIEWS] for x in held], _EVENNESS)} if inductive else {}
    firsts[True] = mixture(held, _EVENNESS)
    smoothings: dict[bool, list[np.ndarray]] = {labelled: [] for labelled in firsts}
    for fold, (labelled, first) in itertools.product(folds[::-1], firsts.items()):
        last = smoothed(first, fold.kept, labelled)
        smoothings[labelled].insert(0, last[:, fold.held])
    mixtures = {
        labelled: Mixtures(first, mixture(smoothings[labelled], _SMOOTHING_EVENNESS))
        for labelled, first in firsts.items()
    }
    # `last` is now the first fold's, with labels; with a validation set, that is the final fit.
    if not np.array_equal(kept, folds[0].kept):
        last = smoothed(firsts[True], kept, True)
    ensemble = Ensemble(fitted_to(kept).classifiers, mixtures[True], mixtures.get(False))
    return ensemble, mixtures[True].of_smoothings(last)


def ensemble_probabilities(
    ensemble: Ensemble, head: HeadSettings, features: Features, known: np.ndarray | None
) -> np.ndarray:
    """`known` has a one-hot row for each node whose label is known, and zeros for the others."""
    mixtures = ensemble.without_labels if known is None else ensemble.with_labels
    assert mixtures is not None
    scores = views_of(ensemble.classifiers, head, features, known)
    return mixtures.of_smoothings(_smoothed(mixtures.of_views, scores, features.walk, known))


def fit_classifiers(problem: Problem, nodes: np.ndarray) -> Classifiers:
    features, rows = problem.features, problem.training
    targets = problem.known(nodes)[rows]
    ridges = views.fit_ridges(features, rows, targets)
    if not problem.has_many_labels:
        return Classifiers(ridges, None, None)
    from wgnn_jax.tasks.classification import fit_network  # Importing Flax takes a while.

    network = fit_network(problem.head, features, rows, targets, problem.seed)
    return Classifiers(ridges, views.fit_on_attributes(features.own, rows, targets), network)


def views_of(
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
    first: Mixture, scores: np.ndarray, walk: Diffusion, known: np.ndarray | None
) -> np.ndarray:
    probabilities = first(scores[: len(first.weights)])
    if known is not None:
        probabilities = np.where(known.any(axis=1, keepdims=True), known, probabilities)
    return np.asarray(views.smoothed_views(walk, probabilities))

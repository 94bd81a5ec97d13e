"""Judging a classifier on labels held out of its fit, and all else that a fit reports."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.learning.holdout import Fold
from wgnn_jax.learning.progress import Progress
from wgnn_jax.nodes.labels import Labels

_Z = 1.96  # The normal quantile of a 95% interval.

Model = TypeVar("Model")


@dataclasses.dataclass(frozen=True)
class Trial:
    """Held-out nodes, each with its class and the one predicted without its label."""

    classes: np.ndarray
    predicted: np.ndarray

    def accuracy(self, shares: np.ndarray) -> tuple[float, tuple[float, float]]:
        """The accuracy among nodes with these class `shares`, and Wilson's 95% interval for it.

        Training labels are often balanced where the graph is not, so each class is reweighted.
        """
        counts = np.bincount(self.classes, minlength=len(shares))
        weights = (shares / np.maximum(counts, 1))[self.classes] + 1e-12
        size = weights.sum() ** 2 / np.sum(weights**2)
        p = float(np.average(self.classes == self.predicted, weights=weights))
        middle = p + _Z**2 / (2 * size)
        half = _Z * np.sqrt(p * (1 - p) / size + (_Z / size) ** 2 / 4)
        low, high = (np.array([middle - half, middle + half]) / (1 + _Z**2 / size)).tolist()
        return p, (max(min(low, p), 0.0), min(max(high, p), 1.0))


class Findings(NamedTuple):
    """What a fit found out about its own graph. None of it is needed to classify another."""

    probabilities: np.ndarray  # [nodes, classes]
    embedding: Embedding
    chosen: dict[str, object]  # what the validation labels chose
    curve: np.ndarray  # [points, 2]: training steps, and the validation loss or error at each
    trial: Trial | None


def cross_validate(
    train_on: Callable[[np.ndarray], tuple[Model, np.ndarray]],
    labels: Labels,
    folds: list[Fold],
    progress: Progress,
) -> tuple[Model, np.ndarray, Trial | None]:
    """Train without each fold and judge on it; then train on all the training labels.

    `train_on` takes the nodes to train on, and gives a model and every node's probabilities. The
    last model and its probabilities are returned, with a trial if there are any `folds`.
    """
    predicted, fits = [], len(folds) + 1
    for done, fold in enumerate(folds):
        progress("Training", done, fits)
        predicted.append(train_on(fold.kept)[1][fold.held].argmax(axis=1))
    progress("Training", fits - 1, fits)
    model, probabilities = train_on(labels.training)
    progress("Training", fits, fits)
    if not folds:
        return model, probabilities, None
    held = np.concatenate([fold.held for fold in folds])
    return model, probabilities, Trial(labels.codes[held], np.concatenate(predicted))


def estimate_accuracy(
    findings: Findings, labels: Labels
) -> tuple[float, tuple[float, float]] | tuple[None, None]:
    """The accuracy to expect on the nodes that were not trained on, and its 95% interval."""
    if findings.trial is None:
        return None, None
    others = np.bincount(labels.training, minlength=len(labels.codes)) == 0
    shares = findings.probabilities[others if others.any() else ~others].mean(axis=0)
    return findings.trial.accuracy(shares)

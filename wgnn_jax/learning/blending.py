"""Weighing several models' guesses, on held-out data that none of them has seen.

A blend is a weighted sum, and no weight is negative. Guesses at numbers are weighed by their
squared error, and class scores by their log loss. The weights are few, so they are fitted on the
host, where they cost no compilation.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize, nnls
from scipy.special import log_softmax

# With no labels, class scores of unit spread get equal weights that sum to this total.
_PRIOR_TOTAL = 2.0
_PRIOR_STRENGTH = 0.2


def least_squares_weights(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The weights, none negative, that bring a blend closest to its targets.

    `gram` is `[guesses, guesses]`, the positive definite sums of the guesses' products with each
    other. `moments` is `[guesses]`, the sums of their products with the targets.
    """
    root = np.linalg.cholesky(gram)
    return nnls(root.T, np.linalg.solve(root, moments))[0]


class ClassBlend(NamedTuple):
    weights: np.ndarray  # [models]
    offsets: np.ndarray  # [classes]

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities `[rows, classes]`, from scores `[models, rows, classes]`."""
        logits = np.einsum("m,mrc->rc", self.weights.astype(scores.dtype), scores)
        return np.exp(log_softmax(logits + self.offsets.astype(scores.dtype), axis=1))


def fit_class_blend(
    scores: np.ndarray, classes: np.ndarray, evenness: float
) -> tuple[ClassBlend, np.ndarray]:
    """A logistic regression with one weight a model and one offset a class; and each step's loss.

    It maximises the likelihood of `classes`, so its probabilities are calibrated. `evenness` pulls
    the weights towards each other, since a few labels can't tell similar models apart.
    """
    count, rows, num_classes = scores.shape
    scores = scores - scores.mean(axis=2, keepdims=True, dtype=float)
    spread = np.sqrt(np.mean(scores**2, axis=(1, 2)))
    spread = np.where(spread > 1e-6, spread, 1)
    flat, targets = scores.reshape(count, -1) / spread[:, None], np.eye(num_classes)[classes]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = point[:count], point[count:]
        logs = log_softmax(np.einsum("m,mi->i", weights, flat).reshape(targets.shape) + offsets, 1)
        error, uneven = np.exp(logs) - targets, weights - weights.mean()
        excess = weights.sum() - _PRIOR_TOTAL
        penalty = evenness * count * uneven @ uneven + _PRIOR_STRENGTH * excess**2
        by_weight = 2 * (evenness * count * uneven + _PRIOR_STRENGTH * excess)
        gradient = [np.einsum("mi,i->m", flat, error.ravel()) + by_weight, error.sum(0) + offsets]
        value = penalty + offsets @ offsets / 2 - np.sum(logs * targets)
        return value / rows, np.concatenate(gradient) / rows

    def record(intermediate_result: OptimizeResult) -> None:
        losses.append(intermediate_result.fun)

    start = np.concatenate([np.full(count, _PRIOR_TOTAL / count), np.zeros(num_classes)])
    bounds = [(0, None)] * count + [(None, None)] * num_classes
    losses = [loss_and_gradient(start)[0]]
    best = minimize(
        loss_and_gradient,
        start,
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        tol=1e-7,
        callback=record,
    ).x
    return ClassBlend(best[:count] / spread, best[count:]), np.array(losses)

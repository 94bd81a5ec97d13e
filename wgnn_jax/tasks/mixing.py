"""Weighing several views' class scores, on labels that none of them has seen."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import log_softmax

# With no labels, views of unit spread get equal weights that sum to this.
_PRIOR_TOTAL, _PRIOR_STRENGTH = 2.0, 0.2


class Mixture(NamedTuple):
    weights: np.ndarray  # [views]
    offsets: np.ndarray  # [classes]
    losses: np.ndarray  # at each step of the fit

    def __call__(self, views: np.ndarray) -> np.ndarray:
        """Probabilities `[nodes, classes]` from `[views, nodes, classes]`."""
        logits = np.einsum("v,vnc->nc", self.weights.astype(views.dtype), views)
        return np.exp(log_softmax(logits + self.offsets.astype(views.dtype), axis=1))


def fit_mixture(views: np.ndarray, classes: np.ndarray, evenness: float) -> Mixture:
    """A logistic regression with one weight a view, not negative, and one offset a class.

    It maximises likelihood, so its probabilities are calibrated. `evenness` pulls the weights
    together, as few labels can't tell similar views apart.
    """
    count, nodes, num_classes = views.shape
    views = views - views.mean(axis=2, keepdims=True, dtype=float)
    spread = np.sqrt(np.mean(views**2, axis=(1, 2)))
    spread = np.where(spread > 1e-6, spread, 1)
    flat, targets = views.reshape(count, -1) / spread[:, None], np.eye(num_classes)[classes]

    def loss(fitted: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = fitted[:count], fitted[count:]
        logs = log_softmax(np.einsum("v,vi->i", weights, flat).reshape(targets.shape) + offsets, 1)
        error, uneven = np.exp(logs) - targets, weights - weights.mean()
        excess = weights.sum() - _PRIOR_TOTAL
        penalty = evenness * count * uneven @ uneven + _PRIOR_STRENGTH * excess**2
        by_weight = 2 * (evenness * count * uneven + _PRIOR_STRENGTH * excess)
        gradient = [np.einsum("vi,i->v", flat, error.ravel()) + by_weight, error.sum(0) + offsets]
        value = penalty + offsets @ offsets / 2 - np.sum(logs * targets)
        return value / nodes, np.concatenate(gradient) / nodes

    start = np.concatenate([np.full(count, _PRIOR_TOTAL / count), np.zeros(num_classes)])
    bounds = [(0, None)] * count + [(None, None)] * num_classes
    losses = [loss(start)[0]]

    def record(intermediate_result: OptimizeResult) -> None:
        losses.append(intermediate_result.fun)

    fitted = minimize(loss, start, (), "L-BFGS-B", True, bounds=bounds, tol=1e-7, callback=record).x
    return Mixture(fitted[:count] / spread, fitted[count:], np.array(losses))

"""Prediction intervals for a number, calibrated on held-out errors (normalised split conformal)."""

from typing import NamedTuple

import numpy as np

from wgnn_jax.nodes import likeness
from wgnn_jax.nodes.evaluation import Sample

# In held-out nodes: how hard the expected error is pulled towards being the same everywhere.
_PENALTY = 30.0
_QUANTILES = np.linspace(0, 1, 1001)


class Intervals(NamedTuple):
    """The error to expect at a node, as a log-linear model, and how errors vary around that."""

    limits: np.ndarray  # [2, columns]: the least and the greatest of each of the model's inputs
    slopes: np.ndarray  # [columns]
    multiples: np.ndarray  # of the expected error, at each of the `_QUANTILES`
    sample_size: float  # the effective number of held-out errors

    @classmethod
    def fit(cls, sample: Sample) -> "Intervals":
        columns = _columns(sample.predictions, sample.around)
        sizes = np.abs(sample.truth - sample.predictions)
        deviation = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        z, slopes = (columns - columns.mean(axis=0)) / deviation, np.zeros(columns.shape[1])
        curvature = z.T @ z + _PENALTY * np.eye(len(slopes))
        for _ in range(20 if sizes.any() else 0):  # Fisher scoring, for a gamma regression.
            ratios = sizes / np.exp(z @ slopes)
            gradient = z.T @ (ratios / ratios.mean() - 1) - _PENALTY * slopes
            slopes += 0.5 * np.linalg.solve(curvature, gradient)
        limits = np.stack([columns.min(axis=0), columns.max(axis=0)])
        model = cls(limits, slopes / deviation, _QUANTILES, float(1 / np.sum(sample.weights**2)))
        ratios = sizes / model.expected(sample.predictions, sample.around)
        multiples = np.quantile(ratios, _QUANTILES, weights=sample.weights, method="inverted_cdf")
        return model._replace(multiples=multiples)

    def expected(self, predicted: np.ndarray, around: np.ndarray) -> np.ndarray:
        """The size of each prediction's error, up to one factor."""
        return np.exp(
            (np.clip(_columns(predicted, around), *self.limits) - self.limits[0]) @ self.slopes
        )

    def multiple(self, level: float) -> float:
        """Of the expected error, within which this share of new errors lie."""
        return float(np.interp(level * (1 + 1 / self.sample_size), _QUANTILES, self.multiples))


def _columns(predicted: np.ndarray, around: np.ndarray) -> np.ndarray:
    lacking = likeness.lacks(around)[:, None] == np.arange(1, 4)
    return np.column_stack([predicted, around, lacking])

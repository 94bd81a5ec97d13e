"""How accurate a classifier is likely to be, from labels held out of its fit."""

import dataclasses

import numpy as np

_Z = 1.96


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
        middle, half = (
            p + _Z**2 / (2 * size),
            _Z * np.sqrt(p * (1 - p) / size + (_Z / size) ** 2 / 4),
        )
        low, high = (np.array([middle - half, middle + half]) / (1 + _Z**2 / size)).tolist()
        return p, (max(min(low, p), 0.0), min(max(high, p), 1.0))

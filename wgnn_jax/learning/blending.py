"""Weighing several models' guesses, on held-out data that none of them has seen.

A blend is a weighted sum, and no weight is negative. The weights are few, so they are fitted on the
host, where they cost no compilation.
"""

import numpy as np
from scipy.optimize import nnls


def least_squares_weights(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The weights, none negative, that bring a blend closest to its targets.

    `gram` is `[guesses, guesses]`, the positive definite sums of the guesses' products with each
    other. `moments` is `[guesses]`, the sums of their products with the targets.
    """
    root = np.linalg.cholesky(gram)
    return nnls(root.T, np.linalg.solve(root, moments))[0]

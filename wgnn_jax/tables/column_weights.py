"""How much each guess counts in each column, from its errors on held-out cells."""

import numpy as np

from wgnn_jax.learning.blending import least_squares_weights

# Each column leans on how the guesses did in all columns, as if by this many more cells.
_POOLED_CELLS = 100


def fit_column_weights(errors: np.ndarray, held: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """`[guesses, width]`: for each column, the weights of sum 1 that give the least squared error.

    `errors` is `[guesses, rows, width]`, and is read where the booleans `held`, `[rows, width]`,
    are True. The encoded columns of one `owner` share their weights.
    """
    count, errors = len(errors), np.where(held, errors, 0)
    cells = np.bincount(owner, held.sum(axis=0)) / np.bincount(owner)
    products = np.zeros((len(cells), count, count))
    np.add.at(products, owner, np.einsum("arw,brw->wab", errors, errors, dtype=float))
    # Each column is put in units of its own error, so that none rules the pool.
    products /= np.median(np.einsum("caa->ca", products), axis=1)[:, None, None] + 1e-12
    products *= cells[:, None, None]
    pooled, weights = products.sum(axis=0) / max(cells.sum(), 1), []
    for gram in products + _POOLED_CELLS * pooled + np.eye(count):
        # The least wᵀ G w with Σ w = 1 is a multiple of the least wᵀ G w - 2 Σ w.
        solution = least_squares_weights(gram + 1e-9 * np.diag(np.diag(gram)), np.ones(count))
        weights.append(solution / solution.sum())
    return np.array(weights)[owner].T

"""How much each guess counts in each column, from the guesses' moments on hidden cells."""

from collections.abc import Callable

import numpy as np

from wgnn_jax.learning.blending import least_squares_weights
from wgnn_jax.nodes.filling.guesses import PRIOR_WEIGHTS

# With fewer hidden cells than this, the weights lean on the prior ones.
_ENOUGH_CELLS = 50


def blend_weights(moments: np.ndarray, cells: float) -> np.ndarray:
    """`[columns, guesses]` by least squares, from the `moments` of this many hidden `cells`.

    `moments` is `[folds, columns, guesses + 1, guesses + 1]`. Weights common to all columns come
    first, then each column's change to them. Each part is kept only as far as it helps the folds
    that it was not fitted to, so that where nothing helps, the fill is the column's mean.
    """
    # In a column of rare values, only the hidden cells that held one are evidence.
    well_tried = moments[..., -1, -1].sum(axis=0) >= _ENOUGH_CELLS / 4
    equations = moments[..., :-1, :]  # The normal equations, each with its right side last.
    ridge = np.diag(np.diag(equations.sum(axis=0).sum(axis=0)[:, :-1]) / max(cells, 1) + 1e-9)

    def common(equations: np.ndarray) -> np.ndarray:
        pooled = equations.sum(axis=0)
        gram = pooled[:, :-1] + 3 * ridge + 1e-5 * cells * ridge
        return np.broadcast_to(least_squares_weights(gram, pooled[:, -1]), equations.shape[:2])

    def own(equations: np.ndarray) -> np.ndarray:
        return np.linalg.solve(equations[..., :-1] + 10 * ridge, equations[..., -1:])[..., 0]

    weights, rest = _shrunk(common, equations, pooled=True), equations.copy()
    rest[..., -1] -= np.einsum("fjab,jb->fja", equations[..., :-1], weights)
    weights = weights + _shrunk(own, rest, pooled=False) * well_tried[:, None]
    return weights + max(0, 1 - cells / _ENOUGH_CELLS) * (PRIOR_WEIGHTS - weights)


def _shrunk(
    fit: Callable[[np.ndarray], np.ndarray], folds: np.ndarray, *, pooled: bool
) -> np.ndarray:
    """`fit` on all the `folds`, times the share of it that cross-validation bears out."""
    whole = folds.sum(axis=0)
    fits = np.stack([fit(whole - fold) for fold in folds])
    gains = np.einsum("fja,fja->fj", fits, folds[..., -1])
    costs = np.einsum("fja,fjab,fjb->fj", fits, folds[..., :-1], fits) + 1e-30
    if pooled:
        gains, costs = gains.sum(axis=1, keepdims=True), costs.sum(axis=1, keepdims=True)
    best = gains.sum(axis=0) / costs.sum(axis=0)
    error = np.sqrt(len(folds)) * (gains - best * costs).std(axis=0, ddof=1) / costs.sum(axis=0)
    # A multiple within two standard errors of zero becomes zero. A column's own needs four, since
    # among many columns some pass by chance.
    share = best - (2 if pooled else 4) ** 2 * error**2 / np.maximum(best, 1e-9)
    return fit(whole) * np.clip(share, 0, 1)[:, None]

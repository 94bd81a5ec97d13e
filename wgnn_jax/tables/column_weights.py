"""How much each guess counts in each column, from its errors on held-out cells."""

import numpy as np

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.tables.host import product, repeat, sums_by

# Each column leans on how the guesses did in all columns, as if by this many more cells.
_POOLED_CELLS = 100
_STEPS = 150


def fit_column_weights(errors: AnyArray, held: AnyArray, owner: np.ndarray) -> AnyArray:
    """`[guesses, width]`: for each column, the weights of sum 1 that give the least squared error.

    `errors` is `[rows, guesses, width]`, and is read where the booleans `held`, `[rows, width]`,
    are True. The encoded columns of one `owner` share their weights.
    """
    xp, dtype = namespace(errors, held), errors.dtype
    errors = xp.where(held[:, None], errors, 0).transpose(2, 1, 0).copy()
    sizes = np.maximum(np.bincount(owner, minlength=len(owner)), 1).astype(dtype)
    cells = sums_by(held.sum(axis=0, dtype=dtype), owner) / sizes
    products = sums_by(product(errors, errors.swapaxes(1, 2)), owner)
    # Each column is put in units of its own error, so that none rules the pool.
    own = xp.median(xp.diagonal(products, axis1=1, axis2=2), axis=1)
    products *= (cells / (own + 1e-12))[:, None, None]
    pooled = products.sum(axis=0) / xp.maximum(cells.sum(), 1)
    prior = _POOLED_CELLS * pooled + np.eye(len(pooled), dtype=dtype)
    return _least_on_simplex(products + prior[None])[owner].T


def _least_on_simplex(grams: AnyArray) -> AnyArray:
    """For each gram, the least wᵀ·gram·w.

    Each step moves weight from the worst guess in use to the best one.
    """
    xp, places = namespace(grams), np.arange(grams.shape[1])[None]

    def total(x: AnyArray) -> AnyArray:
        return x.sum(axis=1, keepdims=True)

    def step(weights: AnyArray) -> AnyArray:
        slopes = xp.sum(grams * weights[:, None], axis=2)
        worst = places == xp.where(weights > 0, slopes, -np.inf).argmax(axis=1)[:, None]
        best = places == slopes.argmin(axis=1)[:, None]
        way = best.astype(grams.dtype) - worst.astype(grams.dtype)
        curvature = total(way * xp.sum(grams * way[:, None], axis=2))
        length = -total(way * slopes) / xp.maximum(curvature, 1e-6)
        return weights + way * xp.clip(length, 0, total(weights * worst))

    return repeat(step, _STEPS, 0 * grams[:, 0] + 1 / grams.shape[1])

"""How much each guess counts in each column, from its errors on held-out cells."""

import jax
import jax.numpy as jnp
from jax import Array, lax

# Each column leans on how the guesses did in all columns, as if by this many more cells.
_POOLED_CELLS = 100
_STEPS = 150


def fit_column_weights(errors: Array, held: Array, owner: Array) -> Array:
    """`[guesses, width]`: for each column, the weights of sum 1 that give the least squared error.

    `errors` is `[rows, guesses, width]`, and is read where the booleans `held`, `[rows, width]`,
    are True. The encoded columns of one `owner` share their weights.
    """

    def by_owner(x: Array) -> Array:
        return jax.ops.segment_sum(x, owner, len(owner))

    errors = jnp.where(held[:, None], errors, 0)
    sizes = by_owner(jnp.ones(len(owner), errors.dtype))
    cells = by_owner(held.sum(axis=0, dtype=errors.dtype)) / jnp.maximum(sizes, 1)
    products = by_owner(jnp.einsum("raw,rbw->wab", errors, errors, precision="highest"))
    # Each column is put in units of its own error, so that none rules the pool.
    own = jnp.median(jnp.diagonal(products, axis1=1, axis2=2), axis=1)
    products *= (cells / (own + 1e-12))[:, None, None]
    pooled = products.sum(axis=0) / jnp.maximum(cells.sum(), 1)
    prior = _POOLED_CELLS * pooled + jnp.eye(len(pooled), dtype=errors.dtype)
    return jax.vmap(_least_on_simplex)(products + prior[None])[owner].T


def _least_on_simplex(gram: Array) -> Array:
    """The least wᵀ·gram·w. Each step moves weight from the worst guess in use to the best one."""

    def step(_: Array, weights: Array) -> Array:
        slopes = jnp.sum(gram * weights[None], axis=1)
        worst = jnp.where(weights > 0, slopes, -jnp.inf).argmax()
        places = jnp.arange(len(gram))
        way = (places == slopes.argmin()).astype(gram.dtype) - (places == worst)
        curvature = jnp.sum(way[:, None] * gram * way[None])
        length = -jnp.sum(way * slopes) / jnp.maximum(curvature, 1e-6)
        return weights + way * jnp.clip(length, 0, weights[worst])

    return lax.fori_loop(0, _STEPS, step, jnp.full(len(gram), 1 / len(gram), gram.dtype))

"""EASE (Steck 2019) among the commonest items: a ridge regression of each on all the others.

With X for who chose what and P = (XᵀX + Λ)⁻¹, the weights are -P / diag(P), off the diagonal.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.blocks import rows_in_use
from wgnn_jax.ratings.lists import FIRST, Lists, Tile, fold_pairs, padded_rows

_SIZES = 512, 1024, 2048, 3072
# The items covered are limited in two ways, so that the time follows the pairs: each needs this
# many pairs in the whole table, and users × items² stays within an allowance and so much a pair.
_PAIRS_AN_ITEM = 48
_ALLOWANCE, _PRODUCTS_A_PAIR = 2**35, 2**12
# An item's penalty is this plus its own weighted count, which acts as dropout does (Steck 2020).
_PENALTY = 50.0
_USERS_AT_ONCE = 1024


def covered_items(users: int, items: int, pairs: int) -> int:
    """How many of the commonest items get a dense model. `users` and `pairs` include padding."""
    fits = [
        size
        for size in _SIZES
        if size * _PAIRS_AN_ITEM <= pairs
        and users * size**2 <= _ALLOWANCE + _PRODUCTS_A_PAIR * pairs
    ]
    enough = next((size for size in _SIZES if size >= items), _SIZES[-1])
    return min(padded_rows(items), enough, max(fits, default=_SIZES[0]))


@quick_jit("size")
def fit_ease(history: Lists, counts: Array, places: Array, size: int) -> Array:
    """`[size, size]` weights, without the held-out pairs. They are too few to fit it twice.

    `counts` are the users' at each stage, and `places` the items' in the order of popularity.
    """
    counts = counts[FIRST]
    block = min(_USERS_AT_ONCE, history.rows & -history.rows)
    # A user with a long list says less about each two of its items. The mean pair weighs 1.
    weights = jnp.maximum(counts, 1) ** -0.5
    roots = jnp.sqrt(weights * counts.sum() / nonzero(jnp.sum(weights * counts)))

    def mark(x: Array, tile: Tile) -> Array:
        columns = places[history.others[tile.pairs]]
        return x.at[tile.owners, columns].add(tile.counted.astype(x.dtype), mode="drop")

    def add(index: Array, gram: Array) -> Array:
        rows = index * block + jnp.arange(block)
        x = fold_pairs(history, rows, FIRST, mark, jnp.zeros((block, size), gram.dtype))
        x *= roots[rows, None]
        return gram + matmul(x.T, x)

    used = -(-rows_in_use(counts) // block)
    gram = lax.fori_loop(0, used, add, jnp.zeros((size, size), counts.dtype))
    identity = jnp.eye(size, dtype=gram.dtype)
    lower = lax.linalg.cholesky(gram + identity * (_PENALTY + gram), symmetrize_input=False)
    root = solve_triangular(lower, identity, lower=True)
    inverse = matmul(root.T, root)
    return identity - inverse / jnp.diag(inverse)[None]

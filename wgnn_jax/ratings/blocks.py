"""Scores for every item, a block of rows at a time, and the highest in each row."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import ACCELERATOR_ENTRIES, on_cpu

Result = TypeVar("Result")

_CPU_ENTRIES = 2**20  # The scores of a block then stay in cache.
_FEWEST_ROWS, _MOST_CPU_ROWS = 8, 128
# Long rows are searched in groups of this many scores, if they have this many groups a place.
_GROUP, _GROUPS_A_PLACE = 32, 4


def block_rows(rows: int, width: int) -> int:
    """A power of two that divides `rows`, for blocks whose rows have `width` scores."""
    room = min(_CPU_ENTRIES // width, _MOST_CPU_ROWS) if on_cpu() else ACCELERATOR_ENTRIES // width
    return min(1 << max(room, _FEWEST_ROWS).bit_length() - 1, rows & -rows)


def rows_in_use(counts: Array) -> Array:
    """How many rows there are up to the last whose count is not zero."""
    return jnp.max(jnp.where(counts > 0, jnp.arange(len(counts)) + 1, 0))


def map_blocks(
    function: Callable[[Array], Result], rows: Array, used: Array | int, width: int
) -> Result:
    """`function` of each block of `rows`, joined. Blocks past the first `used` rows give zeros."""
    size = block_rows(len(rows), width)
    function = jax.jit(function)  # It is then traced once, for its shapes and for the loop.
    shapes = jax.eval_shape(function, rows[:size])

    def step(index: Array, found: Result) -> Result:
        block = function(lax.dynamic_slice_in_dim(rows, index * size, size))
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, index * size, 0),
            found,
            block,
        )

    empty = jax.tree.map(lambda x: jnp.zeros((len(rows), *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(0, -(-used // size), step, empty)


def highest(scores: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k` of each row. The highest scores lie in the groups with the highest maxima."""
    rows, width = scores.shape
    if width % _GROUP or width < _GROUP * _GROUPS_A_PLACE * count:
        values, places = lax.top_k(scores, count)
        return values, places
    groups = scores.reshape(rows, -1, _GROUP)
    best = lax.top_k(groups.max(axis=2), count)[1]
    members = jnp.take_along_axis(groups, best[:, :, None], axis=1, mode="promise_in_bounds")
    values, places = lax.top_k(members.reshape(rows, -1), count)
    return values, jnp.take_along_axis(best, places // _GROUP, axis=1) * _GROUP + places % _GROUP

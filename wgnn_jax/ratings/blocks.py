"""Scores for every item, a block of rows at a time, and the highest in each row."""

from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import ACCELERATOR_ENTRIES, on_cpu

Result = TypeVar("Result")

# The scores of a block then stay in a core's own cache.
_CPU_ENTRIES, _MOST_CPU_ROWS = 2**18, 128
# Long rows are searched in groups of this many scores, if they have this many groups a place.
_GROUP, _GROUPS_A_PLACE = 32, 4


def block_rows(rows: int, width: int) -> int:
    """A power of two that divides `rows`, for blocks whose rows have `width` scores."""
    room = min(_CPU_ENTRIES // width, _MOST_CPU_ROWS) if on_cpu() else ACCELERATOR_ENTRIES // width
    return min(1 << max(room, 1).bit_length() - 1, rows & -rows)


def rows_in_use(counts: Array) -> Array:
    """How many rows there are up to the last whose count is not zero."""
    return jnp.max(jnp.where(counts > 0, jnp.arange(len(counts)) + 1, 0))


def map_blocks(
    function: Callable[[Array], Result], rows: Array, used: Array | int, width: int
) -> Result:
    """`function` of each block of `rows`, joined. Blocks past the first `used` rows are void."""
    size = block_rows(len(rows), width)
    if size == len(rows):
        return function(rows)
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


def highest(scores: Array, count: int, first: int = 0) -> tuple[Array, Array]:
    """`lax.top_k` of each row, from column `first` on. The highest scores lie in the groups with
    the highest maxima.
    """
    rows, width = len(scores), scores.shape[1] - first
    if width % _GROUP or width < _GROUP * _GROUPS_A_PLACE * count:
        values, places = lax.top_k(scores[:, first:], count)
        return values, first + places
    # A group's members are far apart, so that the maxima are those of whole vectors.
    stride = width // _GROUP
    members = (scores[:, i : i + stride] for i in range(first, first + width, stride))
    best = first + lax.top_k(reduce(jnp.maximum, members), count)[1]
    places = (best[:, :, None] + stride * jnp.arange(_GROUP)[None, None]).reshape(rows, -1)
    values, found = lax.top_k(pick(scores, places), count)
    return values, pick(places, found)


def pick(table: Array, places: Array) -> Array:
    """From each row of `table`, the entries at that row's `places`, which must be inside it."""
    return jnp.take_along_axis(table, places, axis=1, mode="promise_in_bounds")

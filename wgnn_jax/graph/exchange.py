"""How a device gets rows that others hold: only those it needs, or a block of columns at a time.

These functions run inside `over_mesh`, on all the devices at once. They are linear, so JAX's
derivatives send cotangents back the way that the rows came.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import LANES, Tree
from wgnn_jax.graph.shards import AXIS, FEW_ENTRIES


@partial(jax.checkpoint, prevent_cse=False)
def fetch(blocks: Tree, wanted: Array) -> Tree:
    """The rows `wanted`, `[m]`, of arrays of which each device has a block. Others give zeros.

    A row is sent once, however often it is wanted. In each round, every device asks every other for
    a fixed number of rows. Rounds go on while any request is left, so a lopsided one costs time but
    no memory.
    """
    leaves, devices = jax.tree.leaves(blocks), lax.axis_size(AXIS)
    if devices * sum(x.size for x in leaves) <= FEW_ENTRIES:
        options = {"mode": "fill", "fill_value": 0, "wrap_negative_indices": False}
        gathered = lax.all_gather(blocks, AXIS, tiled=True)
        return jax.tree.map(lambda x: x.at[wanted].get(**options), gathered)
    block = len(leaves[0])
    # A round has room for twice an even spread of the requests, but at most for a quarter block.
    room = -(-min(2 * len(wanted), -(-block // 4)) // devices)
    wanted = jnp.where((wanted >= 0) & (wanted < devices * block), wanted, devices * block)
    distinct, rank = _distinct(wanted.astype(jnp.int32), devices * block)
    counts = jnp.zeros(devices, jnp.int32).at[distinct // block].add(1, mode="drop")
    firsts, owner = jnp.cumsum(counts) - counts, jnp.minimum(wanted // block, devices - 1)
    turn, place = jnp.divmod(jnp.where(wanted < devices * block, rank - firsts[owner], -1), room)
    longest = lax.pmax(counts.max(), AXIS)

    def exchange(rows: Tree, index: Array) -> Tree:
        queue = firsts[:, None] + index * room + jnp.arange(room, dtype=jnp.int32)[None]
        asked = lax.all_to_all(distinct.at[queue].get(mode="clip") % block, AXIS, 0, 0)

        def answered(own: Array, rows: Array) -> Array:
            answers = lax.all_to_all(own[asked], AXIS, 0, 0)
            now = jnp.expand_dims(turn == index, range(1, own.ndim))
            return jnp.where(now, answers[owner, place], rows)

        return jax.tree.map(answered, blocks, rows)

    def once(rows: Tree, index: Array) -> tuple[Tree, None]:
        return lax.cond(index * room < longest, exchange, lambda rows, _: rows, rows, index), None

    empty = jax.tree.map(lambda x: jnp.zeros((len(wanted), *x.shape[1:]), x.dtype), blocks)
    rounds = jnp.arange(-(-min(len(wanted), block) // room), dtype=jnp.int32)
    return lax.scan(jax.checkpoint(once, prevent_cse=False), empty, rounds)[0]


def _distinct(values: Array, filler: int) -> tuple[Array, Array]:
    """The distinct values in ascending order, then `filler`; and each value's place among them."""
    ascending, order = lax.sort_key_val(values, jnp.arange(len(values), dtype=jnp.int32))
    rank = jnp.cumsum(jnp.diff(ascending, prepend=ascending[:1]) > 0, dtype=jnp.int32)
    distinct = jnp.full_like(values, filler).at[rank].set(ascending)
    return distinct, jnp.zeros_like(rank).at[order].set(rank)


def by_column_blocks(function: Callable[[Array], Array], x: Array, rows: int) -> Array:
    """`function(x)`, of `rows` rows, on so few columns at a time that they can be gathered.

    Those columns of every device together are no larger than one device's block of `x`.
    """
    width = max(1, x.shape[1] // lax.axis_size(AXIS))
    if x.shape[1] == 1 or lax.axis_size(AXIS) * max(len(x), rows) * x.shape[1] <= FEW_ENTRIES:
        return function(x)
    # A product on a CPU pads more than two columns to whole vectors.
    width = width // LANES * LANES or min(width, 2)

    @partial(jax.checkpoint, prevent_cse=False)
    def once(out: Array, first: Array) -> tuple[Array, None]:
        part = function(lax.dynamic_slice_in_dim(x, first, width, axis=1))
        return lax.dynamic_update_slice_in_dim(out, part, first, axis=1), None

    # The last block is moved back to fit, and writes some columns again.
    firsts = jnp.minimum(jnp.arange(0, x.shape[1], width), x.shape[1] - width)
    return lax.scan(once, jnp.zeros((rows, x.shape[1]), x.dtype), firsts)[0]

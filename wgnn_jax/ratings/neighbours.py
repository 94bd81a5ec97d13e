"""Each item's neighbours: the items most often chosen by the same users.

Items go by their places in the order of popularity.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import INSIDE, AnyArray
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.blocks import highest, map_blocks, rows_in_use
from wgnn_jax.ratings.lists import Lists, Tile, fold_pairs

# Both the neighbours kept, and the items of a long list that each of its pairs is compared with.
# The time is this times the pairs, and the memory this times the items; so large inputs get fewer.
_MANY, _FEW, _MOST_PAIRS, _MOST_ITEMS = 256, 32, 2**20, 2**16
# A shared user counts for less by these powers of the counts: the user's, the item's, and its
# neighbour's. They lie between those of cosine similarity and of a random walk.
_USER_DAMPING, _ITEM_DAMPING, _NEIGHBOUR_DAMPING = 0.75, 0.5, 0.35
_PHASES = 61  # A prime, so that the samples of a long list start at evenly spread offsets.


class Neighbours(NamedTuple):
    items: AnyArray  # [items, neighbours]
    weights: AnyArray  # [items, neighbours]: zero where an item has no more


@quick_jit()
def find_neighbours(
    lists: tuple[Lists, Lists],
    counts: tuple[Array, Array],
    order: Array,
    places: Array,
    stage: Array,
) -> Neighbours:
    """`counts` are the users' and the items' at each stage. `places` is the inverse of `order`."""
    (by_user, by_item), (of_users, of_items), items = lists, (x[stage] for x in counts), len(order)
    is_small = len(by_user.others) <= _MOST_PAIRS and items <= _MOST_ITEMS
    width = min(_MANY if is_small else _FEW, items)
    chosen = places[by_user.others]
    popularity = of_items[order]
    rarity = jnp.maximum(of_items, 1) ** -_NEIGHBOUR_DAMPING
    damping = jnp.where(by_user.stages <= stage, rarity[by_user.others], 0)
    of_users = jnp.maximum(of_users, 1) ** -_USER_DAMPING

    def add(shared: Array, tile: Tile) -> Array:
        users = by_item.others[tile.pairs]
        starts, stops = by_user.starts[users, None], by_user.starts[users + 1, None]
        stride = jnp.maximum((stops - starts) / width, 1).astype(shared.dtype)
        steps = jnp.arange(width)[None] + (tile.pairs[:, None] % _PHASES) / _PHASES
        pairs = starts + (steps * stride).astype(jnp.int32)
        weights = (pairs < stops) * stride * (tile.counted * of_users[users])[:, None]
        pairs = jnp.maximum(jnp.minimum(pairs, stops - 1), 0)
        cells = tile.owners[:, None] * items + chosen.at[pairs].get(**INSIDE)
        return shared.at[cells].add(weights * damping.at[pairs].get(**INSIDE), **INSIDE)

    def of_block(rows: Array) -> Neighbours:
        empty = jnp.zeros(len(rows) * items, damping.dtype)
        shared = fold_pairs(by_item, order[rows], stage, add, empty)
        shared = shared.at[jnp.arange(len(rows)) * items + rows].set(0).reshape(-1, items)
        weights, found = highest(shared, width)
        return Neighbours(found, weights * jnp.maximum(popularity[rows, None], 1) ** -_ITEM_DAMPING)

    return map_blocks(of_block, jnp.arange(items), rows_in_use(popularity), items)

"""The pairs as a list for each user, or for each item, in arrays of a few standard sizes.

The owner of a pair is the user or item whose list it is in, and its "other" is the one on the
opposite side. The last row of every table is nobody's: it stands for whoever the fit never saw.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import AnyArray, is_traced, namespace, on_cpu, round_size

Total = TypeVar("Total")
Tree = TypeVar("Tree")

# Pairs come in units of this many, so that sizes double up to about half a million pairs.
_PAIRS_UNIT = 96
# Pairs visited at a time: few enough to waste little on a short list, or to fill an accelerator.
_CPU_TILE, _CPU_TILE_A_ROW, _ACCELERATOR_TILE = 128, 16, 2**13
# The stages of a fit from which a pair counts. Padding never does.
FIRST, LAST, NEVER = 0, 1, 2


class Lists(NamedTuple):
    """Owner i has the pairs from `starts[i]` up to `starts[i + 1]`, sorted. The rest is padding."""

    starts: AnyArray  # [rows + 1]
    others: AnyArray  # [pairs]
    values: AnyArray  # [pairs]: standardised ratings
    stages: AnyArray  # [pairs]: `LAST` for the held-out pairs, and `FIRST` for the rest

    @classmethod
    def of(
        cls, owners: AnyArray, rows: int, others: AnyArray, values: AnyArray, stages: AnyArray
    ) -> "Lists":
        """From four arrays of shape `[pairs]`, sorted by owner."""
        xp, spare = namespace(owners, others, values, stages), padded_count(len(owners))
        spare -= len(owners)
        return cls(
            xp.searchsorted(owners, xp.arange(rows + 1, dtype=owners.dtype)).astype(np.int32),
            xp.pad(others.astype(np.int32), (0, spare)),
            xp.pad(values, (0, spare)),
            xp.pad(stages.astype(np.int8), (0, spare), constant_values=NEVER),
        )

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    def counts(self, stage: Array | int) -> AnyArray:
        """`[rows]`: how many of each owner's pairs count at this stage."""
        xp = namespace(self, stage)
        before = xp.pad(xp.cumsum(self.stages <= stage, dtype=np.int32), (1, 0))
        return xp.diff(before[self.starts]).astype(self.values.dtype)

    def holds(self, owners: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each pair is listed, by bisection. None of the arrays may be traced."""
        rows, listed = find_rows(owners, self.rows), np.append(self.others, 0)
        low, end = np.asarray(self.starts)[rows], np.asarray(self.starts)[rows + 1]
        high = end
        while (searching := low < high).any():
            middle = low + (high - low) // 2
            is_later = searching & (listed[middle] < others)
            low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
        return (low < end) & (listed[low] == others)


class Tile(NamedTuple):
    """Some of the pairs of a block of owners."""

    owners: Array  # [tile]: places in the block
    pairs: Array  # [tile]: positions in the lists
    counted: Array  # [tile]: False for padding, and for pairs of a later stage


def fold_pairs(
    lists: Lists, rows: Array, stage: Array | int, add: Callable[[Total, Tile], Total], total: Total
) -> Total:
    """`total`, after `add` has seen every pair of these `rows`. The time follows their number."""
    size = min(_CPU_TILE, _CPU_TILE_A_ROW * len(rows)) if on_cpu() else _ACCELERATOR_TILE
    starts = jnp.asarray(lists.starts)
    ends = jnp.cumsum(starts[rows + 1] - starts[rows], dtype=jnp.int32)
    search = "compare_all" if len(rows) <= _CPU_TILE else "scan"

    def step(index: Array, total: Total) -> Total:
        slots = index * size + jnp.arange(size, dtype=jnp.int32)
        owners = jnp.minimum(jnp.searchsorted(ends, slots, "right", method=search), len(rows) - 1)
        pairs = jnp.minimum((starts[rows + 1] - ends)[owners] + slots, len(lists.stages) - 1)
        counted = (slots < ends[-1]) & (jnp.asarray(lists.stages)[pairs] <= stage)
        return add(total, Tile(owners, pairs, counted))

    return lax.fori_loop(jnp.int32(0), -(-ends[-1] // size), step, total)


def to_device(tree: Tree) -> Tree:
    """`jax.device_put`, a leaf at a time, as under `vmap` it refuses leaves on different axes."""
    return jax.tree.map(jax.device_put, tree)


def padded_rows(count: int) -> int:
    """The rows of a table for so many users or items, and for nobody."""
    return round_size(count + 1)


def padded_count(pairs: int) -> int:
    return _PAIRS_UNIT * round_size(-(-pairs // _PAIRS_UNIT))


def find_rows(positions: AnyArray, rows: int) -> AnyArray:
    """Each position's row in a table of so many `rows`: the last, if it is outside the table."""
    inside = (positions >= 0) & (positions < rows)
    return namespace(positions).where(inside, positions, rows - 1).astype(np.int32)


def stable_order(positions: AnyArray) -> AnyArray:
    """The order that sorts `positions`, and keeps equal ones as they were."""
    if is_traced(positions):
        return jnp.argsort(positions, stable=True)
    # NumPy sorts plain integers ten times as fast as it finds a stable order.
    keys = (np.asarray(positions, np.int64) << 32) | np.arange(len(positions))
    keys.sort()
    return keys.astype(np.int32)


def by_user_and_item(users: AnyArray, items: AnyArray) -> AnyArray:
    """The order that sorts pairs by user, and then by item."""
    xp = namespace(users, items)
    if xp is np and (np.diff((np.asarray(users, np.int64) << 32) | items) >= 0).all():
        return np.arange(len(users), dtype=np.int32)
    order = xp.asarray(stable_order(items))
    return order[stable_order(xp.asarray(users)[order])]

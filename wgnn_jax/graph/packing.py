"""Dealing segments into groups that have as many segments each, and about as many members."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from wgnn_jax.arrays import AnyArray, namespace

# The first packing that is tried has one spare slot in this many.
_SPARE = 64


def tightest(sizes: np.ndarray, count: int, total: int) -> int:
    """The fewest slots, among a few numbers, with which `assign` fits all the segments.

    The numbers follow `total`, which counts any padding too, so that batches of one shape get one.
    """
    share = -(-total // count)
    slack = share // _SPARE + 1
    while sizes[assign(sizes, count, share + slack)].sum(axis=1).max() > share + slack:
        slack *= 2
    return share + slack


def assign(sizes: AnyArray, count: int, slots: int) -> AnyArray:
    """The segments of each of `count` groups of `slots` members, as `[count, segments a group]`.

    Each group in turn takes as many of the largest segments left as it has room for, and makes up
    its number with the smallest.
    """
    xp, each = namespace(sizes), len(sizes) // count
    order = xp.argsort(sizes, stable=True)
    below = xp.pad(xp.cumsum(sizes[order]), (1, 0))
    position, large = xp.arange(each), xp.arange(each + 1)

    def take(low: AnyArray, groups_left: AnyArray) -> tuple[AnyArray, AnyArray]:
        high = low + groups_left * each
        loads = below[high] - below[high - large] + below[low + each - large] - below[low]
        small = each - xp.sum(loads[1:] <= slots)
        return low + small, order[xp.where(position < small, low, high - each) + position]

    low, countdown = xp.zeros((), int), xp.arange(count, 0, -1)
    if xp is jnp:
        return lax.scan(take, low, countdown)[1]
    assigned = []
    for groups_left in countdown:
        low, taken = take(low, groups_left)
        assigned.append(taken)
    return np.array(assigned)

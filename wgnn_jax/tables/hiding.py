"""Hiding cells in the patterns of a table's own holes: in blocks of columns, and in runs of rows.

An error that is measured on single cells says little about a block that is skipped together, since
the rest of the block gives a single cell away.
"""

from typing import NamedTuple

import numpy as np

from wgnn_jax.arrays import AnyArray, is_traced, namespace
from wgnn_jax.tables.blocks import earlier_equals, some_rows
from wgnn_jax.tables.host import product
from wgnn_jax.tables.randomness import Key, split, uniform

# Which holes go together is judged on this many cells.
_JUDGED_CELLS = 2**21
# Holes go together if they do so by this many standard errors more than chance would give, and if
# one raises the other's chance by this share of what is possible.
_SIGNIFICANT, _LEAST_TIE = 4.5, 0.1
# At most this share of the rows hide a block, and a hidden run is at most this share of the rows.
_MOST_ROWS, _LONGEST_RUN = 0.4, 0.02
# Runs are copied from this many other places in the table, which is enough even if they are rare.
_SHIFTS = 8


class Hidden(NamedTuple):
    cells: AnyArray  # [rows, columns]: booleans, which may also mark cells that are holes already
    patterned: AnyArray  # [columns]: False where holes fall at random, and none are hidden here


def hide_in_patterns(key: Key, holes: AnyArray, share: float) -> Hidden:
    """About `share` of the cells of each column whose `holes` go together with another column's."""
    xp, (rows, columns), keys = namespace(key, holes), holes.shape, split(key, 2)
    ties = _ties(some_rows(holes, min(rows, _JUDGED_CELLS // columns)))
    patterned = xp.sum(ties > 0, axis=1) > 1
    holes = holes & patterned[None]
    if not is_traced(patterned) and not patterned.any():
        return Hidden(holes, patterned)
    # Each row copies one hole of another row, and with it those of that row's holes that are tied.
    picks, holed = uniform(keys[0], (3, rows)), xp.cumsum(holes.any(axis=1))
    chosen = xp.searchsorted(holed, picks[0] * holed[-1], side="right")
    donors = xp.asarray(holes)[xp.minimum(chosen, rows - 1)]
    counts = xp.cumsum(donors, axis=1, dtype=np.float32)
    first = xp.sum(counts[:, :-1] <= picks[1][:, None] * counts[:, -1:], axis=1)
    cells = donors & (uniform(keys[1], holes.shape) < xp.asarray(ties)[first])
    row_share = share * rows * patterned.sum() / xp.maximum(cells.sum(), 1)
    return Hidden(cells & (picks[2] < xp.minimum(row_share, _MOST_ROWS))[:, None], patterned)


def hide_in_runs(key: Key, holes: np.ndarray, share: float) -> Hidden:
    """The same for columns whose `holes` come in runs, given rows that are in order."""
    rows, rate = len(holes), holes.mean(axis=0)
    both = np.mean(holes & np.roll(holes, 1, axis=0), axis=0)
    patterned = _is_tied(both, rate, rate, rows)
    place = earlier_equals(holes)
    runs, starts = holes & (place < _LONGEST_RUN * rows + 1), np.arange(rows)[:, None] - place
    # Of the shifted copies, no more are used than it takes to reach the share.
    wanted, cells = share / np.maximum(runs.mean(axis=0), 1e-6), np.zeros_like(holes)
    for shift, draws in enumerate(uniform(key, (_SHIFTS, rows + 1))):
        # Runs that start in the same row share their draw, so they are hidden together.
        chosen = runs & (draws[starts] < wanted - shift)
        cells |= np.roll(chosen, int(rows * (0.1 + 0.8 * draws[-1])), axis=0)
    return Hidden(cells & patterned, patterned)


def _ties(holes: AnyArray) -> AnyArray:
    """`[columns, columns]`: the chance of copying a row's second hole along with its first.

    With it, the second column is as likely to be missing as it is where the first is a real hole.
    """
    xp, marks = namespace(holes), holes.astype(np.float32)
    both, rate = product(marks.T, marks) / len(holes), marks.mean(axis=0)
    with_hole = both / xp.maximum(rate[:, None], 1e-9)
    without = (rate[None] - both) / xp.maximum(1 - rate[:, None], 1e-9)
    chance = (with_hole - without) / xp.maximum(with_hole * (1 - without), 1e-9)
    is_tied = _is_tied(both, rate[:, None], rate[None], len(holes))
    return xp.where(xp.eye(len(rate), dtype=bool), 1, xp.where(is_tied, chance, 0))


def _is_tied(both: AnyArray, first: AnyArray, second: AnyArray, rows: int) -> AnyArray:
    """From the share of rows that have two holes, and the shares that have each."""
    xp = namespace(both)
    excess, spread = both - first * second, xp.sqrt(first * (1 - first) * second * (1 - second))
    # A few rare holes meet by chance more often than a normal curve says.
    is_sure = (excess * rows - 2) * rows**-0.5 > _SIGNIFICANT * spread
    most = xp.minimum(first, second) - first * second
    return is_sure & (excess > _LEAST_TIE * most)

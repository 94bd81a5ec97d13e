"""Hiding cells in the patterns of a table's own holes: in blocks of columns, and in runs of rows.

An error that is measured on single cells says little about a block that is skipped together, since
the rest of the block gives a single cell away.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import matmul
from wgnn_jax.tables.blocks import earlier_equals, some_rows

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
    cells: Array  # [rows, columns]: booleans, which may also mark cells that are holes already
    patterned: Array  # [columns]: False where holes fall at random, and none are hidden here


@jax.jit
def hide_in_patterns(key: Array, holes: Array, share: float) -> Hidden:
    """About `share` of the cells of each column whose `holes` go together with another column's."""
    rows, columns = holes.shape
    ties = _ties(some_rows(holes, min(rows, _JUDGED_CELLS // columns)))
    patterned = jnp.sum(ties > 0, axis=1) > 1
    holes &= patterned[None]
    picks, draws = (
        jax.random.uniform(k, shape)
        for k, shape in zip(jax.random.split(key), [(3, rows), holes.shape], strict=True)
    )
    # Each row copies one hole of another row, and with it those of that row's holes that are tied.
    donors = holes[_pick(holes.any(axis=1), picks[0])]
    first = jax.vmap(_pick)(donors, picks[1])
    cells = donors & (draws < ties[first])
    row_share = share * rows * patterned.sum() / jnp.maximum(cells.sum(), 1)
    return Hidden(cells & (picks[2] < jnp.minimum(row_share, _MOST_ROWS))[:, None], patterned)


@jax.jit
def hide_in_runs(key: Array, holes: Array, share: float) -> Hidden:
    """The same for columns whose `holes` come in runs, given rows that are in order."""
    rows, rate = len(holes), holes.mean(axis=0)
    both = jnp.mean(holes & jnp.roll(holes, 1, axis=0), axis=0)
    patterned = _is_tied(both, rate, rate, rows)
    place = earlier_equals(holes)
    runs, starts = holes & (place < _LONGEST_RUN * rows + 1), jnp.arange(rows)[:, None] - place
    # Of the shifted copies, no more are used than it takes to reach the share.
    wanted = share / jnp.maximum(runs.mean(axis=0), 1e-6)

    def add(shift: Array, cells: Array) -> Array:
        draws = jax.random.uniform(jax.random.fold_in(key, shift), (rows + 1,))
        # Runs that start in the same row share their draw, so they are hidden together.
        chosen = runs & (draws[starts] < wanted[None] - shift)
        return cells | jnp.roll(chosen, (rows * (0.1 + 0.8 * draws[-1])).astype(int), axis=0)

    cells = jax.lax.fori_loop(0, _SHIFTS, add, jnp.zeros_like(holes))
    return Hidden(cells & patterned[None], patterned)


def _ties(holes: Array) -> Array:
    """`[columns, columns]`: the chance of copying a row's second hole along with its first.

    With it, the second column is as likely to be missing as it is where the first is a real hole.
    """
    marks = holes.astype(jnp.float32)
    both, rate = matmul(marks.T, marks) / len(holes), marks.mean(axis=0)
    with_hole = both / jnp.maximum(rate[:, None], 1e-9)
    without = (rate[None] - both) / jnp.maximum(1 - rate[:, None], 1e-9)
    chance = (with_hole - without) / jnp.maximum(with_hole * (1 - without), 1e-9)
    is_tied = _is_tied(both, rate[:, None], rate[None], len(holes))
    return jnp.where(jnp.eye(len(rate), dtype=bool), 1, jnp.where(is_tied, chance, 0))


def _is_tied(both: Array, first: Array, second: Array, rows: int) -> Array:
    """From the share of rows that have two holes, and the shares that have each."""
    excess, spread = both - first * second, jnp.sqrt(first * (1 - first) * second * (1 - second))
    # A few rare holes meet by chance more often than a normal curve says.
    is_sure = (excess * rows - 2) * rows**-0.5 > _SIGNIFICANT * spread
    most = jnp.minimum(first, second) - first * second
    return is_sure & (excess > _LEAST_TIE * most)


def _pick(allowed: Array, draws: Array) -> Array:
    """For each uniform draw, the position of one of the `allowed`."""
    counts = jnp.cumsum(allowed)
    return jnp.minimum(jnp.searchsorted(counts, draws * counts[-1], side="right"), len(counts) - 1)

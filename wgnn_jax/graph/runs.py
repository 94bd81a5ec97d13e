"""A sparse matrix in sliced ELLPACK form: each row's entries are cut into runs of one length.

A product sums each run in registers and adds it to its row once, which is several times faster
than adding entry by entry. The number of runs depends on the shapes alone, so matrices of about one
size share a compiled program.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import (
    ACCELERATOR_ENTRIES,
    INSIDE,
    LANES,
    AnyArray,
    namespace,
    on_cpu,
    padded,
    round_size,
    round_up,
)

# A long running sum drifts in float32, so a row of more runs than this is summed in pieces.
_PIECE = 128
# For each length of run, the fewest entries that the mean row must have. With fewer, too many of
# the slots would be padding.
_LENGTHS = {16: 20, 8: 7, 4: 2, 1: 0}
# The runs that a CPU multiplies at a time, so that their sums stay in cache.
_TILE = 4096


class Slots(NamedTuple):
    """Where the entries of a CSR matrix go when its rows are cut into runs."""

    rows: AnyArray  # [runs]: each run's row, in ascending order
    entries: AnyArray  # [runs, length]: each slot's position among the matrix's entries
    filled: AnyArray  # [runs, length]: False in the slots that are padding


def most_runs(entries: int, rows: int, length: int) -> int:
    """The most runs that so many entries can need, however they are spread over the rows."""
    return max(1, (entries + (length - 1) * min(rows, entries)) // length)


def cut_rows(starts: AnyArray, length: int, total: int) -> Slots:
    """`total` runs for the rows whose entries begin at `starts`, `[rows + 1]`. Padding is last."""
    xp = namespace(starts)
    counts = -(-xp.diff(starts) // length)
    ends, run = xp.cumsum(counts), xp.arange(total)
    rows = xp.minimum(xp.searchsorted(ends, run, side="right"), len(counts) - 1)
    first = starts[rows] + length * xp.minimum(run - (ends - counts)[rows], counts[rows])
    slots, stops = first[:, None] + xp.arange(length)[None], starts[rows + 1][:, None]
    # Padding repeats its row's last entry, for which a product has the operand in cache.
    return Slots(rows.astype(np.int32), xp.minimum(slots, stops - 1), slots < stops)


class Runs(NamedTuple):
    """The entries of a sparse matrix."""

    rows: AnyArray  # [runs]
    columns: AnyArray  # [runs, length]
    values: AnyArray  # [runs, length]: zero in the slots that are padding
    # Only for a matrix with very long rows. The first array says where each run is added: to its
    # row, or to a partial sum that is numbered after the rows. The second has each such sum's row.
    pieces: tuple[AnyArray, AnyArray] | None = None

    @classmethod
    def of(cls, starts: AnyArray, columns: AnyArray, values: AnyArray, longest: int = 0) -> "Runs":
        """From CSR arrays, which may be traced. `longest` is a bound on the entries in a row."""
        xp, count, entries = namespace(starts, columns), len(starts) - 1, len(columns)
        length = next(length for length, least in _LENGTHS.items() if entries >= least * count)
        total = round_size(most_runs(entries, count, length))
        total = round_up(total, _TILE) if total > _TILE else total
        rows, taken, filled = cut_rows(xp.asarray(starts), length, total)
        columns, values = (
            namespace(x, taken).asarray(x)[taken] if entries else np.zeros(taken.shape, x.dtype)
            for x in (columns, values)
        )
        pieces = None
        if longest > _PIECE * length:
            # A stretch of runs that all belong to one row is summed apart from that row.
            piece = xp.arange(total) // _PIECE
            last = xp.minimum((piece + 1) * _PIECE, total) - 1
            whole = (rows[piece * _PIECE] == rows[last]) & filled[last, 0]
            pieces = xp.where(whole, count + piece, rows).astype(np.int32), rows[::_PIECE]
        values = namespace(values, filled).where(filled, values, 0)
        return cls(rows, columns.astype(np.int32), values, pieces)

    def renumbered(self, rows: Array, count: int) -> "Runs":
        """The same entries in a matrix of `count` rows, where row i has become `rows[i]`."""
        pieces = None
        if self.pieces is not None:
            targets, piece_rows = self.pieces
            own = targets < len(rows)
            pieces = jnp.where(own, rows[targets], targets - len(rows) + count), rows[piece_rows]
        return Runs(rows[self.rows], self.columns, self.values, pieces)

    def transposed(self) -> "Runs":
        """The transpose, in runs of one entry, which need no sorting."""
        columns = self.rows.repeat(self.columns.shape[1])[:, None]
        return Runs(self.columns.ravel(), columns, self.values.reshape(-1, 1))

    def added_to(self, start: Array, x: Array) -> Array:
        """`start + matrix @ x`, a tile of runs at a time, so that their sums stay in cache."""
        targets, piece_rows = self.pieces or (self.rows, self.rows[:0])
        count, width = start.shape
        size = _TILE if on_cpu() else round_up(ACCELERATOR_ENTRIES // width + 1, _TILE)
        size = max(1, min(len(targets), size))
        tiles = [
            padded(a, size).reshape(-1, size, *a.shape[1:])
            for a in (targets, self.columns, self.values)
        ]
        # Rows of whole vectors are up to half again as fast, even after this copy.
        spare = -width % LANES if on_cpu() and width > 2 else 0
        x = jnp.pad(x, ((0, 0), (0, spare)))

        def add(total: Array, tile: list[Array]) -> tuple[Array, None]:
            rows, columns, values = tile
            # XLA fuses an explicit sum of terms into one loop. For a reduction it would store them.
            terms = (
                values[:, j, None] * x.at[columns[:, j]].get(**INSIDE)
                for j in range(columns.shape[1])
            )
            return total.at[rows].add(reduce(jnp.add, terms), **INSIDE), None

        total = lax.scan(add, jnp.pad(start, ((0, len(piece_rows)), (0, spare))), tiles)[0]
        total = total.at[piece_rows].add(total[count:]) if self.pieces else total
        return total[:count, :width]

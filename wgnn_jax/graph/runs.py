"""A sparse matrix's entries in runs of one length, each within a row.

A product sums each run in registers and adds it to its row once, which is several times faster
than adding entry by entry. How many runs there are depends on the shapes alone.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, namespace, on_cpu, padded, round_up

# A long running sum drifts in float32, so a row of more runs than this is summed in pieces.
_PIECE = 128
# The fewest entries in a row, on average, for each length of run.
_LENGTHS = {16: 20, 8: 7, 4: 2, 1: 0}
_TILE, _LANES = 4096, 8


class Runs(NamedTuple):
    rows: Array  # [runs]
    columns: Array  # [runs, length]
    values: Array  # [runs, length]: zero in the spare slots
    # Each run's row, or its piece counted on from the last row; and each piece's row.
    pieces: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, starts: Any, columns: Any, values: Any, longest: int = 0) -> "Runs":
        """From CSR arrays, which may be traced. `longest` bounds the rows that need pieces."""
        xp, count, entries = namespace(starts, columns), len(starts) - 1, len(columns)
        length = next(length for length, least in _LENGTHS.items() if entries >= least * count)
        total = max(1, (entries + (length - 1) * min(count, entries)) // length)
        total = round_up(total, _TILE) if total > _TILE else total
        starts = xp.asarray(starts)
        counts = -(-xp.diff(starts) // length)
        ends, run = xp.cumsum(counts), xp.arange(total)
        rows = xp.minimum(xp.searchsorted(ends, run, side="right"), count - 1)
        before = (ends - counts)[rows]
        first = starts[rows] + length * xp.minimum(run - before, counts[rows])
        slots, stops = first[:, None] + xp.arange(length)[None], starts[rows + 1][:, None]
        # A spare slot repeats its row's last entry, whose row of the other factor is in cache.
        taken = xp.minimum(slots, stops - 1)
        columns, values = (
            namespace(x, taken).asarray(x)[taken] if entries else np.zeros(taken.shape, x.dtype)
            for x in (columns, values)
        )
        pieces = None
        if longest > _PIECE * length:
            piece = run // _PIECE
            whole = (before <= piece * _PIECE) & ((piece + 1) * _PIECE <= ends[rows])
            targets = xp.where(whole, count + piece, rows)
            pieces = targets.astype(np.int32), rows[::_PIECE].astype(np.int32)
        values = values * (slots < stops)
        return cls(rows.astype(np.int32), columns.astype(np.int32), values, pieces)

    def transposed(self) -> "Runs":
        """In runs of one entry, which need no sorting."""
        columns = self.rows.repeat(self.columns.shape[1])[:, None]
        return Runs(self.columns.ravel(), columns, self.values.reshape(-1, 1))

    def added_to(self, start: Array, x: Array) -> Array:
        """`start + matrix @ x`, a tile of runs at a time, so that their sums stay in cache."""
        targets, owners = self.pieces or (self.rows, self.rows[:0])
        count, width = start.shape
        size = _TILE if on_cpu() else round_up(2**25 // width + 1, _TILE)
        size = max(1, min(len(targets), size))
        tiles = [
            padded(a, size).reshape(-1, size, *a.shape[1:])
            for a in (targets, self.columns, self.values)
        ]
        # Rows of whole vectors are up to half again as fast, even after this copy.
        spare = -width % _LANES if on_cpu() and width > 2 else 0
        x = jnp.pad(x, ((0, 0), (0, spare)))

        def add(total: Array, tile: list[Array]) -> tuple[Array, None]:
            rows, columns, values = tile
            # Written out, the terms fuse into one loop; XLA would store them for a reduction.
            terms = (
                values[:, j, None] * x.at[columns[:, j]].get(**INSIDE)
                for j in range(columns.shape[1])
            )
            return total.at[rows].add(reduce(jnp.add, terms), **INSIDE), None

        total = lax.scan(add, jnp.pad(start, ((0, len(owners)), (0, spare))), tiles)[0]
        total = total.at[owners].add(total[count:]) if self.pieces else total
        return total[:count, :width]

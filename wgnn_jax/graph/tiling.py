"""Packing whole segments into tiles of one static shape, inside a compiled program.

Segments are independent, so a tile can run all its steps while it is in cache, stop on its own,
and bound the memory of a gradient.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import round_up
from wgnn_jax.graph.segments import Segments

Carry = TypeVar("Carry")

# A float32 running sum loses about one rounding error a term; longer ones take two levels.
_LONGEST_RUNNING_SUM = 512
_PILES = 32


class TileShape(NamedTuple):
    members: int
    segments: int


@dataclasses.dataclass(frozen=True)
class Tile:
    """Some whole segments. A vacant slot holds an index one past the end, which scatters drop."""

    segments: Array  # [shape.segments]: each slot's segment
    members: Array  # [shape.members]: each slot's position in Segments.rows
    owner: Array  # [shape.members]: the segment slot that each member belongs to
    num_members: Array  # the slots in use come first
    longest: Array | int  # no segment here is larger

    @property
    def occupied(self) -> Array:
        return self.owner < len(self.segments)

    def without(self, dropped: Array) -> "Tile":
        """The tile with the slots of `dropped` members vacated."""
        return dataclasses.replace(self, owner=jnp.where(dropped, len(self.segments), self.owner))

    def spread(self, values: Array) -> Array:
        """For each member, its segment's value. Vacant slots get another segment's."""
        return values.at[jnp.minimum(self.owner, len(values) - 1)].get(mode="promise_in_bounds")

    def max(self, values: Array) -> Array:
        return jax.ops.segment_max(values, self.owner, len(self.segments))

    def sum(self, values: Array) -> Array:
        """For each segment, the sum of its members' values."""
        if isinstance(self.longest, int) and self.longest <= _LONGEST_RUNNING_SUM:
            return self._running_sum(values)
        return lax.cond(
            self.longest <= _LONGEST_RUNNING_SUM, self._running_sum, self._two_level_sum, values
        )

    def _running_sum(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.owner, len(self.segments))

    def _two_level_sum(self, values: Array) -> Array:
        slots, run = len(self.segments), math.isqrt(len(values))
        # Owners are sorted, so owner + run number is distinct for each piece of each segment.
        pieces = slots + len(values) // run + 1
        piece = self.owner + jnp.arange(len(values), dtype=jnp.int32) // run
        piece = jnp.where(self.occupied, piece, pieces)
        piece_owner = jnp.full(pieces, slots, jnp.int32).at[piece].set(self.owner, mode="drop")
        return jax.ops.segment_sum(jax.ops.segment_sum(values, piece, pieces), piece_owner, slots)


def tile_shape(segments: Segments, members: int) -> TileShape:
    """Room for `members`, and for half again the segments that they make on average."""
    count = len(segments.starts) - 1
    return TileShape(
        members, min(count, members, 3 * members * count // (2 * len(segments.rows)) + 8)
    )


def whole(segments: Segments, shape: TileShape) -> Tile:
    """The first tile, which holds all the segments if `shape` has room for them."""
    return _pack(segments, jnp.arange(shape.segments, dtype=jnp.int32), shape)


def fold_tiles(
    body: Callable[[Tile, Carry], Carry],
    carry: Carry,
    segments: Segments,
    chosen: Array,
    shape: TileShape,
) -> Carry:
    """Thread `carry` through tiles that cover the `chosen` segments, each of which must fit one."""
    count = len(chosen)
    # Segments are dealt from all over the range, so that each tile has about the average mix of
    # sizes and fills up. After the chosen ones come enough vacant slots for the last window.
    order = jnp.arange(round_up(count, _PILES), dtype=jnp.int32).reshape(_PILES, -1).T.ravel()
    wanted = chosen.at[order].get(mode="fill", fill_value=False)
    place = jnp.where(wanted, jnp.cumsum(wanted, dtype=jnp.int32) - 1, count + shape.segments)
    queue = jnp.full(count + shape.segments, count, jnp.int32).at[place].set(order, mode="drop")

    def visit(loop: tuple[Array, Carry]) -> tuple[Array, Carry]:
        done, carry = loop
        tile = _pack(segments, lax.dynamic_slice_in_dim(queue, done, shape.segments), shape)
        return done + jnp.sum(tile.segments < count, dtype=jnp.int32), body(tile, carry)

    return lax.while_loop(lambda loop: queue[loop[0]] < count, visit, (jnp.int32(0), carry))[1]


def _pack(segments: Segments, queue: Array, shape: TileShape) -> Tile:
    """A tile of as many segments from the front of `queue` as fit."""
    count = len(segments.starts) - 1
    first = segments.starts[queue]
    sizes = segments.starts[jnp.minimum(queue + 1, count)] - first
    ends = jnp.cumsum(sizes, dtype=jnp.int32)
    fits = (queue < count) & (ends <= shape.members)
    used = jnp.max(jnp.where(fits, ends, 0))
    slot = jnp.arange(shape.members, dtype=jnp.int32)
    owner = jnp.cumsum(jnp.zeros_like(slot).at[ends].add(1, mode="drop"), dtype=jnp.int32)
    members = slot + (first + sizes - ends).at[owner].get(mode="clip")
    known_short = segments.longest <= _LONGEST_RUNNING_SUM
    return Tile(
        segments=jnp.where(fits, queue, count),
        members=jnp.where(slot < used, members, len(segments.rows)),
        owner=jnp.where(slot < used, owner, shape.segments),
        num_members=used,
        longest=segments.longest if known_short else jnp.max(jnp.where(fits, sizes, 0)),
    )

"""Packing whole segments into tiles of one static shape.

A tile has a fixed number of slots, each of which holds one member of a segment or is vacant.
Segments are independent, so a tile can run all its steps while it is in cache, stop on its own,
and bound the memory of a gradient.
"""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, LANES, AnyArray, Tree, is_traced, namespace, round_up
from wgnn_jax.graph.memo import memoized
from wgnn_jax.graph.segments import Segments

# A float32 running sum loses about one rounding error a term; longer ones take two levels.
_LONGEST_RUNNING_SUM = 512
# Where the sizes are traced, a tile keeps room for the longest segment and is this many times it.
_TRACED_MARGIN = 8
# Where no bound on a segment is known, tiles are this many times as large as usual, and have one
# spare slot in this many. Both make it rare that a segment does not fit.
_UNBOUNDED_SCALE, _UNBOUNDED_SPARE = 4, 16
# Where the sizes are known, the first packing that is tried has one spare slot in this many.
_KNOWN_SPARE = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tile:
    """Which of a tile's segments each of its members belongs to."""

    segment_ids: Array  # [slots], sorted; `num_segments` marks a vacant slot
    num_segments: int = dataclasses.field(metadata={"static": True})
    has_hubs: bool = dataclasses.field(metadata={"static": True})  # whether sums take two levels

    @property
    def occupied(self) -> Array:
        return self.segment_ids < self.num_segments

    def keeping(self, kept: Array) -> "Tile":
        """The tile with the slots of all other members vacated."""
        return dataclasses.replace(
            self, segment_ids=jnp.where(kept, self.segment_ids, self.num_segments)
        )

    def broadcast(self, values: Array) -> Array:
        """For each member, its segment's value. Vacant slots get the last segment's."""
        return values.at[jnp.minimum(self.segment_ids, self.num_segments - 1)].get(**INSIDE)

    def max(self, values: Array) -> Array:
        """For each segment, the largest of its members' values and zero."""
        return (
            jnp.zeros(self.num_segments, values.dtype).at[self.segment_ids].max(values, mode="drop")
        )

    def sum(self, values: AnyArray) -> Array:
        """For each segment, the sum of its members' values."""
        count = self.num_segments
        if not self.has_hubs:
            return jax.ops.segment_sum(values, self.segment_ids, count)
        # The slots are cut into runs, and a piece is the part of a segment in one run. The ids are
        # sorted, so id + run number is distinct for each piece.
        run = math.isqrt(len(values))
        pieces = count + len(values) // run + 1
        piece = self.segment_ids + jnp.arange(len(values), dtype=jnp.int32) // run
        piece = jnp.where(self.occupied, piece, pieces)
        piece_segment = (
            jnp.full(pieces, count, jnp.int32).at[piece].set(self.segment_ids, mode="drop")
        )
        return jax.ops.segment_sum(jax.ops.segment_sum(values, piece, pieces), piece_segment, count)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiles:
    """All the segments, packed into tiles."""

    stacked: Tile  # with a first axis over the tiles
    members: Array  # [tiles, slots]: each slot's position in `Segments.rows`, or one past the end
    rows: Array  # [tiles, slots]: the entry at that position
    place: AnyArray  # [segments]: each one's position, once the tiles' segments are concatenated
    fits: Array  # [segments]: False where a segment was too large, and is left empty

    def by_segment(self, values: Array) -> Array:
        """From `[tiles, segment slots, ...]` to `[segments, ...]`."""
        return values.reshape(-1, *values.shape[2:]).at[self.place].get(**INSIDE)

    def by_member(self, values: Array, count: int) -> Array:
        """From `[tiles, slots, ...]` to the order of `Segments.rows`, with zeros for padding."""
        return jnp.zeros((count, *values.shape[2:]), values.dtype).at[self.members].add(values)


def with_tiles(function: Callable[[Tiles], Tree], segments: Segments, size: int) -> Tree:
    """`function(tiles)`, for tiles of about `size` members, or more if a segment needs that."""
    if not is_traced(segments):
        return function(memoized(_known_tiles, segments.starts, segments.rows, size))
    total, longest = len(segments.rows), segments.longest
    if longest < total:
        # A tile with room for its share and the longest segment never overflows.
        count = _tile_count(total, max(size, _TRACED_MARGIN * longest))
        return function(_pack(segments, count, min(total, -(-total // count) + longest)))
    # One segment may hold everything, so the program falls back to a single tile if it must.
    count = _tile_count(total, _UNBOUNDED_SCALE * size)
    if count < 3:
        return function(_pack(segments, 1, total))
    share = -(-total // count)
    tiles = _pack(segments, count, round_up(share + share // _UNBOUNDED_SPARE, LANES))
    return lax.cond(
        tiles.fits.all(), lambda: function(tiles), lambda: function(_pack(segments, 1, total))
    )


def one_tile(segments: Segments) -> Tile:
    """All the segments in their own order, with the members in that of `Segments.rows`."""
    count, slots = len(segments.starts) - 1, jnp.arange(len(segments.rows), dtype=jnp.int32)
    owner = jnp.searchsorted(segments.starts[1:], slots, side="right").astype(jnp.int32)
    return Tile(owner, count, segments.longest > _LONGEST_RUNNING_SUM)


def _tile_count(total: int, size: int) -> int:
    return max(1, total // size)


def _known_tiles(starts: AnyArray, rows: AnyArray, size: int) -> Tiles:
    """The tightest packing among a few shapes, so that graphs of one size share a program."""
    total, longest = len(rows), int(np.diff(starts).max())
    segments, count = Segments(rows, starts, longest), _tile_count(total, max(size, 2 * longest))
    share = -(-total // count)
    slack = share // _KNOWN_SPARE + 1
    while not (tiles := _pack(segments, count, min(total, share + slack))).fits.all():
        slack *= 2
    with jax.ensure_compile_time_eval():
        return jax.tree.map(jnp.asarray, tiles)


def _pack(segments: Segments, count: int, slots: int) -> Tiles:
    """`count` tiles, each with an equal share of the segments and at most `slots` members."""
    xp, num_segments = namespace(segments), len(segments.starts) - 1
    each = -(-num_segments // count)
    sizes = xp.diff(segments.starts)
    bounded = sizes <= segments.longest
    sizes = xp.pad(sizes * bounded, (0, count * each - num_segments))
    assigned = xp.arange(each)[None] if count == 1 else _assign(sizes, count, slots)
    ends = xp.cumsum(sizes[assigned], axis=1)
    place = _inverse(assigned.ravel())[:num_segments]
    # Tiles are laid end to end, so that one search finds every slot's segment.
    tile, slot = xp.arange(count)[:, None], xp.arange(slots)[None]
    joined_ends = (xp.minimum(ends, slots) + tile * slots).ravel()
    found = xp.searchsorted(joined_ends, slot + tile * slots, side="right")
    owner = xp.minimum(found - tile * each, each)
    shift = segments.starts[xp.minimum(assigned, num_segments)] - (ends - sizes[assigned])
    total = len(segments.rows)
    members = xp.where(owner < each, slot + shift[tile, xp.minimum(owner, each - 1)], total)
    return Tiles(
        Tile(owner.astype(np.int32), each, segments.longest > _LONGEST_RUNNING_SUM),
        members.astype(np.int32),
        xp.asarray(segments.rows)[xp.minimum(members, total - 1)],
        place.astype(np.int32),
        bounded & (ends.ravel()[place] <= slots),
    )


def _assign(sizes: AnyArray, count: int, slots: int) -> AnyArray:
    """The segments of each tile, as `[count, segments a tile]`.

    Each tile in turn takes as many of the largest segments left as it has room for, and makes up
    its number with the smallest.
    """
    xp, each = namespace(sizes), len(sizes) // count
    order = xp.argsort(sizes, stable=True)
    below = xp.pad(xp.cumsum(sizes[order]), (1, 0))
    position, large = xp.arange(each), xp.arange(each + 1)

    def take(low: AnyArray, tiles_left: AnyArray) -> tuple[AnyArray, AnyArray]:
        high = low + tiles_left * each
        loads = below[high] - below[high - large] + below[low + each - large] - below[low]
        small = each - xp.sum(loads[1:] <= slots)
        return low + small, order[xp.where(position < small, low, high - each) + position]

    low, countdown = xp.zeros((), int), xp.arange(count, 0, -1)
    if xp is jnp:
        return lax.scan(take, low, countdown)[1]
    assigned = []
    for tiles_left in countdown:
        low, taken = take(low, tiles_left)
        assigned.append(taken)
    return np.array(assigned)


def _inverse(permutation: AnyArray) -> AnyArray:
    if is_traced(permutation):  # A sort would be slow on a CPU.
        return jnp.zeros_like(permutation).at[permutation].set(jnp.arange(len(permutation)))
    return np.argsort(permutation)

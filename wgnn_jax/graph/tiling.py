"""Packing whole segments into tiles of one static shape.

A tile has a fixed number of slots, each of which holds one member of a segment or is vacant.
Segments are independent, so a tile can run all its steps while it is in cache, stop on its own,
and bound the memory of a gradient.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, LANES, AnyArray, Tree, is_traced, namespace, round_up
from wgnn_jax.graph.memo import memoized
from wgnn_jax.graph.packing import assign, tightest
from wgnn_jax.graph.partition import Packing
from wgnn_jax.graph.segments import Segments
from wgnn_jax.graph.shards import AXIS

# A float32 running sum loses about one rounding error a term; longer ones take two levels.
_LONGEST_RUNNING_SUM = 512
# Where the sizes are traced, a tile keeps room for the longest segment and is this many times it.
_TRACED_MARGIN = 8
# Where no bound on a segment is known, tiles are this many times as large as usual, and have one
# spare slot in this many. Both make it rare that a segment does not fit.
_UNBOUNDED_SCALE, _UNBOUNDED_SPARE = 4, 16
# On a mesh, a tile may have one slot for this many rows of a device's block. Its steps take a few
# dozen arrays, which together are then no larger than that block.
_ROWS_A_SLOT = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tile:
    """Which of a tile's segments each of its members belongs to."""

    segment_ids: Array  # [slots], sorted; `num_segments` marks a vacant slot
    num_segments: int = dataclasses.field(metadata={"static": True})
    has_hubs: bool = dataclasses.field(metadata={"static": True})  # whether sums take two levels
    # On a mesh, this many of the last segments have members on every device.
    shared: int = dataclasses.field(default=0, metadata={"static": True})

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
        zeros = jnp.zeros(self.num_segments, values.dtype)
        own = zeros.at[self.segment_ids].max(values, mode="drop")
        return self._joined(own, lambda x: lax.all_gather(x, AXIS).max(axis=0))

    def sum(self, values: AnyArray) -> Array:
        """For each segment, the sum of its members' values."""
        return self.across_devices(self._own_sum(values))

    def across_devices(self, values: Array) -> Array:
        """For each segment, the sum of the values that the devices which share it have for it."""
        return self._joined(values, lambda x: lax.psum(x, AXIS))

    def anywhere(self, flag: Array) -> Array:
        """Whether the flag is set on any device that shares a segment, so that all branch alike."""
        return lax.psum(flag.astype(jnp.int32), AXIS) > 0 if self.shared else flag

    def _joined(self, values: Array, join: Callable[[Array], Array]) -> Array:
        if not self.shared:
            return values
        return jnp.concatenate([values[: -self.shared], join(values[-self.shared :])])

    def _own_sum(self, values: AnyArray) -> Array:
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


class Layout(NamedTuple):
    """Where a tile's members are found."""

    tile: Tile
    positions: Array  # [slots], in `Segments.rows`; past its end for a vacant slot
    rows: Array  # [slots]: the entries at those positions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Window:
    """The layout of a tile whose segments are adjacent. It stores nothing for each member."""

    starts: Array  # [segments + 1]
    slots: int = dataclasses.field(metadata={"static": True})
    packing: Packing = dataclasses.field(metadata={"static": True})

    @property
    def tile(self) -> Tile:
        count = len(self.starts) - 1
        shared = count if self.packing.shared else 0
        return _tile_of(self.starts - self.starts[0], self.slots, self.packing.longest, shared)

    @property
    def positions(self) -> Array:
        slots = jnp.expand_dims(
            jnp.arange(self.slots, dtype=jnp.int32), range(self.starts.ndim - 1)
        )
        positions = self.starts[..., :1] + slots
        return jnp.where(positions < self.starts[..., -1:], positions, np.iinfo(np.int32).max)


AnyLayout: TypeAlias = Layout | Window


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiles:
    """All the segments, packed into tiles."""

    layouts: AnyLayout  # with a first axis over the tiles
    # [segments]: each one's position, once the tiles' segments are concatenated; None if its own
    place: AnyArray | None
    fits: Array  # [segments]: False where a segment was too large, and is left empty

    def by_segment(self, values: Array) -> Array:
        """From `[tiles, segment slots, ...]` to `[segments, ...]`."""
        values = values.reshape(-1, *values.shape[2:])
        return values if self.place is None else values.at[self.place].get(**INSIDE)

    def by_member(self, values: Array, count: int) -> Array:
        """From `[tiles, slots, ...]` to the order of `Segments.rows`, with zeros for padding."""
        zeros = jnp.zeros((count, *values.shape[2:]), values.dtype)
        return zeros.at[self.layouts.positions].add(values)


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


def device_tiles(segments: Segments, packing: Packing, size: int, block: int) -> Tiles:
    """Tiles of the segments in one of a device's packings, each of whole bundles.

    The devices share out `size`, the members of one device's tile, unless that is little beside
    the `block` of rows that each holds.
    """
    first, bundles, each, slots, *_ = packing
    part = min(size // lax.axis_size(AXIS), len(segments.rows))
    size = min(size, max(part, block // _ROWS_A_SLOT))
    joined = max(k for k in range(1, max(1, size // slots) + 1) if bundles % k == 0)
    firsts = first + joined * each * jnp.arange(bundles // joined)
    starts = segments.starts[firsts[:, None] + jnp.arange(joined * each + 1)[None]]
    return Tiles(Window(starts, joined * slots, packing), None, jnp.ones(bundles * each, bool))


def one_tile(segments: Segments, shared: int = 0) -> Tile:
    """All the segments in their own order, with the members in that of `Segments.rows`."""
    return _tile_of(segments.starts, len(segments.rows), segments.longest, shared)


def _tile_of(starts: AnyArray, slots: int, longest: int, shared: int) -> Tile:
    owner = jnp.searchsorted(starts[1:], jnp.arange(slots, dtype=jnp.int32), side="right")
    return Tile(owner.astype(jnp.int32), len(starts) - 1, longest > _LONGEST_RUNNING_SUM, shared)


def _tile_count(total: int, size: int) -> int:
    return max(1, total // size)


def _known_tiles(starts: AnyArray, rows: AnyArray, size: int) -> Tiles:
    """The tightest packing among a few shapes, so that graphs of one size share a program."""
    total, longest = len(rows), int(np.diff(starts).max())
    segments, count = Segments(rows, starts, longest), _tile_count(total, max(size, 2 * longest))
    sizes = np.pad(np.diff(starts), (0, -(len(starts) - 1) % count))
    tiles = _pack(segments, count, min(total, tightest(sizes, count, total)))
    with jax.ensure_compile_time_eval():
        return jax.tree.map(jnp.asarray, tiles)


def _pack(segments: Segments, count: int, slots: int) -> Tiles:
    """`count` tiles, each with an equal share of the segments and at most `slots` members."""
    xp, num_segments = namespace(segments), len(segments.starts) - 1
    each = -(-num_segments // count)
    sizes = xp.diff(segments.starts)
    bounded = sizes <= segments.longest
    sizes = xp.pad(sizes * bounded, (0, count * each - num_segments))
    assigned = xp.arange(each)[None] if count == 1 else assign(sizes, count, slots)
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
    layouts = Layout(
        Tile(owner.astype(np.int32), each, segments.longest > _LONGEST_RUNNING_SUM),
        members.astype(np.int32),
        xp.asarray(segments.rows)[xp.minimum(members, total - 1)],
    )
    return Tiles(layouts, place.astype(np.int32), bounded & (ends.ravel()[place] <= slots))


def _inverse(permutation: AnyArray) -> AnyArray:
    if is_traced(permutation):  # A sort would be slow on a CPU.
        return jnp.zeros_like(permutation).at[permutation].set(jnp.arange(len(permutation)))
    return np.argsort(permutation)

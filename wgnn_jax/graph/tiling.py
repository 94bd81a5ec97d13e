"""Packing whole segments into tiles of one static shape.

Segments are independent, so a tile can run all its steps while it is in cache, stop on its own,
and bound the memory of a gradient.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, is_traced, namespace, round_up
from wgnn_jax.graph.remembering import remembered
from wgnn_jax.graph.segments import Segments

Result = TypeVar("Result")

# A float32 running sum loses about one rounding error a term; longer ones take two levels.
_LONGEST_RUNNING_SUM = 512


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tile:
    """Which of a tile's segments each of its members belongs to."""

    owner: Array  # [members], sorted; `num_segments` marks a vacant slot
    num_segments: int = dataclasses.field(metadata={"static": True})
    has_hubs: bool = dataclasses.field(metadata={"static": True})

    @property
    def occupied(self) -> Array:
        return self.owner < self.num_segments

    def keeping(self, kept: Array) -> "Tile":
        """The tile with the slots of all other members vacated."""
        return dataclasses.replace(self, owner=jnp.where(kept, self.owner, self.num_segments))

    def spread(self, values: Array) -> Array:
        """For each member, its segment's value. Vacant slots get the last segment's."""
        return values.at[jnp.minimum(self.owner, self.num_segments - 1)].get(**INSIDE)

    def max(self, values: Array) -> Array:
        """For each segment, the largest of its members' values and zero."""
        return jnp.zeros(self.num_segments, values.dtype).at[self.owner].max(values, mode="drop")

    def sum(self, values: Array) -> Array:
        """For each segment, the sum of its members' values."""
        count = self.num_segments
        if not self.has_hubs:
            return jax.ops.segment_sum(values, self.owner, count)
        # Owners are sorted, so owner + run number is distinct for each piece of each segment.
        run = math.isqrt(len(values))
        pieces = count + len(values) // run + 1
        piece = self.owner + jnp.arange(len(values), dtype=jnp.int32) // run
        piece = jnp.where(self.occupied, piece, pieces)
        piece_owner = jnp.full(pieces, count, jnp.int32).at[piece].set(self.owner, mode="drop")
        return jax.ops.segment_sum(jax.ops.segment_sum(values, piece, pieces), piece_owner, count)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiles:
    """All the segments, dealt to tiles."""

    stacked: Tile  # with a first axis over the tiles
    members: Array  # [tiles, slots]: each slot's position in `Segments.rows`, or one past the end
    rows: Array  # [tiles, slots]: the entry at that position
    place: Array  # [segments]: where each is, once the tiles' segments are joined
    fits: Array  # [segments]: False where a segment was too large, and is left empty

    def by_segment(self, values: Array) -> Array:
        """From `[tiles, segment slots, ...]` to `[segments, ...]`."""
        return values.reshape(-1, *values.shape[2:]).at[self.place].get(**INSIDE)

    def by_member(self, values: Array, count: int) -> Array:
        """From `[tiles, slots, ...]` to the order of `Segments.rows`, with zeros for padding."""
        return jnp.zeros((count, *values.shape[2:]), values.dtype).at[self.members].add(values)


def with_tiles(function: Callable[[Tiles], Result], segments: Segments, size: int) -> Result:
    """`function(tiles)`, for tiles of about `size` members, or more if a segment needs that."""
    if not is_traced(segments):
        return function(remembered(_known_tiles, segments.starts, segments.rows, size))
    total, longest = len(segments.rows), segments.longest
    if longest < total:
        # A tile with room for its share and the longest segment never overflows.
        count = _tile_count(total, max(size, 8 * longest))
        return function(_pack(segments, count, min(total, -(-total // count) + longest)))
    # One segment may hold everything, so a single tile stands by for the case that none fits.
    # Larger tiles make that case rare.
    count = _tile_count(total, 4 * size)
    if count < 3:
        return function(_pack(segments, 1, total))
    tiles = _pack(segments, count, round_up(-(-total // count) * 17 // 16, 8))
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


def _known_tiles(starts: Any, rows: Any, size: int) -> Tiles:
    """The tightest packing among a few shapes, so that graphs of one size share a program."""
    total, longest = len(rows), int(np.diff(starts).max())
    segments, count = Segments(rows, starts, longest), _tile_count(total, max(size, 2 * longest))
    share = -(-total // count)
    slack = share // 64 + 1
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
    dealt = xp.arange(each)[None] if count == 1 else _deal(sizes, count, slots)
    ends = xp.cumsum(sizes[dealt], axis=1)
    place = _inverse(dealt.ravel())[:num_segments]
    # Tiles are laid end to end, so that one search finds every slot's segment.
    tile, slot = xp.arange(count)[:, None], xp.arange(slots)[None]
    joined_ends = (xp.minimum(ends, slots) + tile * slots).ravel()
    found = xp.searchsorted(joined_ends, slot + tile * slots, side="right")
    owner = xp.minimum(found - tile * each, each)
    shift = segments.starts[xp.minimum(dealt, num_segments)] - (ends - sizes[dealt])
    total = len(segments.rows)
    members = xp.where(owner < each, slot + shift[tile, xp.minimum(owner, each - 1)], total)
    return Tiles(
        Tile(owner.astype(np.int32), each, segments.longest > _LONGEST_RUNNING_SUM),
        members.astype(np.int32),
        segments.rows[xp.minimum(members, total - 1)],
        place.astype(np.int32),
        bounded & (ends.ravel()[place] <= slots),
    )


def _deal(sizes: Any, count: int, slots: int) -> Any:
    """`[count, segments a tile]`. Each tile in turn takes as many of the largest segments left as
    it has room for, and makes up its number with the smallest."""
    xp, each = namespace(sizes), len(sizes) // count
    order = xp.argsort(sizes, stable=True)
    below = xp.pad(xp.cumsum(sizes[order]), (1, 0))
    position, large = xp.arange(each), xp.arange(each + 1)

    def take(low: Any, tiles_left: Any) -> tuple[Any, Any]:
        high = low + tiles_left * each
        loads = below[high] - below[high - large] + below[low + each - large] - below[low]
        small = each - xp.sum(loads[1:] <= slots)
        return low + small, order[xp.where(position < small, low, high - each) + position]

    if xp is jnp:
        return lax.scan(take, jnp.zeros((), int), jnp.arange(count, 0, -1))[1]
    low, dealt = 0, []
    for tiles_left in range(count, 0, -1):
        low, taken = take(low, tiles_left)
        dealt.append(taken)
    return np.array(dealt)


def _inverse(permutation: Any) -> Any:
    if is_traced(permutation):  # A sort would be slow on a CPU.
        return jnp.zeros_like(permutation).at[permutation].set(jnp.arange(len(permutation)))
    return np.argsort(permutation)

"""Dealing segments to a mesh's devices, on the host, so that each has as much to hold and to do.

Most segments go whole to one device. They are packed in bundles of one shape, from which a solver
makes tiles of whatever size suits its bins. A hub would make every device's tiles as large as
itself, so its members are shared out among the devices instead.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding
from numpy.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, Tree, is_traced, namespace, round_up
from wgnn_jax.graph.packing import assign, tightest
from wgnn_jax.graph.shards import BY_ROWS

# A segment of up to this many members is never a hub.
_SMALL = 32
# Nor is one of up to this many times the mean size, unless it is over one in this many of a
# device's members. So hubs, of which every device holds the results, are few.
_ORDINARY = 4
# Nor is one with a member for this many of a device's segments, whose tile takes little memory.
_NEGLIGIBLE = 128
_MOST_BUNDLES = 1024  # on each device


class Packing(NamedTuple):
    """The shape of some adjacent segments of a device, which is the same on all devices."""

    first: int  # the first of these segments
    bundles: int
    each: int  # the segments in a bundle
    slots: int  # no bundle has more members
    longest: int  # no segment has more members on one device
    shared: bool  # whether these are the hubs, of which each device has a part


class Dealt(NamedTuple):
    """Each device's segments. The arrays are split over the mesh along their first axis."""

    starts: Array  # [devices, slots + 1]: where each segment's members begin
    ids: Array  # [devices, slots]: which segment that is; past the last one for padding
    place: Array  # [segments, padded]: each one's slot, once the devices' are concatenated
    packings: tuple[Packing, ...]


def partition(
    starts: np.ndarray, members: Tree, mesh: Mesh, owned: np.ndarray | None = None
) -> tuple[Dealt, Tree]:
    """Deal out the segments and their members.

    Args:
        starts: `[segments + 1]`: where each segment's members begin.
        members: Arrays of shape `[members]`, to be split with the segments.
        mesh: A mesh with one axis.
        owned: `[segments]`, booleans. If given, this process has the members of only those
            segments, and they go to its own devices.

    Returns:
        The devices' segments, and their `members` as `[devices, members of each]`.
    """
    hosts = np.array([device.process_index for device in mesh.devices])
    # A segment stays among the devices of its team: all of them, or its owner's.
    sizes, teams, team_of = np.diff(starts), 0 * hosts, np.zeros(len(starts) - 1, int)
    if owned is not None:
        claims = across_hosts(np.where(owned, sizes, -1))
        if (wrong := np.flatnonzero((claims >= 0).sum(axis=0) != 1)).size:
            raise ValueError(f"Each node must be owned by one process, and node {wrong[0]} is not.")
        sizes, teams, team_of = claims.max(axis=0), hosts, claims.argmax(axis=0)
    sizes = sizes.astype(np.int64)
    ids, packings = _deal(sizes, teams, team_of)

    # Each device's stretch of each of its segments' members.
    count, shared = len(sizes), np.arange(ids.shape[1]) >= ids.shape[1] - shared_count(packings)
    known = np.minimum(ids, count - 1)
    held = sizes[known] * ((ids < count) & (team_of[known] == teams[:, None]))
    rank, mates = np.arange(mesh.size) - np.searchsorted(teams, teams), np.bincount(teams)[teams]
    low, high = (held * (rank + i)[:, None] // mates[:, None] for i in (0, 1))
    low, lengths = low * shared, np.where(shared, high - low, held)
    own_starts = np.pad(np.cumsum(lengths, axis=1), ((0, 0), (1, 0)))

    # Traced members are gathered for all the devices, and known ones only for this process's.
    local = hosts == jax.process_index()
    devices = np.flatnonzero(local | is_traced(members))
    taken = np.zeros((len(devices), max(1, own_starts[:, -1].max())), np.int32)
    for row, device in zip(taken, devices, strict=True):
        shift = starts[known[device]] + low[device] - own_starts[device, :-1]
        first = np.repeat(shift, lengths[device])
        row[: len(first)] = first + np.arange(len(first))

    def put(x: np.ndarray) -> Array:
        with jax.ensure_compile_time_eval():
            own = x.astype(jax.dtypes.canonicalize_dtype(x.dtype))
            return jax.make_array_from_process_local_data(NamedSharding(mesh, BY_ROWS), own)

    def split(x: AnyArray) -> Array:
        parts = namespace(x).asarray(x)[taken]
        return parts if is_traced(x) else put(parts[local[devices]])

    place = np.full(round_up(count, mesh.size), -1)
    place[ids[ids < count]] = np.flatnonzero(ids < count)
    indices = own_starts[local], ids[local], place.reshape(mesh.size, -1)[local].ravel()
    dealt = Dealt._make((*(put(x.astype(np.int32)) for x in indices), packings))
    return dealt, jax.tree.map(split, members)


def shared_count(packings: tuple[Packing, ...]) -> int:
    """How many of a device's segments, which are its last, it shares with the others."""
    return sum(packing.bundles * packing.each for packing in packings if packing.shared)


def _deal(
    sizes: np.ndarray, teams: np.ndarray, team_of: np.ndarray
) -> tuple[np.ndarray, tuple[Packing, ...]]:
    """`Dealt.ids` and `Dealt.packings`."""
    devices, mates = len(teams), np.bincount(teams, minlength=team_of.max() + 1)
    ordinary = min(_ORDINARY * sizes.mean(), sizes.sum() / devices / _ORDINARY)
    negligible = len(sizes) / devices / _NEGLIGIBLE
    is_hub = sizes > max(_SMALL, ordinary, negligible, sizes.max() / devices / 2)
    # In a random order, a tile needs about as many rows from each device, whatever the graph.
    order = np.random.default_rng(0).permutation(len(sizes))
    hubs, others = order[is_hub[order]], order[~is_hub[order]]
    blocks, packings = [np.zeros((devices, 0), int)], []
    if others.size:
        groups = [(others[team_of[others] == team], int(mates[team])) for team in np.unique(teams)]
        ids, shape = _bundles(sizes, groups)
        blocks.append(ids)
        packings.append(Packing(0, *shape, shared=False))
    if hubs.size:
        ids, shape = _bundles(-(-sizes // mates[team_of]), [(hubs, 1)])
        packings.append(Packing(blocks[-1].shape[1], *shape, shared=True))
        blocks.append(ids.repeat(devices, axis=0))
    return np.hstack(blocks), tuple(packings)


def _bundles(
    sizes: np.ndarray, groups: list[tuple[np.ndarray, int]]
) -> tuple[np.ndarray, tuple[int, int, int, int]]:
    """Pack each group's segments for its number of devices: their ids, and `Packing`'s shape."""
    longest = max(int(sizes[ids].max(initial=1)) for ids, _ in groups)
    load = max(int(sizes[ids].sum()) // devices for ids, devices in groups)
    bundles = int(np.clip(load // (2 * longest), 1, _MOST_BUNDLES))
    bundles -= bundles % 2 ** max(bundles.bit_length() - 3, 0)  # So that it has many divisors.
    each = max(-(-len(ids) // (devices * bundles)) for ids, devices in groups)
    sizes, dealt, slots = np.append(sizes, 0), [], 1
    for ids, devices in groups:
        count = devices * bundles
        ids = np.pad(ids, (0, count * each - len(ids)), constant_values=len(sizes) - 1)
        packed = ids[assign(sizes[ids], count, tightest(sizes[ids], count, int(sizes[ids].sum())))]
        slots = max(slots, int(sizes[packed].sum(axis=1).max()))
        dealt.append(packed.reshape(bundles, devices, each).swapaxes(0, 1).reshape(devices, -1))
    return np.vstack(dealt), (bundles, int(each), slots, longest)


def across_hosts(x: ArrayLike) -> np.ndarray:
    """Every process's integers `x`, stacked as `[processes, ...]`."""
    return np.asarray(process_allgather(np.asarray(x, np.int32))).reshape(-1, *np.shape(x))

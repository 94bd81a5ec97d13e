"""Partitioning whole segments over a mesh, so that its devices have about as many members each."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Generic, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, Tree, is_traced, namespace

# The name of the one axis of a flattened mesh.
AXIS = "shards"

Part = TypeVar("Part", covariant=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shards(Generic[Part]):
    """A pytree split over a mesh. From its part, each device computes some rows of a result."""

    parts: Part  # every leaf has a first axis over the devices
    place: AnyArray  # [rows]: each row's position, once the devices' rows are concatenated
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    def apply(self, function: Callable[..., Tree], *shared: object) -> Tree:
        """Run `function(part, *shared)` on each device, and give every device all the rows."""

        def on_device(parts: object, place: Array, *shared: object) -> Tree:
            rows = function(jax.tree.map(lambda x: x[0], parts), *shared)
            return jax.tree.map(lambda x: lax.all_gather(x, AXIS, tiled=True)[place], rows)

        return over_mesh(on_device, self.mesh, self.parts, self.place, *shared)

    def __matmul__(self, x: Array) -> Array:
        """The product with `x`, where each part holds some rows of a matrix."""
        return self.apply(lambda matrix, x: matrix @ x, x)


def flat(mesh: Mesh) -> Mesh:
    """All of the mesh's devices along one axis, host by host."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}.")
    return Mesh(np.array(sorted(mesh.devices.flat, key=lambda d: d.process_index)), (AXIS,))


def over_mesh(function: Callable[..., Tree], mesh: Mesh, split: object, *shared: object) -> Tree:
    """`function(split, *shared)` on each device's rows of `split`. All must get the same result."""
    specs = PartitionSpec(AXIS), *[PartitionSpec()] * len(shared)
    return jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
    )(split, *shared)


def partition(
    starts: np.ndarray, members: Tree, mesh: Mesh, owned: np.ndarray | None = None
) -> tuple[tuple[Array, Tree], np.ndarray]:
    """Give each device a range of the segments.

    Args:
        starts: `[segments + 1]`: where each segment's members begin.
        members: Arrays of shape `[members]`, to be split with the segments.
        mesh: A mesh with one axis.
        owned: `[segments]`, booleans. If given, this process splits only those segments, and only
            over its own devices.

    Returns:
        Each device's `starts` and `members`, along a first axis; and `Shards.place`.
    """
    count, hosts = len(starts) - 1, [device.process_index for device in mesh.devices]
    devices = np.flatnonzero([owned is None or host == jax.process_index() for host in hosts])
    chosen = np.arange(count) if owned is None else np.flatnonzero(owned)
    sizes = np.diff(starts)[chosen]
    # A segment counts as one more member, for the work on its own row.
    load = np.cumsum(sizes + 1) - (sizes + 1) / 2
    cuts = np.searchsorted(load, np.linspace(0, np.sum(sizes + 1), len(devices) + 1))
    spans = [slice(*ends) for ends in itertools.pairwise(cuts)]
    shape = np.array([max(np.diff(cuts).max(), 1), max(1, *(sizes[s].sum() for s in spans))])
    slots, room = shape if owned is None else across_hosts(shape).max(axis=0)

    local_starts = np.zeros((len(spans), slots + 1), np.int32)
    taken = np.zeros((len(spans), room), int)
    place = np.full(count, -1, np.int32)
    for i, (device, span) in enumerate(zip(devices, spans, strict=True)):
        ends = np.cumsum(sizes[span])
        local_starts[i, 1:] = np.pad(
            ends, (0, slots - len(ends)), constant_values=sizes[span].sum()
        )
        first = np.repeat(starts[chosen[span]] - ends + sizes[span], sizes[span])
        taken[i, : len(first)] = first + np.arange(len(first))
        place[chosen[span]] = device * slots + np.arange(len(ends))
    if owned is not None:
        places = across_hosts(place)
        if (wrong := np.flatnonzero((places >= 0).sum(axis=0) != 1)).size:
            raise ValueError(f"Each node must be owned by one process, and node {wrong[0]} is not.")
        place = places.max(axis=0)

    def put(x: AnyArray) -> AnyArray:
        if is_traced(x):
            return x
        own = x if owned is not None else x[np.equal(hosts, jax.process_index())]
        own = own.astype(jax.dtypes.canonicalize_dtype(own.dtype))
        with jax.ensure_compile_time_eval():
            return jax.make_array_from_process_local_data(
                NamedSharding(mesh, PartitionSpec(AXIS)), own
            )

    parts = jax.tree.map(lambda x: namespace(x).asarray(x)[taken], members)
    return jax.tree.map(put, (local_starts, parts)), place


def across_hosts(x: ArrayLike) -> np.ndarray:
    """Every process's integers `x`, stacked as `[processes, ...]`."""
    return np.asarray(process_allgather(np.asarray(x, np.int32))).reshape(-1, *np.shape(x))

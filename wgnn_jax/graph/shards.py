"""Whole segments dealt to the devices of a mesh, so that each has about as many members."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wgnn_jax.arrays import is_traced, namespace

AXIS = "shards"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shards:
    """Something that each device has a part of, from which it computes some rows of a result."""

    parts: Any  # a pytree whose leaves have a first axis over the devices
    place: Array  # [rows]: where each is, once the devices' rows are joined
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    def apply(self, function: Callable[..., Any], *shared: Any) -> Any:
        """Every row of `function(part, *shared)`, on every device."""

        def on_device(parts: Any, place: Array, *shared: Any) -> Any:
            rows = function(jax.tree.map(lambda x: x[0], parts), *shared)
            return jax.tree.map(lambda x: lax.all_gather(x, AXIS, tiled=True)[place], rows)

        return over_mesh(on_device, self.mesh, self.parts, self.place, *shared)

    def __matmul__(self, x: Array) -> Array:
        return self.apply(lambda matrix, x: matrix @ x, x)


def flat(mesh: Mesh) -> Mesh:
    """All of the mesh's devices along one axis, host by host."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}.")
    return Mesh(np.array(sorted(mesh.devices.flat, key=lambda d: d.process_index)), (AXIS,))


def over_mesh(function: Callable[..., Any], mesh: Mesh, split: Any, *shared: Any) -> Any:
    """`function(split, *shared)` on each device's rows of `split`. All must get the same result."""
    specs = PartitionSpec(AXIS), *[PartitionSpec()] * len(shared)
    options: Any = {
        "mesh": mesh,
        "in_specs": specs,
        "out_specs": PartitionSpec(),
        "check_vma": False,
    }
    return jax.shard_map(function, **options)(split, *shared)


def deal(
    starts: np.ndarray, members: Any, mesh: Mesh, owned: np.ndarray | None = None
) -> tuple[Any, Any]:
    """Each device's `starts` and its part of each array in `members`; and the segments' places.

    With `owned`, this process deals those segments alone, to its own devices.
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

    local_starts, taken = (
        np.zeros((len(spans), slots + 1), np.int32),
        np.zeros((len(spans), room), int),
    )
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

    def put(x: Any) -> Any:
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


def across_hosts(x: Any) -> np.ndarray:
    """`[processes, ...]`."""
    return np.asarray(process_allgather(np.asarray(x, np.int32))).reshape(-1, *np.shape(x))

"""Arrays split by rows over a mesh.

Inside the library a mesh has one axis, and arrays are padded until its devices have equal blocks of
rows. Most steps are ordinary JAX, which the compiler splits; the others run in `over_mesh`.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wgnn_jax.arrays import Tree, is_traced, padded

# The name of the one axis of a flattened mesh.
AXIS = "shards"
BY_ROWS, WHOLE = PartitionSpec(AXIS), PartitionSpec()
# An array of up to this many entries moves at once. More exchanges would cost time and save little.
FEW_ENTRIES = 2**11


def flat(mesh: Mesh) -> Mesh:
    """All of the mesh's devices along one axis, host by host."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}.")
    return Mesh(np.array(sorted(mesh.devices.flat, key=lambda d: d.process_index)), (AXIS,))


def over_mesh(
    function: Callable[..., Tree], mesh: Mesh, split: object, *shared: object, out: object = BY_ROWS
) -> Tree:
    """`function(split, *shared)` on each device's block of the rows of `split`, which it pads.

    `out` says of each result whether the devices hold it `BY_ROWS`, or each has it `WHOLE`.
    """
    specs = BY_ROWS, *[WHOLE] * len(shared)
    split = jax.tree.map(lambda x: padded(x, mesh.size) if len(x) % mesh.size else x, split)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=out, check_vma=False)
    return mapped(split, *shared)


def map_rows(
    function: Callable[..., Array], mesh: Mesh | None, rows: object, *shared: object
) -> Array:
    """`function(rows, *shared)`, which treats each row alone though the compiler can't tell."""
    if mesh is None:
        return function(rows, *shared)
    count = len(jax.tree.leaves(rows)[0])
    return first_rows(over_mesh(function, mesh, rows, *shared), count, mesh)


def first_rows(x: Array, count: int, mesh: Mesh) -> Array:
    """Without the padding of `over_mesh`. Rows that don't split evenly are whole on each device."""
    return whole(x, mesh)[:count] if count % mesh.size else x[:count]


def by_rows(tree: Tree, mesh: Mesh | None, axis: int = 0) -> Tree:
    """Have the compiler split these arrays along an axis, if there is a mesh that divides it."""

    def split(x: Array) -> Array:
        if mesh is None or x.shape[axis] % mesh.size:
            return x
        return _held(x, mesh, PartitionSpec(*[None] * axis, AXIS))

    return jax.tree.map(split, tree)


def whole(tree: Tree, mesh: Mesh | None) -> Tree:
    """Have the compiler give each device all of these arrays, where there is a mesh."""

    def gathered(x: Array) -> Array:
        if mesh is None or not (is_traced(x) or is_split(x)):
            return x
        return _held(x, mesh, WHOLE)

    return jax.tree.map(gathered, tree)


def _held(x: Array, mesh: Mesh, spec: PartitionSpec) -> Array:
    return lax.with_sharding_constraint(x, NamedSharding(mesh, spec))


def is_split(x: object) -> bool:
    """Whether it is known to be split. A traced array's type says so only on an explicit mesh."""
    if is_traced(x):
        return any(jax.typeof(x).sharding.spec)
    return isinstance(x, Array) and not x.is_fully_replicated

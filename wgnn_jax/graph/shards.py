"""Arrays split by rows over a mesh, and the way in and out of the code that works on them.

That code sees one mesh axis, and arrays that are padded until the devices have equal blocks of
rows. Its steps are ordinary JAX, which the compiler splits, apart from those in `over_mesh`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, cast

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from wgnn_jax.arrays import Tree, is_traced, padded

# The name of the one axis of a flattened mesh.
AXIS = "shards"
BY_ROWS, WHOLE = PartitionSpec(AXIS), PartitionSpec()

# Whether `on_mesh` is running. Public functions call each other, and only the first is a user's.
_entered = ContextVar("entered", default=False)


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
    return over_mesh(function, mesh, rows, *shared)[: len(jax.tree.leaves(rows)[0])]


def by_rows(tree: Tree, mesh: Mesh | None) -> Tree:
    """Have the compiler split these arrays by rows, where there is a mesh."""
    return tree if mesh is None else _held(tree, mesh, BY_ROWS)


def on_mesh(
    function: Callable[..., Tree], mesh: Mesh | None, rows: object, *shared: object, out: object
) -> Tree:
    """`function(rows, *shared)` for a public function, whose caller may hold arrays in any way.

    Args:
        function: It gets `rows` split over the flat mesh, with rows of zeros added to fill the
            devices' blocks.
        mesh: With None, this is a plain call.
        rows: A pytree of arrays with a row for each node.
        shared: The other arguments that may hold arrays.
        out: For the result or each part of it, the rows to keep; None for a part that is not split.

    Returns:
        The result, split as `rows` were if their type says how, and otherwise by rows. But on
        several hosts, where only a whole array can be read, whole arrays give whole results.
    """
    if mesh is None:
        return function(rows, *shared)
    mesh, inputs = flat(mesh), jax.tree.leaves(rows)
    whole = mesh.is_multi_process and not _entered.get() and not any(map(_is_split, inputs))
    # A mesh that the caller has set for all their code would clash with the flat one.
    is_set = not jax.sharding.get_abstract_mesh().empty
    token = _entered.set(True)
    try:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh) if is_set else nullcontext():
            blocks = jax.tree.map(lambda x: _split(x, mesh, whole), untyped(rows, mesh))
            result = _each(
                lambda count, x: _joined(x, count, mesh, whole),
                out,
                function(blocks, *untyped(shared, mesh)),
            )
    finally:
        _entered.reset(token)
    typed = [x for x in inputs if _is_typed(x)]
    others = [x for x in jax.tree.leaves(shared) if _is_typed(x)]
    if not (typed or others or is_set):
        return result
    return _each(lambda count, x: _as_typed(x, count, typed, others, mesh, whole), out, result)


def untyped(tree: Tree, mesh: Mesh | None) -> Tree:
    """The arrays as they lie, but with no explicit mesh in their types, so that they all mix."""
    if mesh is None:
        return tree
    free = NamedSharding(flat(mesh), WHOLE)
    return jax.tree.map(lambda x: _retyped(x, free) if _is_typed(x) else x, tree)


def _each(function: Callable[[int | None, Array], Array], counts: object, tree: Tree) -> Tree:
    def on_part(count: int | None, part: object) -> object:
        return jax.tree.map(lambda x: function(count, x), part)

    return jax.tree.map(on_part, counts, tree, is_leaf=lambda count: count is None)


def _held(tree: Tree, mesh: Mesh, spec: PartitionSpec) -> Tree:
    return lax.with_sharding_constraint(tree, NamedSharding(mesh, spec))


def _outside(shape: tuple[int, ...], mesh: Mesh, whole: bool, axes: object = AXIS) -> PartitionSpec:
    """How an argument or a result is held. JAX only splits those evenly, so maybe by columns."""
    even = [axis for axis, size in enumerate(shape[:2]) if size % mesh.size == 0]
    return WHOLE if whole or not even else PartitionSpec(*[None] * even[0], axes)


@jax.jit(static_argnums=(1, 2))
def _split(x: Array, mesh: Mesh, whole: bool) -> Array:
    spec = _outside(x.shape, mesh, whole)
    return by_rows(_held(padded(_held(x, mesh, spec), mesh.size), mesh, spec), mesh)


@jax.jit(static_argnums=(1, 2, 3))
def _joined(x: Array, count: int | None, mesh: Mesh, whole: bool) -> Array:
    if count is None:
        return _held(x, mesh, WHOLE)
    spec = _outside((count, *x.shape[1:]), mesh, whole)
    return _held(_held(by_rows(x, mesh), mesh, spec)[:count], mesh, spec)


def _is_typed(x: object) -> bool:
    """Whether its type names a mesh with explicit axes, as `jax.make_mesh` gives by default."""
    return isinstance(x, Array) and AxisType.Explicit in jax.typeof(x).sharding.mesh.axis_types


def _is_split(x: object) -> bool:
    if is_traced(x):
        return any(jax.typeof(x).sharding.spec)
    return isinstance(x, Array) and not x.is_fully_replicated


@jax.jit(static_argnums=1)
def _retyped(x: Array, sharding: NamedSharding) -> Array:
    return jax.sharding.reshard(x, sharding)


def _as_typed(
    x: Array, count: int | None, rows: list[Array], others: list[Array], mesh: Mesh, whole: bool
) -> Array:
    """A result on the caller's explicit mesh, where it can meet their other arrays."""
    types = [jax.typeof(y).sharding for y in rows + others]
    theirs = types[0].mesh if types else jax.sharding.get_abstract_mesh()
    spec = WHOLE if count is None else _outside(x.shape, mesh, whole, theirs.explicit_axes or None)
    if rows and len(rows[0]) == count and types[0].spec[0] is not None:
        spec = PartitionSpec(types[0].spec[0])
    return _retyped(x, NamedSharding(cast(Any, theirs), spec))

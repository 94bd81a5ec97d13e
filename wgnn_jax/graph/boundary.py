"""Between a caller's arrays and the blocks of rows that the library works on.

A caller may hold an array on the host, whole on each device, or split in any way over a mesh whose
axes may be explicit. Inside, it is padded and split by rows over the flat mesh of `shards.py`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, Tree, is_traced
from wgnn_jax.graph.shards import BY_ROWS, FEW_ENTRIES, WHOLE, by_rows, flat, is_split, whole
from wgnn_jax.graph.uneven import from_blocks, to_blocks

# Whether the caller may get results that are split over several hosts, none of which can read them.
_may_span_hosts = ContextVar("may_span_hosts", default=False)


def on_mesh(
    function: Callable[..., Tree], mesh: Mesh | None, rows: object, *shared: object, out: object
) -> Tree:
    """As `as_caller_holds`, for a `function` that takes and gives padded blocks of rows."""
    if mesh is None:
        return function(rows, *shared)
    mesh = flat(mesh)

    def on_blocks(rows: object, *shared: object) -> Tree:
        blocks = split_rows(rows, mesh)
        with _spanning_hosts(True):  # The results of other public functions stay inside.
            result = function(blocks, *shared)
        return _each(
            lambda n, x: whole(x, mesh) if n is None else join_rows(x, n, mesh), out, result
        )

    return as_caller_holds(on_blocks, mesh, rows, *shared, out=out)


def as_caller_holds(
    function: Callable[..., Tree], mesh: Mesh | None, rows: object, *shared: object, out: object
) -> Tree:
    """`function(rows, *shared)`, apart from the mesh that the caller's arrays are on.

    Args:
        function: It calls `split_rows` on the node arrays, and `join_rows` on its results.
        mesh: A flat mesh. With None, this is a plain call.
        rows: A pytree of arrays with a row for each node.
        shared: The other arguments that may hold arrays.
        out: For the result or each part of it, its rows; None for a part that is not split.

    Returns:
        The result, on the explicit mesh of any argument that has one. On several hosts it is whole,
        unless one of `rows` is known to be split.
    """
    if mesh is None:
        return function(rows, *shared)
    # A mesh that the caller has set for all their code would clash with the flat one.
    theirs = jax.sharding.get_abstract_mesh()
    ours = nullcontext() if theirs.empty else jax.sharding.use_abstract_mesh(mesh.abstract_mesh)
    inputs = jax.tree.leaves(rows)
    with _spanning_hosts(_may_span_hosts.get() or any(map(is_split, inputs))):
        with ours:
            result = function(*untyped((rows, *shared), mesh))
        typed = [x for x in (*inputs, *jax.tree.leaves(shared)) if _is_typed(x)]
        theirs = jax.typeof(typed[0]).sharding.mesh if typed else theirs
        if not theirs.explicit_axes:
            return result

        split = [x for x in typed if any(jax.typeof(x).sharding.spec[:1])]

        def retyped(count: int | None, x: Array) -> Array:
            even = [axis for axis, size in enumerate(x.shape[:2]) if size % mesh.size == 0]
            if count is None or not even or _is_whole(mesh):
                spec = WHOLE
            elif alike := [given for given in split if len(given) == count]:
                spec = PartitionSpec(jax.typeof(alike[0]).sharding.spec[0])
            else:
                spec = PartitionSpec(*[None] * even[0], theirs.explicit_axes)
            return _retyped(x, NamedSharding(cast(Any, theirs), spec))

        return _each(retyped, out, result)


def split_rows(tree: Tree, mesh: Mesh, fill: float = 0) -> Tree:
    """The arrays split by rows, with rows of `fill` added until the devices have equal blocks."""

    def split(x: AnyArray) -> Array:
        # Inside `jit` even a constant is traced.
        if isinstance(x, Array) or is_traced(jax.device_put(0)):
            return _split(x, mesh, _is_whole(mesh), fill)
        # From the host, each device gets only its own block.
        x = np.pad(x, _padding(x, mesh), constant_values=fill)
        x = x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)
        return jax.make_array_from_callback(x.shape, NamedSharding(mesh, BY_ROWS), x.__getitem__)

    return jax.tree.map(split, tree)


def join_rows(x: Array, count: int, mesh: Mesh) -> Array:
    """The first `count` rows of an array from `split_rows`, as a caller gets them."""
    return _joined(x, count, mesh, _is_whole(mesh))


def untyped(tree: Tree, mesh: Mesh | None) -> Tree:
    """The arrays as they lie, but with no explicit mesh in their types, so that they all mix."""
    if mesh is None:
        return tree
    free = NamedSharding(flat(mesh), WHOLE)
    return jax.tree.map(lambda x: _retyped(x, free) if _is_typed(x) else x, tree)


@contextmanager
def _spanning_hosts(allowed: bool) -> Iterator[None]:
    token = _may_span_hosts.set(allowed)
    try:
        yield
    finally:
        _may_span_hosts.reset(token)


def _each(function: Callable[[int | None, Array], Array], counts: object, tree: Tree) -> Tree:
    def on_part(count: int | None, part: object) -> object:
        return jax.tree.map(lambda x: function(count, x), part)

    return jax.tree.map(on_part, counts, tree, is_leaf=lambda count: count is None)


def _is_whole(mesh: Mesh) -> bool:
    """Whether the caller's node arrays, and those that they get back, are whole on each device."""
    return mesh.is_multi_process and not _may_span_hosts.get()


def _padding(x: AnyArray, mesh: Mesh) -> list[tuple[int, int]]:
    return [(0, -len(x) % mesh.size)] + [(0, 0)] * (x.ndim - 1)


@jax.jit(static_argnums=(1, 2))
def _split(x: Array, mesh: Mesh, is_whole: bool, fill: ArrayLike) -> Array:
    fill, uneven = jnp.asarray(fill).astype(x.dtype), len(x) % mesh.size
    if uneven and x.ndim == 2 and x.size > FEW_ENTRIES:
        return to_blocks(x, mesh, 1 if is_whole else math.gcd(x.shape[1], mesh.size), fill)
    if uneven or is_whole:
        x = whole(jnp.pad(whole(x, mesh), _padding(x, mesh), constant_values=fill), mesh)
    return by_rows(x, mesh)


@jax.jit(static_argnums=(1, 2, 3))
def _joined(x: Array, count: int, mesh: Mesh, is_whole: bool) -> Array:
    uneven = count % mesh.size
    if uneven and x.ndim == 2 and x.size > FEW_ENTRIES and len(x) % mesh.size == 0:
        return from_blocks(x, mesh, 1 if is_whole else math.gcd(x.shape[1], mesh.size), count)
    x = by_rows(x, mesh)
    return whole(whole(x, mesh)[:count], mesh) if uneven or is_whole else x


def _is_typed(x: object) -> bool:
    """Whether its type names a mesh with explicit axes, as `jax.make_mesh` gives by default."""
    return isinstance(x, Array) and AxisType.Explicit in jax.typeof(x).sharding.mesh.axis_types


@jax.jit(static_argnums=1)
def _retyped(x: Array, sharding: NamedSharding) -> Array:
    return jax.sharding.reshard(x, sharding)

"""Matrices whose rows a mesh does not divide, to padded blocks of rows and back.

JAX only splits a program's arguments and results evenly. So outside the library such a matrix is
split by columns, into as many parts as divide both its columns and the devices. The compiler would
change between the two layouts through several copies; here the rows move a few at a time.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike

from wgnn_jax.graph.shards import by_rows

# The axes of the mesh outside: devices that hold the same columns, and those that hold others.
_COPIES, _PARTS = "copies", "parts"
_BY_COLUMNS, _BY_ROWS = PartitionSpec(None, _PARTS), PartitionSpec((_COPIES, _PARTS))
# A block moves in this many pieces.
_PIECES = 8


def to_blocks(x: Array, mesh: Mesh, parts: int, fill: ArrayLike) -> Array:
    """From so many `parts` of the columns to blocks of rows, which are padded with `fill`."""
    block = -(-len(x) // mesh.size)

    def on_device(columns: Array) -> Array:
        peers = lax.axis_index(_COPIES) * parts + jnp.arange(parts, dtype=jnp.int32)

        def move(own: Array, piece: Array) -> tuple[Array, None]:
            rows = peers[:, None] * block + piece[None]
            sent = jnp.where((rows < len(x))[..., None], columns.at[rows].get(mode="clip"), fill)
            received = lax.all_to_all(sent, _PARTS, 0, 2, tiled=True)[0]
            return lax.dynamic_update_slice_in_dim(own, received, piece[0], 0), None

        return lax.scan(move, jnp.zeros((block, x.shape[1]), x.dtype), _pieces(block))[0]

    return by_rows(_mapped(on_device, x, mesh, parts, _BY_COLUMNS, _BY_ROWS), mesh)


def from_blocks(x: Array, mesh: Mesh, parts: int, count: int) -> Array:
    """The inverse of `to_blocks`, for a matrix of `count` rows."""

    def on_device(own: Array) -> Array:
        def move(columns: Array, piece: Array) -> tuple[Array, None]:
            received = lax.all_to_all(own[piece], _PARTS, 1, 0, tiled=True)
            received = lax.all_gather(received, _COPIES, tiled=True)
            rows = jnp.arange(mesh.size, dtype=jnp.int32)[:, None] * len(own) + piece[None]
            return columns.at[rows.ravel()].set(received, mode="drop", unique_indices=True), None

        empty = jnp.zeros((count, x.shape[1] // parts), x.dtype)
        return lax.scan(move, empty, _pieces(len(own)))[0]

    return _mapped(on_device, x, mesh, parts, _BY_ROWS, _BY_COLUMNS)


def _pieces(block: int) -> Array:
    """`[pieces, rows of each]`, within a block. The last is moved back to fit."""
    size = -(-block // _PIECES)
    firsts = jnp.minimum(jnp.arange(0, block, size, dtype=jnp.int32), block - size)
    return firsts[:, None] + jnp.arange(size, dtype=jnp.int32)[None]


def _mapped(
    function: Callable[[Array], Array],
    x: Array,
    mesh: Mesh,
    parts: int,
    before: PartitionSpec,
    after: PartitionSpec,
) -> Array:
    grid = Mesh(mesh.devices.reshape(-1, parts), (_COPIES, _PARTS))
    with jax.sharding.use_abstract_mesh(grid.abstract_mesh):
        mapped = jax.shard_map(
            function, mesh=grid, in_specs=before, out_specs=after, check_vma=False
        )
        return mapped(x)

"""A sparse matrix whose entries are split over a mesh, for products with arrays split by rows."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from wgnn_jax.graph.exchange import by_column_blocks
from wgnn_jax.graph.shards import AXIS, over_mesh
from wgnn_jax.graph.sparse import SparseMatrix


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SplitMatrix:
    """A square matrix. Each device has some rows' entries, and a long row may be on several."""

    parts: SparseMatrix  # with a first axis over the devices
    rows: Array  # [devices, rows of a part]: which row each is; any for a row with no entries
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    def __matmul__(self, x: Array) -> Array:
        return _product(self, x)

    def mapped(self, function: Callable[..., Array]) -> "SplitMatrix":
        """As `SparseMatrix.mapped`."""
        return dataclasses.replace(self, parts=self.parts.mapped(function))


@jax.jit
def _product(matrix: SplitMatrix, x: Array) -> Array:
    def on_device(own: tuple[SparseMatrix, Array, Array]) -> Array:
        (part, rows), block = jax.tree.map(lambda x: x[0], own[:2]), own[2]

        def product(columns: Array) -> Array:
            columns = lax.all_gather(columns, AXIS, tiled=True)
            sums = part @ columns[: part.shape[1]]
            sums = jnp.zeros(columns.shape, sums.dtype).at[rows].add(sums, mode="drop")
            return lax.psum_scatter(sums, AXIS, tiled=True)

        return by_column_blocks(product, block, len(block))

    return over_mesh(on_device, matrix.mesh, (matrix.parts, matrix.rows, x))[: len(x)]

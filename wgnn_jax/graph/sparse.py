"""A sparse matrix for compiled programs, whose products take memory in its rows, not entries."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.sharding import Mesh

from wgnn_jax.arrays import as_float, matmul, on_cpu
from wgnn_jax.graph.shards import AXIS, over_mesh, padded


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseMatrix:
    """Entries in any order, plus `left @ right.T`, which can fill whole rows at no cost."""

    rows: Array
    columns: Array
    values: Array
    left: Array  # [rows, terms]
    right: Array  # [columns, terms]
    # A long running sum drifts in float32, so long rows may be summed in pieces. These are each
    # entry's row, or its piece counted on from the last row; and each piece's row.
    pieces: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, matrix: Any) -> "SparseMatrix":
        """From a SciPy sparse matrix, or a `BCOO` or `BCSR` array of JAX."""
        if scipy.sparse.issparse(matrix):
            matrix = matrix.tocoo()
            rows, columns = matrix.row.astype(np.int32), matrix.col.astype(np.int32)
        else:
            matrix = matrix.to_bcoo() if hasattr(matrix, "indptr") else matrix
            if matrix.n_sparse != 2:
                raise ValueError("A BCOO matrix must be sparse in both of its axes.")
            rows, columns = matrix.indices.T
        values = as_float(matrix.data)
        left, right = (np.zeros((size, 0), values.dtype) for size in matrix.shape)
        arrays: Any = map(jnp.asarray, (rows, columns, values, left, right))
        return cls(*arrays)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.columns, self.rows, self.values, self.right, self.left)

    def __matmul__(self, x: Array) -> Array:
        """Entries go a chunk at a time, so that their rows of `x` stay in cache."""
        chunk = max(1, min(len(self.values), (2**16 if on_cpu() else 2**25) // x.shape[1]))
        padding = (0, -len(self.values) % chunk)
        targets, owners = self.pieces or (self.rows, self.rows[:0])
        entries = [
            jnp.pad(a, padding).reshape(-1, chunk) for a in (targets, self.columns, self.values)
        ]

        def add(total: Array, entries: list[Array]) -> tuple[Array, None]:
            rows, columns, values = entries
            return total.at[rows].add(values[:, None] * x.at[columns].get(mode="clip")), None

        start = jnp.pad(matmul(self.left, matmul(self.right.T, x)), ((0, len(owners)), (0, 0)))
        total, count = lax.scan(add, start, entries)[0], self.shape[0]
        return total[:count].at[owners].add(total[count:]) if self.pieces else total


def as_matrix(x: Any) -> Array | SparseMatrix:
    if isinstance(x, SparseMatrix):
        return x
    # SciPy's and JAX's sparse matrices all have this method.
    return SparseMatrix.of(x) if hasattr(x, "todense") else as_float(x)


@jax.jit(static_argnames="mesh")
def multiply(a: Any, x: Any, mesh: Mesh | None = None) -> Array:
    """With a mesh, its devices share out the entries of `a`, or its longer side."""
    if mesh is None:
        return a @ x if isinstance(a, SparseMatrix) else matmul(a, x)
    if isinstance(a, SparseMatrix):

        def part(entries: tuple[Array, Array, Array], left: Array, right: Array, x: Array) -> Array:
            return lax.psum(SparseMatrix(*entries, left / mesh.size, right) @ x, AXIS)

        entries = [padded(column, mesh) for column in (a.rows, a.columns, a.values)]
        return over_mesh(part, mesh, entries, a.left, a.right, x)
    if a.shape[0] < a.shape[1]:
        both = padded(a.T, mesh), padded(x, mesh)
        return over_mesh(lambda own: lax.psum(matmul(own[0].T, own[1]), AXIS), mesh, both)
    rows = over_mesh(
        lambda a, x: lax.all_gather(matmul(a, x), AXIS, tiled=True), mesh, padded(a, mesh), x
    )
    return rows[: len(a)]

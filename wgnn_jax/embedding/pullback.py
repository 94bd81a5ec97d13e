"""The embedding in the attributes' own space, kept as two factors."""

import dataclasses

import jax
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, matmul


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Embedding:
    """The `[nodes, attributes]` matrix `coordinates @ basis`, which has rank k at most.

    The basis is orthonormal, so distances between rows of `coordinates` are those of the matrix.
    """

    coordinates: Array  # [nodes, k]
    basis: Array  # [k, attributes]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.coordinates), self.basis.shape[1]

    def dense(self) -> Array:
        return matmul(self.coordinates, self.basis)

    def __matmul__(self, matrix: Array) -> Array:
        return matmul(self.coordinates, matmul(self.basis, matrix))

    def take(self, rows: ArrayLike) -> "Embedding":
        return Embedding(self.coordinates[rows], self.basis)


def pull_back(u: ArrayLike, s: ArrayLike, vt: ArrayLike) -> Embedding:
    """`u @ diag(s) @ vt`, without forming it."""
    u, s, vt = as_float(u), as_float(s), as_float(vt)
    if (u.ndim, s.ndim, vt.ndim) != (2, 1, 2) or not u.shape[1] == len(s) == len(vt):
        raise ValueError(
            f"u, s and vt must have shapes (n, k), (k,) and (k, m), got {u.shape}, {s.shape} "
            f"and {vt.shape}."
        )
    return Embedding(u * s[None], vt)

"""The embedding in the attributes' own space, kept as two factors."""

import dataclasses

import jax
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, matmul


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Embedding:
    """Node embeddings with a column for each attribute, stored as two thin factors.

    It stands for the `[nodes, attributes]` matrix `coordinates @ basis`, which may be too large to
    form. `embed` and `pull_back` return one, and `nn.MLP` takes one. It is a pytree.

    Attributes:
        coordinates: `[nodes, k]`. Use these for clustering, plots or nearest neighbours.
        basis: `[k, attributes]`. Its rows come from an SVD and are orthonormal, so the distances
            between rows of `coordinates` equal those between rows of the full matrix.

    Example:
        >>> import numpy as np, wgnn_jax as wg
        >>> embedding = wg.Embedding(np.array([[1.0], [2.0]]), np.array([[0.0, 1.0, 0.0]]))
        >>> embedding.shape
        (2, 3)
        >>> embedding.take(np.array([1])).dense().tolist()
        [[0.0, 2.0, 0.0]]
        >>> (embedding @ np.ones((3, 1))).tolist()
        [[1.0], [2.0]]
    """

    coordinates: Array
    basis: Array

    @property
    def shape(self) -> tuple[int, int]:
        """The full matrix's shape, `(nodes, attributes)`."""
        return len(self.coordinates), self.basis.shape[1]

    def dense(self) -> Array:
        """Form the full matrix, `[nodes, attributes]`."""
        return matmul(self.coordinates, self.basis)

    def __matmul__(self, matrix: Array) -> Array:
        """Multiply by `matrix`, `[attributes, d]`, one factor at a time, to give `[nodes, d]`."""
        return matmul(self.coordinates, matmul(self.basis, matrix))

    def take(self, rows: ArrayLike) -> "Embedding":
        """The embedding of the nodes `rows`: an array of positions, or `[nodes]` booleans."""
        return Embedding(self.coordinates[rows], self.basis)


def pull_back(u: ArrayLike, s: ArrayLike, vt: ArrayLike) -> Embedding:
    """Map updated SVD factors back to the space of the attributes: `u @ diag(s) @ vt`.

    This is the last step of Algorithm 2 of Chen et al. (arXiv 2102.03450). The product is not
    formed. It works under `jit`, `vmap` and `grad`.

    Args:
        u: `[nodes, k]`, such as `wasserstein_layers` returns.
        s: `[k]`, the singular values from `truncated_svd`.
        vt: `[k, attributes]`, the right singular vectors from `truncated_svd`.

    Returns:
        An `Embedding` whose `coordinates` are `u * s` and whose `basis` is `vt`.

    Raises:
        ValueError: If the three shapes don't fit together.

    Example:
        >>> import wgnn_jax as wg
        >>> wg.pull_back([[1.0], [2.0]], [3.0], [[0.0, 1.0, 0.0]]).dense().tolist()
        [[0.0, 3.0, 0.0], [0.0, 6.0, 0.0]]
    """
    u, s, vt = as_float(u), as_float(s), as_float(vt)
    if (u.ndim, s.ndim, vt.ndim) != (2, 1, 2) or not u.shape[1] == len(s) == len(vt):
        raise ValueError(
            f"u, s and vt must have shapes (n, k), (k,) and (k, m), got {u.shape}, {s.shape} "
            f"and {vt.shape}."
        )
    return Embedding(u * s[None], vt)

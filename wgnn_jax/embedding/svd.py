"""Truncated SVD of a dense or sparse matrix, by subspace iteration (Halko et al. 2011)."""

from functools import partial
from typing import TYPE_CHECKING, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import (
    AnyArray,
    as_array,
    as_float,
    check_count,
    check_values,
    is_traced,
    matmul,
    nonzero,
)
from wgnn_jax.embedding.orthogonal import orthogonalize
from wgnn_jax.graph.boundary import as_caller_holds, join_rows, split_rows
from wgnn_jax.graph.shards import flat, whole
from wgnn_jax.graph.sparse import SparseMatrix, as_matrix, multiply

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO, BCSR
    from scipy.sparse import sparray, spmatrix

_Matrix: TypeAlias = "ArrayLike | SparseMatrix | sparray | spmatrix | BCOO | BCSR"
_Factors: TypeAlias = tuple[Array, Array, Array]

# The subspace is wider than the rank, since the iteration converges with the ratio between the
# last wanted singular value and the first one outside the subspace.
_NARROWEST_SUBSPACE = 128
# Entries of a singular vector that are this close, relatively, count as tied for the largest.
_TIE = 1e-3
# A singular value is noise if it is at most this many rounding errors of the largest one.
_ROUNDING_ERRORS = 16


def truncated_svd(
    x: _Matrix, rank: int, key: Array, *, iterations: int = 16, mesh: Mesh | None = None
) -> tuple[Array, Array, Array]:
    """The largest singular values of a matrix and their vectors: `x ≈ u @ diag(s) @ vt`.

    It uses randomised subspace iteration (Halko, Martinsson and Tropp 2011) on a subspace of
    `max(2 * rank, 128)` dimensions. If the shorter side of `x` is at most twice that, no iteration
    is needed, and the result is exact to rounding. It works under `jit`, `vmap` and `grad`.

    Args:
        x: `[n, m]`: an array, a SciPy sparse matrix or a JAX `BCOO`. A sparse matrix is used only
            through its products.
        rank: The number of factors wanted, a Python integer.
        key: A JAX random key, which draws the first subspace.
        iterations: The steps of subspace iteration, a Python integer.
        mesh: Devices that share out the work.

    Returns:
        `u`, `[n, k]`; `s`, `[k]`, largest first; and `vt`, `[k, m]`; where k is `min(rank, n, m)`.
        The entry of largest magnitude in each row of `vt` is positive. If the rank of `x` is below
        k, the remaining factors are zero.

    Raises:
        ValueError: If `x` is not a matrix, is empty, or (outside `jit`) is not finite; or if
            `rank` or `iterations` is not an integer of at least 1.
        TypeError: If `rank` or `iterations` is traced.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> u, s, vt = wg.truncated_svd(np.diag([1.0, 3.0, 2.0]), 2, jax.random.key(0))
        >>> u.shape, np.round(s.tolist(), 3), vt.shape
        ((3, 2), array([3., 2.]), (2, 3))
    """
    if len(shape := np.shape(x)) != 2 or 0 in shape:
        raise ValueError(f"x must be a matrix with rows and columns, got shape {shape}.")
    # On a mesh, an array on the host goes straight to the devices' blocks.
    is_sparse = isinstance(x, SparseMatrix) or hasattr(x, "todense")
    matrix = as_matrix(x) if is_sparse or mesh is None else as_array(cast(ArrayLike, x))
    if not isinstance(matrix, SparseMatrix):
        check_values("x", matrix, signed=True)
    elif not is_traced(matrix) and not np.isfinite(matrix.values).all():
        raise ValueError("x must be finite, but one of its stored entries is NaN or infinite.")
    rank = min(check_count("rank", rank), *matrix.shape)
    iterations, mesh = check_count("iterations", iterations), None if mesh is None else flat(mesh)
    wide = shape[0] < shape[1]
    if mesh is None:
        return _truncated_svd(matrix, key, rank, iterations, None, wide)

    def run(matrix: AnyArray | SparseMatrix, key: Array) -> _Factors:
        # The devices share out the longer side.
        tall = matrix.T if wide else matrix
        tall = (
            tall.split(mesh) if isinstance(tall, SparseMatrix) else as_float(split_rows(tall, mesh))
        )
        u, s, vt = _truncated_svd(tall.T if wide else tall, key, rank, iterations, mesh, wide)
        s, vt = whole((s, vt), mesh)
        return join_rows(u, shape[0], mesh), s, vt[:, : shape[1]]

    return as_caller_holds(run, mesh, matrix, key, out=(shape[0], None, None))


def nonzero_svd(
    x: _Matrix, rank: int, key: Array, iterations: int = 16, mesh: Mesh | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`truncated_svd` as NumPy arrays, without the zero factors. At least one factor is kept."""
    u, s, vt = map(np.asarray, truncated_svd(x, rank, key, iterations=iterations, mesh=mesh))
    rank = max(1, int(np.count_nonzero(s)))
    return u[:, :rank], s[:rank], vt[:rank]


def subspace_width(rank: int) -> int:
    return max(2 * rank, _NARROWEST_SUBSPACE)


def right_factors(
    x: Array | SparseMatrix, key: Array, rank: int, iterations: int
) -> tuple[Array, Array]:
    """The `s` and `vt` of `truncated_svd` for entries near 1, from xᵀx. No `iterations` is exact.

    It factorises nothing with a row for each row of `x`, and so is several times as fast. The price
    is that a singular value under a thousandth of the largest counts as zero.
    """

    transposed = x.T  # Inside the loop, XLA would copy it at every step.

    def step(loop: tuple[Array, Array, Array], _: None) -> tuple[tuple, None]:
        basis, image, shift = loop
        basis = jnp.linalg.qr(image - shift * basis)[0]
        image = multiply(transposed, multiply(x, basis))
        return (basis, image, jnp.min(jnp.sum(basis * image, axis=0)) / 2), None

    if iterations:
        # The start is zero for columns that are zero, so that such padding changes nothing.
        start = jax.random.uniform(key, (x.shape[1], subspace_width(rank)), x.dtype, -1, 1)
        start *= _has_entries(x)[:, None]
        loop = start, start, jnp.zeros((), x.dtype)
        basis, image, _ = lax.scan(step, loop, length=iterations + 1)[0]
        _, squares, v = _svd(matmul(basis.T, image), None)
        v = matmul(basis, v[:, :rank])
    else:
        full = x @ jnp.eye(x.shape[1], dtype=x.dtype) if isinstance(x, SparseMatrix) else x
        _, squares, v = _svd(multiply(transposed, full), None)
        v = v[:, :rank]
    s = jnp.where(squares > 0, jnp.sqrt(nonzero(squares)), 0)
    return s[:rank], (v * _signs(v)).T


def _has_entries(x: Array | SparseMatrix) -> Array:
    """For each column, whether it may be other than zero."""
    if not isinstance(x, SparseMatrix):
        return (x != 0).any(axis=0)
    columns, _, values, _ = x.T.entries
    return (x.right != 0).any(axis=1).at[columns].max((values != 0).any(axis=1))


@jax.jit(static_argnames=("rank", "iterations", "mesh", "wide"))
def _truncated_svd(
    x: Array | SparseMatrix, key: Array, rank: int, iterations: int, mesh: Mesh | None, wide: bool
) -> tuple[Array, Array, Array]:
    tall = x.T if wide else x
    width = subspace_width(rank)
    # Scaled to entries near 1, so that squares neither overflow nor vanish.
    entries = (x.values, x.right) if isinstance(x, SparseMatrix) else (x,)
    unit = lax.stop_gradient(jnp.max(jnp.stack([jnp.abs(a).max(initial=0) for a in entries])))
    unit = jnp.where(unit > 0, unit, 1)
    if tall.shape[1] <= 2 * width:
        basis = jnp.eye(tall.shape[1], dtype=x.dtype)
    else:
        start = jax.random.normal(key, (tall.shape[1], width), x.dtype)
        basis = _dominant_subspace(tall, unit, start, iterations, mesh)
    left, s, right = (f[..., :rank] for f in _svd(multiply(tall, basis / unit), mesh))
    u, v = (matmul(basis, right), left) if wide else (left, matmul(basis, right))
    return u * (signs := _signs(v)), s * unit, (v * signs).T


def _signs(v: Array) -> Array:
    """`[1, k]`: of the first of each column's largest entries, which rounding error can't flip."""
    size = jnp.abs(v)
    decisive = jnp.argmax(size >= (1 - _TIE) * size.max(axis=0, keepdims=True), axis=0)
    return jnp.sign(v[decisive, jnp.arange(v.shape[1])])[None]


def _dominant_subspace(
    x: Array | SparseMatrix, unit: Array, start: Array, iterations: int, mesh: Mesh | None
) -> Array:
    """An orthonormal basis, shaped like `start`, near the leading right singular vectors of `x`."""

    def step(loop: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        basis, shift = loop
        image = multiply(x.T, multiply(x, basis / unit) / unit) - shift * basis
        following = orthogonalize(image, mesh=mesh)
        # Shifting xᵀx by half its smallest eigenvalue in the subspace centres the unwanted ones
        # on zero, which about halves the steps needed.
        smallest = jnp.min(jnp.sum(following * image, axis=0)) + shift
        return (following, smallest / 2), None

    return lax.scan(
        step, (orthogonalize(start, mesh=mesh), jnp.zeros((), x.dtype)), length=iterations
    )[0][0]


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _svd(a: Array, mesh: Mesh | None) -> tuple[Array, Array, Array]:
    """`u, s, v` of a tall matrix, with zeros in place of the factors that are rounding error."""
    if mesh is None:
        u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    else:
        q = orthogonalize(a, mesh=mesh)
        u, s, vt = jnp.linalg.svd(matmul(q.T, a))
        u = matmul(q, u)
    real = s > _noise(s)
    return u * real[None], s * real, vt.T * real[None]


def _noise(s: Array) -> Array:
    """The size below which a singular value, or a gap between two, is rounding error."""
    return _ROUNDING_ERRORS * jnp.finfo(s.dtype).eps * s[0]


@_svd.defjvp
def _svd_jvp(
    mesh: Mesh | None, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[_Factors, _Factors]:
    """The usual derivative, less the rotations among equal singular values, which are undefined."""
    u, s, v = _svd(primals[0], mesh)

    def reciprocal(x: Array) -> Array:
        clear = jnp.abs(x) > _noise(s)
        return jnp.where(clear, 1 / jnp.where(clear, x, 1), 0)

    along_u, along_v = matmul(tangents[0], v), matmul(tangents[0].T, u)
    inside = matmul(u.T, along_u)
    together = (inside + inside.T) / 2 * reciprocal(s[None] - s[:, None])
    apart = (inside - inside.T) / 2 * reciprocal(s[None] + s[:, None])
    u_dot = matmul(u, together + apart) + (along_u - matmul(u, inside)) * reciprocal(s)[None]
    v_dot = matmul(v, together - apart) + (along_v - matmul(v, inside.T)) * reciprocal(s)[None]
    return (u, s, v), (u_dot, jnp.diag(inside), v_dot)

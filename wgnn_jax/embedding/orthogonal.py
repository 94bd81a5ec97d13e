"""Gram-Schmidt orthogonalisation, with a derivative that survives dependent columns."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_array, as_float, matmul, to_host
from wgnn_jax.graph.boundary import on_mesh
from wgnn_jax.graph.shards import AXIS, BY_ROWS, WHOLE, flat, map_rows, over_mesh

# A column counts as dependent if its part outside the span of the earlier columns is no longer
# than this many rounding errors of its length.
_DEPENDENT = 8


def orthogonalize(u: ArrayLike, *, mesh: Mesh | None = None) -> Array:
    """Make the columns of `u` orthonormal, in order, as Gram-Schmidt does.

    The result is the Q of a QR factorisation whose R has a positive diagonal. A column that is a
    linear combination of those before it becomes zero, and the derivative stays finite. It works
    under `jit`, `vmap` and `grad`.

    Args:
        u: `[n, k]`.
        mesh: Devices that share out the rows.

    Returns:
        `[n, k]`, whose columns are orthogonal, and each of length 1 or 0.

    Raises:
        ValueError: If `u` is not a matrix.

    Example:
        >>> import numpy as np, wgnn_jax as wg
        >>> q = wg.orthogonalize(np.array([[3.0, 1.0], [4.0, 0.0]]))
        >>> np.round(q.tolist(), 3)
        array([[ 0.6,  0.8],
               [ 0.8, -0.6]])
    """
    u = as_array(u)
    if u.ndim != 2:
        raise ValueError(f"u must be a matrix, got shape {u.shape}.")
    return on_mesh(lambda u: _factor_on(as_float(u), mesh and flat(mesh))[0], mesh, u, out=len(u))


def orthogonalizer(u: ArrayLike, mesh: Mesh | None = None) -> np.ndarray:
    """The float64 matrix M with `u @ M = orthogonalize(u)`, which also applies to new rows."""
    factors = on_mesh(partial(_factor_on, mesh=mesh), mesh, as_float(u), out=(np.shape(u)[0], None))
    q, r = map(to_host, factors)
    kept = q.any(axis=0)
    rough = np.linalg.inv(r.astype(float)) * kept
    # R has float32's error times u's condition number. One step of Cholesky-QR removes it.
    nearly = np.asarray(u) @ rough
    return rough @ np.linalg.inv(np.linalg.cholesky(nearly.T @ nearly + np.diag(~kept)).T)


@jax.jit(static_argnames="mesh")
def _factor_on(u: Array, mesh: Mesh | None) -> tuple[Array, Array]:
    return _factor(u, mesh)


def _householder(u: Array) -> tuple[Array, Array]:
    """QR with a square R, even if `u` is wide.

    Cholesky-QR is no substitute in float32: the logarithms of histograms are too ill-conditioned.
    """
    q, r = jnp.linalg.qr(jnp.pad(u, ((0, max(u.shape[1] - len(u), 0)), (0, 0))))
    return q[: len(u)], r


def _tall_skinny(rows: Array) -> tuple[Array, Array]:
    """Tall-skinny QR: each device factors its own rows, and then the stack of every device's R."""
    basis, triangle = _householder(rows)
    stacked = lax.all_gather(triangle, AXIS)
    q, r = _householder(stacked.reshape(-1, rows.shape[1]))
    return matmul(basis, q.reshape(stacked.shape)[lax.axis_index(AXIS)]), r


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _factor(u: Array, mesh: Mesh | None) -> tuple[Array, Array]:
    """Q and an invertible R with `u = Q R` to rounding; dependent columns are zero in Q."""
    columns = u.shape[1]
    q, r = (
        _householder(u) if mesh is None else over_mesh(_tall_skinny, mesh, u, out=(BY_ROWS, WHOLE))
    )
    noise = _DEPENDENT * jnp.finfo(u.dtype).eps * jnp.linalg.norm(r, axis=0)

    # Householder gives a dependent column an arbitrary direction, which later columns then avoid.
    # Gram-Schmidt on the small R, run twice a column for accuracy, leaves that direction out.
    def resolve() -> tuple[Array, Array, Array]:
        def keep_if_new(column: Array, basis: Array) -> Array:
            rest = r[:, column]
            for _ in range(2):
                rest -= matmul(basis, matmul(rest, basis))
            length = jnp.linalg.norm(rest)
            return basis.at[:, column].set(jnp.where(length > noise[column], rest / length, 0))

        basis = lax.fori_loop(0, columns, keep_if_new, jnp.zeros_like(r))
        return matmul(q, basis), jnp.triu(matmul(basis.T, r)), jnp.any(basis != 0, axis=0)

    def orient() -> tuple[Array, Array, Array]:
        signs = jnp.sign(jnp.diag(r))
        return q * signs[None], r * signs[:, None], signs != 0

    q, r, kept = lax.cond(jnp.any(jnp.abs(jnp.diag(r)) <= noise), resolve, orient)
    return q, r + jnp.diag(~kept).astype(r.dtype)


@_factor.defjvp
def _factor_jvp(
    mesh: Mesh | None, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    q, r = _factor(primals[0], mesh)
    kept = jnp.any(q != 0, axis=0)
    # With M = Qᵀ dU R⁻¹, the antisymmetric Qᵀ dQ equals M below the diagonal.
    moved = jnp.where(kept[None], map_rows(_over_triangle, mesh, tangents[0], r), 0)
    inside = matmul(q.T, moved)
    lower = jnp.tril(inside, -1)
    upper = inside - lower + lower.T
    return (q, r), (moved - matmul(q, upper), matmul(upper, r))


def _over_triangle(rows: Array, r: Array) -> Array:
    return solve_triangular(r, rows.T, trans="T").T

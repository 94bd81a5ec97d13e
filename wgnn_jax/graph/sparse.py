"""A sparse matrix for compiled programs. A product's memory follows its rows, not its entries."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias, Union

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, as_float, matmul, round_up, row_sums
from wgnn_jax.graph.boundary import split_rows
from wgnn_jax.graph.exchange import by_column_blocks
from wgnn_jax.graph.runs import Runs
from wgnn_jax.graph.shards import AXIS, first_rows, over_mesh

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO, BCSR

# The sparse matrices of other libraries that can be converted.
Sparse: TypeAlias = Union[scipy.sparse.sparray, scipy.sparse.spmatrix, "BCOO", "BCSR"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseMatrix:
    """A sparse matrix plus the low-rank term `left @ right.T`, which cheaply fills whole rows."""

    entries: Runs
    left: AnyArray  # [rows, terms]
    right: AnyArray  # [columns, terms]
    by_column: Runs | None = None  # the transpose's entries, where they have been sorted
    # Its devices each hold some of the runs, and products take and give arrays split by rows.
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, matrix: Sparse) -> "SparseMatrix":
        """From a SciPy sparse matrix, or a `BCOO` or `BCSR` array of JAX."""
        if scipy.sparse.issparse(matrix):
            return cls._of_scipy(matrix)
        return cls._of_bcoo(matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix)

    @classmethod
    def _of_scipy(cls, matrix: scipy.sparse.sparray) -> "SparseMatrix":
        dtype = jax.dtypes.canonicalize_dtype(float if matrix.dtype == float else np.float32)
        entries, by_column = (
            Runs.of(side.indptr, side.indices, side.data.astype(dtype))
            for side in (matrix.tocsr(), matrix.tocsc())
        )
        return jax.device_put(cls.plain(entries, matrix.shape, by_column))

    @classmethod
    def _of_bcoo(cls, matrix: "BCOO") -> "SparseMatrix":
        if matrix.n_sparse != 2:
            raise ValueError("A BCOO matrix must be sparse in both of its axes.")
        # JAX marks padding by indices outside the matrix.
        shape = np.array([matrix.shape], np.int32)
        inside = jnp.all(matrix.indices < shape, axis=1, keepdims=True)
        places, values = matrix.indices % shape, jnp.where(inside, matrix.data[:, None], 0)
        return cls.plain(Runs(places[:, 0], places[:, 1:], as_float(values)), matrix.shape)

    @classmethod
    def plain(
        cls, entries: Runs, shape: tuple[int, ...], by_column: Runs | None = None
    ) -> "SparseMatrix":
        """A matrix with no low-rank term."""
        left, right = (np.zeros((size, 0), entries.values.dtype) for size in shape)
        return cls(entries, left, right, by_column)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def values(self) -> AnyArray:
        return self.entries.values

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def T(self) -> "SparseMatrix":
        entries = self.by_column or self.entries.transposed()
        return SparseMatrix(entries, self.right, self.left, self.entries, self.mesh)

    def __matmul__(self, x: Array) -> Array:
        low_rank = matmul(self.left, matmul(self.right.T, x))
        if self.mesh is None:
            return self.entries.added_to(low_rank, x)
        return low_rank + _split_product(self.entries, x, self.shape[0], self.mesh)

    def split(self, mesh: Mesh) -> "SparseMatrix":
        """On the flat `mesh`, with rows of zeros added until its devices have equal blocks."""
        runs: list = [x and x._replace(pieces=None) for x in (self.entries, self.by_column)]
        (entries, by_column), left = split_rows((runs, self.left), mesh)
        return SparseMatrix(entries, left, self.right, by_column, mesh)

    def mapped(self, function: Callable[..., Array]) -> "SparseMatrix":
        """With `function(values, their columns)` for the stored values. It must keep zeros."""
        entries, by_column = self.entries, self.by_column
        entries = entries._replace(values=function(entries.values, entries.columns))
        if by_column is not None:
            columns = by_column.rows[:, None]
            by_column = by_column._replace(values=function(by_column.values, columns))
        return SparseMatrix(entries, self.left, self.right, by_column, self.mesh)

    def without(self, rows: Array) -> "SparseMatrix":
        """The matrix with zeros in the rows that the booleans `rows` mark."""
        entries, by_column = self.entries, self.T.entries
        return SparseMatrix(
            entries._replace(values=entries.values * ~rows[entries.rows, None]),
            self.left * ~rows[:, None],
            self.right,
            by_column._replace(values=by_column.values * ~rows[by_column.columns]),
            self.mesh,
        )

    def with_transpose(self) -> "SparseMatrix":
        """The same matrix, whose transpose then multiplies about four times as fast.

        The host sorts the entries by column, so they must not be traced.
        """
        rows, columns, values, _ = jax.device_get(self.entries)
        starts = np.searchsorted(rows, np.arange(self.shape[0] + 1)) * columns.shape[1]
        side = scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), self.shape).tocsc()
        side.eliminate_zeros()
        by_column = Runs.of(side.indptr, side.indices, side.data, np.diff(side.indptr).max())
        return dataclasses.replace(self, by_column=jax.device_put(by_column))

    def to_scipy(self) -> scipy.sparse.csr_array:
        """The sparse part, without the low-rank term."""
        columns, rows, values, _ = jax.device_get(self.entries).transposed()
        return scipy.sparse.csr_array((values.ravel(), (rows.ravel(), columns)), self.shape)


def as_matrix(x: ArrayLike | Sparse | SparseMatrix) -> Array | SparseMatrix:
    """`x` in a form that `multiply` takes. A sparse matrix stays sparse."""
    if isinstance(x, SparseMatrix):
        return x
    # SciPy's and JAX's sparse matrices all have this method.
    return SparseMatrix.of(x) if hasattr(x, "todense") else as_float(x)


def row_squares(a: Array | SparseMatrix) -> Array:
    """`[rows]`: each row's squared length."""
    if not isinstance(a, SparseMatrix):
        return jnp.sum(a * a, axis=1)
    rows, columns, values, _ = a.entries
    low_rank = jnp.sum(a.left[rows, None] * a.right[columns], axis=2)
    whole = row_sums(matmul(a.left, matmul(a.right.T, a.right)) * a.left)
    return jnp.maximum(whole.at[rows].add(row_sums(values * (values + 2 * low_rank))), 0)


@jax.jit
def multiply(a: Array | SparseMatrix, x: Array) -> Array:
    """`a @ x`, in full precision."""
    return a @ x if isinstance(a, SparseMatrix) else matmul(a, x)


@jax.jit(static_argnums=(2, 3))
def _split_product(entries: Runs, x: Array, rows: int, mesh: Mesh) -> Array:
    """A few columns at a time, each device multiplies its own runs, and their sums are added up."""
    total, dtype = round_up(rows, mesh.size), jnp.result_type(entries.values, x)

    def on_device(own: tuple[Runs, Array]) -> Array:
        def product(columns: Array) -> Array:
            columns = lax.all_gather(columns, AXIS, tiled=True)
            sums = own[0].added_to(jnp.zeros((total, columns.shape[1]), dtype), columns)
            return lax.psum_scatter(sums, AXIS, tiled=True)

        return by_column_blocks(product, own[1].astype(dtype), total // mesh.size)

    return first_rows(over_mesh(on_device, mesh, (entries, x)), rows, mesh)

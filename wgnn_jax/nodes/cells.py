"""Attributes with holes as traced code sees them, and totals over their columns."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, matmul, namespace
from wgnn_jax.graph.sparse import Sparse, SparseMatrix, multiply


class Cells(NamedTuple):
    values: AnyArray | SparseMatrix  # [nodes, attributes], with NaN in the holes
    blank: AnyArray | None  # Only if sparse: True for the nodes whose empty rows are all holes.

    @classmethod
    def of(cls, x: "ArrayLike | Sparse | Cells") -> "Cells":
        """From an array, or a sparse matrix of SciPy or JAX."""
        if isinstance(x, Cells):
            return x
        if len(shape := np.shape(x)) != 2 or 0 in shape:
            raise ValueError(f"x must have shape (nodes, attributes), got {shape}.")
        dtype = jax.dtypes.canonicalize_dtype(float)
        if hasattr(x, "todense"):
            return cls(SparseMatrix.of(cast(Any, x).astype(dtype)), np.zeros(shape[0], bool))
        values = x if isinstance(x, Array) else namespace(x).asarray(x)
        return cls(values.astype(dtype, copy=False), None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def holes_times(self, x: Array) -> Array:
        """`holes @ x`, where `holes` is 1 in each hole and 0 elsewhere."""
        if not isinstance(self.values, SparseMatrix):
            return multiply(jnp.isnan(self.values).astype(x.dtype), x)
        stored = self.values.mapped(lambda values, _: jnp.isnan(values).astype(x.dtype))
        return jnp.where(jnp.asarray(self.blank)[:, None], x.sum(axis=0)[None], stored @ x)

    def totals(self, function: Callable[..., Array], *by_column: Array) -> Array:
        """For each column, the sum over its observed cells of `function(cell, *by_column)`."""
        if not isinstance(self.values, SparseMatrix):
            terms = function(self.values, *(x[None] for x in by_column))
            return _column_sums(jnp.where(jnp.isnan(self.values), jnp.zeros_like(terms), terms))
        columns, _, values, _ = self.values.T.entries
        terms = function(values, *(x[columns, None] for x in by_column))
        sums = jnp.sum(terms, axis=1, where=jnp.abs(values) > 0)
        of_zero = function(jnp.zeros(self.shape[1], values.dtype), *by_column)
        of_zeros = self._zeros().astype(sums.dtype) * of_zero.astype(sums.dtype)
        return of_zeros.at[columns].add(sums)

    def least_above(self, floor: Array) -> Array:
        """For each column, the least observed cell that is greater than its `floor`."""
        if not isinstance(self.values, SparseMatrix):
            return jnp.where(self.values > floor[None], self.values, jnp.inf).min(axis=0)
        columns, _, values, _ = self.values.T.entries
        least = jnp.where((values != 0) & (values > floor[columns, None]), values, jnp.inf)
        of_zeros = jnp.where((self._zeros() > 0) & (floor < 0), 0 * floor, jnp.inf)
        return of_zeros.at[columns].min(least.min(axis=1))

    def _zeros(self) -> Array:
        """How many observed cells of each sparse column are zero."""
        assert isinstance(self.values, SparseMatrix)
        columns, _, values, _ = self.values.T.entries
        stored = jax.ops.segment_sum(jnp.sum(values != 0, axis=1), columns, self.shape[1])
        return jnp.sum(~jnp.asarray(self.blank)) - stored


def _column_sums(x: Array) -> Array:
    """As a product, which a CPU takes six times as fast, wherever float32 can count the rows."""
    if len(x) > 2**24:
        return x.sum(axis=0)
    terms = x.astype(jnp.float32) if x.dtype == bool else x
    sums = matmul(jnp.ones(len(x), terms.dtype), terms)
    return sums.astype(int) if x.dtype == bool else sums

"""Putting columns of any unit on one scale, without making sparse ones dense."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.nodes.cells import Cells


class ColumnScaler(NamedTuple):
    """asinh((x - median) / spread), which leaves 0/1 columns alike and tames heavy tails.

    The spread is the geometric mean of the distances from the median that are not zero.
    """

    median: Array
    spread: Array
    mean: Array  # of the scaled cells

    @classmethod
    def fit(cls, cells: Cells) -> "ColumnScaler":
        counts = cells.totals(lambda x: x == x)
        median = _medians(cells, counts)
        logs = cells.totals(lambda x, m: jnp.log(jnp.where(x == m, 1, jnp.abs(x - m))), median)
        spread = jnp.exp(_divided(logs, cells.totals(jnp.not_equal, median)))
        return cls(median, spread, _divided(cells.totals(_scaled, median, spread), counts))

    def transform(self, cells: Cells) -> Array | SparseMatrix:
        """The scaled cells less their means, with zero in the holes."""
        if not isinstance(cells.values, SparseMatrix):
            holes = jnp.isnan(cells.values)
            scaled = _scaled(
                jnp.where(holes, 0, cells.values), self.median[None], self.spread[None]
            )
            return jnp.where(holes, 0, scaled - self.mean[None])
        # What zero becomes is the same down a column, so it goes in the matrix's low-rank term.
        of_zero = _scaled(0 * self.median, self.median, self.spread)

        def shifted(x: Array, j: Array) -> Array:
            holes, j = jnp.isnan(x), jnp.broadcast_to(j, x.shape)
            scaled = _scaled(jnp.where(holes, 0, x), self.median[j], self.spread[j])
            return jnp.where(x == 0, 0, jnp.where(holes, self.mean[j], scaled) - of_zero[j])

        left = (~jnp.asarray(cells.blank)[:, None]).astype(of_zero.dtype)
        right = (of_zero - self.mean)[:, None]
        return dataclasses.replace(cells.values.mapped(shifted), left=left, right=right)


def _scaled(x: Array, median: Array, spread: Array) -> Array:
    # The cap keeps the square finite. Written out, asinh is several times as fast as XLA's own.
    z = (x - median) / spread
    sign = jnp.where(z < 0, -1, 1).astype(z.dtype)
    size = jnp.minimum(sign * z, 1e18)
    return sign * jnp.log(size + jnp.sqrt(size * size + 1))


def _divided(totals: Array, counts: Array) -> Array:
    return totals / jnp.maximum(counts, 1).astype(totals.dtype)


def _medians(cells: Cells, counts: Array) -> Array:
    """By bisection on the floats' bits, since a sort is slow on a CPU, and dense.

    A column whose median is zero takes no step.
    """
    dtype, rank = cells.values.dtype, (counts + 1) // 2
    bits = jnp.dtype(f"int{8 * dtype.itemsize}")

    def number(key: Array) -> Array:
        return jnp.sign(key).astype(dtype) * lax.bitcast_convert_type(jnp.abs(key), dtype)

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        enough = cells.totals(jnp.less_equal, number(middle)) >= rank
        return jnp.where(enough, low, middle + 1), jnp.where(enough, middle, high)

    largest = jnp.finfo(dtype).max.view(bits)
    negative = (cells.totals(lambda x: x < 0) >= rank) & (counts > 0)
    positive = cells.totals(lambda x: x <= 0) < rank
    bounds = -largest * negative.astype(bits), largest * positive.astype(bits)
    lower = number(lax.while_loop(lambda ends: jnp.any(ends[0] < ends[1]), halve, bounds)[1])
    tied = (cells.totals(jnp.less_equal, lower) > counts // 2) | (counts == 0)
    return jnp.where(tied, lower, (lower + cells.least_above(lower)) / 2)

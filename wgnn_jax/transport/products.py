"""Products with the Gibbs kernel K = exp(-cost / ε), dense or in blocks.

For a cost |a_i - a_j| between sorted points, such as the paper's, all mass that enters a block of
bins from one side passes its edge bin: K_ij = K_i,edge K_edge,j. So K is its diagonal blocks plus
two carried values a block, which takes 26 k multiplications in place of k² at k = 64. The
structure is read from the cost at run time, so that it is found in traced arrays too.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import matmul, on_cpu


def _block_count(bins: int) -> int:
    """One block for each lane of a 256-bit vector, or of two where the blocks would be wide."""
    return 16 if bins >= 192 and bins % 16 == 0 else 8


def scaled_exp(log_matrix: Array, scale: Array | float) -> Array:
    """`scale * exp(log_matrix)`, with no denormals: they are slow, and some devices flush them."""
    # Squaring keeps full relative precision, which adding log(scale) to the argument would not.
    root = jnp.exp(log_matrix / 2)
    matrix = (root * scale) * root
    return jnp.where(matrix < jnp.finfo(matrix.dtype).tiny, 0, matrix)


def suits_blocks(cost_shape: tuple[int, ...], num_members: int) -> bool:
    """Whether the block form could save more time than it takes to compile."""
    bins = cost_shape[0]
    shape_suits = cost_shape == (bins, bins) and bins % 8 == 0 and 32 <= bins <= 512
    return on_cpu() and shape_suits and num_members >= 256


def interleave(x: Array, *, undo: bool = False) -> Array:
    """Reorder the last axis so that neighbouring entries come from different blocks."""
    count = _block_count(x.shape[1])
    split = (-1, count) if undo else (count, -1)
    return x.reshape(len(x), *split).swapaxes(1, 2).reshape(x.shape)


class Blocks(NamedTuple):
    exact: Array  # whether the factors below give K to rounding
    diagonal: Array  # [from, to, block]
    collect: Array  # [bins, 2 * block]: from each bin to the first and last bin of other blocks
    deliver: Array  # [2, to, block]: from those two bins to the rest of their block


class Product(NamedTuple):
    """Multiplication from the right by `scale * exp(log_matrix)`."""

    matrix: Array
    scale: Array
    blocks: Blocks | None

    @classmethod
    def of(cls, log_matrix: Array, scale: Array, interleaved: bool) -> "Product":
        blocks = _factorize(log_matrix, scale) if interleaved else None
        return cls(scaled_exp(log_matrix, scale), scale, blocks)

    def __call__(self, x: Array) -> Array:
        blocks = self.blocks
        if blocks is None:
            return matmul(x, self.matrix)
        # The conditional also ends XLA's fusion here. Fused with the reshape or with what follows,
        # the block form loses its vector instructions and is far slower than the dense one.
        return lax.cond(
            blocks.exact,
            lambda: _block_product(blocks, self.scale, x),
            lambda: matmul(x, self.matrix).reshape(len(x), *blocks.deliver.shape[1:]),
        ).reshape(x.shape)


def _block_product(blocks: Blocks, scale: Array, x: Array) -> Array:
    carried = matmul(x, blocks.collect).reshape(len(x), 2, -1)
    x = x.reshape(len(x), *blocks.deliver.shape[1:])
    product = _times(x[:, 0], blocks.diagonal[0])
    for source in range(1, x.shape[1]):
        product += _times(x[:, source], blocks.diagonal[source])
    for side in range(2):
        product += _times(carried[:, side] * (1 / scale), blocks.deliver[side])
    return product


def _times(values: Array, factors: Array) -> Array:
    """[rows, block] by [to, block] gives [rows, to, block]."""
    return values[:, None] * factors[None]


def _factorize(log_matrix: Array, scale: Array) -> Blocks:
    count = _block_count(len(log_matrix))
    width = len(log_matrix) // count
    entries = log_matrix.reshape(width, count, width, count)
    block = np.arange(count)
    side = np.sign(block[None, :] - block[:, None])[None, :, None, :]  # +1: into a later block
    diagonal = jnp.diagonal(entries, axis1=1, axis2=3)
    to_edges = entries[:, :, (0, -1), :]
    collect = jnp.where(side == np.array([1, -1])[None, None, :, None], to_edges, -jnp.inf)
    deliver = diagonal[(0, -1), :, :]
    through_edge = jnp.where(
        side > 0,
        to_edges[:, :, :1] + deliver[0][None, None],
        to_edges[:, :, 1:] + deliver[1][None, None],
    )
    info = jnp.finfo(log_matrix.dtype)
    agrees = jnp.abs(through_edge - entries) <= 4 * info.eps * (1 - entries)
    vanishes = jnp.maximum(through_edge, entries) < math.log(info.tiny) - jnp.log(scale)
    return Blocks(
        exact=jnp.all((side == 0) | agrees | vanishes),
        diagonal=scaled_exp(diagonal, scale),
        collect=scaled_exp(collect, scale).reshape(len(log_matrix), 2 * count),
        deliver=scaled_exp(deliver, scale),
    )

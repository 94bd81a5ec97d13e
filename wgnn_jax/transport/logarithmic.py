"""Kernel products in the log domain: accurate for any values, but several times slower."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import ACCELERATOR_ENTRIES, any_in_batch, matmul, on_cpu, round_up
from wgnn_jax.transport import elementary

# The logarithm of no mass. It is finite, so that differences of it are not NaN.
LOG_ZERO = -1e30
# The blocks into which the blockwise form cuts the input bins. More cost more exponentials, and
# fewer leave a block too wide for the range below.
_BLOCKS = 8
# Within a block, a column of log K may vary by this share of the type's range of exponents: 60 in
# float32. The rest keeps the product's smaller terms and its derivatives in range.
_BLOCK_RANGE = 0.69
# The pairs of bins that a CPU works on at once, so that they stay in cache.
_CPU_PAIRS = 2**16


def log_product(log_x: Array, log_matrix: Array, by_blocks: bool) -> Array:
    """`log(exp(log_x) @ exp(log_matrix))`. `by_blocks` adds a quicker form, to try first."""
    if not by_blocks or len(log_matrix) <= 2 * _BLOCKS:
        return _pairwise(log_x, log_matrix)
    spare = round_up(len(log_matrix), _BLOCKS) - len(log_matrix)
    blocks = jnp.pad(log_matrix, ((0, spare), (0, 0)), "edge")
    blocks = blocks.reshape(_BLOCKS, -1, log_matrix.shape[1])
    limit = -_BLOCK_RANGE * jnp.log(jnp.finfo(log_x.dtype).tiny)
    return lax.cond(
        any_in_batch(jnp.ptp(blocks, axis=1) > limit),
        jax.checkpoint(lambda: _pairwise(log_x, log_matrix)),
        lambda: _blockwise(jnp.pad(log_x, ((0, 0), (0, spare)), constant_values=LOG_ZERO), blocks),
    )


def _pairwise(log_x: Array, log_matrix: Array) -> Array:
    terms = log_x[:, :, None] + log_matrix[None]
    largest = lax.stop_gradient(terms).max(axis=1)
    return largest + jnp.log(jnp.exp(terms - largest[:, None]).sum(axis=1))


def _blockwise(log_x: Array, blocks: Array) -> Array:
    """A plain product for each block of input bins, with both factors shifted by their maxima.

    That takes one exponential for each block and output bin, in place of one for each pair of bins.
    """
    log_x = log_x.reshape(len(log_x), _BLOCKS, -1).swapaxes(0, 1)
    x_shift = lax.stop_gradient(log_x).max(axis=2, keepdims=True)
    matrix_shift = lax.stop_gradient(blocks).max(axis=1, keepdims=True)
    products = matmul(elementary.exp(log_x - x_shift), jnp.exp(blocks - matrix_shift))
    shifts = [x_shift[block] + matrix_shift[block] for block in range(_BLOCKS)]
    largest = reduce(jnp.maximum, shifts)
    terms = (elementary.exp(shift - largest) * x for shift, x in zip(shifts, products, strict=True))
    return largest + elementary.log(reduce(jnp.add, terms))


def redo_rows(
    function: Callable[..., Array],
    rows: tuple[Array, ...],
    chosen: Array,
    result: Array,
    pairs: int,
) -> Array:
    """`result`, with its `chosen` rows replaced by those of `function(*rows)`.

    They are gathered into chunks, and a chunk with none of them is skipped, so the time follows
    their number. `pairs` is the pairs of bins that `function` takes for a row.
    """
    count = len(chosen)
    size = max(1, min(count, (_CPU_PAIRS if on_cpu() else ACCELERATOR_ENTRIES) // pairs))
    place = jnp.cumsum(chosen, dtype=jnp.int32) - 1
    queue = jnp.zeros(round_up(count, size), jnp.int32)
    queue = queue.at[jnp.where(chosen, place, len(queue))].set(jnp.arange(count, dtype=jnp.int32))

    @partial(jax.checkpoint, prevent_cse=False)
    def redo(chunk: tuple[Array, list[Array]]) -> Array:
        first, arguments = chunk
        skip = jnp.zeros((size, result.shape[1]), result.dtype)
        return lax.cond(
            any_in_batch(first <= place[-1]), lambda: function(*arguments), lambda: skip
        )

    chunks = [x[queue.reshape(-1, size)] for x in rows]
    redone = lax.map(redo, (jnp.arange(0, len(queue), size), chunks)).reshape(len(queue), -1)
    return jnp.where(chosen[:, None], redone[jnp.maximum(place, 0)], result)

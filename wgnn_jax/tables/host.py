"""What NumPy and JAX spell differently, for the steps that run on either.

A fit's bookkeeping takes milliseconds to run and seconds to compile. So it runs in NumPy where its
values are known, and in JAX only where they are traced.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wgnn_jax.arrays import AnyArray, Tree, is_traced


def fetched(tree: Tree) -> Tree:
    """A program's results on the host. Tracers stay, and a rehearsal's shapes become zeros."""

    def fetch(x: AnyArray | jax.ShapeDtypeStruct) -> AnyArray:
        if isinstance(x, jax.ShapeDtypeStruct):
            return np.zeros(x.shape, x.dtype)
        return x if is_traced(x) else np.asarray(x)

    return jax.tree.map(fetch, tree)


def product(a: AnyArray, b: AnyArray) -> AnyArray:
    """A matrix product in full precision."""
    with jax.default_matmul_precision("highest"):
        return a @ b


def running_max(x: AnyArray) -> AnyArray:
    return lax.cummax(jnp.asarray(x), axis=0) if is_traced(x) else np.maximum.accumulate(x, axis=0)


def sums_by(x: AnyArray, segments: np.ndarray) -> AnyArray:
    """Row i is the sum of the rows of `x` in segment i. There are as many rows as in `x`."""
    if is_traced(x):
        return jax.ops.segment_sum(x, segments, len(x))
    sums = np.zeros_like(x)
    np.add.at(sums, segments, x)
    return sums


def repeat(step: Callable[[AnyArray], AnyArray], times: int, x: AnyArray) -> AnyArray:
    if is_traced(x):
        return lax.fori_loop(0, times, lambda _, x: step(x), x)
    for _ in range(times):
        x = step(x)
    return x

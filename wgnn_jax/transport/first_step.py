"""The first step of the barycenter iteration, for every neighbourhood of a graph at once."""

import jax.numpy as jnp
from jax import Array

from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.transport.kernel import Kernel


def first_step(means: SparseMatrix, cost: Array, epsilon: float, log_p: Array) -> Array:
    """log b after the step of `iteration.py` from v = 1, up to a constant in each row.

    From there a member's term is the same in every neighbourhood, so the kernel is applied once a
    node, not once an edge. `means` has each neighbourhood's weights, and `log_p` is of order 1.
    """
    kernel = Kernel.of([(cost.min(axis=1, keepdims=True) - cost) / epsilon])
    return means @ jnp.log(kernel.plain_push(jnp.ones_like(log_p[:1]), jnp.exp(log_p)))

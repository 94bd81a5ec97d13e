"""The Euclidean aggregator that barycenters generalise."""

import jax
import jax.numpy as jnp
import jraph
from jax import Array

from wgnn_jax.graph.segments import neighborhoods


def neighbor_means(graph: jraph.GraphsTuple, x: Array) -> Array:
    """The weighted mean of `x` over the same neighbourhoods as `neighbor_barycenters`."""
    segments, weights = neighborhoods(graph, len(x))
    ids = jnp.searchsorted(segments.starts[1:], jnp.arange(len(segments.rows)), side="right")
    weights = jnp.ones(len(ids), x.dtype) if weights is None else weights.astype(x.dtype)
    total = jax.ops.segment_sum(weights, ids, len(x))[:, None]
    summed = jax.ops.segment_sum(weights[:, None] * x[segments.rows], ids, len(x))
    return summed / jnp.where(total > 0, total, 1)

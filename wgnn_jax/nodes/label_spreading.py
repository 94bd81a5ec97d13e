"""Spreading known targets, and predictions, along the graph's edges."""

import jax.numpy as jnp
from jax import Array

from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion, running_sums
from wgnn_jax.nodes.targets import Targets

# In hops. The first are for graphs on which most nodes are far from every label. The second are
# for those with this many labels, and this share of their nodes labelled, or more.
FAR, _NEAR = (0, 2, 10, 40), (0, 1, 2, 6)
_DENSE_COUNT, _DENSE_SHARE = 1000, 0.04
# At depth 0 a node has only its own label, so `scores` leaves that depth out.
SCORES = len(FAR) - 1


def choose_depths(training: Targets, nodes: int) -> Array:
    dense = training.shown.sum() >= jnp.maximum(_DENSE_COUNT, _DENSE_SHARE * nodes)
    return jnp.where(dense, jnp.array(_NEAR, jnp.int32), jnp.array(FAR, jnp.int32))


@quick_jit()
def spread(walk: Diffusion, targets: Targets, depths: Array) -> Array:
    """`[depths, nodes, any]`: the targets' sums at each depth. A number's has its weight last."""
    x = jnp.hstack([targets.values, targets.shown]) if targets.numerical else targets.values
    depths = jnp.where(targets.shown.any(), depths, 0)
    return walk.root[None] * running_sums(walk.hop, x / walk.root, depths, deepest=FAR[-1])


@quick_jit("numerical")
def scores(sums: Array, numerical: bool) -> Array:
    """`[SCORES, nodes, outputs]`, from known targets' `spread`. A distant one counts for less."""
    return sums[1:, :, :1] / (sums[1:, :, 1:] + 0.01) if numerical else unit_rows(sums[1:], 0.5)


def smoothings(sums: Array, numerical: bool) -> Array:
    """`[depths, nodes, outputs]`, from predictions' `spread`: numbers, or log probabilities."""
    if numerical:
        return sums[..., :1] / sums[..., 1:]
    return jnp.log(sums / sums.sum(axis=2, keepdims=True) + 1e-3)

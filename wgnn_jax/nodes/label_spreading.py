"""Spreading known labels, and predicted probabilities, along the graph's edges."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.means import Diffusion, running_sums

# In hops. The deepest is for graphs with so few labels that most nodes are far from all of them.
_DEPTHS = (0, 2, 10, 40)
# At depth 0 a node has only its own label, so `scores` leaves that depth out.
SCORES = len(_DEPTHS) - 1


def scores(walk: Diffusion, known: ArrayLike) -> Array:
    """`[SCORES, nodes, classes]`: the one-hot rows of `known`, spread to each depth."""
    return _as_evidence(_spread(walk, known))


def smoothings(walk: Diffusion, probabilities: ArrayLike) -> Array:
    """`[depths, nodes, classes]`: log probabilities, as they are and averaged to each depth."""
    return _as_log_shares(_spread(walk, probabilities))


# The three are compiled apart, so that both functions above share the large one.
@jax.jit
def _spread(walk: Diffusion, x: Array) -> Array:
    return walk.root[None] * running_sums(walk.means.__matmul__, x / walk.root, _DEPTHS)


@jax.jit
def _as_evidence(spread: Array) -> Array:
    """Rows are divided by the root of their length, so a distant label still counts for less."""
    return unit_rows(spread[1:], 0.5)


@jax.jit
def _as_log_shares(spread: Array) -> Array:
    return jnp.log(spread / spread.sum(axis=2, keepdims=True) + 1e-3)

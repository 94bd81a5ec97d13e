"""Means over a node's neighbours and over their neighbours, with the node itself left out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wgnn_jax.graph.means import Diffusion


def from_others(walk: Diffusion, x: Array) -> Array:
    """P x, where P is the walk's matrix without its diagonal. Its rows sum to less than 1."""
    return walk.means @ x - walk.itself * x


def to_others(walk: Diffusion, x: Array) -> Array:
    """Pᵀ x: each node sends its row back along its incoming edges."""
    return walk.means.T @ x - walk.itself * x


def log_degree(walk: Diffusion) -> Array:
    """`[nodes, 1]`: the logarithm of one more than the degree."""
    return 2 * jnp.log(walk.root)


def nearby_means(walk: Diffusion, x: Array, seen: Array) -> tuple[Array, Array]:
    """Means of the observed cells one hop away and two, shrunk towards zero where those are few.

    `x` is centred, with zero in the holes. `seen` is 1 for each observed cell, or `[nodes, 1]`.
    """

    def hop(sums: Array, _: None) -> tuple[Array, Array]:
        sums = from_others(walk, sums)
        return sums, sums[:, : x.shape[1]] / (sums[:, x.shape[1] :] + 0.25 / walk.root**2)

    first, second = jax.lax.scan(hop, jnp.hstack([x, seen]), length=2)[1]
    return first, second


class TwoHops(NamedTuple):
    """The walk P Q Pᵀ, from a node to those that share a neighbour with it. Q is diagonal."""

    through: Array  # [nodes, 1]: Q, which makes each neighbour's total a mean
    echo: Array  # [nodes, 1]: the walk's diagonal, which is what comes back to a node

    @classmethod
    def of(cls, walk: Diffusion) -> "TwoHops":
        through = 1 / (to_others(walk, jnp.ones_like(walk.root)) + 1 / walk.root**2)
        squared = walk.means.mapped(lambda values, _: values**2)
        return cls(through, squared @ through - walk.itself**2 * through)

    def means(self, walk: Diffusion, x: Array, seen: Array) -> list[tuple[Array, Array]]:
        """One hop away and two: the means of the observed cells, and the share that those weigh.

        The arguments are those of `nearby_means`, but here the echo is taken out, so no row of the
        result depends on the same row of `x`. Each mean is shrunk by one more node's weight.
        """
        sent = jnp.hstack([x, seen])
        second = from_others(walk, self.through * to_others(walk, sent)) - self.echo * sent
        hops = (from_others(walk, sent), 1 / walk.root**2), (second, self.echo + 1e-4)
        parts = ((*jnp.split(sums, [x.shape[1]], axis=1), one_node) for sums, one_node in hops)
        return [(totals / (weight + one_node), weight) for totals, weight, one_node in parts]

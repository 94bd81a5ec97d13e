"""Wasserstein aggregation as trainable layers."""

from collections.abc import Sequence
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import jraph
from jax import Array

from wgnn_jax.arrays import as_float, check_choice, check_count
from wgnn_jax.embedding.layers import to_histograms
from wgnn_jax.embedding.orthogonal import orthogonalize
from wgnn_jax.graph.means import neighbor_means
from wgnn_jax.nn.heads import MLP
from wgnn_jax.transport.barycenters import MAX_ITERATIONS, TOLERANCE, neighbor_barycenters
from wgnn_jax.transport.costs import absolute_epsilon, line_cost, read_cost

# Mass, relative to a uniform histogram's, below which WGNN's logarithm stops telling bins apart.
_LOG_FLOOR = 0.1


class BarycenterConv(nn.Module):
    """Project nodes to histograms, take each neighbourhood's barycenter, and read it out linearly.

    Takes and returns a `jraph.GraphsTuple`, with nodes `[n, d]` in and `[n, features]` out.

    Attributes:
        features: The output's width. None returns the barycenters themselves.
        bins: The histograms' width.
        inputs: "histograms" says that the nodes already are, and skips the projection.
        cost: The initial cost, `[bins, bins]` or an ott `Geometry`; None means `line_cost(bins)`.
            Training multiplies it by `exp(log_cost_factor)`, kept symmetric.
        epsilon: The initial ε. Training multiplies it by `exp(log_epsilon_factor)`.
        learn_cost, learn_epsilon: False holds them fixed.
        aggregator: "mean" swaps the barycenter for the plain mean, for comparison.

    The other attributes are the arguments of `neighbor_barycenters`.
    """

    features: int | None
    bins: int
    inputs: Literal["features", "histograms"] = "features"
    cost: Any = None
    epsilon: float | None = None
    learn_cost: bool = True
    learn_epsilon: bool = True
    aggregator: Literal["barycenter", "mean"] = "barycenter"
    max_iterations: int = MAX_ITERATIONS
    tolerance: float = TOLERANCE
    debiased: bool = False
    max_degree: int | None = None

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        check_choice("inputs", self.inputs, ("features", "histograms"))
        check_choice("aggregator", self.aggregator, ("barycenter", "mean"))
        if getattr(graph.nodes, "ndim", None) != 2:
            raise ValueError("graph.nodes must be an array of shape (nodes, features).")
        x = as_float(graph.nodes)
        if self.inputs == "features":
            x = to_histograms(nn.Dense(self.bins, precision="highest", name="projection")(x))
        elif x.shape[1] != self.bins:
            raise ValueError(f"graph.nodes has {x.shape[1]} bins, but bins={self.bins}.")
        x = self._barycenters(graph, x) if self.aggregator == "barycenter" else _means(graph, x)
        if self.features is not None:
            # Centred on the uniform histogram and scaled to entries near 1, as Dense expects.
            x = nn.Dense(self.features, precision="highest", name="readout")(self.bins * x - 1)
        return graph._replace(nodes=x)

    def _barycenters(self, graph: jraph.GraphsTuple, histograms: Array) -> Array:
        initial = line_cost(self.bins) if self.cost is None else self.cost
        cost, epsilon = read_cost(initial, self.epsilon, self.bins)
        if cost.shape[1] != self.bins:
            raise ValueError(f"cost must have shape ({self.bins}, {self.bins}), got {cost.shape}.")
        epsilon = absolute_epsilon(cost, epsilon)
        if self.learn_cost:
            factor = self.param("log_cost_factor", nn.initializers.zeros, cost.shape)
            cost *= jnp.exp((factor + factor.T) / 2)
        if self.learn_epsilon:
            epsilon *= jnp.exp(self.param("log_epsilon_factor", nn.initializers.zeros, ()))
        out = neighbor_barycenters(
            graph,
            histograms,
            cost,
            epsilon,
            self.max_iterations,
            self.tolerance,
            debiased=self.debiased,
            max_degree=self.max_degree,
        )
        self.sow("intermediates", "residual", out.residual)
        return out.histograms


def _means(graph: jraph.GraphsTuple, histograms: Array) -> Array:
    mass = histograms.sum(axis=1, keepdims=True)
    return neighbor_means(graph, histograms / jnp.where(mass > 0, mass, 1))


class WGNN(nn.Module):
    """Algorithm 2 with a learned projection in place of the SVD, trained end to end.

    Each layer applies `conv` `hops` times, takes logarithms and orthogonalises; an MLP maps the
    layers' mean to `[n, features]`. Orthogonalising mixes all the nodes, so this takes one graph.

    Attributes:
        conv: A `BarycenterConv(features=None, ...)`. Its `inputs` says what the graph's nodes are.
            Each layer trains a copy, which its hops share.
    """

    features: int
    conv: BarycenterConv
    layers: int = 1
    hops: int = 1
    hidden: Sequence[int] = (128,)
    dropout: float = 0.5

    @nn.compact
    def __call__(
        self, graph: jraph.GraphsTuple, *, real_nodes: Array | None = None, training: bool = False
    ) -> Array:
        """`real_nodes` marks the nodes that are not padding: `jraph.get_node_padding_mask`."""
        if self.conv.features is not None:
            raise ValueError("conv must return histograms: give it features=None.")
        x, bins = as_float(graph.nodes), self.conv.bins
        real = jnp.ones((len(x), 1), bool) if real_nodes is None else real_nodes[:, None]
        if self.conv.inputs == "features":
            x = to_histograms(nn.Dense(bins, precision="highest", name="projection")(x))
        outputs = []
        for index in range(check_count("layers", self.layers)):
            conv = self.conv.copy(inputs="histograms", name=f"layer_{index}")
            for _ in range(check_count("hops", self.hops)):
                x = conv(graph._replace(nodes=x)).nodes
            u = orthogonalize(jnp.where(real, jnp.log(bins * x + _LOG_FLOOR), 0))
            # Unit columns have entries near 1 / √n; scaled, they don't shrink as the graph grows.
            outputs.append(u * jnp.sqrt(real.sum(dtype=u.dtype)))
            x = to_histograms(outputs[-1])
        head = MLP(self.features, self.hidden, self.dropout, name="head")
        return head(jnp.mean(jnp.stack(outputs), axis=0), training=training)

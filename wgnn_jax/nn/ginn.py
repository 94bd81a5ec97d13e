"""GINN's graph autoencoder (Spinelli, Scardapane and Uncini 2019), alone and under a classifier."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import jraph
from jax import Array
from jax.scipy.special import logit

from wgnn_jax.arrays import as_float
from wgnn_jax.graph.means import Diffusion, diffusion
from wgnn_jax.nn.heads import MLP


class GINN(nn.Module):
    """H = ReLU(L X Θ₁), X̂ = sigmoid(L H Θ₂ + L̃ X Θ₃ + g Θ₄), with zero in the holes of X.

    L and L̃ are the normalised adjacencies with and without self-loops, and g is the column means.
    The graph's nodes are scaled to [0, 1], with NaN in their holes; X̂ comes back for every cell.

    Attributes:
        convolve: False makes L the identity and drops the skip term: a plain autoencoder.
        skip, global_term: The terms in Θ₃ and Θ₄.
    """

    hidden: int = 128
    dropout: float = 0.5
    convolve: bool = True
    skip: bool = True
    global_term: bool = True

    def __call__(self, graph: jraph.GraphsTuple, *, training: bool = False) -> Array:
        x = as_float(graph.nodes)
        means = jnp.nan_to_num(jnp.nanmean(x, axis=0))
        return nn.sigmoid(self.logits(diffusion(graph, len(x)), x, means, training))

    @nn.compact
    def logits(self, walk: Diffusion, x: Array, means: Array, training: bool = False) -> Array:
        def dense(name: str, x: Array, width: int) -> Array:
            return nn.Dense(width, precision="highest", name=name)(x)

        def convolve(x: Array) -> Array:
            return walk.root * (walk.means @ (x / walk.root)) if self.convolve else x

        x, drop = jnp.nan_to_num(x), nn.Dropout(self.dropout, deterministic=not training)
        hidden = nn.relu(dense("encoder", convolve(drop(x)), self.hidden))
        logits = convolve(dense("decoder", drop(hidden), x.shape[1]))
        if self.skip and self.convolve:
            others = jnp.sqrt(jnp.maximum(walk.root**2 - 1, 1))
            near = (walk.root**2 * (walk.means @ (x / others)) - x / others) / others
            logits += dense("skip", near, x.shape[1])
        if self.global_term:
            logits += dense("global", means[None], x.shape[1])
        # Biases start at the columns' means, which Adam would take thousands of steps to reach.
        return logits + logit(jnp.clip(means, 0.01, 0.99))[None]


class ImputingClassifier(nn.Module):
    """A `GINN` that fills the holes and an MLP that classifies the filled rows, trained as one.

    Returns the class logits, and the reconstruction for a loss on the observed cells.
    """

    classes: int
    imputer: GINN
    hidden: Sequence[int] = (64,)
    dropout: float = 0.2

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, *, training: bool = False) -> tuple[Array, Array]:
        x, reconstruction = as_float(graph.nodes), self.imputer(graph, training=training)
        filled = jnp.where(jnp.isnan(x), reconstruction, x)
        head = MLP(self.classes, self.hidden, self.dropout, name="head")
        return head(2 * filled - 1, training=training), reconstruction

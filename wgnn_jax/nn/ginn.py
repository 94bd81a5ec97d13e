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

# Keeps the logit of a column's mean finite when the column is all zeros or all ones.
_MEAN_MARGIN = 0.01


class GINN(nn.Module):
    """GINN's graph autoencoder, which reconstructs a table from a graph over its rows.

    From Spinelli, Scardapane and Uncini (arXiv 1905.01907). With X the table, zero in its holes,

        H = ReLU(L X Θ₁),    X̂ = sigmoid(L H Θ₂ + L̃ X Θ₃ + g Θ₄).

    L and L̃ are the symmetrically normalised adjacency matrices with and without self-loops, g
    holds the columns' observed means, and each Θ is a dense layer. `GINNImputer` trains this
    network under its `"paper"` preset; use the module itself to train it in your own way.

    Attributes:
        hidden: The width of H.
        dropout: The dropout rate on the encoder's input and on H.
        convolve: False makes L the identity and drops the term in Θ₃, which leaves a plain
            autoencoder.
        skip: Whether to keep the skip connection, which is the term in Θ₃.
        global_term: Whether to keep the term in Θ₄.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> table = np.array([[0.0, 0.2], [0.5, np.nan], [1.0, 0.9]])
        >>> graph = wg.make_graph([0, 1], [1, 2], nodes=table)
        >>> rebuilt, variables = wg.nn.GINN(hidden=2).init_with_output(jax.random.key(0), graph)
        >>> rebuilt.shape, bool(np.isnan(rebuilt).any())
        ((3, 2), False)
    """

    hidden: int = 128
    dropout: float = 0.5
    convolve: bool = True
    skip: bool = True
    global_term: bool = True

    def __call__(self, graph: jraph.GraphsTuple, *, training: bool = False) -> Array:
        """Reconstruct every cell, observed or not.

        Args:
            graph: A graph over the rows, such as `similarity_graph` builds. Its `nodes` are the
                table, `[rows, columns]`, scaled to [0, 1] and with NaN in the holes.
            training: Whether to apply dropout, which needs `rngs={"dropout": key}`.

        Returns:
            X̂, `[rows, columns]`, between 0 and 1.
        """
        x = as_float(graph.nodes)
        means = jnp.nan_to_num(jnp.nanmean(x, axis=0))
        return nn.sigmoid(self.logits(diffusion(graph, len(x)), x, means, training))

    @nn.compact
    def logits(self, walk: Diffusion, x: Array, means: Array, training: bool = False) -> Array:
        """X̂ before its sigmoid, for a training loop that prepares the graph only once.

        Args:
            walk: The graph's neighbourhood means, from `wgnn_jax.graph.means.diffusion`.
            x: The table, `[rows, columns]`, with NaN in the holes.
            means: g, `[columns]`.
            training: Whether to apply dropout.

        Returns:
            `[rows, columns]`.
        """

        def dense(name: str, x: Array, width: int) -> Array:
            return nn.Dense(width, precision="highest", name=name)(x)

        def convolve(x: Array) -> Array:
            return walk.root * (walk.means @ (x / walk.root)) if self.convolve else x

        x, drop = jnp.nan_to_num(x), nn.Dropout(self.dropout, deterministic=not training)
        hidden = nn.relu(dense("encoder", convolve(drop(x)), self.hidden))
        logits = convolve(dense("decoder", drop(hidden), x.shape[1]))
        if self.skip and self.convolve:
            # L̃ X: sum over each neighbourhood, take the node's own term out, and normalise by
            # the degrees without self-loops.
            others = jnp.sqrt(jnp.maximum(walk.root**2 - 1, 1))
            near = (walk.root**2 * (walk.means @ (x / others)) - x / others) / others
            logits += dense("skip", near, x.shape[1])
        if self.global_term:
            logits += dense("global", means[None], x.shape[1])
        # Biases start at the columns' means, which Adam would take thousands of steps to reach.
        return logits + logit(jnp.clip(means, _MEAN_MARGIN, 1 - _MEAN_MARGIN))[None]


class ImputingClassifier(nn.Module):
    """A `GINN` that fills a table's holes and an MLP that classifies the filled rows.

    The two are one network, so the gradient of the classification loss also trains the imputer.

    Attributes:
        classes: The number of classes.
        imputer: The `GINN` that fills the holes.
        hidden: The widths of the MLP's hidden layers.
        dropout: The MLP's dropout rate.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> table = np.array([[0.0, 0.2], [0.5, np.nan], [1.0, 0.9]])
        >>> graph = wg.make_graph([0, 1], [1, 2], nodes=table)
        >>> model = wg.nn.ImputingClassifier(classes=4, imputer=wg.nn.GINN(hidden=2), hidden=())
        >>> (logits, rebuilt), variables = model.init_with_output(jax.random.key(0), graph)
        >>> logits.shape, rebuilt.shape
        ((3, 4), (3, 2))
    """

    classes: int
    imputer: GINN
    hidden: Sequence[int] = (64,)
    dropout: float = 0.2

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, *, training: bool = False) -> tuple[Array, Array]:
        """Fill the holes and classify every row.

        Args:
            graph: As for `GINN`: its `nodes` are `[rows, columns]` in [0, 1], with NaN holes.
            training: Whether to apply dropout, which needs `rngs={"dropout": key}`.

        Returns:
            The class logits, `[rows, classes]`, and the imputer's reconstruction,
            `[rows, columns]`, for a loss on the observed cells.
        """
        x, reconstruction = as_float(graph.nodes), self.imputer(graph, training=training)
        filled = jnp.where(jnp.isnan(x), reconstruction, x)
        head = MLP(self.classes, self.hidden, self.dropout, name="head")
        return head(2 * filled - 1, training=training), reconstruction

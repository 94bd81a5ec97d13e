"""Wasserstein aggregation as trainable layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from flax.linen.dtypes import promote_dtype
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike, DTypeLike

from wgnn_jax.arrays import as_float, check_choice, check_count
from wgnn_jax.embedding.layers import to_histograms
from wgnn_jax.embedding.orthogonal import orthogonalize
from wgnn_jax.graph.boundary import on_mesh, untyped
from wgnn_jax.graph.means import neighbor_means
from wgnn_jax.graph.segments import Graph, ShardedGraph, mesh_of, with_more_nodes
from wgnn_jax.nn.heads import MLP
from wgnn_jax.transport.barycenters import (
    MAX_ITERATIONS,
    TOLERANCE,
    Barycenters,
    neighbor_barycenters,
)
from wgnn_jax.transport.costs import line_cost
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost

# WGNN adds this share of a uniform histogram's mass to each bin before taking logarithms, so that
# a nearly empty bin gives neither a huge value nor a huge gradient.
_LOG_FLOOR = 0.1

_Result = TypeVar("_Result")
_Graph = TypeVar("_Graph", jraph.GraphsTuple, ShardedGraph)


class BarycenterConv(nn.Module):
    """A graph convolution that aggregates with a Wasserstein barycenter in place of a mean.

    It projects each node's features to a histogram, takes the barycenter of each neighbourhood (a
    node and the senders of its incoming edges), and applies a linear layer to the result. The
    ground cost and the entropic regularisation ε are trained along with the weights.

    Attributes:
        features: The output's width. None skips the last linear layer and returns the barycenters
            themselves, with the heads side by side: `[nodes, heads * bins]`.
        bins: The number of bins in a histogram.
        inputs: `"histograms"` says that the nodes are histograms already, and skips the
            projection. They are `[nodes, bins]`, shared by all heads, or `[nodes, heads * bins]`.
        cost: The initial ground cost, `[bins, bins]` or an OTT `Geometry`; None means
            `line_cost(bins)`. It is multiplied by the exponential of the parameter
            `log_cost_factor`, made symmetric. A `Grid` has such a parameter for each axis.
        epsilon: The initial ε; None chooses it as `neighbor_barycenters` does. It is multiplied
            by the exponential of the parameter `log_epsilon_factor`.
        learn_cost: False holds the cost fixed.
        learn_epsilon: False holds ε fixed.
        aggregator: `"mean"` swaps the barycenter for the plain mean, for comparison.
        max_iterations: The most solver steps for each barycenter.
        tolerance: The residual at which a barycenter stops; 0 runs exactly `max_iterations` steps.
        debiased: Whether to remove the blur that ε causes (Janati et al. 2020).
        max_degree: An optional bound on the edges into any node of a traced graph, which saves
            memory and compile time.
        heads: The number of parallel aggregations, as in multi-head attention. Each has its own
            projection, cost and ε, and may have its own edge weights.
        dtype: The type of the linear layers' arithmetic and of the output. None infers it from the
            nodes and the parameters. Barycenters are always solved in at least float32.
        param_dtype: The parameters' type.
        mesh: Its devices share out the nodes, and the graph's edges must then not be traced. A
            graph from `shard_graph` brings its own.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> graph = wg.make_graph([0, 1], [1, 2], nodes=np.eye(3))
        >>> layer = wg.nn.BarycenterConv(features=2, bins=4)
        >>> out, variables = layer.init_with_output(jax.random.key(0), graph)
        >>> out.nodes.shape
        (3, 2)
        >>> sorted(variables["params"])
        ['log_cost_factor', 'log_epsilon_factor', 'projection', 'readout']
    """

    features: int | None
    bins: int
    inputs: Literal["features", "histograms"] = "features"
    cost: Cost | None = None
    epsilon: float | None = None
    learn_cost: bool = True
    learn_epsilon: bool = True
    aggregator: Literal["barycenter", "mean"] = "barycenter"
    max_iterations: int = MAX_ITERATIONS
    tolerance: float = TOLERANCE
    debiased: bool = False
    max_degree: int | None = None
    heads: int = 1
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    mesh: Mesh | None = None

    @nn.compact
    def __call__(
        self,
        graph: _Graph,
        edge_weights: ArrayLike | None = None,
        self_weight: ArrayLike | None = None,
    ) -> _Graph:
        """Aggregate every neighbourhood once.

        The solver's residuals are sown as `residual` in the collection `"intermediates"`.

        Args:
            graph: A `jraph.GraphsTuple` or a graph from `shard_graph`, whose `nodes` are
                `[nodes, d]`.
            edge_weights: `[edges]` or `[edges, heads]`, not negative, such as attention weights.
                None means `graph.edges` if that is a vector or one column, else equal weights.
            self_weight: Each node's weight in its own neighbourhood: a number, `[nodes]` or
                `[nodes, heads]`. None means the node's mean incoming weight.

        Returns:
            The same graph with new nodes: `[nodes, features]`, or `[nodes, heads * bins]` if
            `features` is None.

        Raises:
            ValueError: If an attribute is out of range, or the nodes, the cost or the weights have
                the wrong shape.
        """
        check_choice("inputs", self.inputs, ("features", "histograms"))
        check_choice("aggregator", self.aggregator, ("barycenter", "mean"))
        heads = check_count("heads", self.heads)
        if getattr(graph.nodes, "ndim", None) != 2:
            raise ValueError("graph.nodes must be an array of shape (nodes, features).")
        nodes, mesh = cast(Array, graph.nodes), mesh_of(graph, self.mesh)

        def run(own: Array, weights: tuple, _: object) -> tuple[Array, Array | None]:
            extra = len(own) - len(nodes)
            edges = _by_head("edge_weights", weights[0], heads)
            itself = _by_head("self_weight", weights[1], heads)
            if extra and itself is not None and itself.ndim == 2:
                itself = jnp.pad(itself, ((0, 0), (0, extra)))
            return self._convolve(with_more_nodes(graph, extra), own, edges, itself, mesh)

        # The parameters' types say which mesh the result must be on, as the nodes' type does.
        shared = (edge_weights, self_weight), self.variables.get("params")
        x, residual = on_mesh(run, mesh, nodes, *shared, out=len(nodes))
        if residual is not None:
            self.sow("intermediates", "residual", residual[:, 0] if heads == 1 else residual.T)
        return graph._replace(nodes=x)

    @nn.nowrap
    def _convolve(
        self,
        graph: Graph,
        nodes: Array,
        edge_weights: Array | None,
        self_weight: Array | None,
        mesh: Mesh | None,
    ) -> tuple[Array, Array | None]:
        """The new nodes, and the solver's residuals as `[nodes, heads]`."""
        inputs, residual = (self._histograms(nodes, mesh), edge_weights, self_weight), None
        if self.aggregator == "mean":
            x = _each_head(partial(_means, graph, mesh), *inputs)
        else:
            out = _each_head(partial(self._barycenters, graph), *inputs, self._costs(mesh))
            x, residual = out.histograms, out.residual.T
        x = x.swapaxes(0, 1).reshape(len(nodes), -1)
        if self.features is None:
            return x.astype(self.dtype or x.dtype), residual
        # Centred on the uniform histogram and scaled to entries near 1, as Dense expects.
        x = (self.bins * x - 1).astype(self.dtype or jnp.result_type(nodes, self.param_dtype))
        return self._dense(self.features, "readout", mesh)(x), residual

    def _dense(self, features: int, name: str, mesh: Mesh | None) -> nn.Dense:
        return nn.Dense(
            features,
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            precision="highest",
            promote_dtype=lambda *x, **options: promote_dtype(*untyped(x, mesh), **options),
            name=name,
        )

    def _histograms(self, nodes: Array, mesh: Mesh | None) -> Array:
        """Each head's input histograms: `[heads, nodes, bins]`."""
        count, width = len(nodes), self.heads * self.bins
        if self.inputs == "features":
            logits = self._dense(width, "projection", mesh)(nodes)
            return to_histograms(logits.reshape(count, self.heads, self.bins).swapaxes(0, 1))
        if nodes.shape[1] not in (self.bins, width):
            raise ValueError(f"graph.nodes has {nodes.shape[1]} bins, but bins={self.bins}.")
        histograms = as_float(nodes).reshape(count, -1, self.bins).swapaxes(0, 1)
        return jnp.broadcast_to(histograms, (self.heads, count, self.bins))

    def _costs(self, mesh: Mesh | None) -> GroundCost:
        """Each head's cost and ε, along a first axis."""
        initial = line_cost(self.bins) if self.cost is None else self.cost
        cost = untyped(read_cost(initial, self.epsilon, self.bins), mesh)
        if cost.shape[1] != self.bins:
            raise ValueError(f"cost must have shape ({self.bins}, {self.bins}), got {cost.shape}.")

        def log_factor(name: str, shape: tuple[int, ...], learned: bool) -> Array:
            if not learned:
                return jnp.zeros((self.heads, *shape))
            stored = shape if self.heads == 1 else (self.heads, *shape)
            factor = self.param(name, nn.initializers.zeros, stored, self.param_dtype)
            return as_float(untyped(factor, mesh)).reshape(self.heads, *shape)

        axes = []
        for index, axis in enumerate(cost.axes):
            name = "log_cost_factor" if len(cost.axes) == 1 else f"log_cost_factor_{index}"
            factor = log_factor(name, axis.shape, self.learn_cost)
            # A forbidden move stays forbidden, and its infinity stays out of the gradient.
            learned = jnp.where(jnp.isinf(axis), 0, axis) * jnp.exp((factor + factor.mT) / 2)
            axes.append(jnp.where(jnp.isinf(axis), axis, learned))
        factor = log_factor("log_epsilon_factor", (), self.learn_epsilon)
        return GroundCost(tuple(axes), cost.epsilon * jnp.exp(factor))

    @nn.nowrap
    def _barycenters(
        self,
        graph: Graph,
        histograms: Array,
        edge_weights: Array | None,
        self_weight: Array | None,
        cost: GroundCost,
    ) -> Barycenters:
        return neighbor_barycenters(
            graph,
            histograms,
            cost,
            None,
            self.max_iterations,
            self.tolerance,
            edge_weights=edge_weights,
            self_weight=self_weight,
            debiased=self.debiased,
            max_degree=self.max_degree,
            mesh=self.mesh,
        )


def _by_head(name: str, weights: ArrayLike | None, heads: int) -> Array | None:
    """The weights with a first axis over the heads."""
    if weights is None:
        return None
    weights = as_float(weights)
    if weights.ndim < 2:
        return jnp.broadcast_to(weights, (heads, *weights.shape))
    if weights.shape[1:] not in ((1,), (heads,)):
        raise ValueError(f"{name} must have one column or {heads}, got shape {weights.shape}.")
    return jnp.broadcast_to(weights.T, (heads, len(weights)))


def _each_head(
    function: Callable[..., _Result], histograms: Array, *others: Array | GroundCost | None
) -> _Result:
    """Map `function` over the first axis of the arguments, which runs over the heads.

    `lax.map` traces its function, which hides the values from the input checks. So a single head
    is called directly.
    """
    arguments = (histograms, *others)
    if len(histograms) > 1:
        return lax.map(lambda one: function(*one), arguments)
    out = function(*jax.tree.map(lambda x: x[0], arguments))
    return jax.tree.map(lambda x: x[None], out)


def _means(
    graph: Graph,
    mesh: Mesh | None,
    histograms: Array,
    edge_weights: Array | None,
    self_weight: Array | None,
) -> Array:
    mass = histograms.sum(axis=1, keepdims=True)
    return neighbor_means(
        graph, histograms / jnp.where(mass > 0, mass, 1), edge_weights, self_weight, mesh
    )


class WGNN(nn.Module):
    """The Wasserstein graph neural network, trained end to end.

    This is Algorithm 2 of Chen et al. (arXiv 2102.03450), with a learned projection in place of
    the SVD. Each layer applies `conv` `hops` times, takes logarithms and orthogonalises the
    columns. An MLP maps the mean of the layers' outputs to the result. Orthogonalising couples all
    the nodes, so the module takes one graph, not a batch of graphs.

    Attributes:
        features: The output's width, such as the number of classes.
        conv: A `BarycenterConv(features=None, ...)`, whose `inputs` says whether the graph's nodes
            are features or histograms. Each layer trains a copy of it, which its hops share.
        layers: The number of layers, L in the paper.
        hops: The aggregations in each layer, h in the paper.
        hidden: The widths of the MLP's hidden layers.
        dropout: The MLP's dropout rate.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> graph = wg.make_graph([0, 1], [1, 2], nodes=np.eye(3))
        >>> model = wg.nn.WGNN(features=2, conv=wg.nn.BarycenterConv(None, bins=4), hidden=())
        >>> logits, variables = model.init_with_output(jax.random.key(0), graph)
        >>> logits.shape
        (3, 2)
    """

    features: int
    conv: BarycenterConv
    layers: int = 1
    hops: int = 1
    hidden: Sequence[int] = (128,)
    dropout: float = 0.5

    @nn.compact
    def __call__(
        self, graph: Graph, *, real_nodes: Array | None = None, training: bool = False
    ) -> Array:
        """Compute every node's output.

        Args:
            graph: A graph whose `nodes` are `[nodes, d]`, with no NaN.
            real_nodes: `[nodes]` booleans, False for padding, as `jraph.get_node_padding_mask`
                gives. None means that there is no padding.
            training: Whether to apply dropout, which needs `rngs={"dropout": key}`.

        Returns:
            `[nodes, features]`, with no final activation.

        Raises:
            ValueError: If `conv.features` is not None, `layers` or `hops` is below 1, or `conv`
                refuses the graph.
        """
        if self.conv.features is not None:
            raise ValueError("conv must return histograms: give it features=None.")
        x, bins, heads = as_float(cast(Array, graph.nodes)), self.conv.bins, self.conv.heads

        def histograms(u: Array) -> Array:
            return to_histograms(u.reshape(len(u), heads, bins)).reshape(u.shape)

        real = jnp.ones((len(x), 1), bool) if real_nodes is None else real_nodes[:, None]
        if self.conv.inputs == "features":
            x = histograms(nn.Dense(heads * bins, precision="highest", name="projection")(x))
        outputs = []
        for index in range(check_count("layers", self.layers)):
            conv = self.conv.copy(inputs="histograms", name=f"layer_{index}")
            for _ in range(check_count("hops", self.hops)):
                x = cast(Array, conv(graph._replace(nodes=x)).nodes)
            logs = jnp.where(real, jnp.log(bins * as_float(x) + _LOG_FLOOR), 0)
            u = orthogonalize(logs, mesh=mesh_of(graph, self.conv.mesh))
            # Unit columns have entries near 1 / √n; scaled, they don't shrink as the graph grows.
            outputs.append(u * jnp.sqrt(real.sum(dtype=u.dtype)))
            x = histograms(outputs[-1])
        head = MLP(self.features, self.hidden, self.dropout, name="head")
        return head(jnp.mean(jnp.stack(outputs), axis=0), training=training)

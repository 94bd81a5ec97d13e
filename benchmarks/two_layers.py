"""The model whose training step is timed: two `BarycenterConv` layers with default settings."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jraph
import optax

import wgnn_jax as wg
from benchmarks.problems import HIDDEN, Arrays


class TwoLayers(nn.Module):
    classes: int
    bins: int

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple) -> jax.Array:
        hidden = nn.relu(wg.nn.BarycenterConv(HIDDEN, self.bins, name="0")(graph).nodes)
        last = wg.nn.BarycenterConv(self.classes, self.bins, name="1")
        return last(graph._replace(nodes=hidden)).nodes


def setup(arrays: Arrays) -> tuple[Callable[[Any, jax.Array], jax.Array], Any, jax.Array]:
    """The loss, as a function of the parameters and the attributes; and a value for each."""
    x, y, train = jax.device_put(arrays["x"]), arrays["y"], arrays["train"]
    graph = wg.make_graph(arrays["senders"], arrays["receivers"], len(x), directed=True)
    model = TwoLayers(int(y.max()) + 1, int(arrays["bins"]))

    def loss(params: Any, x: jax.Array) -> jax.Array:
        logits = model.apply(params, graph._replace(nodes=x))[train]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y[train]).mean()

    return loss, jax.jit(lambda x: model.init(jax.random.key(0), graph._replace(nodes=x)))(x), x

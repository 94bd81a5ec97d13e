import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest
from ott.geometry.grid import Grid
from reference import l1, random_graph, random_histograms

import wgnn_jax as wg
from wgnn_jax.learning.training import train

KEY = jax.random.key(0)


def test_conv_takes_real_nodes_and_trains_its_cost_and_epsilon(rng):
    graph = random_graph(rng, 20, 30, nodes=rng.normal(size=(20, 3)))
    layer = wg.nn.BarycenterConv(features=5, bins=8)
    params = layer.init(KEY, graph)
    out = layer.apply(params, graph)
    assert out.nodes.shape == (20, 5)
    assert out.senders is graph.senders
    gradient = jax.jit(jax.grad(lambda p, g: jnp.sum(layer.apply(p, g).nodes ** 2)))(params, graph)
    assert set(gradient["params"]) == {
        "projection",
        "readout",
        "log_cost_factor",
        "log_epsilon_factor",
    }
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(gradient))


def test_conv_on_histograms_starts_as_neighbor_barycenters(rng):
    graph = random_graph(rng, 20, 30, nodes=random_histograms(rng, 20, 6, "gaps"))
    cost = wg.grid_cost((2, 3))
    layer = wg.nn.BarycenterConv(None, 6, "histograms", cost, 0.1, learn_epsilon=False)
    out, params = layer.init_with_output(KEY, graph)
    assert set(params["params"]) == {"log_cost_factor"}
    assert l1(out.nodes, wg.neighbor_barycenters(graph, graph.nodes, cost, 0.1).histograms) < 1e-6
    with pytest.raises(ValueError, match="6 bins, but bins=7"):
        wg.nn.BarycenterConv(2, 7, "histograms").init(KEY, graph)


@pytest.mark.parametrize("aggregator", ["barycenter", "mean"])
def test_each_head_has_its_own_histograms_edge_weights_and_cost(rng, aggregator):
    nodes = random_histograms(rng, 40, 6).reshape(20, 12)
    graph = random_graph(rng, 20, 30, nodes=nodes)
    weights = rng.random((len(graph.senders), 2))
    layer = wg.nn.BarycenterConv(None, 6, "histograms", aggregator=aggregator, heads=2)
    params = jax.tree.map(lambda x: 0.3 * rng.normal(size=x.shape), layer.init(KEY, graph))
    both = layer.apply(params, graph, weights).nodes.reshape(20, 2, 6)
    for head in range(2):
        own = jax.tree.map(lambda x, head=head: x[head], params)
        alone = graph._replace(nodes=nodes.reshape(20, 2, 6)[:, head], edges=weights[:, head])
        assert l1(both[:, head], layer.copy(heads=1).apply(own, alone).nodes) < 1e-4
    with pytest.raises(ValueError, match="edge_weights must have one column or 2"):
        layer.apply(params, graph, np.ones((len(weights), 3)))


def test_attention_trains_through_the_edge_weights(rng):
    class Attending(nn.Module):
        @nn.compact
        def __call__(self, graph):
            scores = nn.Dense(2, name="attention")(graph.nodes[graph.senders])
            weights = jraph.segment_softmax(scores, graph.receivers, len(graph.nodes))
            return wg.nn.BarycenterConv(3, 8, heads=2)(graph, weights).nodes

    graph = random_graph(rng, 20, 40, nodes=rng.normal(size=(20, 3)))
    params = jax.jit(Attending().init)(KEY, graph)
    gradient = jax.jit(jax.grad(lambda p: jnp.sum(Attending().apply(p, graph) ** 2)))(params)
    assert np.abs(gradient["params"]["attention"]["kernel"]).min() > 0
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradient))


@pytest.mark.parametrize("features", [None, 4])
def test_conv_follows_flax_dtypes(rng, features):
    graph = random_graph(rng, 20, 30, nodes=rng.normal(size=(20, 3)))
    layer = wg.nn.BarycenterConv(features, 8, dtype=jnp.bfloat16, param_dtype=jnp.float16)
    out, params = layer.init_with_output(KEY, graph)
    assert out.nodes.dtype == jnp.bfloat16
    assert {x.dtype for x in jax.tree.leaves(params)} == {jnp.dtype("float16")}
    full = layer.copy(dtype=None).apply(params, graph).nodes
    assert full.dtype == jnp.float32
    np.testing.assert_allclose(out.nodes.astype(float), full, atol=0.03)


def test_conv_learns_around_forbidden_moves_and_along_a_grids_axes(rng):
    graph = random_graph(rng, 20, 30, nodes=rng.normal(size=(20, 3)))
    banded = np.where(wg.line_cost(6) > 0.3, np.inf, wg.line_cost(6))
    for cost, factors in (
        (banded, [(6, 6)]),
        (Grid(grid_size=(2, 3), epsilon=0.2), [(2, 2), (3, 3)]),
    ):
        layer = wg.nn.BarycenterConv(2, 6, cost=cost)
        params = jax.jit(layer.init)(KEY, graph)
        differentiate = jax.jit(jax.grad(lambda p, layer=layer: layer.apply(p, graph).nodes[0, 0]))
        gradient = differentiate(params)["params"]
        assert [x.shape for name, x in gradient.items() if "cost" in name] == factors
        assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(gradient))


def make_wgnn(aggregator="barycenter"):
    conv = wg.nn.BarycenterConv(None, 6, aggregator=aggregator, max_iterations=5, tolerance=0)
    return wg.nn.WGNN(2, conv, layers=2, hidden=(16,))


@pytest.mark.parametrize("aggregator", ["barycenter", "mean"])
def test_wgnn_trains_end_to_end(rng, aggregator):
    y, senders = np.arange(60) % 2, rng.integers(60, size=120)
    x = rng.normal(size=(60, 5)) + 1.5 * np.outer(y, np.eye(5)[0])
    graph = wg.make_graph(senders, 2 * rng.integers(30, size=120) + y[senders], 60, x)
    model = make_wgnn(aggregator)

    def loss(params, key):
        logits = model.apply(params, graph, training=True, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)[:30].mean()

    before = model.init(KEY, graph)
    after = train(loss, before, optax.adam(0.02), KEY, 80).params
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: bool((a != b).any()), before, after)))
    assert np.mean(model.apply(after, graph).argmax(axis=1)[30:] == y[30:]) > 0.85


def test_wgnn_leaves_padding_out_of_its_orthogonalisation(rng):
    graph, model = random_graph(rng, 20, 20, nodes=rng.normal(size=(20, 3))), make_wgnn()
    out, params = model.init_with_output(KEY, graph)
    padded = jraph.pad_with_graphs(graph, 32, 64)
    again = model.apply(params, padded, real_nodes=jraph.get_node_padding_mask(padded))
    np.testing.assert_allclose(again[:20], out, atol=2e-3)


def test_mlp_gives_the_same_on_a_factored_embedding(rng):
    embedding = wg.pull_back(rng.normal(size=(9, 2)), np.ones(2), rng.normal(size=(2, 30)))
    out, params = wg.nn.MLP(3).init_with_output(KEY, embedding)
    np.testing.assert_allclose(out, wg.nn.MLP(3).apply(params, embedding.dense()), atol=1e-5)

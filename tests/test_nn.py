import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest
from reference import l1, random_graph, random_histograms

import wgnn_jax as wg
from wgnn_jax.tasks.training import train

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

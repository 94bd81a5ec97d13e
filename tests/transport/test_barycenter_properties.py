"""What must hold for every input. Shapes are fixed, so that examples share compiled programs."""

import jax
import jraph
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import algorithm_1, l1, random_graph, random_histograms

import wgnn_jax as wg

MEMBERS, SEGMENTS, BINS = 40, 9, 8
COST = np.asarray(wg.line_cost(BINS))


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kind = draw(st.sampled_from(["smooth", "gaps", "spikes"]))
    arguments = {
        "histograms": random_histograms(rng, MEMBERS, BINS, kind),
        "segment_ids": rng.choice(SEGMENTS, MEMBERS, p=rng.dirichlet(np.ones(SEGMENTS))),
        "weights": rng.uniform(0.1, 3, MEMBERS) * (rng.random(MEMBERS) < 0.9),
    }
    return rng, arguments, draw(st.sampled_from([0.3, 0.03, 0.01, 0.002]))


def solve(arguments, epsilon, **options):
    return wg.segment_barycenters(
        num_segments=SEGMENTS, cost=COST, epsilon=epsilon, **arguments, **options
    )


@given(problems())
def test_rows_are_histograms(problem):
    _, arguments, epsilon = problem
    out = solve(arguments, epsilon)
    assert out.converged.all()
    assert (out.histograms >= 0).all()
    np.testing.assert_allclose(out.histograms.sum(axis=1), 1, atol=1e-6)


@given(problems())
def test_order_of_members_and_units_of_mass_do_not_matter(problem):
    rng, arguments, epsilon = problem
    order = rng.permutation(MEMBERS)
    other = {name: value[order] for name, value in arguments.items()}
    other["weights"] *= 1e6
    other["histograms"] *= rng.uniform(1, 100, (MEMBERS, 1))
    assert l1(solve(arguments, epsilon).histograms, solve(other, epsilon).histograms) < 1e-4


@given(problems())
def test_padding_changes_nothing(problem):
    rng, arguments, epsilon = problem
    junk = {
        "histograms": np.full((4, BINS), np.nan),
        "segment_ids": [-1, SEGMENTS, SEGMENTS + 7, -SEGMENTS],
        "weights": [np.nan, -1, np.inf, 1],
    }
    places = np.sort(rng.integers(MEMBERS, size=4))
    padded = {name: np.insert(arguments[name], places, junk[name], axis=0) for name in junk}
    assert l1(solve(arguments, epsilon).histograms, solve(padded, epsilon).histograms) < 1e-6


def test_the_amount_of_padding_compiles_nothing_outside_jit(rng, compilations):
    histograms = random_histograms(rng, MEMBERS, BINS, "smooth")
    for real in (38, 30):
        compilations.clear()
        ids = np.where(np.arange(MEMBERS) < real, np.arange(MEMBERS) % SEGMENTS, -1)
        solve({"histograms": histograms, "segment_ids": ids}, 0.3)
    assert compilations == []


@pytest.mark.parametrize("tile_size", [1, 7, 16])
@given(problems())
def test_each_segment_stops_on_its_own_whatever_its_tile(tile_size, problem):
    _, arguments, epsilon = problem
    one = solve(arguments, epsilon, tolerance=1e-2)
    tiled = solve(arguments, epsilon, tolerance=1e-2, tile_size=tile_size)
    np.testing.assert_array_equal(one.iterations, tiled.iterations)
    assert l1(one.histograms, tiled.histograms) < 1e-5


traced_solve = jax.jit(lambda arguments, epsilon: solve(arguments, epsilon, tile_size=7))


@given(problems())
def test_traced_segments_give_the_same(problem):
    _, arguments, epsilon = problem
    assert (
        l1(traced_solve(arguments, epsilon).histograms, solve(arguments, epsilon).histograms) < 1e-4
    )


@given(st.integers(0, 2**32))
def test_order_of_nodes_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    pairs = np.array(np.triu_indices(12, 1))[:, rng.choice(66, 20, replace=False)]
    weights, histograms, new = rng.random(20), random_histograms(rng, 12, BINS), rng.permutation(12)
    before = wg.neighbor_barycenters(wg.make_graph(*pairs, 12, None, weights), histograms, COST)
    renamed = wg.make_graph(*new[pairs], 12, None, weights)
    after = wg.neighbor_barycenters(renamed, histograms[np.argsort(new)], COST)
    assert l1(before.histograms, after.histograms[new]) < 1e-4


@pytest.mark.parametrize(
    ("options", "own", "incoming"),
    [
        ({}, 3, [2, 4]),
        ({"self_weight": 0.5}, 0.5, [2, 4]),
        ({"self_weight": np.array([0.0, 1, 1, 1])}, 0, [2, 4]),
        ({"edge_weights": np.array([9.0, 1, 5, 1])}, 3, [1, 5]),
    ],
)
def test_a_neighborhood_is_the_incoming_edges_and_the_node_once(rng, options, own, incoming):
    graph = wg.make_graph([0, 1, 2, 0], [0, 0, 0, 1], 4, weights=[7, 2, 4, 1], directed=True)
    histograms = random_histograms(rng, 4, BINS)
    out = wg.neighbor_barycenters(graph, histograms, COST, 0.05, 10, 0, **options).histograms
    assert l1(out[0], algorithm_1(histograms[:3], COST, 0.05, [own, *incoming], 10)) < 1e-5
    assert l1(out[3], algorithm_1(histograms[3:], COST, 0.05, [1], 10)) < 1e-5


def test_batches_compile_once_a_shape_and_padding_changes_no_value_or_gradient(rng):
    traces = []

    def loss(histograms, weights, cost, graph, direction):
        out = wg.neighbor_barycenters(graph._replace(edges=weights), histograms, cost)
        return (out.histograms * direction).sum(), out.histograms

    @jax.jit
    def traced(graph, direction):
        traces.append(1)
        gradient = jax.grad(loss, (0, 1, 2), has_aux=True)
        return gradient(graph.nodes, graph.edges, COST, graph, direction)

    for sizes in ((5, 7), (9, 2)):
        graphs = [random_graph(rng, n, 8, nodes=random_histograms(rng, n, BINS)) for n in sizes]
        batch = jraph.batch_np(
            [g._replace(edges=rng.uniform(1, 2, len(g.senders))) for g in graphs]
        )
        nodes, edges, direction = len(batch.nodes), len(batch.edges), rng.normal(size=(16, BINS))
        padded = jraph.pad_with_graphs(batch, n_node=16, n_edge=60, n_graph=3)
        (by_node, by_edge, by_cost), values = traced(padded, direction)
        expected, expected_values = traced.__wrapped__(batch, direction[:nodes])
        traces.pop()
        assert l1(values[:nodes], expected_values) < 1e-6
        for found, wanted in zip(
            (by_node[:nodes], by_edge[:edges], by_cost), expected, strict=True
        ):
            np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())
        assert not by_node[nodes:].any()
        assert not by_edge[edges:].any()
    assert len(traces) == 1


@pytest.mark.parametrize("hub", [0, 40, 590])
def test_a_traced_graph_gives_the_same_whether_or_not_its_hub_fits_a_tile(rng, hub):
    ends = rng.integers(600, size=(2, 900))
    ends[0, :hub], ends[1, :hub] = np.arange(1, hub + 1), 0
    graph, histograms = wg.make_graph(*ends, 600, directed=True), random_histograms(rng, 600, BINS)

    def solve(graph, tile_size):
        return wg.neighbor_barycenters(
            graph, histograms, COST, 0.05, tile_size=tile_size
        ).histograms

    assert l1(jax.jit(solve, static_argnums=1)(graph, 50), solve(graph, None)) < 1e-5


def test_a_wrong_max_degree_gives_nan_and_not_a_wrong_number(rng):
    graph = wg.make_graph(np.zeros(600, int), np.arange(1, 601))
    histograms = random_histograms(rng, 601, BINS)
    out = jax.jit(
        lambda g: wg.neighbor_barycenters(g, histograms, COST, max_degree=9, tile_size=64)
    )(graph)
    assert np.isnan(out.histograms[0]).all()
    assert out.converged.tolist() == [False] + [True] * 600

"""The barycenters' derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import ClosedJaxpr, Jaxpr
from reference import l1, random_graph, random_histograms

import wgnn_jax as wg
from wgnn_jax.transport.reversal import Slots, fold_backwards

IDS = np.array([1, 0, 1, 2, 0, 1, 2])
BINS = 6


def arguments(rng, epsilon=0.05, kind="smooth"):
    cost = np.asarray(wg.line_cost(BINS)) + 0.01 * rng.random((BINS, BINS))
    histograms = random_histograms(rng, len(IDS), BINS, kind)
    return histograms, rng.uniform(0.5, 2, len(IDS)), cost, np.float64(epsilon)


def make_loss(debiased=False, **options):
    direction = np.random.default_rng(1).normal(size=(3, BINS))

    def loss(histograms, weights, cost, epsilon):
        cost = (cost + cost.T) / 2 if debiased else cost
        out = wg.segment_barycenters(
            histograms, IDS, 3, cost, epsilon, weights, debiased=debiased, **options
        )
        return jnp.sum(out.histograms * direction)

    return loss


def assert_matches_finite_differences(function, point, rng, step=1e-6):
    gradient = jax.grad(function, range(len(point)))(*point)
    for i, x in enumerate(point):
        move = rng.normal(size=np.shape(x)) * np.abs(x).mean()
        ahead, behind = ([*point[:i], x + s * move, *point[i + 1 :]] for s in (step, -step))
        slope = (function(*ahead) - function(*behind)) / (2 * step)
        np.testing.assert_allclose(np.sum(gradient[i] * move), slope, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("epsilon", [0.05, 1e-4], ids=["fast kernel", "exact kernel"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_iterations": 1, "tolerance": 0},
        {"max_iterations": 300, "tolerance": 0, "tile_size": 2},
        {"tolerance": 0.03, "max_iterations": 20_000},
        {"tolerance": 0.03, "max_iterations": 20_000, "debiased": True},
    ],
    ids=str,
)
def test_gradient_is_that_of_what_was_computed(rng, float64, options, epsilon):
    point = arguments(rng, epsilon)
    assert_matches_finite_differences(make_loss(**options), point, rng, step=1e-7)


@pytest.mark.parametrize("epsilon", [0.05, 0.01, 0.005, 0.001])
def test_float32_gradient_agrees_with_float64(rng, epsilon):
    point = arguments(rng, epsilon)
    gradient = jax.grad(make_loss(max_iterations=30, tolerance=0), range(4))
    single = gradient(*point)
    with jax.enable_x64(True):
        double = gradient(*point)
    for found, wanted in zip(single, double, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(np.asarray(wanted)).max())


def test_gradient_through_blocks_threads_and_the_self_weight(rng, float64):
    graph, direction = random_graph(rng, 500, 1000), rng.normal(size=(500, 32))

    def loss(histograms, weights, points):
        cost = wg.line_cost(points, 1)
        out = wg.neighbor_barycenters(graph._replace(edges=weights), histograms, cost, None, 8, 0)
        return jnp.sum(out.histograms * direction)

    points = np.cumsum(rng.uniform(1, 2, 32))
    point = (random_histograms(rng, 500, 32), rng.uniform(1, 2, len(graph.senders)), points)
    assert_matches_finite_differences(loss, point, rng)


@pytest.mark.parametrize("epsilon", [0.05, 0.001])
@pytest.mark.parametrize("kind", ["gaps", "spikes"])
def test_gradient_is_zero_at_empty_bins_zero_weights_and_padding(rng, kind, epsilon):
    histograms, weights, cost, _ = arguments(rng, kind=kind)
    ids = np.array([0, 0, 0, 0, 1, 5, -1])
    weights[[1, 4]], histograms[2], histograms[5], weights[6] = 0, 0, np.nan, np.nan

    def loss(*point):
        out = wg.segment_barycenters(point[0], ids, 3, point[2], point[3], point[1])
        return jnp.sum(out.histograms**2)

    gradient = jax.grad(loss, range(4))(histograms, weights, cost, epsilon)
    assert all(np.isfinite(x).all() for x in gradient)
    absent = np.array([1, 2, 4, 5, 6])
    assert not gradient[0][histograms == 0].any()
    assert not gradient[0][absent].any()
    assert not gradient[1][absent].any()
    assert gradient[1][0] != 0


def test_jit_vmap_and_grad_nest_in_any_order(rng):
    loss = make_loss(tolerance=1e-3)
    points = [arguments(rng, epsilon) for epsilon in (0.1, 0.002)]
    batch = [np.stack(x) for x in zip(*points, strict=True)]
    gradient = jax.grad(loss, range(4))
    expected = [np.stack(x) for x in zip(*(gradient(*point) for point in points), strict=True)]
    for nested in (
        jax.jit(jax.vmap(gradient)),
        jax.grad(lambda *xs: jax.vmap(jax.jit(loss))(*xs).sum(), range(4)),
    ):
        for found, wanted in zip(nested(*batch), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())


def test_vmap_over_segment_ids(rng):
    histograms, weights, cost, epsilon = arguments(rng)

    def solve(ids):
        return wg.segment_barycenters(histograms, ids, 3, cost, epsilon, weights).histograms

    both = jax.vmap(solve)(np.stack([IDS, IDS[::-1]]))
    assert l1(both, [solve(IDS), solve(IDS[::-1])]) < 1e-5


def test_second_derivatives(rng, float64):
    histograms, weights, cost, epsilon = arguments(rng)
    loss = make_loss(max_iterations=40, tolerance=1e-3)

    def penalty(weights, epsilon):
        return jnp.sum(jax.grad(loss)(histograms, weights, cost, epsilon) ** 2)

    assert_matches_finite_differences(penalty, (weights, epsilon), rng)
    slope = jax.grad(lambda epsilon: loss(histograms, weights, cost, epsilon))
    curvature = jax.hessian(lambda epsilon: loss(histograms, weights, cost, epsilon))(epsilon)
    np.testing.assert_allclose(
        curvature, (slope(epsilon + 1e-7) - slope(epsilon - 1e-7)) / 2e-7, 1e-5
    )


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield from equations(getattr(inner, "jaxpr", inner))


def test_every_product_asks_for_full_precision(rng):
    graph = random_graph(rng, 400, 800)

    def loss(x):
        u, s, vt = wg.truncated_svd(x, 32, jax.random.key(0))
        u = wg.wasserstein_layers(graph, u, wg.spectral_cost(s), tolerance=1e-3, debiased=True)
        return wg.pull_back(u, s, vt).dense().sum()

    jaxpr = jax.make_jaxpr(jax.value_and_grad(loss))(np.ones((400, 300))).jaxpr
    found = [e.params["precision"] for e in equations(jaxpr) if e.primitive.name == "dot_general"]
    assert len(found) > 20
    assert set(found) == {(jax.lax.Precision.HIGHEST,) * 2}


def test_gradient_memory_does_not_grow_with_edges_times_steps():
    members, bins, steps = 200_000, 64, 1000

    def loss(histograms):
        ids, cost = np.arange(members) // 5, wg.line_cost(bins)
        out = wg.segment_barycenters(histograms, ids, members // 5, cost, None, None, steps, 0)
        return jnp.sum(out.histograms**2)

    shape = jax.ShapeDtypeStruct((members, bins), jnp.float32)
    memory = jax.jit(jax.grad(loss)).lower(shape).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20 * members * bins * 4


@pytest.mark.parametrize("count", [2, 3, 7, 41])
def test_checkpoints_give_each_step_in_reverse(count):
    def visit(n, state, record, carry):
        place, seen = carry
        return place + 1, seen.at[place].set(jnp.stack([n, state, record]))

    def advance(done, state):
        return state + 2 * done + 1, done

    zero = jnp.int32(0)
    carry, slots = (zero, jnp.zeros((40, 3), jnp.int32)), Slots.like((zero, zero), count)
    (visits, seen), _ = fold_backwards(visit, carry, advance, zero, jnp.int32(37), 40, slots)
    assert visits == 37
    assert seen[:37].tolist() == [[n, n * n, n - 1] for n in range(37, 0, -1)]

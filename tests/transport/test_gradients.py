"""The barycenters' derivatives."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import logsumexp
from reference import equations, l1, random_graph, random_histograms
from scipy.special import softmax

import wgnn_jax as wg

IDS = np.array([1, 0, 1, 2, 0, 1, 2])
BINS = 10
FIXED = {"max_iterations": 12, "tolerance": 0}


def direction():
    """A new array each time: JAX remembers the type that it gave one, even after `enable_x64`."""
    return np.random.default_rng(1).normal(size=(3, BINS))


def copied(point):
    return tuple(map(np.array, point))


def arguments(rng, epsilon=0.05, kind="smooth"):
    cost = np.asarray(wg.line_cost(BINS)) + 0.01 * rng.random((BINS, BINS))
    histograms = random_histograms(rng, len(IDS), BINS, kind)
    return histograms, rng.uniform(0.5, 2, len(IDS)), cost, np.float64(epsilon)


def make_loss(debiased=False, **options):
    def loss(histograms, weights, cost, epsilon):
        cost = (cost + cost.T) / 2 if debiased else cost
        out = wg.segment_barycenters(
            histograms, IDS, 3, cost, epsilon, weights, debiased=debiased, **options
        )
        return jnp.sum(out.histograms * direction())

    return loss


@cache
def compiled_loss(**options):
    """The loss and its gradient, traced once for all the tests that have these options."""
    return jax.jit(jax.value_and_grad(make_loss(**options), range(4)))


def gradient_of(**options):
    return lambda *point: compiled_loss(**options)(*point)[1]


def assert_matches_finite_differences(both, point, rng, step=1e-6):
    gradient = both(*point)[1]
    for i, x in enumerate(point):
        move = rng.normal(size=np.shape(x)) * np.abs(x).mean()
        ahead, behind = ([*point[:i], x + s * move, *point[i + 1 :]] for s in (step, -step))
        slope = (both(*ahead)[0] - both(*behind)[0]) / (2 * step)
        np.testing.assert_allclose(np.sum(gradient[i] * move), slope, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("epsilon", [0.05, 1e-4], ids=["plain products", "on logarithms"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_iterations": 1},
        {"max_iterations": 300, "tile_size": 2},
        {"max_iterations": 24, "debiased": True},
    ],
    ids=str,
)
def test_with_no_tolerance_the_gradient_is_that_of_the_steps(rng, float64, options, epsilon):
    point = arguments(rng, epsilon)
    assert_matches_finite_differences(compiled_loss(tolerance=0, **options), point, rng, step=1e-7)


@partial(jax.jit, static_argnames="debiased")
def unrolled_gradient(point, debiased):
    """Of `make_loss`, through 3,000 plain steps that share no code with the library."""

    def loss(histograms, weights, cost, epsilon):
        log_k = -((cost + cost.T) / 2 if debiased else cost) / epsilon
        log_p = jnp.log(histograms / histograms.sum(axis=1, keepdims=True))
        mean = (np.arange(3)[:, None] == IDS) * weights
        mean /= mean.sum(axis=1, keepdims=True)

        def step(state, _):
            log_v, log_d, _ = state
            log_u = log_p - logsumexp(log_k + log_v[:, None], axis=2)
            log_t = logsumexp(log_k + log_u[:, :, None], axis=1)
            if debiased:
                log_d += (mean @ log_t - logsumexp(log_k + log_d[:, None], axis=2)) / 2
            log_b = mean @ log_t + log_d
            return (log_b[IDS] - log_t, log_d, log_b), None

        start = jnp.zeros_like(log_p), jnp.zeros((3, BINS)), jnp.zeros((3, BINS))
        return jnp.sum(jax.nn.softmax(jax.lax.scan(step, start, length=3000)[0][2]) * direction())

    return jax.grad(loss, range(4))(*point)


def assert_matches_unrolling(point, bound, debiased=False, reference_point=None):
    found = (gradient_of(debiased=True) if debiased else gradient_of())(*point)
    with jax.enable_x64(True):
        wanted = jax.tree.map(
            np.asarray, unrolled_gradient(copied(reference_point or point), debiased)
        )
    for a, b in zip(found[:3], wanted[:3], strict=True):
        assert np.abs(a - b).sum() < bound * np.abs(b).sum()
    # The derivative by ε is a sum of the cost's over ε, whose terms can cancel.
    assert abs(found[3] - wanted[3]) < bound * np.abs(point[2] * wanted[2]).sum() / point[3]


@pytest.mark.parametrize(("epsilon", "bound"), [(0.1, 1e-3), (0.01, 1e-3), (0.003, 1e-2)])
@given(seed=st.integers(0, 2**32), sharpness=st.sampled_from([0.3, 1, 2]))
def test_the_default_gradient_is_the_converged_barycenters(epsilon, bound, seed, sharpness):
    rng = np.random.default_rng(seed)
    histograms = softmax(sharpness * rng.normal(size=(len(IDS), BINS)), axis=1)
    assert_matches_unrolling((histograms, *arguments(rng, epsilon)[1:]), bound)


@given(seed=st.integers(0, 2**32))
def test_so_is_the_debiased_one(seed):
    assert_matches_unrolling(arguments(np.random.default_rng(seed), 0.01), 1e-3, debiased=True)


@given(seed=st.integers(0, 2**32))
def test_at_zero_weights_and_empty_bins_it_is_the_derivative_of_adding_some(seed):
    histograms, weights, *rest = arguments(np.random.default_rng(seed), 0.03, "gaps")
    weights[[0, 1, 2]] = 0
    nearly = histograms + 1e-14, weights, *rest
    assert_matches_unrolling((histograms, weights, *rest), 2e-3, reference_point=nearly)


def test_fixed_steps_have_a_derivative_at_zero_weights(rng):
    histograms, weights, *rest = arguments(rng)
    weights[[0, 1]] = 0
    at_zero, nearby = (gradient_of(**FIXED)(histograms, weights + x, *rest)[1] for x in (0, 1e-6))
    assert np.abs(at_zero[:2]).min() > 5e-4
    np.testing.assert_allclose(at_zero, nearby, atol=1e-4)


def test_a_segment_that_did_not_converge_gets_nearly_the_converged_gradient(rng):
    point = arguments(rng, 0.02)
    short = jax.jit(jax.grad(make_loss(max_iterations=12)))(*point)
    wanted = gradient_of()(*point)[0]
    assert 0 < np.abs(short - wanted).sum() < 0.2 * np.abs(wanted).sum()


def test_the_gradient_is_linear_in_a_cotangent_of_any_size(rng):
    point = arguments(rng, 0.02)
    pull_back = jax.vjp(make_loss(), *point)[1]
    unit = pull_back(np.float32(1))
    for size in (1e-10, 1e12):
        for found, wanted in zip(pull_back(np.float32(size)), unit, strict=True):
            np.testing.assert_allclose(found / size, wanted, atol=2e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("options", [{}, {"debiased": True}, FIXED], ids=str)
def test_forward_mode_agrees_with_reverse_mode(rng, options):
    forwards = jax.jit(jax.jacfwd(make_loss(**options), range(4)))
    backwards = gradient_of(**options)
    for epsilon in (0.02, 0.003):
        point = arguments(rng, epsilon)
        for found, wanted in zip(forwards(*point), backwards(*point), strict=True):
            assert np.abs(found - wanted).sum() < 2e-3 * (1 + np.abs(wanted).sum())


@pytest.mark.parametrize("epsilon", [0.05, 0.01, 0.005, 0.001])
def test_float32_gradient_agrees_with_float64(rng, epsilon):
    point = arguments(rng, epsilon)
    gradient = gradient_of(max_iterations=30, tolerance=0)
    single = gradient(*point)
    with jax.enable_x64(True):
        double = gradient(*copied(point))
    for found, wanted in zip(single, double, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(np.asarray(wanted)).max())


def test_gradient_through_many_tiles_and_the_self_weight(rng, float64):
    graph, direction = random_graph(rng, 500, 1000), rng.normal(size=(500, 32))

    def loss(histograms, weights, points):
        cost = wg.line_cost(points, 1)
        out = wg.neighbor_barycenters(
            graph._replace(edges=weights), histograms, cost, None, 8, 0, tile_size=600
        )
        return jnp.sum(out.histograms * direction)

    points = np.cumsum(rng.uniform(1, 2, 32))
    point = (random_histograms(rng, 500, 32), rng.uniform(1, 2, len(graph.senders)), points)
    assert_matches_finite_differences(jax.jit(jax.value_and_grad(loss, range(3))), point, rng)


@cache
def gradient_with_padding(**options):
    def loss(histograms, weights, cost, epsilon):
        ids = np.array([0, 0, 0, 0, 1, 5, -1])
        out = wg.segment_barycenters(histograms, ids, 3, cost, epsilon, weights, **options)
        return jnp.sum(out.histograms**2)

    return jax.jit(jax.grad(loss, range(4)))


@pytest.mark.parametrize("options", [{}, {"max_iterations": 9, "tolerance": 0}], ids=str)
@pytest.mark.parametrize("epsilon", [0.05, 0.001])
@pytest.mark.parametrize("kind", ["gaps", "spikes"])
def test_gradient_is_zero_for_padding_empty_rows_and_weightless_segments(
    rng, kind, epsilon, options
):
    histograms, weights, cost, _ = arguments(rng, kind=kind)
    histograms[3] = np.roll(histograms[0], 2)
    weights[[1, 4]], histograms[2], histograms[5], weights[6] = 0, 0, np.nan, np.nan
    gradient = gradient_with_padding(**options)(histograms, weights, cost, epsilon)
    assert all(np.isfinite(x).all() for x in gradient)
    absent = np.array([2, 4, 5, 6])
    assert not gradient[0][absent].any()
    assert not gradient[0][1].any()
    assert not gradient[1][absent].any()
    assert gradient[1][0] != 0
    assert not options or not gradient[0][histograms == 0].any()


def test_jit_vmap_and_grad_nest_in_any_order(rng):
    loss = make_loss()
    points = [arguments(rng, epsilon) for epsilon in (0.1, 0.002)]
    batch = [np.stack(x) for x in zip(*points, strict=True)]
    gradient = jax.grad(loss, range(4))
    expected = [np.stack(x) for x in zip(*(gradient_of()(*point) for point in points), strict=True)]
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


def test_vmap_solves_the_batch_in_one_loop(rng):
    histograms, *rest = arguments(rng)
    batched = jax.make_jaxpr(jax.vmap(lambda h: make_loss()(h, *rest)))(np.stack([histograms] * 5))
    loops = [e for e in equations(batched.jaxpr) if e.primitive.name == "while"]
    assert loops
    assert all(any(v.aval.shape[:1] == (5,) for v in loop.outvars) for loop in loops)


@partial(jax.jit, static_argnums=0)
def hessian_times(gradient, point, move):
    """By forward mode over the gradient, and by reverse mode over it."""
    return jax.jvp(gradient, point, move)[1], jax.vjp(gradient, *point)[1](move)


@pytest.mark.parametrize(
    ("options", "epsilon"),
    [({"tolerance": 1e-13}, 0.05), (FIXED, 3e-4)],
    ids=["converged", "steps on logarithms"],
)
def test_second_derivatives(rng, float64, options, epsilon):
    point, gradient = arguments(rng, epsilon), gradient_of(**options)
    move = tuple(rng.normal(size=np.shape(x)) * np.abs(x).mean() for x in point)
    ahead, behind = (
        gradient(*(x + s * m for x, m in zip(point, move, strict=True))) for s in (1e-6, -1e-6)
    )
    for a, b, *products in zip(ahead, behind, *hessian_times(gradient, point, move), strict=True):
        for product in products:
            np.testing.assert_allclose(product, (a - b) / 2e-6, atol=1e-4 * np.abs(product).max())


@pytest.mark.parametrize("options", [{}, FIXED], ids=str)
def test_hessian_vector_products_in_float32(rng, options):
    point, gradient = arguments(rng, 0.02), gradient_of(**options)
    move = tuple(rng.normal(size=np.shape(x)) * np.abs(x).mean() for x in point)
    forwards, backwards = hessian_times(gradient, point, move)
    exact = gradient_of(**options or {"tolerance": 1e-13})
    with jax.enable_x64(True):
        ahead, behind = (
            copied(exact(*(x + s * m for x, m in zip(point, move, strict=True))))
            for s in (1e-6, -1e-6)
        )
    for a, b, *products in zip(ahead, behind, forwards, backwards, strict=True):
        for product in products:
            assert np.abs(product - (a - b) / 2e-6).sum() < 5e-3 * np.abs(a - b).sum() / 2e-6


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


def test_the_default_gradient_does_not_depend_on_max_iterations(rng):
    point = arguments(rng)
    few, many = (
        compiled_loss(**options).lower(*point).compile()
        for options in ({}, {"max_iterations": 300_000})
    )
    assert few.memory_analysis().temp_size_in_bytes == many.memory_analysis().temp_size_in_bytes
    jax.tree.map(np.testing.assert_array_equal, few(*point), many(*point))

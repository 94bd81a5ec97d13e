"""The barycenters' values, against POT, OTT and Algorithm 1."""

from functools import cache
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from ott.geometry import geometry, grid, pointcloud
from ott.problems.linear.barycenter_problem import FixedBarycenterProblem
from ott.solvers.linear.discrete_barycenter import FixedBarycenter
from reference import algorithm_1, each_segment, l1, random_histograms

import wgnn_jax as wg
from wgnn_jax.transport import elementary

IDS = np.array([2, 0, 1, 0, 2, 1, 2, 2, 0])
BINS = 12
COST = np.asarray(wg.line_cost(BINS), float)
KINDS = ["smooth", "gaps", "spikes"]


def problem(rng, kind):
    return random_histograms(rng, len(IDS), BINS, kind), rng.uniform(0.2, 2, len(IDS))


def pot(histograms, cost, epsilon, weights):
    options = {"method": "sinkhorn_log", "numItermax": 20_000, "stopThr": 1e-7}
    weights = weights / weights.sum()
    # On arrays this small, SciPy's logsumexp spends nine tenths of its time checking them.
    with mock.patch.object(ot.backend.NumpyBackend, "logsumexp", np.logaddexp.reduce):
        return ot.bregman.barycenter(histograms.T, cost, epsilon, weights, **options)


def ott(histograms, cost, epsilon, weights):
    with jax.enable_x64(True):
        geom = geometry.Geometry(jnp.asarray(cost), epsilon=epsilon)
        task = FixedBarycenterProblem(geom, jnp.asarray(histograms), weights / weights.sum())
        solver = FixedBarycenter(threshold=1e-8, max_iterations=50_000, lse_mode=True)
        return np.asarray(solver(task).histogram)


@pytest.mark.parametrize("oracle", [pot, ott])
@pytest.mark.parametrize("epsilon", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("kind", KINDS)
def test_equals_other_libraries_at_convergence(rng, kind, epsilon, oracle):
    histograms, weights = problem(rng, kind)
    out = wg.segment_barycenters(histograms, IDS, 3, COST, epsilon, weights)
    expected = [oracle(histograms[i == IDS], COST, epsilon, weights[i == IDS]) for i in range(3)]
    assert out.histograms.dtype == jnp.float32
    assert out.converged.all()
    assert l1(out.histograms, expected) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_equals_pot_for_a_cost_that_is_not_symmetric(rng, kind):
    histograms, weights = problem(rng, kind)
    cost = COST + 0.3 * np.triu(np.sqrt(COST))
    out = wg.segment_barycenters(histograms, IDS, 3, cost, 0.02, weights)
    expected = [pot(histograms[i == IDS], cost, 0.02, weights[i == IDS]) for i in range(3)]
    assert l1(out.histograms, expected) < 1e-4


@pytest.mark.parametrize("steps", [1, 2, 7, 100])
@pytest.mark.parametrize("kind", KINDS)
def test_zero_tolerance_is_algorithm_1(rng, kind, steps):
    histograms, weights = problem(rng, kind)
    for cost in (COST, np.sqrt(COST)):
        for epsilon in (1, 0.03, 0.01, 0.005, 0.001):
            out = wg.segment_barycenters(histograms, IDS, 3, cost, epsilon, weights, steps, 0)
            assert (out.iterations == steps).all()
            expected = each_segment(histograms, IDS, cost, epsilon, weights, steps)
            assert l1(out.histograms, expected) < 1e-4


def test_scalings_that_overflow_float32(rng):
    """With K near the identity, v grows like (b / p) ** steps."""
    histograms = rng.dirichlet(np.full(BINS, 0.3), len(IDS))
    cost, weights = 1 - np.eye(BINS), np.ones(len(IDS))
    out = wg.segment_barycenters(histograms, IDS, 3, cost, 0.005, weights, 100, 0)
    assert l1(out.histograms, each_segment(histograms, IDS, cost, 0.005, weights, 100)) < 1e-4


def test_float64_is_exact(rng, float64):
    histograms, weights = problem(rng, "gaps")
    out = wg.segment_barycenters(histograms, IDS, 3, COST, 0.001, weights, 7, 0)
    assert out.histograms.dtype == jnp.float64
    assert l1(out.histograms, each_segment(histograms, IDS, COST, 0.001, weights, 7)) < 1e-11


def test_cost_need_not_be_square(rng):
    histograms, weights = problem(rng, "gaps")
    cost = (np.linspace(0, 1, BINS)[:, None] - np.linspace(-0.2, 1, 5)) ** 2
    out = wg.segment_barycenters(histograms, IDS, 3, cost, 0.05, weights)
    assert l1(out.histograms, each_segment(histograms, IDS, cost, 0.05, weights, 2000)) < 1e-4


@pytest.mark.parametrize("power", [1, 2])
def test_many_tiles_equal_algorithm_1(rng, power):
    ids, points = np.arange(2400) // 3, np.sort(rng.random(32))
    histograms, cost = random_histograms(rng, 2400, 32, "gaps"), wg.line_cost(points, power)
    out = wg.segment_barycenters(histograms, ids, 800, cost, 0.01, None, 20, 0, tile_size=500)
    for i in (0, 399, 400, 799):
        expected = algorithm_1(histograms[ids == i], cost, 0.01, np.ones(3), 20)
        assert l1(out.histograms[i], expected) < 2e-5


def test_fast_exp_and_log_are_right_to_rounding():
    x = np.linspace(-86, 87, 200_001, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(elementary.exp)(x), np.exp(x.astype(float)), rtol=3e-7)
    y = np.concatenate([np.exp(x), np.linspace(0.5, 2, 100_001, dtype=np.float32)])
    np.testing.assert_allclose(jax.jit(elementary.log)(y), np.log(y.astype(float)), rtol=4e-7)


def test_a_hub_keeps_float32_precision(rng):
    histograms, copies = random_histograms(rng, 4, 8), 250_000
    members = np.repeat(histograms, copies, axis=0)
    ids = np.concatenate([np.zeros(len(members), int), [1, 1]])
    weights = np.concatenate([np.repeat([0.1, 0.7, 0.3, 0.9], copies), [1, 1]])
    cost = wg.line_cost(8)
    out = wg.segment_barycenters(
        np.vstack([members, histograms[:2]]), ids, 2, cost, 0.05, weights, 5, 0
    )
    assert (
        l1(out.histograms[0], algorithm_1(histograms, cost, 0.05, [0.1, 0.7, 0.3, 0.9], 5)) < 1e-4
    )
    assert l1(out.histograms[1], algorithm_1(histograms[:2], cost, 0.05, [1, 1], 5)) < 1e-5


def test_empty_and_weightless_segments_are_uniform(rng):
    histograms, weights = problem(rng, "smooth")
    histograms[IDS == 0] = 0
    out = wg.segment_barycenters(histograms, IDS, 4, COST, None, weights * (IDS != 1))
    np.testing.assert_allclose(out.histograms[np.array([0, 1, 3])], 1 / BINS, rtol=1e-6)
    assert out.converged.all()
    assert out.iterations.astype(bool).tolist() == [False, False, True, False]
    nothing = wg.segment_barycenters(np.zeros((0, BINS)), np.zeros(0, int), 2, COST)
    np.testing.assert_allclose(nothing.histograms, 1 / BINS, rtol=1e-6)


def test_missing_the_tolerance_warns_outside_jit_only(rng):
    histograms, weights = problem(rng, "smooth")

    def solve(histograms):
        return wg.segment_barycenters(histograms, IDS, 3, COST, None, weights, max_iterations=4)

    with pytest.warns(wg.ConvergenceWarning, match="3 of 3 barycenters") as caught:
        out = solve(histograms)
    assert caught[0].filename == __file__
    assert not out.converged.any()
    assert np.isfinite(out.residual).all()
    np.testing.assert_allclose(jax.jit(solve)(histograms).residual, out.residual, rtol=1e-3)


def test_residual_is_the_worst_marginal_error(rng):
    histograms = random_histograms(rng, 3, BINS)
    out = wg.segment_barycenters(histograms, np.zeros(3, int), 1, COST, 0.05, None, 1, 0)
    kernel = np.exp(-COST / 0.05)
    marginals = (histograms / kernel.sum(axis=1)) @ kernel
    np.testing.assert_allclose(out.residual[0], l1(marginals, out.histograms), rtol=1e-4)


def test_traced_tolerance_keeps_its_meaning(rng):
    histograms, weights = problem(rng, "smooth")
    solve = jax.jit(
        lambda t: wg.segment_barycenters(histograms, IDS, 3, COST, 0.01, weights, 90, t)
    )
    plain = each_segment(histograms, IDS, COST, 0.01, weights, 90)
    assert l1(solve(0.0).histograms, plain) < 1e-5
    assert (solve(1e-2).iterations < 90).all()


def test_default_epsilon_and_geometries(rng):
    histograms, weights = problem(rng, "smooth")

    def solve(cost, epsilon=None):
        return wg.segment_barycenters(histograms, IDS, 3, cost, epsilon, weights).histograms

    cloud = pointcloud.PointCloud(jnp.linspace(0, 1, BINS)[:, None], epsilon=0.03)
    cells = grid.Grid(x=[jnp.arange(3) / 3, jnp.arange(4) / 3], epsilon=0.05)
    assert l1(solve(7 * COST), solve(COST, 0.01)) < 1e-5
    assert l1(solve(cloud), solve(COST, 0.03)) < 1e-5
    assert l1(solve(cloud, 0.1), solve(COST, 0.1)) < 1e-5
    assert l1(solve(cells), solve(wg.grid_cost((3, 4)), 0.05)) < 1e-5
    np.testing.assert_allclose(solve(0 * COST), 1 / BINS, rtol=1e-5)


@pytest.mark.parametrize("epsilon", [0.02, 0.001])
def test_debiased_steps(rng, epsilon):
    histograms, weights = problem(rng, "gaps")
    out = wg.segment_barycenters(histograms, IDS, 3, COST, epsilon, weights, 30, 0, debiased=True)
    expected = each_segment(histograms, IDS, COST, epsilon, weights, 30, debiased=True)
    assert l1(out.histograms, expected) < 1e-4


def test_debiased_barycenter_keeps_the_width_of_shifted_peaks():
    x = np.linspace(0, 1, 48)
    peaks = np.exp(-((x - np.array([[0.3], [0.7], [0.5]])) ** 2) / (2 * 0.07**2))
    peaks /= peaks.sum(axis=1, keepdims=True)
    arguments = (peaks[:2], np.zeros(2, int), 1, wg.line_cost(48))
    sharp = wg.segment_barycenters(*arguments, debiased=True).histograms
    assert l1(sharp, peaks[2]) < 0.01
    assert l1(wg.segment_barycenters(*arguments).histograms, peaks[2]) > 0.3
    with jax.enable_x64(True):
        cost = np.asarray(wg.line_cost(48))
        ours = wg.segment_barycenters(*arguments[:3], cost, tolerance=1e-8, debiased=True)
    theirs = ot.bregman.barycenter_debiased(
        peaks[:2].T, cost, 0.01, stopThr=1e-10, numItermax=10**5
    )
    assert l1(ours.histograms, theirs) < 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"histograms": np.ones(9)}, r"histograms must have shape \(rows, bins\)"),
        ({"histograms": -np.ones((9, BINS))}, r"histograms\[0, 0\] is negative"),
        ({"histograms": np.full((9, BINS), np.nan)}, "is NaN"),
        ({"segment_ids": IDS[1:]}, r"segment_ids must have shape \(9,\)"),
        ({"segment_ids": IDS + 0.5}, "must be integers"),
        ({"weights": np.where(IDS == 1, -1, 1)}, r"weights\[2\] is negative"),
        ({"cost": COST[1:]}, "a row for each bin"),
        ({"cost": COST + np.inf}, "is infinite"),
        ({"epsilon": 0}, "epsilon must be positive"),
        ({"max_iterations": 0}, "max_iterations must be an integer of at least 1"),
        ({"tolerance": -1}, "tolerance must be finite and not negative"),
        ({"cost": np.triu(COST), "debiased": True}, "symmetric"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"histograms": np.ones((9, BINS)), "segment_ids": IDS, "num_segments": 3, "cost": COST}
    with pytest.raises((ValueError, TypeError), match=message):
        wg.segment_barycenters(**good | change)


def test_a_negative_or_nan_input_under_jit_spoils_its_own_segment_only(rng):
    histograms, weights = problem(rng, "smooth")
    solve = jax.jit(lambda h, w: wg.segment_barycenters(h, IDS, 3, COST, None, w))
    for bad in (-0.01, np.nan):
        spoiled = histograms.copy(), weights.copy()
        spoiled[0][1, 3] = spoiled[1][2] = bad
        out = solve(*spoiled)
        assert np.isnan(out.histograms[:2]).all()
        assert out.converged.tolist() == [False, False, True]
        assert l1(out.histograms[2], solve(histograms, weights).histograms[2]) < 1e-6


FAR = np.abs(np.arange(BINS)[:, None] - np.arange(BINS)) > 4


@cache
def without_far_moves(steps):
    """A problem, and its barycenters by Algorithm 1."""
    histograms, weights = problem(np.random.default_rng(0), "smooth")
    allowed = np.where(FAR, np.inf, COST), 0.01 * COST[~FAR].max()
    return histograms, weights, each_segment(histograms, IDS, *allowed, weights, steps)


@cache
def gradient_by_cost(**options):
    def entry(cost, histograms, weights):
        out = wg.segment_barycenters(histograms, IDS, 3, cost, None, weights, **options)
        return out.histograms[0, 3]

    return jax.jit(jax.grad(entry))


@pytest.mark.parametrize("forbidden", [1e4, 1e9, 3e38, np.inf])
@pytest.mark.parametrize("options", [{}, {"max_iterations": 40, "tolerance": 0}], ids=str)
def test_forbidden_moves_carry_no_mass_and_leave_the_default_epsilon_alone(forbidden, options):
    histograms, weights, wanted = without_far_moves(options.get("max_iterations", 3000))
    cost = np.where(FAR, forbidden, COST)
    out = wg.segment_barycenters(histograms, IDS, 3, cost, None, weights, **options)
    assert l1(out.histograms, wanted) < 1e-3
    gradient = gradient_by_cost(**options)(cost, histograms, weights)
    assert np.isfinite(gradient).all()
    assert not gradient[FAR].any()


def test_distances_avoid_forbidden_moves(rng):
    histograms = random_histograms(rng, 2, BINS)
    far = np.abs(np.arange(BINS)[:, None] - np.arange(BINS)) > 6
    free, held = (
        wg.wasserstein_distances(histograms, [0], [1], cost, 0.005).distances
        for cost in (COST, np.where(far, np.inf, COST))
    )
    np.testing.assert_allclose(held, free, rtol=1e-3)


def test_large_costs_that_mass_must_pay_still_set_the_default_epsilon(rng):
    histograms, _ = problem(rng, "smooth")
    cost = 1 - np.eye(BINS) * (1 - 1e-7)
    found, wanted = (
        wg.segment_barycenters(histograms, IDS, 3, cost, e, None, 5, 0) for e in (None, 0.01)
    )
    assert l1(found.histograms, wanted.histograms) < 1e-5


@pytest.mark.parametrize("options", [{}, {"max_iterations": 30, "tolerance": 0}], ids=str)
def test_no_nan_arises_on_the_way(options):
    spikes = jnp.eye(BINS)[jnp.array([0, BINS - 1, BINS - 1])]

    def middle(spikes):
        out = wg.segment_barycenters(spikes, np.zeros(3, int), 2, COST, 0.001, **options)
        return out.histograms[0, 7]

    with jax.debug_nans():
        assert jax.value_and_grad(middle)(spikes)[0] > 0.5


def test_a_column_of_weights_is_a_vector(rng):
    graph, histograms = (
        wg.make_graph([0, 1], [2, 2], 3, directed=True),
        problem(rng, "smooth")[0][:3],
    )
    weights, own = np.array([1.0, 9.0]), np.array([1.0, 2.0, 3.0])
    wanted = algorithm_1(histograms, COST, 0.01, [1, 9, 3], 3000)
    for out in (
        wg.neighbor_barycenters(
            graph._replace(edges=weights[:, None]), histograms, COST, self_weight=3
        ),
        wg.neighbor_barycenters(
            graph, histograms, COST, edge_weights=weights[:, None], self_weight=own[:, None]
        ),
        wg.segment_barycenters(histograms, [2, 2, 2], 3, COST, None, np.array([[1], [9], [3]])),
    ):
        assert l1(out.histograms[2], wanted) < 1e-4
    made = wg.make_graph([0, 1], [2, 2], weights=weights[:, None], directed=True)
    assert made.edges.tolist() == [1, 9]


def test_segments_with_very_unequal_weights_converge(rng):
    """A light member hardly counts in the choice of momentum, and could circle for ever."""
    ids = np.repeat(np.arange(40), 4)
    histograms, weights = np.exp(5 * rng.normal(size=(160, BINS))), rng.random(160) ** 6
    out = wg.segment_barycenters(histograms, ids, 40, COST, 0.002, weights, tolerance=1e-4)
    assert out.iterations.max() < 1000


def test_edges_are_sorted_once_and_again_if_they_change(rng, monkeypatch):
    graph, histograms = (
        wg.make_graph([0, 1], [2, 2], 4, directed=True),
        problem(rng, "smooth")[0][:4],
    )
    first, sorts, argsort = wg.neighbor_barycenters(graph, histograms, COST), [], np.argsort
    monkeypatch.setattr(np, "argsort", lambda *a, **k: sorts.append(1) or argsort(*a, **k))
    wg.neighbor_barycenters(graph._replace(edges=np.ones(2)), histograms, COST)
    assert not sorts
    graph.receivers[:] = 3
    moved = wg.neighbor_barycenters(graph, histograms[[0, 1, 3, 2]], COST)
    assert l1(moved.histograms[3], first.histograms[2]) < 1e-5

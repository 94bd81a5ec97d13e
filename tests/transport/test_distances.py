import jax
import numpy as np
import ot
import pytest
from jax.test_util import check_grads
from reference import random_histograms

import wgnn_jax as wg

COST = np.asarray(wg.line_cost(8), float)


def test_cost_helpers():
    np.testing.assert_allclose(wg.line_cost(3), [[0, 0.25, 1], [0.25, 0, 0.25], [1, 0.25, 0]])
    np.testing.assert_allclose(wg.line_cost([1, 4, 2], 1)[0], [0, 3, 1])
    np.testing.assert_allclose(wg.grid_cost((2, 3))[0], [0, 0.25, 1, 0.25, 0.5, 1.25])
    np.testing.assert_allclose(wg.grid_cost((2, 2), 1)[0], [0, 1, 1, 2**0.5], rtol=1e-6)
    np.testing.assert_allclose(wg.spectral_cost([3, 2]), [[0, 5], [5, 0]])
    np.testing.assert_allclose(wg.spectral_cost([3, 2], squared=False), [[0, 1], [1, 0]])


def test_equals_the_entropic_cost_of_pots_plan(rng):
    a, b = histograms = random_histograms(rng, 2, 8)
    plan = ot.sinkhorn(a, b, COST, 0.05)
    wanted = np.sum(plan * (COST + 0.05 * np.log(plan / np.outer(a, b))))
    out = wg.wasserstein_distances(histograms, [0], [1], COST, 0.05, debiased=False)
    np.testing.assert_allclose(out.distances, [wanted], rtol=1e-4)


@pytest.mark.parametrize("nodes", [3, 20])
def test_divergence_is_zero_between_equals_and_near_the_exact_distance(rng, nodes):
    histograms = random_histograms(rng, nodes, 8, "gaps")
    out = wg.wasserstein_distances(histograms, [0, 1, 2], [1, 0, 2], COST, 0.002, 20_000)
    exact = ot.emd2(histograms[0], histograms[1], COST)
    assert out.converged.all()
    np.testing.assert_allclose(out.distances, [exact, exact, 0], atol=2e-3)


def test_gradients(rng, float64):
    def distances(histograms, cost, epsilon):
        return wg.wasserstein_distances(
            histograms, [0, 1], [1, 2], cost, epsilon, tolerance=1e-9
        ).distances

    check_grads(distances, (random_histograms(rng, 3, 8), COST, 0.1), 1, ["rev"], eps=1e-6)
    gaps = random_histograms(rng, 3, 8, "gaps")
    gradient = jax.grad(lambda *xs: distances(*xs).sum(), range(3))(gaps, COST, 0.1)
    assert all(np.isfinite(x).all() for x in gradient)
    assert not gradient[0][gaps == 0].any()


def test_no_pairs_bad_pairs_and_too_few_steps(rng):
    histograms = random_histograms(rng, 2, 8)
    assert wg.wasserstein_distances(histograms, [], [], COST).distances.shape == (0,)
    with pytest.raises(ValueError, match="does not exist"):
        wg.wasserstein_distances(histograms, [0], [2], COST)
    with pytest.warns(wg.ConvergenceWarning):
        wg.wasserstein_distances(histograms, [0], [1], COST, 0.001, max_iterations=2)

"""Objectives, potentials, plans and warm starts."""

import jax
import numpy as np
import ot
import pytest
from reference import l1, random_graph, random_histograms
from scipy.special import xlogy

import wgnn_jax as wg

IDS = np.array([2, 0, -1, 1, 0, 2, 1, 2])
REAL, BINS, EPSILON = IDS >= 0, 7, 0.02
COST = np.asarray(wg.line_cost(BINS), float) + 0.3


def solve(histograms, weights, cost=COST, epsilon=EPSILON, **options):
    return wg.segment_barycenters(
        histograms, IDS, 4, cost, epsilon, weights, full_output=True, **options
    )


def problem(rng, kind="smooth"):
    return random_histograms(rng, len(IDS), BINS, kind), rng.uniform(0.5, 2, len(IDS))


def transport(p, b, cost=COST):
    """POT's plan, and its entropic cost."""
    plan = ot.sinkhorn(
        p, np.asarray(b, float) / np.sum(b, dtype=float), cost, EPSILON, numItermax=10**5
    )
    return plan, np.sum(plan * cost) + EPSILON * xlogy(plan, plan).sum()


def weighted_means(values, weights):
    return np.bincount(IDS[REAL], values * weights[REAL]) / np.bincount(IDS[REAL], weights[REAL])


@pytest.mark.parametrize("bins", [BINS, 4])
def test_plans_and_objectives_equal_pots(rng, bins):
    (histograms, weights), cost = problem(rng, "gaps"), COST[:, :bins] + rng.random((BINS, 1))
    out = solve(histograms, weights, cost)
    pairs = zip(histograms[REAL], np.asarray(out.histograms)[IDS[REAL]], strict=True)
    plans, values = zip(*(transport(p, b, cost) for p, b in pairs), strict=True)
    np.testing.assert_allclose(out.potentials.plans()[REAL], plans, atol=1e-4)
    np.testing.assert_allclose(out.objective, [*weighted_means(values, weights), 0], atol=1e-5)
    assert not out.potentials.plans([2]).any()
    f, g = out.potentials.f[0], out.potentials.g[0]
    np.testing.assert_allclose(np.exp((f[:, None] + g - cost) / EPSILON), plans[0], atol=1e-4)


def test_the_debiased_objective_is_the_mean_sinkhorn_divergence(rng):
    histograms, weights = problem(rng)
    out = solve(histograms, weights, debiased=True)
    divergences = [
        transport(p, b)[1] - transport(p, p)[1] / 2 - transport(b / b.sum(), b)[1] / 2
        for p, b in zip(histograms[REAL], np.asarray(out.histograms, float)[IDS[REAL]], strict=True)
    ]
    np.testing.assert_allclose(out.objective[:3], weighted_means(divergences, weights), atol=2e-6)
    np.testing.assert_allclose(out.potentials.plans(0).sum(axis=0), out.histograms[2], atol=1e-4)
    alike = solve(histograms[[0] * len(IDS)], weights, debiased=True)
    np.testing.assert_allclose(alike.objective, 0, atol=1e-6)


@pytest.mark.parametrize("debiased", [False, True])
def test_objectives_potentials_and_plans_are_differentiable(rng, float64, debiased):
    def loss(histograms, weights, cost, epsilon):
        out = solve(histograms, weights, cost + cost.T, epsilon, tolerance=1e-12, debiased=debiased)
        return out.objective.sum() + out.potentials.plans()[:, 1, 2].sum() + out.potentials.g[0, 0]

    point, value_and_gradient = (
        (*problem(rng), COST / 2, EPSILON),
        jax.jit(jax.value_and_grad(loss, range(4))),
    )
    for i, gradient in enumerate(value_and_gradient(*point)[1]):
        move = rng.normal(size=np.shape(point[i])) * np.mean(point[i])
        ahead, behind = (
            value_and_gradient(*point[:i], point[i] + s * move, *point[i + 1 :])[0]
            for s in (1e-5, -1e-5)
        )
        np.testing.assert_allclose(np.sum(gradient * move), (ahead - behind) / 2e-5, rtol=1e-4)


@pytest.mark.parametrize("debiased", [False, True])
def test_a_warm_start_saves_steps_and_changes_no_result(rng, debiased):
    graph, histograms = random_graph(rng, 20, 30), random_histograms(rng, 20, BINS)

    def solve(histograms, start=None):
        return wg.neighbor_barycenters(
            graph, histograms, COST, EPSILON, debiased=debiased, full_output=True, warm_start=start
        )

    first = solve(histograms)
    assert np.median(solve(histograms, first.potentials.g).iterations) == 1
    moved = histograms * rng.uniform(0.999, 1.001, histograms.shape)
    cold, warm = solve(moved), solve(moved, first.potentials.g)
    assert warm.iterations.sum() < 0.7 * cold.iterations.sum()
    assert l1(cold.histograms, warm.histograms) < 3e-4
    from_anywhere = solve(moved, 0.05 * rng.normal(size=first.potentials.g.shape))
    assert l1(cold.histograms, from_anywhere.histograms) < 3e-4
    sources = np.append(graph.senders, np.arange(20))
    counted = np.append(graph.senders != graph.receivers, np.ones(20, bool))[:, None]
    assert l1(first.potentials.plans().sum(axis=2), counted * histograms[sources]) < 1e-4
    with pytest.raises(ValueError, match="warm_start must have shape"):
        solve(histograms, np.zeros((20, BINS)))

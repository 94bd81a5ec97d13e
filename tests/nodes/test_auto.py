"""What the default preset promises beyond the paper's."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from reference import random_graph
from scipy.special import softmax

import wgnn_jax as wg
from wgnn_jax.embedding.depths import one_step_hop, scaled_cost
from wgnn_jax.graph.means import diffusion
from wgnn_jax.nodes import base_models, ridge, stacking
from wgnn_jax.nodes.evaluation import Trial

N = 1200
Y = np.arange(N) % 3
TRAIN, VAL, TEST = (np.arange(N) // 3 % 4 == part for part in range(3))


def planted(rng, alike):
    senders = rng.integers(N, size=2 * N)
    classes = np.where(rng.random(2 * N) < alike, senders, senders + rng.integers(1, 3, 2 * N)) % 3
    return wg.make_graph(senders, 3 * rng.integers(N // 3, size=2 * N) + classes, N)


def signal(rng, strength):
    return strength * np.eye(3)[Y].repeat(2, axis=1) + rng.normal(size=(N, 6))


def accuracy(graph, x):
    model = wg.WGNNClassifier(estimate=False).fit(graph, x, Y, TRAIN, VAL)
    return np.mean((model.predict() == Y)[TEST])


def test_the_closed_form_step_is_the_solvers_first(rng):
    graph, u = random_graph(rng, 30, 60), rng.normal(size=(30, 8)).astype(np.float32)
    graph = graph._replace(edges=rng.random(len(graph.senders)))
    cost = scaled_cost(np.sort(rng.random(6))[::-1], 2, False, 1.0)
    hop = one_step_hop(diffusion(graph, 30), cost, 1.0)
    wanted = wg.neighbor_barycenters(graph, softmax(u, axis=1), cost, 1.0, 1, 0).histograms
    np.testing.assert_allclose(softmax(hop(u), axis=1), wanted, atol=1e-6)
    np.testing.assert_allclose(hop(jnp.zeros((30, 8))), 0, atol=1e-6)


def test_more_barycenter_steps_can_be_asked_for(rng):
    graph, x = random_graph(rng, 30, 60), rng.normal(size=(30, 5))
    one, five = (wg.embed(graph, x, epsilon=1, max_iterations=k).dense() for k in (1, 5))
    assert 0.8 < np.corrcoef(one.ravel(), five.ravel())[0, 1] < 1 - 1e-6


@pytest.mark.parametrize("rank", [4, 96], ids=["wide", "narrow"])
def test_units_sparsity_and_the_order_of_nodes_change_nothing(rng, rank):
    graph, x = planted(rng, 0.8), signal(rng, 1) * (rng.random((N, 6)) < np.linspace(0.2, 1, 6))
    seen = rng.random(N) < 0.7
    x = wg.hide_attributes(x, 0.3)

    def embed(graph, x, observed=seen):
        return np.asarray(wg.embed(graph, x, observed=observed, rank=rank).dense())

    wanted, order = embed(graph, x), rng.permutation(N)
    rescaled = x * 10.0 ** np.arange(-6, 6, 2) + [0, 0, 5, 0, -3e3, 1e9]
    renamed = wg.make_graph(order[graph.senders], order[graph.receivers], N)
    back = np.argsort(order)
    for found in (
        embed(graph, rescaled),
        embed(graph, scipy.sparse.csr_array(x)),
        embed(renamed, x[back], seen[back])[order],
    ):
        np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_own_attributes_count_where_neighbours_differ(rng):
    x = signal(rng, 1)
    exclusive_or = np.where(rng.random((N, 1)) < 0.5, 1, -1) * (signal(rng, 4))
    assert (
        accuracy(planted(rng, 1 / 3), x) > np.mean(x.reshape(N, 3, 2).sum(2).argmax(1) == Y) - 0.05
    )
    assert accuracy(planted(rng, 1 / 3), exclusive_or) > 0.9


def test_holes_that_depend_on_the_class_are_evidence(rng):
    x = np.where(rng.random((N, 6)) < 0.1 + 0.8 * np.eye(3)[Y].repeat(2, 1), np.nan, signal(rng, 0))
    assert accuracy(planted(rng, 1 / 3), x) > 0.85


def test_probabilities_and_the_estimate_are_honest(rng):
    x = wg.hide_attributes(signal(rng, 0.7), 0.5)
    model = wg.WGNNClassifier().fit(planted(rng, 0.6), x, np.where(TRAIN, Y, np.nan))
    right = np.mean((model.predict() == Y)[~TRAIN])
    low, high = model.accuracy_interval_
    assert low < model.estimated_accuracy_ < high < low + 0.15
    assert abs(model.estimated_accuracy_ - right) < 0.1
    assert abs(model.predict_proba().max(axis=1)[~TRAIN].mean() - right) < 0.06


def test_random_labels_are_estimated_at_chance(rng):
    y = np.where(TRAIN, rng.integers(3, size=N), np.nan)
    model = wg.WGNNClassifier().fit(planted(rng, 0.8), signal(rng, 1), y)
    assert model.accuracy_interval_[0] < 1 / 3 + 0.02


def test_the_estimate_weighs_classes_as_the_graph_does():
    trial = Trial(np.repeat([0, 1], 50), np.zeros(100, int))
    assert trial.accuracy(np.array([0.9, 0.1]))[0] == pytest.approx(0.9)
    assert trial.accuracy(np.array([0.5, 0.5]))[1] == pytest.approx((0.404, 0.596), abs=1e-3)


def test_validation_labels_are_not_propagated(rng):
    """They are noise, so only a model that had seen them could get them right."""
    y = np.where(VAL, rng.integers(3, size=N), Y)
    model = wg.WGNNClassifier(estimate=False).fit(planted(rng, 0.8), signal(rng, 1), y, TRAIN, VAL)
    assert np.mean((model.predict() == y)[VAL]) < 0.45


def test_new_tables_are_read_by_column_name_and_may_hold_new_categories(rng):
    table = pd.DataFrame({"a": signal(rng, 2)[:, 0], "city": np.array(["x", "y", "z"])[Y]})
    graph = planted(rng, 0.8)
    model = wg.WGNNClassifier(estimate=False).fit(graph, table, np.where(TRAIN, Y, np.nan))
    new, holed = (table.replace("z", city) for city in ("new", None))
    np.testing.assert_array_equal(
        model.predict_proba(graph, new[["city", "a"]]), model.predict_proba(graph, holed)
    )


def test_the_mean_over_a_hub_of_a_million_keeps_float32_precision(rng):
    graph = wg.make_graph(np.arange(1, 10**6 + 1), np.zeros(10**6, int))
    x = np.stack([np.ones(10**6 + 1), rng.random(10**6 + 1)], axis=1)
    found = diffusion(graph, len(x)).means @ jnp.asarray(x)
    np.testing.assert_allclose(found[0], x.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(found[1:], (x[0] + x[1:]) / 2, atol=1e-6)


def test_nested_folds_share_their_fits_and_never_see_the_judged_labels(monkeypatch):
    data, fits, stacked = wg.synthetic_graph(), [], []
    fit_ridges, judging_folds = ridge.fit_on_features, stacking._judging_folds

    def counted(features, rows, targets):
        fits.append(targets)
        return fit_ridges(features, rows, targets)

    def checked(labels, kept, *rest):
        folds = judging_folds(labels, kept, *rest)
        stacked.append(all(sorted([*fold.kept, *fold.held]) == sorted(kept) for fold in folds))
        return folds

    monkeypatch.setattr(ridge, "fit_on_features", counted)
    monkeypatch.setattr(stacking, "_judging_folds", checked)
    roomy = wg.WGNNClassifier().fit(data.graph, data.x, data.y, data.train_mask)
    assert (len(fits), stacked) == (10 + 5 + 1, [True] * 6)  # Without two folds, one, and none.
    monkeypatch.setattr(base_models, "_REMEMBERED_CELLS", 1)
    tight = wg.WGNNClassifier().fit(data.graph, data.x, data.y, data.train_mask)
    np.testing.assert_array_equal(tight.predict_proba(), roomy.predict_proba())
    assert tight.estimated_accuracy_ == roomy.estimated_accuracy_


def test_holes_too_many_to_store_are_refused_at_once():
    shape = 2_000_000, 500_000
    x, observed = (scipy.sparse.csr_array(shape, dtype=kind) for kind in (float, bool))
    with pytest.raises(MemoryError, match="whole nodes"):
        wg.embed(wg.make_graph([0], [1], shape[0]), x, observed=observed)

"""What the default preset promises beyond the paper's."""

from functools import partial

import jax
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

N = 1200
Y = np.arange(N) % 3
TRAIN, VAL, TEST = (np.arange(N) // 3 % 4 == part for part in range(3))
QUICK = {"layers": 2, "hidden": 16, "max_epochs": 3, "learning_rate": 0.04}
Classifier = partial(wg.WGNNClassifier, **QUICK)


def planted(rng, alike):
    senders = rng.integers(N, size=2 * N)
    classes = np.where(rng.random(2 * N) < alike, senders, senders + rng.integers(1, 3, 2 * N)) % 3
    return linked(senders, 3 * rng.integers(N // 3, size=2 * N) + classes)


def linked(senders, receivers):
    """Repeated edges are kept, so that every graph has one shape and shares its programs."""
    ends = np.append(senders, receivers), np.append(receivers, senders)
    return wg.make_graph([], [], N)._replace(senders=ends[0], receivers=ends[1])


def signal(rng, strength):
    return strength * np.eye(3)[Y].repeat(2, axis=1) + rng.normal(size=(N, 6))


def accuracy(graph, x):
    model = Classifier(estimate=False).fit(graph, x, Y, TRAIN, VAL)
    return np.mean((model.predict() == Y)[TEST])


def test_the_closed_form_step_is_the_solvers_first(rng):
    graph, u = random_graph(rng, 30, 60), rng.normal(size=(30, 8)).astype(np.float32)
    graph = graph._replace(edges=rng.random(len(graph.senders)))
    cost = jax.jit(scaled_cost, static_argnums=(1, 2))(-np.sort(-rng.random(6)), 2, False, 1.0)
    hop = jax.jit(one_step_hop(diffusion(graph, 30), cost, 1.0))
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
    renamed = graph._replace(senders=order[graph.senders], receivers=order[graph.receivers])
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
    model = Classifier().fit(planted(rng, 0.6), x, np.where(TRAIN, Y, np.nan))
    right = np.mean((model.predict() == Y)[~TRAIN])
    low, high = model.accuracy_interval_
    assert low < model.estimated_accuracy_ < high < low + 0.15
    assert abs(model.estimated_accuracy_ - right) < 0.1
    assert abs(model.predict_proba().max(axis=1)[~TRAIN].mean() - right) < 0.06


def test_nodes_with_neither_edges_nor_attributes_lower_the_estimate(rng):
    bare, graph = np.arange(N) // 3 % 4 >= 2, planted(rng, 0.9)
    cut = bare[graph.senders] | bare[graph.receivers]
    graph = graph._replace(senders=np.where(cut, graph.receivers, graph.senders))
    x = np.where(bare[:, None], np.nan, signal(rng, 3))
    model = Classifier().fit(graph, x, np.where(TRAIN, Y, np.nan))
    assert np.mean(model.trial_.predicted == model.trial_.classes) > 0.95
    assert model.estimated_accuracy_ == pytest.approx(
        np.mean((model.predict() == Y)[~TRAIN]), abs=0.04
    )


@pytest.mark.parametrize("lacking", ["attributes", "edges"])
def test_held_out_nodes_lose_what_the_unlabelled_ones_lack(rng, lacking):
    graph, x = planted(rng, 1 / 3), signal(rng, 3)
    if lacking == "attributes":
        x[~TRAIN] = np.nan
    else:  # Only the edges tell the classes, and only labelled nodes have any.
        senders = rng.choice(np.flatnonzero(TRAIN), 2 * N)
        graph, x = linked(senders, (senders + 12 * rng.integers(1, 100, 2 * N)) % N), signal(rng, 0)
    model = Classifier().fit(graph, x, np.where(TRAIN, Y, np.nan))
    assert np.mean(model.trial_.predicted == model.trial_.classes) > 0.95
    assert model.estimated_accuracy_ == pytest.approx(
        np.mean((model.predict() == Y)[~TRAIN]), abs=0.1
    )


def test_out_of_fold_predictions_find_wrong_labels(rng):
    wrong = np.flatnonzero(TRAIN)[:10]
    y = np.where(TRAIN, np.where(np.isin(np.arange(N), wrong), (Y + 1) % 3, Y), np.nan)
    model = Classifier().fit(planted(rng, 0.8), signal(rng, 3), y)
    assert (np.isnan(model.out_of_fold_).any(axis=1) == ~TRAIN).all()
    own = model.out_of_fold_[TRAIN, y[TRAIN].astype(int)]
    assert set(np.flatnonzero(TRAIN)[np.argsort(own)[:10]]) == set(wrong)


def test_class_weights_find_more_of_a_rare_class(rng):
    y = rng.choice(3, N, p=[0.6, 0.32, 0.08])
    x = 0.7 * np.eye(3)[y].repeat(2, axis=1) + rng.normal(size=(N, 6))
    data = planted(rng, 0.5), x, np.where(TRAIN, y, np.nan)
    plain, weighed = (Classifier(class_weight=w).fit(*data) for w in (None, "balanced"))
    found = [np.mean(model.predict()[~TRAIN & (y == 2)] == 2) for model in (plain, weighed)]
    assert found[1] > found[0] + 0.2
    assert weighed.scores_["recall"][2] > plain.scores_["recall"][2] + 0.2
    assert plain.scores_["baseline_accuracy"] == pytest.approx(np.mean(y[TRAIN] == 0))
    np.testing.assert_array_equal(weighed.predict_proba(*data), weighed.predict_proba())


def test_the_explanation_names_what_the_labels_follow(rng):
    x = signal(rng, 0)
    x[:, 4] += 3 * Y
    y = np.where(TRAIN, Y, np.nan)
    found = Classifier(explain=True).fit(planted(rng, 1 / 3), x, y).importances_
    first, *others = found.columns.items()
    rest = [found.neighbor_attributes, found.neighbor_labels, *dict(others).values()]
    assert (first[0], first[1] > 0.4, np.abs(rest).max() < 0.06) == (4, True, True)

    graph, x = planted(rng, 1.0), signal(rng, 0)
    model = Classifier().fit(graph, x, y)
    node = np.setdiff1d(graph.receivers[TRAIN[graph.senders]], np.flatnonzero(TRAIN))[0]
    _, neighbor, effect = model.influences(node, graph, x, y, top=1).iloc[0]
    y[int(neighbor)] = np.nan
    change = model.predict_proba()[node] - model.predict_proba(graph, x, y)[node]
    assert effect == pytest.approx(change[Y[node]], abs=1e-6)
    assert effect > 0


def test_a_graph_with_no_attributes_is_classified_from_its_labels(rng):
    graph, y = planted(rng, 1.0), np.where(np.arange(N) < 60, Y, np.nan)
    model = Classifier(estimate=False).fit(graph, None, y)
    assert np.mean(model.predict() == Y) > 0.9
    np.testing.assert_array_equal(model.predict_proba(graph, None, y), model.predict_proba())


def test_a_number_is_predicted_in_its_unit_with_honest_errors_and_intervals(rng, tmp_path):
    graph, x = planted(rng, 0.8), signal(rng, 0)
    degree = np.bincount(graph.receivers, minlength=N)
    truth = 1e9 + 2 * x[:, 0] + 2 * np.cos(degree) + Y + rng.normal(size=N) / 2
    y, unseen = np.where(TRAIN | VAL, truth, np.nan), ~(TRAIN | VAL)
    model = wg.WGNNRegressor(**QUICK).fit(graph, x, y)
    rmse = np.sqrt(np.mean((model.predict() - truth)[unseen] ** 2))
    assert rmse < 1.2  # A line on the attributes gets 1.7.
    assert model.scores_["rmse"] == pytest.approx(rmse, rel=0.15)
    assert model.scores_["baseline_rmse"] == pytest.approx(truth.std(), rel=0.1)
    low, high = model.predict_interval(level=0.9)
    assert 0.86 < np.mean(((low <= truth) & (truth <= high))[unseen]) < 0.95
    np.testing.assert_array_equal(model.predict()[~unseen], truth[~unseen])
    wg.save(model, tmp_path / "model")
    again = wg.load(tmp_path / "model").predict_interval(graph, x, y)
    np.testing.assert_allclose(again, (low, high), rtol=0, atol=1e-4)


def test_random_labels_are_estimated_at_chance(rng):
    y = np.where(TRAIN, rng.integers(3, size=N), np.nan)
    model = Classifier().fit(planted(rng, 0.8), signal(rng, 1), y)
    assert model.accuracy_interval_[0] < 1 / 3 + 0.02


def test_who_the_neighbours_are_counts_where_only_friends_of_friends_are_alike(rng):
    senders = rng.integers(90, N, size=2 * N)
    hubs = 30 * Y[senders] + rng.integers(30, size=2 * N)  # Each hub serves one class, not its own.
    assert accuracy(linked(senders, hubs), signal(rng, 0)) > 0.75


def test_validation_labels_are_not_propagated(rng):
    """They are noise, so only a model that had seen them could get them right."""
    y = np.where(VAL, rng.integers(3, size=N), Y)
    model = Classifier(estimate=False).fit(planted(rng, 0.8), signal(rng, 1), y, TRAIN, VAL)
    assert np.mean((model.predict() == y)[VAL]) < 0.45


def test_new_tables_are_read_by_column_name_and_may_hold_new_categories(rng):
    table = pd.DataFrame(signal(rng, 2)[:, :3], columns=list("abc"))
    table["city"] = np.array(["x", "y", "z"])[Y]
    graph = planted(rng, 0.8)
    model = Classifier(estimate=False).fit(graph, table, np.where(TRAIN, Y, np.nan))
    new, holed = (table.replace("z", city) for city in ("new", None))
    np.testing.assert_array_equal(
        model.predict_proba(graph, new[["city", *"abc"]]), model.predict_proba(graph, holed)
    )


def test_the_mean_over_a_hub_of_a_million_keeps_float32_precision(rng):
    graph = wg.make_graph(np.arange(1, 10**6 + 1), np.zeros(10**6, int))
    x = np.stack([np.ones(10**6 + 1), rng.random(10**6 + 1)], axis=1)
    found = diffusion(graph, len(x)).means @ jnp.asarray(x)
    np.testing.assert_allclose(found[0], x.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(found[1:], (x[0] + x[1:]) / 2, atol=1e-6)


def test_holes_too_many_to_store_are_refused_at_once():
    shape = 2_000_000, 500_000
    x, observed = (scipy.sparse.csr_array(shape, dtype=kind) for kind in (float, bool))
    with pytest.raises(MemoryError, match="whole nodes"):
        wg.embed(wg.make_graph([0], [1], shape[0]), x, observed=observed)

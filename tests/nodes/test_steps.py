"""The default's steps, each against a plain reference."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn import metrics as reference
from sklearn.linear_model import Ridge

import wgnn_jax as wg
from wgnn_jax.graph.means import diffusion
from wgnn_jax.nodes import likeness, metrics, own_attributes
from wgnn_jax.nodes.attributes import Schema
from wgnn_jax.nodes.blend import fit_blends
from wgnn_jax.nodes.cells import Cells
from wgnn_jax.nodes.context import nearby_targets
from wgnn_jax.nodes.evaluation import Findings, stand_ins
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.labels import are_measurements, read_numbers
from wgnn_jax.nodes.neighbours import TwoHops
from wgnn_jax.nodes.reading import read_nodes
from wgnn_jax.nodes.scaling import ColumnScaler
from wgnn_jax.nodes.targets import as_targets


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_medians_are_exact(rng, form):
    x = rng.normal(size=(40, 30)) + np.linspace(-2, 2, 30)
    x = wg.hide_attributes(x * (rng.random(x.shape) < rng.random(30)), 0.3).astype(np.float32)
    found = jax.jit(ColumnScaler.fit)(Cells.of(form(x))).median
    np.testing.assert_allclose(found, np.nanmedian(x, axis=0), rtol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_models_of_own_attributes_reach_their_optima(rng, sparse):
    x = (rng.random((200, 12)) < rng.uniform(0.05, 0.6, (200, 1))).astype(np.float32)
    known = np.eye(3, dtype=np.float32)[np.argmax(3 * x[:, :3] + rng.gumbel(size=(200, 3)), axis=1)]
    scaler, targets = jax.jit(ColumnScaler.fit)(Cells.of(x)), as_targets(known, None)
    own = jax.jit(scaler.transform)(Cells.of(scipy.sparse.csr_array(x) if sparse else x))
    features = Features(None, own, None, None, None, 200)
    linear = own_attributes.fit(features, np.arange(200), targets, targets)
    scores = np.asarray(jax.jit(own_attributes.scores, static_argnums=2)(linear, features, 3))

    x = np.asarray(jax.jit(scaler.transform)(Cells.of(x)))
    squares = np.sum(x**2, axis=1, keepdims=True)
    wanted = Ridge(5 * squares.mean()).fit(x, known).predict(x)
    np.testing.assert_allclose(scores[1], wanted, atol=0.02)
    # At the logistic regression's optimum, the penalty balances the gradient of the loss.
    rows = x * np.sqrt(1.25 / (squares / squares.mean() + 0.25))
    pull = rows.T @ (known - scipy.special.softmax(scores[2], axis=1)) / (1.5 * squares.mean())
    np.testing.assert_allclose(linear.weights[:, 6:], pull, atol=0.3)
    assert np.abs(pull).max() > 1.2


def test_no_label_comes_back_to_its_own_node(rng):
    ends = np.divmod(rng.permutation(144)[:50], 12)
    walk = diffusion(wg.make_graph(*ends, 12, weights=rng.random(50), directed=True), 12)

    def features(known):
        return nearby_targets(
            walk, TwoHops.of(walk), as_targets(known, None), np.float32([0.5] * 2)
        )

    known = np.eye(2, dtype=np.float32)[rng.integers(2, size=12)]
    change = np.abs(jax.jit(jax.jacfwd(features))(known)).sum(axis=(1, 3))
    assert change.diagonal().max() < 1e-5 < 0.1 < change.max()


def test_a_blend_recovers_the_weights_that_drew_the_classes(rng):
    scores = rng.normal(size=(4, 4000, 4)).astype(np.float32)
    drawn = np.argmax(2 * scores[0] - scores[2] + scores[3] + rng.gumbel(size=(4000, 4)), axis=1)
    targets = as_targets(np.eye(4, dtype=np.float32)[drawn], None)
    signs = np.float32([1, 1, -1, 1])[:, None, None]
    fit, counted = jax.jit(fit_blends), np.stack([np.ones(4000, bool), np.zeros(4000, bool)])
    weights = fit(scores * signs, targets, counted, np.ones(4, bool), 0.0)[0].weights
    # The second blend is weighed on no label, so it keeps its prior.
    np.testing.assert_allclose(weights, [[2, 0, 1, 1], [0.5] * 4], atol=0.12)
    weights = fit(scores, targets, counted, np.arange(4) < 3, 0.0)[0].weights
    assert weights[0].tolist()[2:] == [0, 0]  # One is of the wrong sign, and one not usable.


def test_weighted_scores_equal_scikit_learns(rng):
    classes, weights = (rng.random(200) < 0.2).astype(int), rng.random(200)
    p = np.round(rng.random(200) * 0.7 + 0.3 * classes, 1)
    judged, options = (classes, np.c_[1 - p, p], weights), {"sample_weight": weights}
    wanted = reference.roc_auc_score, reference.average_precision_score
    assert metrics.ranking(*judged) == pytest.approx([f(classes, p, **options) for f in wanted])
    recalls = reference.recall_score(classes, p > 0.5, average=None, **options)
    assert metrics.recalls(*judged) == pytest.approx(recalls)
    r2 = reference.r2_score(classes, p, **options)
    assert metrics.errors(classes, p, weights)["r2"] == pytest.approx(r2)


@pytest.mark.parametrize(("share", "interval"), [(0.9, (0.7995, 0.953)), (0.5, (0.404, 0.596))])
def test_the_estimate_weighs_classes_as_the_graph_does(share, interval):
    out_of_fold = np.repeat([[1, 0], [np.nan, np.nan]], 100, axis=0)
    findings = Findings(np.tile([share, 1 - share], (200, 1)), out_of_fold, None, {}, None)
    sample = stand_ins(findings, np.arange(200) % 2, np.arange(100), np.full((200, 4), 0.5), None)
    found = metrics.accuracy(sample.truth, sample.predictions, sample.weights)
    assert found == (pytest.approx(share), pytest.approx(interval, abs=1e-3))


def test_weights_follow_the_unlabelled_nodes_but_never_pile_on_one():
    held, wanted = np.zeros((2, 1000, 1))
    wanted[:500], held[:100] = 1, 1
    assert 0.4 < likeness.balanced(held, np.ones(1000), wanted)[:100].sum() < 0.5
    held[1:] = 0
    assert likeness.balanced(held, np.ones(1000), wanted).max() < 0.002


def test_lists_of_tokens_become_counts():
    graph, lists = wg.make_graph([0], [1], 4), [["b", "a", "b"], [], None, ["c"]]
    fitted = read_nodes(graph, lists, None)[2]
    assert fitted.values.toarray()[:, :3].tolist() == [[1, 2, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert fitted.blank.tolist() == [False, False, True, False]
    new = read_nodes(graph, [{"c", "new"}] * 4, None, Schema.of(fitted))[2]
    assert new.values.toarray()[0].tolist() == [0, 0, 1, 0]
    mixed = read_nodes(graph, pd.DataFrame({"tags": lists, "age": [1.5, 2, 3, 4]}), None)[2]
    np.testing.assert_array_equal(mixed.values.toarray()[2], [3, 0, 0, 0, np.nan])
    assert {name: len(x) for name, x in Schema.of(mixed).places().items()} == {"age": 1, "tags": 4}


def test_measurements_are_told_from_classes(rng):
    measured = rng.normal(size=40), rng.integers(18, 80, 5000), rng.integers(10**5, size=300)
    coded = rng.integers(200, size=5000), rng.integers(10, size=99) / 2, np.arange(4000) % 40 * 100
    assert [are_measurements(x) for x in (*measured, *coded)] == [True] * 3 + [False] * 3
    with pytest.raises(ValueError, match="'tall', which is not a finite number"):
        read_numbers("y", [1.5, None, "tall"], 3)

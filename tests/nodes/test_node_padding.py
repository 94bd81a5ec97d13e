"""Round sizes change no result, and let graphs of about one size share their programs."""

import numpy as np
import pytest
import scipy.sparse
from reference import random_graph

import wgnn_jax as wg
from wgnn_jax.nodes import auto, padding

SETTINGS = {"rank": 4, "layers": 1, "hops": 2, "hidden": 4, "max_epochs": 1}


def problem(rng, nodes, width, form=np.asarray):
    y = np.arange(nodes) % 2
    x = (y[:, None] + rng.normal(size=(nodes, width))) * (rng.random((nodes, width)) < 0.3)
    observed = np.arange(nodes) % 7 > 0
    known = np.where(np.arange(nodes) < 30, y, np.nan)
    return random_graph(rng, nodes, 2 * nodes), form(wg.hide_attributes(x, 0.2)), known, observed


def fit(graph, x, y, observed):
    return wg.WGNNClassifier(**SETTINGS).fit(graph, x, y, observed=observed)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_padding_changes_no_result(rng, form, monkeypatch):
    given = problem(rng, 70, 270, form)
    padded = fit(*given)
    assert padded.embedding_.shape == (70, 270)
    monkeypatch.setattr(auto, "pad", lambda *arguments: padding.pad(*arguments[:-1], traced=True))
    plain = fit(*given)
    np.testing.assert_allclose(padded.embedding_.dense(), plain.embedding_.dense(), atol=1e-4)
    np.testing.assert_allclose(padded.predict_proba(), plain.predict_proba(), atol=2e-3)


def test_a_graph_of_about_the_same_size_compiles_nothing(rng, compilations):
    fit(*problem(rng, 70, 270))
    compilations.clear()
    fit(*problem(rng, 80, 280))
    assert compilations == []

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import wgnn_jax as wg
from wgnn_jax.nodes import paper
from wgnn_jax.nodes.reading import read_attributes

N = 90
DEPTH = {"rank": 8, "layers": 2, "hops": 1}
QUICK = {
    "auto": DEPTH | {"hidden": 4, "max_epochs": 1},
    "paper": DEPTH | {"weight_decay": (0.0, 1e-3), "patience": 30},
}
both_presets = pytest.mark.parametrize("preset", ["auto", "paper"])
TRAIN, VAL = np.arange(N) < 30, (np.arange(N) >= 30) & (np.arange(N) < 45)


@pytest.fixture
def data(rng):
    y = np.arange(N) % 3
    senders = rng.integers(N, size=250)
    graph = wg.make_graph(senders, 3 * rng.integers(N // 3, size=250) + y[senders], N)
    x = 1 + np.eye(3)[y].repeat(4, axis=1) + rng.normal(size=(N, 12))
    return {"graph": graph, "x": wg.hide_attributes(x, 0.5), "y": y}


def fit(data, preset="auto", estimate=False, **changes):
    return wg.WGNNClassifier(preset, estimate=estimate, **QUICK[preset]).fit(**data | changes)


@both_presets
def test_classifies_unlabelled_nodes_with_text_labels(data, preset):
    truth = np.array(["b", "a", "NA"])[data["y"]]
    model = fit(
        data, preset, y=[name if i < 45 else (np.nan, None)[i % 2] for i, name in enumerate(truth)]
    )
    assert model.classes_.tolist() == ["NA", "a", "b"]
    assert np.mean(model.predict()[45:] == truth[45:]) > 0.9
    np.testing.assert_allclose(model.predict_proba().sum(axis=1), 1, atol=1e-6)


def test_minus_one_is_a_label_and_pd_na_is_not(data):
    y = pd.Series(data["y"] - 1, dtype="Int64").mask(np.arange(N) >= 45)
    assert fit(data, y=y).classes_.tolist() == [-1, 0, 1]


@both_presets
def test_labels_outside_the_masks_change_nothing(data, preset):
    masks = {"preset": preset, "estimate": True, "train_mask": TRAIN, "val_mask": VAL}
    model, other = fit(data, **masks), fit(data, y=np.where(TRAIN | VAL, data["y"], 7), **masks)
    np.testing.assert_array_equal(model.predict_proba(), other.predict_proba())
    assert model.accuracy_interval_ == other.accuracy_interval_


def test_validation_labels_are_never_trained_on(data):
    def one_epoch(y):
        settings = QUICK["paper"] | {"preset": "paper", "max_epochs": 1, "weight_decay": 0}
        return wg.WGNNClassifier(**settings).fit(**data | {"y": y}, val_mask=VAL).predict_proba()

    np.testing.assert_array_equal(one_epoch(data["y"]), one_epoch(np.where(VAL, 9, data["y"])))


@both_presets
def test_the_seed_decides(data, preset):
    first, again = fit(data, preset).predict_proba(), fit(data, preset).predict_proba()
    other = (
        wg.WGNNClassifier(preset, random_state=1, estimate=False, **QUICK[preset])
        .fit(**data)
        .predict_proba()
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_behaves_as_a_scikit_learn_estimator(data):
    model = clone(wg.WGNNClassifier("paper", **QUICK["paper"])).set_params(hidden=(16, 8))
    with pytest.raises(NotFittedError):
        model.predict()
    stages = []
    model.fit(**data, progress=lambda *report: stages.append(report))
    assert model.params_.head["params"]["kernel_1"].shape == (16, 8)
    assert stages[-1] == ("Training", 1, 1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(), model.predict())


@pytest.mark.parametrize(
    ("kind", "rate", "layers", "hops"),
    [("partial", rate, 14, hops) for rate, hops in ((0, 2), (0.3, 2), (0.4, 4), (0.6, 4), (0.7, 6))]
    + [("entire", 0.1, 10, 2), ("entire", 0.5, 10, 2), ("entire", 0.6, 14, 6)],
)
def test_layers_and_hops_follow_section_4_2_1(kind, rate, layers, hops):
    x = wg.hide_attributes(np.ones((2000, 40)), rate, kind)
    for form in (x, scipy.sparse.csr_array(x)):
        holes = read_attributes(form, 2000).missingness()
        settings = paper.choose_settings(holes, {})
        assert (holes.kind, settings.layers, settings.hops) == (kind, layers, hops)


AWKWARD = {
    "no edges": lambda d: {"graph": wg.make_graph([], [], N)},
    "complete graph": lambda d: {"graph": wg.make_graph(*np.triu_indices(N), N)},
    "weightless edges": lambda d: {"graph": d["graph"]._replace(edges=0.0 * d["graph"].senders)},
    "a column all missing": lambda d: {"x": np.where(np.arange(12) == 3, np.nan, d["x"])},
    "one cell observed": lambda d: {
        "observed": np.arange(N * 12).reshape(N, 12) == 1,
        "x": np.ones((N, 12)),
    },
    "all zeros": lambda d: {"x": np.zeros((N, 12))},
    "one attribute": lambda d: {"x": d["x"][:, :1]},
    "rank two": lambda d: {"x": np.nan_to_num(d["x"][:, :2]).repeat(6, axis=1)},
    "huge units": lambda d: {"x": 1e14 * d["x"]},
    "tiny units": lambda d: {"x": 1e-30 * d["x"]},
    "a class with one label": lambda d: {"y": np.where(np.arange(N) == 5, 3, d["y"])},
    "one label a class": lambda d: {"y": np.where(np.arange(N) < 3, d["y"], np.nan)},
    "one class": lambda d: {"y": np.zeros(N)},
    "three nodes": lambda d: {
        "graph": wg.make_graph([0], [1], 3),
        "x": d["x"][:3],
        "y": [0, 1, None],
    },
    "one node": lambda d: {"graph": wg.make_graph([], [], 1), "x": [[1.0, 2.0]], "y": ["a"]},
}


@pytest.mark.parametrize("case", AWKWARD)
@both_presets
def test_awkward_input_just_works(data, case, preset):
    given = data | AWKWARD[case](data)
    model = fit(given, preset, estimate=case in ("three nodes", "one node", "one label a class"))
    assert np.isfinite(model.embedding_.dense()).all()
    assert model.embedding_.shape == np.shape(given["x"])
    np.testing.assert_allclose(model.predict_proba().sum(axis=1), 1, atol=1e-6)
    assert set(model.classes_) == set(pd.Series(given["y"]).dropna())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((N - 1, 3))}, "a row for each of the graph's 90 nodes"),
        ({"x": np.full((N, 3), np.nan)}, "Nothing is observed"),
        ({"observed": np.zeros(N, bool)}, "Nothing is observed"),
        ({"observed": np.ones(3, bool)}, "observed must be booleans of shape"),
        ({"x": np.where(np.eye(N, k=1), -np.inf, 0)}, "infinite at node 0, column 1"),
        ({"x": scipy.sparse.eye_array(N, k=2) * np.inf}, "infinite at node 0, column 2"),
        ({"x": np.full((N, 3), 1e30)}, "Rescale"),
        ({"x": pd.DataFrame({"name": [f"n{i}" for i in range(N)]})}, "ids or free text"),
        ({"x": pd.DataFrame({"tags": [{}] * N})}, "'tags' holds neither numbers nor text"),
        ({"y": np.arange(N) / 7}, "use WGNNRegressor"),
        ({"y": np.zeros(N + 1)}, "a label for each"),
        ({"y": [None] * N}, "y has no labels"),
        ({"y": np.full(N, np.inf)}, "infinite label"),
        ({"train_mask": np.zeros(N, bool)}, "training nodes have no labels"),
        ({"train_mask": np.arange(N)}, "train_mask must be booleans"),
        ({"train_mask": TRAIN, "val_mask": TRAIN}, "overlap"),
        ({"val_mask": np.zeros(N, bool)}, "val_mask marks no labelled node"),
    ],
)
def test_bad_input_is_named_before_any_work(data, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(data, **change, progress=lambda *_: pytest.fail("work started"))


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "best"},
        {"rank": 0},
        {"hops": 1.5},
        {"epsilon": 0},
        {"fill": "median"},
        {"dropout": 1},
        {"weight_decay": [-1]},
        {"class_weight": "even"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_before_any_work(data, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        wg.WGNNClassifier(**setting).fit(**data, progress=lambda *_: pytest.fail("work started"))


@pytest.mark.parametrize(
    "setting", [{"patience": 5}, {"tolerance": 1e-3}, {"weight_decay": (0, 1e-3)}], ids=str
)
def test_a_setting_that_only_the_paper_preset_uses_is_refused_by_name(data, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        wg.WGNNClassifier(**setting).fit(**data, progress=lambda *_: pytest.fail("work started"))
    paper.choose_settings(read_attributes(data["x"], N).missingness(), setting)


@both_presets
def test_the_parameters_are_a_pytree_of_arrays(data, preset):
    model = fit(data, preset)
    wanted = model.predict_proba(data["graph"], data["x"])
    assert all(isinstance(x, np.ndarray | jax.Array) for x in jax.tree.leaves(model.params_))
    model.params_ = jax.tree.map(np.array, model.params_)
    model.set_params(preset="another")  # Only the next fit reads it.
    np.testing.assert_array_equal(model.predict_proba(data["graph"], data["x"]), wanted)


@both_presets
def test_the_fitted_graph_given_again_gets_the_same_prediction(data, preset):
    model = fit(data, preset, train_mask=TRAIN, val_mask=VAL)
    again = model.predict_proba(data["graph"], data["x"], np.where(TRAIN, data["y"], np.nan))
    np.testing.assert_array_equal(again, model.predict_proba())


@both_presets
def test_a_new_graph_is_classified_whatever_else_is_in_the_batch(data, preset, rng):
    model, graph = fit(data, preset), data["graph"]
    x = wg.hide_attributes(
        1 + np.eye(3)[data["y"]].repeat(4, 1) + rng.normal(size=(N, 12)), 0.5, seed=1
    )
    alone = model.predict_proba(graph, x)
    assert np.mean(alone.argmax(axis=1) == data["y"]) > 0.75
    others = np.vstack([x, 50 * x[:10], np.full((1, 12), np.nan)])
    batch = model.predict_proba(wg.make_graph(graph.senders, graph.receivers, N + 11), others)
    assert np.isfinite(batch).all()
    np.testing.assert_allclose(batch[:N], alone, atol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "both a graph and its attributes"),
        ({"x": np.ones((N, 5))}, "5 columns, and had 12"),
        ({"known_labels": np.full(N, 7)}, "7, which is not among the classes"),
    ],
)
def test_bad_input_to_predict_is_named(data, change, message):
    with pytest.raises(ValueError, match=message):
        fit(data).predict(**{"graph": data["graph"], "x": data["x"]} | change)

"""`GINNImputer` and its parts."""

import datetime
import decimal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import wgnn_jax as wg
from wgnn_jax.graph.means import diffusion
from wgnn_jax.graph.similarity import nearest
from wgnn_jax.learning.training import train
from wgnn_jax.tables import adversarial
from wgnn_jax.tables.gaussian import Gaussian, condition

N = 300
KEY = jax.random.key(0)
IRIS, SPECIES = load_iris(return_X_y=True)
HOLED_IRIS = wg.hide_attributes(IRIS, 0.2)


@pytest.fixture(scope="module")
def whole():
    rng = np.random.default_rng(0)
    z = rng.normal(size=N)
    days = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.round(30 * z), "D")
    table = {
        "customer_id": pd.array(10**18 + rng.permutation(N), "Int64"),
        "height": (170 + 9 * z + rng.normal(size=N)).astype(np.float32),
        "children": pd.array(np.round(np.abs(2 * z)), "UInt8"),
        "steps": np.round(1000 * np.exp(z)),
        "member": pd.array(z > 0.3, "boolean"),
        "size": pd.Categorical.from_codes(np.digitize(z, [-0.5, 0.5]), list("sml!"), ordered=True),
        "city": pd.array(np.where(z > 0, "None", "Oslo"), "string"),
        "flag": pd.Series(z < 1, dtype=object),
        "joined": days.tz_localize("Europe/Oslo").as_unit("s"),
        "born": pd.Series(days.date, dtype=object),
        "wait": pd.to_timedelta(np.round(60 * z), "s"),
        "price": [decimal.Decimal(f"{5 + value:.2f}") for value in z],
        "constant": 0.1,
        "empty": np.nan,
        "remark": [f"text {i}" for i in range(N)],
    }
    return pd.DataFrame(table).set_axis(rng.integers(40, size=N))


@pytest.fixture(scope="module")
def holed(whole):
    table = whole.copy()
    for j, hidden in enumerate(np.random.default_rng(1).random(whole.shape[::-1]) < 0.2):
        table.iloc[hidden, j] = None
    return table


@pytest.fixture(scope="module", params=["auto", "paper"])
def imputer(request, holed):
    return wg.GINNImputer(request.param, max_steps=400).fit(holed)


def test_a_table_comes_back_as_it_went_in(imputer, whole, holed):
    before, filled = holed.copy(), imputer.transform(holed)
    pd.testing.assert_frame_equal(holed, before)
    assert filled.dtypes.equals(holed.dtypes)
    assert filled.index.equals(holed.index)
    for name, cells in holed.items():
        seen = cells.notna().to_numpy()
        assert filled[name][seen].equals(cells[seen])
        assert filled[name].isna().any() == (name in ("customer_id", "empty", "remark"))
    assert set(filled["size"]) == set("sml")
    assert (filled["steps"] % 1 == 0).all()
    assert filled["height"].between(holed["height"].min(), holed["height"].max()).all()
    assert (filled["constant"] == 0.1).all()
    assert (filled["joined"].dt.hour == 0).all()
    kinds = [{type(cell) for cell in filled[name]} for name in ("born", "flag", "price")]
    assert kinds == [{datetime.date}, {bool}, {decimal.Decimal}]
    assert (filled["city"] == whole["city"]).mean() > 0.97


def test_the_summary_gives_kinds_and_honest_errors(imputer, whole, holed):
    summary = imputer.summary_
    notes = summary["note"][summary["kind"] == "unmodelled"].to_dict()
    assert notes == {
        "customer_id": "ids",
        "empty": "no observed value",
        "remark": "ids or free text",
    }
    error = (imputer.transform(holed)["height"] - whole["height"])[holed["height"].isna()].std()
    assert 0.5 < summary.loc["height", "error"] / error < 2
    assert summary.loc["height", "error"] < 0.6 * summary.loc["height", "baseline_error"]


def test_a_row_is_filled_alike_whatever_comes_with_it(imputer, holed):
    row = int(np.flatnonzero(holed["height"].isna())[0])
    alone = imputer.transform(holed.iloc[[row], ::-1])
    assert alone.columns.tolist() == holed.columns[::-1].tolist()
    assert alone["height"].item() == pytest.approx(imputer.transform(holed)["height"].iloc[row])


def test_a_new_row_may_hold_an_unseen_category_or_nothing(imputer, holed):
    new = pd.DataFrame([dict.fromkeys(holed, np.nan) | {"city": "Lima"}])
    filled = imputer.transform(new).iloc[0]
    assert (filled["city"], filled["size"] in "sml") == ("Lima", True)
    assert 150 < filled["height"] < 190
    assert (filled["born"].year, type(filled["flag"])) == (2024, bool)


@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_five_rows_with_kinds_overridden(preset):
    table = pd.DataFrame(
        {"a": [1, 2, None, 4, 5], "b": [10, None, 30, 10, 30], "c": [None, *"xyxy"]}
    )
    model = wg.GINNImputer(preset, kinds={"b": "categorical", "c": "unmodelled"}, max_steps=20)
    filled = model.fit_transform(table)
    assert filled["a"][2] in range(1, 6)
    assert filled["b"][1] in (10, 30)
    assert filled["c"].equals(table["c"])
    assert not model.sample(table, 1)[0][["a", "b"]].isna().any(axis=None)


@pytest.mark.parametrize("part", ["skip", "global_term", "critic"])
def test_switching_off_a_part_that_the_preset_lacks_is_refused_by_name(part):
    with pytest.raises(ValueError, match=f'"auto" preset does not use {part}'):
        wg.GINNImputer(**{part: False}).fit(HOLED_IRIS)


def test_passes_the_estimator_checks(monkeypatch):
    # The checks fit about a hundred tiny tables, which EM would each repeat to thousands of rows.
    monkeypatch.setattr("wgnn_jax.tables.gaussian._FEWEST_ROWS", 256)
    check_estimator(wg.GINNImputer(hidden=4, max_steps=2, graph=False))


def test_works_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(
        wg.GINNImputer(hidden=16, max_steps=50), LogisticRegression(max_iter=500)
    )
    assert cross_val_score(pipeline, HOLED_IRIS, SPECIES, cv=3).mean() > 0.88


def test_the_gaussians_conditional_mean_is_exact(rng):
    root, x = rng.normal(size=(5, 5)), rng.normal(size=(1, 5))
    covariance, holes = root @ root.T + np.eye(5), np.array([[1.0, 0, 1, 0, 0]])
    found = condition(Gaussian(jnp.zeros(5), jnp.linalg.inv(covariance)), x, holes)[0]
    seen = holes[0] == 0
    wanted = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], x[0, seen])
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.fixture
def iris_graph():
    return wg.similarity_graph((HOLED_IRIS - IRIS.min(axis=0)) / np.ptp(IRIS, axis=0))


def test_the_similarity_graph_links_like_rows_at_any_size(iris_graph):
    assert np.mean(SPECIES[iris_graph.senders] == SPECIES[iris_graph.receivers]) > 0.8
    assert np.bincount(wg.similarity_graph(IRIS[:6]).receivers).tolist() == [3] * 6


def test_the_critic_gives_the_autoencoder_a_gradient(iris_graph):
    x, network = iris_graph.nodes, wg.nn.GINN(8)
    rows = adversarial.RowGraph(diffusion(iris_graph, 150), x, jnp.nanmean(x, axis=0))
    critic = adversarial.initial_critic(KEY, x)

    def loss(weights):
        logits = adversarial.reconstruct(network, weights, rows)
        return adversarial.adversarial_loss(critic, logits, x, KEY)

    gradient = jax.grad(loss)(network.init(KEY, iris_graph))["params"]
    assert set(gradient) == {"encoder", "decoder", "skip", "global"}
    assert all(0 < jnp.abs(layer["kernel"]).max() < np.inf for layer in gradient.values())


def test_the_imputer_trains_end_to_end_with_a_classifier(iris_graph):
    model = wg.nn.ImputingClassifier(3, wg.nn.GINN(16))

    def loss(params, key):
        logits = model.apply(params, iris_graph, training=True, rngs={"dropout": key})[0]
        return optax.softmax_cross_entropy_with_integer_labels(logits, SPECIES)[::2].mean()

    start = model.init(KEY, iris_graph)
    params = train(loss, start, optax.adam(0.02), KEY, 150).params
    assert np.mean((model.apply(params, iris_graph)[0].argmax(axis=1) == SPECIES)[1::2]) > 0.85
    before, after = (p["params"]["imputer"]["encoder"]["kernel"] for p in (start, params))
    assert not np.allclose(before, after)


@pytest.mark.parametrize("count", [704, 701, 20])
def test_the_nearest_rows_are_exact(rng, count):
    (queries, weights), anchors = rng.random((2, 9, 4)), rng.normal(size=(count, 4))
    distances = np.sum(weights[:, None] * (queries[:, None] - anchors[None]) ** 2, axis=2)
    found = nearest(*map(jnp.asarray, (queries, weights, anchors)), 7)
    np.testing.assert_array_equal(found, np.argsort(distances, axis=1)[:, :7])

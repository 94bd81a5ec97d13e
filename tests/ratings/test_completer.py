"""`WGNNCompleter`."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.neighbors import kneighbors_graph
from wgnn_jax.graph.chunks import Chunks

import wgnn_jax as wg

USERS, ITEMS = 300, 80


@pytest.fixture(scope="module")
def world():
    """Ratings from -2 to 2, and a graph of users of like taste. The last tenth are cold."""
    rng = np.random.default_rng(0)
    taste, traits = rng.normal(size=(USERS, 2)), rng.normal(size=(ITEMS, 2))
    users, items = np.nonzero(rng.random((USERS, ITEMS)) < 0.4)
    scores = 0.7 * np.sum(taste[users] * traits[items], axis=1) + rng.normal(0, 0.4, len(users))
    ratings, cold = np.clip(scores, -2, 2), users >= 0.9 * USERS
    test = ~cold & (rng.random(len(users)) < 0.2)
    parts = {"train": ~cold & ~test, "test": test, "cold": cold}
    splits = {name: (users[part], items[part], ratings[part]) for name, part in parts.items()}
    return splits | {"graph": wg.make_graph(*kneighbors_graph(taste, 6).nonzero(), USERS)}


@pytest.fixture(scope="module")
def model(world):
    return wg.WGNNCompleter().fit(*world["train"], user_graph=world["graph"])


def rmse(model, split):
    return np.sqrt(np.mean((model.predict(*split[:2]) - split[2]) ** 2))


def test_grams_are_the_sums_of_outer_products(rng):
    owners, others = rng.integers(5, size=200), rng.integers(7, size=200)
    values, later = rng.normal(size=200).astype(np.float32), rng.random(200) < 0.3
    table, weights = (jnp.asarray(rng.random(shape), "f") for shape in ((7, 3), 7))
    table = table.at[:, 0].set(1)
    z = table[others] + np.outer(values, [0, 0, 1])
    counted = (owners == np.arange(6)[:, None]) * weights[others] * ~later
    found = Chunks.of(owners, 6, others, values, later).grams(6, table, weights, 0)
    np.testing.assert_allclose(found, np.einsum("on,na,nb->oab", counted, z, z), atol=1e-4)


def test_ratings_are_restored_to_near_their_noise(world, model):
    assert rmse(model, world["test"]) < 0.48
    assert abs(model.held_out_.rmse - rmse(model, world["test"])) < 0.05
    assert model.held_out_.baseline_rmse > 0.8


def test_the_graph_predicts_users_with_no_ratings(world, model):
    alone = wg.WGNNCompleter().fit(*world["train"])
    assert rmse(model, world["cold"]) < 0.75 * rmse(alone, world["cold"])


def test_intervals_cover_and_stay_inside_the_scale(world, model):
    *pairs, truth = world["test"]
    low, high = model.predict_interval(*pairs)
    assert 0.86 < np.mean((low <= truth) & (truth <= high)) < 0.94
    assert (np.diff([np.full_like(low, -2), low, model.predict(*pairs), high], axis=0) >= 0).all()
    assert high.max() <= 2


def test_strangers_get_a_typical_rating_and_a_wider_interval(world, model):
    predicted = model.predict([10**9, -1, 0], [10**9, 3, ITEMS])
    assert np.abs(predicted - world["train"][2].mean()).max() < 0.4
    low, high = model.predict_interval([0, -1], [3, 3])
    assert (high - low)[1] > (high - low)[0]


def test_recommendations_are_the_best_of_the_unrated(world, model):
    users, items, _ = world["train"]
    unrated = np.setdiff1d(np.arange(ITEMS), items[users == 5])
    best = model.recommend([5, 10**6], top=ITEMS + 1)
    assert sorted(best[0, : len(unrated)]) == unrated.tolist()
    assert (best[0, len(unrated) :] == -1).all()
    assert (np.diff(model.predict([5] * len(unrated), best[0, : len(unrated)])) <= 1e-6).all()
    assert sorted(best[1]) == list(range(-1, ITEMS))


def test_order_scale_and_repeats_change_nothing(world, model, rng):
    order = rng.permutation(len(world["train"][0]))
    users, items, ratings = (x[np.append(order, order[0])] for x in world["train"])
    ratings[[0, -1]] += [0.25, -0.25]
    other = wg.WGNNCompleter().fit(users, items, 50 + 25 * ratings, world["graph"])
    pairs = world["test"][:2]
    assert other.repeats_ == 1
    np.testing.assert_allclose(other.predict(*pairs), 50 + 25 * model.predict(*pairs), atol=0.5)


def test_the_paper_preset_learns(world):
    paper = wg.WGNNCompleter("paper", rank=6, layers=1, max_steps=400)
    assert (
        rmse(paper.fit(*world["train"], world["graph"]), world["test"])
        < 0.95 * world["test"][2].std()
    )


@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_one_rating_of_zero_is_enough(preset):
    model = wg.WGNNCompleter(preset, max_steps=3 if preset == "paper" else None).fit([1], [0], [0])
    assert model.predict([0, 1, 2], [0, 0, 5]).tolist() == [0, 0, 0]
    assert np.isfinite(model.predict_interval([0], [0])).all()


def test_a_setting_that_the_preset_does_not_use_is_refused_by_name():
    with pytest.raises(ValueError, match='"auto" preset does not use max_steps'):
        wg.WGNNCompleter(max_steps=3).fit([1], [0], [0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ratings": [1, np.nan]}, r"ratings\[1\] is NaN"),
        ({"ratings": [1]}, "one value for each of the 2 pairs"),
        ({"users": ["a", "b"]}, "must be whole numbers"),
        ({"users": [0, -1]}, "positions counted from 0"),
        ({"items": [0, 10**12]}, "pandas.factorize"),
        ({"user_graph": wg.make_graph([], [], 1)}, "user_graph has 1 nodes"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wg.WGNNCompleter().fit(**{"users": [0, 1], "items": [0, 1], "ratings": [1, 2]} | change)

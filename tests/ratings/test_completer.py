"""`WGNNCompleter`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import kneighbors_graph

import wgnn_jax as wg
from wgnn_jax.ratings.chunks import Chunks
from wgnn_jax.ratings.lists import Lists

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
    return splits | {
        "taste": taste,
        "graph": wg.make_graph(*kneighbors_graph(taste, 6).nonzero(), USERS),
    }


@pytest.fixture(scope="module")
def model(world):
    return wg.WGNNCompleter().fit(*world["train"], user_graph=world["graph"])


def rmse(model, split):
    return np.sqrt(np.mean((model.predict(*split[:2]) - split[2]) ** 2))


def test_grams_are_the_sums_of_outer_products(rng):
    owners, others = np.sort(rng.integers(5, size=200)), rng.integers(7, size=200)
    values, later = rng.normal(size=200).astype(np.float32), rng.random(200) < 0.3
    table, weights = (jnp.asarray(rng.random(shape), "f") for shape in ((7, 3), 7))
    table = table.at[:, 0].set(1)
    z = table[others] + np.outer(values, [0, 0, 1])
    counted = (owners == np.arange(6)[:, None]) * weights[others] * ~later
    found = Chunks.of(Lists.of(owners, 6, others, values, later)).grams(6, table, weights, 0)
    np.testing.assert_allclose(found, np.einsum("on,na,nb->oab", counted, z, z), atol=1e-4)


def test_ratings_are_restored_to_near_their_noise(world, model):
    assert rmse(model, world["test"]) < 0.48
    assert abs(model.held_out_.rmse - rmse(model, world["test"])) < 0.05
    assert model.held_out_.baseline_rmse > 0.8


def test_the_graph_predicts_users_with_no_ratings(world, model):
    alone = wg.WGNNCompleter(rank_by="rating").fit(*world["train"])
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
    best = model.recommend([5, 10**6], top=ITEMS + 1, rank_by="rating")
    assert sorted(best[0, : len(unrated)]) == unrated.tolist()
    assert (best[0, len(unrated) :] == -1).all()
    assert (np.diff(model.predict([5] * len(unrated), best[0, : len(unrated)])) <= 1e-6).all()
    assert sorted(best[1]) == list(range(-1, ITEMS))


def test_by_default_the_liked_items_among_the_likely_come_first(world, model):
    users, items, ratings = world["test"]
    truth = np.zeros((USERS, ITEMS))
    truth[users, items] = ratings
    best = model.recommend(np.arange(USERS), 5)
    assert np.take_along_axis(truth, best, 1).sum() > 0.1 * best.size
    assert model.ranking_.ndcg > 1.5 * model.ranking_.baseline_ndcg


def test_attributes_with_holes_predict_those_with_no_ratings(world, rng):
    """The users stand as items here, so that the cold ones are items known by a frame alone."""
    (users, items, ratings), (cold, others, truth) = world["train"], world["cold"]
    table = pd.DataFrame({"when": 1.7e9 + 10 * world["taste"][:, 0], "name": range(USERS)})
    table["tags"] = [
        ["up"] if x > 0.5 else ["down", "low"] * int(x < -0.5) for x in world["taste"][:, 1]
    ]
    table = table.assign(name=table["name"].astype(str)).mask(rng.random(table.shape) < 0.1)
    model = wg.WGNNCompleter(rank_by="rating")
    model.fit(items, users, ratings, item_attributes=table.sample(frac=1, random_state=0))
    assert rmse(model, (others, cold, truth)) < 0.75 * truth.std()
    assert np.isin(cold, model.recommend([0], USERS)).all()


def test_new_users_are_placed_by_a_few_ratings_and_nobody_else_moves(world, model, rng):
    users, items, ratings = world["cold"]
    users, given = users + 1000, rng.random(len(users)) < 0.3
    added = model.add_users(users[given], items[given], ratings[given])
    rest = users[~given], items[~given], ratings[~given]
    assert rmse(added, rest) < 0.7 * rmse(model, rest)
    low, high = added.predict_interval(*rest[:2])
    assert 0.8 < np.mean((low <= rest[2]) & (rest[2] <= high)) < 0.97
    assert (model.shape_, added.shape_) == ((USERS, ITEMS), (USERS + 1000, ITEMS))
    known = world["test"][:2]
    np.testing.assert_array_equal(added.predict(*known), model.predict(*known))
    np.testing.assert_array_equal(added.predict([-1, 700], [3, 3]), model.predict([-1, -1], [3, 3]))
    assert not np.isin(items[given & (users == users[0])], added.recommend(users[:1], ITEMS)).any()
    again = added.add_users(users[given], items[given], ratings[given])
    np.testing.assert_array_equal(again.predict(*rest[:2]), added.predict(*rest[:2]))
    with pytest.raises(ValueError, match="needs the new ones"):
        model.add_users([0], [0])


def test_the_pure_functions_give_the_same_under_jit(world, model, rng):
    order = rng.permutation(len(world["train"][0]))
    (users, items, _), everyone = world["test"], np.arange(USERS)
    new = np.array([400, 400, 3]), np.array([2, 1, -1]), np.array([2.0, -2.0, 2.0])

    @jax.jit
    def job(key, train, graph, new):
        params = wg.ratings.fit(key, *train, shape=(USERS, ITEMS), user_graph=graph)
        added = wg.ratings.add_users(params, *new, num_users=401)
        best = wg.ratings.recommend(params, everyone)[0]
        return wg.ratings.predict(params, users, items), best, wg.ratings.predict(added, *new[:2])

    train = [x[order] for x in world["train"]]
    predicted, best, added = job(jax.random.key(0), train, world["graph"], new)
    np.testing.assert_allclose(predicted, model.predict(users, items), atol=0.03)
    assert np.mean(best[:, 0] == model.recommend(everyone)[:, 0]) > 0.9
    np.testing.assert_allclose(added, model.add_users(*new).predict(*new[:2]), atol=0.05)
    with pytest.raises(TypeError, match="pass shape="):
        jax.jit(wg.ratings.fit)(jax.random.key(0), *train)


def test_counts_are_added_up_and_modelled_by_their_logarithms(world):
    users, items, ratings = world["train"]
    counts = np.ceil(np.exp(3 + 1.5 * ratings))
    extra = (
        np.append(x, more) for x, more in ((users, users[:1]), (items, items[:1]), (counts, 9000))
    )
    model = wg.WGNNCompleter().fit(*extra, user_graph=world["graph"])
    assert (model.feedback_, model.scale_[1]) == ("counts", counts[0] + 9000)
    *pairs, truth = world["test"]
    assert np.std(np.log(model.predict(*pairs)) - 1.5 * truth) < 0.75
    low, high = (np.log(x) for x in model.predict_interval(*pairs))
    assert 0.8 < np.mean((low <= 3.1 + 1.5 * truth) & (3 + 1.5 * truth <= high)) < 0.97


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
        ({"item_attributes": np.ones((1, 2))}, "has 1 rows, but there are 2 items"),
        ({"item_attributes": np.full((2, 2), np.nan)}, "nothing to use"),
        ({"user_attributes": pd.DataFrame({"age": [1, 2]}, ["a", "b"])}, "users' positions"),
        ({"user_attributes": pd.DataFrame({"age": [1, 2]}, [1, 1])}, "two rows for user 1"),
        ({"user_graph": wg.make_graph([], [], 1)}, "user_graph has 1 nodes"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wg.WGNNCompleter().fit(**{"users": [0, 1], "items": [0, 1], "ratings": [1, 2]} | change)

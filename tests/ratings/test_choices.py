"""Recommending from clicks, and telling clicks and counts from ratings."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

import wgnn_jax as wg
from wgnn_jax.ratings.blocks import highest
from wgnn_jax.ratings.evaluation import ranking_scores
from wgnn_jax.ratings.feedback import is_far_off, kind_of, usual_range
from wgnn_jax.ratings.lists import Lists
from wgnn_jax.ratings.matrix import read_problem, read_rated

USERS, ITEMS, TOPICS = 300, 180, 12
EVERYONE = np.arange(USERS)


@pytest.fixture(scope="module")
def clicks():
    """Each user mostly keeps to a topic. The last twelve have only a friend on theirs."""
    rng = np.random.default_rng(0)
    at_home = EVERYONE[:, None] % TOPICS == np.arange(ITEMS) % TOPICS
    chosen = rng.random((USERS, ITEMS)) < np.where(at_home, 0.4, 0.01) * np.linspace(2, 0.5, ITEMS)
    chosen[-TOPICS:] = False
    return chosen


@pytest.fixture(scope="module")
def model(clicks):
    friends = wg.make_graph(EVERYONE[TOPICS:], EVERYONE[:-TOPICS])
    return wg.WGNNCompleter().fit(*clicks.nonzero(), user_graph=friends)


def test_clicks_are_ranked_by_taste_and_judged_beside_popularity(model):
    assert (model.feedback_, model.held_out_) == ("clicks", None)
    at_home = model.recommend(EVERYONE, 3) % TOPICS == EVERYONE[:, None] % TOPICS
    assert at_home[:-TOPICS].mean() > 0.9
    assert at_home[-TOPICS:].mean() > 0.7
    assert model.ranking_.ndcg > 4 * model.ranking_.baseline_ndcg > 0
    assert 1 >= model.ranking_.recall > 4 * model.ranking_.baseline_recall


def test_a_list_is_the_same_whatever_its_length_and_whoever_else_is_asked_about(clicks, model):
    whole = model.recommend(EVERYONE, ITEMS + 20)
    for user in (0, 77, USERS - 1):
        assert sorted(whole[user][whole[user] >= 0]) == np.flatnonzero(~clicks[user]).tolist()
    np.testing.assert_array_equal(model.recommend([77, 0], 10), whole[[77, 0], :10])
    assert model.recommend([]).shape == (0, 10)


def test_a_stranger_gets_popular_items(clicks, model):
    counts = clicks.sum(axis=0)
    assert counts[model.recommend([-1, 10**6])].min() >= np.quantile(counts, 0.85)


def test_pairs_are_scored_as_recommendations_are(clicks, model, rng):
    best, scores = wg.ratings.recommend(model.params_, [5, 9], 40)
    order = rng.permutation(80)
    found = model.predict_choice(np.repeat([5, 9], 40)[order], best.ravel()[order])
    np.testing.assert_allclose(found, scores.ravel()[order], rtol=1e-3)
    assert (scores.sum(axis=1) <= 1).all()
    assert not model.predict_choice(*clicks.nonzero()).any()


def test_a_fit_can_be_mapped_over_keys(clicks):
    def best(key):
        return wg.ratings.recommend(wg.ratings.fit(key, *clicks.nonzero()), [0], 4)[0]

    assert jax.eval_shape(jax.vmap(best), jax.random.split(jax.random.key(0))).shape == (2, 1, 4)


def test_clicks_are_not_ranked_by_rating(model):
    with pytest.raises(ValueError, match="no ratings to rank by"):
        model.recommend([0], rank_by="rating")
    with pytest.raises(ValueError, match="only ratings and graphs"):
        wg.WGNNCompleter("paper").fit([0, 1], [0, 1])


def test_ease_is_a_ridge_regression_and_neighbours_share_users(clicks, model):
    choices = model.params_.choices
    assert not np.diag(choices.ease).round(6).any()
    topics = choices.order % TOPICS
    alike = topics[:ITEMS, None] == topics[:ITEMS]
    assert choices.ease[:ITEMS, :ITEMS][alike].mean() > 10 * abs(
        choices.ease[:ITEMS, :ITEMS][~alike].mean()
    )
    x = clicks / np.maximum(clicks.sum(axis=1, keepdims=True), 1) ** 0.375
    counts = np.maximum(clicks.sum(axis=0), 1)
    wanted = (x.T @ x) * np.outer(counts**-0.5, counts**-0.35) * (1 - np.eye(ITEMS))
    items, weights = choices.neighbours
    pairs = choices.order.repeat(items.shape[1]), choices.order[items].ravel()
    found = csr_array((weights.ravel(), pairs)).toarray()[:ITEMS, :ITEMS]
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_rare_item_of_a_large_catalogue_is_found_as_a_neighbour(monkeypatch, model):
    monkeypatch.setattr("wgnn_jax.ratings.shortlist._FILTERED", 64)
    best = model.recommend(EVERYONE, 97)[:, :3]  # No other test has compiled this length.
    assert np.mean(best % TOPICS == EVERYONE[:, None] % TOPICS) > 0.85
    assert np.mean(model.params_.choices.places[best] >= 64) > 0.2


@pytest.mark.parametrize("first", [0, 64])
def test_searching_by_groups_finds_the_highest(first, rng):
    scores = rng.normal(size=(5, 1088)).astype(np.float32)
    places = jax.jit(highest, static_argnums=(1, 2))(scores, 7, first)[1]
    np.testing.assert_array_equal(places, first + np.argsort(-scores[:, first:])[:, :7])


def test_lists_know_their_pairs(rng):
    listed = rng.random((9, 30)) < 0.3
    owners, others = listed.nonzero()
    lists = Lists.of(owners, 12, others, 1.0 * others, 0 * others)
    found = lists.holds(*np.indices(listed.shape).reshape(2, -1))
    np.testing.assert_array_equal(found, listed.ravel())


def test_ndcg_and_recall_by_hand():
    hits = np.array([[0, 1, 0], [0, 0, 0], [1, 1, 1]])
    found = ranking_scores(hits, np.array([2, 0, 6]))
    assert found == pytest.approx([(0.6309 / 1.6309 + 1) / 2, 0.5], abs=1e-4)


DRAWS = {
    "ratings": [
        lambda rng: rng.choice([1, 2, 3, 4, 5], 400, p=[0.05, 0.05, 0.1, 0.15, 0.65]),
        lambda rng: rng.integers(1, 11, 400) * (rng.random(400) < 0.35),
        lambda rng: rng.integers(101, size=400),
        lambda rng: rng.random(400) < 0.1,
        lambda rng: rng.normal(size=400),
    ],
    "counts": [
        lambda rng: rng.geometric(0.7, 400),
        lambda rng: rng.zipf(1.7, 400),
        lambda rng: rng.lognormal(4, 1.2, 400),
    ],
    "clicks": [lambda rng: np.full(400, 5)],
}


@pytest.mark.parametrize(("kind", "draw"), [(k, draw) for k in DRAWS for draw in DRAWS[k]])
def test_feedback_is_known_by_its_distribution_and_only_strays_are_off_a_scale(kind, draw, rng):
    for _ in range(20):
        values = draw(rng).astype(float)
        assert kind_of(values) == kind
        if kind == "ratings":
            assert not is_far_off(values, *usual_range(values)).any()
        if kind != "counts" and len(np.unique(values)) > 2:
            values[7] = rng.choice([9999, -999])
            assert kind_of(values) == "ratings"
            assert np.flatnonzero(is_far_off(values, *usual_range(values))).tolist() == [7]


def test_python_warns_of_a_stray_rating():
    with pytest.warns(UserWarning, match=r"ratings\[2\] is 9999"):
        read_problem(read_rated(range(6), range(6), [4, 5, 9999, 1, 2, 4]))

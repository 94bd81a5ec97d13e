"""Tables of about one size share their programs, and the padding changes no result."""

import jax
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.learning.networks import init_mlp
from wgnn_jax.tables.denoiser import initial_weights
from wgnn_jax.tables.padding import Room


def table(rng, rows, numbers):
    x = rng.normal(size=(rows, 1)) + 0.5 * rng.normal(size=(rows, numbers))
    whole = pd.DataFrame(x).add_prefix("x").assign(side=np.array(list("abc"))[x[:, :3].argmax(1)])
    holed = whole.mask(rng.random(whole.shape) < 0.2)
    holed.iloc[: rows // 4, :2] = np.nan  # Holes in a pattern.
    return holed


def fitted(holed):
    return wg.GINNImputer(hidden=16, max_steps=50).fit(holed)


def test_a_table_of_another_shape_compiles_nothing(rng, compilations):
    jax.clear_caches()
    fitted(first := table(rng, 300, 3)).transform(first)
    assert len(compilations) == 4
    fitted(second := table(rng, 1400, 17)).transform(second)
    assert len(compilations) == 4


def test_padding_changes_no_result_and_is_not_kept(rng, monkeypatch):
    holed = table(rng, 200, 3)
    filled = (padded := fitted(holed)).transform(holed)
    monkeypatch.setattr(Room, "of", lambda rows, width, traced=False: Room(rows, width))
    monkeypatch.setattr("wgnn_jax.tables.gaussian.round_up", lambda count, _: count)
    exact = fitted(holed)
    pd.testing.assert_frame_equal(exact.transform(holed), filled, atol=2e-3)
    np.testing.assert_allclose(exact.curve_, padded.curve_, rtol=1e-4)
    assert jax.tree.map(np.shape, exact.params_) == jax.tree.map(np.shape, padded.params_)


def test_the_first_weights_are_like_those_that_flax_draws():
    flax = jax.jit(lambda key: init_mlp(key, np.zeros((1, 40)), (50, 50), 40))(jax.random.key(0))
    ours = initial_weights(20, 50, (0,))
    assert jax.tree.map(np.shape, ours) == jax.tree.map(np.shape, flax)
    for measure in (np.std, np.min, np.max):
        found, wanted = (jax.tree.leaves(jax.tree.map(measure, x)) for x in (ours, flax))
        np.testing.assert_allclose(found, wanted, rtol=0.05)

"""Draws, pooling, and the pure functions. The tables share a shape, to compile once."""

import jax
import numpy as np
import pandas as pd
import pytest

import wgnn_jax as wg
from wgnn_jax.tables.gaussian import LowRankGaussian, condition, fit_gaussian
from wgnn_jax.tables.held_cells import choose_held

ROWS = 400
KEY = jax.random.key(0)


def fitted(x, seed=0):
    return wg.GINNImputer(random_state=seed, hidden=16, max_steps=50).fit(x)


def related(rng, noise):
    return rng.normal(size=(ROWS, 1)) + noise * rng.normal(size=(ROWS, 4))


def test_pooled_intervals_cover_the_slopes_with_holes_in_every_column():
    covered, slopes = [], np.array([1, -0.5, 0.3])
    for seed in range(12):
        x = related(rng := np.random.default_rng(seed), 1)
        x[:, 3] = x[:, :3] @ slopes + rng.normal(size=ROWS)
        x[rng.random(x.shape) < 0.3] = np.nan
        estimates, variances = [], []
        for table in fitted(x, seed).sample(x, 5):
            table = table - table.mean(axis=0)
            found, squares = np.linalg.lstsq(table[:, :3], table[:, 3])[:2]
            estimates.append(found)
            variances.append(np.diag(np.linalg.inv(table[:, :3].T @ table[:, :3])) * squares / ROWS)
        pooled = wg.pool(estimates, variances, df=ROWS - 4)
        assert (pooled["high"] - pooled["low"] < 1).all()
        covered += list((pooled["low"] < slopes) & (slopes < pooled["high"]))
    assert np.mean(covered) > 0.85


def test_a_skipped_block_is_drawn_together_and_judged_as_a_block(rng):
    truth = related(rng, 0.3)
    truth[:, 3] = rng.normal(size=ROWS)
    x = truth.copy()
    x[:150, :3] = np.nan
    model = fitted(x)
    real = np.sqrt(np.mean((model.transform(x) - truth)[:150, :3] ** 2))
    assert model.summary_["error"][:3].mean() == pytest.approx(real, rel=0.25)
    drawn = np.vstack([table[:150] for table in model.sample(x, 4)])
    assert drawn[:, 0].std() == pytest.approx(1.04, abs=0.15)
    assert np.corrcoef(drawn.T)[0, 1] > 0.85


def test_draws_keep_a_spike_and_the_steps_of_a_scale(rng):
    x = related(rng, 0.5)
    x[:, 0], x[:, 1] = np.maximum(x[:, 0], 0), np.round(x[:, 1]) / 2 + 0.1
    x[:120, :2] = np.nan
    drawn = np.vstack([table[:120] for table in fitted(x).sample(x, 4)])
    assert np.mean(drawn[:, 0] < 1e-4) == pytest.approx(0.5, abs=0.15)
    assert np.mean(np.abs((drawn[:, 1] + 0.15) % 0.5 - 0.25) < 1e-4) > 0.9


def test_held_cells_fall_as_the_holes_do(rng):
    values, waves = np.zeros((ROWS, 4)), np.arange(4)
    dropout = np.where(waves >= rng.geometric(0.2, (ROWS, 1)), np.nan, values)
    hidden = choose_held(dropout, rng)[:, 1:] | np.isnan(dropout[:, 1:])
    assert (np.diff(hidden.astype(int), axis=1) >= 0).all()
    runs = np.where(np.repeat(rng.random((ROWS // 8, 4)) < 0.2, 8, axis=0), np.nan, values)
    held = choose_held(runs, rng, np.arange(ROWS))
    assert np.sum(held[1:] & held[:-1]) / held.sum() > 0.7


def test_rubins_rules_with_barnard_and_rubins_degrees_of_freedom():
    estimates = [pd.Series({"a": x, "b": 5.0}) for x in (1.0, 1.2, 1.4)]
    pooled = wg.pool(estimates, [pd.Series({"b": 1.0, "a": 0.04})] * 3, df=10)
    # The total variance is 0.04 + 4/3 × 0.04, of which the holes cause 4/7.
    df = 1 / ((4 / 7) ** 2 / 2 + 1 / (11 / 13 * 10 * 3 / 7))
    assert pooled.loc["a", "estimate":"df"].tolist() == pytest.approx([1.2, (0.28 / 3) ** 0.5, df])
    assert pooled.loc["b", "estimate":"df"].tolist() == pytest.approx([5, 1, 110 / 13])
    assert wg.pool([5, 5], [1, 1])["high"].item() == pytest.approx(6.96, abs=1e-3)
    for bad in ([[1], [1]], [[1, 2], [1]], [[1, 2], [1, -1]], [[1, np.nan], [1, 1]]):
        with pytest.raises(ValueError, match="estimates and variances must"):
            wg.pool(*bad)


def test_fit_and_predict_run_under_one_jit(rng):
    truth = related(rng, 0.3).astype(np.float32)
    x = np.where(rng.random(truth.shape) < 0.2, np.nan, truth)
    settings = wg.tables.Settings(hidden=16, max_steps=50)
    params = wg.tables.fit(KEY, x, settings)
    filled = jax.jit(lambda x: wg.tables.predict(wg.tables.fit(KEY, x, settings), x))(x)
    np.testing.assert_allclose(filled, wg.tables.predict(params, x), atol=0.02)
    assert np.sqrt(np.mean((filled - truth)[np.isnan(x)] ** 2)) < 0.45


def test_a_wide_table_gets_a_low_rank_gaussian(rng):
    signal = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 200)) / 2
    holes = rng.random(signal.shape) < 0.2
    x = np.where(holes, np.nan, signal + 0.2 * rng.normal(size=signal.shape)).astype(np.float32)
    model = fit_gaussian((0,), x)
    assert isinstance(model, LowRankGaussian)
    assert np.std((condition(model, x, holes.astype(np.float32)) - signal)[holes]) < 0.15

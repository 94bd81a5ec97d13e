"""`fill_attributes`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import wgnn_jax as wg

N = 400
RING = wg.make_graph(np.arange(N), (np.arange(N) + 1) % N, N)
WAVES = np.sin(np.outer(np.arange(N), [1, 2, 3, 4]) * 2 * np.pi / N)


def error(x, truth, graph=RING):
    """As a share of the column mean's."""
    filled, holes = wg.fill_attributes(graph, x), np.isnan(x)
    assert filled.dtype == x.dtype
    assert filled[~holes].tobytes() == x[~holes].tobytes()
    return np.std((filled - truth)[holes]) / np.std((np.nanmean(x, axis=0) - truth)[holes])


@pytest.mark.parametrize("kind", ["partial", "entire"])
def test_a_smooth_signal_is_restored_from_neighbours(kind):
    assert error(wg.hide_attributes(WAVES + 1e6, 0.5, kind), WAVES + 1e6) < 0.1


def test_related_columns_are_restored_from_each_other(rng):
    x = rng.normal(size=(N, 1)) * [1, -200, 3, 40] + rng.normal(0, 0.01, size=(N, 4))
    assert error(wg.hide_attributes(x, 0.2), x) < 0.5


def test_a_column_is_restored_from_another_column_of_the_neighbours(rng):
    x = rng.normal(size=(N, 4))
    x[:, 0] = np.roll(x[:, 1], 1) + np.roll(x[:, 1], -1)
    holed = x.copy()
    holed[rng.random(N) < 0.3, 0] = np.nan
    assert error(holed, x) < 0.1


def test_noise_gets_the_column_mean(rng):
    x = rng.normal(size=(N, 4)).astype(np.float32)
    assert error(wg.hide_attributes(x, 0.5), x) < 1.005


def test_sparse_input_and_chosen_columns():
    x = wg.hide_attributes(np.maximum(WAVES, 0), 0.3)
    dense = wg.fill_attributes(RING, x)
    np.testing.assert_allclose(
        wg.fill_attributes(RING, scipy.sparse.csr_array(x)), dense, atol=1e-3
    )
    np.testing.assert_allclose(
        wg.fill_attributes(RING, x, columns=[3, 1]), dense[:, [3, 1]], atol=0.1
    )
    with pytest.raises(ValueError, match="positions among the 4"):
        wg.fill_attributes(RING, x, columns=[9])


def test_a_graph_too_large_for_one_block_or_for_all_its_rows_factors_loses_little(rng, monkeypatch):
    x = rng.normal(size=(N, 3)) @ rng.normal(size=(3, 40)) + rng.normal(0, 0.3, size=(N, 40))
    holed = wg.hide_attributes(x, 0.3)
    whole = error(holed, x)
    for name, value in {"_BLOCK_CELLS": 1, "_NODES_A_COLUMN": 1, "_FITTED_NODES": 300}.items():
        monkeypatch.setattr(f"wgnn_jax.nodes.filling.blocks.{name}", value)
    assert error(holed, x) < 1.1 * whole < 0.5


def test_a_table_keeps_its_types():
    table = pd.DataFrame(
        {
            "count": pd.array(np.round(50 * WAVES[:, 0]), "Int64"),
            "side": pd.Categorical(np.where(WAVES[:, 1] > 0, "up", "down")),
            "name": [f"n{i}" for i in range(N)],
        }
    )
    holed = wg.hide_attributes(table, 0.3)
    filled = wg.fill_attributes(RING, holed)
    assert filled.dtypes.equals(holed.dtypes)
    assert filled["name"].equals(holed["name"])
    assert (filled["side"] == table["side"]).mean() > 0.98
    assert (filled["count"] - table["count"]).abs().mean(skipna=False) < 0.5


def test_a_tiny_graph_takes_after_its_neighbours():
    graph = wg.make_graph([0, 1, 3, 4], [1, 2, 4, 5], 6)
    x = np.array([[1, np.nan, 1, 9, np.nan, 9], [np.nan] * 6, [2] * 5 + [np.nan]]).T
    filled = wg.fill_attributes(graph, x)
    assert filled[1, 0] < 5 < filled[4, 0]
    assert filled[:, 1:].tolist() == [[0, 2]] * 6
    assert wg.fill_attributes(wg.make_graph([], [], 1), [[1.0, np.nan]]).tolist() == [[1, 0]]

import numpy as np
import pytest
import scipy.sparse
from reference import l1

import wgnn_jax as wg
from wgnn_jax.graph.sources import MOST_SOURCES, harmonic_sources, nearest_sources

BINS = 16
POINTS, COST = np.linspace(0, 1, BINS), wg.line_cost(BINS)


def peaks(centres, width=0.06):
    rows = np.exp(-(((POINTS - np.asarray(centres)[:, None]) / width) ** 2) / 2)
    return rows / rows.sum(axis=1, keepdims=True)


def path(count, **options):
    return wg.make_graph(np.arange(count - 1), np.arange(1, count), **options)


def test_fills_move_mass_where_a_mixture_would_split_it(rng):
    truth = peaks(0.5 + 0.35 * np.sin(np.arange(60) * 0.5))
    hidden = np.arange(60) % 3 == 1
    given = np.where(hidden[:, None], np.nan, 7 * truth)
    filled = wg.fill_histograms(path(60), given, COST)
    np.testing.assert_array_equal(filled[~hidden], given[~hidden])
    assert np.isnan(given[hidden]).all()
    np.testing.assert_allclose(filled[hidden].sum(axis=1), 1, atol=1e-5)
    mixture = (truth[0::3] + truth[2::3]) / 2
    assert l1(filled[hidden], truth[hidden]) < 0.5 * l1(mixture, truth[hidden])


def test_nodes_many_hops_away_lie_between_their_sources():
    given = np.full((9, BINS), np.nan, np.float32)
    given[[0, 8]] = peaks([0.2, 0.8])
    filled = wg.fill_histograms(path(9), given, COST)
    assert filled.dtype == np.float32
    np.testing.assert_allclose(filled @ POINTS, np.linspace(0.2, 0.8, 9), atol=0.02)


def test_edges_count_by_direction_and_weight_and_unreached_nodes_get_the_typical_row():
    given = np.full((6, BINS), np.nan)
    given[:2], given[5] = peaks([0.2, 0.8]), 0
    graph = wg.make_graph([0, 1, 3, 5], [2, 2, 0, 2], 6, weights=[3, 1, 1, 9], directed=True)
    filled = wg.fill_histograms(graph, given, COST)
    np.testing.assert_allclose(filled[2:5] @ POINTS, [0.35, 0.5, 0.5], atol=0.02)
    assert not filled[5].any()


def test_a_hub_keeps_a_bounded_number_of_sources(rng):
    star = scipy.sparse.csr_array(
        (np.ones(400), (np.zeros(400, int), np.arange(1, 401))), (401, 401)
    )
    star, known = star + star.T, np.arange(401) % 2 == 1
    sources = harmonic_sources(star, known, nearest_sources(star, known, rng), rng)
    assert np.diff(sources.indptr).max() == MOST_SOURCES
    assert known[sources.indices].all()
    np.testing.assert_allclose(sources.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("rows", "cost", "message"),
    [
        ([[1, np.nan], [1, 1]], np.eye(2), "Row 0 of histograms is only partly NaN"),
        ([[np.nan, np.nan], [0, 0]], np.eye(2), "none to fill from"),
        ([[np.nan, np.nan], [1, -1]], np.eye(2), r"histograms\[1, 1\] is negative"),
        ([[np.nan, np.nan], [1, 1]], np.ones((2, 3)), "must be square"),
        ([[1, 1]] * 3, np.eye(2), "has 2 nodes"),
    ],
)
def test_bad_input_is_named(rows, cost, message):
    with pytest.raises(ValueError, match=message):
        wg.fill_histograms(path(2), rows, cost)

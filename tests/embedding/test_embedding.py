"""Algorithm 2's stages, and their composition."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental import sparse
from jax.test_util import check_grads
from reference import algorithm_2, gram_schmidt, random_graph, signed_svd
from scipy.special import log_softmax

import wgnn_jax as wg

KEY = jax.random.key(0)
QUICK = {"preset": "paper", "rank": 5, "layers": 2, "hops": 2}


def relative_error(found, wanted):
    return np.linalg.norm(np.asarray(found) - wanted) / np.linalg.norm(wanted)


@pytest.fixture
def small(rng):
    """Attributes in a unit at which the paper's kernel is far from the identity."""
    return random_graph(rng, 30, 45), wg.hide_attributes(0.1 * rng.random((30, 12)), 0.3)


@pytest.mark.parametrize("unit", [1, 30])
def test_embedding_equals_algorithm_2(small, unit):
    graph, x = small[0], unit * small[1]
    wanted = algorithm_2(graph, x, rank=5, layers=2, hops=2)
    assert relative_error(wg.embed(graph, x, **QUICK).dense(), wanted) < 1e-4
    with jax.enable_x64(True):
        assert relative_error(wg.embed(graph, x, **QUICK).dense(), wanted) < 1e-10


def test_the_stages_compose_under_jit_with_a_traced_graph(small, float64):
    @jax.jit
    def embed(graph, x):
        u, s, vt = wg.truncated_svd(jnp.nan_to_num(x), 5, KEY)
        return wg.pull_back(wg.wasserstein_layers(graph, u, wg.spectral_cost(s), 2, 2), s, vt)

    assert relative_error(embed(*small).dense(), wg.embed(*small, **QUICK).dense()) < 1e-9


def test_more_layers_and_hops_compile_nothing(small, compilations):
    wg.embed(*small, preset="paper", rank=4, layers=1, hops=1)
    assert compilations
    compilations.clear()
    wg.embed(*small, preset="paper", rank=4, layers=3, hops=4, epsilon=0.02)
    assert compilations == []


def test_order_of_nodes_does_not_matter(small, rng, float64):
    (graph, x), new = small, rng.permutation(30)
    renamed = wg.make_graph(new[graph.senders], new[graph.receivers], 30)
    after = wg.embed(renamed, x[np.argsort(new)], **QUICK).dense()
    assert relative_error(after[new], wg.embed(graph, x, **QUICK).dense()) < 1e-9


@pytest.mark.parametrize("fill", ["zero", "mean"])
@pytest.mark.parametrize("kind", ["partial", "entire"])
def test_every_way_to_say_missing_gives_one_embedding(small, rng, kind, fill):
    complete = 0.1 * rng.random((30, 12)) * (rng.random((30, 12)) < 0.6)
    x = wg.hide_attributes(complete, 0.3, kind)
    known = ~np.isnan(x)
    junk, observed = np.where(known, x, np.inf), known if kind == "partial" else known.any(axis=1)
    filled = np.where(known, x, np.nanmean(x, axis=0) if fill == "mean" else 0)
    wanted = wg.embed(small[0], filled, **QUICK).dense()
    for given, marks in [
        (x, None),
        (junk, observed),
        (scipy.sparse.csr_matrix(x), None),
        (scipy.sparse.coo_array(junk), observed),
        (sparse.BCOO.fromdense(junk), observed),
        (pd.DataFrame(x).convert_dtypes(), None),
        (pd.DataFrame(junk), observed),
        (np.where(known, x.astype(object), None).tolist(), None),
    ]:
        found = wg.embed(small[0], given, observed=marks, fill=fill, **QUICK)
        assert relative_error(found.dense(), wanted) < 1e-3


def test_text_columns_become_indicators(small, rng):
    graph, x = small
    colour = rng.choice(["red", "None", None], 30)
    indicators = np.where(pd.isna(colour)[:, None], np.nan, colour[:, None] == ["None", "red"])
    found = wg.embed(graph, pd.DataFrame(x).assign(colour=colour), **QUICK).dense()
    assert (
        relative_error(found, wg.embed(graph, np.hstack([x, indicators]), **QUICK).dense()) < 1e-6
    )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, sparse.BCOO.fromdense])
@pytest.mark.parametrize("shape", [(40, 9), (9, 40), (400, 300), (300, 400)])
def test_truncated_svd(rng, shape, form):
    x = rng.random(shape) * (rng.random(shape) < 0.3) / (1 + np.arange(shape[1])) ** 0.3
    for found, wanted in zip(wg.truncated_svd(form(x), 6, KEY), signed_svd(x, 6), strict=True):
        assert relative_error(found, wanted) < 2e-4


def test_truncated_svd_never_makes_a_sparse_matrix_dense(rng):
    x = sparse.BCOO((np.ones(50), rng.integers(20_000, size=(50, 2))), shape=(20_000, 20_000))
    compiled = jax.jit(lambda x: wg.truncated_svd(x, 4, KEY)).lower(x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20_000**2 * 4 / 10


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
@pytest.mark.parametrize("shape", [(20, 8), (400, 300)])
def test_factors_past_the_true_rank_are_zero(rng, shape, unit):
    x = unit * rng.random((shape[0], 3)) @ rng.random((3, shape[1]))
    u, s, vt = wg.truncated_svd(x, 50, KEY)
    assert np.count_nonzero(s) == 3
    assert len(s) == min(50, *shape)
    assert not u[:, 3:].any()
    assert relative_error(wg.pull_back(u, s / unit, vt).dense(), x / unit) < 1e-5


def test_orthogonalize_copes_with_the_logs_of_flat_histograms(rng):
    logs = log_softmax(rng.normal(size=(5000, 16)) / 500, axis=1).astype(np.float32)
    assert np.linalg.cond(logs) > 4000
    q = np.asarray(wg.orthogonalize(logs), float)
    np.testing.assert_allclose(q.T @ q, np.eye(16), atol=1e-5)
    assert relative_error(q, gram_schmidt(logs.astype(float))) < 1e-3


@pytest.mark.parametrize("rows", [3, 20])
def test_dependent_columns_become_zero_and_leave_the_others_alone(rng, rows):
    a, b, c = rng.normal(size=(3, rows))
    u = np.column_stack([a, 2 * a, b, 0 * a, a - b, c])
    q = wg.orthogonalize(u)
    assert not q[:, np.array([1, 3, 4])].any()
    assert relative_error(q[:, np.array([0, 2, 5])], gram_schmidt(u[:, [0, 2, 5]])) < 1e-5
    gradient = jax.grad(lambda u: jnp.sum(wg.orthogonalize(u) ** 3))
    np.testing.assert_allclose(
        gradient(u)[:, np.array([0, 2, 5])], gradient(u[:, [0, 2, 5]]), atol=1e-4
    )


@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (270, 260)])
def test_the_stages_differentiate(rng, float64, shape):
    def stages(x):
        u, s, vt = wg.truncated_svd(x, 3, KEY)
        return wg.pull_back(wg.orthogonalize(jnp.log(wg.to_histograms(u))), s, vt).dense()

    x = rng.normal(size=shape) / (1 + np.arange(shape[1])) ** 0.5
    check_grads(stages, (x,), order=1, eps=1e-7, atol=1e-4, rtol=1e-4)


def test_the_whole_embedding_differentiates(small, float64):
    @jax.jit
    def embed(x):
        u, s, vt = wg.truncated_svd(x, 4, KEY)
        u = wg.wasserstein_layers(small[0], u, wg.spectral_cost(s), 2, 2, max_iterations=5)
        return wg.pull_back(u, s, vt).dense()

    check_grads(embed, (np.nan_to_num(small[1]),), 1, ["rev"], eps=1e-7, atol=1e-4, rtol=1e-4)


def test_svd_gradient_is_finite_at_equal_and_zero_singular_values():
    def loss(x):
        return wg.pull_back(*wg.truncated_svd(x, 4, KEY)).dense().sum()

    assert np.isfinite(jax.grad(loss)(np.diag([2.0, 2, 1, 0, 0]))).all()

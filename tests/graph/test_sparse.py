"""Sparse products in runs, against SciPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental.sparse import BCOO

import wgnn_jax as wg
from wgnn_jax.graph.means import diffusion, neighbor_means
from wgnn_jax.graph.sparse import SparseMatrix, multiply


def uneven(rng, rows, columns, density):
    """Some rows are empty, and some long."""
    chances = density * 3 * rng.random((rows, 1)) ** 2 * (rng.random((rows, 1)) < 0.8)
    return rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < chances)


@given(st.integers(0, 99), st.sampled_from([0, 0.02, 0.1, 0.3, 2]), st.sampled_from([1, 3, 8]))
def test_products_equal_dense_ones(seed, density, width):
    rng = np.random.default_rng(seed)
    dense, gone = uneven(rng, 30, 50, density), rng.random(30) < 0.3
    matrix = SparseMatrix.of(scipy.sparse.coo_array(dense))
    cut = jax.device_get(matrix).without(gone)
    for ours, theirs in ((matrix, dense), (cut.T, dense.T * ~gone)):
        x = rng.normal(size=(theirs.shape[1], width))
        np.testing.assert_allclose(multiply(ours, x), theirs @ x, atol=1e-4)
    np.testing.assert_allclose(cut.to_scipy().toarray(), dense * ~gone[:, None], atol=1e-6)


@pytest.mark.parametrize(("density", "length"), [(0.005, 1), (0.02, 4), (0.06, 8), (0.3, 16)])
def test_every_length_of_run_over_several_tiles(rng, density, length):
    dense, x = uneven(rng, 9000, 200, density), rng.normal(size=(200, 5))
    matrix = SparseMatrix.of(scipy.sparse.csr_array(dense))
    assert matrix.values.shape[0] > 4096
    assert matrix.values.shape[1] == length
    np.testing.assert_allclose(multiply(matrix, x), dense @ x, atol=1e-4)


def test_padding_in_a_jax_matrix_is_left_out(rng):
    dense = uneven(rng, 6, 5, 0.3)
    spare = BCOO.fromdense(jnp.asarray(dense), nse=40)
    spare = BCOO((jnp.where(spare.data == 0, jnp.nan, spare.data), spare.indices), shape=(6, 5))
    np.testing.assert_allclose(multiply(SparseMatrix.of(spare).T, np.eye(6)), dense.T, atol=1e-6)


def test_the_layout_depends_on_the_shapes_alone():
    node = np.arange(600)
    ring, stars = (wg.make_graph(node, to, directed=True) for to in ((node + 1) % 600, node // 20))
    first, second = (jax.tree.map(np.shape, diffusion(graph, 600)) for graph in (ring, stars))
    assert first == second


def test_traced_means_and_their_gradients_with_hubs(rng):
    ends = rng.integers(3000, size=30_000), (3000 * rng.random(30_000) ** 9).astype(int)
    graph, matrix = wg.make_graph(*ends, 3000, directed=True), np.eye(3000)
    x, bar = rng.normal(size=(2, 3000, 3)).astype(np.float32)
    matrix[ends[::-1]] = 1
    matrix /= matrix.sum(axis=1, keepdims=True)

    @jax.jit
    def both(graph, x):
        means, pull = jax.vjp(lambda x: neighbor_means(graph, x), x)
        return means, *pull(bar)

    for found, wanted in zip(both(graph, x), (matrix @ x, matrix.T @ bar), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_nan_reaches_only_the_neighbours():
    graph, x = wg.make_graph([0, 2, 3, 2], [1, 3, 4, 4]), np.ones((5, 1), np.float32)
    x[0] = np.nan
    assert np.isnan(neighbor_means(graph, x))[:, 0].tolist() == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.ones((0, 5)), "rows and columns"), ([[1, np.nan], [0, 2]], "stored entries is NaN")],
)
def test_the_svd_refuses_an_empty_or_holed_sparse_matrix(x, message):
    with pytest.raises(ValueError, match=message):
        wg.truncated_svd(scipy.sparse.csr_array(np.array(x)), 2, jax.random.key(0))

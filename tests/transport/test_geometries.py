"""Costs given as OTT geometries: grids, and kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from ott.geometry import costs
from ott.geometry.geometry import Geometry
from ott.geometry.graph import Graph
from ott.geometry.grid import Grid
from ott.geometry.pointcloud import PointCloud
from reference import algorithm_1, equations, l1, random_histograms

import wgnn_jax as wg

IDS, WEIGHTS = np.zeros(3, int), np.array([0.2, 0.3, 0.5])


def solve(histograms, cost, epsilon=None, **options):
    return wg.segment_barycenters(histograms, IDS, 1, cost, epsilon, WEIGHTS, **options).histograms[
        0
    ]


def dense_cost(axes, powers=(2, 2, 2)):
    cells = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    return (np.abs(cells[:, None] - cells) ** np.array(powers[: len(axes)])).sum(axis=2)


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("sides", [(3, 5), (20, 3), (2, 3, 4), (7,)], ids=str)
def test_a_grid_of_any_shape_equals_its_matrix(rng, sides, debiased):
    cost = dense_cost([np.linspace(0, 1, side) for side in sides])
    histograms = random_histograms(rng, 3, len(cost), "gaps")
    options = {"max_iterations": 8, "tolerance": 0, "debiased": debiased}
    for epsilon in (0.05, 0.004, 0.0005):
        found = solve(histograms, Grid(grid_size=sides, epsilon=epsilon), **options)
        assert l1(found, algorithm_1(histograms, cost, epsilon, WEIGHTS, 8, debiased)) < 2e-4


def test_a_grid_keeps_its_points_its_costs_and_its_epsilon(rng):
    axes = [np.array([0, 0.1, 0.5]), np.array([0, 0.3, 0.4, 0.9])]
    cells = Grid(x=list(map(jnp.asarray, axes)), cost_fns=[costs.PNormP(1), costs.SqEuclidean()])
    histograms, cost = random_histograms(rng, 3, 12), dense_cost(axes, (1, 2))
    assert l1(solve(histograms, cells, 0.05), solve(histograms, cost, 0.05)) < 1e-4
    assert l1(solve(histograms, cells), solve(histograms, cost, cells.epsilon)) < 1e-4


def test_images_equal_pots_convolutional_barycenter():
    y, x = np.mgrid[0:1:28j, 0:1:36j]
    shapes = [np.hypot(x - 0.2, y - 0.2) < 0.15, (x > 0.7) & (y < 0.5), abs(y - 0.85) < 0.1]
    images = np.array(shapes) / np.sum(shapes, axis=(1, 2), keepdims=True)
    # POT's default floor under its products, 1e-30, is too high for shapes so far apart.
    wanted = ot.bregman.convolutional_barycenter2d(
        images, 0.004, WEIGHTS, stopThr=1e-7, stabThr=1e-300
    )
    found = solve(images.reshape(3, -1), Grid(grid_size=(28, 36), epsilon=0.004))
    assert l1(found, wanted.ravel()) < 1e-3


def test_a_grids_gradient_equals_its_matrixs(rng):
    axes, direction = (jnp.linspace(0, 1, 18), jnp.linspace(0, 1, 2)), rng.normal(size=36)
    histograms = jax.nn.softmax(-60 * jnp.abs(axes[0].repeat(2) - jnp.array([[0.1], [0.3], [0.9]])))

    def loss(histograms, epsilon, as_grid):
        cost = Grid(x=axes) if as_grid else dense_cost(axes)
        return solve(histograms, cost, epsilon) @ direction

    gradient = jax.jit(jax.grad(loss, (0, 1)), static_argnums=2)
    found, wanted = (gradient(histograms, 0.005, as_grid) for as_grid in (True, False))
    assert l1((histograms * found[0]).ravel(), (histograms * wanted[0]).ravel()) < 1e-3
    np.testing.assert_allclose(found[1], wanted[1], rtol=1e-2)


def test_a_grid_is_never_made_into_a_matrix():
    def loss(images):
        out = wg.segment_barycenters(images, IDS, 1, Grid(grid_size=(200, 300)), full_output=True)
        return out.histograms[0, 0] + out.objective[0]

    jaxpr = jax.make_jaxpr(jax.grad(loss))(np.ones((3, 60_000), "f")).jaxpr
    assert max(v.aval.size for e in equations(jaxpr) for v in e.outvars) <= 60_000 * 300


@pytest.mark.parametrize("own", [None, 0.3])
def test_a_geometry_given_as_a_kernel_uses_that_kernel(rng, own):
    cost, histograms = np.asarray(wg.line_cost(9), float), random_histograms(rng, 3, 9)
    cost[cost > 0.3] = np.inf
    geometry = Geometry(kernel_matrix=jnp.exp(-cost / 0.05), epsilon=own)
    assert l1(solve(histograms, geometry), algorithm_1(histograms, cost, 0.05, WEIGHTS, 999)) < 1e-4
    doubled = solve(histograms, geometry, 2 * (own or 1))
    assert l1(doubled, algorithm_1(histograms, cost, 0.1, WEIGHTS, 999)) < 1e-4


def test_a_graph_geometry_uses_its_heat_kernel(rng):
    geometry = Graph.from_graph(jnp.eye(6, k=1) + jnp.eye(6, k=-1), t=2.0)
    histograms, cost = random_histograms(rng, 3, 6), -np.log(geometry.kernel_matrix)
    assert l1(solve(histograms, geometry), algorithm_1(histograms, cost, 1, WEIGHTS, 999)) < 1e-4


def test_geometries_are_built_in_full_precision():
    def loss(points):
        return solve(np.ones((3, 5)), PointCloud(points))[0]

    jaxpr = jax.make_jaxpr(jax.grad(loss))(np.ones((5, 2), "f")).jaxpr
    found = {e.params["precision"] for e in equations(jaxpr) if e.primitive.name == "dot_general"}
    assert found == {(jax.lax.Precision.HIGHEST,) * 2}


def test_distances_on_a_grid_that_is_not_square(rng):
    histograms, axes = random_histograms(rng, 2, 6), [np.linspace(0, 1, 2), np.linspace(0, 1, 3)]
    found, wanted = (
        wg.wasserstein_distances(histograms, [0], [1], cost, 0.1).distances
        for cost in (Grid(grid_size=(2, 3)), dense_cost(axes))
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-4)

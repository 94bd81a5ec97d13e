"""Guesses at a node's missing attributes, from its neighbours and from its other attributes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import nnls

from wgnn_jax.arrays import matmul
from wgnn_jax.graph.means import Diffusion, propagate, running_sums

# How much each guess counts where hidden cells can't tell; see `guesses` for their order.
_PRIOR = np.array([0.25, 0.0, 0.25, 0.0, 0.25, 0.0, 0.0, 0.0])
GUESSES, GROUPS, _ENOUGH_CELLS = len(_PRIOR), 8, 50


class Factors(NamedTuple):
    scores: Array  # [nodes, k]: the centred attributes, with zero in the holes, on the factors
    nearby: Array  # [nodes, k]: the neighbourhood's mean of those, once filled
    s: Array


@jax.jit
def with_nearby(walk: Diffusion, scores: Array, share: Array, s: Array) -> Factors:
    """`share` is `[nodes, 1]`: of each node's cells that are holes."""
    return Factors(scores, walk.means @ propagate(walk.means, scores, share), s)


@jax.jit
def guesses(walk: Diffusion, cells: Array, factors: Factors, vt: Array) -> Array:
    """`[guesses, nodes, columns]` for a block of centred columns, with NaN in its holes.

    They are: feature propagation, plain and giving more to nodes of high degree; the shrunken mean
    of the values seen within 1 hop and within 4; two regressions on the node's own factors, and two
    on its neighbourhood's. Only those at holes mean anything: an observed cell informs its own.
    """
    means, low = walk.means, jnp.nan_to_num(jnp.nanmin(cells, axis=0, keepdims=True))
    holes = jnp.isnan(cells).astype(cells.dtype)
    known, width = jnp.nan_to_num(cells), cells.shape[1]
    near = running_sums(means.__matmul__, jnp.hstack([known, 1 - holes]), (1, 4))
    near = near[..., :width] / (near[..., width:] + 0.1)
    # At a hole, s² / (s² + c) gives the regression on the other columns, up to a column's scale.
    power = factors.s**2
    filters = [power / (power + c + 1e-30) for c in (jnp.mean(power) / 4, jnp.mean(power[:4]))]
    sources = factors.scores, factors.nearby
    regressions = [matmul(z * f[None], vt) for z in sources for f in filters]
    by_degree = low + walk.root * propagate(means, (known - low) * (1 - holes) / walk.root, holes)
    return jnp.stack([propagate(means, known, holes), by_degree, *near, *regressions])


@jax.jit
def moments(guessed: Array, truth: Array, weight: Array, probes: Array) -> Array:
    """`[groups, columns, guesses + 1, guesses + 1]`: the guesses' and the truth's products.

    They are summed over the cells of `weight` 1. `probes` is `[groups, nodes]`, padded with
    positions past the last node.
    """
    guessed, truth, weight = (
        x.at[:, probes].get(mode="fill", fill_value=0) for x in (guessed, truth[None], weight[None])
    )
    both = jnp.concatenate([guessed, jnp.nan_to_num(truth)]) * weight
    return jnp.einsum("agnj,bgnj->gjab", both, both, precision="highest")


def blend_weights(normal: np.ndarray, cells: float) -> np.ndarray:
    """`[columns, guesses]` by least squares, from the `moments` of this many hidden `cells`.

    Weights common to all columns come first, then each column's change to them. Each part is kept
    only as far as it helps groups of nodes that it was not fitted to, so that where nothing helps
    the fill is the column's mean.
    """
    # In a column of rare values, only the hidden cells that held one are evidence.
    well_tried = normal[..., -1, -1].sum(axis=0) >= _ENOUGH_CELLS / 4
    normal = normal[..., :-1, :]
    total = normal.sum(axis=0)
    ridge = np.diag(np.diag(total.sum(axis=0)[:, :-1]) / max(cells, 1) + 1e-9)

    def common(equations: np.ndarray) -> np.ndarray:
        pooled = equations.sum(axis=0)
        root = np.linalg.cholesky(pooled[:, :-1] + 3 * ridge + 1e-5 * cells * ridge)
        weights = nnls(root.T, np.linalg.solve(root, pooled[:, -1]))[0]
        return np.broadcast_to(weights, equations.shape[:2])

    def own(equations: np.ndarray) -> np.ndarray:
        return np.linalg.solve(equations[..., :-1] + 10 * ridge, equations[..., -1:])[..., 0]

    def trusted(fit: Callable[[np.ndarray], np.ndarray], parts: np.ndarray) -> np.ndarray:
        whole = parts.sum(axis=0)
        fits = np.stack([fit(whole - part) for part in parts])
        gains = np.einsum("gja,gja->gj", fits, parts[..., -1])
        costs = np.einsum("gja,gjab,gjb->gj", fits, parts[..., :-1], fits) + 1e-30
        if fit is common:
            gains, costs = gains.sum(axis=1, keepdims=True), costs.sum(axis=1, keepdims=True)
        # The best multiple of the fit on those groups, shrunk by its standard error.
        best = gains.sum(axis=0) / costs.sum(axis=0)
        error = np.sqrt(len(parts)) * (gains - best * costs).std(axis=0, ddof=1) / costs.sum(axis=0)
        share = best - (2 if fit is common else 4) ** 2 * error**2 / np.maximum(best, 1e-9)
        return fit(whole) * np.clip(share, 0, 1)[:, None]

    weights, rest = trusted(common, normal), normal.copy()
    rest[..., -1] -= np.einsum("gjab,jb->gja", normal[..., :-1], weights)
    weights = weights + trusted(own, rest) * well_tried[:, None]
    return weights + max(0, 1 - cells / _ENOUGH_CELLS) * (_PRIOR - weights)

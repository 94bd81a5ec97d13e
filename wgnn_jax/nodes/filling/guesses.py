"""Guesses at a node's missing attributes, from its neighbours and from its other attributes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import matmul
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion, propagate, running_sums
from wgnn_jax.nodes.filling.regression import regressed

# How much each guess counts where hidden cells can't tell; see `guesses` for their order.
PRIOR_WEIGHTS = np.array([0.25, 0.0, 0.25, 0.0, 0.25, 0.0, 0.0, 0.0, 0.0])
GUESSES = len(PRIOR_WEIGHTS)


class Factors(NamedTuple):
    scores: Array  # [nodes, k]: the centred attributes, with zero in the holes, on the factors
    nearby: Array  # [nodes, k]: the neighbourhood's mean of those, once filled
    s: Array


@quick_jit()
def with_nearby(walk: Diffusion, scores: Array, share: Array, s: Array) -> Factors:
    """`share` is `[nodes, 1]`: of each node's cells that are holes."""
    return Factors(scores, walk.means @ propagate(walk.means, scores, share), s)


@quick_jit()
def guesses(
    walk: Diffusion, cells: Array, factors: Factors, vt: Array, groups: Array | None
) -> Array:
    """`[guesses, nodes, columns]` for a block of centred columns, with NaN in its holes.

    They are: feature propagation, plain and giving more to nodes of high degree; the shrunken mean
    of the values seen within 1 hop and within 4; two regressions on the node's own factors, and two
    on its neighbourhood's; and given the columns' `groups`, one on all that surrounds the cell.
    Only those at holes mean anything: an observed cell informs its own.
    """
    means, low = walk.means, jnp.nan_to_num(jnp.nanmin(cells, axis=0, keepdims=True))
    holes = jnp.isnan(cells).astype(cells.dtype)
    known, width = jnp.nan_to_num(cells), cells.shape[1]
    near = running_sums(walk.hop, jnp.hstack([known, 1 - holes]), (1, 4))
    near = near[..., :width] / (near[..., width:] + 0.1)
    # At a hole, s² / (s² + c) gives the regression on the other columns, up to a column's scale.
    power = factors.s**2
    filters = [power / (power + c + 1e-30) for c in (jnp.mean(power) / 4, jnp.mean(power[:4]))]
    sources = factors.scores, factors.nearby
    regressions = [matmul(z * f[None], vt) for z in sources for f in filters]
    by_degree = low + walk.root * propagate(means, (known - low) * (1 - holes) / walk.root, holes)
    regressions.append(0 * known if groups is None else regressed(walk, cells, groups))
    return jnp.stack([propagate(means, known, holes), by_degree, *near, *regressions])

"""A guess at each cell of a narrow table, by regression on all that surrounds it."""

import jax
import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import matmul
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nodes import ridge
from wgnn_jax.nodes.neighbours import TwoHops, log_degree
from wgnn_jax.nodes.targets import Targets

# Each column has a regression of its own, with three inputs a column. So they can't be many.
WIDEST = 32
_FITTED_NODES, _PENALTY = 8192, 1.0


def regressed(walk: Diffusion, cells: Array, groups: Array) -> Array:
    """`[nodes, columns]`, from centred `cells` with NaN in the holes.

    The inputs are the degree, every column's means one hop away and two, and how the node's own
    cells differ from the first of those, but for the cells in the column's own group.
    """
    seen, known = (~jnp.isnan(cells)).astype(cells.dtype), jnp.nan_to_num(cells)
    (first, _), (second, _) = TwoHops.of(walk).means(walk, known, seen)
    around, own = jnp.hstack([log_degree(walk), first, second]), (known - first) * seen
    inputs, rows = jnp.hstack([around, own]), slice(None, None, -(-len(cells) // _FITTED_NODES))

    def fit_column(j: Array) -> ridge.Linear:
        allowed = jnp.append(jnp.ones(around.shape[1]), groups != groups[j]).astype(cells.dtype)
        targets = Targets(known[rows, j, None], seen[rows, j, None], numerical=True)
        return ridge.fit(inputs[rows] * allowed[None], targets, (_PENALTY,))

    weights, bias = jax.lax.map(fit_column, jnp.arange(cells.shape[1]))
    return matmul(inputs, weights[..., 0].T) + bias.T

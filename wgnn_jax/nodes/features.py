"""What the default's base models see of a graph, and the fill of its holes along the edges."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import nonzero
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.means import Diffusion, propagate
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.cells import Cells

# The holes of a wide table are described by their projections on this many factors.
_PATTERN_FACTORS = 16


class Features(NamedTuple):
    walk: Diffusion
    own: Array | SparseMatrix  # [nodes, attributes]: scaled and centred, with zero in the holes
    factors: Array  # [nodes, k]: those attributes, projected on the SVD's factors
    pattern: Array  # [nodes, any]: each node's share of holes, then where they are
    depths: Array  # [depths, nodes, k + 1]: the Wasserstein layers' outputs


class Centre(NamedTuple):
    """How the fitted graph's filled factors were weighed and centred."""

    coverage_weight: Array
    mean: Array  # [k + 1]


def hole_pattern(cells: Cells, vt: Array, narrow: bool) -> Array:
    """Each node's share of holes, and then where they are, which can be evidence of its class.

    That is a 0/1 column for each attribute of a `narrow` table, and otherwise their projections.
    """
    width = cells.shape[1]
    places = jnp.eye(width, dtype=vt.dtype) if narrow else vt[:_PATTERN_FACTORS].T
    pattern = cells.holes_times(jnp.hstack([jnp.ones((width, 1), vt.dtype), places]))
    return jnp.hstack([pattern[:, :1] / width, pattern[:, 1:]])


def dense(own: Array | SparseMatrix) -> Array:
    """For a narrow table."""
    return own @ jnp.eye(own.shape[1], dtype=own.dtype) if isinstance(own, SparseMatrix) else own


def fill_factors(
    walk: Diffusion,
    own: Array | SparseMatrix,
    vt: Array,
    pattern: Array,
    narrow: bool,
    along_graph: bool,
    centre: Centre | None,
) -> tuple[Array, Array, Centre]:
    """Each node's own factors; the filled ones, from which the barycenters start; their centre.

    A narrow table is filled cell by cell. A wide one is filled after projection, each node by its
    share of holes, which costs the same whatever the width. The filled factors get one more column,
    the coverage: each node's observed share, filled in the same way. It tells a node near much
    evidence from one near little. A `centre` of None is fitted.
    """
    factors, share = multiply(own, vt.T), pattern[:, :1]
    known, missing = (dense(own), jnp.roll(pattern, -1, axis=1)) if narrow else (factors, share)
    known = jnp.concatenate([known, 1 - share], axis=1) / walk.root
    filled = propagate(walk.means, known, missing) if along_graph else known
    coverage = filled[:, -1:]
    filled = multiply(filled[:, :-1], vt.T) if narrow else filled[:, :-1]
    if centre is None:  # The coverage gets half the length of a typical row.
        sizes = [jnp.mean((x * walk.root) ** 2) for x in (filled, coverage)]
        ratio = sizes[0] * len(vt) * 0.25 / nonzero(sizes[1])
        weight = jnp.sqrt(jnp.where(sizes[0] > 0, ratio, 1))
    else:
        weight = centre.coverage_weight
    start = unit_rows(jnp.concatenate([filled, weight * coverage], axis=1)) / walk.root
    centre = centre or Centre(weight, jnp.sum(start * walk.root**2, 0) / jnp.sum(walk.root**2))
    return factors, start - centre.mean[None], centre

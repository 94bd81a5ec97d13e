"""What the default's base models see of a graph, and the fill of its holes along the edges."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.cells import Cells
from wgnn_jax.nodes.padding import is_real

# The holes of a wide table are described by their projections on this many factors.
_PATTERN_FACTORS = 16


class Features(NamedTuple):
    walk: Diffusion
    own: Array | SparseMatrix  # [nodes, attributes]: scaled and centred, with zero in the holes
    factors: Array  # [nodes, k]: those attributes, projected on the SVD's factors
    pattern: Array  # [nodes, any]: each node's share of holes, then where they are
    depths: Array  # [depths, nodes, k + 1]: the Wasserstein layers' outputs
    nodes: int  # The rows after these are padding. Inside a program it is traced.


class Centre(NamedTuple):
    """How the fitted graph's filled factors were weighed and centred."""

    coverage_weight: Array
    mean: Array  # [k + 1]


def hole_pattern(cells: Cells, vt: Array, width: int, narrow: bool) -> Array:
    """Each node's share of holes, and then where they are, which can be evidence of its class.

    That is a 0/1 column for each attribute of a `narrow` table, and otherwise their projections.
    The columns after the first `width` are padding.
    """
    places = jnp.eye(cells.shape[1], dtype=vt.dtype) if narrow else vt[:_PATTERN_FACTORS].T
    pattern = cells.holes_times(jnp.hstack([is_real(len(places), width).astype(vt.dtype), places]))
    return jnp.hstack([pattern[:, :1] / width, pattern[:, 1:]])


def dense(own: Array | SparseMatrix) -> Array:
    """For a narrow table."""
    return own @ jnp.eye(own.shape[1], dtype=own.dtype) if isinstance(own, SparseMatrix) else own


def project(
    walk: Diffusion, own: Array | SparseMatrix, vt: Array, pattern: Array, narrow: bool
) -> tuple[Array, Array, Array]:
    """Each node's own factors; and what `propagate` takes to fill the holes along the graph.

    A narrow table is filled cell by cell. A wide one is filled after projection, each node by its
    share of holes, which costs the same whatever the width. Both get one more column, the coverage:
    each node's observed share, which once filled says how much evidence is near.
    """
    factors, share = multiply(own, vt.T), pattern[:, :1]
    known, missing = (dense(own), jnp.roll(pattern, -1, axis=1)) if narrow else (factors, share)
    return factors, jnp.concatenate([known, 1 - share], axis=1) / walk.root, missing


def centred(
    walk: Diffusion, filled: Array, vt: Array, nodes: int, narrow: bool, centre: Centre | None
) -> tuple[Array, Centre]:
    """The `filled` factors as the barycenters start from them. A `centre` of None is fitted."""
    coverage = filled[:, -1:]
    filled = multiply(filled[:, :-1], vt.T) if narrow else filled[:, :-1]
    if centre is None:  # The coverage gets half the length of a typical row.
        sizes = [jnp.mean((x * walk.root) ** 2) for x in (filled, coverage)]
        ratio = sizes[0] * len(vt) * 0.25 / nonzero(sizes[1])
        weight = jnp.sqrt(jnp.where(sizes[0] > 0, ratio, 1))
    else:
        weight = centre.coverage_weight
    start = unit_rows(jnp.concatenate([filled, weight * coverage], axis=1)) / walk.root
    real = is_real(len(start), nodes)
    volumes = jnp.where(real, walk.root**2, 0)
    centre = centre or Centre(weight, matmul(volumes[:, 0], start) / volumes.sum())
    return jnp.where(real, start - centre.mean[None], 0), centre

"""What the default's base models see of a graph, and the fill of its holes along the edges."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.means import Diffusion, propagate
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.nodes.attributes import Attributes

# The holes of a wide table are described by their projections on this many factors.
_PATTERN_FACTORS = 16


class Features(NamedTuple):
    walk: Diffusion
    own: Array | SparseMatrix  # [nodes, attributes]: scaled and centred, with zero in the holes
    factors: Array  # [nodes, k]: those attributes, projected on the SVD's factors
    pattern: Array  # [nodes, any]: each node's share of holes, then where they are
    depths: Array  # [depths, nodes, k + 1]: the Wasserstein layers' outputs


class Holes(NamedTuple):
    share: np.ndarray  # [nodes, 1]: of each node's cells
    cells: np.ndarray | None  # [nodes, attributes] booleans, for a table no wider than the rank


class Centre(NamedTuple):
    """How the fitted graph's filled factors were weighed and centred."""

    coverage_weight: Array
    mean: Array  # [k + 1]


def find_holes(attributes: Attributes, rank: int, dtype: DTypeLike) -> Holes:
    columns = attributes.values.shape[1]
    cells = np.isnan(attributes.dense_columns(slice(None))) if columns <= rank else None
    return Holes((attributes.row_holes / columns).astype(dtype)[:, None], cells)


def hole_pattern(attributes: Attributes, holes: Holes, vt: np.ndarray) -> Array:
    """Where the holes are, which can be evidence of a node's class."""
    places = holes.cells
    if places is None:
        places = attributes.holes.astype(vt.dtype) @ vt[:_PATTERN_FACTORS].T
        places[attributes.blank] = vt[:_PATTERN_FACTORS].sum(axis=1)
    return jax.device_put(np.hstack([holes.share, places], dtype=vt.dtype))


@jax.jit(static_argnames="along_graph")
def fill_factors(
    walk: Diffusion,
    own: Array | SparseMatrix,
    vt: Array,
    holes: Holes,
    along_graph: bool,
    centre: Centre | None,
) -> tuple[Array, Array, Centre]:
    """Each node's own factors; the filled ones, from which the barycenters start; their centre.

    A narrow table is filled cell by cell. A wide one is filled after projection, each node by its
    share of holes, which costs the same whatever the width. The filled factors get one more column,
    the coverage: each node's observed share, filled in the same way. It tells a node near much
    evidence from one near little. A `centre` of None is fitted.
    """
    factors, share = multiply(own, vt.T), holes.share
    if holes.cells is None:
        known, missing = factors, jnp.asarray(share)
    else:
        known = multiply(own, jnp.eye(own.shape[1], dtype=vt.dtype))
        missing = jnp.concatenate([holes.cells.astype(vt.dtype), share], axis=1)
    known = jnp.concatenate([known, 1 - share], axis=1) / walk.root
    filled = propagate(walk.means, known, missing) if along_graph else known
    coverage = filled[:, -1:]
    filled = filled[:, :-1] if holes.cells is None else multiply(filled[:, :-1], vt.T)
    if centre is None:  # The coverage gets half the length of a typical row.
        sizes = [jnp.mean((x * walk.root) ** 2) for x in (filled, coverage)]
        weight = jnp.sqrt(jnp.where(sizes[0] > 0, sizes[0] * len(vt) * 0.25 / sizes[1], 1))
    else:
        weight = centre.coverage_weight
    start = unit_rows(jnp.concatenate([filled, weight * coverage], axis=1)) / walk.root
    centre = centre or Centre(weight, jnp.sum(start * walk.root**2, 0) / jnp.sum(walk.root**2))
    return factors, start - centre.mean[None], centre

"""Steps 1 to 3 of the default: from attributes with holes to the Wasserstein layers' outputs."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import is_traced
from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost
from wgnn_jax.embedding.layers import barycenter_hop
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.embedding.svd import right_factors, subspace_width
from wgnn_jax.graph.boundary import join_rows
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion, propagate
from wgnn_jax.graph.shards import whole
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.learning.progress import Report
from wgnn_jax.nodes.context import ContextScale
from wgnn_jax.nodes.features import Centre, Features, centred, hole_pattern, project
from wgnn_jax.nodes.padding import Padded, resized
from wgnn_jax.nodes.scaling import ColumnScaler

if TYPE_CHECKING:
    from wgnn_jax.nodes.auto import Settings

# The factors only have to span the signal, so they need not converge.
_SVD_ITERATIONS = 3


class Embedder(NamedTuple):
    """What steps 1 to 4 learn, with which they treat a new graph as they did the fitted one."""

    scaler: ColumnScaler
    s: Array  # [k]
    vt: Array  # [k, attributes]
    centre: Centre | None = None  # None only while it is being fitted
    context: ContextScale | None = None  # None if the labels are few

    def with_width(self, width: int) -> "Embedder":
        """For the same table with columns of padding, or without them."""
        median, spread, mean = self.scaler
        scaler = resized(median, width), resized(spread, width, fill=1), resized(mean, width)
        return self._replace(scaler=ColumnScaler._make(scaler), vt=resized(self.vt, width, 1))


def count_factors(settings: "Settings", given: Padded) -> int:
    return min(settings.rank, given.nodes, given.width)


def is_narrow(settings: "Settings", given: Padded) -> bool:
    """Whether the factors lose nothing, so that the columns can be treated one by one."""
    return given.width <= settings.rank


def fit_embedder(
    settings: "Settings",
    key: Array,
    given: Padded,
    walk: Diffusion,
    edge_weights: ArrayLike | None,
    report: Report,
) -> tuple[Embedder, Features]:
    # 1. Scale and centre the columns, with zero in the holes.
    report("Factorising", 0, 1)
    scaler = _fit_scaler(given.cells)
    own = _scale(scaler, given.cells)

    # 2. Factorise...
    rank = count_factors(settings, given)
    iterations = _SVD_ITERATIONS if given.width > 2 * subspace_width(rank) else 0
    factorise = _factorise_sparse if isinstance(own, SparseMatrix) else _factorise
    embedder = whole(Embedder(scaler, *factorise(own, key, rank, iterations)), walk.mesh)
    report("Factorising", 1, 1, embedder)

    report("Wasserstein layers", 0, 1)
    features, centre = _features(settings, embedder, given, own, walk, edge_weights)
    report("Wasserstein layers", 1, 1, features)
    return embedder._replace(centre=centre), features


def features_of(
    settings: "Settings",
    embedder: Embedder,
    given: Padded,
    walk: Diffusion,
    edge_weights: ArrayLike | None,
) -> Features:
    """The same steps on any graph, as they were fitted."""
    own = _scale(embedder.scaler, given.cells)
    return _features(settings, embedder, given, own, walk, edge_weights)[0]


def _features(
    settings: "Settings",
    embedder: Embedder,
    given: Padded,
    own: Array | SparseMatrix,
    walk: Diffusion,
    edge_weights: ArrayLike | None,
) -> tuple[Features, Centre]:
    # ...and fill the holes along the graph.
    (graph, cells, nodes, width), narrow = given, is_narrow(settings, given)
    pattern = _pattern(cells, embedder.vt, width, narrow)
    factors, filled, missing = _project(walk, own, embedder.vt, pattern, narrow)
    if settings.fill == "graph":
        filled = propagate(walk.means, filled, missing)
    filled, centre = _centred(walk, filled, embedder.vt, nodes, narrow, embedder.centre)

    # 3. Wasserstein layers.
    cost = _cost(embedder.s, settings.cost == "squared", settings.epsilon)
    if settings.max_iterations == 1:
        hop = one_step_hop(walk, cost, settings.epsilon)
    else:
        options = settings.epsilon, settings.max_iterations, settings.tolerance, False, edge_weights
        hop = barycenter_hop(graph, (len(filled), len(cost)), cost, *options)
    depths = tuple(sorted({0, 1, settings.hops, settings.layers * settings.hops}))
    return Features(walk, own, factors, pattern, at_depths(hop, filled, depths), nodes), centre


def as_embedding(embedder: Embedder, features: Features) -> Embedding:
    """The mean over the depths, in the space of the scaled and centred attributes.

    Factors that are zero are left out, unless they are traced and so can't be counted.
    """
    rank = len(embedder.s)
    if not is_traced(embedder):
        rank = max(1, int(np.count_nonzero(np.asarray(embedder.s))))
    mesh, vt = features.walk.mesh, resized(embedder.vt, rank)
    if mesh is not None:
        mean = features.depths.mean(axis=0)[:, :rank]
        return Embedding(join_rows(mean, features.nodes, mesh), jnp.asarray(vt))
    depths = features.depths if is_traced(features) else np.asarray(features.depths)
    mean = depths[:, : features.nodes, :rank].sum(axis=0)
    mean /= len(depths)  # In place on the host, where a large graph has little room for a copy.
    return jax.device_put(Embedding(mean, vt))


_fit_scaler = quick_jit()(ColumnScaler.fit)
_scale = quick_jit()(ColumnScaler.transform)
_factorise = quick_jit("rank", "iterations", optimize=False)(right_factors)
_factorise_sparse = quick_jit("rank", "iterations")(right_factors)
_pattern = quick_jit("narrow", optimize=False)(hole_pattern)
_project = quick_jit("narrow")(project)
_centred = quick_jit("narrow", optimize=False)(centred)


@quick_jit("squared", "epsilon", optimize=False)
def _cost(s: Array, squared: bool, epsilon: float) -> Array:
    # Two bins are no factor's: the coverage that `project` adds, and the softmax's reference.
    return scaled_cost(s, 2, squared, epsilon)

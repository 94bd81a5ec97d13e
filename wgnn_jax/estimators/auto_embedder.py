"""The default pipeline up to the head: scale, factorise, fill along the graph, aggregate."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost, unit_rows
from wgnn_jax.embedding.layers import barycenter_hop
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.estimators.attributes import Attributes
from wgnn_jax.estimators.presets import EmbeddingSettings
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.estimators.scaling import ColumnScaler
from wgnn_jax.graph.means import Diffusion, diffusion, propagate
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.graph.sparse import multiply
from wgnn_jax.tasks.views import Features

_SVD_ITERATIONS = 3


class Centre(NamedTuple):
    coverage_weight: Array
    mean: Array


@dataclasses.dataclass(frozen=True)
class AutoEmbedder:
    settings: EmbeddingSettings
    scaler: ColumnScaler
    means: np.ndarray  # [attributes], once scaled
    s: np.ndarray
    vt: np.ndarray
    centre: Centre | None

    @classmethod
    def fit(
        cls,
        graph: Graph,
        attributes: Attributes,
        settings: EmbeddingSettings,
        seed: int,
        progress: Progress,
    ) -> tuple["AutoEmbedder", Features]:
        progress("Factorising", 0, 1)
        scaler = ColumnScaler.fit(attributes)
        scaled = scaler.transform(attributes)
        means = scaled.column_means()
        own = jax.device_put(scaled.filled(means, centred=True))
        del scaled
        _, s, vt = nonzero_svd(
            own, settings.rank, jax.random.key(seed), _SVD_ITERATIONS, mesh_of(graph)
        )
        progress("Factorising", 1, 1)
        embedder = cls(settings, scaler, means, s, vt, None)
        features, centre = embedder._features(graph, attributes, own, progress)
        return dataclasses.replace(embedder, centre=centre), features

    def transform(self, graph: Graph, attributes: Attributes, progress: Progress) -> Features:
        own = self.scaler.transform(attributes).filled(self.means, centred=True)
        return self._features(graph, attributes, jax.device_put(own), progress)[0]

    def embedding(self, features: Features) -> Embedding:
        """The mean over the depths, in the space of the scaled and centred attributes."""
        return Embedding(
            *jax.device_put((np.mean(np.asarray(features.depths), 0)[:, :-1], self.vt))
        )

    def _features(
        self, graph: Graph, attributes: Attributes, own: Any, progress: Progress
    ) -> tuple[Features, Centre]:
        progress("Wasserstein layers", 0, 1)
        settings, (nodes, columns) = self.settings, attributes.values.shape
        walk, narrow = diffusion(graph, nodes), columns <= settings.rank
        share = (attributes.row_holes / columns).astype(self.vt.dtype)[:, None]
        holes = np.isnan(attributes.dense_columns(slice(None))) if narrow else None
        fills = settings.fill == "graph"
        factors, start, centre = _filled(walk, own, self.vt, share, holes, fills, self.centre)
        cost = scaled_cost(self.s, 2, settings.cost == "squared", settings.epsilon)
        if settings.max_iterations == 1:
            hop = one_step_hop(walk, cost, settings.epsilon)
        else:
            solving = settings.epsilon, settings.max_iterations, settings.tolerance
            hop = barycenter_hop(graph, (nodes, len(cost)), cost, *solving)
        depths = tuple(sorted({0, 1, settings.hops, settings.layers * settings.hops}))
        if holes is None:  # Where the holes are, seen through the same factors.
            holes = attributes.holes.astype(self.vt.dtype) @ self.vt[:16].T
            holes[attributes.blank] = self.vt[:16].sum(axis=1)
        pattern = jax.device_put(np.hstack([share, holes], dtype=share.dtype))
        features = Features(walk, own, factors, pattern, at_depths(hop, start, depths))
        jax.block_until_ready(features)
        progress("Wasserstein layers", 1, 1)
        return features, centre


@jax.jit(static_argnames="fills")
def _filled(
    walk: Diffusion,
    own: Any,
    vt: Array,
    share: Array,
    holes: Array | None,
    fills: bool,
    centre: Centre | None,
) -> tuple[Array, Array, Centre]:
    """Each node's own factors, and the filled ones from which the barycenters start.

    A narrow table is filled cell by cell. A wide one is filled after projection, each node by its
    share of holes, which costs the same whatever the width. A last column, the observed share
    filled alike, tells a node near much evidence from one near little.
    """
    factors = multiply(own, vt.T)
    known = factors if holes is None else multiply(own, jnp.eye(own.shape[1], dtype=vt.dtype))
    known = jnp.concatenate([known, 1 - share], axis=1) / walk.root
    missing = share if holes is None else jnp.concatenate([holes.astype(vt.dtype), share], axis=1)
    filled = propagate(walk.means, known, missing) if fills else known
    coverage = filled[:, -1:]
    filled = filled[:, :-1] if holes is None else multiply(filled[:, :-1], vt.T)
    if centre is None:  # The coverage gets half the length of a typical row.
        sizes = [jnp.mean((x * walk.root) ** 2) for x in (filled, coverage)]
        weight = jnp.sqrt(jnp.where(sizes[0] > 0, sizes[0] * len(vt) * 0.25 / sizes[1], 1))
    else:
        weight = centre.coverage_weight
    start = unit_rows(jnp.concatenate([filled, weight * coverage], axis=1)) / walk.root
    centre = centre or Centre(weight, jnp.sum(start * walk.root**2, 0) / jnp.sum(walk.root**2))
    return factors, start - centre.mean[None], centre

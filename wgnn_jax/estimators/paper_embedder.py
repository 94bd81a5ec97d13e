"""Algorithm 2 up to the head, with what it takes to embed new nodes in the same way."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from wgnn_jax.embedding.layers import barycenter_hop, repeat
from wgnn_jax.embedding.orthogonal import orthogonalizer
from wgnn_jax.embedding.pullback import Embedding, pull_back
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.estimators.attributes import Attributes
from wgnn_jax.estimators.presets import EmbeddingSettings
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.graph.sparse import multiply
from wgnn_jax.transport.costs import spectral_cost


@dataclasses.dataclass(frozen=True)
class PaperEmbedder:
    settings: EmbeddingSettings
    fill: np.ndarray  # [attributes]
    s: np.ndarray
    vt: np.ndarray
    orthogonalizers: list[np.ndarray]  # one a layer

    @classmethod
    def fit(
        cls,
        graph: Graph,
        attributes: Attributes,
        settings: EmbeddingSettings,
        seed: int,
        progress: Progress,
    ) -> tuple["PaperEmbedder", Embedding]:
        progress("Factorising", 0, 1)
        fill = attributes.column_means() * (settings.fill == "mean")
        _, s, vt = nonzero_svd(
            attributes.filled(fill), settings.rank, jax.random.key(seed), mesh=mesh_of(graph)
        )
        progress("Factorising", 1, 1)
        embedder = cls(settings, fill, s, vt, [])
        return embedder, embedder.transform(graph, attributes, progress)

    def transform(self, graph: Graph, attributes: Attributes, progress: Progress) -> Embedding:
        u = np.asarray(multiply(attributes.filled(self.fill), self.vt.T))
        u = np.clip(u / np.where(self.s > 0, self.s, 1), -1, 1)
        layers = paper_layers(graph, u, self.s, self.settings, self.orthogonalizers, progress)
        return pull_back(sum(layers) / self.settings.layers, self.s, self.vt)


def paper_layers(
    graph: Graph,
    u: np.ndarray,
    s: np.ndarray,
    settings: EmbeddingSettings,
    orthogonalizers: list[np.ndarray],
    progress: Progress,
) -> Iterator[np.ndarray]:
    """Each layer's output. Layers that have no orthogonaliser yet add their own to the list."""
    cost = np.minimum(spectral_cost(s, settings.cost == "squared"), jnp.finfo(s.dtype).max)
    solving = settings.epsilon, settings.max_iterations, settings.tolerance
    hop = barycenter_hop(graph, u.shape, cost, *solving)
    for layer in range(settings.layers):
        progress("Wasserstein layers", layer, settings.layers)
        log_b = np.asarray(repeat(hop, u, settings.hops, traced=False))
        if layer == len(orthogonalizers):
            orthogonalizers.append(orthogonalizer(log_b, mesh_of(graph)))
        # Orthonormal columns lie within ±1. New nodes beyond that would grow layer by layer.
        u = np.clip(log_b @ orthogonalizers[layer], -1, 1).astype(u.dtype)
        yield u
    progress("Wasserstein layers", settings.layers, settings.layers)

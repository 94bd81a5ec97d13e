"""Algorithm 2 from a user's graph and attributes, up to the head."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from wgnn_jax.embedding.layers import wasserstein_layers
from wgnn_jax.embedding.pullback import Embedding, pull_back
from wgnn_jax.embedding.svd import truncated_svd
from wgnn_jax.estimators.attributes import Attributes, read_attributes
from wgnn_jax.estimators.presets import EmbeddingSettings, embedding_settings, seed_of
from wgnn_jax.graph.construct import as_graph, count_nodes
from wgnn_jax.transport.costs import spectral_cost

# Called with a stage's name, the parts of it that are done, and their total.
Progress = Callable[[str, int, int], None]


def embed(
    graph: Any,
    x: Any,
    *,
    preset: str = "paper",
    observed: Any = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **settings: Any,
) -> Embedding:
    """The WGNN embedding of a graph's nodes, factored; `.dense()` is `[nodes, attributes]`.

    Args:
        graph: Anything that `as_graph` takes.
        x: `[nodes, attributes]`: an array, a DataFrame or a sparse matrix, with NaN in the holes.
        observed: Booleans for each node or each cell; False makes a hole.
        settings: Overrides of the preset's `rank`, `layers`, `hops`, `epsilon`, `max_iterations`,
            `tolerance`, `fill` and `cost`, as `WGNNClassifier` describes them.
    """
    graph = as_graph(graph)
    attributes = read_attributes(x, count_nodes(graph), observed)
    chosen = embedding_settings(preset, attributes.missingness(), **settings)
    return embed_attributes(graph, attributes, chosen, seed_of(random_state), progress or ignore)


def ignore(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def embed_attributes(
    graph: jraph.GraphsTuple,
    attributes: Attributes,
    settings: EmbeddingSettings,
    seed: int,
    progress: Progress,
) -> Embedding:
    progress("Factorising", 0, 1)
    zeros = np.zeros(attributes.values.shape[1])
    filled = attributes.filled(attributes.column_means() if settings.fill == "mean" else zeros)
    u, s, vt = map(np.asarray, truncated_svd(filled, settings.rank, jax.random.key(seed)))
    # Factors past the attributes' own rank are zero, and must not become bins.
    rank = max(1, np.count_nonzero(s))
    u, s, vt = u[:, :rank], s[:rank], vt[:rank]
    cost = np.minimum(spectral_cost(s, settings.cost == "squared"), jnp.finfo(s.dtype).max)
    progress("Factorising", 1, 1)

    total = np.zeros_like(u)
    for layer in range(settings.layers):  # One call a layer, to report progress.
        progress("Wasserstein layers", layer, settings.layers)
        u = np.asarray(
            wasserstein_layers(
                graph,
                u,
                cost,
                layers=1,
                hops=settings.hops,
                epsilon=settings.epsilon,
                max_iterations=settings.max_iterations,
                tolerance=settings.tolerance,
            )
        )
        total += u
    progress("Wasserstein layers", settings.layers, settings.layers)
    return pull_back(total / settings.layers, s, vt)

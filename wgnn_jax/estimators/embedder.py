"""The embedding of a user's graph and attributes."""

from typing import Any

from jax.sharding import Mesh

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.estimators.attributes import read_attributes
from wgnn_jax.estimators.auto_embedder import AutoEmbedder
from wgnn_jax.estimators.paper_embedder import PaperEmbedder
from wgnn_jax.estimators.presets import embedding_settings, seed_of
from wgnn_jax.estimators.progress import Progress, ignore
from wgnn_jax.graph.construct import count_nodes, placed


def embed(
    graph: Any,
    x: Any,
    *,
    preset: str = "auto",
    observed: Any = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    mesh: Mesh | None = None,
    **settings: Any,
) -> Embedding:
    """The WGNN embedding of a graph's nodes, factored; `.dense()` is `[nodes, attributes]`.

    Args:
        graph: Anything that `as_graph` takes.
        x: `[nodes, attributes]`: an array, a DataFrame or a sparse matrix, with NaN in the holes.
        observed: Booleans for each node or each cell; False makes a hole.
        mesh: Its devices share out the work. A graph from `shard_graph` brings its own.
        settings: Overrides of the preset's `rank`, `layers`, `hops`, `epsilon`, `max_iterations`,
            `tolerance`, `fill` and `cost`, as `WGNNClassifier` describes them.
    """
    graph = placed(graph, mesh)
    attributes = read_attributes(x, count_nodes(graph), observed)
    chosen = embedding_settings(preset, attributes.missingness(), **settings)
    arguments = graph, attributes, chosen, seed_of(random_state), progress or ignore
    if preset == "paper":
        return PaperEmbedder.fit(*arguments)[1]
    embedder, features = AutoEmbedder.fit(*arguments)
    return embedder.embedding(features)

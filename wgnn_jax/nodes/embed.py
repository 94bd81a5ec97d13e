"""The embedding of a user's graph and attributes, without a classifier on top."""

from jax.sharding import Mesh

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.graph.construct import GraphLike, placed
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, seed_of
from wgnn_jax.nodes import auto, paper
from wgnn_jax.nodes.attributes import Matrix, read_nodes
from wgnn_jax.nodes.settings import EMBEDDING_SETTINGS


def embed(
    graph: GraphLike,
    x: Matrix,
    *,
    preset: str = "auto",
    observed: Matrix | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    mesh: Mesh | None = None,
    **settings: float | str | None,
) -> Embedding:
    """Embed a graph's nodes from their incomplete attributes and their neighbours'.

    Args:
        graph: Anything that `as_graph` takes. NetworkX nodes are joined to a DataFrame's index.
        x: `[nodes, attributes]`: an array, a DataFrame or a sparse matrix, with NaN in the holes.
        preset: `"auto"`, which needs no tuning, or `"paper"`, the published method.
        observed: Booleans for each node or each cell; False makes a hole.
        random_state: Seeds the SVD. None takes a fresh seed.
        progress: Called with a stage's name, the parts of it that are done, and their total.
        mesh: Its devices share out the work. A graph from `shard_graph` brings its own.
        settings: Any of `rank`, `layers`, `hops`, `epsilon`, `max_iterations`, `tolerance`, `fill`
            and `cost`, as `WGNNClassifier` describes them.

    Returns:
        The embedding as two factors. Its `coordinates` are `[nodes, k]`, and its `dense()` is
        `[nodes, attributes]`, both in the order of the rows of `x`.

    Raises:
        ValueError: If `x` disagrees with the graph, has an infinite value or has no observed one;
            or if a setting is out of range, or is one that the preset does not use.
        TypeError: If there is no setting of that name.

    Example:
        >>> import wgnn_jax as wg
        >>> graph, nan = wg.make_graph([0, 1, 3, 4], [1, 2, 4, 5]), float("nan")
        >>> x = [[1, 0], [nan, nan], [1, nan], [0, 4], [nan, 5], [nan, nan]]
        >>> embed(graph, x).dense().shape
        (6, 2)
    """
    if unknown := sorted(set(settings) - set(EMBEDDING_SETTINGS)):
        raise TypeError(
            f"There is no setting {unknown[0]!r}; the settings are {', '.join(EMBEDDING_SETTINGS)}."
        )
    method = choose_preset(preset, auto, paper)
    graph, _, attributes = read_nodes(graph, x, observed)
    graph = placed(graph, mesh)
    chosen = method.choose_settings(attributes.missingness(), settings)
    return method.embed(chosen, graph, attributes, seed_of(random_state), progress or ignore)

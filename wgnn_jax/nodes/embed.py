"""The embedding of a user's graph and attributes, without a classifier on top."""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from wgnn_jax.arrays import is_traced
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.graph.construct import GraphLike, placed
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, key_of, seed_of
from wgnn_jax.nodes import auto, paper
from wgnn_jax.nodes.attributes import Schema
from wgnn_jax.nodes.cells import Cells
from wgnn_jax.nodes.reading import Matrix, read_nodes
from wgnn_jax.nodes.settings import EMBEDDING_SETTINGS


def embed(
    graph: GraphLike,
    x: Matrix,
    *,
    preset: str = "auto",
    observed: Matrix | None = None,
    random_state: int | Array | None = 0,
    progress: Progress | None = None,
    mesh: Mesh | None = None,
    **settings: float | str | None,
) -> Embedding:
    """Embed a graph's nodes from their incomplete attributes and their neighbours'.

    `"auto"` also works under `jit`, on a `GraphsTuple` and an array. It then keeps all `rank`
    factors, even those that are zero.

    Args:
        graph: Anything that `as_graph` takes. NetworkX nodes are joined to a DataFrame's index.
        x: `[nodes, attributes]`: an array, a DataFrame or a sparse matrix, with NaN in the holes.
        preset: `"auto"`, which needs no tuning, or `"paper"`, the published method.
        observed: Booleans for each node or each cell; False makes a hole.
        random_state: Seeds the SVD. None takes a fresh seed. `"auto"` also takes a JAX key.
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
    method, progress = choose_preset(preset, auto, paper), progress or ignore
    if method is paper:
        if is_traced(graph, x):
            raise TypeError('"paper" can\'t be traced here. Compose it with wasserstein_layers.')
        graph, _, attributes = read_nodes(graph, x, observed)
        chosen = paper.choose_settings(attributes.missingness(), settings)
        seed = seed_of(cast(int, random_state))
        return paper.embed(chosen, placed(graph, mesh), attributes, seed, progress)
    if is_traced(graph, x, observed):  # Values can't be checked, or joined by id.
        if observed is not None:
            values = jnp.asarray(x)
            x = jnp.where(jnp.asarray(observed).reshape(len(values), -1), values, jnp.nan)
        cells = Cells.of(x)
    else:
        graph, _, attributes = read_nodes(graph, x, observed)
        cells = Schema.of(attributes).cells(attributes)
    key = _key_of(random_state)
    return auto.embed(auto.choose_settings(settings), key, placed(graph, mesh), cells, progress)


def _key_of(random_state: int | Array | None) -> Array:
    if isinstance(random_state, Array):
        is_seed = random_state.ndim == 0 and jnp.issubdtype(random_state.dtype, jnp.integer)
        return jax.random.key(random_state) if is_seed else random_state
    return key_of(seed_of(random_state))

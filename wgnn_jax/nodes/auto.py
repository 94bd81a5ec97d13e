"""The default model of nodes, as pure functions. The numbered steps are those of docs/method.md.

Each step is compiled apart, so a plain call shares programs between folds and can report its
progress. Under `jit` they all become one program.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, Tree, is_traced, round_size
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.graph.boundary import as_caller_holds
from wgnn_jax.graph.compiling import compiled_ahead, quick_jit
from wgnn_jax.graph.construct import placed
from wgnn_jax.graph.means import diffusion
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.graph.shards import whole
from wgnn_jax.graph.sparse import Sparse
from wgnn_jax.learning.progress import Progress, Report, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.nodes import base_models, label_spreading, network, stacking
from wgnn_jax.nodes.base_models import BaseModels, Seen
from wgnn_jax.nodes.cells import Cells
from wgnn_jax.nodes.context import context_of
from wgnn_jax.nodes.embedder import (
    Embedder,
    as_embedding,
    count_factors,
    features_of,
    fit_embedder,
    is_narrow,
)
from wgnn_jax.nodes.known import as_known, is_known, padded_known
from wgnn_jax.nodes.padding import pad, unpadded
from wgnn_jax.nodes.settings import checked
from wgnn_jax.nodes.targets import FOLDS, VALIDATION, Folds, Standard, as_targets

# Room for fewer labels than this would save no time.
_LEAST_ROOM = 150


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The ablation is "What each stage adds", in docs/benchmarks.md."""

    rank: int = 96  # What these factors leave out is for the ridge on a node's own attributes.
    layers: int = 8  # Times `hops`, the deepest view of the graph. The ablation tries one hop.
    hops: int = 4  # The middle depth.
    epsilon: float = 0.2  # In median gaps between singular values, so that it has no unit.
    max_iterations: int = 1  # One step has a closed form, and more gain nothing in the ablation.
    tolerance: float = 0.0
    fill: str = "graph"  # In the ablation, a point better than "mean" on Citeseer.
    cost: str = "absolute"  # As in the authors' code.
    hidden: tuple[int, ...] = (64,)  # The MLP is one base model of many, and is fitted many times.
    dropout: float = 0.35  # With more, it fits the Tolokers graph worse; with less, the counties.
    learning_rate: float = 0.01
    weight_decay: tuple[float, ...] = ()  # One value. With none, it is 4 / labels.
    max_epochs: int = 15  # Sets the length of the cosine schedule; nothing stops it early.


class Params(NamedTuple):
    settings: Settings
    embedder: Embedder
    scale: Standard | None  # of a target that is a number; None for classes
    depths: Array  # of label spreading
    base_models: BaseModels
    stack: stacking.Stack

    def with_width(self, width: int) -> "Params":
        """For the same table with columns of padding, or without them."""
        embedder, models = self.embedder.with_width(width), self.base_models.with_width(width)
        return self._replace(embedder=embedder, base_models=models)


class Fitted(NamedTuple):
    """The parameters, and what else a fit learns about its own graph."""

    params: Params
    seen: Seen
    folds: Folds
    without_fold: list[Params]  # for each fold, the model that never trained on it
    predictions: Array  # as `predict` gives them
    held_out: Array  # those models' predictions for the folds' rows
    curves: tuple[Array, Array]


def choose_settings(given: Mapping[str, object]) -> Settings:
    """The defaults, under the caller's settings."""
    settings = override(Settings(), checked(given, fills=("graph", "mean")), "auto")
    if len(settings.weight_decay) > 1:
        raise ValueError(
            f'weight_decay must be one number under "auto", got {settings.weight_decay}. Only '
            '"paper" chooses among several.'
        )
    if settings.tolerance and settings.max_iterations == 1:
        raise ValueError(
            'The "auto" preset takes one barycenter step, so it does not use tolerance. Leave that '
            "out, or raise max_iterations too."
        )
    return settings


def fit(
    key: Array,
    graph: Graph,
    x: ArrayLike | Sparse,
    known: ArrayLike,
    *,
    validation: ArrayLike | None = None,
    edge_weights: ArrayLike | None = None,
    mesh: Mesh | None = None,
    **settings: object,
) -> Params:
    """Fit the default model of nodes. It is pure, and works under `jit` and under `vmap`.

    This is what `WGNNClassifier` and `WGNNRegressor` call. Only shapes are checked. If `known` is
    traced, the labels can't be counted beforehand, so the program has room for one on every node
    and takes longer. The predictions are the same, to rounding.

    Args:
        key: A JAX random key, for the SVD, the folds and the networks.
        graph: A `jraph.GraphsTuple`, or a graph from `shard_graph`.
        x: `[nodes, attributes]` with NaN in the holes: an array, or a sparse matrix.
        known: For classes, `[nodes, classes]`: one-hot rows, and zeros where the label is unknown.
            For a number, `[nodes]`, with NaN where it is unknown.
        validation: Like `known`: other nodes' targets, which only weigh the base models.
        edge_weights: `[edges]`, in place of `graph.edges`. Not on a mesh.
        mesh: Its devices share out the nodes, and the graph must then not be traced. A graph from
            `shard_graph` brings its own.
        settings: Any of those that `WGNNClassifier` lists for `"auto"`. They must be static.

    Returns:
        The parameters, a pytree of arrays.

    Raises:
        ValueError: If the shapes disagree, or a setting is out of range or unknown.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> graph, nan = wg.make_graph([0, 1, 3, 4], [1, 2, 4, 5]), np.nan
        >>> x = np.array([[1, 0], [nan, nan], [1, nan], [0, 4], [nan, 5], [nan, nan]])
        >>> known = np.array([[1, 0], [0, 0], [0, 0], [0, 1], [0, 0], [0, 0]])
        >>> params = wg.nodes.fit(jax.random.key(0), graph, x, known)
        >>> wg.nodes.predict(params, graph, x, known).argmax(axis=1).tolist()
        [0, 0, 0, 1, 1, 1]
    """
    chosen, graph = choose_settings(settings), placed(graph, mesh)

    def run(given: tuple[Cells, ArrayLike, ArrayLike | None], key: Array) -> Params:
        return fit_folds(chosen, key, graph, *given, False, edge_weights).params

    return as_caller_holds(run, mesh_of(graph), (Cells.of(x), known, validation), key, out=None)


def predict(
    params: Params,
    graph: Graph,
    x: ArrayLike | Sparse | Cells,
    known: ArrayLike,
    *,
    edge_weights: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """Apply a fitted model to a graph. It is pure, and works under `jit`, `vmap` and `grad`.

    Args:
        params: From `fit`.
        graph, x, known, edge_weights, mesh: As for `fit`, with the same columns. The graph may
            be another one, and no target need be known.

    Returns:
        Probabilities `[nodes, classes]`, or numbers `[nodes]`. A node's own known target counts,
        and a known number comes back as it is.

    Raises:
        ValueError: If the shapes disagree with each other, or with those of the fit.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> path, x = wg.make_graph(np.arange(9), np.arange(1, 10)), np.arange(10.0)[:, None]
        >>> numbers = np.where(np.arange(10) == 3, np.nan, np.arange(10))
        >>> params = wg.nodes.fit(jax.random.key(0), path, x, numbers)
        >>> bool(2 < wg.nodes.predict(params, path, x, numbers)[3] < 4)
        True
    """
    graph, cells = placed(graph, mesh), Cells.of(x)

    def run(given: tuple[Cells, ArrayLike], params: Params) -> Array:
        return predict_from(params, look_at(params, graph, given[0], edge_weights), given[1])

    return as_caller_holds(run, mesh_of(graph), (cells, known), params, out=cells.shape[0])


def fit_folds(
    settings: Settings,
    key: Array,
    graph: Graph,
    cells: Cells,
    known: ArrayLike,
    validation: ArrayLike | None,
    estimate: bool,
    edge_weights: ArrayLike | None = None,
    progress: Progress = ignore,
) -> Fitted:
    """`fit`, with all that it finds. Without `estimate`, it fits only the folds that it needs."""
    traced = is_traced(key, graph, cells, known, validation, edge_weights)
    given = pad(graph, cells, settings.rank, traced)
    nodes, rows, validated = given.nodes, given.cells.shape[0], validation is not None
    known = as_known("known", known, nodes)
    labels = [known]
    if validation is not None:
        labels.append(as_known("validation", validation, nodes, known))
    mesh = mesh_of(graph)
    room, labels = _room(labels, rows), [padded_known(x, rows, mesh) for x in labels]
    # If the labels can't be counted here, the models that need many are built anyway, and get no
    # weight if there are few.
    classes, factors = known.shape[1] if known.ndim == 2 else None, count_factors(settings, given)
    many = base_models.has_many_labels(is_known(known).sum(), nodes, classes, factors)
    with_context = is_traced(many) or bool(many)
    walk = diffusion(given.graph, rows, edge_weights)
    walk = walk.with_transpose() if with_context else walk

    def steps(report: Report) -> Fitted:
        # 1 to 3. Scale, factorise and fill, and take the Wasserstein layers.
        embedder, features = fit_embedder(settings, key, given, walk, edge_weights, report)

        # 4. With many labels, set each node apart from its neighbours.
        report("Training", 0, FOLDS + 3)
        scale, folds, depths = _deal(key, labels, nodes, room, mesh)
        seen = Seen(features, None, depths)
        if with_context:
            narrow = is_narrow(settings, given)
            context, standard = context_of(features, embedder.scaler.mean, narrow, None)
            embedder, seen = embedder._replace(context=standard), seen._replace(context=context)

        # 5. Fit the base models without each fold, and then on all of them.
        def fit_member(fold: int) -> tuple[stacking.Member, tuple]:
            kept, targets, prior = base_models.hold_out(folds, fold, features)
            inputs = base_models.inputs_of(seen, targets, prior)
            models = base_models.fit_ridges(inputs, folds.rows, kept, targets)
            report("Training", fold + 1, FOLDS + 3, models)
            return stacking.Member(fold, models), (inputs.nearby_targets, kept)

        needed = FOLDS if estimate or with_context or not validated else 0
        by_fold = stacking.each(fit_member, traced, range(needed))
        members, final = [member for member, _ in by_fold], fit_member(VALIDATION)[0]
        if with_context:
            inputs, lessons = network.Inputs(features, seen.context, None), [x for _, x in by_fold]
            networks = network.fit(key, inputs, folds.rows, lessons, many, settings)
            members = [m.with_networks(own) for m, own in zip(members, networks, strict=True)]
            final = final.with_networks(*networks)
            del by_fold, lessons
        report("Training", FOLDS + 2, FOLDS + 3, final)
        members = [*members, final] if estimate or not validated else [final]

        # 6. Stack and smooth.
        stacked = stacking.fit_stack(seen, folds, members, validated, many)
        stacks, predictions, held_out, curves = stacked
        report("Training", FOLDS + 3, FOLDS + 3, stacked)
        *without_fold, params = (
            Params(settings, embedder, scale, depths, member.models, stack)
            for member, stack in zip(members, stacks, strict=True)
        )
        if scale is not None:
            predictions = _in_units(predictions, scale, labels[0])
            held_out = _in_units(held_out, scale)
        return Fitted(params, seen, folds, without_fold, predictions, held_out, curves)

    fitted = _run(steps, settings, progress, key, given, walk, labels)
    return fitted._replace(
        params=whole(fitted.params.with_width(given.width), mesh),
        without_fold=[params.with_width(given.width) for params in fitted.without_fold],
        predictions=unpadded(fitted.predictions, nodes, mesh),
    )


def look_at(
    params: Params, graph: Graph, cells: Cells, edge_weights: ArrayLike | None = None
) -> Seen:
    """Steps 1 to 4 on any graph, as they were fitted."""
    if cells.shape[1] != (width := params.embedder.vt.shape[1]):
        raise ValueError(f"x has {cells.shape[1]} columns, and had {width} in fit.")
    settings = params.settings
    given = pad(graph, cells, settings.rank, is_traced(params, graph, cells, edge_weights))
    embedder = params.embedder.with_width(given.cells.shape[1])
    walk = diffusion(given.graph, given.cells.shape[0], edge_weights)
    walk = walk if embedder.context is None else walk.with_transpose()

    def steps(_: Report) -> Seen:
        features, context = features_of(settings, embedder, given, walk, edge_weights), None
        if embedder.context is not None:
            narrow = is_narrow(settings, given)
            context = context_of(features, embedder.scaler.mean, narrow, embedder.context)[0]
        return Seen(features, context, params.depths)

    return _run(steps, settings, ignore, embedder, given, walk)


def predict_from(params: Params, seen: Seen, known: ArrayLike) -> Array:
    """Steps 5 and 6, on what `look_at` gave."""
    nodes, (rows, columns) = seen.features.nodes, seen.features.own.shape
    known, scale = as_known("known", known, nodes), params.scale
    if known.shape[1:] != (wanted := params.base_models.prior.shape * (scale is None)):
        raise ValueError(f"known must have shape {(len(known), *wanted)}, got {known.shape}.")
    mesh = seen.features.walk.mesh
    models, labels = params.base_models.with_width(columns), padded_known(known, rows, mesh)

    def steps(_: bool) -> Array:
        targets = as_targets(labels, scale)
        scores = base_models.scores(models, seen, targets)
        predicted = stacking.predict(params.stack, seen, scores, targets)
        return predicted if scale is None else _in_units(predicted, scale, labels)

    return jax.device_put(unpadded(compiled_ahead(steps, params, seen, labels), nodes, mesh))


def embed(
    settings: Settings, key: Array, graph: Graph, cells: Cells, progress: Progress = ignore
) -> Embedding:
    """Steps 1 to 3 alone."""

    def run(cells: Cells, key: Array) -> Embedding:
        given = pad(graph, cells, settings.rank, is_traced(key, graph, cells))
        walk = diffusion(given.graph, given.cells.shape[0])
        steps = partial(fit_embedder, settings, key, given, walk, None)
        embedder, features = _run(steps, settings, progress, key, given, walk)
        return as_embedding(embedder.with_width(given.width), features)

    kept = cast(Any, Embedding)(cells.shape[0], None)
    return as_caller_holds(run, mesh_of(graph), cells, key, out=kept)


def _run(
    steps: Callable[[Report], Tree], settings: Settings, progress: Progress, *inputs: object
) -> Tree:
    """Compile the `steps` on these `inputs`, and run them."""

    def run(real: bool) -> Tree:
        return steps(Report(progress if real and not is_traced(inputs) else ignore))

    # The solver for more than one step reads its cost on the host, which a rehearsal can't.
    return compiled_ahead(run, *inputs) if settings.max_iterations == 1 else run(True)


@quick_jit(optimize=False)
def _in_units(standard: Array, scale: Standard, known: Array | None = None) -> Array:
    predicted = scale.mean + standard[:, 0] * scale.deviation
    return predicted if known is None else jnp.where(jnp.isnan(known), predicted, known)


def _room(labels: list[AnyArray], rows: int) -> int:
    """A bound on the labelled nodes, rounded up so that similar fits share their programs."""
    if is_traced(labels):
        return rows
    return min(rows, round_size(max(_LEAST_ROOM, sum(int(is_known(x).sum()) for x in labels))))


@quick_jit("room", "mesh", optimize=False)
def _deal(
    key: Array, labels: list[Array], nodes: int, room: int, mesh: Mesh | None
) -> tuple[Standard | None, Folds, Array]:
    """`labels` are those that train, and then any that validate."""
    known = labels[0]
    scale = Standard.fit(known[:, None], ~jnp.isnan(known[:, None])) if known.ndim == 1 else None
    training, *validation = (as_targets(x, scale) for x in labels)
    folds = whole(Folds.deal(key, training, next(iter(validation), None), room), mesh)
    return scale, folds, label_spreading.choose_depths(training, nodes)

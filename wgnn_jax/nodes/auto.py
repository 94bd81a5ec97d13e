"""The default model of nodes, as pure functions. The numbered steps are those of docs/method.md.

Each step is compiled apart, so a plain call shares programs between folds and can report its
progress. Under `jit` they all become one program.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, is_traced, namespace, round_up
from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost
from wgnn_jax.embedding.layers import barycenter_hop
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.embedding.svd import truncated_svd
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion, diffusion
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.graph.sparse import Sparse
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.nodes import base_models, label_spreading, network, stacking
from wgnn_jax.nodes.base_models import BaseModels, Seen
from wgnn_jax.nodes.cells import Cells
from wgnn_jax.nodes.context import ContextScale, context_of
from wgnn_jax.nodes.features import Centre, Features, fill_factors, hole_pattern
from wgnn_jax.nodes.scaling import ColumnScaler
from wgnn_jax.nodes.settings import checked
from wgnn_jax.nodes.targets import FOLDS, VALIDATION, Folds, Standard, Targets, as_targets

# The factors only have to span the signal, so they need not converge.
_SVD_ITERATIONS = 3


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


class Embedder(NamedTuple):
    """What steps 1 to 4 learn, with which they treat a new graph as they did the fitted one."""

    scaler: ColumnScaler
    s: Array  # [k]
    vt: Array  # [k, attributes]
    centre: Centre | None = None  # None only while it is being fitted
    context: ContextScale | None = None  # None if the labels are few


class Params(NamedTuple):
    settings: Settings
    embedder: Embedder
    scale: Standard | None  # of a target that is a number; None for classes
    depths: Array  # of label spreading
    base_models: BaseModels
    stack: stacking.Stack


class Fitted(NamedTuple):
    """The parameters, and what else a fit learns about its own graph."""

    params: Params
    seen: Seen
    folds: Folds
    without_fold: list[Params]  # for each fold, the model that never trained on it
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
        edge_weights: `[edges]`, in place of `graph.edges`.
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
    chosen, cells = choose_settings(settings), Cells.of(x)
    return fit_folds(chosen, key, graph, cells, known, validation, False, edge_weights).params


def predict(
    params: Params,
    graph: Graph,
    x: ArrayLike | Sparse | Cells,
    known: ArrayLike,
    *,
    edge_weights: ArrayLike | None = None,
) -> Array:
    """Apply a fitted model to a graph. It is pure, and works under `jit`, `vmap` and `grad`.

    Args:
        params: From `fit`.
        graph, x, known, edge_weights: As for `fit`, with the same columns. The graph may be
            another one, and no target need be known.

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
    return predict_from(params, look_at(params, graph, Cells.of(x), edge_weights), known)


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
    nodes = cells.shape[0]
    known = _as_known("known", known, nodes)
    validation = None if validation is None else _as_known("validation", validation, nodes, known)
    classes = known.shape[1] if known.ndim == 2 else None

    # 1 to 3. Scale, factorise and fill, and take the Wasserstein layers.
    embedder, features = _fit_embedder(settings, key, graph, cells, edge_weights, progress)

    # 4. With many labels, set each node apart from its neighbours. If the labels can't be counted
    # here, the models that need many are built anyway, and get no weight if there are few.
    count, room = is_known(known).sum(), _room(known, validation)
    many = base_models.has_many_labels(count, nodes, classes, len(embedder.s))
    scale, folds, depths = _deal(key, known, validation, room)
    seen = Seen(features, None, depths)
    if is_traced(many) or many:
        context, standard = context_of(
            features, embedder.scaler.mean, _narrow(settings, cells), None
        )
        embedder, seen = embedder._replace(context=standard), seen._replace(context=context)

    # 5. Fit the base models without each fold, and then on all of them.
    def fit_member(fold: Array | int, with_network: bool = True) -> stacking.Member:
        kept, targets, prior = base_models.hold_out(folds, fold, features, True)
        inputs = base_models.inputs_of(seen, targets, prior)
        models = base_models.fit_ridges(inputs, folds.rows, kept, targets)
        if with_network and seen.context is not None:
            trained = _fit_network(settings, key, fold, inputs, folds.rows, kept, many)
            models = models._replace(networks=(trained,))
        if isinstance(fold, int):
            _report(progress, "Training", fold + 1, FOLDS + 2, models)
        return stacking.Member(fold, models)

    progress("Training", 0, FOLDS + 2)
    needed = FOLDS if estimate or validation is None or seen.context is not None else 0
    members = stacking.each(fit_member, is_traced(seen, folds), range(needed))
    networks = tuple(each for member in members for each in member.models.networks)
    final = fit_member(VALIDATION, False).models._replace(networks=networks)
    members.append(stacking.Member(VALIDATION, final))

    # 6. Stack and smooth.
    stacked = stacking.fit_stack(seen, folds, members, validation is not None, many)
    _report(progress, "Training", FOLDS + 2, FOLDS + 2, stacked)
    *without_fold, params = (
        Params(settings, embedder, scale, depths, member.models, stack)
        for member, stack in zip(members, stacked.stacks, strict=True)
    )
    held_out = stacked.held_out if scale is None else _in_units(stacked.held_out, scale)
    return Fitted(params, seen, folds, without_fold, held_out, stacked.curves)


def look_at(
    params: Params, graph: Graph, cells: Cells, edge_weights: ArrayLike | None = None
) -> Seen:
    """Steps 1 to 4 on any graph, as they were fitted."""
    settings, embedder, context = params.settings, params.embedder, None
    if cells.shape[1] != (width := embedder.vt.shape[1]):
        raise ValueError(f"x has {cells.shape[1]} columns, and had {width} in fit.")
    features = _features(settings, embedder, graph, cells, edge_weights)[0]
    if embedder.context is not None:
        narrow = _narrow(settings, cells)
        context = context_of(features, embedder.scaler.mean, narrow, embedder.context)[0]
    return Seen(features, context, params.depths)


def predict_from(params: Params, seen: Seen, known: ArrayLike) -> Array:
    """Steps 5 and 6, on what `look_at` gave."""
    known = _as_known("known", known, len(seen.features.factors))
    if known.shape[1:] != (wanted := params.base_models.prior.shape * (params.scale is None)):
        raise ValueError(f"known must have shape {(len(known), *wanted)}, got {known.shape}.")
    targets = as_targets(known, params.scale)
    scores = base_models.scores(params.base_models, seen, targets)
    predicted = stacking.predict(params.stack, seen, scores, targets)
    return predicted if params.scale is None else _in_units(predicted, params.scale, known)


def embed(
    settings: Settings, key: Array, graph: Graph, cells: Cells, progress: Progress = ignore
) -> Embedding:
    """Steps 1 to 3 alone."""
    return as_embedding(*_fit_embedder(settings, key, graph, cells, None, progress))


def as_embedding(embedder: Embedder, features: Features) -> Embedding:
    """The mean over the depths, in the space of the scaled and centred attributes.

    Factors that are zero are left out, unless they are traced and so can't be counted.
    """
    rank = len(embedder.s)
    if not is_traced(embedder):
        rank = max(1, int(np.count_nonzero(np.asarray(embedder.s))))
    return _mean_depth(features.depths, embedder.vt, rank)


def is_known(known: AnyArray) -> AnyArray:
    """`[nodes]` booleans, from targets as `fit` takes them."""
    return namespace(known).any(known, axis=1) if known.ndim == 2 else known == known


def only(known: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The same targets, but unknown outside these `nodes`."""
    fewer = np.full_like(known, 0 if known.ndim == 2 else np.nan)
    fewer[nodes] = known[nodes]
    return fewer


@quick_jit("rank")
def _mean_depth(depths: Array, vt: Array, rank: int) -> Embedding:
    return Embedding(depths[:, :, :rank].mean(axis=0), vt[:rank])


def _fit_embedder(
    settings: Settings,
    key: Array,
    graph: Graph,
    cells: Cells,
    edge_weights: ArrayLike | None,
    progress: Progress,
) -> tuple[Embedder, Features]:
    progress("Factorising", 0, 1)
    embedder = _factorise(key, cells, settings.rank, mesh_of(graph))
    _report(progress, "Factorising", 1, 1, embedder)
    progress("Wasserstein layers", 0, 1)
    features, centre = _features(settings, embedder, graph, cells, edge_weights)
    _report(progress, "Wasserstein layers", 1, 1, features)
    return embedder._replace(centre=centre), features


@quick_jit("rank", "mesh")
def _factorise(key: Array, cells: Cells, rank: int, mesh: Mesh | None) -> Embedder:
    # 1. Scale, then centre, with zero in the holes.
    scaler = ColumnScaler.fit(cells)
    # 2. Factorise...
    own = scaler.transform(cells)
    return Embedder(
        scaler, *truncated_svd(own, rank, key, iterations=_SVD_ITERATIONS, mesh=mesh)[1:]
    )


def _features(
    settings: Settings,
    embedder: Embedder,
    graph: Graph,
    cells: Cells,
    edge_weights: ArrayLike | None,
) -> tuple[Features, Centre]:
    # ...and fill along the graph.
    walk, narrow = diffusion(graph, cells.shape[0], edge_weights), _narrow(settings, cells)
    own, factors, pattern, filled, centre = _fill(
        embedder, walk, cells, narrow, settings.fill == "graph"
    )

    # 3. Wasserstein layers.
    cost = _cost(embedder.s, settings.cost == "squared", settings.epsilon)
    if settings.max_iterations == 1:
        hop = one_step_hop(walk, cost, settings.epsilon)
    else:
        options = settings.epsilon, settings.max_iterations, settings.tolerance, False, edge_weights
        hop = barycenter_hop(graph, (len(filled), len(cost)), cost, *options)
    depths = tuple(sorted({0, 1, settings.hops, settings.layers * settings.hops}))
    return Features(walk, own, factors, pattern, at_depths(hop, filled, depths)), centre


@quick_jit("narrow", "along_graph")
def _fill(
    embedder: Embedder, walk: Diffusion, cells: Cells, narrow: bool, along_graph: bool
) -> tuple:
    own, vt = embedder.scaler.transform(cells), embedder.vt
    pattern = hole_pattern(cells, vt, narrow)
    factors, *filled = fill_factors(walk, own, vt, pattern, narrow, along_graph, embedder.centre)
    return own, factors, pattern, *filled


@quick_jit("squared", "epsilon", optimize=False)
def _cost(s: Array, squared: bool, epsilon: float) -> Array:
    # Two bins are no factor's: the coverage that `fill_factors` adds, and the softmax's reference.
    return scaled_cost(s, 2, squared, epsilon)


@quick_jit(optimize=False)
def _in_units(standard: Array, scale: Standard, known: Array | None = None) -> Array:
    predicted = scale.mean + standard[:, 0] * scale.deviation
    return predicted if known is None else jnp.where(jnp.isnan(known), predicted, known)


def _narrow(settings: Settings, cells: Cells) -> bool:
    return cells.shape[1] <= settings.rank


def _as_known(name: str, known: ArrayLike, nodes: int, like: AnyArray | None = None) -> AnyArray:
    """As floats, and on the host unless it is traced, so that its labels can be counted."""
    array = namespace(known).asarray(known, jax.dtypes.canonicalize_dtype(float))
    if array.ndim not in (1, 2) or len(array) != nodes or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape ({nodes}, classes), with one-hot rows, or ({nodes},) for a "
            f"number; got {array.shape}."
        )
    if like is not None and array.shape != like.shape:
        raise ValueError(f"{name} must have the shape of known, {like.shape}; got {array.shape}.")
    return array


def _room(known: AnyArray, validation: AnyArray | None) -> int:
    """A bound on the labelled nodes, rounded up so that similar fits share their programs."""
    if is_traced(known, validation):
        return len(known)
    count = sum(int(is_known(x).sum()) for x in (known, validation) if x is not None)
    return min(len(known), round_up(max(count, 1), max(128, 2 ** count.bit_length() // 16)))


@quick_jit("room", optimize=False)
def _deal(
    key: Array, known: Array, validation: Array | None, room: int
) -> tuple[Standard | None, Folds, Array]:
    scale = Standard.fit(known[:, None]) if known.ndim == 1 else None
    training = as_targets(known, scale)
    folds = Folds.deal(
        key, training, None if validation is None else as_targets(validation, scale), room
    )
    return scale, folds, label_spreading.choose_depths(training)


def _fit_network(
    settings: Settings,
    key: Array,
    fold: Array | int,
    inputs: network.Inputs,
    rows: Array,
    kept: Targets,
    many: AnyArray,
) -> network.Network:
    return network.fit(
        key,
        fold,
        inputs,
        rows,
        kept,
        many,
        hidden=settings.hidden,
        dropout=settings.dropout,
        learning_rate=settings.learning_rate,
        weight_decay=min(settings.weight_decay, default=None),
        epochs=settings.max_epochs,
    )


def _report(progress: Progress, stage: str, done: int, total: int, result: object) -> None:
    """Tell `progress` once the `result` is there, which it never is in traced code."""
    if not is_traced(result):
        jax.block_until_ready(result)
        progress(stage, done, total)

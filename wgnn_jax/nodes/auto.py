"""The default classifier. The numbered steps are those of docs/method.md."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost
from wgnn_jax.embedding.layers import barycenter_hop
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.graph.means import Diffusion, diffusion
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.learning.holdout import enough_folds, stratified_folds
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.nodes import base_models, mlp, stacking
from wgnn_jax.nodes.attributes import Attributes, Missingness
from wgnn_jax.nodes.evaluation import Findings, cross_validate
from wgnn_jax.nodes.features import Centre, Features, fill_factors, find_holes, hole_pattern
from wgnn_jax.nodes.labels import Labels, one_hot
from wgnn_jax.nodes.scaling import ColumnScaler
from wgnn_jax.nodes.settings import checked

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
    dropout: float = 0.5  # This and the rate are those of "paper".
    learning_rate: float = 0.01
    weight_decay: tuple[float, ...] = ()  # One value. With none, it is 1 / labels.
    max_epochs: int = 15  # Sets the length of the cosine schedule; nothing stops it early.


class Embedder(NamedTuple):
    """What steps 1 to 3 learn, with which they treat a new graph as they did the fitted one."""

    scaler: ColumnScaler
    means: np.ndarray  # [attributes], once scaled
    s: np.ndarray  # [k]
    vt: np.ndarray  # [k, attributes]
    centre: Centre | None  # None only while it is being fitted


class Params(NamedTuple):
    settings: Settings
    embedder: Embedder
    base_models: base_models.BaseModels
    stack: stacking.Stack


def choose_settings(holes: Missingness, given: Mapping[str, object]) -> Settings:
    """The defaults, whatever the `holes`, under the caller's settings."""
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
    settings: Settings,
    graph: Graph,
    attributes: Attributes,
    labels: Labels,
    estimate: bool,
    seed: int,
    progress: Progress,
) -> tuple[Params, Findings]:
    """Learn to classify the nodes. With `estimate`, also judge that on held-out labels."""
    # 1 to 3. Everything that needs no label.
    embedder, features = _fit_embedder(settings, graph, attributes, seed, progress)

    # 4. Base models, as a function of the nodes whose labels they may see.
    fit_network = partial(
        mlp.fit_on_features,
        seed=seed,
        hidden=settings.hidden,
        dropout=settings.dropout,
        learning_rate=settings.learning_rate,
        weight_decay=min(settings.weight_decay, default=1 / len(labels.training)),
        epochs=settings.max_epochs,
    )
    scored_by = base_models.fitter(features, labels, fit_network)

    # 5. Stack and smooth. The estimate and the stack cut the labels into the same folds, so most
    # of the base models that one of them asks for have been fitted for the other.
    folds = stratified_folds(labels.training, labels.codes, seed)
    train_on = partial(stacking.fit_stack, scored_by, features.walk, labels, folds, seed)
    judged = enough_folds(folds) if estimate else []
    (stack, losses), probabilities, trial = cross_validate(train_on, labels, judged, progress)

    params = Params(settings, embedder, scored_by(labels.training).models, stack)
    weights = {name: blend.weights.tolist() for name, blend in stack.with_labels._asdict().items()}
    curve, embedding = np.array([*enumerate(losses)]), _as_embedding(embedder, features)
    return params, Findings(probabilities, embedding, {"weights": weights}, curve, trial)


def predict(params: Params, graph: Graph, attributes: Attributes, codes: np.ndarray) -> np.ndarray:
    """Probabilities `[nodes, classes]`. `codes` holds each node's class, or -1 if it is unknown."""
    embedder = params.embedder
    own = embedder.scaler.transform(attributes).filled(embedder.means, centred=True)
    features, _ = _features(params.settings, embedder, graph, attributes, jax.device_put(own))
    classes, dtype = len(params.stack.with_labels.of_models.offsets), features.depths.dtype
    known = one_hot(codes, classes, dtype) if (codes >= 0).any() else None
    scores = base_models.scores(params.base_models, features, known)
    return stacking.predict(params.stack, scores, features.walk, known)


def embed(
    settings: Settings, graph: Graph, attributes: Attributes, seed: int, progress: Progress
) -> Embedding:
    """Steps 1 to 3 alone."""
    return _as_embedding(*_fit_embedder(settings, graph, attributes, seed, progress))


def _fit_embedder(
    settings: Settings, graph: Graph, attributes: Attributes, seed: int, progress: Progress
) -> tuple[Embedder, Features]:
    # 1. Scale, then centre, with zero in the holes.
    progress("Factorising", 0, 1)
    scaler = ColumnScaler.fit(attributes)
    scaled = scaler.transform(attributes)
    means = scaled.column_means()
    own = jax.device_put(scaled.filled(means, centred=True))
    del scaled  # It is as large as the attributes.

    # 2. Factorise...
    key = jax.random.key(seed)
    _, s, vt = nonzero_svd(own, settings.rank, key, _SVD_ITERATIONS, mesh_of(graph))
    progress("Factorising", 1, 1)

    embedder = Embedder(scaler, means, s, vt, centre=None)
    features, centre = _features(settings, embedder, graph, attributes, own, progress)
    return embedder._replace(centre=centre), features


def _features(
    settings: Settings,
    embedder: Embedder,
    graph: Graph,
    attributes: Attributes,
    own: Array | SparseMatrix,
    progress: Progress = ignore,
) -> tuple[Features, Centre]:
    # ...and fill along the graph.
    progress("Wasserstein layers", 0, 1)
    walk, vt = diffusion(graph, own.shape[0]), embedder.vt
    holes = find_holes(attributes, settings.rank, vt.dtype)
    along_graph = settings.fill == "graph"
    factors, filled, centre = fill_factors(walk, own, vt, holes, along_graph, embedder.centre)

    # 3. Wasserstein layers.
    depths = _wasserstein_layers(settings, graph, walk, filled, embedder.s)
    features = Features(walk, own, factors, hole_pattern(attributes, holes, vt), depths)
    jax.block_until_ready(features)
    progress("Wasserstein layers", 1, 1)
    return features, centre


def _wasserstein_layers(
    settings: Settings, graph: Graph, walk: Diffusion, filled: Array, s: np.ndarray
) -> Array:
    # Two bins are no factor's: the coverage that `fill_factors` adds, and the softmax's reference.
    cost = scaled_cost(s, 2, settings.cost == "squared", settings.epsilon)
    if settings.max_iterations == 1:
        hop = one_step_hop(walk, cost, settings.epsilon)
    else:
        stopping = settings.max_iterations, settings.tolerance
        hop = barycenter_hop(graph, (len(filled), len(cost)), cost, settings.epsilon, *stopping)
    depths = sorted({0, 1, settings.hops, settings.layers * settings.hops})
    return at_depths(hop, filled, tuple(depths))


def _as_embedding(embedder: Embedder, features: Features) -> Embedding:
    """The mean over the depths, in the space of the scaled and centred attributes."""
    without_coverage = np.mean(np.asarray(features.depths), axis=0)[:, :-1]
    return Embedding(*jax.device_put((without_coverage, embedder.vt)))

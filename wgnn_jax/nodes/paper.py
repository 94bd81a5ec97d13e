"""WGNN as published: Algorithm 2 of Chen et al. (2021). The steps are those of docs/method.md."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from flax.typing import VariableDict

from wgnn_jax.embedding.fitted_layers import fitted_layers
from wgnn_jax.embedding.layers import PAPER_EPSILON, PAPER_STEPS
from wgnn_jax.embedding.pullback import Embedding, pull_back
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.graph.sparse import multiply
from wgnn_jax.learning.holdout import Fold, enough_folds, stratified_folds
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.learning.training import Trained
from wgnn_jax.nodes import mlp
from wgnn_jax.nodes.attributes import Attributes, Missingness
from wgnn_jax.nodes.evaluation import Findings
from wgnn_jax.nodes.labels import Labels
from wgnn_jax.nodes.settings import checked

# With no label to spare for validation, the head trains for this many epochs.
_BLIND_EPOCHS = 200


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """From Section 4.2.1 of the paper, unless a comment says otherwise."""

    rank: int = 64
    layers: int  # This and `hops` follow the holes; see `choose_settings`.
    hops: int
    epsilon: float = PAPER_EPSILON
    max_iterations: int = PAPER_STEPS
    tolerance: float = 0.0
    fill: str = "zero"  # The authors' code has "mean".
    cost: str = "squared"  # The authors' code has "absolute".
    hidden: tuple[int, ...] = (128,)
    dropout: float = 0.5  # From the authors' code.
    learning_rate: float = 0.01
    # The authors' code fixes one for each missing rate. Here validation labels choose.
    weight_decay: tuple[float, ...] = (0.0, 5e-4, 2e-3, 5e-3, 2e-2)
    max_epochs: int = 1000  # The paper sets no bound.
    patience: int = 100


class Embedder(NamedTuple):
    """What steps 1 to 3 learn, with which they treat a new graph as they did the fitted one."""

    fill: np.ndarray  # [attributes]: what goes in each column's holes
    s: np.ndarray  # [k]
    vt: np.ndarray  # [k, attributes]
    orthogonalizers: list[np.ndarray]  # [k, k], one a layer


class Params(NamedTuple):
    settings: Settings
    embedder: Embedder
    head: VariableDict


class Head(NamedTuple):
    weights: VariableDict
    chosen: dict[str, object]  # the weight decay and the epochs
    curve: np.ndarray  # [points, 2]: epochs, and the validation error at each


def choose_settings(holes: Missingness, given: Mapping[str, object]) -> Settings:
    """The paper gives layers and hops for rates from 0.1 to 0.9. Other rates take the nearest's."""
    if holes.kind == "entire":
        layers, hops = (10, 2) if holes.rate < 0.55 else (14, 6)
    else:
        layers, hops = 14, 2 if holes.rate < 0.35 else 4 if holes.rate < 0.65 else 6
    defaults = Settings(layers=layers, hops=hops)
    settings = override(defaults, checked(given, fills=("zero", "mean")), "paper")
    if not settings.weight_decay:
        raise ValueError("weight_decay must be a number, or several to choose among; got none.")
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
    embedder, embedding = _fit_embedder(settings, graph, attributes, seed, progress)

    # 4. The head: without each fold that is judged, and then on all the labels.
    judged = enough_folds(stratified_folds(labels.training, labels.codes, seed)) if estimate else []
    out_of_fold = np.full((len(labels.codes), len(labels.classes)), np.nan, np.float32)
    for done, (kept, held) in enumerate(judged):
        progress("Training", done, len(judged) + 1)
        out_of_fold[held] = fit_head(settings, embedding, labels, seed, kept)[1][held]
    progress("Training", len(judged), len(judged) + 1)
    head, probabilities = fit_head(settings, embedding, labels, seed, labels.training)
    progress("Training", len(judged) + 1, len(judged) + 1)

    params = Params(settings, embedder, head.weights)
    return params, Findings(probabilities, out_of_fold, embedding, head.chosen, head.curve)


def predict(params: Params, graph: Graph, attributes: Attributes) -> np.ndarray:
    """Probabilities `[nodes, classes]`."""
    _, embedding = _embedded(params.settings, params.embedder, graph, attributes)
    return np.array(mlp.probabilities(params.head, embedding))


def embed(
    settings: Settings, graph: Graph, attributes: Attributes, seed: int, progress: Progress
) -> Embedding:
    """Steps 1 to 3 alone."""
    return _fit_embedder(settings, graph, attributes, seed, progress)[1]


def fit_head(
    settings: Settings, embedding: Embedding, labels: Labels, seed: int, kept: np.ndarray
) -> tuple[Head, np.ndarray]:
    """The MLP trained on the `kept` nodes, and its probabilities for every node.

    Validation labels choose the weight decay and the epochs. If the caller marked none, a quarter
    of `kept` chooses, and the head is then trained again on all of it.
    """
    on_host = jax.device_get(embedding)

    def labelled(nodes: np.ndarray) -> mlp.Labelled:
        return mlp.Labelled._make((on_host.take(nodes), labels.codes[nodes]))

    def run(nodes: np.ndarray, held: np.ndarray | None, decay: float, epochs: int) -> Trained:
        return mlp.fit_on_embedding(
            labelled(nodes),
            None if held is None else labelled(held),
            float(decay),
            epochs,
            jax.random.key(seed),
            hidden=settings.hidden,
            num_classes=len(labels.classes),
            dropout=settings.dropout,
            learning_rate=settings.learning_rate,
            patience=settings.patience,
        )

    if labels.validation is None:
        folds = stratified_folds(kept, labels.codes, seed, count=4)
    else:
        folds = [Fold(kept, labels.validation)]
    if folds:
        runs = {d: run(*folds[0], d, settings.max_epochs) for d in settings.weight_decay}
        decay = max(runs, key=lambda d: float(runs[d].score))
        best, epochs = runs[decay], int(runs[decay].steps)
        final = run(kept, None, decay, epochs) if labels.validation is None else best
    else:
        decay, epochs = min(settings.weight_decay), min(_BLIND_EPOCHS, settings.max_epochs)
        best = final = run(kept, None, decay, epochs)
    errors = best.curve() + np.array([0, 1])  # A curve holds minus the accuracy.
    head = Head(final.params, {"weight_decay": decay, "epochs": epochs}, errors)
    return head, np.array(mlp.probabilities(head.weights, embedding))


def _fit_embedder(
    settings: Settings, graph: Graph, attributes: Attributes, seed: int, progress: Progress
) -> tuple[Embedder, Embedding]:
    # 1. Fill the holes with constants, and factorise.
    progress("Factorising", 0, 1)
    fill, key = attributes.column_means() * (settings.fill == "mean"), jax.random.key(seed)
    _, s, vt = nonzero_svd(attributes.filled(fill), settings.rank, key, mesh=mesh_of(graph))
    progress("Factorising", 1, 1)
    return _embedded(settings, Embedder(fill, s, vt, []), graph, attributes, progress)


def _embedded(
    settings: Settings,
    embedder: Embedder,
    graph: Graph,
    attributes: Attributes,
    progress: Progress = ignore,
) -> tuple[Embedder, Embedding]:
    fill, s, vt, orthogonalizers = embedder
    u = np.asarray(multiply(attributes.filled(fill), vt.T))
    u = np.clip(u / np.where(s > 0, s, 1), -1, 1)

    # 2. Wasserstein layers.
    total, orthogonalizers = fitted_layers(
        graph,
        u,
        s,
        layers=settings.layers,
        hops=settings.hops,
        collect=np.add,
        collected=np.zeros_like(u),
        report=partial(progress, "Wasserstein layers"),
        orthogonalizers=orthogonalizers,
        squared=settings.cost == "squared",
        epsilon=settings.epsilon,
        max_iterations=settings.max_iterations,
        tolerance=settings.tolerance,
    )

    # 3. Pull the layers' mean back to the attributes' space.
    return Embedder(fill, s, vt, orthogonalizers), pull_back(total / settings.layers, s, vt)

"""Node classification with missing attributes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.estimators.attributes import read_attributes
from wgnn_jax.estimators.embedder import Progress, embed_attributes, ignore
from wgnn_jax.estimators.labels import Labels, hold_out, read_labels
from wgnn_jax.estimators.presets import (
    EmbeddingSettings,
    embedding_settings,
    head_settings,
    seed_of,
)
from wgnn_jax.graph.construct import as_graph, count_nodes
from wgnn_jax.tasks.classification import HeadSettings, Labelled, fit_head, probabilities
from wgnn_jax.tasks.training import Trained

# With no label to spare for validation, training takes this many epochs.
_BLIND_EPOCHS = 200


class WGNNClassifier(BaseEstimator):
    """Classifies a graph's nodes from a WGNN embedding of their incomplete attributes.

    A setting left at None takes the preset's value, given here for `"paper"`.

    Args:
        preset: `"paper"`, the published method.
        random_state: Seeds the SVD, the held-out labels and the head.
        rank: The SVD's factors, which are the histograms' bins: 64.
        layers, hops: L and h, by the kind and rate of missingness.
        epsilon, max_iterations, tolerance: Of each barycenter: 0.01, 100 and 0.
        fill: What the SVD sees in the holes: `"zero"`, or the column's `"mean"`.
        cost: Between factors: `"squared"` is |s_i² - s_j²|, `"absolute"` is |s_i - s_j|.
        hidden: The widths of the head's hidden layers.
        dropout, learning_rate: 0.5 and 0.01.
        weight_decay: A value, or candidates to choose from on validation labels.
        max_epochs, patience: 1000 and 100.

    Attributes:
        classes_: The training labels, sorted: the columns of `predict_proba`.
        embedding_: The fitted graph's `Embedding`.
        missingness_: The kind and rate of the holes found.
        settings_: Every setting as used, with the chosen `weight_decay` and `epochs`.
        validation_accuracy_: On the labels that made those choices, so a little optimistic; None
            if there were none.
    """

    def __init__(
        self,
        preset: str = "paper",
        random_state: int | None = 0,
        *,
        rank: int | None = None,
        layers: int | None = None,
        hops: int | None = None,
        epsilon: float | None = None,
        max_iterations: int | None = None,
        tolerance: float | None = None,
        fill: str | None = None,
        cost: str | None = None,
        hidden: int | Sequence[int] | None = None,
        dropout: float | None = None,
        learning_rate: float | None = None,
        weight_decay: float | Sequence[float] | None = None,
        max_epochs: int | None = None,
        patience: int | None = None,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.rank = rank
        self.layers = layers
        self.hops = hops
        self.epsilon = epsilon
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.fill = fill
        self.cost = cost
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.patience = patience

    def fit(
        self,
        graph: Any,
        x: Any,
        y: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        *,
        observed: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Embed the graph and train the head. `graph`, `x` and `observed` are as for `embed`.

        Args:
            y: `[nodes]`, numbers or text, with NaN or None where the label is unknown.
            train_mask: The nodes to train on; None means all labelled ones outside `val_mask`.
            val_mask: The nodes that choose the weight decay and stop training, and are never
                trained on. Without it, a quarter of the training labels choose, and the head is
                then trained again on all.
        """
        graph, progress = as_graph(graph), progress or ignore
        attributes = read_attributes(x, count_nodes(graph), observed)
        labels = read_labels(y, count_nodes(graph), train_mask, val_mask)
        holes, seed = attributes.missingness(), seed_of(self.random_state)
        settings = embedding_settings(self.preset, holes, **self._overrides(EmbeddingSettings))
        head = head_settings(self.preset, **self._overrides(HeadSettings))

        embedding = embed_attributes(graph, attributes, settings, seed, progress)
        trained, decay, accuracy = _train(embedding, labels, head, seed, progress)

        self.classes_, self.embedding_, self.missingness_ = labels.classes, embedding, holes
        self.network_, self.params_ = head.network(len(labels.classes)), trained.params
        chosen = {"weight_decay": decay, "epochs": int(trained.steps)}
        self.settings_ = dataclasses.asdict(settings) | dataclasses.asdict(head) | chosen
        self.validation_accuracy_ = accuracy
        return self

    def predict_proba(self) -> np.ndarray:
        """`[nodes, classes]`, for every node of the fitted graph."""
        check_is_fitted(self)
        return np.array(probabilities(self.network_, self.params_, self.embedding_))

    def predict(self) -> np.ndarray:
        """The likeliest label of every node of the fitted graph."""
        likeliest = self.predict_proba().argmax(axis=1)
        return self.classes_[likeliest]

    def _overrides(self, settings: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(settings)}


def _train(
    embedding: Embedding, labels: Labels, head: HeadSettings, seed: int, progress: Progress
) -> tuple[Trained, float, float | None]:
    """The trained head, its weight decay, and the accuracy on the labels that chose it."""
    on_host = jax.device_get(embedding)

    def fit(nodes: np.ndarray, checked: np.ndarray | None, decay: float, epochs: int) -> Trained:
        training, validation = (
            None if rows is None else Labelled(on_host.take(rows), labels.codes[rows])
            for rows in (nodes, checked)
        )
        key = jax.random.key(seed)
        return fit_head(head, len(labels.classes), training, validation, float(decay), epochs, key)

    kept, held = labels.training, labels.validation
    if held is None:
        kept, held = hold_out(labels.training, labels.codes, np.random.default_rng(seed))
    if held.size == 0:
        decay = min(head.weight_decay)
        return fit(kept, None, decay, min(_BLIND_EPOCHS, head.max_epochs)), decay, None

    runs = len(head.weight_decay) + (labels.validation is None)
    best = None
    for done, candidate in enumerate(head.weight_decay):
        progress("Training", done, runs)
        trained = fit(kept, held, candidate, head.max_epochs)
        if best is None or float(trained.score) > float(best.score):
            best, decay = trained, candidate
    assert best is not None
    accuracy = max(float(np.floor(float(best.score) * len(held) + 0.25)), 0) / len(held)
    if labels.validation is None:
        best = fit(labels.training, None, decay, int(best.steps))
    progress("Training", runs, runs)
    return best, decay, accuracy

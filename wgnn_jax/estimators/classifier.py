"""Node classification with missing attributes."""

import dataclasses
import importlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jax.sharding import Mesh
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.estimators.attributes import Schema, read_attributes
from wgnn_jax.estimators.auto_embedder import AutoEmbedder
from wgnn_jax.estimators.heads import AutoHead, PaperHead
from wgnn_jax.estimators.labels import enough_folds, read_known, read_labels, split_folds
from wgnn_jax.estimators.paper_embedder import PaperEmbedder
from wgnn_jax.estimators.presets import (
    EmbeddingSettings,
    embedding_settings,
    head_settings,
    seed_of,
)
from wgnn_jax.estimators.progress import Progress, ignore
from wgnn_jax.estimators.trust import Trial
from wgnn_jax.graph.construct import count_nodes, placed
from wgnn_jax.memory import check_memory
from wgnn_jax.tasks.ensemble import FEW_LABELS
from wgnn_jax.tasks.settings import HeadSettings

_STAGES: dict[str, Any] = {"auto": (AutoEmbedder, AutoHead), "paper": (PaperEmbedder, PaperHead)}


class WGNNClassifier(BaseEstimator):
    """Classifies a graph's nodes from a WGNN embedding of their incomplete attributes.

    A setting left at None takes the preset's value; docs/classification.md lists them.

    Args:
        preset: `"auto"`, which needs no tuning, or `"paper"`, the published method.
        random_state: Seeds the SVD, the held-out labels and the head.
        rank: The SVD's factors, which are the histograms' bins.
        layers, hops: L and h.
        epsilon, max_iterations, tolerance: Of each barycenter.
        fill: What goes in the holes: the column's `"mean"`; or `"graph"` under `"auto"`, `"zero"`
            under `"paper"`.
        cost: Between factors: `"squared"` is |s_i² - s_j²|, `"absolute"` is |s_i - s_j|.
        hidden, dropout, learning_rate, weight_decay, max_epochs, patience: Of the MLP.
        estimate: Whether to estimate the accuracy, which takes up to five more fits of the head.
            `"auto"` does, and `"paper"` does not.

    Attributes:
        classes_: The training labels, sorted: the columns of `predict_proba`.
        embedding_: The fitted graph's `Embedding`.
        missingness_: The kind and rate of the holes found.
        settings_: Every setting as used, with what the validation labels chose.
        estimated_accuracy_, accuracy_interval_: On the unlabelled nodes, with a 95% interval, from
            training labels held out of a whole fit. None without an estimate, or labels to spare.
        curve_: `[points, 2]`: training steps, and the validation loss or error at each.
        trial_: Those held-out labels, and what was predicted for them.
    """

    def __init__(
        self,
        preset: str = "auto",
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
        estimate: bool | None = None,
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
        self.estimate = estimate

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
        mesh: Mesh | None = None,
    ) -> Self:
        """Embed the graph and train the head. Other arguments are as for `embed`.

        Args:
            y: `[nodes]`, numbers or text, with NaN or None where the label is unknown.
            train_mask: The nodes to train on; None means all labelled ones outside `val_mask`.
            val_mask: The nodes that choose settings, and are never trained on or propagated.
                Without it, held-out training labels choose, and the head is then trained on all.
        """
        graph, progress = placed(graph, mesh), progress or ignore
        attributes = read_attributes(x, count_nodes(graph), observed)
        labels = read_labels(y, count_nodes(graph), train_mask, val_mask)
        holes, seed = attributes.missingness(), seed_of(self.random_state)
        settings = embedding_settings(self.preset, holes, **self._overrides(EmbeddingSettings))
        head = head_settings(self.preset, **self._overrides(HeadSettings))

        _check_memory(attributes.values, len(labels.classes), settings.rank)
        embedder, head_type = _STAGES[self.preset]
        if self.preset == "paper" or len(labels.training) > FEW_LABELS * len(labels.classes):
            # On JAX 0.12, importing Flax later would discard the programs compiled until then.
            importlib.import_module("flax.linen")

        self.embedder_, inputs = embedder.fit(graph, attributes, settings, seed, progress)
        estimate = self.preset == "auto" if self.estimate is None else self.estimate
        folds = enough_folds(split_folds(labels.training, labels.codes, seed)) if estimate else []
        trained_on, predicted = head_type.trainer(inputs, labels, head, seed), []
        for done, (kept, held) in enumerate([*folds, (labels.training, None)]):
            progress("Training", done, len(folds) + 1)
            self.head_, self.probabilities_ = trained_on(kept)
            if held is not None:
                predicted.append(self.probabilities_[held].argmax(axis=1))
        progress("Training", len(folds) + 1, len(folds) + 1)

        self.classes_, self.missingness_ = labels.classes, holes
        self.schema_ = Schema.of(attributes)
        self.embedding_ = inputs if self.preset == "paper" else self.embedder_.embedding(inputs)
        self.settings_ = dataclasses.asdict(settings) | dataclasses.asdict(head) | self.head_.chosen
        self.curve_ = self.head_.curve
        self.trial_ = self.estimated_accuracy_ = self.accuracy_interval_ = None
        if folds:
            held = np.concatenate([fold.held for fold in folds])
            self.trial_ = Trial(labels.codes[held], np.concatenate(predicted))
            others = np.bincount(labels.training, minlength=len(labels.codes)) == 0
            shares = self.probabilities_[others if others.any() else ~others].mean(axis=0)
            self.estimated_accuracy_, self.accuracy_interval_ = self.trial_.accuracy(shares)
        return self

    def predict_proba(
        self, graph: Any = None, x: Any = None, known_labels: Any = None, *, observed: Any = None
    ) -> np.ndarray:
        """`[nodes, classes]`, for the fitted graph or, without a refit, for another.

        Args:
            graph, x, observed: A graph with the same attribute columns; it may hold the old nodes.
            known_labels: `[nodes]`, like `y`. `"auto"` spreads them along the graph.
        """
        check_is_fitted(self, "classes_")
        if graph is None and x is None and known_labels is None and observed is None:
            return self.probabilities_.copy()
        if graph is None or x is None:
            raise ValueError("Pass both a graph and its attributes x, or nothing at all.")
        graph = placed(graph, None)
        nodes = count_nodes(graph)
        attributes = read_attributes(x, nodes, observed, self.schema_)
        labels = np.full(nodes, np.nan) if known_labels is None else known_labels
        known = read_known(labels, nodes, self.classes_)
        return self.head_.probabilities(self.embedder_.transform(graph, attributes, ignore), known)

    def predict(
        self, graph: Any = None, x: Any = None, known_labels: Any = None, *, observed: Any = None
    ) -> np.ndarray:
        """The likeliest label of every node; the arguments are those of `predict_proba`."""
        likeliest = self.predict_proba(graph, x, known_labels, observed=observed).argmax(axis=1)
        return self.classes_[likeliest]

    def _overrides(self, settings: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(settings)}


def _check_memory(x: Any, classes: int, rank: int) -> None:
    floats = 2 * x.size + x.shape[0] * (8 * min(rank, x.shape[1]) + 25 * classes)
    job = f"Classifying {x.shape[0]:,} nodes into {classes:,} classes"
    check_memory(4 * floats, job, on_device=True)

"""Each preset's head behind one face: fit on some labels, and give every node probabilities."""

import dataclasses
from typing import Any

import jax
import numpy as np

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.estimators.labels import Labels, split_folds
from wgnn_jax.tasks.ensemble import Ensemble, Fold, Problem, ensemble_probabilities, fit_ensemble
from wgnn_jax.tasks.settings import HeadSettings
from wgnn_jax.tasks.views import Features

# With no label to spare for validation, the paper's head trains for this many epochs.
_BLIND_EPOCHS = 200
# The default's few weights need no more held-out labels than the first, and use at most the second.
_ENOUGH_HELD, _MOST_HELD = 500, 10_000


@dataclasses.dataclass(frozen=True)
class PaperHead:
    settings: HeadSettings
    num_classes: int
    params: Any
    chosen: dict[str, Any]
    curve: np.ndarray

    @classmethod
    def fit(
        cls,
        embedding: Embedding,
        labels: Labels,
        kept: np.ndarray,
        settings: HeadSettings,
        seed: int,
    ) -> "PaperHead":
        from wgnn_jax.tasks.classification import Labelled, fit_head

        on_host, count = jax.device_get(embedding), len(labels.classes)

        def fit(nodes: np.ndarray, checked: np.ndarray | None, decay: float, epochs: int) -> Any:
            training, validation = (
                None if rows is None else Labelled(on_host.take(rows), labels.codes[rows])
                for rows in (nodes, checked)
            )
            key = jax.random.key(seed)
            return fit_head(settings, count, training, validation, float(decay), epochs, key)

        own = labels.validation is None
        folds = split_folds(kept, labels.codes, 4, seed) if own else [(kept, labels.validation)]
        decay, epochs = min(settings.weight_decay), min(_BLIND_EPOCHS, settings.max_epochs)
        if folds:
            runs = {d: fit(*folds[0], d, settings.max_epochs) for d in settings.weight_decay}
            decay = max(runs, key=lambda d: float(runs[d].score))
            epochs = int(runs[decay].steps)
        best = fit(kept, None, decay, epochs) if own else runs[decay]
        curve = (runs[decay] if folds else best).curve() + np.array([0, 1])
        return cls(settings, count, best.params, {"weight_decay": decay, "epochs": epochs}, curve)

    def probabilities(self, embedding: Embedding, known: np.ndarray) -> np.ndarray:
        """This head reads no labels."""
        from wgnn_jax.tasks.classification import probabilities

        return np.array(probabilities(self.settings, self.num_classes, self.params, embedding))


@dataclasses.dataclass(frozen=True)
class AutoHead:
    settings: HeadSettings
    num_classes: int
    ensemble: Ensemble
    chosen: dict[str, Any]
    curve: np.ndarray

    @classmethod
    def fit(
        cls, features: Features, labels: Labels, kept: np.ndarray, settings: HeadSettings, seed: int
    ) -> "AutoHead":
        if labels.validation is None:
            folds = split_folds(kept, labels.codes, 5, seed)
            folds = folds[: -(-5 * _ENOUGH_HELD // len(kept))]
        else:
            folds = [Fold(kept, labels.validation[labels.codes[labels.validation] >= 0])]
        rng = np.random.default_rng(seed)
        folds = [Fold(f.kept, rng.permutation(f.held)[:_MOST_HELD]) for f in folds if f.held.size]
        count, final = len(labels.classes), len(kept) == len(labels.training)
        problem = Problem(features, labels.codes, labels.training, count, settings, seed)
        # With no label to spare, the views are weighed on the labels that they were fitted to.
        ensemble = fit_ensemble(problem, kept, folds or [Fold(kept, kept)], inductive=final)
        weights = {name: m.weights.tolist() for name, m in ensemble.with_labels._asdict().items()}
        losses = np.concatenate([mixture.losses for mixture in ensemble.with_labels])
        return cls(settings, count, ensemble, {"weights": weights}, np.array([*enumerate(losses)]))

    def probabilities(self, features: Features, known: np.ndarray) -> np.ndarray:
        """`known` holds each node's class, or -1."""
        one_hot = (known[:, None] == np.arange(self.num_classes)).astype(features.depths.dtype)
        given = one_hot if one_hot.any() else None
        return ensemble_probabilities(self.ensemble, self.settings, features, given)

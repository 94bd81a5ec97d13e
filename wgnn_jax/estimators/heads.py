"""Each preset's head behind one face: fit on some labels, and give every node probabilities."""

import dataclasses
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.estimators.labels import Labels, enough_folds, folds_within, split_folds
from wgnn_jax.tasks.ensemble import (
    Classifiers,
    Ensemble,
    Fitted,
    Fold,
    Problem,
    ensemble_probabilities,
    fit_classifiers,
    fit_ensemble,
    views_of,
)
from wgnn_jax.tasks.settings import HeadSettings
from wgnn_jax.tasks.views import Features

# With no label to spare for validation, the paper's head trains for this many epochs.
_BLIND_EPOCHS = 200
# The default's few weights use no more held-out labels than this.
_MOST_HELD = 10_000
_REMEMBERED_CELLS = 2**23  # nodes × classes; each has about 15 views

# From the nodes to train on, to a head and every node's probabilities.
Trainer = Callable[[np.ndarray], tuple[Any, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class PaperHead:
    settings: HeadSettings
    num_classes: int
    params: Any
    chosen: dict[str, Any]
    curve: np.ndarray

    @classmethod
    def trainer(
        cls, embedding: Embedding, labels: Labels, settings: HeadSettings, seed: int
    ) -> Trainer:
        def fit(kept: np.ndarray) -> tuple["PaperHead", np.ndarray]:
            head = cls._fit(embedding, labels, kept, settings, seed)
            return head, head.probabilities(embedding)

        return fit

    @classmethod
    def _fit(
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
        folds = split_folds(kept, labels.codes, seed, 4) if own else [(kept, labels.validation)]
        decay, epochs = min(settings.weight_decay), min(_BLIND_EPOCHS, settings.max_epochs)
        if folds:
            runs = {d: fit(*folds[0], d, settings.max_epochs) for d in settings.weight_decay}
            decay = max(runs, key=lambda d: float(runs[d].score))
            epochs = int(runs[decay].steps)
        best = fit(kept, None, decay, epochs) if own else runs[decay]
        curve = (runs[decay] if folds else best).curve() + np.array([0, 1])
        return cls(settings, count, best.params, {"weight_decay": decay, "epochs": epochs}, curve)

    def probabilities(self, embedding: Embedding, known: np.ndarray | None = None) -> np.ndarray:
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
    def trainer(
        cls, features: Features, labels: Labels, settings: HeadSettings, seed: int
    ) -> Trainer:
        """All its fits cut the labels into the same folds, and so share most of their work."""
        count = len(labels.classes)
        problem = Problem(features, labels.codes, labels.training, count, settings, seed)
        fitted_to, parts = _remembered(problem), split_folds(labels.training, labels.codes, seed)

        def fit(kept: np.ndarray) -> tuple["AutoHead", np.ndarray]:
            if labels.validation is None:
                folds = enough_folds(folds_within(kept, parts, labels.codes))
            else:
                folds = [Fold(kept, labels.validation[labels.codes[labels.validation] >= 0])]
            rng, final = np.random.default_rng(seed), len(kept) == len(labels.training)
            folds = [Fold(k, rng.permutation(held)[:_MOST_HELD]) for k, held in folds if held.size]
            # With no label to spare, the views are weighed on the labels that they were fitted to.
            ensemble, found = fit_ensemble(
                problem, fitted_to, kept, folds or [Fold(kept, kept)], inductive=final
            )
            mixtures = ensemble.with_labels._asdict()
            chosen = {"weights": {name: m.weights.tolist() for name, m in mixtures.items()}}
            losses = np.concatenate([mixture.losses for mixture in mixtures.values()])
            return cls(settings, count, ensemble, chosen, np.array([*enumerate(losses)])), found

        return fit

    def probabilities(self, features: Features, known: np.ndarray) -> np.ndarray:
        """`known` holds each node's class, or -1."""
        one_hot = (known[:, None] == np.arange(self.num_classes)).astype(features.depths.dtype)
        given = one_hot if one_hot.any() else None
        return ensemble_probabilities(self.ensemble, self.settings, features, given)


def _remembered(problem: Problem) -> Callable[[np.ndarray], Fitted]:
    """Fits to each set of nodes once, and keeps the latest views that there is room for."""
    dtype, cells = problem.training.dtype, len(problem.codes) * problem.num_classes

    @cache
    def classifiers(nodes: bytes) -> Classifiers:
        return fit_classifiers(problem, np.frombuffer(nodes, dtype))

    @lru_cache(max(1, _REMEMBERED_CELLS // cells))
    def fitted(nodes: bytes) -> Fitted:
        learned, known = classifiers(nodes), problem.known(np.frombuffer(nodes, dtype))
        return Fitted(learned, known, views_of(learned, problem.head, problem.features, known))

    return lambda nodes: fitted(nodes.tobytes())

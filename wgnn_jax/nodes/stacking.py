"""Stacking: blend the base models' scores, smooth the result along the graph, and blend again.

Both blends are weighed on labels that the base models have not seen.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgnn_jax.graph.means import Diffusion
from wgnn_jax.learning.blending import ClassBlend, fit_class_blend
from wgnn_jax.learning.holdout import Fold, enough_folds, folds_of
from wgnn_jax.nodes import label_spreading
from wgnn_jax.nodes.base_models import Scored
from wgnn_jax.nodes.labels import Labels

# How hard each blend's weights are pulled towards each other. The first has more, and more alike.
_MODEL_EVENNESS = 0.1
_SMOOTHING_EVENNESS = 0.03
# The weights are few, so more held-out labels than this in a fold would only cost time.
_MOST_HELD = 10_000


class Blends(NamedTuple):
    of_models: ClassBlend
    of_smoothings: ClassBlend


class Stack(NamedTuple):
    with_labels: Blends
    without_labels: Blends | None  # for graphs on which no label is known; only a final fit has it


def fit_stack(
    scored_by: Callable[[np.ndarray], Scored],
    walk: Diffusion,
    labels: Labels,
    folds: list[Fold],
    seed: int,
    kept: np.ndarray,
) -> tuple[tuple[Stack, np.ndarray], np.ndarray]:
    """The stack for the `kept` training nodes with its fit's losses, and its probabilities.

    `folds` are those of all the training nodes. The scores of every fold of a large graph would
    not fit in memory, so `scored_by` is asked for them a second time, the latest first.
    """
    folds = _judging_folds(labels, kept, folds, seed)
    classes = np.concatenate([labels.codes[fold.held] for fold in folds])
    # Each blend is fitted for a graph with labels, and in the final fit also for one without.
    cases = (False, True) if len(kept) == len(labels.training) else (True,)
    first, second, losses = {}, {}, {}

    held = np.concatenate([scored_by(fold.kept).scores[:, fold.held] for fold in folds], axis=1)
    for labelled in cases:
        scores = held if labelled else held[: -label_spreading.SCORES]
        first[labelled], losses[labelled] = fit_class_blend(scores, classes, _MODEL_EVENNESS)

    def smoothed(nodes: np.ndarray, labelled: bool) -> np.ndarray:
        _, known, scores = scored_by(nodes)
        return _smoothed(first[labelled], scores, walk, known if labelled else None)

    parts: dict[bool, list[np.ndarray]] = {labelled: [] for labelled in cases}
    of_kept = None  # With validation labels, the one fold trains on `kept` and so gives this too.
    for fold in reversed(folds):
        for labelled in cases:
            smoothings = smoothed(fold.kept, labelled)
            parts[labelled].insert(0, smoothings[:, fold.held])
            if labelled and np.array_equal(fold.kept, kept):
                of_kept = smoothings
    for labelled in cases:
        held = np.concatenate(parts[labelled], axis=1)
        second[labelled], more = fit_class_blend(held, classes, _SMOOTHING_EVENNESS)
        losses[labelled] = np.concatenate([losses[labelled], more])

    blends = {labelled: Blends(first[labelled], second[labelled]) for labelled in cases}
    probabilities = second[True](smoothed(kept, True) if of_kept is None else of_kept)
    return (Stack(blends[True], blends.get(False)), losses[True]), probabilities


def predict(
    stack: Stack, scores: np.ndarray, walk: Diffusion, known: np.ndarray | None
) -> np.ndarray:
    """Probabilities `[nodes, classes]`, from the base models' `scores`."""
    blends = stack.without_labels if known is None else stack.with_labels
    assert blends is not None
    return blends.of_smoothings(_smoothed(blends.of_models, scores, walk, known))


def _judging_folds(labels: Labels, kept: np.ndarray, folds: list[Fold], seed: int) -> list[Fold]:
    """The folds on whose held-out labels the blends are weighed."""
    if labels.validation is None:
        folds = enough_folds(folds_of(kept, (fold.held for fold in folds), labels.codes))
    else:
        folds = [Fold(kept, labels.validation[labels.codes[labels.validation] >= 0])]
    rng = np.random.default_rng(seed)
    folds = [Fold(nodes, rng.permutation(held)[:_MOST_HELD]) for nodes, held in folds if held.size]
    # With no label to spare, the base models are weighed on the labels that they were fitted to.
    return folds or [Fold(kept, kept)]


def _smoothed(
    of_models: ClassBlend, scores: np.ndarray, walk: Diffusion, known: np.ndarray | None
) -> np.ndarray:
    probabilities = of_models(scores[: len(of_models.weights)])
    if known is not None:
        probabilities = np.where(known.any(axis=1, keepdims=True), known, probabilities)
    return np.asarray(label_spreading.smoothings(walk, probabilities))

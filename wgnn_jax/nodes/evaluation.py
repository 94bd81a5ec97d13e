"""Predictions for held-out targets, weighed to stand for the nodes whose target is unknown."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.nodes import likeness

# If this share of the unlabelled nodes lack something, they need held-out nodes that lack it too:
# this many, or at least half their share.
_NOTABLE_SHARE, _ENOUGH_ALIKE = 0.02, 30

# From what to take away from held-out nodes, to some of those nodes and their predictions then.
Deprive = Callable[[int], tuple[np.ndarray, np.ndarray]]


class Findings(NamedTuple):
    """What a fit found out about its own graph. None of it is needed to predict for another."""

    predictions: np.ndarray  # [nodes, classes], or [nodes] for a number
    out_of_fold: np.ndarray  # the same, each from a fit without the node; NaN if there was none
    embedding: Embedding
    chosen: dict[str, object]  # what the validation labels chose
    curve: np.ndarray  # [points, 2]: training steps, and the validation loss or error at each

    @property
    def held(self) -> np.ndarray:
        """The nodes that have an out-of-fold prediction."""
        return np.flatnonzero(~np.isnan(self.out_of_fold.reshape(len(self.predictions), -1)[:, 0]))


class Sample(NamedTuple):
    """Held-out nodes that stand for the unlabelled ones. A node may be in it more than once."""

    truth: np.ndarray  # classes or numbers
    predictions: np.ndarray
    around: np.ndarray  # their `likeness.surroundings`
    weights: np.ndarray  # They sum to 1.


def stand_ins(
    findings: Findings,
    truth: np.ndarray,
    training: np.ndarray,
    around: np.ndarray,
    deprive: Deprive | None,
) -> Sample:
    """Weigh the held-out nodes by how like those outside `training` they are.

    Nodes that lack edges, attributes or both are each stood for by held-out nodes that lack the
    same. Where there are too few, other held-out nodes are `deprive`d of it.
    """
    held, lacking = findings.held, likeness.lacks(around)
    others = np.bincount(training, minlength=len(truth)) == 0
    others = others if others.any() else ~others
    shares = np.bincount(lacking[others], minlength=4) / others.sum()
    counts = np.bincount(lacking[held], minlength=4)
    scarce = counts < np.minimum(_ENOUGH_ALIKE, shares * len(held) / 2)
    possible = [likeness.EDGES, likeness.ATTRIBUTES] if deprive else []
    apart = [k for k in (*possible, likeness.BOTH) if scarce[k] and shares[k] >= _NOTABLE_SHARE]

    # Training labels are often balanced where the graph is not, so each class is reweighted.
    usual, by_class = others & ~np.isin(lacking, apart), np.ones(len(truth))
    if findings.predictions.ndim == 2 and usual.any():
        classes = findings.predictions[usual].mean(axis=0, dtype=float)
        by_class = (classes / np.maximum(np.bincount(truth[held], minlength=len(classes)), 1))[
            truth
        ]

    def part(nodes: np.ndarray, predictions: np.ndarray, own: np.ndarray, of: np.ndarray) -> Sample:
        weights = likeness.balanced(own, by_class[nodes], around[of]) * of.sum() / others.sum()
        return Sample(truth[nodes], predictions, own, weights)

    parts = []
    for kind in apart:
        alike = others & (lacking == kind)
        if kind == likeness.BOTH:  # Such nodes all get one prediction, whatever their target.
            nodes, predictions = held, findings.predictions[np.full(len(held), alike.argmax())]
        elif deprive is not None:
            nodes, predictions = deprive(kind)
        parts.append(part(nodes, predictions, likeness.deprived(around[nodes], kind), alike))
    # A kind that has held-out nodes of its own is weighed by itself. The rest go together.
    separate = [k for k in range(1, 4) if k not in apart and not scarce[k] and counts[k]]
    group = np.where(np.isin(lacking, separate), lacking, likeness.NOTHING)
    for kind in np.unique(group[usual]):
        nodes = held[group[held] == kind] if (group[held] == kind).any() else held
        alike = usual & (group == kind)
        parts.append(part(nodes, findings.out_of_fold[nodes], around[nodes], alike))
    return Sample(*map(np.concatenate, zip(*parts, strict=True)))

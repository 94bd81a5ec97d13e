"""The default's base models: several cheap classifiers, each of which scores every node."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from wgnn_jax.nodes import label_spreading, mlp, ridge
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.labels import Labels, one_hot

# The MLP and the ridge on a node's own attributes need more labels than both of these give.
_LABELS_A_CLASS = 25
_LABELS_A_FACTOR = 2
# Scores are kept for this many nodes × classes in all. Each of those has about 15 scores.
_REMEMBERED_CELLS = 2**23

# From the features, the rows to train on and their one-hot targets, to a trained MLP.
FitNetwork = Callable[[Features, np.ndarray, np.ndarray], mlp.Network]


class BaseModels(NamedTuple):
    on_depths: ridge.Linear
    on_pattern: ridge.Linear
    on_attributes: ridge.Linear | None  # These two are None if the labels are few.
    network: mlp.Network | None


class Scored(NamedTuple):
    """What the labels of some nodes give."""

    models: BaseModels
    known: np.ndarray  # [nodes, classes]: those labels, one-hot, and zeros for the other nodes
    scores: np.ndarray  # [models, nodes, classes]


def fitter(
    features: Features, labels: Labels, fit_network: FitNetwork
) -> Callable[[np.ndarray], Scored]:
    """A function from some training nodes to what their labels give.

    It fits to each set of nodes once, and keeps the latest scores that there is room for.
    """
    classes, rows = len(labels.classes), labels.training
    many = has_many_labels(len(rows), classes, features.factors.shape[1])

    def known(nodes: bytes) -> np.ndarray:
        codes, shown = np.full(len(labels.codes), -1), np.frombuffer(nodes, rows.dtype)
        codes[shown] = labels.codes[shown]
        return one_hot(codes, classes, features.depths.dtype)

    @cache
    def models(nodes: bytes) -> BaseModels:
        # Every fit takes all the training rows, with zeros for those that it may not see. So they
        # all have one shape, and share their compiled programs.
        targets = known(nodes)[rows]
        on_depths, on_pattern = ridge.fit_on_features(features, rows, targets)
        return BaseModels(
            on_depths,
            on_pattern,
            ridge.fit_on_attributes(features.own, rows, targets) if many else None,
            fit_network(features, rows, targets) if many else None,
        )

    @lru_cache(max(1, _REMEMBERED_CELLS // (len(labels.codes) * classes)))
    def scored(nodes: bytes) -> Scored:
        shown = known(nodes)
        return Scored(models(nodes), shown, scores(models(nodes), features, shown))

    return lambda nodes: scored(nodes.tobytes())


def has_many_labels(labels: int, classes: int, factors: int) -> bool:
    return labels > max(_LABELS_A_FACTOR * factors, _LABELS_A_CLASS * classes)


def scores(models: BaseModels, features: Features, known: np.ndarray | None) -> np.ndarray:
    """`[models, nodes, classes]`. The last few are the `known` labels, spread, if there are any."""
    parts = [ridge.scores(models.on_depths, models.on_pattern, features)]
    if models.on_attributes is not None and models.network is not None:
        parts.append(models.on_attributes(features.own)[None])
        parts.append(mlp.scores(models.network, features)[None])
    if known is not None:
        parts.append(label_spreading.scores(features.walk, known))
    return np.concatenate(parts)

"""The protocols: a graph, a split of its labels and seeded holes, the same for every method."""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import roc_auc_score

import wgnn_jax as wg
from wgnn_jax.datasets.graphs import random_split

_POOL, _LABELS_A_CLASS = 1500, 20
# The quick modes' graphs, and how many attributes each has. "tiny" has more than the 64 factors
# that several methods take; "narrow" has so few that the default classifier uses all its stages.
_QUICK_GRAPHS = {"tiny": 70, "narrow": 12}


class Cell(NamedTuple):
    dataset: str
    split: str  # "public", or "component": the largest one, split as by Rossi et al. 2022
    kind: str
    rate: float

    def load(self, seed: int) -> wg.Dataset:
        data = self.complete(seed)
        return data._replace(x=wg.hide_attributes(data.x, self.rate, self.kind, seed))

    def complete(self, seed: int) -> wg.Dataset:
        if self.dataset == "synthetic":
            return wg.synthetic_graph(seed)
        if self.split == "component":
            return _pooled_split(_largest_component(self.dataset), np.random.default_rng(seed))
        has_ten = self.dataset in ("actor", "chameleon", "minesweeper")
        return _dataset(self.dataset, seed % 10 if has_ten else 0)


def score(data: wg.Dataset, scores: np.ndarray, nodes: np.ndarray) -> float:
    """Accuracy in percent; or ROC AUC with two classes, which is how Minesweeper is scored."""
    if scores.shape[1] == 2:
        return 100 * float(roc_auc_score(data.y[nodes], scores[nodes, 1] - scores[nodes, 0]))
    return 100 * float(np.mean(scores[nodes].argmax(axis=1) == data.y[nodes]))


def adjacency(data: wg.Dataset) -> scipy.sparse.csr_array:
    graph, n = data.graph, len(data.y)
    real = graph.senders != graph.receivers
    ends = graph.receivers[real], graph.senders[real]
    return scipy.sparse.csr_array((np.ones(real.sum(), np.float32), ends), (n, n))


def subgraph(data: wg.Dataset, kept: np.ndarray) -> wg.Dataset:
    return wg.Dataset(wg.as_graph(adjacency(data)[kept][:, kept]), *(a[kept] for a in data[1:]))


@cache
def _dataset(name: str, split: int) -> wg.Dataset:
    if name not in _QUICK_GRAPHS:
        return wg.load_dataset(name, split)
    whole = wg.synthetic_graph()
    graph, x, y, *_ = subgraph(whole, np.arange(len(whole.y)) % 5 == 0)
    masks = random_split(len(y), 0.5, 0.25, np.random.default_rng(split))
    return wg.Dataset(graph, x[:, : _QUICK_GRAPHS[name]], y, *masks)


@cache
def _largest_component(name: str) -> wg.Dataset:
    data = _dataset(name, 0)
    component = connected_components(adjacency(data))[1]
    return subgraph(data, component == np.bincount(component).argmax())


def _pooled_split(data: wg.Dataset, rng: np.random.Generator) -> wg.Dataset:
    labelled, node = ~np.isnan(data.y), np.arange(len(data.y))
    # Only the quick modes' graphs are so small that a full pool would leave nothing to test on.
    pool = rng.permutation(node[labelled])[: min(_POOL, 3 * len(node) // 4)]
    training = [pool[data.y[pool] == c][:_LABELS_A_CLASS] for c in np.unique(data.y[labelled])]
    train_mask, pooled = np.isin(node, np.concatenate(training)), np.isin(node, pool)
    return data._replace(
        train_mask=train_mask, val_mask=pooled & ~train_mask, test_mask=labelled & ~pooled
    )

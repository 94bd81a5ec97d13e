"""Graphs with tabular attributes and many known targets: two public ones, and two synthetic."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.metrics import r2_score, roc_auc_score

KNOWN_SHARE = 0.6
COUNTY_TARGETS = ("income", "election", "unemployment")


class Problem(NamedTuple):
    adjacency: scipy.sparse.csr_array
    x: np.ndarray
    y: np.ndarray  # floats for a number, and 0 or 1 as integers for a class
    known: np.ndarray  # [nodes] booleans

    @property
    def numerical(self) -> bool:
        return self.y.dtype.kind == "f"

    @property
    def unseen(self) -> np.ndarray:
        return ~self.known & ~np.isnan(self.y)

    def score(self, predicted: np.ndarray) -> float:
        """R² or ROC AUC on the unseen targets, in points."""
        measure = r2_score if self.numerical else roc_auc_score
        return 100 * float(measure(self.y[self.unseen], predicted[self.unseen]))


def load(name: str, hidden: float, seed: int, nodes: int = 4000) -> Problem:
    """With a `hidden` share of the cells missing. `nodes` is the size of a synthetic graph."""
    rng = np.random.default_rng(seed)
    if name in COUNTY_TARGETS:
        edges, x, y = _counties(name)
    elif name == "tolokers":
        with np.load(_folder() / "tolokers.npz") as arrays:
            edges, x, y = arrays["edges"], arrays["node_features"], arrays["node_labels"]
    else:
        edges, x, y = {"friends": _friends_of_friends, "degree": _by_degree}[name](nodes, rng)
    edges = edges[edges[:, 0] != edges[:, 1]]
    listed = scipy.sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (len(y), len(y)))
    x = np.where(rng.random(x.shape) < hidden, np.nan, x).astype(np.float32)
    known = (rng.random(len(y)) < KNOWN_SHARE) & ~np.isnan(y)
    return Problem((listed + listed.T > 0).astype(np.float32), x, y, known)


def _folder() -> Path:
    return Path(os.environ["WGNN_DATA"], "graphs")


def _counties(target: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    table = pd.read_csv(_folder() / "counties" / "nodes.csv", index_col="id")
    ends = pd.read_csv(_folder() / "counties" / "edges.csv")
    edges = np.stack([table.index.get_indexer(ends[end]) for end in ends], axis=1)
    y = table.pop(target).to_numpy(float)
    return edges, table.to_numpy(float), y


def _friends_of_friends(
    nodes: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node has a taste for one class of friends, which has nothing to do with its own."""
    y, taste = rng.integers(2, size=nodes), rng.beta(2, 2, nodes)
    choosers = np.repeat(np.arange(nodes), 10)
    wanted = rng.random(len(choosers)) < taste[choosers]
    friends = [rng.choice(np.flatnonzero(y == label), len(choosers)) for label in (0, 1)]
    x = rng.normal(size=(nodes, 8)) + 0.3 * np.outer(y, np.arange(8) < 2)
    return np.stack([choosers, np.where(wanted, friends[1], friends[0])], axis=1), x, y


def _by_degree(nodes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The target rises and falls with the degree, and also depends on two attributes."""
    pull = rng.lognormal(size=nodes)
    edges = rng.choice(nodes, (8 * nodes, 2), p=pull / pull.sum())
    x, degree = rng.normal(size=(nodes, 8)), np.bincount(edges.ravel(), minlength=nodes)
    signal = np.sin(3 * np.log1p(degree)) + 0.5 * x[:, 0] * (degree > 10) + 0.3 * np.abs(x[:, 1])
    return edges, x, signal + 0.4 * rng.normal(size=nodes)

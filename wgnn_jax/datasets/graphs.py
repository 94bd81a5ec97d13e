"""Public graphs with node labels."""

import pickle
import warnings
from typing import NamedTuple

import jraph
import numpy as np
import scipy.sparse

from wgnn_jax.arrays import check_choice, check_count
from wgnn_jax.datasets.downloads import PHOTO, fetch
from wgnn_jax.graph.construct import make_graph

_PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data/"
_PHOTO_URL = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz/"
_HETEROPHILOUS_URL = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/"
_HETEROPHILOUS = {"actor": "actor", "chameleon": "chameleon_filtered", "minesweeper": "minesweeper"}

DATASETS = ("cora", "citeseer", "pubmed", "photo", *_HETEROPHILOUS)


class Dataset(NamedTuple):
    """An undirected graph, its attributes and labels (NaN where there are none), and a split."""

    graph: jraph.GraphsTuple
    x: np.ndarray
    y: np.ndarray
    train_mask: np.ndarray
    val_mask: np.ndarray
    test_mask: np.ndarray


def load_dataset(name: str, split: int = 0) -> Dataset:
    """A public graph, from the folder named by `WGNN_DATA` or else downloaded once.

    - "cora", "citeseer", "pubmed" (Yang et al. 2016): the one public split.
    - "photo" (Shchur et al. 2018) has none: `split` seeds one with 20 training and 30 validation
      nodes a class.
    - "actor", "chameleon", "minesweeper" (Platonov et al. 2023): `split` is one of their ten.
    """
    name, split = name.lower(), check_count("split", split, 0)
    check_choice("The data set", name, DATASETS)
    if name == "photo":
        return _photo(split)
    if name in _HETEROPHILOUS:
        check_choice("split", split, tuple(range(10)))
        return _heterophilous(_HETEROPHILOUS[name], split)
    check_choice("split", split, (0,))
    return _planetoid(name)


def random_split(
    count: int, train: float, val: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training, validation and test masks; `train` and `val` are shares of `count`."""
    place, ends = rng.permutation(count), np.round(count * np.cumsum([train, val]))
    return place < ends[0], (ends[0] <= place) & (place < ends[1]), ends[1] <= place


def _planetoid(name: str) -> Dataset:
    parts = ("test.index", "allx", "tx", "ally", "ty", "y", "graph")
    index, *paths = fetch([f"planetoid/ind.{name}.{part}" for part in parts], _PLANETOID_URL)
    with warnings.catch_warnings():  # Python 2 pickles, which name modules that have since moved.
        warnings.simplefilter("ignore")
        loaded = [pickle.loads(path.read_bytes(), encoding="latin1") for path in paths]
    all_x, test_x, all_y, test_y, train_y, neighbors = loaded
    n, test = len(neighbors), np.loadtxt(index, dtype=int)
    listed = np.concatenate([np.arange(len(all_y)), test])
    x = np.full((n, all_x.shape[1]), np.nan, np.float32)
    x[listed] = scipy.sparse.vstack([all_x, test_x]).toarray()
    y = np.full(n, np.nan)
    y[listed] = np.vstack([all_y, test_y]).argmax(axis=1)
    edges = np.array([(a, b) for a, others in neighbors.items() for b in others if a != b])
    node, training = np.arange(n), len(train_y)
    masks = node < training, (training <= node) & (node < training + 500), np.isin(node, test)
    graph = make_graph(edges[:, 0], edges[:, 1], n)
    return Dataset(graph, x, y if np.isnan(y).any() else y.astype(int), *masks)


def _photo(seed: int) -> Dataset:
    with np.load(fetch([PHOTO], _PHOTO_URL)[0]) as arrays:
        adjacency, x = (
            scipy.sparse.csr_array(
                tuple(arrays[f"{matrix}_{part}"] for part in ("data", "indices", "indptr")),
                tuple(arrays[f"{matrix}_shape"]),
            )
            for matrix in ("adj", "attr")
        )
        y = arrays["labels"].astype(int)
    senders, receivers = adjacency.nonzero()
    graph = make_graph(senders[senders != receivers], receivers[senders != receivers], len(y))
    rng, masks = np.random.default_rng(seed), np.zeros((3, len(y)), bool)
    for label, size in enumerate(np.bincount(y)):
        masks[:, y == label] = random_split(size, 20 / size, 30 / size, rng)
    return Dataset(graph, x.toarray(), y, *masks)


def _heterophilous(file: str, split: int) -> Dataset:
    with np.load(fetch([f"graphs/{file}.npz"], _HETEROPHILOUS_URL)[0]) as arrays:
        x, y, edges = arrays["node_features"], arrays["node_labels"], arrays["edges"]
        masks = [arrays[f"{part}_masks"][split] for part in ("train", "val", "test")]
    return Dataset(make_graph(edges[:, 0], edges[:, 1], len(y)), x, y, *masks)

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

# The sizes and counts of the splits, as the data sets' authors give them.
_PLANETOID_VALIDATION_NODES = 500
_PHOTO_TRAINING_PER_CLASS, _PHOTO_VALIDATION_PER_CLASS = 20, 30
_HETEROPHILOUS_SPLITS = 10

DATASETS = ("cora", "citeseer", "pubmed", "photo", *_HETEROPHILOUS)


class Dataset(NamedTuple):
    """A graph with node attributes, labels, and a split of its nodes.

    The first five fields are in the order that `WGNNClassifier.fit` takes them.

    Attributes:
        graph: The undirected graph, with each edge stored in both directions.
        x: The attributes, `[nodes, attributes]`, with NaN where there are none.
        y: The labels, `[nodes]`, counted from 0. They are integers, unless some node has no
            label: then they are floats, with NaN for that node.
        train_mask: `[nodes]` booleans, True for the nodes to train on.
        val_mask: `[nodes]` booleans, True for the validation nodes.
        test_mask: `[nodes]` booleans, True for the test nodes.

    Example:
        >>> import wgnn_jax as wg
        >>> graph, x, y, train_mask, val_mask, test_mask = wg.synthetic_graph()
        >>> x[train_mask].shape, y[test_mask].shape
        ((79, 100), (630,))
    """

    graph: jraph.GraphsTuple
    x: np.ndarray
    y: np.ndarray
    train_mask: np.ndarray
    val_mask: np.ndarray
    test_mask: np.ndarray


def load_dataset(name: str, split: int = 0) -> Dataset:
    """Load a public graph for node classification.

    Its files are looked for in the folder that the environment variable `WGNN_DATA` names, and
    are otherwise downloaded once to the user's cache.

    Args:
        name: `"cora"`, `"citeseer"` or `"pubmed"` (Yang et al. 2016); `"photo"` (Shchur et al.
            2018); or `"actor"`, `"chameleon"` or `"minesweeper"` (Platonov et al. 2023).
        split: The first three have one public split, 0, and the last three have ten, 0 to 9.
            `"photo"` has none, so `split` seeds a random one, with 20 training and 30 validation
            nodes in each class.

    Returns:
        A `Dataset` with dense attributes.

    Raises:
        ValueError: If there is no such data set or split, or a file fails its checksum.
        OSError: If a file is absent and can't be downloaded. The message says where to put it.

    Example:
        >>> import wgnn_jax as wg
        >>> wg.load_dataset("cora").x.shape  # doctest: +SKIP
        (2708, 1433)
        >>> wg.load_dataset("cora", split=1)
        Traceback (most recent call last):
        ValueError: split must be one of 0; got 1.
    """
    name, split = name.lower(), check_count("split", split, 0)
    check_choice("The data set", name, DATASETS)
    if name == "photo":
        return _photo(split)
    if name in _HETEROPHILOUS:
        check_choice("split", split, tuple(range(_HETEROPHILOUS_SPLITS)))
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
    """Read the files of Yang et al., which list the test nodes apart from all the others."""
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
    validating = (training <= node) & (node < training + _PLANETOID_VALIDATION_NODES)
    masks = node < training, validating, np.isin(node, test)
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
        train, val = _PHOTO_TRAINING_PER_CLASS / size, _PHOTO_VALIDATION_PER_CLASS / size
        masks[:, y == label] = random_split(size, train, val, rng)
    return Dataset(graph, x.toarray(), y, *masks)


def _heterophilous(file: str, split: int) -> Dataset:
    with np.load(fetch([f"graphs/{file}.npz"], _HETEROPHILOUS_URL)[0]) as arrays:
        x, y, edges = arrays["node_features"], arrays["node_labels"], arrays["edges"]
        masks = [arrays[f"{part}_masks"][split] for part in ("train", "val", "test")]
    return Dataset(make_graph(edges[:, 0], edges[:, 1], len(y)), x, y, *masks)

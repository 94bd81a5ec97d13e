"""Public ratings with side graphs, as split by Monti, Bronstein and Bresson (2017)."""

from typing import Any, NamedTuple

import jraph
import numpy as np
import scipy.sparse

from wgnn_jax.arrays import check_choice
from wgnn_jax.datasets.downloads import fetch
from wgnn_jax.graph.construct import make_graph

_URL = "https://github.com/fmonti/mgcnn/raw/master/Data/"
_FILES = {
    "flixster": "flixster/training_test_dataset_10_NNs.mat",
    "douban": "douban/training_test_dataset.mat",
    "movielens": "movielens/split_1.mat",
}


class RatingsDataset(NamedTuple):
    """Each split is users, items and ratings."""

    train: tuple[np.ndarray, np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray, np.ndarray]
    user_graph: jraph.GraphsTuple | None
    item_graph: jraph.GraphsTuple | None


def load_ratings(name: str) -> RatingsDataset:
    """One of "flixster", "douban" and "movielens" (100K), found as `load_dataset` finds graphs."""
    import h5py

    name = name.lower().removesuffix("-100k").removesuffix("100k")
    check_choice("The data set", name, tuple(_FILES))
    with h5py.File(fetch([f"ratings/{_FILES[name]}"], f"{_URL}{name}/")[0]) as file:
        return read_split(file)


def read_split(file: Any) -> RatingsDataset:
    ratings = _matrix(file["M"]).tocsr()
    pairs = [_matrix(file[mask]).nonzero() for mask in ("Otraining", "Otest")]
    train, test = ((users, items, ratings[users, items]) for users, items in pairs)
    graphs = [_graph(file[key]) if key in file else None for key in ("W_users", "W_movies")]
    return RatingsDataset(train, test, *graphs)


def _matrix(stored: Any) -> Any:
    if hasattr(stored, "shape"):
        return scipy.sparse.csr_array(stored[()].T)  # MATLAB stores by column.
    shape = int(stored.attrs["MATLAB_sparse"]), len(stored["jc"]) - 1
    return scipy.sparse.csc_array(tuple(stored[key][()] for key in ("data", "ir", "jc")), shape)


def _graph(stored: Any) -> jraph.GraphsTuple:
    adjacency = _matrix(stored)
    senders, receivers = adjacency.nonzero()
    return make_graph(senders, receivers, adjacency.shape[0])

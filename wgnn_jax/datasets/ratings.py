"""Public ratings with side graphs, as split by Monti, Bronstein and Bresson (2017)."""

from typing import TYPE_CHECKING, NamedTuple

import jraph
import numpy as np
import scipy.sparse

from wgnn_jax.arrays import check_choice
from wgnn_jax.datasets.downloads import fetch
from wgnn_jax.graph.construct import make_graph

if TYPE_CHECKING:
    import h5py

_URL = "https://github.com/fmonti/mgcnn/raw/master/Data/"
_FILES = {
    "flixster": "flixster/training_test_dataset_10_NNs.mat",
    "douban": "douban/training_test_dataset.mat",
    "movielens": "movielens/split_1.mat",
}


class RatingsDataset(NamedTuple):
    """Ratings split for training and testing, with graphs over the users and the items.

    Attributes:
        train: The users, the items and the ratings, each `[ratings]`. Users and items are
            positions from 0.
        test: The same for the test ratings.
        user_graph: An undirected graph with a node for each user, or None.
        item_graph: An undirected graph with a node for each item, or None.
    """

    train: tuple[np.ndarray, np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray, np.ndarray]
    user_graph: jraph.GraphsTuple | None
    item_graph: jraph.GraphsTuple | None


def load_ratings(name: str) -> RatingsDataset:
    """Load a public set of ratings, as split by Monti, Bronstein and Bresson (2017).

    Its file is looked for in the folder that the environment variable `WGNN_DATA` names, and is
    otherwise downloaded once to the user's cache.

    Args:
        name: `"flixster"`, `"douban"` or `"movielens"` (the 100K set).

    Returns:
        A named tuple of `train`, `test`, `user_graph` and `item_graph`. `train` and `test` each
        hold three `[ratings]` arrays: users, items and ratings. Douban's `item_graph` is None.

    Raises:
        ValueError: If there is no such data set, or its file fails its checksum.
        OSError: If the file is absent and can't be downloaded. The message says where to put it.

    Example:
        >>> import wgnn_jax as wg
        >>> users, items, ratings = wg.load_ratings("flixster").train  # doctest: +SKIP
        >>> wg.load_ratings("netflix")
        Traceback (most recent call last):
        ValueError: The data set must be one of 'flixster', 'douban', 'movielens'; got 'netflix'.
    """
    import h5py

    name = name.lower().removesuffix("-100k").removesuffix("100k")
    check_choice("The data set", name, tuple(_FILES))
    with h5py.File(fetch([f"ratings/{_FILES[name]}"], f"{_URL}{name}/")[0]) as file:
        return read_split(file)


def read_split(file: "h5py.File") -> RatingsDataset:
    """Read an open MATLAB v7.3 file that is laid out as Monti et al.'s are."""
    ratings = _matrix(file["M"]).tocsr()
    pairs = [_matrix(file[mask]).nonzero() for mask in ("Otraining", "Otest")]
    train, test = ((users, items, ratings[users, items]) for users, items in pairs)
    graphs = [_graph(file[key]) if key in file else None for key in ("W_users", "W_movies")]
    return RatingsDataset(train, test, *graphs)


def _matrix(stored: "h5py.Dataset | h5py.Group") -> scipy.sparse.sparray:
    """MATLAB saves a dense matrix as one data set, and a sparse one as a group of CSC arrays."""
    if hasattr(stored, "shape"):
        return scipy.sparse.csr_array(stored[()].T)  # MATLAB stores by column.
    shape = int(stored.attrs["MATLAB_sparse"]), len(stored["jc"]) - 1
    return scipy.sparse.csc_array(tuple(stored[key][()] for key in ("data", "ir", "jc")), shape)


def _graph(stored: "h5py.Dataset | h5py.Group") -> jraph.GraphsTuple:
    adjacency = _matrix(stored)
    senders, receivers = adjacency.nonzero()
    return make_graph(senders, receivers, adjacency.shape[0])

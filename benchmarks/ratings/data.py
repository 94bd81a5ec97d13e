"""Pairs for the benchmarks of ranking, and their scores."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import wgnn_jax as wg
from wgnn_jax.ratings.evaluation import ranking_scores


class Split(NamedTuple):
    train: tuple[np.ndarray, np.ndarray, np.ndarray | None]
    chosen: csr_array  # ones at the training pairs
    wanted: csr_array  # ones at the test pairs that count


def synthetic_clicks(pairs: int, users: int, items: int) -> tuple[np.ndarray, np.ndarray]:
    """About so many distinct pairs. Popularity and activity have long tails.

    Items form topics of 100, and topics form genres of 20. A user has three topics, and takes half
    of their items from those, three tenths from those topics' genres, and the rest from anywhere.
    """
    rng, count = np.random.default_rng(0), int(1.29 * pairs)  # Some are drawn twice.
    activity = np.cumsum(rng.lognormal(size=users))
    who = np.searchsorted(activity, np.sort(rng.random(count)) * activity[-1]).astype(np.int32)
    appeal = np.append(0, np.cumsum(rng.permutation((10.0 + np.arange(items)) ** -0.8)))
    favourites = np.searchsorted(appeal, rng.random((users, 3)) * appeal[-1]) - 1
    span = rng.choice(np.array([100, 2000, items], np.int32), count, p=[0.5, 0.3, 0.2])
    first = favourites[who, rng.integers(3, size=count)] // span * span
    low, high = appeal[first], appeal[np.minimum(first + span, items)]
    what = np.searchsorted(appeal, low + rng.random(count) * (high - low)) - 1
    keys = np.sort(who.astype(np.int64) * items + what)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return (keys // items).astype(np.int32), (keys % items).astype(np.int32)


def load_pairs(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Only MovieLens keeps its ratings. Another `name` is a file of users and items, with tabs."""
    if name == "tiny":
        return *synthetic_clicks(2000, 150, 150), None
    if name in ("movielens", "douban", "flixster"):
        users, items, ratings = map(np.concatenate, zip(*wg.load_ratings(name)[:2], strict=True))
        return users, items, ratings if name == "movielens" else None
    if name == "filmtrust":
        name = str(Path(os.environ["WGNN_DATA"], "ratings", "filmtrust", "filmtrust.inter"))
    table = pd.read_csv(name, sep="\t", usecols=[0, 1]).drop_duplicates()
    users, items = (pd.factorize(cells)[0] for _, cells in table.items())
    return users, items, None


def split(
    users: np.ndarray, items: np.ndarray, ratings: np.ndarray | None, seed: int, share: float = 0.2
) -> Split:
    """A random `share` of the pairs is the test. With ratings, those of 4 and more count."""
    test = np.random.default_rng(seed).random(len(users)) < share
    shape = int(users.max()) + 1, int(items.max()) + 1
    chosen, wanted = (
        csr_array((np.ones(part.sum(), np.float32), (users[part], items[part])), shape)
        for part in (~test, test if ratings is None else test & (ratings >= 4))
    )
    train = users[~test], items[~test], None if ratings is None else ratings[~test]
    return Split(train, chosen, wanted)


def ndcg(best: np.ndarray, wanted: csr_array) -> float:
    """`best` has a row of items for every user."""
    users = np.arange(len(best)).repeat(best.shape[1])
    hits = wanted[users, best.ravel()].reshape(best.shape) * (best >= 0)
    return float(ranking_scores(hits, np.diff(wanted.indptr))[0])

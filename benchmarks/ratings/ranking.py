"""nDCG@10 on a random fifth of the pairs, beside EASE at its best penalty. Resumable."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.linalg

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.ratings.data import Split, load_pairs, ndcg, split
from benchmarks.records import RESULTS, Records, markdown

PENALTIES = 10, 20, 50, 100, 200, 300, 500, 1000, 2000


def judged(scores: np.ndarray, data: Split) -> float:
    """The nDCG of `[users, items]` scores, once each user's training items are left out."""
    scores = np.array(scores, np.float32)
    scores[data.chosen.nonzero()] = -np.inf
    best = np.argpartition(-scores, 10, axis=1)[:, :10]
    order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1)
    return ndcg(np.take_along_axis(best, order, 1), data.wanted)


def ease(data: Split) -> float:
    """Over all the items, at the penalty that is best on the test pairs."""
    x = data.chosen.toarray()
    # One SVD serves every penalty: with x = u s vt, the weights need only s² / (s² + penalty).
    squares, u = scipy.linalg.eigh(x @ x.T, driver="evd")
    loadings = u.T @ x

    def scores(penalty: float) -> np.ndarray:
        damped = loadings / (squares + penalty)[:, None]
        return x - penalty * (u @ damped) / (1 - np.sum(damped * loadings, axis=0))

    return max(judged(scores(penalty), data) for penalty in PENALTIES)


def ours(data: Split, seed: int) -> dict[str, float]:
    model, users = wg.WGNNCompleter(random_state=seed), np.arange(data.chosen.shape[0])
    found = {"auto": ndcg(model.fit(*data.train).recommend(users), data.wanted)}
    if data.train[2] is not None:
        found["auto, by rating"] = ndcg(model.recommend(users, rank_by="rating"), data.wanted)
    return found


def measure(dataset: str, method: str, seed: int) -> dict[str, float]:
    data = split(*load_pairs(dataset), seed)
    if method == "auto":
        return ours(data, seed)
    popularity = np.broadcast_to(data.chosen.sum(axis=0), data.chosen.shape)
    return {"EASE": ease(data), "most popular": judged(popularity, data)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--datasets",
        nargs="+",
        default=["movielens", "filmtrust", "douban", "flixster"],
        help="these, or files with a header whose first two columns, between tabs, hold the pairs",
    )
    parser.add_argument(
        "--methods", nargs="+", choices=["auto", "peers"], default=["auto", "peers"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--records", type=Path, default=RESULTS / "ranking.jsonl")
    options = parse(parser, datasets=["tiny"], seeds=1)
    records = Records(options.records)
    cases = itertools.product(options.datasets, range(options.seeds), options.methods)
    keys = [{"dataset": d, "method": m, "seed": s} for d, s, m in cases]
    rows = pd.DataFrame([records.get(key, partial(measure, **key)) for key in keys])
    table = (
        rows.drop(columns=["method", "seed", "took"])
        .groupby("dataset", sort=False)
        .mean()
        .T.round(4)
    )
    print(markdown(["nDCG@10", *table.columns], list(table.itertuples())))


if __name__ == "__main__":
    main()

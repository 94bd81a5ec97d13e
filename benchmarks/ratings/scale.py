"""Fitting many clicks and recommending for every user, beside `implicit`'s ALS.

Each method runs in a process of its own, whose peak memory is reported. Resumable.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.ratings.data import ndcg, split, synthetic_clicks
from benchmarks.records import RESULTS, Records, markdown

_TEST_SHARE = 0.2


def ours(chosen: scipy.sparse.csr_array) -> np.ndarray:
    return wg.WGNNCompleter().fit(*chosen.nonzero()).recommend(np.arange(chosen.shape[0]))


def als(chosen: scipy.sparse.csr_array, factors: int, alpha: float) -> np.ndarray:
    """15 iterations, as by default. `alpha` is the weight of a chosen pair."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    matrix = scipy.sparse.csr_matrix(chosen)
    with threadpool_limits(1, "blas"):  # As its manual asks, since it runs threads of its own.
        model = AlternatingLeastSquares(factors, alpha=alpha, random_state=0)
        model.fit(matrix, show_progress=False)
    return model.recommend(np.arange(matrix.shape[0]), matrix, N=10)[0]


METHODS = {
    "auto": ours,
    "ALS": partial(als, factors=100, alpha=10.0),
    "ALS, 64 factors": partial(als, factors=64, alpha=10.0),
}


def write_pairs(folder: Path, pairs: int, users: int, items: int) -> None:
    clicks = synthetic_clicks(int(pairs / (1 - _TEST_SHARE)), users, items)
    for name, matrix in zip("ab", split(*clicks, None, 0, _TEST_SHARE)[1:], strict=True):
        scipy.sparse.save_npz(folder / name, matrix, compressed=False)


def run(method: str, folder: Path) -> dict[str, float]:
    chosen, wanted = (scipy.sparse.load_npz(folder / f"{name}.npz") for name in "ab")
    began = time.perf_counter()
    best = METHODS[method](chosen)
    return {
        "training pairs": chosen.nnz,
        "seconds": round(time.perf_counter() - began, 1),
        "GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
        "nDCG@10": round(ndcg(best, wanted), 4),
    }


def measure(method: str, pairs: int, users: int, items: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        pool.apply(write_pairs, (Path(folder), pairs, users, items))
        row = pool.apply(run, (method, Path(folder)))
        pool.close()
        pool.join()
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=10_000_000)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--records", type=Path, default=RESULTS / "ranking_scale.jsonl")
    options = parse(parser, pairs=1600, users=150, items=150, methods=["auto", "ALS"])
    sizes = {name: getattr(options, name) for name in ("pairs", "users", "items")}
    records, keys = Records(options.records), [sizes | {"method": m} for m in options.methods]
    rows = [records.get(key, partial(measure, **key)) for key in keys]
    columns = ["method", "training pairs", "seconds", "GB", "nDCG@10"]
    print(markdown(columns, [[row[name] for name in columns] for row in rows]))


if __name__ == "__main__":
    main()

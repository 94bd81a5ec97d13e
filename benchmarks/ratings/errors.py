"""RMSE, time and coverage on Monti's splits, beside myFM and the paper's Table 3. Resumable."""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import wgnn_jax as wg
from benchmarks import inputs
from benchmarks.options import parse
from benchmarks.ratings import my_fm
from benchmarks.records import RESULTS, Records, markdown
from wgnn_jax.datasets.ratings import RatingsDataset
from wgnn_jax.ratings import features as prior_features
from wgnn_jax.ratings.evaluation import means_baseline

DATASETS = ("flixster", "douban", "movielens")
TABLE_3 = {
    "GRALS": (1.245, 0.945),
    "sRMGCNN": (0.926, 0.929),
    "GC-MC": (0.917, 0.905),
    "F-EAE": (0.908, 0.920),
    "IGMC": (0.872, 0.905),
    "Multi-WGNN": (0.883, 0.910),
}


def ours(data: RatingsDataset, seed: int, preset: str = "auto", graphs: bool = True) -> Any:
    model = wg.WGNNCompleter(preset, seed, rank_by="rating")  # The peers don't rank either.
    return model.fit(*data.train, *(data[2:] if graphs else ()))


def patched(name: str, value: Any, data: RatingsDataset, seed: int) -> Any:
    with mock.patch.object(prior_features, name, value):
        return ours(data, seed)


# Each returns a fitted model, or its predictions.
METHODS: dict[str, Callable[[RatingsDataset, int], Any]] = {
    "auto": ours,
    "myFM": lambda data, seed: my_fm.predict(data.train, data.test, seed),
    "user and item means": lambda data, _: means_baseline(*data.train, *data.test[:2]),
    "auto, no graphs": partial(ours, graphs=False),
    "auto, no Wasserstein layers": partial(patched, "wasserstein_features", lambda *_: []),
    "auto, mean for barycenter": partial(patched, "_EPSILON", 0.01),
    "paper": partial(ours, preset="paper"),
}


def tiny() -> RatingsDataset:
    """The quick mode's ratings, with a graph on each side."""
    columns = inputs.ratings(2000)
    graphs = (inputs.power_law(int(side.max()) + 1, 3)[0] for side in columns[:2])
    train, test = (tuple(x[part] for x in columns) for part in (slice(1800), slice(1800, None)))
    return RatingsDataset(train, test, *graphs)


@cache
def load(name: str, cold: bool) -> RatingsDataset:
    """If `cold`, every rating of a tenth of the users is held out, and those are the test."""
    data = tiny() if name == "tiny" else wg.load_ratings(name)
    if not cold:
        return data
    unseen = (np.random.default_rng(0).random(data.train[0].max() + 1) < 0.1)[data.train[0]]
    train, test = (tuple(x[part] for x in data.train) for part in (~unseen, unseen))
    return data._replace(train=train, test=test)


def measure(dataset: str, method: str, cold: bool, seed: int) -> dict[str, float]:
    data = load(dataset, cold)
    jax.clear_caches()  # So that every time includes compilation.
    began, (*pairs, truth) = time.perf_counter(), data.test
    model = METHODS[method](data, seed)
    predicted = model if isinstance(model, np.ndarray) else model.predict(*pairs)
    row = {
        "seconds": time.perf_counter() - began,
        "rmse": np.sqrt(np.mean((predicted - truth) ** 2)),
    }
    if model is not predicted:
        low, high = model.predict_interval(*pairs)
        row["coverage"] = np.mean((low <= truth) & (truth <= high))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cold", action="store_true", help="test on users with no ratings")
    parser.add_argument("--records", type=Path, default=RESULTS / "ratings.jsonl")
    options = parse(parser, datasets=["tiny"], seeds=1)
    records = Records(options.records)
    cases = itertools.product(options.datasets, range(options.seeds), options.methods)
    keys = [{"dataset": d, "method": m, "cold": options.cold, "seed": s} for d, s, m in cases]
    rows = pd.DataFrame([records.get(key, partial(measure, **key)) for key in keys])
    for value in [name for name in ("rmse", "seconds", "coverage") if name in rows]:
        table = rows.pivot_table(value, "method", "dataset", sort=False).round(4)
        print(markdown([value, *table.columns], list(table.itertuples())), end="\n\n")
    print(markdown(["published", "flixster", "movielens"], [[k, *v] for k, v in TABLE_3.items()]))


if __name__ == "__main__":
    main()

"""The energy distance of drawn tables from the true one, beside mice with `cart`. Resumable."""

import argparse
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_chunked

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from benchmarks.tables import data, mice
from wgnn_jax.columns.encoder import ColumnEncoder

RATE = 0.3


def energy_distances(truth: pd.DataFrame, drawn: list[pd.DataFrame]) -> list[float]:
    """Between the rows of two tables, with numbers standardised and categories one-hot."""
    encoder = ColumnEncoder.fit(truth, find_ids=False)
    true, *others = (encoder.one_hot(encoder.read(table)) for table in (truth, *drawn))
    centre, unit = true.mean(axis=0), np.where(encoder.categorical, 1, true.std(axis=0) + 1e-12)

    def mean_distance(a: np.ndarray, b: np.ndarray) -> float:
        parts = pairwise_distances_chunked(
            (a - centre) / unit, (b - centre) / unit, working_memory=16
        )
        return sum(part.sum() for part in parts) / len(a) / len(b)

    within = mean_distance(true, true)
    return [2 * mean_distance(true, x) - within - mean_distance(x, x) for x in others]


def measure(table: str, method: str, max_rows: int, draws: int) -> dict:
    truth, _ = data.load(table, max_rows)
    holed = data.hide(truth, RATE, "MCAR", 0)
    if method == "mice":
        drawn, seconds = mice.mice(holed, draws, "cart", 0)
    else:
        jax.clear_caches()  # So that every time includes compilation.
        began = time.perf_counter()
        drawn = wg.GINNImputer().fit(holed).sample(holed, draws)
        seconds = time.perf_counter() - began
    energy = np.mean(energy_distances(truth, drawn))
    return {"energy": energy, "seconds": seconds, "shape": "{:,} × {}".format(*truth.shape)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=data.SOURCES, default=data.COMPLETE)
    parser.add_argument("--methods", nargs="+", choices=["auto", "mice"], default=["auto", "mice"])
    parser.add_argument("--max-rows", type=int, default=2000)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--records", type=Path, default=RESULTS / "energy.jsonl")
    methods = ["auto", "mice"] if mice.is_installed() else ["auto"]
    options = parse(parser, tables=["abalone"], methods=methods, max_rows=100, draws=1)
    records, sizes = (
        Records(options.records),
        {"max_rows": options.max_rows, "draws": options.draws},
    )
    keys = [{"table": t, "method": m} | sizes for t in options.tables for m in options.methods]
    rows = pd.DataFrame([records.get(key, partial(measure, **key)) for key in keys])
    found = rows.pivot(index=["table", "shape"], columns="method", values=["energy", "seconds"])
    ours, theirs = (found.xs(options.methods[i], axis=1, level=1) for i in (0, -1))
    ratios = ours / theirs
    lines = [[*case, f"{x.energy:.2f}", f"{1 / x.seconds:.1f}×"] for case, x in ratios.iterrows()]
    lines.append(["geometric mean", "", f"{np.exp(np.log(ratios.energy).mean()):.2f}", ""])
    print(markdown(["table", "rows × columns", "energy distance / mice's", "speed-up"], lines))


if __name__ == "__main__":
    main()

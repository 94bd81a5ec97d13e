"""Test accuracy of the `"paper"` preset on the citation graphs' public splits. Resumable."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np

import wgnn_jax as wg
from benchmarks.records import RESULTS, Records, markdown

HOLES = (("partial", 0.1), ("partial", 0.5), ("partial", 0.9), ("entire", 0.9))


def measure(data: wg.Dataset, kind: str, rate: float, fill: str, seed: int) -> dict[str, float]:
    x = wg.hide_attributes(data.x, rate, kind, seed)
    model = wg.WGNNClassifier("paper", seed, fill=fill, estimate=False)
    model.fit(data.graph, x, data.y, data.train_mask, data.val_mask)
    return {"accuracy": float(np.mean((model.predict() == data.y)[data.test_mask]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["cora", "citeseer", "pubmed"])
    parser.add_argument("--fills", nargs="+", default=["zero", "mean"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--records", type=Path, default=RESULTS / "accuracy.jsonl")
    options = parser.parse_args()
    records, table = Records(options.records), []
    for name in options.datasets:
        data, scores = wg.load_dataset(name), {}
        for seed, fill, (kind, rate) in itertools.product(
            range(options.seeds), options.fills, HOLES
        ):
            case = {"kind": kind, "rate": rate, "fill": fill, "seed": seed}
            row = records.get({"dataset": name} | case, partial(measure, data, **case))
            scores.setdefault((fill, kind, rate), []).append(100 * row["accuracy"])
        for fill in options.fills:
            cells = [scores[fill, *holes] for holes in HOLES]
            shown = [f"{np.mean(cell):.1f} ± {np.std(cell):.1f}" for cell in cells]
            table.append([name, fill, options.seeds, *shown])
    print(markdown(["graph", "fill", "seeds", *(f"{k} {r}" for k, r in HOLES)], table))


if __name__ == "__main__":
    main()

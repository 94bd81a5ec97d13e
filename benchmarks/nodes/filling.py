"""The error of `fill_attributes` on hidden cells, beside the column mean's and FP's. Resumable."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np

import wgnn_jax as wg
from benchmarks.nodes import fills
from benchmarks.nodes.cells import Cell
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from wgnn_jax.datasets.graphs import DATASETS

HOLES = list(itertools.product(("partial", "entire"), (0.3, 0.9)))


def measure(cell: Cell, seed: int) -> dict[str, float]:
    data, truth = cell.load(seed), cell.complete(seed).x
    hidden = np.isnan(data.x) & ~np.isnan(truth)
    filled = {"ours": wg.fill_attributes(data.graph, data.x, random_state=seed)}
    filled |= {"mean": fills.mean(data, seed), "FP": fills.fp(data, seed)}
    return {k: float(np.sqrt(np.mean((x - truth)[hidden] ** 2.0))) for k, x in filled.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, default=RESULTS / "filling.jsonl")
    options = parse(parser)
    records, table = Records(options.records), []
    for name in ("tiny",) if options.quick else ("synthetic", *DATASETS):
        cells = [Cell(name, "public", kind, rate) for kind, rate in HOLES]
        rows = [records.get(cell._asdict(), partial(measure, cell, 0)) for cell in cells]
        ratios = [f"{r['ours'] / r['mean']:.3f} / {r['ours'] / r['FP']:.3f}" for r in rows]
        table.append([name, *ratios])
    print("RMSE as a share of the column mean's / of FP's:\n")
    print(markdown(["graph", *(f"{kind} {rate}" for kind, rate in HOLES)], table))


if __name__ == "__main__":
    main()

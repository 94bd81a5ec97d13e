"""The default classifier beside FP, PCFI and FISF, with the same holes and labels. Resumable."""

import argparse
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import wgnn_jax as wg
from benchmarks.nodes.cells import Cell, score
from benchmarks.nodes.peers import Peers
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown

KINDS = ("partial", "entire")
SPLITS = (("public", 0.5), ("public", 0.9), ("component", 0.9), ("component", 0.995))
ALIKE = [
    Cell(name, split, kind, rate)
    for name in ("cora", "citeseer", "pubmed", "photo")
    for (split, rate), kind in itertools.product(SPLITS, KINDS)
    if (name, split) != ("photo", "public")
]
UNLIKE = [
    Cell(name, "public", kind, rate)
    for name, rate, kind in itertools.product(
        ("actor", "chameleon", "minesweeper"), (0.3, 0.7), KINDS
    )
]
# Each table's cells, the cell that stands for them under --quick, and its peers.
GROUPS = (
    (ALIKE, Cell("tiny", "component", "entire", 0.5), ("FP", "PCFI", "FISF")),
    (UNLIKE, Cell("tiny", "public", "partial", 0.3), ("MLP", "FP")),
)


def measure_auto(data: wg.Dataset, seed: int) -> dict[str, Any]:
    model = wg.WGNNClassifier(random_state=seed).fit(*data[:5])
    probabilities = model.predict_proba()
    confidence = probabilities.max(axis=1)[data.test_mask]
    right = (model.predict() == data.y)[data.test_mask]
    gaps = np.bincount((10 * confidence).astype(int).clip(max=9), confidence - right)
    return {
        "score": score(data, probabilities, data.test_mask),
        "accuracy": right.mean(),
        "estimate": [model.estimated_accuracy_, *model.accuracy_interval_],
        "calibration": np.abs(gaps).sum() / len(right),
    }


def measure_cell(cell: Cell, methods: list[str], seed: int, records: Records) -> list[dict]:
    """The peers are tuned on the cell's first seed, and keep those settings for the others."""
    data, rows = cell.load(seed), []
    peers = Peers(data, seed)
    for method in methods:
        key = cell._asdict() | {"method": method}
        settings = (records.find(key) or {}).get("settings")
        run = partial(measure_auto, data, seed) if method == "auto" else None
        run = run or partial(peers.measure, method, settings)
        rows.append(records.get(key | {"seed": seed}, run))
    return rows


def table(cells: list[Cell], methods: list[str], rows: dict[Cell, list[list[dict]]]) -> str:
    means = np.array([np.mean([[r["score"] for r in s] for s in rows[c]], axis=0) for c in cells])
    lines = []
    for label, scores in [*zip(cells, means, strict=True), (("mean", "", "", ""), means.mean(0))]:
        lead = f"{scores[0] - scores[1:].max():+.1f}" if len(scores) > 1 else ""
        lines.append([*label, *(f"{value:.1f}" for value in scores), lead])
    return markdown(["graph", "split", "holes", "rate", *methods, "lead"], lines)


def trust(runs: list[dict]) -> str:
    accuracy = np.array([run["accuracy"] for run in runs])
    estimate, low, high = np.array([run["estimate"] for run in runs]).T
    return (
        f"Over {len(runs)} fits, the estimate was {100 * np.mean(estimate - accuracy):+.1f} points "
        f"from the test accuracy on average, and its interval held it in "
        f"{np.mean((low <= accuracy) & (accuracy <= high)):.0%}. The mean calibration error was "
        f"{100 * np.mean([run['calibration'] for run in runs]):.1f} points."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", nargs="+", default=["auto", "FP", "PCFI", "FISF", "MLP"])
    parser.add_argument("--records", type=Path, default=RESULTS / "grid.jsonl")
    options = parse(parser, seeds=1)
    records = Records(options.records)
    for all_cells, quick_cell, peers in GROUPS:
        cells = [quick_cell] if options.quick else all_cells
        methods = [method for method in ("auto", *peers) if method in options.methods]
        rows: dict[Cell, list[list[dict]]] = {cell: [] for cell in cells}
        for seed, cell in itertools.product(range(options.seeds), cells):
            rows[cell].append(measure_cell(cell, methods, seed, records))
        print(table(cells, methods, rows), end="\n\n")
        if "auto" in methods:
            print(trust([seed[0] for cell in cells for seed in rows[cell]]), end="\n\n")


if __name__ == "__main__":
    main()

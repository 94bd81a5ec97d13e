"""What each stage of the default classifier adds, and its accuracy on unseen nodes. Resumable."""

import argparse
import contextlib
import itertools
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import wgnn_jax as wg
from benchmarks.nodes.cells import Cell, score, subgraph
from benchmarks.nodes.variants import wgnn
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.nodes import base_models, label_spreading

CELLS = [
    Cell("cora", "public", "partial", 0.5),
    Cell("cora", "component", "entire", 0.995),
    Cell("citeseer", "public", "entire", 0.5),
    Cell("citeseer", "component", "partial", 0.9),
    Cell("chameleon", "public", "partial", 0.3),
    Cell("minesweeper", "public", "partial", 0.3),
]
QUICK_CELLS = [Cell("narrow", "public", "partial", 0.5)]

# A variant is some settings, or a stage to switch off.
VARIANTS: dict[str, Any] = {
    "default": {},
    "mean in place of the barycenter": {"epsilon": 0.01},  # The kernel is then the identity.
    "10 barycenter steps": {"max_iterations": 10},
    "100 barycenter steps": {"max_iterations": 100},
    "one hop": {"layers": 1, "hops": 1},
    "no fill along the graph": {"fill": "mean"},
    "no label spreading": mock.patch.object(
        label_spreading, "scores", quick_jit()(lambda sums, numerical: 0 * sums[1:])
    ),
    "no models for many labels": mock.patch.object(
        base_models, "has_many_labels", return_value=False
    ),
}


def _brief(cell: Cell) -> dict[str, Any]:
    """The quick mode hardly trains its networks."""
    return {"hidden": 4, "max_epochs": 1} if cell in QUICK_CELLS else {}


def measure(variant: str, cell: Cell, seed: int) -> dict[str, float]:
    data, change = cell.load(seed), VARIANTS[variant]
    is_setting = isinstance(change, dict)
    with contextlib.nullcontext() if is_setting else change:
        scores = wgnn(data, seed, "auto", **_brief(cell) | (change if is_setting else {}))
    return {"score": score(data, scores, data.test_mask)}


def measure_unseen(cell: Cell, seed: int) -> dict[str, float]:
    """Half the test nodes and their edges are taken out of the fit, and come back afterwards."""
    data = cell.load(seed)
    unseen = data.test_mask & (np.random.default_rng(seed + 1).random(len(data.y)) < 0.5)
    model = wg.WGNNClassifier(random_state=seed, estimate=False, **_brief(cell)).fit(
        *subgraph(data, ~unseen)[:5]
    )
    known = np.where(data.train_mask, data.y, np.nan)
    runs = {
        "in the fit": wgnn(data, seed, "auto", **_brief(cell)),
        "unseen, with known labels": model.predict_proba(data.graph, data.x, known),
        "unseen, with none": model.predict_proba(data.graph, data.x),
    }
    return {"scores": {name: score(data, scores, unseen) for name, scores in runs.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--records", type=Path, default=RESULTS / "ablation.jsonl")
    options = parse(parser, seeds=1)
    seeds, records = options.seeds, Records(options.records)
    cells = QUICK_CELLS if options.quick else CELLS
    scores: dict[str, np.ndarray] = {}
    for (i, cell), seed in itertools.product(enumerate(cells), range(seeds)):
        key = cell._asdict() | {"seed": seed}
        found = {
            name: records.get(key | {"variant": name}, partial(measure, name, cell, seed))["score"]
            for name in VARIANTS
        }
        found |= records.get(key | {"variant": ""}, partial(measure_unseen, cell, seed))["scores"]
        for name, value in found.items():
            scores.setdefault(name, np.zeros(len(cells)))[i] += value / seeds
    rows = [[name, *(f"{v:.1f}" for v in (*row, row.mean()))] for name, row in scores.items()]
    print(markdown(["", *(f"{c.dataset} {c.kind} {c.rate}" for c in cells), "mean"], rows))


if __name__ == "__main__":
    main()

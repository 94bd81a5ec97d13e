"""The default with 60% of the targets known, beside LightGBM and a linear model. Resumable."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

import wgnn_jax as wg
from benchmarks.nodes import tabular_peers, targets
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown

GRAPHS = ["tolokers", *targets.COUNTY_TARGETS, "friends", "degree"]
PEERS = {"LightGBM": tabular_peers.boosted_trees, "adjacency": tabular_peers.on_adjacency}


def measure(method: str, problem: targets.Problem, seed: int) -> dict[str, float]:
    """The score and the seconds; for the default's numbers, the intervals' coverage."""
    began, found = time.perf_counter(), {}
    if method in PEERS:
        predicted = PEERS[method](problem, seed)
    else:
        estimator = wg.WGNNRegressor if problem.numerical else wg.WGNNClassifier
        y = np.where(problem.known, problem.y, np.nan)
        model = estimator(random_state=seed).fit(problem.adjacency, problem.x, y)
        predicted = model.predict() if problem.numerical else model.predict_proba()[:, 1]
        found["estimate"] = 100 * model.scores_["r2" if problem.numerical else "roc_auc"]
        if problem.numerical:
            low, high = model.predict_interval(level=0.9)
            inside = (low <= problem.y) & (problem.y <= high)
            found["coverage"] = 100 * float(inside[problem.unseen].mean())
    return found | {"score": problem.score(predicted), "seconds": time.perf_counter() - began}


def table(runs: dict[tuple[str, float], dict[str, list[dict]]], methods: list[str]) -> str:
    def mean(rows: list[dict], name: str) -> float:
        return float(np.mean([row.get(name, np.nan) for row in rows] or np.nan))

    lines = []
    for cell, by_method in runs.items():
        scores = [mean(by_method[method], "score") for method in methods]
        lead = scores[0] - max(scores[1:], default=np.nan)
        trust = [mean(by_method.get("auto", []), name) for name in ("estimate", "coverage")]
        lines.append([*cell, *(f"{v:.1f}".replace("nan", "") for v in (*scores, lead, *trust))])
    return markdown(["target", "hidden", *methods, "lead", "estimate", "coverage"], lines)


def times(graph: str, nodes: int) -> list[object]:
    """The default's first fit, which compiles, and its second; then LightGBM's."""
    problem = targets.load(graph, 0.5, 0, nodes)
    jax.clear_caches()
    runs = (measure(method, problem, 0) for method in ("auto", "auto", "LightGBM"))
    return [graph, f"{len(problem.y):,}", *(f"{run['seconds']:.1f}" for run in runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--hidden", nargs="+", type=float, default=[0.0, 0.5])
    parser.add_argument("--methods", nargs="+", default=["auto", *PEERS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--nodes", type=int, default=4000, help="of the synthetic graphs")
    parser.add_argument("--times", action="store_true", help="time the fits, and score nothing")
    parser.add_argument("--records", type=Path, default=RESULTS / "many_labels.jsonl")
    options = parse(parser, graphs=GRAPHS[-2:], hidden=[0.5], seeds=[0], nodes=200)
    if options.times:
        header = ["graph", "nodes", "auto, first", "auto, second", "LightGBM"]
        print(markdown(header, [times(graph, options.nodes) for graph in options.graphs]))
        return
    records = Records(options.records)
    runs: dict[tuple[str, float], dict[str, list[dict]]] = {}
    for graph, hidden, seed in itertools.product(options.graphs, options.hidden, options.seeds):
        problem = targets.load(graph, hidden, seed, options.nodes)
        for method in options.methods:
            key = {"graph": graph, "nodes": len(problem.y), "hidden": hidden, "seed": seed}
            row = records.get(key | {"method": method}, partial(measure, method, problem, seed))
            runs.setdefault((graph, hidden), {}).setdefault(method, []).append(row)
    print(table(runs, options.methods))


if __name__ == "__main__":
    main()

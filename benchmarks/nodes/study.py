"""The WGNN paper's experiments: Figures 3, 4 and 5, as tables and plots. Resumable."""

import argparse
import itertools
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import wgnn_jax as wg
from benchmarks.nodes import fills, networks, variants
from benchmarks.nodes.cells import Cell, score
from benchmarks.nodes.peers import Peers
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown

KINDS = ("partial", "entire")
FILLS = ("zero", "mean", "knn", "soft_impute", "svd", "mida", "ginn")
SWEEP = [(layers, hops) for layers in (2, 6, 14) for hops in (2, 6)] + [(1, 10), (1, 30)]

OURS: dict[str, Callable[..., np.ndarray]] = {
    "auto": partial(variants.wgnn, preset="auto"),
    "WGNN": variants.wgnn,
    "WGNN, mean fill": partial(variants.wgnn, fill="mean"),
    "WGNN_prob": variants.prob,
    "WGNN_rand": variants.rand,
    "WGNN_hd": variants.hd,
    "MEAN_U": variants.mean_u,
    "GCN_U": variants.gcn_u,
    "WGNN_svd,U": variants.svd_u,
} | {f"L={L} h={h}": partial(variants.wgnn, layers=L, hops=h) for L, h in SWEEP}

BASELINES = ["LP", "MLP zero", "GraphSAGE zero", "GCN none"]
BASELINES += [f"{network} {fill}" for fill in FILLS for network in ("GCN", "GAT")]
CITATION = ["auto", "WGNN", "WGNN, mean fill", "FP", "PCFI", "FISF", *BASELINES]
SYNTHETIC = ["auto", "WGNN", "WGNN_prob", "WGNN_rand", "MLP zero", "GCN zero", "GraphSAGE zero"]
# Each figure's graph, kinds of holes and methods.
FIGURES = {
    "synthetic": ("synthetic", KINDS, SYNTHETIC),
    **{name: (name, KINDS, CITATION) for name in ("cora", "citeseer", "pubmed")},
    "sweep": ("cora", KINDS, [f"L={layers} h={hops}" for layers, hops in SWEEP]),
    "variants": ("cora", KINDS[:1], ["WGNN", "WGNN_hd", "MEAN_U", "GCN_U", "WGNN_svd,U"]),
}


@lru_cache(1)
def _filled(cell: Cell, seed: int, fill: str) -> np.ndarray:
    data = cell.load(seed)
    return (
        np.eye(len(data.x), dtype=np.float32)
        if fill == "none"
        else getattr(fills, fill)(data, seed)
    )


def baseline(method: str, cell: Cell, data: wg.Dataset, seed: int) -> np.ndarray:
    """Section 4.2.1 gives the learning rate, and 4 layers in place of 2 at high rates."""
    if method == "LP":
        return networks.label_propagation(data)
    network, fill = method.split()
    layers = 4 if cell.rate > (0.65 if cell.kind == "partial" else 0.35) and network != "MLP" else 2
    if network == "GCN":
        return networks.gcn(data, _filled(cell, seed, fill), seed, layers, 5e-4, 0.01)
    return networks.library_network(network, data, _filled(cell, seed, fill), seed, layers)


def measure(method: str, cell: Cell, seed: int) -> dict[str, float]:
    data = cell.load(seed)
    if method in ("FP", "PCFI", "FISF"):
        return Peers(data, seed).measure(method, None)
    scores = OURS[method](data, seed) if method in OURS else baseline(method, cell, data, seed)
    return {"score": score(data, scores, data.test_mask)}


def plot(path: Path, cells: list[Cell], scores: dict[str, np.ndarray]) -> None:
    kinds = list(dict.fromkeys(cell.kind for cell in cells))
    figure, axes = plt.subplots(1, len(kinds), figsize=(9, 4.5), sharey=True, squeeze=False)
    for axis, kind in zip(axes[0], kinds, strict=True):
        chosen = [i for i, cell in enumerate(cells) if cell.kind == kind]
        for index, (method, values) in enumerate(scores.items()):
            style = {"marker": "os^"[index // 10], "linestyle": ("-", "--", ":")[index // 10]}
            axis.plot([cells[i].rate for i in chosen], values[chosen], label=method, ms=3, **style)
        axis.set(title=f"{path.stem}, {kind}", xlabel="share missing")
    axes[0, 0].set_ylabel("test accuracy (%)")
    axes[0, -1].legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=80, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", nargs="+", choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--rates", nargs="+", type=float, default=[r / 10 for r in range(1, 10)])
    parser.add_argument("--methods", nargs="+", help="these only")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--output", type=Path, default=RESULTS / "study")
    options = parse(parser, rates=[0.3], seeds=1)
    records = Records(options.output / "records.jsonl")
    for figure in options.figures:
        graph, kinds, methods = FIGURES[figure]
        methods = [method for method in methods if method in (options.methods or methods)]
        rates = [0.9] if figure == "sweep" else options.rates
        if options.quick:  # The figures then share their records, so each method runs once.
            graph, kinds, rates = "tiny", kinds[:1], options.rates
        cells = [Cell(graph, "public", *holes) for holes in itertools.product(kinds, rates)]
        scores = {method: np.zeros(len(cells)) for method in methods}
        for seed, (i, cell), method in itertools.product(
            range(options.seeds), enumerate(cells), methods
        ):
            key = cell._asdict() | {"method": method, "seed": seed}
            row = records.get(key, partial(measure, method, cell, seed))
            scores[method][i] += row["score"] / options.seeds
        rows = [[method, *(f"{value:.1f}" for value in scores[method])] for method in methods]
        print(markdown([figure, *(f"{cell.kind} {cell.rate}" for cell in cells)], rows), end="\n\n")
        plot(options.output / f"{figure}.png", cells, scores)


if __name__ == "__main__":
    main()

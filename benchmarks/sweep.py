"""Every feature's time and memory, cold and warm, at three sizes, in Python and as a command.

Each case runs in a process of its own. Resumable.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import wgnn_jax as wg
from benchmarks import inputs
from benchmarks.contenders import peak_megabytes
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from benchmarks.speed import new_process

Job = Callable[[], Any] | str  # a call, or a command line
# A call that takes longer than this is not run a second time.
_LONG = 40
# The quick mode has one size for each feature: its smallest, divided by this.
_QUICK_DIVISOR = 5


def barycenters(size: int, gradient: bool = False) -> Job:
    graph, cost = inputs.power_law(size, 5)[0], wg.line_cost(24)
    histograms = np.random.default_rng(0).dirichlet(np.full(24, 3), size).astype(np.float32)

    def first_bin(histograms: Any) -> Any:
        return wg.neighbor_barycenters(graph, histograms, cost).histograms[:, 0].sum()

    return partial(jax.jit(jax.grad(first_bin) if gradient else first_bin), histograms)


def missing_histograms(size: int) -> Job:
    histograms = np.random.default_rng(0).dirichlet(np.full(24, 3), size)
    histograms[::3] = np.nan
    return partial(wg.fill_histograms, inputs.power_law(size, 5)[0], histograms, wg.line_cost(24))


def on_graph(feature: str, size: int) -> Job:
    graph, y = inputs.power_law(size)
    if feature == "sparse":
        x, observed = inputs.sparse_attributes(y, size // 4), np.arange(size) % 3 > 0
        return lambda: wg.WGNNClassifier().fit(
            graph, x, y, *inputs.masks(size)[:2], observed=observed
        )
    x = inputs.attributes(y, 128)
    return {
        "classify": lambda: wg.WGNNClassifier().fit(graph, x, y, *inputs.masks(size)[:2]),
        "few": lambda: wg.WGNNClassifier().fit(graph, x, y, np.arange(size) < 160),
        "regress": lambda: wg.WGNNRegressor().fit(graph, x, y + 0.1, inputs.masks(size)[0]),
        "embed": lambda: wg.embed(graph, x),
        "fill": lambda: wg.fill_attributes(graph, x),
    }[feature]


def graph_files(job: Job, size: int) -> Job:
    graph, y = inputs.power_law(size)
    edges = pd.DataFrame({"source": graph.senders, "target": graph.receivers})
    edges.query("source < target").to_csv("edges.csv", index=False)
    nodes = pd.DataFrame(inputs.attributes(y, 20).round(3)).add_prefix("a")
    nodes.assign(y=np.where(inputs.masks(size)[2], "", y.astype(str))).to_csv(
        "nodes.csv", index_label="id"
    )
    return job


def ratings_file(size: int) -> Job:
    columns = dict(zip(("user", "item", "rating"), inputs.ratings(size), strict=True))
    pd.DataFrame(columns).to_csv("ratings.csv", index=False)
    return "complete ratings.csv --output out.csv"


def table_file(size: int) -> Job:
    inputs.table(size).to_csv("table.csv", index=False)
    return "impute table.csv --output out.csv"


def draws(size: int) -> Job:
    table = inputs.table(size)
    return partial(wg.GINNImputer(max_steps=100).fit(table).sample, table, 2)


def saved_classifier(size: int) -> Job:
    command(graph_files(f"classify {_FILES} --label y --save model", size))
    return f"predict model {_FILES}"


def command(line: Any) -> None:
    from wgnn_jax.cli.main import main

    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main(line.split())


def save_and_load(size: int) -> Job:
    model = on_graph("classify", size)()
    return lambda: (wg.save(model, "model"), wg.load("model"))[0]


_FILES = "--edges edges.csv --nodes nodes.csv --output out.csv"
_NODES, _ROWS = (1000, 20_000, 200_000), (1000, 10_000, 100_000)
# Each feature's sizes, and what makes its job at one of them.
FEATURES: dict[str, tuple[tuple[int, ...], Callable[[int], Job]]] = {
    "barycenters": (_NODES, barycenters),
    "gradient": (_NODES, partial(barycenters, gradient=True)),
    "fill_histograms": (_NODES, missing_histograms),
    "embed": (_NODES, partial(on_graph, "embed")),
    "fill": (_NODES, partial(on_graph, "fill")),
    "classify": ((1000, 100_000, 1_000_000), partial(on_graph, "classify")),
    "classify, 160 labels": (_ROWS, partial(on_graph, "few")),
    "regress": (_ROWS, partial(on_graph, "regress")),
    "classify, sparse": ((1000, 20_000, 200_000), partial(on_graph, "sparse")),
    "complete": (
        (10_000, 1_000_000, 10_000_000),
        lambda size: partial(wg.WGNNCompleter().fit, *inputs.ratings(size)),
    ),
    "impute": (
        (1000, 30_000, 300_000),
        lambda size: partial(wg.GINNImputer().fit_transform, inputs.table(size)),
    ),
    "impute, relations": (
        _ROWS,
        lambda size: partial(wg.GINNImputer().fit_transform, inputs.visits(size)),
    ),
    "two draws": (_ROWS, draws),
    "read": (_NODES, partial(graph_files, lambda: wg.read_graph("edges.csv", "nodes.csv"))),
    "save and load": (_NODES, save_and_load),
    "wgnn embed": (_NODES, partial(graph_files, f"embed {_FILES}")),
    "wgnn classify": (_NODES, partial(graph_files, f"classify {_FILES} --label y")),
    "wgnn classify --report --save": (
        _NODES,
        partial(graph_files, f"classify {_FILES} --label y --report r.html --save model"),
    ),
    "wgnn predict": (_NODES, saved_classifier),
    "wgnn impute --edges": (
        _NODES,
        partial(graph_files, "impute nodes.csv --edges edges.csv --output out.csv"),
    ),
    "wgnn complete": ((10_000, 100_000, 1_000_000), ratings_file),
    "wgnn impute": (_ROWS, table_file),
}


def measure(feature: str, size: int) -> dict[str, Any]:
    """A command's cold run is a whole process; its warm run is a second call within one."""

    def timed(call: Callable[[], Any]) -> float:
        began = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - began

    root = str(Path(wg.__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        first = job = FEATURES[feature][1](size)
        if isinstance(job, str):
            script = (
                f"import sys; sys.path.insert(0, {root!r}); import wgnn_jax.cli.main as m; m.main()"
            )
            line = [sys.executable, "-c", script, *job.split()]
            first = partial(subprocess.run, line, check=True, capture_output=True)
            os.environ["WGNN_CACHE"] = "off"
            (job := partial(command, job))()
        cold = timed(first)
        peak = peak_megabytes()
        return {"cold": cold, "warm": timed(job) if cold < _LONG else None, "peak_mb": peak}


def isolated(feature: str, size: int) -> dict[str, Any]:
    with new_process() as process:
        return process.submit(measure, feature, size).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--records", type=Path, default=RESULTS / "sweep.jsonl")
    options = parse(parser)
    records, table = Records(options.records), []
    for feature in options.features:
        sizes, cells = FEATURES[feature][0], ["", "", ""]
        if options.quick:
            sizes = (sizes[0] // _QUICK_DIVISOR,)
        # Starting processes would be most of a quick run, so only its first case gets one.
        run = measure if options.quick and table else isolated
        for place, size in enumerate(sizes):
            key = {"feature": feature, "size": size}
            row = records.get(key, partial(run, **key))
            warm = "" if row["warm"] is None else f" / {row['warm']:.2g}"
            cold = format(row["cold"], ".1f" if row["cold"] >= 1 else ".2g")
            cells[place] = f"{size:,}: {cold}{warm}"
        table.append([feature, *cells, f"{row['peak_mb'] / 1000:.1f}"])
    print(markdown(["size: cold / warm seconds", "small", "large", "ten times", "peak GB"], table))


if __name__ == "__main__":
    main()

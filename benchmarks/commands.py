"""Each command beside its peer's script, as whole processes on the same files. Resumable.

A command is timed with an empty cache of compiled programs, and with the cache that it left after
another input of about that size. Each time is the median of the repeats.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.nodes import files
from benchmarks.options import parse
from benchmarks.quick import ROOT
from benchmarks.ratings import errors
from benchmarks.records import RESULTS, Records, markdown
from benchmarks.tables import data

_RUNS = ("peer", "empty cache", "after another input")
_QUICK_ROWS, _QUICK_NODES = 40, 200


class Job(NamedTuple):
    """What to run in a folder that holds the input. Both programs write `out.csv` there."""

    command: str  # the arguments of `wgnn`
    peer: str  # a module, and its arguments
    judge: Callable[[pd.DataFrame], dict[str, float]]  # the output's accuracy, by named measures


# It writes an input into a folder, and gives the job. The flag asks for a tiny input.
Input = Callable[[Path, bool], Job]


def table(name: str, rows: int, folder: Path, quick: bool) -> Job:
    """One of the study's tables, with 30% of its cells hidden at random."""
    truth = data.load(name, _QUICK_ROWS if quick else rows)[0]
    truth = truth.iloc[:, :3] if quick else truth
    for column in truth.select_dtypes("category"):  # In a file, codes would pass for numbers.
        truth[column] = truth[column].cat.rename_categories("level {}".format)
    holed = data.hide(truth, 0.3, "MCAR", seed=0)
    holed.to_csv(folder / "table.csv", index=False)

    def judge(filled: pd.DataFrame) -> dict[str, float]:
        found = data.errors(truth, holed, filled)
        return {kind: found[kind] for kind in ("rmse", "categorical") if kind in found}

    peer = "benchmarks.tables.miss_forest table.csv out.csv"
    return Job("impute table.csv --output out.csv", peer, judge)


def graph(name: str, nodes: int, folder: Path, quick: bool) -> Job:
    truth = files.write(*(("synthetic", _QUICK_NODES) if quick else (name, nodes)), folder)

    def judge(predicted: pd.DataFrame) -> dict[str, float]:
        return {"accuracy": float((predicted.set_index("id").label[truth.index] == truth).mean())}

    command = "classify --nodes nodes.csv --edges edges.csv --label label --output out.csv"
    return Job(command, "benchmarks.nodes.fp_gcn nodes.csv edges.csv out.csv", judge)


def ratings(name: str, share: float, folder: Path, quick: bool) -> Job:
    """This `share` of a data set's training ratings, and its test pairs."""
    split, columns = errors.load("tiny" if quick else name, cold=False), ("user", "item", "rating")
    train, test = (pd.DataFrame(dict(zip(columns, x, strict=True))) for x in split[:2])
    train.sample(frac=share, random_state=0).to_csv(folder / "ratings.csv", index=False)
    test.drop(columns="rating").to_csv(folder / "pairs.csv", index=False)

    def judge(predicted: pd.DataFrame) -> dict[str, float]:
        return {"rmse": float(((predicted.rating - test.rating) ** 2).mean() ** 0.5)}

    peer = "benchmarks.ratings.my_fm ratings.csv pairs.csv out.csv"
    return Job("complete ratings.csv --pairs pairs.csv --output out.csv", peer, judge)


def _complete(name: str) -> dict[str, tuple[Input, Input]]:
    return {f"complete {name}": (partial(ratings, name, 1.0), partial(ratings, name, 0.95))}


def _classify(name: str, nodes: int, other_nodes: int) -> dict[str, tuple[Input, Input]]:
    return {f"classify {name}": (partial(graph, name, nodes), partial(graph, name, other_nodes))}


def _impute(name: str, rows: int, other: str, other_rows: int) -> dict[str, tuple[Input, Input]]:
    inputs = partial(table, name, rows), partial(table, other, other_rows)
    return {f"impute {name}": inputs}


# Each case's input, and the other one that comes before it: part of the same graph or ratings,
# or another table, of another width.
CASES: dict[str, tuple[Input, Input]] = {
    **_classify("cora", 2708, 2500),
    **_classify("pubmed", 19_717, 19_000),
    **_classify("synthetic", 100_000, 99_000),
    **_complete("flixster"),
    **_complete("douban"),
    **_impute("abalone", 1000, "wine-quality-red", 1200),
    **_impute("wine-quality-red", 1000, "phishing", 1353),
    **_impute("phishing", 1000, "satellite", 900),
    **_impute("satellite", 1000, "yeast", 1200),
    **_impute("page-blocks", 5473, "wine-quality-white", 4898),
    **_impute("electrical-grid-stability", 10_000, "default-credit-card", 9000),
}


def timed(line: str, folder: Path) -> float:
    """The seconds that `python -m LINE` takes in `folder`, which also holds its cache."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"WGNN_CACHE": str(folder / "cache"), "PYTHONPATH": paths}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    arguments = [sys.executable, "-m", *line.split()]
    began = time.perf_counter()
    subprocess.run(arguments, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure(case: str, run: str, quick: bool) -> dict[str, Any]:
    own, other = CASES[case]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if run == "after another input":
            timed(f"wgnn_jax {other(folder, quick).command}", folder)
        job = own(folder, quick)
        seconds = timed(job.peer if run == "peer" else f"wgnn_jax {job.command}", folder)
        return {"seconds": seconds, "accuracy": job.judge(pd.read_csv(folder / "out.csv"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--records", type=Path, default=RESULTS / "commands.jsonl")
    last_of_each_command = {case.split()[0]: case for case in CASES}
    options = parse(parser, cases=list(last_of_each_command.values()), repeats=1)
    records, lines = Records(options.records), []
    for case in options.cases:
        rows: dict[str, list[dict[str, Any]]] = {run: [] for run in _RUNS}
        for repeat in range(options.repeats):  # In turns, so that a slow spell touches all alike.
            for run in _RUNS:
                key = {"case": case, "run": run, "repeat": repeat}
                rows[run].append(records.get(key, partial(measure, case, run, options.quick)))
        peer, *ours = (np.median([row["seconds"] for row in rows[run]]) for run in _RUNS)
        theirs, own = (rows[run][0]["accuracy"] for run in _RUNS[:2])
        accuracy = "; ".join(f"{name} {own[name]:.3f} / {theirs[name]:.3f}" for name in own)
        lines.append([case, f"{peer:.1f}", *(f"{x:.1f} ({peer / x:.1f}×)" for x in ours), accuracy])
    print(markdown(["seconds", *_RUNS, "ours / the peer's"], lines))


if __name__ == "__main__":
    main()

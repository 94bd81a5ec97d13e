"""Time this library, the PyTorch port, POT and OTT in turn, and write a table and a plot.

Resumable by case; delete the output folder to start again. It uses a GPU if JAX and PyTorch do.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import contenders, problems, speed_report
from benchmarks.records import RESULTS, Records

COSTS = ("line", "squared")
# Rounds of one call a contender: at least the first number, and more while time is left.
FEWEST_ROUNDS, MOST_ROUNDS, SECONDS_A_CASE = 3, 25, 6


class Case(NamedTuple):
    task: str
    graph: str
    bins: int
    cost: str


def cases(quick: bool) -> list[Case]:
    if quick:
        return [Case(task, "small", 16, "squared") for task in speed_report.TASKS]
    graphs = ("cora", "pubmed", "dense", "power-law", "small")
    shapes = [(graph, 64) for graph in graphs] + [("cora", bins) for bins in (16, 256)]
    return [
        *(Case(t, *shape, c) for t in ("forward", "gradient") for shape in shapes for c in COSTS),
        *(Case("tolerance", "cora", 64, cost) for cost in COSTS),
        Case("tolerance", "pubmed", 64, "squared"),
    ]


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(case: Case, folder: Path) -> dict[str, Any]:
    names = ["wgnn", "wgnn under jit", "port"]
    # POT and OTT have no gradient, and are too slow for the large cases.
    if case.task != "gradient" and case[1:3] in (("cora", 64), ("small", 16)):
        names += ["POT", "OTT"]
    path = folder / "problem.npz"
    with new_process() as process:
        arguments = (path, case.graph, case.bins, case.cost, case.task == "tolerance")
        members = process.submit(problems.write_problem, *arguments).result()
    with contextlib.ExitStack() as stack:
        pools = {name: stack.enter_context(new_process()) for name in names}
        first = {
            n: p.submit(contenders.start, n, path, case.task).result() for n, p in pools.items()
        }
        times: dict[str, list[float]] = {name: [] for name in names}
        deadline = time.perf_counter() + SECONDS_A_CASE
        for done in range(MOST_ROUNDS):
            if done >= FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            for name, pool in pools.items():
                if not (times[name] and times[name][0] > SECONDS_A_CASE):
                    time.sleep(0.02)  # Lets the last contender's threads stop spinning.
                    times[name].append(pool.submit(contenders.time_once).result())
        results = {name: pool.submit(contenders.finish).result() for name, pool in pools.items()}
    ours = first["wgnn"][1]
    for name, result in results.items():
        seconds = float(np.median(times[name]))
        result["seconds"], result["best"] = seconds, min(times[name])
        result["compile"] = max(first[name][0] - seconds, 0)
        result["difference"] = float(np.abs(first[name][1] - ours).sum() / np.abs(ours).sum())
    return {"members": members, "steps": int(np.load(path)["steps"].max()), "results": results}


def measure_job(graph: str, how: str, folder: Path) -> dict[str, Any]:
    path = folder / "job.npz"
    with new_process() as process:
        process.submit(problems.write_job, path, graph).result()
    began = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.job", str(path), how]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed) | {"seconds": time.perf_counter() - began}


def compare_jobs(graph: str, records: Records, folder: Path) -> dict[str, Any]:
    """The port does the whole job both eagerly and compiled, and the faster run counts."""
    ours, *ports = (
        records.get(
            {"task": "job", "graph": graph, "how": how}, partial(measure_job, graph, how, folder)
        )
        for how in ("wgnn", "eager sparse", "compiled index_add")
    )
    fastest = min(ports, key=lambda run: run["seconds"])
    return {"graph": graph, "results": {"wgnn": ours, "port": fastest}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small graph, and no download")
    parser.add_argument("--output", type=Path, default=RESULTS / "speed")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share one GPU.
    records, rows, jobs = Records(options.output / "records.jsonl"), {}, []
    with tempfile.TemporaryDirectory() as name:
        for case in cases(options.quick):
            rows[case] = records.get(case._asdict(), partial(measure, case, Path(name)))
        for graph in () if options.quick else ("cora", "pubmed"):
            jobs.append(compare_jobs(graph, records, Path(name)))
    report = speed_report.tables(list(rows.values()), jobs)
    (options.output / "speed.md").write_text(report)
    speed_report.plot(list(rows.values()), options.output / "speed.png")
    print(report)


if __name__ == "__main__":
    main()

"""Time this library, the PyTorch port, POT and OTT in turn, and print the manual's tables.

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
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import contenders, problems, speed_report
from benchmarks.records import RESULTS, Records

# Rounds of one call a contender: at least the first number, and more while time is left.
FEWEST_ROUNDS, MOST_ROUNDS, SECONDS_A_CASE = 5, 15, 12
# A call that takes longer than this is timed once.
SLOW_SECONDS = 4

DEFAULT = ["default forward", "default gradient"]
FIXED = [f"{steps} steps {mode}" for steps in (10, 100) for mode in ("forward", "gradient")]
# A quick run's forward passes are those beside POT and OTT.
QUICK = ["default gradient", "10 steps gradient"]

# A quick run only shows that the code works, so it spares both compilers their optimisations.
QUICK_ENVIRONMENT = {"XLA_FLAGS": "--xla_backend_optimization_level=0", "PORT_BACKEND": "eager"}


class Options(NamedTuple):
    quick: bool
    together: int  # cases that compile at the same time, before they are timed one by one
    rounds: int  # the most turns that a contender gets


class Case(NamedTuple):
    kind: str  # "barycenters", "others" (those with POT and OTT), "images" or "training"
    problem: list[Any]  # the arguments of its writer in `problems`


def cases(quick: bool) -> list[Case]:
    """The headline cases come first."""
    if quick:
        small = ["small", 8, "squared"]
        return [
            Case("barycenters", small),
            Case("others", small),
            Case("images", ["blobs", 12, 0.01]),
            Case("training", ["small", 8]),
        ]
    shapes = ((64, "squared"), (16, "squared"), (35, "line"))
    graphs = [[graph, *shape] for shape in shapes for graph in ("cora", "pubmed", "hubs")]
    graphs += [["cora", 20, "squared"], ["cora", 64, "line"]]
    images = [
        ["shapes", 72, 0.004],
        ["blobs", 72, 0.004],
        ["blobs", 72, 0.01],
        ["noise", 72, 0.004],
    ]
    return [
        Case("training", ["cora", 32]),
        *(Case("barycenters", problem) for problem in graphs[:4]),
        *(Case("images", problem) for problem in [*images, ["shapes", 128, 0.002]]),
        Case("training", ["pubmed", 16]),
        *(Case("barycenters", problem) for problem in graphs[4:]),
        Case("barycenters", ["small", 48, "squared"]),
        Case("others", ["cora", 64, "squared"]),
    ]


def entries(kind: str, quick: bool) -> list[tuple[str, str]]:
    """Who does which task. POT and OTT have no gradient."""
    tasks, peers = {
        "barycenters": (QUICK if quick else DEFAULT + FIXED, ["port", "OTT"]),
        "others": (["100 steps forward", "tolerance"], ["port", "POT", "OTT"]),
        "images": (["images"], ["POT"]),
        "training": (["training"], ["port"]),
    }[kind]
    return [
        (task, name)
        for task in tasks
        for name in ("wgnn", *peers)
        if name == "wgnn"
        or (task != "default forward" and (name != "OTT" or "gradient" not in task))
    ]


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Prepared(NamedTuple):
    """A case whose contenders have compiled their tasks, each in a process of its own."""

    facts: dict[str, Any]
    wanted: list[tuple[str, str]]
    pools: dict[str, ProcessPoolExecutor]


def prepare(case: Case, folder: Path, stack: contextlib.ExitStack, options: Options) -> Prepared:
    """Write the case's problem, and have each contender compile its tasks."""
    path, wanted = folder / f"{case.kind} {case.problem}.npz", entries(case.kind, options.quick)
    write = {"images": problems.write_images, "training": problems.write_model}.get(
        case.kind, partial(problems.write_problem, tasks=[task for task, _ in wanted])
    )
    with new_process() as process:
        facts = process.submit(write, path, *case.problem).result()
    pools = {name: stack.enter_context(new_process()) for name in {name for _, name in wanted}}
    started = (pools[name].submit(contenders.warm_up, name, path, task) for task, name in wanted)
    # A first call is only timed fairly if the contenders make theirs one after another.
    for future in list(started) if options.together > 1 else started:
        future.result()
    return Prepared(facts, wanted, pools)


def measure(prepared: Prepared, options: Options) -> dict[str, Any]:
    facts, wanted, pools = prepared
    found = {(t, n): pools[n].submit(contenders.settle, t).result() for t, n in wanted}
    times = _take_turns(wanted, pools, options.rounds)
    results: dict[str, dict[str, Any]] = {task: {} for task, _ in wanted}
    for task, name in wanted:
        ours = found[task, "wgnn"]
        results[task][name] = pools[name].submit(contenders.finish, task).result() | {
            "seconds": float(np.median(times[task, name])),
            "rounds": times[task, name],
            "difference": float(np.abs(found[task, name] - ours).sum() / np.abs(ours).sum()),
        }
        if options.together > 1:
            results[task][name].pop("first", None)
    for pool in pools.values():
        pool.shutdown(wait=False)
    return facts | {"results": results}


def _take_turns(
    wanted: list[tuple[str, str]], pools: dict[str, ProcessPoolExecutor], rounds: int
) -> dict[tuple[str, str], list[float]]:
    times: dict[tuple[str, str], list[float]] = {entry: [] for entry in wanted}
    deadline, slow = time.perf_counter() + SECONDS_A_CASE, set()
    for done in range(rounds):
        if done >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for task, name in wanted:
            if (task, name) not in slow:
                time.sleep(0.02)  # Lets the last contender's threads stop spinning.
                began = time.perf_counter()
                times[task, name].append(pools[name].submit(contenders.time_once, task).result())
                if name != "wgnn" and time.perf_counter() - began > SLOW_SECONDS:
                    slow.add((task, name))
    return times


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


def run(output: Path, options: Options) -> None:
    """Measure what is not yet in `output`, and rewrite the report there after each case."""
    quick, together, _ = options
    os.environ.update(QUICK_ENVIRONMENT if quick else {})
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share one GPU.
    records, compared = Records(output / "records.jsonl"), []

    def report() -> None:
        rows = [row for case in cases(quick) if (row := records.find(case._asdict()))]
        (output / "speed.md").write_text(speed_report.tables(rows, compared), "utf-8")

    left = [case for case in cases(quick) if not records.find(case._asdict())]
    with tempfile.TemporaryDirectory() as name:
        for first in range(0, len(left), together):
            batch = left[first : first + together]
            with contextlib.ExitStack() as stack, ThreadPoolExecutor(together) as threads:
                ready = partial(prepare, folder=Path(name), stack=stack, options=options)
                for case, prepared in zip(batch, list(threads.map(ready, batch)), strict=True):
                    records.get(case._asdict(), partial(measure, prepared, options))
                    report()
        for graph in () if quick else ("cora", "pubmed"):
            compared.append(compare_jobs(graph, records, Path(name)))
            report()
    report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a check of the code, on small inputs")
    parser.add_argument("--output", type=Path, help="the folder for the results")
    parser.add_argument("--together", type=int, default=1, help="cases to compile at one time")
    parser.add_argument("--rounds", type=int, default=MOST_ROUNDS, help="the most turns to time")
    given = parser.parse_args()
    output = given.output or RESULTS / ("speed-quick" if given.quick else "speed")
    quick = Options(quick=True, together=len(cases(quick=True)), rounds=1)
    run(output, quick if given.quick else Options(False, given.together, given.rounds))
    print((output / "speed.md").read_text("utf-8"))


if __name__ == "__main__":
    main()

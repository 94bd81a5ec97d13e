"""What the speed benchmark times. Each contender lives in a process of its own.

A contender takes a problem's arrays and a task, and returns a function that does the task and
waits for its result. For "tolerance", the peers are told how many plain steps they need and never
check their error; the library has to find out for itself.
"""

import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problems import STEPS, TOLERANCE

EPSILON = 0.01

Arrays = dict[str, np.ndarray]
Run = Callable[[], Any]

_run: Run
_notes: dict[str, Any] = {}


def wgnn(arrays: Arrays, task: str, under_jit: bool = False) -> Run:
    import jax

    import wgnn_jax as wg

    histograms, cost = jax.device_put((arrays["histograms"], arrays["cost"]))
    graph = wg.make_graph(arrays["senders"], arrays["receivers"], len(histograms), directed=True)
    stop = (
        {"tolerance": TOLERANCE}
        if task == "tolerance"
        else {"max_iterations": STEPS, "tolerance": 0}
    )

    def solve(histograms: jax.Array, cost: jax.Array) -> jax.Array:
        return wg.neighbor_barycenters(graph, histograms, cost, EPSILON, **stop).histograms

    function = jax.grad(lambda *xs: (solve(*xs) ** 2).sum()) if task == "gradient" else solve
    function = jax.jit(function) if under_jit else function
    _notes["device"] = jax.devices()[0].device_kind
    return lambda: function(histograms, cost).block_until_ready()


def port(arrays: Arrays, task: str) -> Run:
    import torch

    from benchmarks.port import DEVICE, VARIANTS, Aggregator, gibbs

    histograms, cost = (torch.as_tensor(arrays[k], device=DEVICE) for k in ("histograms", "cost"))
    histograms.requires_grad_(task == "gradient")

    def run(aggregate: Aggregator, steps: int) -> torch.Tensor:
        out = aggregate(histograms, gibbs(cost, EPSILON), steps)
        if task == "gradient":
            (out,) = torch.autograd.grad(out.square().sum(), histograms)
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return out

    trials, candidates = {}, {}
    for variant in VARIANTS:
        aggregate = Aggregator(arrays["senders"], arrays["receivers"], len(histograms), variant)
        first, *later = (_seconds(partial(run, aggregate, 10)) for _ in range(4))
        trials[variant] = {"setup": first - min(later), "step": min(later) / 10}
        candidates[variant] = aggregate
    fastest = min(trials, key=lambda variant: trials[variant]["step"])
    _notes.update(variant=fastest, warm_up=trials[fastest]["setup"])
    return lambda: run(candidates[fastest], int(arrays["steps"].max())).cpu()


def pot(arrays: Arrays, task: str) -> Run:
    """One call a node, with the fastest of POT's methods: plain scalings, here in float64."""
    import ot

    histograms, cost = arrays["histograms"].astype(float), arrays["cost"].astype(float)
    solve = partial(ot.bregman.barycenter, M=cost, reg=EPSILON, stopThr=0, warn=False)
    problems = list(zip(_neighborhoods(arrays), arrays["steps"], strict=True))
    return lambda: np.array(
        [solve(histograms[rows].T, numItermax=steps) for rows, steps in problems]
    )


def ott(arrays: Arrays, task: str) -> Run:
    """`FixedBarycenter` in the kernel domain, under `vmap` over neighbourhoods of similar size."""
    import jax
    from ott.geometry.geometry import Geometry
    from ott.problems.linear.barycenter_problem import FixedBarycenterProblem
    from ott.solvers.linear.discrete_barycenter import FixedBarycenter

    geometry = Geometry(jax.device_put(arrays["cost"]), epsilon=EPSILON)

    def solve(steps: int, histograms: jax.Array, weights: jax.Array) -> jax.Array:
        solver = FixedBarycenter(-1.0, min_iterations=steps, max_iterations=steps, lse_mode=False)
        return solver(FixedBarycenterProblem(geometry, histograms, weights)).histogram

    around, batches = _neighborhoods(arrays), []
    widths = np.array([1 << (len(rows) - 1).bit_length() for rows in around])
    for width in np.unique(widths):
        nodes = np.flatnonzero(widths == width)
        rows = np.array([np.resize(around[node], width) for node in nodes])
        sizes = np.array([[len(around[node])] for node in nodes])
        inputs = jax.device_put((arrays["histograms"][rows], (np.arange(width) < sizes) / sizes))
        steps = -(-int(arrays["steps"][nodes].max()) // 10) * 10  # It takes ten at a time.
        batches.append((jax.jit(jax.vmap(partial(solve, steps))), inputs))
    places = np.argsort(np.argsort(widths, kind="stable"))
    return lambda: np.concatenate([function(*inputs) for function, inputs in batches])[places]


CONTENDERS: dict[str, Callable[[Arrays, str], Run]] = {
    "wgnn": wgnn,
    "wgnn under jit": partial(wgnn, under_jit=True),
    "port": port,
    "POT": pot,
    "OTT": ott,
}


def start(name: str, path: Path, task: str) -> tuple[float, np.ndarray]:
    """Set this process up as a contender. Returns its first call's seconds and result."""
    global _run
    warnings.filterwarnings("ignore", module="torch|jaxopt|benchmarks.port")
    _run = CONTENDERS[name](dict(np.load(path)), task)
    began = time.perf_counter()
    result = _run()
    return time.perf_counter() - began + _notes.pop("warm_up", 0), np.asarray(result)


def time_once() -> float:
    return _seconds(_run)


def finish() -> dict[str, Any]:
    return _notes | {"peak_mb": peak_megabytes()}


def peak_megabytes() -> float:
    """The process's peak on the accelerator if it used one, else in main memory."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e6
    if jax and (stats := jax.devices()[0].memory_stats()):
        return stats["peak_bytes_in_use"] / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _seconds(run: Run) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def _neighborhoods(arrays: Arrays) -> list[np.ndarray]:
    senders, receivers = arrays["senders"], arrays["receivers"]
    return [np.union1d(senders[receivers == i], [i]) for i in range(len(arrays["histograms"]))]

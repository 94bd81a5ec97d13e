"""What the speed benchmark times. Each contender lives in a process of its own.

A contender takes a problem's arrays and a task, and returns a function that does the task and
waits for its result. This library always runs under `jit`. Where the aim is an error, the peers are
told how many plain steps they need and never check it; the library has to find out for itself.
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

from benchmarks.problems import EPSILON, LEARNING_RATE, TOLERANCE, Arrays

# The port stores about this many arrays a step for its gradient. Where those would pass the memory
# or its steps the limit, it runs fewer, and its time is scaled up. That spares it checkpoints.
_PORT_ARRAYS, _PORT_BYTES, _PORT_STEPS = 5.5, 6e9, 250

Run = Callable[[], Any]

_runs: dict[str, Run] = {}
_notes: dict[str, dict[str, Any]] = {}


def fixed_steps(task: str) -> int | None:
    """10 for "10 steps forward" or "10 steps gradient"."""
    return int(task.split()[0]) if task[0].isdigit() else None


def wgnn(arrays: Arrays, task: str) -> Run:
    import jax

    import wgnn_jax as wg

    _notes[task]["device"] = jax.devices()[0].device_kind
    if task in ("images", "training"):
        return _wgnn_images(arrays) if task == "images" else _wgnn_training(arrays)
    histograms, cost = jax.device_put((arrays["histograms"], arrays["cost"]))
    graph = wg.make_graph(arrays["senders"], arrays["receivers"], len(histograms), directed=True)
    stop: dict[str, Any] = {"tolerance": TOLERANCE} if task == "tolerance" else {}
    if steps := fixed_steps(task):
        stop = {"max_iterations": steps, "tolerance": 0}

    def solve(histograms: jax.Array, cost: jax.Array) -> jax.Array:
        return wg.neighbor_barycenters(graph, histograms, cost, EPSILON, **stop).histograms

    function = jax.jit(
        jax.grad(lambda *xs: (solve(*xs) ** 2).sum()) if "gradient" in task else solve
    )
    return lambda: function(histograms, cost).block_until_ready()


def _wgnn_images(arrays: Arrays) -> Run:
    import jax
    from ott.geometry.grid import Grid

    import wgnn_jax as wg

    images = jax.device_put(arrays["images"])
    grid = Grid(grid_size=images.shape[1:], epsilon=float(arrays["epsilon"]))

    @jax.jit
    def solve(images: jax.Array) -> jax.Array:
        out = wg.segment_barycenters(images.reshape(3, -1), np.zeros(3, int), 1, grid)
        return out.histograms.reshape(images.shape[1:])

    return lambda: solve(images).block_until_ready()


def _wgnn_training(arrays: Arrays) -> Run:
    """Every call takes the first step again, as the port's does."""
    import jax
    import optax

    from benchmarks import two_layers

    (loss, params, x), optimizer = two_layers.setup(arrays), optax.adam(LEARNING_RATE)

    @jax.jit
    def step(params: Any, state: Any, x: jax.Array) -> tuple[jax.Array, Any, Any]:
        value, gradient = jax.value_and_grad(loss)(params, x)
        updates, state = optimizer.update(gradient, state)
        return value, optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    return lambda: jax.block_until_ready(step(params, state, x))[0]


def port(arrays: Arrays, task: str) -> Run:
    """The fastest of the port's variants at this task."""
    import torch

    from benchmarks.port import DEVICE, VARIANTS

    def finished(run: Callable[[int], torch.Tensor], steps: int) -> torch.Tensor:
        out = run(steps)
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return out

    build = _port_training if task == "training" else partial(_port_barycenters, task=task)
    trials = []
    for variant in VARIANTS:
        run = partial(finished, build(arrays, variant))
        first, *later = (_seconds(partial(run, 10)) for _ in range(4))
        trials.append((min(later), first - min(later), variant, run))
    _, warm_up, variant, run = min(trials)
    wanted = steps = fixed_steps(task) or int(
        arrays["steps"].max() if task == "tolerance" else arrays["gradient_steps"]
    )
    if "gradient" in task:
        entries = (len(arrays["senders"]) + len(arrays["histograms"])) * len(arrays["cost"])
        steps = min(wanted, _PORT_STEPS, int(_PORT_BYTES / (4 * _PORT_ARRAYS * entries)))
    _notes[task].update(variant=variant, warm_up=warm_up, scale=wanted / steps)
    return lambda: run(steps).cpu()


def _port_barycenters(arrays: Arrays, variant: str, task: str) -> Callable[[int], Any]:
    import torch

    from benchmarks.port import DEVICE, Aggregator, gibbs

    histograms, cost = (torch.as_tensor(arrays[k], device=DEVICE) for k in ("histograms", "cost"))
    histograms.requires_grad_("gradient" in task)
    aggregate = Aggregator(arrays["senders"], arrays["receivers"], len(histograms), variant)

    def run(steps: int) -> torch.Tensor:
        p = histograms / histograms.sum(dim=1, keepdim=True)
        out = aggregate(p, gibbs(cost, EPSILON), steps)
        return torch.autograd.grad(out.square().sum(), histograms)[0] if p.requires_grad else out

    return run


def _port_training(arrays: Arrays, variant: str) -> Callable[[int], Any]:
    import torch

    from benchmarks.port import TwoLayers

    model = TwoLayers(arrays, variant)
    # With a rate of zero Adam does all its work, and every call takes the first step again.
    optimizer = torch.optim.Adam(model.params.values(), 0, fused=True)

    def run(steps: int) -> torch.Tensor:
        optimizer.zero_grad()
        (loss := model.loss(steps)).backward()
        optimizer.step()
        return loss.detach()

    return run


def pot(arrays: Arrays, task: str) -> Run:
    """One call a node, with the fastest of POT's methods: plain scalings, here in float64."""
    import ot

    if task == "images":
        images, epsilon = arrays["images"], float(arrays["epsilon"])
        # Its default floor of 1e-30 on the kernel's products is wrong for shapes far apart.
        return lambda: ot.bregman.convolutional_barycenter2d(images, epsilon, stabThr=1e-300)
    histograms, cost = arrays["histograms"].astype(float), arrays["cost"].astype(float)
    solve = partial(ot.bregman.barycenter, M=cost, reg=EPSILON, stopThr=0, warn=False)
    problems = list(zip(_neighborhoods(arrays), _steps(arrays, task), strict=True))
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
        steps = -(-int(_steps(arrays, task)[nodes].max()) // 10) * 10  # It takes ten at a time.
        batches.append((jax.jit(jax.vmap(partial(solve, steps))), inputs))
    places = np.argsort(np.argsort(widths, kind="stable"))
    return lambda: np.concatenate([function(*inputs) for function, inputs in batches])[places]


CONTENDERS: dict[str, Callable[[Arrays, str], Run]] = {
    "wgnn": wgnn,
    "port": port,
    "POT": pot,
    "OTT": ott,
}


def start(name: str, path: Path, task: str) -> tuple[float, np.ndarray]:
    """Set this process up for a contender's task. Returns its first call's seconds and result."""
    warnings.filterwarnings("ignore", module="torch|jaxopt|benchmarks.port")
    _notes[task] = {}
    _runs[task] = CONTENDERS[name](dict(np.load(path)), task)
    began = time.perf_counter()
    result = _runs[task]()
    return time.perf_counter() - began + _notes[task].pop("warm_up", 0), np.asarray(result)


def time_once(task: str) -> float:
    return _seconds(_runs[task]) * _notes[task].get("scale", 1)


def finish(task: str) -> dict[str, Any]:
    return _notes[task] | {"peak_mb": peak_megabytes()}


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


def _steps(arrays: Arrays, task: str) -> np.ndarray:
    """For each node."""
    steps = fixed_steps(task)
    return arrays["steps"] if steps is None else np.full(len(arrays["histograms"]), steps)


def _neighborhoods(arrays: Arrays) -> list[np.ndarray]:
    senders, receivers = arrays["senders"], arrays["receivers"]
    return [np.union1d(senders[receivers == i], [i]) for i in range(len(arrays["histograms"]))]

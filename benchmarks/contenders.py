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
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problems import EPSILON, LEARNING_RATE, TOLERANCE, Arrays

# The port stores about this many arrays a step for its gradient. Where those would pass the memory
# or its steps the limit, it runs fewer, and its time is scaled up. That spares it checkpoints.
_PORT_ARRAYS, _PORT_BYTES, _PORT_STEPS = 5.5, 6e9, 250
# The steps at which the port's variants are compared, to choose the one that is timed.
_TRIAL_STEPS = 10
# A GPU is slow to change from one process to another, and a call can take under a millisecond. So
# there a turn repeats the call for this many seconds, and gives the median.
_GPU_TURN_SECONDS = 0.03

Run = Callable[[], Any]


class Variants(NamedTuple):
    """Several ways to do a task, of which the fastest at a short trial is timed."""

    trials: dict[str, Run]
    in_full: Callable[[str], Run]


_runs: dict[str, Any] = {}
_results: dict[str, Any] = {}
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
    def step(
        params: optax.Params, state: optax.OptState, x: jax.Array
    ) -> tuple[jax.Array, optax.Params, optax.OptState]:
        value, gradient = jax.value_and_grad(loss)(params, x)
        updates, state = optimizer.update(gradient, state)
        return value, optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    return lambda: jax.block_until_ready(step(params, state, x))[0]


def port(arrays: Arrays, task: str) -> Variants:
    """Each of the port's variants. On a GPU, those that allow it are also run as CUDA graphs."""
    import torch

    from benchmarks.port import DEVICE, VARIANTS

    wanted = steps = fixed_steps(task) or int(
        arrays["steps"].max() if task == "tolerance" else arrays["gradient_steps"]
    )
    if "gradient" in task:
        entries = (len(arrays["senders"]) + len(arrays["histograms"])) * len(arrays["cost"])
        steps = min(wanted, _PORT_STEPS, int(_PORT_BYTES / (4 * _PORT_ARRAYS * entries)))
    _notes[task]["scale"] = wanted / steps
    build = _port_training if task == "training" else partial(_port_barycenters, task=task)

    def finished(run: Run) -> torch.Tensor:
        out = run()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return out

    def prepare(name: str, steps: int) -> Run:
        variant, _, graphed = name.partition(", ")
        # Each gets its own tensors, since autograd ties a tensor to the stream that first used it.
        run = partial(build(arrays, variant), steps)
        return partial(finished, _as_cuda_graph(run) if graphed else run)

    names = list(VARIANTS)
    if DEVICE.type == "cuda":
        names += [f"{variant}, CUDA graph" for variant in VARIANTS if "sparse" not in variant]
    trials = {name: prepare(name, _TRIAL_STEPS) for name in names}
    return Variants(trials, partial(prepare, steps=steps))


def _as_cuda_graph(run: Run) -> Run:
    """Records all of `run`'s kernels once, so that a call launches them with no Python between."""
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    with torch.cuda.graph(graph, stream=stream):
        out = run()

    def replay(inputs_kept_alive_by: Run = run) -> torch.Tensor:
        graph.replay()
        return out

    return replay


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

    from benchmarks.port import DEVICE, TwoLayers

    model = TwoLayers(arrays, variant)
    # With a rate of zero Adam does all its work, and every call takes the first step again.
    optimizer = torch.optim.Adam(
        model.params.values(), 0, fused=True, capturable=DEVICE.type == "cuda"
    )

    def run(steps: int) -> torch.Tensor:
        optimizer.zero_grad()
        (loss := model.loss(steps)).backward()
        optimizer.step()
        return loss.detach()

    return run


def pot(arrays: Arrays, task: str) -> Run | Variants:
    """One call a node, with the fastest of POT's methods: plain scalings, here in float64."""
    import ot

    if task == "images":
        return _pot_images(arrays["images"], float(arrays["epsilon"]))
    histograms, cost = arrays["histograms"].astype(float), arrays["cost"].astype(float)
    solve = partial(ot.bregman.barycenter, M=cost, reg=EPSILON, stopThr=0, warn=False)
    problems = list(zip(_neighborhoods(arrays), _steps(arrays, task), strict=True))
    return lambda: np.array(
        [solve(histograms[rows].T, numItermax=steps) for rows, steps in problems]
    )


def _pot_images(images: np.ndarray, epsilon: float) -> Variants:
    """With NumPy, and with PyTorch's tensors on the GPU if there is one."""
    import ot
    import torch

    # Its default floor of 1e-30 on the kernel's products is wrong for shapes far apart.
    solve = partial(ot.bregman.convolutional_barycenter2d, reg=epsilon, stabThr=1e-300)
    runs: dict[str, Run] = {"NumPy": partial(solve, images)}
    if torch.cuda.is_available():
        tensor = torch.as_tensor(images, device="cuda")
        runs["PyTorch"] = lambda: solve(tensor).cpu()
    return Variants(runs, runs.__getitem__)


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


CONTENDERS: dict[str, Callable[[Arrays, str], Run | Variants]] = {
    "wgnn": wgnn,
    "port": port,
    "POT": pot,
    "OTT": ott,
}


def warm_up(name: str, path: Path, task: str) -> None:
    """Set this process up for a contender's task, and make the call that compiles it."""
    warnings.filterwarnings("ignore", module="torch|jaxopt|benchmarks.port")
    _notes[task] = {}
    run = _runs[task] = CONTENDERS[name](dict(np.load(path)), task)
    if isinstance(run, Variants):
        for trial in run.trials.values():
            trial()
    else:
        began = time.perf_counter()
        _results[task] = run()
        _notes[task]["first"] = time.perf_counter() - began


def settle(task: str) -> np.ndarray:
    """Choose the fastest variant, if the task has several. Returns the task's result."""
    if not isinstance(variants := _runs[task], Variants):
        return np.asarray(_results.pop(task))
    times = {name: min(_seconds(run) for _ in range(3)) for name, run in variants.trials.items()}
    fastest = _notes[task]["variant"] = min(times, key=times.__getitem__)
    _runs[task] = variants.in_full(fastest)
    result = _runs[task]()
    return np.asarray(result.cpu() if hasattr(result, "cpu") else result)


def time_once(task: str) -> float:
    """One turn's seconds for a call."""
    times, repeats = [_seconds(_runs[task])], _accelerator_peak() is not None
    while repeats and sum(times) < _GPU_TURN_SECONDS:
        times.append(_seconds(_runs[task]))
    return float(np.median(times)) * _notes[task].get("scale", 1)


def finish(task: str) -> dict[str, Any]:
    return _notes[task] | {"peak_mb": peak_megabytes()}


def peak_megabytes() -> float:
    """The process's peak on the accelerator if it used one, else in main memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    return (_accelerator_peak() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit) / 1e6


def _accelerator_peak() -> int | None:
    """In bytes; None if this process has used no accelerator."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    stats = jax and jax.devices()[0].memory_stats()
    return stats["peak_bytes_in_use"] if stats else None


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
    ends = np.cumsum(np.bincount(receivers, minlength=len(arrays["histograms"])))
    by_node = np.split(senders[np.argsort(receivers)], ends[:-1])
    return [np.union1d(own, [i]) for i, own in enumerate(by_node)]

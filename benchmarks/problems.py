"""The speed benchmark's inputs, written to files so that each contender reads the same."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from wgnn_jax import Dataset

EPSILON = 0.01
# The marginal error of the "tolerance" task, and the error that the port's gradients may have.
TOLERANCE, GRADIENT_ERROR = 1e-4, 1e-3
# The whole job hides half of the cells, for which the paper takes 14 layers of 4 hops.
JOB_RATE, JOB_LAYERS, JOB_HOPS = 0.5, 14, 4
HIDDEN, LEARNING_RATE = 64, 0.01
# The port stores every step, so the search for how many it needs has to end somewhere.
_SAMPLED_NODES, _MOST_STEPS, _MOST_MODEL_STEPS = 100, 2**12, 2**8

Arrays = dict[str, np.ndarray]


def write_problem(path: Path, graph: str, bins: int, cost: str, tasks: list[str]) -> dict[str, int]:
    """Random histograms on `graph`, with ε a hundredth of the largest cost.

    The "line" cost is a distance between sorted random points, which is the form of the paper's.
    The "squared" one is `line_cost(bins)`.
    """
    rng = np.random.default_rng(0)
    senders, receivers, n = _edges(graph, rng)
    histograms = np.exp(rng.normal(size=(n, bins))).astype(np.float32)
    histograms /= histograms.sum(axis=1, keepdims=True)
    points = np.sort(rng.random(bins)) if cost == "line" else np.linspace(0, 1, bins)
    matrix = np.abs(points[:, None] - points) ** (1 if cost == "line" else 2)
    matrix = (matrix / matrix.max()).astype(np.float32)
    arrays = {"senders": senders, "receivers": receivers, "histograms": histograms, "cost": matrix}
    facts = {"largest degree": int(np.bincount(receivers).max())}
    if "default gradient" in tasks:
        facts["gradient_steps"] = _steps_for_gradient(arrays, rng)
    if "tolerance" in tasks:
        arrays["steps"] = _steps_for_tolerance(arrays)
    np.savez(path, **arrays, **facts)
    return facts


def _steps_for_tolerance(arrays: Arrays) -> np.ndarray:
    import torch

    from benchmarks import port

    kernel = np.exp(-arrays["cost"].astype(float) / EPSILON)
    tensors = (torch.as_tensor(x, device=port.DEVICE) for x in (arrays["histograms"], kernel))
    ends, n = (arrays["senders"], arrays["receivers"]), len(arrays["histograms"])
    return port.Aggregator(*ends, n, "eager index_add").steps_needed(*tensors, TOLERANCE)


def _steps_for_gradient(arrays: Arrays, rng: np.random.Generator) -> int:
    """The steps that the port needs, in float64, on the neighbourhoods of a sample of the nodes."""
    import jax
    import torch

    import wgnn_jax as wg
    from benchmarks import port

    sample = rng.permutation(len(arrays["histograms"]))[:_SAMPLED_NODES]
    into = np.isin(arrays["receivers"], sample)
    rows = np.concatenate([arrays["senders"][into], sample])
    ids = np.unique(np.concatenate([arrays["receivers"][into], sample]), return_inverse=True)[1]
    members, cost = arrays["histograms"][rows].astype(float), arrays["cost"].astype(float)

    def loss(members: jax.Array) -> jax.Array:
        out = wg.segment_barycenters(members, ids, len(sample), cost, EPSILON, None, 50_000, 1e-9)
        return (out.histograms**2).sum()

    with jax.enable_x64():
        wanted = np.asarray(jax.jit(jax.grad(loss))(members))
    aggregate = port.Aggregator.of_segments(np.arange(len(ids)), ids, "eager index_add")
    kernel = torch.as_tensor(np.exp(-cost / EPSILON), device=port.DEVICE)

    def gradient(steps: int) -> np.ndarray:
        given = torch.tensor(members, device=port.DEVICE, requires_grad=True)
        out = aggregate(given / given.sum(dim=1, keepdim=True), kernel, steps)
        return torch.autograd.grad(out.square().sum(), given)[0].cpu().numpy()

    return fewest_steps(gradient, wanted, _MOST_STEPS)


def fewest_steps(gradient: Callable[[int], np.ndarray], wanted: np.ndarray, most: int) -> int:
    """Slightly under the steps that bring `gradient` within its allowed relative L1 error."""

    def enough(steps: int) -> bool:
        error = np.abs(gradient(steps) - wanted).sum() / np.abs(wanted).sum()
        if not np.isfinite(error):
            raise FloatingPointError(f"The port's gradient is not finite at {steps} steps.")
        return error <= GRADIENT_ERROR

    low, high = 8, 16
    while not enough(high):
        low, high = high, 2 * high
        if low >= most:
            return low
    for _ in range(4):
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return low


def write_images(path: Path, kind: str, side: int, epsilon: float) -> dict[str, int]:
    """Three images, of "shapes" on an empty background, of Gaussian "blobs", or of "noise"."""
    y, x = np.mgrid[:side, :side] / (side - 1)
    ring = abs(np.hypot(x - 0.5, y - 0.65) - 0.25) < 0.04
    centres = ((0.25, 0.25), (0.75, 0.3), (0.5, 0.8))
    kinds: dict[str, Any] = {
        "shapes": [np.hypot(x - 0.3, y - 0.3) < 0.2, (abs(x - 0.7) < 0.15) & (y < 0.6), ring],
        "blobs": [np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.01) for a, b in centres],
        "noise": 0.1 + np.random.default_rng(0).random((3, side, side)),
    }
    images = np.array(kinds[kind], float)
    np.savez(path, images=images / images.sum(axis=(1, 2), keepdims=True), epsilon=epsilon)
    return {}


def write_model(path: Path, graph: str, bins: int) -> dict[str, int]:
    """A data set, the initial parameters of `two_layers.TwoLayers`, and the port's steps for it."""
    import jax
    import torch
    from flax.traverse_util import flatten_dict
    from torch.utils.checkpoint import checkpoint

    import wgnn_jax as wg
    from benchmarks import port, two_layers

    data = _small_dataset() if graph == "small" else wg.load_dataset(graph)
    x = data.x.toarray() if hasattr(data.x, "toarray") else data.x
    # Large attributes make histograms so peaked that the port's plain scalings overflow.
    x = x / max(1, 8 * x.std())
    arrays = {"senders": data.graph.senders, "receivers": data.graph.receivers, "bins": bins}
    arrays |= {
        "x": np.asarray(x, np.float32),
        "y": data.y,
        "train": np.flatnonzero(data.train_mask),
    }
    loss, params, inputs = two_layers.setup(arrays)
    arrays |= {k: np.asarray(v) for k, v in flatten_dict(params["params"], sep="/").items()}
    wanted = flatten_dict(jax.jit(jax.grad(loss))(params, inputs)["params"], sep="/")
    model = port.TwoLayers(arrays, "eager index_add")
    model.aggregate.step = partial(checkpoint, model.aggregate.step, use_reentrant=False)

    def gradient(steps: int) -> np.ndarray:
        found = torch.autograd.grad(model.loss(steps), [model.params[name] for name in wanted])
        return np.concatenate([x.cpu().numpy().ravel() for x in found])

    flat = np.concatenate([np.ravel(x) for x in wanted.values()])
    steps = fewest_steps(gradient, flat, _MOST_MODEL_STEPS)
    np.savez(path, **arrays, gradient_steps=steps)
    return {"gradient_steps": steps}


def _small_dataset() -> "Dataset":
    """The first nodes of the synthetic graph, with random edges."""
    import wgnn_jax as wg

    senders, receivers, n = _edges("small", np.random.default_rng(0))
    _, *by_node = wg.synthetic_graph()
    return wg.Dataset(wg.make_graph(senders, receivers, n), *(x[:n] for x in by_node))


def write_job(path: Path, graph: str) -> None:
    import wgnn_jax as wg

    data = wg.load_dataset(graph)
    arrays = data._asdict() | {"x": wg.hide_attributes(data.x, JOB_RATE)}
    edges = arrays.pop("graph")
    np.savez(path, senders=edges.senders, receivers=edges.receivers, **arrays)


def _edges(name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    import wgnn_jax as wg

    if name == "small":
        graph = wg.make_graph(*rng.integers(100, size=(2, 200)), 100)
    elif name == "hubs":  # Chung and Lu's model, with degrees of exponent 2.
        pull = 1 / np.arange(1, 10_001)
        graph = wg.make_graph(*rng.choice(10_000, (2, 40_000), p=pull / pull.sum()), 10_000)
    else:
        graph = wg.load_dataset(name).graph
    return graph.senders, graph.receivers, int(graph.n_node[0])

"""The speed benchmark's inputs, written to files so that each contender reads the same."""

from pathlib import Path

import numpy as np

STEPS = 100
TOLERANCE = 1e-4
# The whole job hides half of the cells, for which the paper takes 14 layers of 4 hops.
JOB_RATE, JOB_LAYERS, JOB_HOPS = 0.5, 14, 4


def write_problem(path: Path, graph: str, bins: int, cost: str, count_steps: bool) -> int:
    """Random histograms on `graph`, with ε a hundredth of the largest cost. Returns its members.

    The "line" cost is a distance between sorted random points, which is the form of the paper's.
    The "squared" one has no structure for the library to use.
    """
    rng = np.random.default_rng(0)
    senders, receivers, n = _edges(graph, rng)
    histograms = np.exp(rng.normal(size=(n, bins))).astype(np.float32)
    histograms /= histograms.sum(axis=1, keepdims=True)
    points = np.sort(rng.random(bins)) if cost == "line" else np.linspace(0, 1, bins)
    matrix = np.abs(points[:, None] - points) ** (1 if cost == "line" else 2)
    matrix = (matrix / matrix.max()).astype(np.float32)
    arrays = {"senders": senders, "receivers": receivers, "histograms": histograms, "cost": matrix}
    arrays["steps"] = np.full(n, STEPS)
    if count_steps:
        import torch

        from benchmarks import port

        tensors = (
            torch.as_tensor(x, device=port.DEVICE)
            for x in (histograms, np.exp(-matrix.astype(float) / 0.01))
        )
        aggregate = port.Aggregator(senders, receivers, n, "eager index_add")
        arrays["steps"] = aggregate.steps_needed(*tensors, TOLERANCE)
    np.savez(path, **arrays)
    return int(np.sum(senders != receivers)) + n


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
    elif name == "dense":
        graph = wg.make_graph(*np.nonzero(np.triu(rng.random((500, 500)) < 0.2, 1)), 500)
    elif name == "power-law":  # Chung and Lu's model, with degrees of exponent 2.1.
        pull = np.arange(1, 10_001) ** (-1 / 1.1)
        graph = wg.make_graph(*rng.choice(10_000, (2, 25_000), p=pull / pull.sum()), 10_000)
    else:
        graph = wg.load_dataset(name).graph
    return graph.senders, graph.receivers, int(graph.n_node[0])

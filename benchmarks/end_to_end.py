"""Models trained through their barycenters, beside the same models with a mean. Resumable."""

import argparse
import itertools
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from wgnn_jax.datasets.graphs import random_split
from wgnn_jax.learning.training import train

Task = tuple[jraph.GraphsTuple, np.ndarray, jax.Array]

STEPS, QUICK_STEPS, QUICK_NODES = 300, 3, 60


def shifted_peaks(rng: np.random.Generator, n: int = 900) -> Task:
    """Each node sees 8 draws from a peak at a random place; its class is the peak's width.

    Nine in ten edges join nodes of one class.
    """
    bins, y = 32, np.arange(n) % 3
    centres, widths = rng.uniform(0.3, 0.7, (n, 1)), np.array([0.04, 0.06, 0.09])[y, None]
    draws = np.clip(np.round(rng.normal(centres, widths, (n, 8)) * (bins - 1)), 0, bins - 1)
    histograms = np.eye(bins, dtype=np.float32)[draws.astype(int)].mean(axis=1)
    senders, others = rng.integers(n, size=(2, 3 * n))
    shift = np.where(rng.random(3 * n) < 0.9, 0, rng.integers(1, 3, 3 * n))
    receivers = others - others % 3 + (y[senders] + shift) % 3
    return wg.make_graph(senders, receivers, n, histograms), y, wg.line_cost(bins)


def digits(rng: np.random.Generator, n: int | None = None) -> Task:
    """scikit-learn's digits with 30% of pixels blanked, each joined to its 3 nearest afterwards."""
    images, y = (part[:n] for part in load_digits(return_X_y=True))
    images = (images * (rng.random(images.shape) >= 0.3)).astype(np.float32)
    edges = kneighbors_graph(images, 3, metric="cosine").nonzero()
    histograms = images / images.sum(axis=1, keepdims=True)
    return wg.make_graph(*edges, len(y), histograms), y, wg.grid_cost((8, 8))


TASKS: dict[str, Callable[..., Task]] = {"peaks": shifted_peaks, "digits": digits}


class ConvNet(nn.Module):
    features: int
    conv: wg.nn.BarycenterConv

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, *, training: bool = False) -> jax.Array:
        hidden = nn.relu(self.conv.copy(features=64)(graph).nodes)
        return nn.Dense(self.features)(nn.Dropout(0.5, deterministic=not training)(hidden))


MODELS = {"BarycenterConv": ConvNet, "WGNN": wg.nn.WGNN}


@cache
def prepared(task: str, seed: int, quick: bool) -> tuple[Task, tuple[np.ndarray, ...]]:
    rng = np.random.default_rng(seed)
    graph, y, cost = TASKS[task](rng, QUICK_NODES) if quick else TASKS[task](rng)
    return (graph, y, cost), random_split(len(y), 0.2, 0.1, rng)


def measure(task: str, model: str, aggregator: str, seed: int, quick: bool) -> dict[str, float]:
    (graph, y, cost), (training, validation, test) = prepared(task, seed, quick)
    conv = wg.nn.BarycenterConv(
        None, len(cost), "histograms", cost, aggregator=aggregator, max_iterations=10, tolerance=0
    )
    network, steps = MODELS[model](int(y.max()) + 1, conv), QUICK_STEPS if quick else STEPS

    def loss(params: Any, key: jax.Array) -> jax.Array:
        logits = network.apply(params, graph, training=True, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)[training].mean()

    def accuracy(params: Any, nodes: np.ndarray) -> jax.Array:
        return (network.apply(params, graph).argmax(axis=1) == y)[nodes].mean()

    @jax.jit
    def run(key: jax.Array) -> jax.Array:
        params, score = network.init(key, graph), partial(accuracy, nodes=validation)
        trained = train(loss, params, optax.adam(0.01), key, steps, score, patience=40)
        return accuracy(trained.params, test)

    return {"accuracy": float(run(jax.random.key(seed)))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--records", type=Path, default=RESULTS / "end_to_end.jsonl")
    options = parse(parser, seeds=1)
    records, table = Records(options.records), []
    measured = partial(measure, quick=options.quick)
    for task, model in itertools.product(TASKS, MODELS):
        table.append([task, model])
        for aggregator in ("barycenter", "mean"):
            case = {"task": task, "model": model, "aggregator": aggregator}
            runs = [case | {"seed": seed} for seed in range(options.seeds)]
            scores = [100 * records.get(run, partial(measured, **run))["accuracy"] for run in runs]
            table[-1].append(f"{np.mean(scores):.1f} ± {np.std(scores):.1f}")
    print(markdown(["task", "model", "barycenter", "mean"], table))


if __name__ == "__main__":
    main()

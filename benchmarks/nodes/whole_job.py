"""The default classifier as a whole process, beside PyG's FeaturePropagation and GCN."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.options import parse
from benchmarks.records import markdown

EPOCHS = 200  # PyTorch Geometric's own example; FP's authors train for longer.
_QUICK_ATTRIBUTES = 16


def with_wgnn(data: dict[str, np.ndarray]) -> np.ndarray:
    import wgnn_jax as wg

    graph = wg.make_graph(data["senders"], data["receivers"], len(data["x"]))
    labels = data["y"], data["train_mask"], data["val_mask"]
    return wg.WGNNClassifier().fit(graph, data["x"], *labels).predict()


def with_pyg(data: dict[str, np.ndarray]) -> np.ndarray:
    import torch
    from torch_geometric.data import Data
    from torch_geometric.nn import GCN
    from torch_geometric.transforms import FeaturePropagation

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    x, y, train, val = (torch.as_tensor(data[k]) for k in ("x", "y", "train_mask", "val_mask"))
    edges = torch.as_tensor(np.stack([data["senders"], data["receivers"]])).long()
    x = FeaturePropagation(x.isnan(), 40)(Data(x.nan_to_num(), edges)).x
    network = GCN(x.shape[1], 64, 2, int(y.max()) + 1, dropout=0.5, cached=True)
    optimizer, best = torch.optim.Adam(network.parameters(), 0.005), -1.0
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network.train()(x, edges)[train], y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            now = network.eval()(x, edges).argmax(dim=1)
        if (score := float((now == y)[val].float().mean())) > best:
            best, predicted = score, now
    return predicted.numpy()


JOBS = {"wgnn": with_wgnn, "PyG": with_pyg}


def time_job(path: Path, job: str) -> tuple[float, float]:
    began = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, "--run", job, str(path)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - began, float(printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parse(parser, rounds=1)
    if options.run:
        data = dict(np.load(options.run[1]))
        print(np.mean((JOBS[options.run[0]](data) == data["y"])[data["test_mask"]]))
        return
    from benchmarks.problems import write_job

    table = []
    with tempfile.TemporaryDirectory() as folder:
        for graph in ("cora",) if options.quick else ("cora", "pubmed"):
            write_job(path := Path(folder, "job.npz"), graph)
            if options.quick:
                data = dict(np.load(path))
                np.savez(path, **data | {"x": data["x"][:, :_QUICK_ATTRIBUTES]})
            runs = [[time_job(path, job) for job in JOBS] for _ in range(options.rounds)]
            ours, theirs = np.median(runs, axis=0)
            shown = [f"{seconds:.1f} s, {accuracy:.1%}" for seconds, accuracy in (ours, theirs)]
            table.append([graph, *shown, f"{theirs[0] / ours[0]:.1f}×"])
    print(markdown(["graph", *JOBS, "speed-up"], table))


if __name__ == "__main__":
    main()

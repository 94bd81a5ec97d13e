"""The `"paper"` preset from start to finish, as one process: `python -m benchmarks.job FILE HOW`.

HOW is "wgnn" or a variant of the port. Prints the test accuracy and peak memory as JSON.
"""

import json
import sys

import numpy as np

from benchmarks.contenders import peak_megabytes
from benchmarks.problems import JOB_HOPS, JOB_LAYERS, Arrays


def with_wgnn(data: Arrays) -> np.ndarray:
    import wgnn_jax as wg

    graph = wg.make_graph(data["senders"], data["receivers"], len(data["x"]))
    model = wg.WGNNClassifier("paper", layers=JOB_LAYERS, hops=JOB_HOPS)
    return model.fit(graph, data["x"], data["y"], data["train_mask"], data["val_mask"]).predict()


def with_port(data: Arrays, variant: str) -> np.ndarray:
    import torch

    from benchmarks import port

    torch.manual_seed(0)
    names = ("x", "y", "train_mask", "val_mask")
    x, *labels = (torch.as_tensor(data[name], device=port.DEVICE) for name in names)
    aggregate = port.Aggregator(data["senders"], data["receivers"], len(x), variant)
    factors = port.embed(aggregate, x, 64, JOB_LAYERS, JOB_HOPS)
    return port.classify(*factors, *labels).cpu().numpy()


if __name__ == "__main__":
    data, how = dict(np.load(sys.argv[1])), sys.argv[2]
    predicted = with_wgnn(data) if how == "wgnn" else with_port(data, how)
    accuracy = float(np.mean((predicted == data["y"])[data["test_mask"]]))
    print(json.dumps({"accuracy": accuracy, "peak_mb": peak_megabytes()}))

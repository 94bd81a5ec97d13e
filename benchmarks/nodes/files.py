"""A graph as the two CSV files that an analyst has, with half of the attributes missing."""

from pathlib import Path

import numpy as np
import pandas as pd

import wgnn_jax as wg
from benchmarks import inputs
from benchmarks.nodes.cells import subgraph


def write(name: str, nodes: int, folder: Path) -> pd.Series:
    """Write so many of the graph's nodes, with the training labels. Returns the test labels."""
    if name == "synthetic":
        graph, y = inputs.power_law(nodes)
        data = wg.Dataset(graph, inputs.attributes(y, 128).round(3), y, *inputs.masks(nodes))
    else:
        data = wg.load_dataset(name)
        order = np.random.default_rng(nodes).permutation(len(data.y))
        data = subgraph(data, np.isin(np.arange(len(data.y)), order[:nodes]))
        data = data._replace(x=wg.hide_attributes(data.x.round(4), 0.5, seed=nodes))
    edges = pd.DataFrame({"source": data.graph.senders, "target": data.graph.receivers})
    edges.query("source < target").to_csv(folder / "edges.csv", index=False)
    labels = pd.Series(data.y).map("class {:.0f}".format)
    table = pd.DataFrame(data.x).add_prefix("a").assign(label=labels.where(data.train_mask))
    table.to_csv(folder / "nodes.csv", index_label="id", float_format="%g")
    return labels[data.test_mask]

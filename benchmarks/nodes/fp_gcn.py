"""Feature propagation and a GCN as a careful user's script: NODES.csv EDGES.csv OUTPUT.csv.

It has a CSR adjacency, computes the first layer's product with it once, and stops early on a fifth
of the labels. It imports only PyTorch, which loads sooner than PyTorch Geometric.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

_FILL_STEPS, _HIDDEN, _MOST_EPOCHS, _PATIENCE = 40, 64, 1000, 50


class _Symmetric(torch.autograd.Function):
    """A product with a symmetric sparse matrix, whose gradient then needs no transpose."""

    @staticmethod
    def forward(context: Any, matrix: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        context.matrix = matrix
        return matrix @ x

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, context.matrix @ gradient


def normalised(ends: np.ndarray, nodes: int) -> torch.Tensor:
    """The symmetrically normalised adjacency, from edges that are listed in both directions."""
    scale = np.bincount(ends[0], minlength=nodes).clip(1) ** -0.5
    weights = torch.as_tensor(scale[ends].prod(axis=0)).float()
    return torch.sparse_coo_tensor(ends, weights, (nodes, nodes)).to_sparse_csr()


def classify(edges: np.ndarray, x: torch.Tensor, y: torch.Tensor) -> np.ndarray:
    """`y` is -1 where it is unknown."""
    nodes, ends = len(x), np.hstack([edges, edges[::-1]])
    plain, holes, filled = normalised(ends, nodes), x.isnan(), x.nan_to_num()
    for _ in range(_FILL_STEPS):
        filled = torch.where(holes, plain @ filled, x)
    looped = normalised(np.hstack([ends, np.tile(np.arange(nodes), (2, 1))]), nodes)
    smoothed = looped @ filled

    labelled = torch.nonzero(y >= 0)[:, 0]
    labelled = labelled[torch.randperm(len(labelled))]
    validation, training = labelled.tensor_split([len(labelled) // 5])
    first, second = torch.nn.Linear(x.shape[1], _HIDDEN), torch.nn.Linear(_HIDDEN, int(y.max()) + 1)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.005)
    best, best_epoch, predicted = (-1.0, 0.0), 0, y
    for epoch in range(_MOST_EPOCHS):
        hidden = first(smoothed).relu()
        with torch.no_grad():  # One pass through the first layer serves both uses.
            logits = looped @ second(hidden)
            loss = functional.cross_entropy(logits[validation], y[validation])
        score = float((logits[validation].argmax(1) == y[validation]).sum()), -float(loss)
        if score > best:
            best, best_epoch, predicted = score, epoch, logits.argmax(1)
        elif epoch - best_epoch >= _PATIENCE:
            break
        logits = _Symmetric.apply(looped, second(hidden * (torch.rand_like(hidden) < 0.5) * 2))
        optimizer.zero_grad()
        functional.cross_entropy(logits[training], y[training]).backward()
        optimizer.step()
    return predicted.numpy()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    table, pairs = pd.read_csv(sys.argv[1], index_col="id"), pd.read_csv(sys.argv[2])
    codes, classes = pd.factorize(table.pop("label"))
    edges = np.stack([table.index.get_indexer(pairs[end]) for end in pairs])
    found = classify(edges, torch.tensor(table.to_numpy(np.float32)), torch.tensor(codes))
    pd.DataFrame({"label": classes[found]}, table.index).to_csv(sys.argv[3])

"""The peers' networks, in PyTorch, and their training."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.utils import k_hop_subgraph

import wgnn_jax as wg
from benchmarks.nodes.cells import adjacency, score

MAX_EPOCHS, PATIENCE = 1000, 100

# Given some nodes, returns a function that computes their logits.
Restrict = Callable[[np.ndarray], Callable[[], torch.Tensor]]


def train(
    network: torch.nn.Module,
    restrict: Restrict,
    data: wg.Dataset,
    learning_rate: float,
    weight_decay: float,
) -> np.ndarray:
    """Every node's logits, from the epoch with the best validation score."""
    training, validation = np.flatnonzero(data.train_mask), np.flatnonzero(data.val_mask)
    on_training, on_validation = restrict(training), restrict(validation)
    targets, checked = torch.as_tensor(data.y[training]).long(), data._replace(y=data.y[validation])
    optimizer = torch.optim.Adam(network.parameters(), learning_rate, weight_decay=weight_decay)
    best, best_epoch, state = -1.0, 0, {}
    torch.set_flush_denormal(True)
    for epoch in range(MAX_EPOCHS):
        network.train()
        optimizer.zero_grad()
        functional.cross_entropy(on_training(), targets).backward()
        optimizer.step()
        network.eval()
        with torch.no_grad():
            now = score(checked, on_validation().numpy(), np.arange(len(validation)))
        if now > best:
            best, best_epoch, state = now, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= PATIENCE:
            break
    network.load_state_dict(state)
    with torch.no_grad():
        return restrict(np.arange(len(data.y)))().numpy()


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: scipy.sparse.csr_array, x: torch.Tensor) -> torch.Tensor:
        context.matrix = matrix
        return torch.as_tensor(matrix @ x.detach().numpy())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, torch.as_tensor(context.matrix.T @ gradient.numpy())


class GCN(torch.nn.Module):
    """PyTorch Geometric's `GCN`, computing only the rows that the wanted nodes depend on."""

    def __init__(self, data: wg.Dataset, x: np.ndarray, layers: int, hidden: int) -> None:
        super().__init__()
        looped = adjacency(data) + scipy.sparse.eye_array(len(x), dtype=np.float32)
        scale = scipy.sparse.diags_array(looped.sum(axis=1) ** -0.5)
        self.matrix = (scale @ looped @ scale).tocsr()
        self.x = torch.as_tensor(self.matrix @ x.astype(np.float32))
        widths = [x.shape[1], *[hidden] * (layers - 1), count_classes(data)]
        self.convs = torch.nn.ModuleList(pyg.GCNConv(*w) for w in itertools.pairwise(widths))

    def restrict(self, nodes: np.ndarray) -> Callable[[], torch.Tensor]:
        matrices: list[scipy.sparse.csr_array] = []
        for _ in self.convs[1:]:
            rows = self.matrix[nodes]
            nodes = np.unique(rows.indices)
            matrices.insert(0, rows[:, nodes])
        x = self.x[nodes]

        def logits() -> torch.Tensor:
            h = self.convs[0].lin(x) + self.convs[0].bias
            for conv, matrix in zip(self.convs[1:], matrices, strict=True):
                kept = (torch.rand_like(h) < 0.5) * 2.0 if self.training else 1.0
                h = _SparseProduct.apply(matrix, conv.lin(h.relu() * kept)) + conv.bias
            return h

        return logits


def gcn(
    data: wg.Dataset,
    x: np.ndarray,
    seed: int,
    layers: int = 2,
    weight_decay: float = 0.0,
    learning_rate: float = 0.005,
) -> np.ndarray:
    torch.manual_seed(seed)
    network = GCN(data, x, layers, 64)
    return train(network, network.restrict, data, learning_rate, weight_decay)


def library_network(
    name: str, data: wg.Dataset, x: np.ndarray, seed: int, layers: int, weight_decay: float = 5e-4
) -> np.ndarray:
    """PyTorch Geometric's "GAT" (8 heads), "GraphSAGE" or "MLP", 64 wide."""
    torch.manual_seed(seed)
    sizes = {"in_channels": x.shape[1], "hidden_channels": 64, "out_channels": count_classes(data)}
    own = {"GAT": {"heads": 8}, "GraphSAGE": {}, "MLP": {"norm": None}}[name]
    network = getattr(pyg, name)(**sizes, num_layers=layers, dropout=0.5, **own)
    edges = torch.as_tensor(np.stack(adjacency(data).nonzero())).long()
    attributes = torch.as_tensor(x).float()

    def restrict(nodes: np.ndarray) -> Callable[[], torch.Tensor]:
        hops = 0 if name == "MLP" else layers
        near, inner, place, _ = k_hop_subgraph(torch.as_tensor(nodes), hops, edges, True, len(x))
        inputs = (attributes[near], inner)[: 1 + bool(hops)]
        return lambda: network(*inputs)[place]

    return train(network, restrict, data, 0.01, weight_decay)


def label_propagation(data: wg.Dataset) -> np.ndarray:
    """PyTorch Geometric's, with its α chosen on validation."""
    edges = torch.as_tensor(np.stack(adjacency(data).nonzero())).long()
    y = torch.as_tensor(np.where(data.train_mask, data.y, 0)).long()
    runs = [
        pyg.LabelPropagation(50, alpha)(y, edges, torch.as_tensor(data.train_mask)).numpy()
        for alpha in (0.5, 0.8, 0.9, 0.99)
    ]
    return max(runs, key=lambda scores: score(data, scores, data.val_mask))


def count_classes(data: wg.Dataset) -> int:
    return int(data.y[data.train_mask].max()) + 1

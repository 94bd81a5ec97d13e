"""The peers' ways to fill attributes. Each takes a data set with NaN in its holes, and a seed."""

import itertools

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import shortest_path
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.utils.extmath import randomized_svd
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation

import wgnn_jax as wg
from benchmarks.nodes.cells import adjacency

_DECAY, _STEPS, _BLOCK = 0.9, 100, 64


def zero(data: wg.Dataset, seed: int) -> np.ndarray:
    return np.nan_to_num(data.x).astype(np.float32)


def mean(data: wg.Dataset, seed: int) -> np.ndarray:
    return SimpleImputer(keep_empty_features=True).fit_transform(data.x)


def knn(data: wg.Dataset, seed: int) -> np.ndarray:
    """A node with no attributes has no neighbours among the rows, and gets the column means."""
    filled, some = mean(data, seed), ~np.isnan(data.x).all(axis=1)
    filled[some] = KNNImputer(keep_empty_features=True).fit_transform(data.x[some])
    return filled


def svd(data: wg.Dataset, seed: int) -> np.ndarray:
    u, s, vt = randomized_svd(zero(data, seed), 64, random_state=seed)
    return (u * s) @ vt


def soft_impute(data: wg.Dataset, seed: int) -> np.ndarray:
    """Mazumder et al. 2010, at rank 64, shrinking by a fiftieth of the largest singular value."""
    x, holes, shrinkage = zero(data, seed), np.isnan(data.x), 0.0
    for _ in range(20):
        u, s, vt = randomized_svd(x, 64, n_iter=2, random_state=seed)
        shrinkage = shrinkage or s[0] / 50
        x = np.where(holes, (u * np.maximum(s - shrinkage, 0)) @ vt, x)
    return x


def mida(data: wg.Dataset, seed: int) -> np.ndarray:
    """The denoising autoencoder of Gondara and Wang 2017, three layers up by 7 and three down.

    It trains on the observed cells of 30% of the nodes, and sees no more of them than the others.
    """
    torch.manual_seed(seed)
    x, seen = torch.as_tensor(mean(data, seed)).float(), torch.as_tensor(~np.isnan(data.x))
    widths = [x.shape[1] + 7 * step for step in (0, 1, 2, 3, 2, 1, 0)]
    network = torch.nn.Sequential(torch.nn.Dropout(0.5))
    for inputs, outputs in itertools.pairwise(widths):
        network.extend([torch.nn.Linear(inputs, outputs), torch.nn.Tanh()])
    network, some = network[:-1], torch.nonzero(seen.any(dim=1))[:, 0]
    rows = some[torch.randperm(len(some))[: int(0.3 * len(x))]]
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.99, nesterov=True)
    for _ in range(100):
        batch = rows[torch.randperm(len(rows))[:64]]
        optimizer.zero_grad()
        (network(x[batch]) - x[batch])[seen[batch]].square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        return torch.where(seen, x, network.eval()(x)).numpy()


def ginn(data: wg.Dataset, seed: int) -> np.ndarray:
    """The published GINN, which builds a graph of its own from the attributes, for 200 epochs."""
    filled = wg.GINNImputer("paper", seed, max_steps=200).fit_transform(data.x)
    return np.nan_to_num(filled)


def fp(data: wg.Dataset, seed: int) -> np.ndarray:
    """Feature Propagation (Rossi et al. 2022), as PyTorch Geometric ships it."""
    edges = torch.as_tensor(np.stack([data.graph.senders, data.graph.receivers])).long()
    transform = FeaturePropagation(torch.as_tensor(np.isnan(data.x)), 40)
    return transform(Data(torch.as_tensor(zero(data, seed)), edges)).x.numpy()


class ConfidenceFills:
    """PCFI (Um et al. 2023) and FISF (Um et al. 2025), which share their first diffusion."""

    def __init__(self, data: wg.Dataset, seed: int) -> None:
        self.seed, self.seen = seed, ~np.isnan(data.x)
        self.adjacency = adjacency(data) + scipy.sparse.eye_array(len(data.x), dtype=np.float32)
        self.confidence = _DECAY ** self._hops(self.seen)
        self.diffused = self._diffuse(zero(data, seed), self.seen, self.confidence)

    def pcfi(self, beta: float) -> np.ndarray:
        if beta == 0:
            return self.diffused
        centred = self.diffused - self.diffused.mean(axis=0)
        unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
        correlation = unit.T @ unit
        np.fill_diagonal(correlation, 0)
        moved = (1 - self.confidence) * ((self.confidence * centred) @ correlation)
        return self.diffused + beta * moved

    def fisf(self, share: float) -> np.ndarray:
        rng, filled = np.random.default_rng(self.seed), self.diffused.copy()
        columns = np.argsort(filled.var(axis=0), kind="stable")[: int(share * filled.shape[1])]
        seen = self.seen[:, columns]
        nodes = np.argmax(rng.random(seen.shape, np.float32) * ~seen, axis=0)
        planted = (np.arange(len(seen))[:, None] == nodes) & ~seen
        x = np.where(planted, rng.random(len(columns), np.float32), filled[:, columns] * seen)
        hops = shortest_path(self.adjacency, unweighted=True, indices=nodes).T
        confidence = self.confidence[:, columns] * _DECAY ** _finite(hops)
        filled[:, columns] = self._diffuse(x, seen | planted, confidence)
        return filled

    def _hops(self, sources: np.ndarray) -> np.ndarray:
        """For each column, the hops from each node to its nearest source."""
        hops, reached = np.where(sources, 0, np.inf).astype(np.float32), sources
        for hop in itertools.count(1):
            new = (self.adjacency @ reached.astype(np.float32) > 0) & ~reached
            if not new.any():
                break
            hops[new], reached = hop, reached | new
        return _finite(hops)

    def _diffuse(self, x: np.ndarray, fixed: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        blocks = []
        for start in range(0, x.shape[1], _BLOCK):  # Blocks of columns stay in cache.
            own, held, weight = (a[:, start : start + _BLOCK] for a in (x, fixed, confidence))
            gain, source = ~held * weight / (self.adjacency @ weight), held * weight * own
            weighted = source
            for _ in range(_STEPS):
                weighted = self.adjacency @ weighted
                weighted *= gain
                weighted += source
            blocks.append(weighted / weight)
        return np.hstack(blocks)


def _finite(hops: np.ndarray) -> np.ndarray:
    """A node that no source reaches counts as zero hops away, which weighs its neighbours alike."""
    return np.where(np.isfinite(hops), hops, 0).astype(np.float32)

"""Algorithm 2 and its head in PyTorch: the yardstick for speed. It imports nothing from JAX.

All edges are batched, the scalings are plain (no guard against overflow, which only helps its
time), denormals are flushed, and the head's first layer is factored as the library's is.
"""

import copy
import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

# How the segment sum is taken, and whether the step is compiled. torch.compile can't trace a
# sparse product.
VARIANTS = ("eager sparse", "eager index_add", "compiled index_add")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# What torch.compile compiles with. Only a quick run changes it.
BACKEND = os.environ.get("PORT_BACKEND", "inductor")


class Aggregator:
    """Barycenters over each node's neighbourhood, with equal weights."""

    def __init__(self, senders: np.ndarray, receivers: np.ndarray, n: int, variant: str) -> None:
        real, nodes = senders != receivers, np.arange(n)
        self._lay_out(*(np.concatenate([x[real], nodes]) for x in (senders, receivers)), variant)

    @classmethod
    def of_segments(cls, rows: np.ndarray, owners: np.ndarray, variant: str) -> "Aggregator":
        """Barycenters over any groups: `rows[i]` is a member of group `owners[i]`."""
        aggregator = cls.__new__(cls)
        aggregator._lay_out(rows, owners, variant)
        return aggregator

    def _lay_out(self, rows: np.ndarray, owners: np.ndarray, variant: str) -> None:
        torch.set_flush_denormal(True)
        order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
        self.n = len(sizes)
        self.rows = torch.as_tensor(rows[order], device=DEVICE)
        self.owners = torch.as_tensor(owners[order], device=DEVICE)
        self.shares = torch.as_tensor(1 / sizes[:, None], dtype=torch.float32, device=DEVICE)
        self.mean: Callable[[Tensor], Tensor] = self._index_mean
        if "sparse" in variant:
            starts = torch.as_tensor(np.append(0, np.cumsum(sizes)), device=DEVICE).int()
            members = torch.arange(len(rows), device=DEVICE).int()
            weights = self.shares[self.owners, 0]
            matrix = torch.sparse_csr_tensor(starts, members, weights, check_invariants=False)
            self.mean = lambda x: matrix @ x
        self.step = self._step
        if "compiled" in variant:
            # With `fullgraph`, a step that can't be compiled is an error, and not silently slow.
            self.step = torch.compile(self._step, dynamic=False, fullgraph=True, backend=BACKEND)

    def __call__(self, histograms: Tensor, kernel: Tensor, steps: int) -> Tensor:
        p = histograms.index_select(0, self.rows)
        v = torch.ones_like(p, requires_grad=p.requires_grad)
        for _ in range(steps):
            v, b = self.step(p, v, kernel)
        return b / b.sum(dim=1, keepdim=True)

    def steps_needed(self, histograms: Tensor, kernel: Tensor, tolerance: float) -> np.ndarray:
        """For each node, the first step at which its worst marginal error is within `tolerance`."""
        p, kernel = histograms[self.rows].double(), kernel.double()
        v, needed = torch.ones_like(p), torch.zeros(self.n, dtype=torch.long, device=DEVICE)
        step = 0
        while not needed.all():
            following, b = self._step(p, v, kernel)
            target = (b / b.sum(dim=1, keepdim=True))[self.owners]
            errors = (v / following * b[self.owners] - target).abs().sum(dim=1)
            worst = errors.new_zeros(self.n).scatter_reduce_(0, self.owners, errors, "amax")
            v, step = following, step + 1
            needed[(needed == 0) & ~(worst > tolerance)] = step
        return needed.cpu().numpy()

    def _step(self, p: Tensor, v: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        t = (p / (v @ kernel.T)) @ kernel
        b = self.mean(t.log()).exp()
        return b.index_select(0, self.owners) / t, b

    def _index_mean(self, x: Tensor) -> Tensor:
        return x.new_zeros(self.n, x.shape[1]).index_add_(0, self.owners, x) * self.shares


def gibbs(cost: Tensor, epsilon: float | Tensor) -> Tensor:
    kernel = torch.exp(-cost / epsilon)
    return torch.where(kernel < torch.finfo(kernel.dtype).tiny, 0, kernel)


class TwoLayers:
    """`two_layers.TwoLayers`, from the same initial parameters, with a fixed number of steps."""

    def __init__(self, arrays: dict[str, np.ndarray], variant: str) -> None:
        self.x, y, self.train = (
            torch.as_tensor(arrays[k], device=DEVICE) for k in ("x", "y", "train")
        )
        self.y, self.bins = y[self.train].long(), int(arrays["bins"])
        self.params = {
            name: torch.tensor(value, device=DEVICE, requires_grad=True)
            for name, value in arrays.items()
            if "/" in name
        }
        self.aggregate = Aggregator(arrays["senders"], arrays["receivers"], len(self.x), variant)
        points = torch.linspace(0, 1, self.bins, device=DEVICE)
        self.cost = (points[:, None] - points) ** 2

    def loss(self, steps: int) -> Tensor:
        logits = self._layer("1", self._layer("0", self.x, steps).relu(), steps)
        return torch.nn.functional.cross_entropy(logits[self.train], self.y)

    def _layer(self, layer: str, x: Tensor, steps: int) -> Tensor:
        def get(name: str) -> Tensor:
            return self.params[f"{layer}/{name}"]

        histograms = (x @ get("projection/kernel") + get("projection/bias")).softmax(dim=1)
        cost = self.cost * ((get("log_cost_factor") + get("log_cost_factor").T) / 2).exp()
        out = self.aggregate(histograms, gibbs(cost, 0.01 * get("log_epsilon_factor").exp()), steps)
        return (self.bins * out - 1) @ get("readout/kernel") + get("readout/bias")


@torch.no_grad()
def embed(
    aggregate: Aggregator, x: Tensor, rank: int, layers: int, hops: int
) -> tuple[Tensor, Tensor]:
    """The factors Ū Λ and Vᵀ of the embedding of `x`, whose holes are NaN."""
    u, s, v = torch.svd_lowrank(x.nan_to_num(), q=min(max(2 * rank, 128), *x.shape), niter=16)
    u, s, v = u[:, :rank], s[:rank], v[:, :rank]
    signs = v.gather(0, v.abs().argmax(dim=0, keepdim=True)).sign()
    u, v = u * signs, v * signs
    kernel, total = gibbs((s[:, None] - s).abs() * (s[:, None] + s), 0.01), torch.zeros_like(u)
    for _ in range(layers):
        histograms = u.softmax(dim=1)
        for _ in range(hops):
            histograms = aggregate(histograms, kernel, 100)
        q, r = torch.linalg.qr(histograms.log())
        u = q * r.diagonal().sign()
        total += u
    return total / layers * s, v.T


class Head(torch.nn.Module):
    def __init__(self, basis: Tensor, classes: int) -> None:
        super().__init__()
        self.basis = basis
        self.first, self.last = torch.nn.Linear(basis.shape[1], 128), torch.nn.Linear(128, classes)

    def forward(self, coordinates: Tensor) -> Tensor:
        hidden = (coordinates @ (self.basis @ self.first.weight.T) + self.first.bias).relu()
        return self.last(torch.nn.functional.dropout(hidden, 0.5, self.training))


def classify(
    coordinates: Tensor,
    basis: Tensor,
    y: Tensor,
    train_mask: Tensor,
    val_mask: Tensor,
    weight_decays: Sequence[float] = (0.0, 5e-4, 2e-3, 5e-3, 2e-2),
) -> Tensor:
    """Every node's class, from the weight decay and epoch of best validation accuracy."""
    train_x, train_y, val_x, val_y = (
        a[m] for m in (train_mask, val_mask) for a in (coordinates, y)
    )
    cross_entropy, runs = torch.nn.functional.cross_entropy, []
    for decay in weight_decays:
        head = Head(basis, int(train_y.max()) + 1).to(DEVICE)
        optimizer = torch.optim.Adam(head.parameters(), 0.01, weight_decay=decay, fused=True)
        best = (-1.0, 0, head)
        for epoch in range(1000):
            optimizer.zero_grad()
            cross_entropy(head.train()(train_x), train_y).backward()
            optimizer.step()
            with torch.no_grad():
                logits = head.eval()(val_x)
                correct = (logits.argmax(dim=1) == val_y).sum()
                score = float(correct + 0.5 / (1 + cross_entropy(logits, val_y)))
            if score > best[0]:
                best = (score, epoch, copy.deepcopy(head))
            elif epoch - best[1] >= 100:
                break
        runs.append(best)
    with torch.no_grad():
        return max(runs, key=lambda run: run[0])[2](coordinates).argmax(dim=1)

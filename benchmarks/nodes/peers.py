"""FP, PCFI and FISF with their GCNs, and an MLP, tuned on validation labels."""

from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

import wgnn_jax as wg
from benchmarks.nodes import fills, networks
from benchmarks.nodes.cells import score

# Each peer's published settings come first.
CHOICES: dict[str, dict[str, tuple]] = {
    "FP": {"layers": (2, 3), "weight_decay": (0.0, 5e-4)},
    "PCFI": {"beta": (1.0, 0.0), "layers": (3, 2), "weight_decay": (0.0, 5e-4)},
    "FISF": {"share": (0.7, 0.3), "layers": (3, 2), "weight_decay": (0.0, 5e-4)},
    "MLP": {"fill": ("mean", "zero", "fp"), "weight_decay": (5e-4, 0.0, 5e-3)},
}


class Peers:
    """On one set of holes. Each fill is computed once."""

    def __init__(self, data: wg.Dataset, seed: int) -> None:
        self.data, self.seed, self.filled = data, seed, cache(self._filled)

    def measure(self, peer: str, settings: dict[str, Any] | None) -> dict[str, Any]:
        """With `settings`; or else tuned, by trying each choice in turn and keeping the better."""
        if settings is not None:
            return self._run(peer, settings)
        best = self._run(peer, {name: values[0] for name, values in CHOICES[peer].items()})
        for name, values in CHOICES[peer].items():
            runs = [self._run(peer, best["settings"] | {name: value}) for value in values[1:]]
            best = max(best, *runs, key=lambda run: run["validation"])
        return best

    def _run(self, peer: str, settings: dict[str, Any]) -> dict[str, Any]:
        data, rest = self.data, dict(settings)
        option = next((rest.pop(name) for name in ("beta", "share", "fill") if name in rest), "fp")
        x = self.filled(peer, option)
        if peer == "MLP":
            logits = networks.library_network("MLP", data, x, self.seed, 2, **rest)
        else:
            logits = networks.gcn(data, x, self.seed, **rest)
        validation, test = (score(data, logits, nodes) for nodes in (data.val_mask, data.test_mask))
        offset = score(data, _with_offsets(data, logits), data.test_mask)
        return {"settings": settings, "validation": validation, "score": test, "offset": offset}

    def _filled(self, peer: str, option: Any) -> np.ndarray:
        if peer in ("PCFI", "FISF"):
            return getattr(self._confidence_fills, peer.lower())(option)
        return getattr(fills, option)(self.data, self.seed)

    @cached_property
    def _confidence_fills(self) -> fills.ConfidenceFills:
        return fills.ConfidenceFills(self.data, self.seed)


def _with_offsets(data: wg.Dataset, logits: np.ndarray) -> np.ndarray:
    """Calibrated as the library's default is: a temperature, and an offset for each class."""
    checked, y = logits[data.val_mask].astype(float), data.y[data.val_mask].astype(int)

    def loss(fitted: np.ndarray) -> float:
        return -log_softmax(fitted[0] * checked + fitted[1:], axis=1)[np.arange(len(y)), y].mean()

    fitted = minimize(loss, np.eye(1 + logits.shape[1])[0], method="L-BFGS-B").x
    return fitted[0] * logits + fitted[1:]

"""GINN as published."""

import dataclasses
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from wgnn_jax.estimators.columns import ColumnEncoder
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.graph.construct import make_graph
from wgnn_jax.graph.means import diffusion
from wgnn_jax.graph.similarity import similar_rows
from wgnn_jax.tasks import adversarial
from wgnn_jax.tasks.settings import ImputationSettings

_MOST_ANCHORS = 20_000


@dataclasses.dataclass(frozen=True)
class PaperImputation:
    """Takes and returns one-hot encoded rows. New rows hear from fitted ones alone."""

    settings: ImputationSettings
    low: np.ndarray
    span: np.ndarray
    anchors: np.ndarray  # scaled to [0, 1]
    edges: tuple[np.ndarray, np.ndarray]  # among the anchors
    cut: float
    means: np.ndarray
    params: Any
    curve: np.ndarray

    @classmethod
    def fit(
        cls,
        encoder: ColumnEncoder,
        x: np.ndarray,
        held: np.ndarray,
        settings: ImputationSettings,
        seed: int,
        progress: Progress,
    ) -> tuple["PaperImputation", np.ndarray]:
        """The model, which the `held` cells only stop, and what it gives their rows."""
        progress("Training", 0, 1)
        low, dtype = np.nanmin(x, axis=0), jax.dtypes.canonicalize_dtype(float)
        span, shown = np.nanmax(x, axis=0) - low, np.where(held, np.nan, x)
        rows = np.random.default_rng(seed).permutation(len(x))[:_MOST_ANCHORS]
        anchors, truth = (
            _scaled(a[rows], low, span, dtype) for a in (shown, np.where(held, x, np.nan))
        )
        senders, receivers, cut = similar_rows(anchors, anchors)
        means = _scaled(np.nanmean(x, axis=0), low, span, dtype)
        alpha = np.mean([column.kind == "numerical" for column in encoder.modelled], dtype=dtype)
        table = _table(anchors, senders, receivers, means, ~encoder.categorical, alpha)
        trained = adversarial.fit_autoencoder(settings, table, truth, jax.random.key(seed))
        learned = jax.device_get((trained.params, trained.curve()))
        model = cls(settings, low, span, anchors, (senders, receivers), cut, means, *learned)
        progress("Training", 1, 1)
        return model, model.fill(shown[held.any(axis=1)])

    def fill(self, x: np.ndarray) -> np.ndarray:
        filled, known = np.empty(x.shape), len(self.anchors)
        for start in range(0, len(x), _MOST_ANCHORS):
            part = slice(start, start + _MOST_ANCHORS)
            rows = _scaled(x[part], self.low, self.span, self.anchors.dtype)
            senders, receivers, _ = similar_rows(rows, self.anchors, self.cut)
            edges = np.hstack([self.edges, (senders, receivers + known)])
            table = _table(np.vstack([self.anchors, rows]), *edges, self.means, None, None)
            logits = adversarial.reconstruct(self.settings, self.params, table, jax.random.key(0))
            filled[part] = self.low + self.span * expit(np.asarray(logits)[known:])
        return filled


def _scaled(x: np.ndarray, low: np.ndarray, span: np.ndarray, dtype: Any) -> np.ndarray:
    return np.clip((x - low) / np.where(span > 0, span, 1), -1e6, 1e6).astype(dtype)


def _table(x: np.ndarray, senders: Any, receivers: Any, *rest: Any) -> adversarial.Table:
    walk = diffusion(make_graph(senders, receivers, len(x), directed=True), len(x))
    return adversarial.Table._make((walk, x, *rest))

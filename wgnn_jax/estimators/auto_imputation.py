"""The default imputer: a Gaussian, a network on top of it, and a graph built on their fill."""

import dataclasses
from typing import Any

import jax
import numpy as np

from wgnn_jax.estimators.columns import ColumnEncoder
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.tasks import denoising, imputation
from wgnn_jax.tasks.denoising import Denoiser, Layout
from wgnn_jax.tasks.gaussian import fit_gaussian
from wgnn_jax.tasks.imputation import Anchors
from wgnn_jax.tasks.settings import ImputationSettings

_MOST_ANCHORS, _GAUSSIAN_ROWS, _CHECKED_ROWS = 20_000, 4096, 1024
_EPOCHS, _RATE = 100, 6e-3


@dataclasses.dataclass(frozen=True)
class AutoImputation:
    """Takes and returns one-hot encoded rows."""

    centre: np.ndarray
    unit: np.ndarray
    denoiser: Denoiser
    anchors: Anchors | None
    blend: np.ndarray  # [guesses, width]
    block: int  # rows go through in blocks of this size, so that one program serves any number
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
    ) -> tuple["AutoImputation", np.ndarray]:
        """The model, and what a first fit that did not see them gave the rows with `held` cells."""
        owner, categorical = encoder.owners, encoder.categorical
        centre = np.where(categorical, 0, np.nanmean(x, axis=0))
        unit = np.where(categorical | (np.nanstd(x, axis=0) == 0), 1, np.nanstd(x, axis=0))
        x = ((x - centre) / unit).astype(jax.dtypes.canonicalize_dtype(float))
        rng, key, tried = np.random.default_rng(seed), jax.random.key(seed), held.any(axis=1)
        order, shown = rng.permutation(len(x)), np.where(held, np.nan, x)
        limits = np.stack([np.nanmin(x, axis=0), np.nanmax(x, axis=0)])
        layout = Layout._make((owner, categorical, _warps(x[order[:5000]], categorical), limits))
        # A small table is repeated, which averages the noise of the Gaussian's draws.
        sample = np.resize(order, len(x) * max(_GAUSSIAN_ROWS // len(x), 1))[: 4 * _GAUSSIAN_ROWS]
        noise = rng.standard_normal((len(sample), x.shape[1]), x.dtype)
        ridge = 5e-4 + 0.1 * x.shape[1] / len(x)
        checked = np.flatnonzero(tried if tried.any() else ~tried)[:_CHECKED_ROWS]
        steps = min(settings.max_steps, max(400, _EPOCHS * len(x) // denoising.BATCH))
        block = min(512, 1 << len(x).bit_length(), max(8, 2**16 // x.shape[1]))

        def stage(cells: np.ndarray, params: Any, steps: int, rate: float) -> "AutoImputation":
            gaussian = fit_gaussian(_warped(layout, cells[sample]), ridge, noise)
            denoiser = Denoiser(layout, gaussian, params)
            truth = np.where(held[checked] | ~tried.any(), x[checked], np.nan)
            trained = denoising.fit_denoiser(
                denoiser, cells, (shown[checked], truth), steps, rate, key
            )
            denoiser, anchors = denoiser._replace(params=trained.params), None
            model = cls(centre, unit, denoiser, None, np.empty(0), block, trained.curve())
            if settings.graph:
                rows = cells[order[:_MOST_ANCHORS]]
                filled = [
                    imputation.first_fill(denoiser, part).filled for part in model._blocks(rows)
                ]
                anchors = Anchors._make(
                    (rows, np.vstack(filled)[: len(rows)], _rarity(rows, owner))
                )
            return dataclasses.replace(model, anchors=jax.device_put(anchors))

        progress("Training", 0, 2)
        first = stage(
            shown, denoising.initial_params(x.shape[1], settings.hidden, key), steps, _RATE
        )
        guesses = np.concatenate([first._guesses(part) for part in first._blocks(shown[tried])], 1)
        guesses = guesses[:, : tried.sum()]
        errors = np.where(held[tried], guesses - x[tried], 0)
        cells = np.bincount(owner, held.sum(axis=0)) / np.bincount(owner)
        blend = imputation.blend_of(errors, owner, cells).astype(x.dtype)
        progress("Training", 1, 2)
        best = first.curve[first.curve[:, 1].argmin(), 0]
        model = stage(x, first.denoiser.params, max(int(best) // 4, 1), _RATE / 4)
        progress("Training", 2, 2)
        model = dataclasses.replace(model, blend=blend, curve=first.curve)
        return model, np.einsum("grw,gw->rw", guesses, blend) * unit + centre

    def fill(self, x: np.ndarray) -> np.ndarray:
        """Only the values at the holes of `x` mean anything."""
        x = np.clip((x - self.centre) / self.unit, -1e6, 1e6).astype(self.blend.dtype)
        parts = [np.einsum("grw,gw->rw", self._guesses(b), self.blend) for b in self._blocks(x)]
        return np.vstack(parts)[: len(x)] * self.unit + self.centre

    def _blocks(self, x: np.ndarray) -> np.ndarray:
        padding = (0, -len(x) % self.block if len(x) else self.block)
        return np.pad(x, (padding, (0, 0))).reshape(-1, self.block, x.shape[1])

    def _guesses(self, x: np.ndarray) -> np.ndarray:
        first = imputation.first_fill(self.denoiser, x)
        if self.anchors is None:
            return np.asarray(first.guesses)
        return np.concatenate([first.guesses, imputation.neighbour_guesses(self.anchors, x, first)])


_warped = jax.jit(Layout.warped)


def _warps(x: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """For each column, the asinh warp, from straight to log, that makes it most nearly normal."""
    warps = np.empty((4, x.shape[1]), x.dtype)
    for j, column in enumerate(x.T):
        column = np.concatenate([column[~np.isnan(column)], np.zeros(1)])
        origins = np.quantile(column, [0, 0.5, 1])
        bent = (
            [(a, b) for a in origins for b in (0.03, 0.15, 0.6)]
            if len(np.unique(column)) > 12
            else []
        )
        best = -np.inf
        for origin, width in [(0.0, 20.0), *bent]:
            warped = np.arcsinh((column - origin) / width)
            spread = (0.5 / width if categorical[j] else warped.std()) or 1 / width
            # A warp must gain 0.05 nats a value to be worth its distortion.
            gain = -np.log(spread * np.hypot(column - origin, width)).mean() - 0.05 * (width < 20)
            if gain > best:
                best, warps[:, j] = gain, (origin, width, warped.mean(), spread)
    return warps


def _rarity(x: np.ndarray, owner: np.ndarray) -> np.ndarray:
    counts = [np.unique(column[~np.isnan(column)], return_counts=True)[1] + 0.0 for column in x.T]
    chances = np.array([(c @ c + 1) / (c.sum() ** 2 + 1) for c in counts])
    return (-np.log(chances) / np.minimum(np.bincount(owner)[owner], 2)).astype(x.dtype)

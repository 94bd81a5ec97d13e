"""The default imputer: a Gaussian, a network on top of it, and a graph built on their fill.

It takes and returns one-hot encoded rows. The numbered steps are those of docs/method.md.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from flax.typing import VariableDict

from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import override
from wgnn_jax.tables import gaussian, warps
from wgnn_jax.tables.column_weights import fit_column_weights
from wgnn_jax.tables.denoiser import BATCH, Denoiser, first_fill, fit_denoiser, initial_weights
from wgnn_jax.tables.held_cells import Encoded, Findings
from wgnn_jax.tables.neighbours import MOST_ANCHORS, Anchors, neighbour_guesses, rarity

_EPOCHS = 100
_FEWEST_STEPS = 400
_LEARNING_RATE = 6e-3
# The second fit starts from the first, with its steps and its rate divided by this.
_REFIT_DIVISOR = 4
# Early stopping looks at this many of the rows that have held-out cells.
_CHECKED_ROWS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    hidden: int = 160  # The width of both hidden layers.
    max_steps: int = 3000  # Minibatches. It bounds the time on tables too long for 100 epochs.
    graph: bool = True  # docs/studies.md has the error without it.


class Guessers(NamedTuple):
    """The models whose guesses are blended."""

    denoiser: Denoiser
    anchors: Anchors | None


class Params(NamedTuple):
    centre: np.ndarray  # [width]: a standard cell is (cell - centre) / unit
    unit: np.ndarray
    guessers: Guessers
    blend: np.ndarray  # [guesses, width]
    block: int  # Rows go through in blocks of this size, so that one program serves any number.


def choose_settings(given: Mapping[str, object]) -> Settings:
    return override(Settings(), given, "auto")


def fit(
    settings: Settings, table: Encoded, held: np.ndarray, seed: int, progress: Progress
) -> tuple[Params, Findings]:
    """Learn to fill the table. The cells marked in `held` stop the first fit and set the blend."""
    x, owner, categorical, limits = table
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    block, tried = min(512, 1 << len(x).bit_length(), max(8, 2**16 // x.shape[1])), held.any(axis=1)

    # 1. Standardise each numerical column, and choose its warp.
    centre = np.where(categorical, 0, np.nanmean(x, axis=0))
    unit = np.where(categorical | (np.nanstd(x, axis=0) == 0), 1, np.nanstd(x, axis=0))
    x = ((x - centre) / unit).astype(jax.dtypes.canonicalize_dtype(float))
    shuffled, shown = rng.permutation(len(x)), np.where(held, np.nan, x)
    layout = warps.fit_layout(x, shuffled, owner, categorical, (limits - centre) / unit)

    sample = gaussian.rows_to_fit(shuffled)
    noise = rng.standard_normal((len(sample), x.shape[1]), x.dtype)
    # A table too small to hold any cell out is checked on all its cells.
    checked = np.flatnonzero(tried if tried.any() else ~tried)[:_CHECKED_ROWS]
    validation = shown[checked], np.where(held[checked] | ~tried.any(), x[checked], np.nan)

    def fit_guessers(
        cells: np.ndarray, weights: VariableDict, steps: int, rate: float
    ) -> tuple[Guessers, np.ndarray]:
        # 2. The Gaussian.
        normal = gaussian.fit_gaussian(warps.warped(layout, cells[sample]), len(x), noise)
        # 3. The network that corrects it.
        untrained = Denoiser(layout, normal, weights)
        trained = fit_denoiser(untrained, cells, validation, steps, rate, key)
        denoiser = untrained._replace(weights=trained.params)
        # 4. The rows among which any row finds its neighbours.
        rows = cells[shuffled[:MOST_ANCHORS]]
        anchors = _anchors(denoiser, rows, block) if settings.graph else None
        return Guessers(denoiser, anchors), trained.curve()

    progress("Training", 0, 2)
    steps = min(settings.max_steps, max(_FEWEST_STEPS, _EPOCHS * len(x) // BATCH))
    weights = initial_weights(x.shape[1], settings.hidden, key)
    first, curve = fit_guessers(shown, weights, steps, _LEARNING_RATE)

    # 5. Blend the guesses by their errors on the held-out cells.
    guesses = [_guesses(first, rows) for rows in _blocks(shown[tried], block)]
    guessed = np.concatenate(guesses, axis=1)[:, : tried.sum()]
    blend = fit_column_weights(guessed - x[tried], held[tried], owner).astype(x.dtype)
    progress("Training", 1, 2)

    # 6. Fit again, briefly, with those cells too.
    steps = max(int(curve[curve[:, 1].argmin(), 0]) // _REFIT_DIVISOR, 1)
    final, _ = fit_guessers(x, first.denoiser.weights, steps, _LEARNING_RATE / _REFIT_DIVISOR)
    progress("Training", 2, 2)

    scores = _blended(guessed, blend) * unit + centre
    return Params(centre, unit, final, blend, block), Findings(scores, curve)


def predict(params: Params, x: np.ndarray) -> np.ndarray:
    """Numbers and category probabilities, like `x`. Only those at its holes mean anything."""
    x = np.clip((x - params.centre) / params.unit, -1e6, 1e6).astype(params.blend.dtype)
    guesses = (_guesses(params.guessers, rows) for rows in _blocks(x, params.block))
    fills = np.vstack([_blended(guessed, params.blend) for guessed in guesses])
    return fills[: len(x)] * params.unit + params.centre


def _anchors(denoiser: Denoiser, rows: np.ndarray, block: int) -> Anchors:
    filled = np.vstack([first_fill(denoiser, part).filled for part in _blocks(rows, block)])
    rare = rarity(rows, np.asarray(denoiser.layout.owner))
    return jax.device_put(Anchors._make((rows, filled[: len(rows)], rare)))


def _guesses(guessers: Guessers, rows: np.ndarray) -> np.ndarray:
    """`[guesses, rows, width]`."""
    first = first_fill(guessers.denoiser, rows)
    if guessers.anchors is None:
        return np.asarray(first.guesses)
    return np.concatenate([first.guesses, neighbour_guesses(guessers.anchors, rows, first)])


def _blended(guesses: np.ndarray, blend: np.ndarray) -> np.ndarray:
    return np.einsum("grw,gw->rw", guesses, blend)


def _blocks(x: np.ndarray, block: int) -> np.ndarray:
    """`[blocks, block, width]`, padded with zeros. There is always at least one."""
    padding = (0, -len(x) % block if len(x) else block)
    return np.pad(x, (padding, (0, 0))).reshape(-1, block, x.shape[1])

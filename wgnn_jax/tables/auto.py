"""The default imputer: a Gaussian, a network on top of it, and graphs of like and of linked rows.

`fit` and `predict` are pure, and run under `jit`. Outside it they call a few compiled steps, which
then serve both of them, and other tables of about that size. The numbered steps are those of
docs/method.md.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np
from flax.typing import VariableDict
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, is_traced, namespace
from wgnn_jax.graph.compiling import compiled_ahead
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.learning.training import Trained
from wgnn_jax.tables import draws
from wgnn_jax.tables.blocks import in_blocks, spread_rows
from wgnn_jax.tables.column_weights import fit_column_weights
from wgnn_jax.tables.denoiser import (
    CHECKED_ROWS,
    Denoiser,
    first_fill,
    fit_denoiser,
    initial_weights,
)
from wgnn_jax.tables.gaussian import fit_gaussian, is_wide
from wgnn_jax.tables.held_cells import HELD_SHARE, Encoded, Findings, standardise
from wgnn_jax.tables.hiding import hide_in_patterns
from wgnn_jax.tables.host import fetched
from wgnn_jax.tables.links import Links, Near, Smoothed, linked_guess, smooth
from wgnn_jax.tables.minibatches import draw_minibatches
from wgnn_jax.tables.neighbours import MOST_ANCHORS, Anchors, neighbour_guesses, rarity
from wgnn_jax.tables.padding import Room
from wgnn_jax.tables.randomness import Key, seed_from, split, uniform

_EPOCHS, _BATCH = 100, 256
# A wide table has many cells in each row, so it needs fewer steps.
_FEWEST_STEPS, _FEWEST_WIDE_STEPS = 400, 30
_LEARNING_RATE = 6e-3
# The second fit starts from the first, with its steps and its rate divided by this.
_REFIT_DIVISOR = 4
# The blend looks at this many of the rows that have held-out cells.
_BLENDED_ROWS = 16_384
# Linked rows count in a column's draws if the blend's error is under this share of the network's.
_CLEAR_GAIN = 0.85
# The guesses that need no other row come first. These are the places of the network's.
_NETWORK, _OWN_GUESSES = 3, 4


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The default imputer's settings, as `GINNImputer` takes them.

    Example:
        >>> Settings(hidden=32).max_steps
        3000
    """

    hidden: int = 160  # The width of both hidden layers.
    max_steps: int = 3000  # Minibatches. It bounds the time on tables too long for 100 epochs.
    graph: bool = True  # docs/studies.md has the error without it.


class Guessers(NamedTuple):
    """The models whose guesses are blended."""

    denoiser: Denoiser
    anchors: Anchors | None  # None only in some models that were saved in format 1
    linked: list[Smoothed]


class Params(NamedTuple):
    centre: AnyArray  # [width]: a standard cell is (cell - centre) / unit
    unit: AnyArray
    guessers: Guessers
    blend: AnyArray  # [guesses, width]
    gain: AnyArray  # [width]: the blend's error on held-out cells, as a share of the network's


def choose_settings(given: Mapping[str, object]) -> Settings:
    return override(Settings(), given, "auto")


def fit(key: Array, x: AnyArray, settings: Settings | None = None) -> Params:
    """Learn to fill a matrix of numbers. It is pure, and runs under `jit` and `vmap`.

    Args:
        key: A JAX random key.
        x: `[rows, columns]`, with NaN in the holes. Every column needs an observed cell.
        settings: The network's width and steps; by default those of `GINNImputer`.

    Returns:
        A pytree of arrays, for `predict`.

    Raises:
        ValueError: If `x` is not a matrix with rows and columns.

    Example:
        >>> x = np.array([[1.0, 2.0], [2.0, np.nan], [3.0, 6.0]])
        >>> params = fit(jax.random.key(0), x, Settings(hidden=4, max_steps=2))
        >>> bool(2 <= predict(params, x)[1, 1] <= 6)
        True
    """
    xp = namespace(key, x)
    if (x := xp.asarray(x)).ndim != 2 or x.size == 0:
        raise ValueError(f"x must be a matrix with rows and columns, got shape {x.shape}.")
    columns, holes = np.arange(x.shape[1]), xp.isnan(x)
    table = Encoded(x, columns, columns < 0, xp.stack([xp.nanmin(x, 0), xp.nanmax(x, 0)]))
    keys = split(key, 3)
    patterns = hide_in_patterns(keys[1], holes, HELD_SHARE)
    at_random = uniform(keys[2], x.shape) < HELD_SHARE
    held = xp.where(patterns.patterned[None], patterns.cells, at_random) & ~holes
    return _fit(keys[0], table, held, settings or Settings(), (), ignore)[0]


def fit_and_check(
    seed: int,
    table: Encoded,
    held: np.ndarray,
    settings: Settings,
    links: Sequence[Links],
    progress: Progress,
) -> tuple[Params, Findings]:
    """As `fit`, for encoded rows. The `held` cells stop the first fit and set the blend."""
    return _fit((seed,), table, held, settings, links, progress)


def _fit(
    key: Key,
    table: Encoded,
    held: AnyArray,
    settings: Settings,
    links: Sequence[Links],
    progress: Progress,
) -> tuple[Params, Findings]:
    xp, (rows, width) = namespace(key, table, held), table.x.shape
    keys, room = split(key, 4), Room.of(rows, width, traced=xp is not np)

    # 1. Standardise each numerical column, and choose its warp.
    centre, unit, x, layout = standardise(table, xp)
    shown = xp.where(held, np.nan, x)

    # 2. Choose the rows to check on, and minibatches that hide cells as the table's holes fall.
    tried = xp.argsort(~held.any(axis=1) + np.random.default_rng(0).random(rows))[:_BLENDED_ROWS]
    # A table too small to hold any cell out is checked on all its cells.
    wanted, checked = xp.where(held | ~held.any(), x, np.nan), tried[:CHECKED_ROWS]
    validation, kept = (shown[checked], wanted[checked]), spread_rows(rows, min(rows, MOST_ANCHORS))
    most_steps = _count_steps(rows, width, settings)
    batch = min(_BATCH, rows) if is_wide(rows, width) else _BATCH
    minibatches = draw_minibatches(keys[0], x, table.owner, most_steps, batch)
    minibatches = minibatches.padded(_count_steps(*room, settings), room.width)

    def fit_guessers(
        cells: AnyArray, weights: VariableDict, steps: ArrayLike, rate: float
    ) -> tuple[Guessers, Trained]:
        # 3. The Gaussian, and the network that corrects it.
        warped = layout.warped(cells)
        untrained = Denoiser(layout, fit_gaussian(keys[1], warped), weights)
        trained = fit_denoiser(untrained, cells, validation, minibatches, steps, rate, room)
        denoiser = untrained._replace(weights=trained.params)

        # 4. The rows among which any row finds its neighbours.
        filled = first_fill(denoiser, cells if links else cells[kept], room).filled
        own = cells[kept]
        anchors = Anchors(own, filled[kept] if links else filled, rarity(own, table.owner))
        if not links:
            return Guessers(denoiser, anchors, []), trained

        # 5. The rows that are linked by time or by id.
        errors = first_fill(denoiser, shown[tried], room).filled - layout.warped(wanted[tried])
        variance = (xp.nansum(errors**2, 0) + 1) / (xp.sum(~xp.isnan(errors), 0) + 1)
        given = warped, filled, variance.astype(x.dtype)
        linked = [smooth(seed_from(keys[3]), one, *given) for one in links]
        return Guessers(denoiser, anchors, fetched(linked)), trained

    def first_fit(_: bool) -> tuple[Guessers, Trained, AnyArray]:
        weights = initial_weights(width, settings.hidden, keys[2])
        guessers, trained = fit_guessers(shown, weights, np.int32(most_steps), _LEARNING_RATE)
        near = jax.tree.map(lambda part: part[tried], [one.near for one in links])
        return guessers, trained, _guesses(guessers, settings.graph, shown[tried], near)

    progress("Training", 0, 2)
    first, trained, guesses = compiled_ahead(first_fit, held)
    progress("Training", 1, 2)

    # 6. Blend the guesses by their errors on the held-out cells.
    blend, gain, scores = _fit_blend(guesses, x[tried], held[tried], table.owner)

    # 7. Fit again, briefly, with those cells too.
    steps = xp.maximum(trained.steps // _REFIT_DIVISOR, 1)
    final, _ = fit_guessers(x, first.denoiser.weights, steps, _LEARNING_RATE / _REFIT_DIVISOR)
    progress("Training", 2, 2)

    scores = scores * unit[None] + centre[None]
    return Params(centre, unit, final, blend, gain), Findings(tried, scores, trained.history)


def predict(params: Params, x: AnyArray, near: Sequence[Near] = ()) -> AnyArray:
    """Fill a matrix's holes. It is pure, and runs under `jit` and `vmap`.

    Args:
        params: From `fit`.
        x: `[rows, columns]`, with NaN in the holes. No row affects another.
        near: For a fit whose rows were linked, the fitted rows that each of these is linked to.

    Returns:
        `x`, with a best guess in each hole.

    Raises:
        ValueError: If `x` doesn't have the fit's number of columns.

    Example:
        >>> x = np.array([[1.0, 2.0], [2.0, np.nan], [3.0, 6.0]])
        >>> params = fit(jax.random.key(0), x, Settings(hidden=4, max_steps=2))
        >>> predict(params, x)[0].tolist()
        [1.0, 2.0]
    """
    xp = namespace(params, x, near)
    x, guesses = xp.asarray(x), _all_guesses(params, x, near)
    return xp.where(xp.isnan(x), _blended(params, guesses, xp), x)


def sample(
    key: Array, params: Params, x: np.ndarray, count: int, near: Sequence[Near] = ()
) -> list[np.ndarray]:
    """`count` copies of `x`, each with its holes drawn from a fit to a new sample of the rows."""
    (denoiser, anchors, _), standard = params.guessers, _standard(params, x)
    blend, gain = np.asarray(params.blend), np.asarray(params.gain)
    if anchors is None:  # No row was kept, so these have to do.
        rows = np.where(np.isnan(x).all(axis=0), _standard(params, predict(params, x)), standard)
    else:
        rows = np.asarray(anchors.cells)
    nonlinear = 1 - blend[0] - blend[1]
    found = draws.draw_tables(
        key, denoiser.layout, rows, standard, count, denoiser.weights, nonlinear
    )
    tables = (drawn * params.unit + params.centre for drawn in found)
    # Where linked rows tell much more than the row itself, the draws move to the blend's guess.
    moves = bool(near) & (gain < _CLEAR_GAIN) & ~np.asarray(denoiser.layout.categorical)
    if moves.any():
        guesses = _all_guesses(params, x, near)
        best, own = (
            _blended(params, guesses, np),
            guesses[:, _NETWORK] * params.unit + params.centre,
        )
        tables = (np.where(moves, best + gain * (drawn - own), drawn) for drawn in tables)
    return [np.where(np.isnan(x), drawn, x) for drawn in tables]


def _standard(params: Params, x: AnyArray) -> AnyArray:
    xp = namespace(params, x)
    if x.ndim != 2 or x.shape[1] != len(params.unit):
        raise ValueError(f"x must have {len(params.unit)} columns, got shape {x.shape}.")
    standard = (x - params.centre[None]) / params.unit[None]
    return xp.clip(standard, -1e6, 1e6).astype(params.blend.dtype)


def _count_steps(rows: int, width: int, settings: Settings) -> int:
    fewest = _FEWEST_WIDE_STEPS if is_wide(rows, width) else _FEWEST_STEPS
    return min(settings.max_steps, max(fewest, _EPOCHS * rows // _BATCH))


def _all_guesses(params: Params, x: AnyArray, near: Sequence[Near]) -> AnyArray:
    """`[rows, guesses, width]`, standardised."""
    guessers, x = params.guessers, _standard(params, namespace(params, x).asarray(x))
    graph = len(params.blend) > _OWN_GUESSES + len(guessers.linked)
    return _guesses(guessers, graph, x, near)


def _guesses(guessers: Guessers, graph: bool, x: AnyArray, near: Sequence[Near]) -> AnyArray:
    """`[rows, guesses, width]`, for standard rows and their links."""
    denoiser, anchors, linked = guessers
    fitted = MOST_ANCHORS if anchors is None else len(anchors.cells)
    room = Room.of(fitted, x.shape[1], traced=is_traced(guessers, x))
    first = first_fill(denoiser, x, room)
    parts = [first.guesses]
    if graph and anchors is not None:
        parts.append(neighbour_guesses(anchors, x, first, room))
    for model, sets in zip(jax.device_put(linked), near, strict=True):
        guess = partial(linked_guess, model, denoiser.layout)
        parts.append(in_blocks(guess, (sets, x, first.filled), room.block))
    return namespace(parts).concatenate(parts, axis=1)


def _blended(params: Params, guesses: AnyArray, xp: ModuleType) -> AnyArray:
    standard = xp.sum(guesses * xp.asarray(params.blend)[None], axis=1)
    return standard * params.unit[None] + params.centre[None]


def _fit_blend(
    guesses: AnyArray, truth: AnyArray, held: AnyArray, owner: np.ndarray
) -> tuple[AnyArray, ...]:
    """The weights, the blend's gain on the network, and the blended guesses."""
    xp, blend = namespace(guesses), fit_column_weights(guesses - truth[:, None], held, owner)
    blended = xp.sum(guesses * blend[None], axis=1)
    ours, networks = (
        xp.sum(xp.where(held, x - truth, 0) ** 2, axis=0) for x in (blended, guesses[:, _NETWORK])
    )
    # A few cells can't show a gain, so each column also has some that gain nothing.
    doubt = 20 * networks / xp.maximum(held.sum(axis=0, dtype=networks.dtype), 1) + 1e-12
    return blend, xp.sqrt((ours + doubt) / (networks + doubt)), blended

"""The default imputer: a Gaussian, a network on top of it, and graphs of like and of linked rows.

`fit` and `predict` are pure, and run under `jit`. Outside it they call a few compiled steps, which
then serve both of them. The numbered steps are those of docs/method.md.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import VariableDict
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.learning.training import Trained
from wgnn_jax.tables import draws, warps
from wgnn_jax.tables.blocks import in_blocks, spread_rows
from wgnn_jax.tables.column_weights import fit_column_weights
from wgnn_jax.tables.denoiser import BATCH, Denoiser, first_fill, fit_denoiser, initial_weights
from wgnn_jax.tables.gaussian import fit_gaussian, is_wide
from wgnn_jax.tables.held_cells import HELD_SHARE, Encoded, Findings, standardise
from wgnn_jax.tables.hiding import Hidden, hide_in_patterns
from wgnn_jax.tables.links import Links, Near, Smoothed, linked_guess, smooth
from wgnn_jax.tables.neighbours import MOST_ANCHORS, Anchors, neighbour_guesses, rarity

_EPOCHS = 100
# A wide table has many cells in each row, so it needs fewer steps.
_FEWEST_STEPS, _FEWEST_WIDE_STEPS = 400, 30
_LEARNING_RATE = 6e-3
# The second fit starts from the first, with its steps and its rate divided by this.
_REFIT_DIVISOR = 4
# Early stopping looks at this many of the rows that have held-out cells, and the blend at more.
_CHECKED_ROWS, _BLENDED_ROWS = 1024, 16_384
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
    key, *keys = jax.random.split(key, 3)
    patterns = hide_in_patterns(keys[0], holes, HELD_SHARE)
    at_random = jax.random.uniform(keys[1], x.shape) < HELD_SHARE
    held = xp.where(patterns.patterned[None], patterns.cells, at_random) & ~holes
    return fit_and_check(key, table, held, settings or Settings())[0]


def fit_and_check(
    key: Array,
    table: Encoded,
    held: AnyArray,
    settings: Settings,
    links: Sequence[Links] = (),
    progress: Progress = ignore,
) -> tuple[Params, Findings]:
    """As `fit`, for encoded rows. The `held` cells stop the first fit and set the blend."""
    xp, (rows, width) = namespace(key, table, held), table.x.shape
    keys, block = list(jax.random.split(key, 4)), _block(rows, width)

    # 1. Standardise each numerical column, and choose its warp.
    centre, unit, x, layout = standardise(table, xp)
    shown = xp.where(held, np.nan, x)

    # 2. Choose the rows to check on, and examples of how the table's holes fall.
    tried = xp.argsort(~held.any(axis=1) + np.random.default_rng(0).random(rows))[:_BLENDED_ROWS]
    # A table too small to hold any cell out is checked on all its cells.
    wanted, checked = xp.where(held | ~held.any(), x, np.nan), tried[:_CHECKED_ROWS]
    examples = _examples(keys[0], table, xp)

    def fit_guessers(
        cells: AnyArray, weights: VariableDict, steps: ArrayLike, rate: float
    ) -> tuple[Guessers, Trained]:
        # 3. The Gaussian, and the network that corrects it.
        warped = warps.warped(layout, cells)
        untrained = Denoiser(layout, fit_gaussian(keys[1], warped, 1.0), weights)
        validation = shown[checked], wanted[checked]
        trained = fit_denoiser(untrained, cells, validation, examples, steps, rate, keys[2])
        denoiser = untrained._replace(weights=trained.params)

        def filled(rows: AnyArray) -> AnyArray:
            return in_blocks(lambda part: first_fill(denoiser, part).filled, rows, block)

        # 4. The rows among which any row finds its neighbours.
        kept = cells[spread_rows(rows, min(rows, MOST_ANCHORS))]
        anchors = Anchors(jnp.asarray(kept), jnp.asarray(filled(kept)), rarity(kept, layout.owner))
        # 5. The rows that are linked by time or by id.
        linked = []
        if links:
            errors = filled(shown[tried]) - xp.asarray(warps.warped(layout, wanted[tried]))
            variance = (xp.nansum(errors**2, 0) + 1) / (xp.sum(~xp.isnan(errors), 0) + 1)
            whole, variance = filled(cells), variance.astype(x.dtype)
            linked = [smooth(keys[3], one, warped, whole, variance) for one in links]
        return Guessers(denoiser, anchors, linked), trained

    progress("Training", 0, 2)
    fewest = _FEWEST_WIDE_STEPS if is_wide(rows, width) else _FEWEST_STEPS
    steps = np.int32(min(settings.max_steps, max(fewest, _EPOCHS * rows // BATCH)))
    weights = initial_weights(width, settings.hidden, keys[2])
    first, trained = fit_guessers(shown, weights, steps, _LEARNING_RATE)

    # 6. Blend the guesses by their errors on the held-out cells.
    near = jax.tree.map(lambda part: part[tried], [one.near for one in links])
    guesses = in_blocks(partial(_guesses, first, settings.graph), (shown[tried], near), block)
    blend, gain, scores = _fit_blend(guesses, x[tried], held[tried], layout.owner)
    progress("Training", 1, 2)

    # 7. Fit again, briefly, with those cells too.
    steps = xp.maximum(xp.asarray(trained.steps) // _REFIT_DIVISOR, 1)
    final, _ = fit_guessers(x, first.denoiser.weights, steps, _LEARNING_RATE / _REFIT_DIVISOR)
    progress("Training", 2, 2)

    scores = xp.asarray(scores) * unit[None] + centre[None]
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
    guesses, (denoiser, anchors, _) = _all_guesses(params, x, near), params.guessers
    best, standard = _blended(params, guesses, np), _standard(params, x)
    if anchors is None:  # No row was kept, so these have to do.
        rows = np.where(np.isnan(x).all(axis=0), _standard(params, best), standard)
    else:
        rows = np.asarray(anchors.cells)
    blend, gain = np.asarray(params.blend), np.asarray(params.gain)
    nonlinear = 1 - blend[0] - blend[1]
    # Where linked rows tell much more than the row itself, the draws move to the blend's guess.
    moves = bool(near) & (gain < _CLEAR_GAIN) & ~np.asarray(denoiser.layout.categorical)
    own = guesses[:, _NETWORK] * params.unit + params.centre
    tables = []
    for drawn in draws.draw_tables(
        key, denoiser.layout, rows, standard, count, denoiser.weights, nonlinear
    ):
        drawn = drawn * params.unit + params.centre
        tables.append(np.where(np.isnan(x), np.where(moves, best + gain * (drawn - own), drawn), x))
    return tables


def _block(rows: int, width: int) -> int:
    return min(512, 1 << rows.bit_length(), max(8, 2**16 // width))


def _standard(params: Params, x: AnyArray) -> AnyArray:
    xp = namespace(params, x)
    if x.ndim != 2 or x.shape[1] != len(params.unit):
        raise ValueError(f"x must have {len(params.unit)} columns, got shape {x.shape}.")
    standard = (x - params.centre[None]) / params.unit[None]
    return xp.clip(standard, -1e6, 1e6).astype(params.blend.dtype)


def _examples(key: Array, table: Encoded, xp: ModuleType) -> Hidden:
    """For each encoded column, as for the column that owns it."""
    holes = xp.isnan(table.x[:, np.unique(table.owner, return_index=True)[1]])
    hidden = hide_in_patterns(key, holes, 1.0)
    return Hidden(*(xp.asarray(part)[..., table.owner] for part in hidden))


def _all_guesses(params: Params, x: AnyArray, near: Sequence[Near]) -> AnyArray:
    """`[rows, guesses, width]`, standardised."""
    guessers, x = params.guessers, _standard(params, namespace(params, x).asarray(x))
    graph = len(params.blend) > _OWN_GUESSES + len(guessers.linked)
    block = _block(
        MOST_ANCHORS if guessers.anchors is None else len(guessers.anchors.cells), x.shape[1]
    )
    return in_blocks(partial(_guesses, guessers, graph), (x, list(near)), block)


def _guesses(guessers: Guessers, graph: bool, rows: tuple[AnyArray, list[Near]]) -> AnyArray:
    """`[rows, guesses, width]`, for standard rows and their links."""
    x, near = rows
    first = first_fill(guessers.denoiser, x)
    parts = [first.guesses]
    if graph:
        parts.append(neighbour_guesses(guessers.anchors, x, first))
    for model, sets in zip(guessers.linked, near, strict=True):
        parts.append(linked_guess(model, guessers.denoiser.layout, sets, x, first.filled))
    return namespace(parts).concatenate(parts).swapaxes(0, 1)


def _blended(params: Params, guesses: AnyArray, xp: ModuleType) -> AnyArray:
    standard = xp.sum(guesses * xp.asarray(params.blend)[None], axis=1)
    return standard * params.unit[None] + params.centre[None]


@jax.jit
def _fit_blend(guesses: Array, truth: Array, held: Array, owner: Array) -> tuple[Array, ...]:
    """The weights, the blend's gain on the network, and the blended guesses."""
    blend = fit_column_weights(guesses - truth[:, None], held, owner)
    blended = jnp.sum(guesses * blend[None], axis=1)
    ours, networks = (
        jnp.sum(jnp.where(held, x - truth, 0) ** 2, axis=0) for x in (blended, guesses[:, _NETWORK])
    )
    # A few cells can't show a gain, so each column also has some that gain nothing.
    doubt = 20 * networks / jnp.maximum(held.sum(axis=0), 1) + 1e-12
    return blend, jnp.sqrt((ours + doubt) / (networks + doubt)), blended

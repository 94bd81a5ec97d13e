"""Proper multiple imputation: each table is drawn from a fit to its own bootstrap sample.

The sample's Gaussian draws each row's holes together. Sweeps of chained equations then draw each
column again, given the others, as a guess plus the error of a like row in the sample. So the
draws follow the columns' real shapes, and the curves that the network has learned.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import VariableDict
from jax import Array, lax

from wgnn_jax.arrays import AnyArray, round_up
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.tables.blocks import in_blocks, spread_rows
from wgnn_jax.tables.denoiser import Denoiser, denoise
from wgnn_jax.tables.gaussian import condition, draw_holes, fit_gaussian, is_wide
from wgnn_jax.tables.warps import Layout

_SWEEPS = 2
# A sweep has at most this many turns. With more columns, several are drawn in one turn.
_MOST_TURNS, _MOST_WIDE_TURNS = 24, 4
# A number's donors are the eighth of the sampled rows whose guesses are nearest, but a number of
# them in this range. Of a few random ones, it takes the one that is most like it in some columns.
_DONOR_DIVISOR, _DONORS, _CANDIDATES, _COMPARED_COLUMNS = 8, (10, 200), 16, 24
# A category takes its odds from this many.
_CATEGORY_DONORS = 20
_MOST_CELLS = 2**22


class _Chain(NamedTuple):
    """What a sweep needs beside the rows."""

    model: Denoiser
    nonlinear: Array  # [width]: the share of the network's correction to add to the Gaussian
    holes: Array  # [sampled rows + new rows, width]
    repeats: Array  # [sampled rows, width]: whether a cell's value is common in its column


def draw_tables(
    key: Array,
    layout: Layout,
    rows: AnyArray,
    x: AnyArray,
    count: int,
    weights: VariableDict | None = None,
    nonlinear: AnyArray | None = None,
) -> Iterator[np.ndarray]:
    """`count` copies of `x` with their holes drawn. `rows` are fitted ones; both are standard.

    With no network's `weights`, the guesses are the Gaussian's alone.
    """
    # A block is a multiple of the fitted rows, so that few sizes are ever compiled.
    block = round_up(max(min(len(x), _MOST_CELLS // x.shape[1]), 1), len(rows))
    common = _common_values(np.asarray(rows))
    for index in range(count):
        table_key = jax.random.fold_in(key, index)

        def draw(part: tuple[AnyArray, np.ndarray], key: Array = table_key) -> np.ndarray:
            return np.asarray(_draw(key, layout, weights, nonlinear, rows, common, *part))

        yield in_blocks(draw, (x, np.arange(len(x))), block)


def _common_values(rows: np.ndarray) -> np.ndarray:
    """Marks the values that can't be moved: the steps of a scale, or a spike such as zero."""
    common = np.zeros(rows.shape, bool)
    for place, cells in enumerate(rows.T):
        _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
        common[:, place] = counts[codes] > max(0.05 * np.sum(~np.isnan(cells)), 2)
    return common


@quick_jit()
def _draw(
    key: Array,
    layout: Layout,
    weights: VariableDict | None,
    nonlinear: Array,
    rows: Array,
    common: Array,
    x: Array,
    positions: Array,
) -> Array:
    """Every block of `x` gets the same sample and Gaussian, and noise of its own."""
    sample_key, fit_key, key = jax.random.split(key, 3)
    start_key, key = jax.random.split(jax.random.fold_in(key, positions[0]))
    sampled = jax.random.randint(sample_key, (len(rows),), 0, len(rows))
    warped = jnp.asarray(layout.warped(jnp.vstack([rows[sampled], x])))
    # Resuming would be quicker, but a saved model would then draw other tables than it did.
    gaussian = fit_gaussian(fit_key, warped[: len(rows)], resume=False)
    chain = _Chain(
        Denoiser(layout, gaussian, weights or {}), nonlinear, jnp.isnan(warped), common[sampled]
    )
    start = draw_holes(gaussian, warped, jax.random.normal(start_key, warped.shape, x.dtype))

    turns = min(x.shape[1], _MOST_WIDE_TURNS if is_wide(*rows.shape) else _MOST_TURNS)
    turn_of = layout.owner % turns

    def take_turn(index: Array, state: Array) -> Array:
        chosen = turn_of == index % (turn_of.max() + 1)
        return _redraw(jax.random.fold_in(key, index), chain, state, chosen)

    state = lax.fori_loop(0, _SWEEPS * (turn_of.max() + 1), take_turn, start)
    return layout.unwarped(state[len(rows) :])


def _redraw(key: Array, chain: _Chain, state: Array, chosen: Array) -> Array:
    """`state`, which is warped, with new draws in the holes of the `chosen` encoded columns."""
    layout, hidden = chain.model.layout, jnp.broadcast_to(chosen[None], state.shape)
    guesses = _guess(chain, state, hidden.astype(state.dtype))
    count, places = len(chain.repeats), jnp.flatnonzero(chosen, size=len(chosen))
    compared = spread_rows(len(chosen), min(len(chosen), _COMPARED_COLUMNS))
    others = (state * ~hidden)[:, compared] / len(compared) ** 0.5

    def one_column(index: Array, drawn: Array) -> Array:
        place = places[index]
        shape = (len(state), 1 + _CANDIDATES)
        noise, picks = jnp.split(
            jax.random.uniform(jax.random.fold_in(key, index), shape, state.dtype), [1], axis=1
        )
        cells = jnp.where(chain.holes[:count, place], jnp.nan, state[:count, place])
        number, mean = _match(guesses[:, place], cells, chain.repeats[:, place], others, picks)
        # A category gets a score, which is highest with its chance: Gumbel's trick.
        chance = (
            jnp.sinh(mean * layout.warp[3, place] + layout.warp[2, place]) * layout.warp[1, place]
        )
        score = jnp.log(jnp.maximum(chance, 1e-5)) - jnp.log(-jnp.log(noise[:, 0] + 1e-12))
        return drawn.at[:, place].set(jnp.where(layout.categorical[place], score, number))

    drawn = lax.fori_loop(0, chosen.sum(), one_column, state)
    best = jax.ops.segment_max(drawn.T, layout.owner, len(layout.owner))[layout.owner].T
    drawn = jnp.where(
        layout.categorical[None], layout.warped((drawn == best).astype(state.dtype)), drawn
    )
    low, high = layout.warped(layout.limits)
    return jnp.where(hidden & chain.holes, jnp.clip(drawn, low[None], high[None]), state)


def _guess(chain: _Chain, state: Array, hidden: Array) -> Array:
    """Each row's `hidden` cells, guessed from its others, in the warped form."""
    model = chain.model
    if not model.weights:
        return condition(model.gaussian, state, hidden)
    guess = denoise(model, state, hidden)
    chances = model.layout.warped(jnp.exp(guess.standard))
    corrected = jnp.where(model.layout.categorical[None], chances, guess.warped)
    return guess.linear + chain.nonlinear[None] * (corrected - guess.linear)


def _match(
    guesses: Array, cells: Array, repeats: Array, others: Array, picks: Array
) -> tuple[Array, Array]:
    """Predictive mean matching in one column, whose first rows have `cells` where those are known.

    For each row it gives a drawn value, and the mean value of the donors whose guesses are nearest.
    `others` are the rows' other cells, and `picks` are uniform draws that choose among the donors.
    """
    known = jnp.sum(~jnp.isnan(cells))
    order = jnp.argsort(jnp.where(jnp.isnan(cells), jnp.inf, guesses[: len(cells)]))
    sorted_guesses = jnp.where(jnp.isnan(cells), jnp.inf, guesses[: len(cells)])[order]
    rank = jnp.searchsorted(sorted_guesses, guesses)

    def window(size: Array | int) -> tuple[Array, Array]:
        size = jnp.clip(known, 1, size)
        return jnp.clip(rank - size // 2, 0, jnp.maximum(known - size, 0)), size

    first, size = window(jnp.clip(known // _DONOR_DIVISOR, *_DONORS))
    candidates = order[first[:, None] + (picks * size).astype(first.dtype)]
    error = jnp.nanmean((cells - guesses[: len(cells)]) ** 2) + 1e-9
    distances = jnp.sum((others[candidates] - others[:, None]) ** 2, axis=2)
    distances += (guesses[candidates] - guesses[:, None]) ** 2 / error
    donor = jnp.take_along_axis(candidates, distances.argmin(axis=1)[:, None], axis=1)[:, 0]
    number = cells[donor] + jnp.where(repeats[donor], 0, guesses - guesses[donor])
    first, size = window(_CATEGORY_DONORS)
    sums = jnp.cumsum(jnp.append(jnp.zeros(1, cells.dtype), jnp.nan_to_num(cells[order])))
    mean = (sums[first + size] - sums[first]) / size
    return jnp.where(known > 0, number, guesses), jnp.where(known > 0, mean, guesses)

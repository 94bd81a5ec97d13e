"""The sampler's run: a burn-in without the held-out ratings, then windows to average with them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import is_traced
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings import gibbs
from wgnn_jax.ratings.evaluation import Held
from wgnn_jax.ratings.factorisation import Factorisation, Rows
from wgnn_jax.ratings.lists import FIRST, LAST

# These count windows of `gibbs.SWEEPS` sweeps.
_SHORTEST_BURN_IN, _LONGEST_BURN_IN = 3, 15
_AVERAGED_IN_BURN_IN, _AVERAGED = 3, 11
# From this many ratings a sweep takes long, so as few windows are averaged as in the burn-in.
_MANY_RATINGS = 2**22
# The burn-in ends with a window that doesn't bring the best held-out error down to this share.
_LEAST_GAIN = 0.998


class Chain(NamedTuple):
    states: tuple[gibbs.State, gibbs.State]
    windows: gibbs.Window  # with a first axis over the latest windows, newest first
    predictions: Array  # [latest windows, held]
    errors: Array  # [_LONGEST_BURN_IN]: NaN for the windows that have not run
    done: Array  # windows, in all
    settled: Array  # whether the burn-in has ended


def sample(
    sides: tuple[gibbs.Side, gibbs.Side],
    held: Held,
    shape: tuple[int, int],
    pairs: int,
    rank: int,
    key: Array,
    report: Callable[[int, int], None] | None,
) -> tuple[Factorisation, Factorisation, Array]:
    """The posterior mean; that of the burn-in; and the burn-in's curve of sweeps and errors.

    `report` is told the windows done, and their total. It is None in a rehearsal.
    """
    averaged = _AVERAGED if pairs < _MANY_RATINGS else _AVERAGED_IN_BURN_IN
    sizes, first, last = np.array(shape, np.int32), np.int32(FIRST), np.int32(LAST)
    chain = _start(sides, held, key, rank, averaged)

    def advance(chain: Chain, stage: np.int32) -> Chain:
        return _advance(sides, held, chain, stage, key)

    if report is None:
        burnt = chain = advance(chain, first)
    elif is_traced(chain):
        burnt = lax.while_loop(lambda now: ~now.settled, lambda now: advance(now, first), chain)
        chain = lax.fori_loop(0, averaged, lambda _, now: advance(now, last), burnt)
    else:
        while not chain.settled:
            report(int(chain.done), int(chain.done) + 1 + averaged)
            chain = advance(chain, first)
        burnt, total = chain, int(chain.done) + averaged
        for _ in range(averaged):
            report(int(chain.done), total)
            chain = advance(chain, last)
        report(total, total)
    counts = sides[0].counts, sides[1].counts
    without_held, curve = _posterior_mean(burnt, counts, sizes, first)
    return _posterior_mean(chain, counts, sizes, last)[0], without_held, curve


@quick_jit("rank", "averaged", optimize=False)
def _start(
    sides: tuple[gibbs.Side, gibbs.Side], held: Held, key: Array, rank: int, averaged: int
) -> Chain:
    keys, dtype = jax.random.split(key), held.values.dtype
    users, items = (gibbs.initial_state(sides[i], rank, keys[i]) for i in (0, 1))
    windows = tuple(gibbs.Summary(s.latent, s.noise, s.noise) for s in (users, items))
    return Chain(
        (users, items),
        jax.tree.map(lambda x: jnp.ones((averaged, *x.shape), dtype), windows),
        jnp.zeros((_AVERAGED_IN_BURN_IN, len(held.values)), dtype),
        jnp.full(_LONGEST_BURN_IN, jnp.nan, dtype),
        jnp.int32(0),
        jnp.bool_(False),
    )


@quick_jit()
def _advance(
    sides: tuple[gibbs.Side, gibbs.Side], held: Held, chain: Chain, stage: Array, key: Array
) -> Chain:
    """One more window. The errors mean something only during the burn-in."""
    done = chain.done + 1
    states, window = gibbs.run_window(sides, chain.states, stage, jax.random.fold_in(key, 1 + done))
    users, items = window[0].latent[:, held.users], window[1].latent[:, held.items]
    predicted = users[0] + items[0] + jnp.sum(users[1:] * items[1:], axis=0)
    windows, predictions = jax.tree.map(
        lambda new, old: jnp.concatenate([new[None], old[:-1]]),
        (window, predicted),
        (chain.windows, chain.predictions),
    )
    mean = jnp.sum(_later_half(done, predictions)[:, None] * predictions, axis=0)
    error = jnp.sqrt(
        jnp.sum(held.real * (mean - held.values) ** 2) / jnp.maximum(held.real.sum(), 1)
    )
    stalled = (done >= _SHORTEST_BURN_IN) & ~(error < _LEAST_GAIN * jnp.nanmin(chain.errors))
    errors = chain.errors.at[chain.done].set(error, mode="drop")
    return Chain(states, windows, predictions, errors, done, stalled | (done >= _LONGEST_BURN_IN))


def _later_half(done: Array, latest: Array) -> Array:
    """Equal weights for those of the `latest` windows that are in the burn-in's later half."""
    count = jnp.minimum((done + 1) // 2, _AVERAGED_IN_BURN_IN)
    return ((jnp.arange(len(latest)) < count) / count).astype(latest.dtype)


@quick_jit(optimize=False)
def _posterior_mean(
    chain: Chain, counts: tuple[Array, Array], sizes: Array, stage: Array
) -> tuple[Factorisation, Array]:
    """The mean of the windows' matrices, as one product of wider factors; and the curve."""
    some = chain.windows[0].noise
    weights, sides = jnp.where(stage == FIRST, _later_half(chain.done, some), 1 / len(some)), []
    for side, window in enumerate(chain.windows):
        bias, uncertainty, noise = (
            jnp.sum(weights[:, None] * x, axis=0) for x in (window.latent[:, 0], *window[1:])
        )
        ends = jnp.stack([jnp.ones_like(bias), bias] if side else [bias, jnp.ones_like(bias)])
        factors = window.latent[:, 1:] * jnp.sqrt(weights)[:, None, None]
        rows = Rows(jnp.vstack([ends, factors.reshape(-1, len(bias))]).T, 1 / noise, uncertainty)
        sides.append(rows.with_typical(counts[side][LAST] > 0, sizes[side]))
    sweeps = gibbs.SWEEPS * jnp.arange(1, _LONGEST_BURN_IN + 1, dtype=weights.dtype)
    return Factorisation(*sides), jnp.stack([sweeps, chain.errors], axis=1)

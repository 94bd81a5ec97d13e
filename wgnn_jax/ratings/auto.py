"""The default completer: a Bayesian factorisation whose prior comes from Wasserstein embeddings.

The numbered steps are those of docs/method.md.
"""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import override
from wgnn_jax.ratings import gibbs
from wgnn_jax.ratings.evaluation import rmse
from wgnn_jax.ratings.factorisation import Fit, Params, Rows, predict
from wgnn_jax.ratings.features import factorise_pattern, prior_of
from wgnn_jax.ratings.matrix import Ratings

# All four count windows of `gibbs.SWEEPS` sweeps.
_SHORTEST_BURN_IN, _LONGEST_BURN_IN = 3, 15
_AVERAGED_IN_BURN_IN, _AVERAGED = 3, 8
# The burn-in ends with a window that doesn't bring the best held-out error down to this share.
_LEAST_GAIN = 0.998


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    rank: int = 14  # With the bias and the rating, a row of a Gram matrix is 16 wide.
    layers: int = 1  # Only the product of these two matters: the deepest view of a side graph.
    hops: int = 4  # The ratings' table in docs/benchmarks.md shows what the hops add.


def choose_settings(density: float, given: Mapping[str, object]) -> Settings:
    """The defaults, whatever the matrix's `density`, under the caller's settings."""
    return override(Settings(), given, "auto")


def fit(
    settings: Settings,
    ratings: Ratings,
    z: np.ndarray,
    held: np.ndarray,
    seed: int,
    progress: Progress,
) -> Fit:
    """Fit the standardised ratings `z`: first without the `held` ones, and then with them."""
    # 1. Factorise who rated what.
    progress("Embedding", 0, 1)
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    u, s, vt = factorise_pattern(ratings, key, z.dtype)

    # 2. Aggregate those factors along each side's graph, as features for the prior.
    priors = [
        prior_of(graph, counts, factors, s, settings.layers * settings.hops)
        for graph, counts, factors in zip(ratings.graphs, ratings.counts, (u, vt.T), strict=True)
    ]
    sides = gibbs.lay_out(ratings.users, ratings.items, z, held, priors)
    states = tuple(gibbs.initial_state(side, settings.rank, rng) for side in sides)
    progress("Embedding", 1, 1)

    # 3. Burn in without the held-out ratings, until the error on them stops falling.
    windows: deque[gibbs.Window] = deque(maxlen=_AVERAGED_IN_BURN_IN)
    errors: list[float] = []
    while len(errors) < _LONGEST_BURN_IN and not _has_settled(errors):
        done = len(errors)
        progress("Sampling", done, done + 1 + _AVERAGED)
        states, window = gibbs.run_window(sides, states, 0, jax.random.fold_in(key, done))
        windows.append(jax.device_get(window))
        later_half = list(windows)[-(done // 2 + 1) :]
        without_held = _posterior_mean(later_half, ratings)
        predicted = predict(without_held, ratings.users[held], ratings.items[held])
        errors.append(rmse(predicted, z[held]) if held.any() else 0.0)

    # 4. Sample with all the ratings, and average.
    windows, total = deque(), len(errors) + _AVERAGED
    for done in range(len(errors), total):
        progress("Sampling", done, total)
        states, window = gibbs.run_window(sides, states, 1, jax.random.fold_in(key, done))
        windows.append(jax.device_get(window))
    progress("Sampling", total, total)

    curve = np.array([(gibbs.SWEEPS * (1 + i), error) for i, error in enumerate(errors)])
    return Fit(_posterior_mean(windows, ratings), without_held, curve)


def _has_settled(errors: list[float]) -> bool:
    return len(errors) >= _SHORTEST_BURN_IN and errors[-1] >= _LEAST_GAIN * min(errors[:-1])


def _posterior_mean(windows: Sequence[gibbs.Window], ratings: Ratings) -> Params:
    """The mean of the windows' matrices, as one product of wider factors."""
    sides = []
    for side, summaries in enumerate(zip(*windows, strict=True)):
        latent, uncertainty, noise = map(np.stack, zip(*summaries, strict=True))
        bias, one = latent[:, 0].mean(axis=0), np.ones_like(uncertainty[0])
        factors = [*((one, bias) if side else (bias, one)), *latent[:, 1:] * len(windows) ** -0.5]
        spreads = 1 / noise.mean(axis=0), uncertainty.mean(axis=0)
        sides.append(Rows.of(np.vstack(factors).T.copy(), *spreads, ratings.counts[side] > 0))
    return Params(*sides)

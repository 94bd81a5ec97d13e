"""The default way to complete ratings: Wasserstein embeddings as the prior of a factorisation."""

from typing import Any

import jax
import numpy as np

from wgnn_jax.embedding.depths import at_depths, one_step_hop, scaled_cost, unit_rows
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.estimators.ratings import Ratings
from wgnn_jax.graph.chunks import Chunks
from wgnn_jax.graph.means import Diffusion, diffusion
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.tasks import gibbs
from wgnn_jax.tasks.factorisation import Factorisation, Rows
from wgnn_jax.tasks.settings import CompletionSettings

_BINS, _EPSILON = 32, 0.2
# In windows of sweeps. The first stage ends once held-out ratings stop gaining; then they join in.
_FEWEST_TRIALS, _MOST_TRIALS, _AVERAGED = 3, 15, 8


def complete_auto(
    ratings: Ratings,
    z: np.ndarray,
    held: np.ndarray,
    settings: CompletionSettings,
    seed: int,
    progress: Progress,
) -> tuple[Factorisation, Factorisation, np.ndarray]:
    """Fits to the standardised ratings `z` without the `held` and with, and the first's curve."""
    progress("Embedding", 0, 1)
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    sides = _sides(ratings, z, held, settings, key)
    states = tuple(gibbs.initial_state(side, settings.rank, rng) for side in sides)
    progress("Embedding", 1, 1)

    windows: list[Any] = []

    def advance(stage: int, left: int) -> None:
        nonlocal states
        progress("Sampling", len(windows), len(windows) + left)
        window_key = jax.random.fold_in(key, len(windows))
        states, summaries = gibbs.run_window(sides, states, stage, window_key)
        windows.append(jax.device_get(summaries))

    best, curve = np.inf, []
    while len(windows) < _MOST_TRIALS:
        advance(0, 1 + _AVERAGED)
        windows[:-3] = [None] * (len(windows) - 3)
        trial = _averaged(windows[max(len(windows) - 3, len(windows) // 2) :], ratings)
        errors = trial.scores(ratings.users[held], ratings.items[held]) - z[held]
        error = np.sqrt(errors @ errors / max(len(errors), 1))
        curve.append((gibbs.SWEEPS * len(windows), error))
        if len(windows) >= _FEWEST_TRIALS and error >= 0.998 * best:
            break
        best = min(best, error)
    for done in range(_AVERAGED):
        advance(1, _AVERAGED - done)
    progress("Sampling", len(windows), len(windows))
    return trial, _averaged(windows[-_AVERAGED:], ratings), np.array(curve)


def _sides(
    ratings: Ratings, z: np.ndarray, held: np.ndarray, settings: CompletionSettings, key: Any
) -> tuple[gibbs.Side, ...]:
    """The features come from who rated what, never from the ratings, which would count twice."""
    ends, sides = (ratings.users, ratings.items), []
    users, items = (np.maximum(count, 1).astype(z.dtype) ** -0.25 for count in ratings.counts)
    u, s, vt = nonzero_svd(ratings.matrix(users[ends[0]] * items[ends[1]]), _BINS, key, 3)
    for i, factors in enumerate((u, vt.T)):
        graph, counts, neighbours = ratings.graphs[i], ratings.counts[i], None
        own, least = np.asarray(unit_rows(factors * s)), counts[counts > 0].min()
        blocks = [np.ones((len(own), 1)), np.log(np.maximum(counts, least))[:, None], own]
        if len(graph.senders):
            walk = diffusion(graph, len(own))
            blocks += list(wasserstein_features(walk, own, s, settings))
            neighbours = _others(walk.means.to_scipy(), counts / (counts + 5))
        stages = np.stack([np.bincount(ends[i][~held], minlength=len(own)), counts])
        features, groups = _orthogonal(blocks, counts > 0)
        features[counts == 0, 1:] = 0  # Typical, not extreme, for having rated nothing.
        if neighbours is not None:
            features = _borrowed(features, neighbours, counts > 0)
            neighbours = SparseMatrix.of(neighbours)
        arrays = (x.astype(z.dtype) for x in (stages, features, groups))
        chunks = Chunks.of(ends[i], len(counts), ends[1 - i], z, held)
        sides.append(jax.device_put(gibbs.Side._make((chunks, *arrays, neighbours))))
    return tuple(sides)


def wasserstein_features(
    walk: Diffusion, u: np.ndarray, s: np.ndarray, settings: CompletionSettings
) -> np.ndarray:
    hop = one_step_hop(walk, scaled_cost(s, 1, False, _EPSILON), _EPSILON)
    return np.asarray(at_depths(hop, u, tuple(sorted({1, settings.layers * settings.hops}))))


def _others(means: Any, trust: np.ndarray) -> Any:
    """Neighbours weighed by `trust`. The node's own weight goes to zero, the prior's mean."""
    means = means.tocoo()
    rows, columns = means.coords
    values = means.data * np.where(rows == columns, 1, trust[columns])
    means.data = values / np.maximum(np.bincount(rows, values), 1e-30)[rows] * (rows != columns)
    return means


def _borrowed(features: np.ndarray, neighbours: Any, rated: np.ndarray) -> np.ndarray:
    """Rows with no ratings take their neighbours' features, as far as those predict rated rows'."""
    near = neighbours @ features
    slopes = np.sum((near * features)[rated], axis=0) / (np.sum(near[rated] ** 2, axis=0) + 1e-9)
    borrowed = np.clip(slopes, 0, 1.2) * near
    borrowed[:, 0] = features[:, 0]
    return np.where(rated[:, None], features, borrowed)


def _orthogonal(blocks: list[np.ndarray], rated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each block adds to those before it, on its principal axes; and the axes' groups.

    Groups double in size along each block, as its axes weaken.
    """
    done, groups = np.empty((len(rated), 0)), np.empty(0, int)
    for block in blocks:
        basis = done[rated]
        block = block - done @ (
            basis.T @ block[rated] / (np.sum(basis**2, axis=0)[:, None] + 1e-30)
        )
        power, axes = np.linalg.eigh(block[rated].T @ block[rated] / rated.sum())
        axes = (axes * (power > 1e-6))[:, ::-1]
        within = np.log2(1 + np.arange(axes.shape[1]) / 4).astype(int)
        groups = np.concatenate([groups, groups.max(initial=-1) + 1 + within])
        done = np.hstack([done, block @ axes])
    return done, np.eye(groups.max() + 1)[groups]


def _averaged(windows: list[Any], ratings: Ratings) -> Factorisation:
    """The mean of the windows' matrices, as one product of wider factors."""
    sides = []
    for i, summaries in enumerate(zip(*windows, strict=True)):
        latent, doubt, noise = map(np.stack, zip(*summaries, strict=True))
        bias, one = latent[:, 0].mean(axis=0), np.ones_like(doubt[0])
        factors = [*((one, bias) if i else (bias, one)), *latent[:, 1:] * len(windows) ** -0.5]
        spreads = 1 / noise.mean(axis=0), doubt.mean(axis=0)
        sides.append(Rows.of(np.vstack(factors).T.copy(), *spreads, ratings.counts[i] > 0))
    return Factorisation(*sides)

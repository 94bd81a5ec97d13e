"""Weighing the shortlists' signals by the held-out pairs, and judging the result on them."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from jax.scipy.linalg import cho_factor, cho_solve

from wgnn_jax.arrays import AnyArray, matmul, namespace
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.evaluation import JUDGED_TOP, Held, Judgement, ranking_scores
from wgnn_jax.ratings.shortlist import SIGNALS, Shortlist

USERS_AT_ONCE = 1536  # Those judged, and those that one call finds shortlists for.
# The weights are held to their defaults about as firmly as by this many held-out pairs.
_PRIOR_PAIRS = 10.0
_NEWTON_STEPS = 6


def default_weights(dtype: np.dtype) -> np.ndarray:
    return np.array(list(SIGNALS.values()), dtype)


def judged_users(held: Held, liked: AnyArray, rows: int) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Users evenly spread among those with a `liked` held pair, and then padding; their number;
    and for each held pair its user's place among them, or a place past the end.
    """
    xp, room = namespace(held, liked), min(rows, USERS_AT_ONCE)
    users = xp.sort(xp.where(liked, held.users, rows - 1))
    is_first = (xp.diff(users, prepend=-1) > 0) & (users < rows - 1)
    distinct = xp.sort(xp.where(is_first, users, rows - 1))
    count = is_first.sum()
    spread = xp.arange(room) * xp.maximum(count, room) // room
    chosen = xp.where(spread < count, distinct[xp.minimum(spread, len(users) - 1)], rows - 1)
    places = xp.minimum(xp.searchsorted(chosen, held.users), room - 1)
    places = xp.where(liked & (chosen[places] == held.users), places, room)
    used = xp.asarray(xp.minimum(count, room), np.int32)
    return chosen.astype(np.int32), used, places.astype(np.int32)


@quick_jit()
def weigh(shortlist: Shortlist, places: Array, items: Array) -> tuple[Array, Judgement]:
    """The weights under which the held-out `items` are likeliest, and how well such weights do.

    `places` says whose each item is. Each half of the users is judged by the other half's weights.
    """
    users, _, width = shortlist.signals.shape
    signals, found = shortlist.signals, shortlist.items >= 0

    def hits_among(listed: Array) -> Array:
        hits = (listed[jnp.minimum(places, users - 1)] == items[:, None]).astype(signals.dtype)
        return jnp.zeros(listed.shape, signals.dtype).at[places].add(hits, mode="drop")

    hits, default = hits_among(shortlist.items), default_weights(signals.dtype)
    # As in nDCG, a user with many liked items does not count in proportion.
    targets = hits / jnp.sqrt(jnp.maximum(hits.sum(axis=1, keepdims=True), 1))
    is_odd = jnp.arange(users) % 2 == 1

    def scores_under(weights: Array) -> Array:
        return jnp.where(found, matmul(signals, weights), -1e9)

    def fit(counted: Array) -> Array:
        wanted = targets * counted[:, None]

        def step(_: int, weights: Array) -> Array:
            chances = nn.softmax(scores_under(weights))
            centred = signals - jnp.sum(chances[..., None] * signals, axis=1, keepdims=True)
            centred = centred.reshape(-1, width)
            mass = (chances * wanted.sum(axis=1, keepdims=True)).reshape(-1, 1)
            curvature = matmul(centred.T, mass * centred)
            slope = matmul(wanted.ravel(), centred) - _PRIOR_PAIRS * (weights - default)
            factor = cho_factor(curvature + _PRIOR_PAIRS * jnp.eye(width, dtype=mass.dtype))
            change = cho_solve(factor, slope)
            # Newton's method can overshoot, so no step moves a typical score by more than 1.
            moved = matmul(change, matmul(curvature, change)) / jnp.maximum(mass.sum(), 1)
            return weights + change / jnp.sqrt(jnp.maximum(moved, 1))

        return lax.fori_loop(0, _NEWTON_STEPS, step, jnp.asarray(default))

    of_even, of_odd, of_all = lax.map(fit, jnp.stack([~is_odd, is_odd, jnp.ones_like(is_odd)]))
    scores = jnp.where(is_odd[:, None], scores_under(of_even), scores_under(of_odd))
    best = lax.top_k(scores, min(JUDGED_TOP, scores.shape[1]))[1]
    relevant = jnp.zeros(users, hits.dtype).at[places].add(1, mode="drop")
    return of_all, Judgement(
        jnp.sum(relevant > 0),
        *ranking_scores(jnp.take_along_axis(hits, best, axis=1), relevant),
        *ranking_scores(hits_among(shortlist.popular), relevant),
    )

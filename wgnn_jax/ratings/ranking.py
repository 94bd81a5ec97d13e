"""Each user's best items among those that they have not chosen yet."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, check_choice, check_count, matmul, namespace
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.blocks import map_blocks
from wgnn_jax.ratings.factorisation import Factorisation
from wgnn_jax.ratings.lists import LAST, Lists, Tile, find_rows, fold_pairs, to_device
from wgnn_jax.ratings.model import Params, as_positions
from wgnn_jax.ratings.shortlist import Shortlist, shortlists, usual_length
from wgnn_jax.ratings.weighing import USERS_AT_ONCE

RANKINGS = ("choice", "rating")
_LISTED_AT_ONCE = 2**18  # Users times the length of their lists, which bounds the signals' memory.
_THREADS = min(8, os.cpu_count() or 1)
_WIDEST_BLOCK = 2**13
_ASKED_AT_ONCE = 32  # of one user's items


def recommend(
    params: Params, users: ArrayLike, top: int = 10, *, rank_by: str | None = None
) -> tuple[AnyArray, AnyArray]:
    """Find each user's best items among those not yet chosen. It is pure, and works under `jit`.

    Args:
        params: From `fit` or `add_users`.
        users: `[users]` positions. One that the fit never saw, or -1, is a typical user.
        top: How many items to find for each, a Python integer.
        rank_by: `"choice"`, for what a user is likely to choose and to like; or `"rating"`, for
            the predicted rating alone. None takes the first, if it was fitted.

    Returns:
        The items' positions, `[users, top]`, best first, and -1 once none is left; and their
        scores, which are then NaN. A score is an item's share of the chances of the user's
        likeliest items, or else its predicted rating.

    Raises:
        ValueError: If `top` is not a positive integer, or `rank_by` is unknown or was not fitted.

    Example:
        >>> import jax, wgnn_jax as wg
        >>> params = wg.ratings.fit(jax.random.key(0), [0, 0, 1, 2, 2, 3], [0, 1, 0, 0, 1, 2])
        >>> wg.ratings.recommend(params, [1], top=3)[0].tolist()
        [[1, 2, -1]]
    """
    top, items = check_count("top", top), len(params.candidates)
    rows = find_rows(as_positions("users", users), params.history.rows)
    kept = min(top, items)
    if _ranks_by_choice(params, rank_by):
        usual, on_device = usual_length(items), _on_device(params)

        def by_choice(part: AnyArray, used: AnyArray) -> tuple[AnyArray, AnyArray]:
            asked = np.zeros((len(part), 0), np.int32)
            found = _shortlists(on_device, part, asked, used, max(kept, usual))
            scores, xp = found.scores, namespace(found)
            # Items past the usual shortlist follow it, so that `top` never changes the first ones.
            tiers = xp.split(-xp.asarray(scores), [usual], axis=1)
            order = xp.hstack([xp.argsort(tiers[0], 1), usual + xp.argsort(tiers[1], 1)])[:, :kept]
            best, logs = (
                xp.take_along_axis(xp.asarray(x), order, 1) for x in (found.items, scores)
            )
            return best, xp.exp(logs)

        best, scores = _in_parts(by_choice, max(kept, usual), params, rows)
    else:
        given = to_device((params.factorisation, params.history, params.candidates))
        best, z = _in_parts(lambda *part: _by_rating(*given, *part, kept), kept, params, rows)
        scores = params.scale.restored(z)
    xp = namespace(best)
    best = xp.pad(best, ((0, 0), (0, top - kept)), constant_values=-1)
    return best, xp.where(best < 0, np.nan, xp.pad(scores, ((0, 0), (0, top - kept))))


def score_pairs(params: Params, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The score that `recommend` gives each pair by choice. None of the arrays may be traced."""
    _ranks_by_choice(params, "choice")
    rows, width = find_rows(users, params.history.rows), len(params.candidates)
    order = np.argsort(rows, kind="stable")
    # Each user's pairs are asked about in groups of one size.
    slots = (np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])) % _ASKED_AT_ONCE
    groups = np.cumsum(slots == 0) - 1
    asked = np.zeros((np.sum(slots == 0), _ASKED_AT_ONCE), np.int32)
    asked[groups, slots] = find_rows(items, width)[order]
    usual, on_device = usual_length(width), _on_device(params)

    def score(part: AnyArray, asked: AnyArray, used: AnyArray) -> tuple[AnyArray]:
        return (np.asarray(_shortlists(on_device, part, asked, used, usual).scores)[:, usual:],)

    scores = np.empty(len(rows))
    scores[order] = _in_parts(score, usual, params, rows[order][slots == 0], asked)[0][
        groups, slots
    ]
    return np.minimum(np.exp(scores), 1)


def check_has_ratings(has_ratings: bool) -> None:
    if not has_ratings:
        raise ValueError("Clicks have no ratings to rank by. Leave rank_by (--rank-by) out.")


def _ranks_by_choice(params: Params, rank_by: str | None) -> bool:
    check_choice("rank_by", rank_by, (*RANKINGS, None))
    if rank_by == "choice" and params.choices is None:
        raise ValueError(
            'This model ranks by rating alone. To rank by choice, fit the "auto" preset again.'
        )
    if rank_by == "rating" and params.choices is not None:
        check_has_ratings(params.factorisation.has_ratings)
    return params.choices is not None and rank_by != "rating"


def _on_device(params: Params) -> tuple:
    """What `shortlists` takes first, moved once for all its calls."""
    return to_device((params.choices, params.factorisation, params.history))


def _shortlists(
    on_device: tuple, users: AnyArray, asked: AnyArray, used: AnyArray, length: int
) -> Shortlist:
    return shortlists(*on_device, users, asked, used, np.int32(LAST), length)


def _in_parts(
    function: Callable[..., tuple], length: int, params: Params, *columns: AnyArray
) -> tuple:
    """`function(*parts of the columns, rows used)`, joined. All parts have one standard size."""
    count, xp = len(columns[0]), namespace(params, columns, jax.device_put(0))
    size = min(params.history.rows, USERS_AT_ONCE, 1 << (_LISTED_AT_ONCE // length).bit_length())
    parts = max(1, -(-count // size))
    used = np.clip(count - size * np.arange(parts), 0, size).astype(np.int32)
    padded = (xp.pad(x, [(0, parts * size - count)] + [(0, 0)] * (x.ndim - 1)) for x in columns)
    stacked = [x.reshape(parts, size, *x.shape[1:]) for x in padded]
    if xp is jnp:
        found = lax.map(lambda part: function(*part), (*stacked, used))
    else:
        results = _side_by_side(function, list(zip(*stacked, used, strict=True)))
        found = tuple(map(np.stack, zip(*results, strict=True)))
    return tuple(x.reshape(parts * size, -1)[:count] for x in found)


def _side_by_side(function: Callable[..., tuple], parts: list[tuple]) -> list[tuple]:
    """`function` of each part. Much of its work takes one core, so threads share the parts out."""
    wide = jax.dtypes.canonicalize_dtype(float) == np.float64

    def call(part: tuple) -> tuple:
        with jax.enable_x64(wide):  # A new thread would lose a setting made in this way.
            return function(*part)

    with ThreadPoolExecutor(_THREADS) as pool:  # The first part goes alone, and compiles.
        return [function(*parts[0]), *pool.map(call, parts[1:])]


@quick_jit("top")
def _by_rating(
    ratings: Factorisation, history: Lists, candidates: Array, users: Array, used: Array, top: int
) -> tuple[Array, Array]:
    """The items with the highest standardised ratings, and those."""

    def exclude(scores: Array, tile: Tile) -> Array:
        cells = tile.owners, history.others[tile.pairs]
        return scores.at[cells].add(jnp.where(tile.counted, -jnp.inf, 0).astype(scores.dtype))

    def of_block(rows: Array) -> tuple[Array, Array]:
        scores = matmul(ratings.users.factors[rows], ratings.items.factors.T)
        scores = jnp.where(candidates[None], scores, -jnp.inf)
        values, items = lax.top_k(fold_pairs(history, rows, LAST, exclude, scores), top)
        return jnp.where(values > -jnp.inf, items, -1), values

    # A product for fewer users would spend its time reading the items' factors.
    return map_blocks(of_block, users, used, min(len(candidates), _WIDEST_BLOCK))

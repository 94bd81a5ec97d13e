"""Each user's likeliest items, and the signals by which those are then put in order.

Only two cheap scores are computed for the whole catalogue. Everything else is for the shortlist.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import INSIDE, AnyArray, matmul
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.blocks import highest, map_blocks, pick
from wgnn_jax.ratings.choices import Choices
from wgnn_jax.ratings.evaluation import JUDGED_TOP
from wgnn_jax.ratings.factorisation import Factorisation
from wgnn_jax.ratings.lists import Lists, Tile, fold_pairs
from wgnn_jax.ratings.spectrum import DAMPING, RANK

# The spectral filter proposes only this many of the commonest items. A rarer one gets on a
# shortlist as a neighbour.
_FILTERED = 6144
_SCORES_A_USER = 2048  # Blocks are sized for this many, so that matrix products have enough rows.
# A longer shortlist gains little, and for a large catalogue it would take most of the time.
_LONG, _SHORT, _MOST_ITEMS_FOR_LONG = 96, 32, 2**16
# The most popular items that a user lacks are looked for among this many.
_POPULAR = 768
# The spectral filter's bands, each of which gets a weight of its own.
_BANDS = np.eye(5, dtype=np.float32)[np.searchsorted([1, 4, 16, 32], np.arange(RANK), "right")]
# A signal is in units of its size on the shortlist. A size under this is rounding error.
_NEGLIGIBLE = 1e-6

# Each signal, with the weight that it has until held-out pairs say otherwise.
SIGNALS = {
    "neighbours": 0.2,
    "log of neighbours": 0.5,
    "spectral filter": 0.5,
    **{f"band {band}": 0.0 for band in range(_BANDS.shape[1])},
    "EASE": 0.1,
    "log of EASE": 0.3,
    "EASE on the ratings": 0.0,
    "covered by EASE": 0.0,
    "popularity": 0.0,
    "popularity, for a short list": 0.5,
    "like the user's items": 0.2,
    "expected tastes": 0.0,
    "expected tastes, for a short list": 1.0,
    "predicted rating": 0.7,
    "typical rating": 0.0,
}


class Shortlist(NamedTuple):
    items: Array  # [users, length]: positions, and -1 once none is left
    signals: Array  # [users, length, signals]
    scores: Array  # [users, length]: the log of an item's share of the usual shortlist's chances
    popular: Array  # [users, JUDGED_TOP]: the commonest items that each user lacks


class _Near(NamedTuple):
    """The summed weights of the neighbours of each user's items; -inf for one that is ruled out."""

    common: Array  # [users, filtered]
    rare: Array  # [users, length]: the highest among the other items
    rare_places: Array  # [users, length]
    asked: Array  # [users, asked]


class _Profile(NamedTuple):
    """Sums over each user's list."""

    covered: Array  # [users, 1 or 2, covered]: the list as ones, and as ratings if it has any
    tastes: Array  # [users, rank + k]: of the items' damped factors, and then of their content
    length: Array  # [users]


def usual_length(items: int) -> int:
    return min(items, _LONG if items <= _MOST_ITEMS_FOR_LONG else _SHORT)


@quick_jit("length")
def shortlists(
    choices: Choices,
    ratings: Factorisation,
    history: Lists,
    users: Array,
    asked: Array,
    used: Array,
    stage: Array,
    length: int,
) -> Shortlist:
    """For the first `used` of these `users`: `length` items each, and then those `asked` about.

    `asked` is `[users, any]`. A score depends on neither it nor `length`.
    """
    # Popularity breaks ties, and so serves a user of whom nothing is known.
    base = jnp.where(choices.popularity < 0, -jnp.inf, 1e-7 * jnp.log(2 + choices.popularity))
    common, items = min(_FILTERED, len(base)), len(base)

    def of_block(rows: Array) -> Shortlist:
        own, wanted = users[rows], choices.places[asked[rows]]
        near = _near(choices, base, history, own, wanted, stage, length)
        profile = _profile(choices, history, own, stage, ratings.has_ratings)
        tastes = unit_rows(profile.tastes[:, :RANK])
        if choices.expected is not None:
            tastes += unit_rows(choices.expected[own]) / (1 + profile.length[:, None])

        # The two scores are brought to the same maximum, and added.
        filtered = matmul(tastes * choices.strengths[None], choices.factors[:common].T)
        nearness = jnp.hstack([near.common, near.rare])
        peaks = (jnp.maximum(x.max(axis=1, keepdims=True), 1e-4) for x in (nearness, filtered))
        totals = jnp.hstack([near.common + filtered * jnp.divide(*peaks), near.rare])
        totals, places = lax.top_k(totals, length)
        nearness = jnp.hstack([pick(nearness, places), near.asked])
        if common < items:
            rare = pick(near.rare_places, jnp.maximum(places - common, 0))
            places = jnp.where(places < common, places, rare)
        places = jnp.hstack([places, wanted])
        nearness = jnp.where(nearness > -jnp.inf, jnp.maximum(nearness - base[places], 0), 0)

        found = jnp.pad(totals > -jnp.inf, ((0, 0), (0, asked.shape[1])), constant_values=True)
        usual = found & (jnp.arange(places.shape[1]) < usual_length(items))[None]
        signals = _signals(choices, ratings, profile, own, places, usual, nearness)
        scores = matmul(signals, choices.weights)
        peak = jnp.max(scores, axis=1, keepdims=True, where=usual, initial=0)
        total = jnp.sum(jnp.exp(scores - peak), axis=1, keepdims=True, where=usual)
        scores -= peak + jnp.log(jnp.where(total > 0, total, 1))
        is_open = (near.common[:, :_POPULAR] > -jnp.inf).astype(base.dtype)
        is_open, popular = lax.top_k(is_open, min(JUDGED_TOP, items))
        return Shortlist(
            jnp.where(found, choices.order[places], -1),
            signals,
            jnp.where(found, scores, -jnp.inf),
            jnp.where(is_open > 0, choices.order[popular], -1),
        )

    return map_blocks(of_block, jnp.arange(len(users)), used, _SCORES_A_USER)


def _near(
    choices: Choices,
    base: Array,
    history: Lists,
    users: Array,
    asked: Array,
    stage: Array,
    length: int,
) -> _Near:
    """The one pass over the whole catalogue, in blocks that may be smaller than that of `users`."""
    items = len(base)

    def add(near: Array, tile: Tile) -> Array:
        places, first = choices.places[history.others[tile.pairs]], tile.owners * items
        others, weights = (jnp.asarray(x).at[places].get(**INSIDE) for x in choices.neighbours)
        near = near.at[first[:, None] + others].add(weights * tile.counted[:, None], **INSIDE)
        own = jnp.where(tile.counted, -jnp.inf, 0).astype(near.dtype)
        return near.at[first + places].add(own, **INSIDE)

    def of_block(rows: Array) -> _Near:
        near = fold_pairs(history, users[rows], stage, add, jnp.tile(base, len(rows)))
        near = near.reshape(-1, items)
        rare, places = near[:, :0], jnp.zeros((len(rows), 0), jnp.int32)
        if items > _FILTERED:
            rare, places = highest(near, min(length, items - _FILTERED), _FILTERED)
        return _Near(near[:, :_FILTERED], rare, places, pick(near, asked[rows]))

    return map_blocks(of_block, jnp.arange(len(users)), len(users), items)


def _profile(
    choices: Choices, history: Lists, users: Array, stage: Array, has_ratings: bool
) -> _Profile:
    dtype, channels = choices.factors.dtype, 1 + has_ratings

    def add(total: _Profile, tile: Tile) -> _Profile:
        owners, places = tile.owners, choices.places[history.others[tile.pairs]]
        counted = tile.counted.astype(dtype)
        marks = jnp.stack([counted, counted * history.values[tile.pairs]][:channels], axis=1)
        damping = jnp.maximum(choices.popularity[places, None], 1) ** (-2 * DAMPING)
        tastes = choices.factors[places] * damping
        if choices.content is not None:
            tastes = jnp.hstack([tastes, choices.content[places]])
        return _Profile(
            total.covered.at[owners, :, places].add(marks, mode="drop"),
            total.tastes.at[owners].add(tastes * counted[:, None], **INSIDE),
            total.length.at[owners].add(counted, **INSIDE),
        )

    width = RANK + (0 if choices.content is None else choices.content.shape[1])
    shapes = (channels, len(choices.ease)), (width,), ()
    empty = _Profile._make(jnp.zeros((len(users), *shape), dtype) for shape in shapes)
    return fold_pairs(history, users, stage, add, empty)


def _signals(
    choices: Choices,
    ratings: Factorisation,
    profile: _Profile,
    users: Array,
    places: Array,
    usual: Array,
    near: Array,
) -> Array:
    """`[users, length, signals]`, in the order of `SIGNALS`."""

    def size(x: Array) -> Array:
        squares = jnp.sum(usual * x * x, axis=1) / jnp.maximum(usual.sum(axis=1), 1)
        return jnp.sqrt(squares)[:, None] + _NEGLIGIBLE

    def along(table: AnyArray, rows: AnyArray) -> Array:
        return jnp.sum(table * rows[:, None], axis=2)

    near, nothing, factors = near / size(near), jnp.zeros_like(near), choices.factors[places]
    terms = factors * (profile.tastes[:, :RANK] * choices.strengths[None])[:, None]
    bands = matmul(terms, _BANDS.astype(terms.dtype))
    bands /= size(bands.sum(axis=2))[..., None]
    covered = (places < len(choices.ease)).astype(near.dtype)
    ease = jnp.take_along_axis(matmul(profile.covered, choices.ease), places[:, None], 2, "clip")
    ease *= covered[:, None]
    ease, on_ratings, *_ = *jnp.unstack(ease / size(ease[:, 0])[..., None], axis=1), nothing
    popularity = jnp.log1p(jnp.maximum(choices.popularity[places], 0))
    alike = expected = nothing
    if choices.content is not None:
        alike = along(choices.content[places], unit_rows(profile.tastes[:, RANK:]))
    if choices.expected is not None:
        expected = along(factors, choices.expected[users] * choices.strengths[None])
        expected = jnp.arcsinh(2 * expected / size(expected))
    # These say most about a user with few items, and all there is to say about one with none.
    length = profile.length[:, None]
    has_items, shortness = length > 0, 1 / (1 + length)
    rated = ratings.items.factors[choices.order[places]]
    signals = [
        near,
        jnp.log(0.2 + near),
        jnp.arcsinh(2 * bands.sum(axis=2)),
        *jnp.unstack(bands, axis=2),
        ease,
        jnp.arcsinh(2 * ease),
        on_ratings,
        covered * has_items,
        popularity * has_items,
        popularity * shortness,
        alike,
        expected * has_items,
        expected * shortness,
        along(rated, ratings.users.factors[users]),
        along(rated, ratings.users.factors[-1:]),
    ]
    return jnp.stack(signals, axis=2)

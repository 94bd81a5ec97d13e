"""Taking in more users, or more pairs of known ones, while the items stay as they were fitted."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, check_count, is_traced, matmul, namespace, nonzero
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.ratings.chunks import Chunks
from wgnn_jax.ratings.factorisation import Factorisation, Rows
from wgnn_jax.ratings.lists import FIRST, LAST, Lists, by_user_and_item, padded_rows
from wgnn_jax.ratings.model import Params, as_pairs, as_ratings

_DIRECTIONS = 14  # in which a user's factors may move. A row of a Gram matrix is then 16 wide.


def add_users(
    params: Params,
    users: ArrayLike,
    items: ArrayLike,
    ratings: ArrayLike | None = None,
    *,
    num_users: int | None = None,
) -> Params:
    """Take in new users from their few pairs, with no refit. It is pure, and works under `jit`.

    Each user's factors move to their posterior mean, from a typical user's or from their own.

    Args:
        params: From `fit` or `add_users`.
        users, items: `[pairs]` positions, of pairs that `params` lacks, each once. A user may be
            new or known. An item that the fit never saw, or -1, is a typical one.
        ratings: `[pairs]` numbers like those fitted, or None for clicks.
        num_users: A Python integer above every position in `users`. Needed if they are traced.

    Returns:
        Parameters that know these pairs too. Other users' results don't change.

    Raises:
        ValueError: If the shapes disagree.
        TypeError: If `num_users` is needed and is not given.

    Example:
        >>> import jax, wgnn_jax as wg
        >>> params = wg.ratings.fit(jax.random.key(0), [0, 0, 1, 2, 2, 3], [0, 1, 0, 0, 1, 2])
        >>> wg.ratings.recommend(wg.ratings.add_users(params, [4], [1]), [4], top=1)[0].tolist()
        [[0]]
    """
    users, items = as_pairs(users, items)
    values = as_ratings(ratings, len(users))
    if num_users is None and is_traced(users):
        raise TypeError("Under jit, pass num_users, and make it static.")
    count = check_count("num_users", users.max() + 1 if num_users is None else num_users)
    xp, fitted = namespace(params, users, items, values), params.factorisation
    rows = max(params.history.rows, padded_rows(count))

    def grown(table: AnyArray) -> AnyArray:
        return xp.pad(table, [(0, rows - len(table))] + [(0, 0)] * (table.ndim - 1), "edge")

    order = by_user_and_item(users, items := fitted.items.find(items))
    z = params.scale.standardised(values) * (ratings is not None)
    users, items, z = (xp.asarray(x)[order] for x in (users.astype(np.int32), items, z))
    counts = xp.pad(params.history.counts(LAST), (0, rows - params.history.rows))
    fitted = fitted._replace(users=Rows._make(map(grown, fitted.users)))

    # Only the users who have a new pair are solved for. The others' places hold the last row.
    is_first = xp.diff(users, prepend=-1) > 0
    room = padded_rows(len(users) if xp is jnp else int(is_first.sum()))
    movers = xp.pad(xp.where(is_first, users, rows - 1), (0, room), constant_values=rows - 1)
    errors = (z - fitted.predict(users, items)).astype(z.dtype)
    owners, stages = xp.cumsum(is_first) - 1, np.full(len(z), FIRST)
    chunks = Chunks.of(Lists.of(owners, room, items, errors, stages))
    moved = _moved(fitted, counts, params.candidates, xp.sort(movers)[:room], chunks)

    choices = params.choices
    if choices is not None and choices.expected is not None:
        choices = choices._replace(expected=grown(choices.expected))
    return params._replace(
        factorisation=fitted._replace(users=Rows._make(map(namespace(moved).asarray, moved))),
        history=_merged(params.history, rows, users, items, z),
        choices=choices,
    )


def _merged(history: Lists, rows: int, users: AnyArray, items: AnyArray, z: AnyArray) -> Lists:
    xp = namespace(history, users, items, z)
    # Padding can be dropped only where it can be counted. Otherwise it is sorted to the end.
    kept = np.arange(len(history.others) if xp is jnp else int(history.starts[-1]))
    owners = xp.searchsorted(history.starts, kept, "right") - 1
    old = xp.where(owners < history.rows, owners, rows), *(x[: len(kept)] for x in history[1:])
    new = users, items, z, np.full(len(z), FIRST)
    owners, *columns = (xp.concatenate(parts) for parts in zip(old, new, strict=True))
    order = by_user_and_item(owners, columns[0])
    return Lists.of(owners[order], rows, *(x[order] for x in columns))


@quick_jit()
def _moved(
    fitted: Factorisation, counts: Array, candidates: Array, movers: Array, errors: Chunks
) -> Rows:
    """The users' rows, after a Bayesian regression of each mover's `errors` on the items."""
    users, items = fitted
    shares = ((counts > 0) / jnp.sum(counts > 0)).astype(users.noise.dtype)
    directions, powers = _directions(users.factors, shares, items.factors, candidates)
    # A stranger may be any user. The factors' spread misses what the fit itself was unsure of.
    unsure = powers.sum() + jnp.sum(shares * users.uncertainty)
    unsure = jnp.where(counts[movers] > 0, users.uncertainty[movers], unsure)
    variance = (unsure / nonzero(powers.sum()))[:, None, None]

    table = jnp.pad(matmul(items.factors, directions), ((0, 0), (1, 1)))
    table = table.at[:, 0].set(1)
    noise = users.noise[-1] * items.noise + items.uncertainty
    grams = errors.grams(len(movers), table, 1 / noise, LAST)[:, 1:-1]
    identity = jnp.eye(len(powers), dtype=noise.dtype)[None]
    covariance = variance * jnp.linalg.inv(identity + variance * grams[:, :, 1:-1])
    steps = matmul(jnp.sum(covariance * grams[:, None, :, -1], axis=2), directions.T)
    left = matmul(jnp.diagonal(covariance, axis1=1, axis2=2), powers)
    places = jnp.where(movers < len(counts) - 1, movers, len(counts))
    return users._replace(
        factors=jnp.asarray(users.factors).at[places].add(steps, mode="drop"),
        uncertainty=jnp.asarray(users.uncertainty).at[places].set(left, mode="drop"),
    )


def _directions(
    users: AnyArray, shares: Array, items: AnyArray, candidates: Array
) -> tuple[Array, Array]:
    """The ways in which users differ that change ratings most, each one standard deviation long;
    and the variance that each adds to a rating.
    """
    centred = users - matmul(shares, users)[None]
    variances, axes = jnp.linalg.eigh(matmul(centred.T, shares[:, None] * centred))
    root = axes * jnp.sqrt(jnp.maximum(variances, 0))[None]
    effects = matmul(items * candidates[:, None], root)
    powers, mixes = jnp.linalg.eigh(matmul(effects.T, effects) / candidates.sum())
    return matmul(root, mixes[:, -_DIRECTIONS:]), jnp.maximum(powers[-_DIRECTIONS:], 0)

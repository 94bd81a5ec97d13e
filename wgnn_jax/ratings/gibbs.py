"""Bayesian matrix factorisation with side information, by approximate Gibbs sampling.

A rating is a user's bias, plus an item's, plus the product of their factors, plus noise whose level
is the user's times the item's. The prior mean of each bias and factor is a regression on features
and on the neighbours' own. Every variance is estimated along the way, so none is tuned.
"""

from functools import reduce
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import matmul
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.ratings.chunks import Chunks

SWEEPS = 10  # In a window: few enough that the factors hardly rotate, so they can be averaged.
# A user's noise, then an item's, is pulled toward its side's as if by this many more ratings.
_NOISE_PRIOR = (30.0, 300.0)
# Keeps a group of coefficients that is near zero from being held there for good.
_LEAST_ENERGY = 0.07
_FIRST_SPREAD = 0.17  # Small beside the ratings, yet enough to tell the factors apart.


class Prior(NamedTuple):
    """What the prior means of the users, or of the items, are regressed on."""

    features: Array  # [rows, f]: columns that are orthogonal over the rated rows
    groups: Array  # [f, groups]: one-hot; a group's coefficients share a variance
    neighbours: SparseMatrix | None  # weighted means that leave the row itself out


class Side(NamedTuple):
    """The users, or the items. Stage 0 lacks the held-out ratings, and stage 1 has them all."""

    ratings: Chunks
    counts: Array  # [2, rows]: of each row's ratings, at each stage
    prior: Prior


class State(NamedTuple):
    latent: Array  # [1 + rank, rows]: the bias, then the factors
    noise: Array  # [rows]: precisions
    precision: Array  # [1 + rank]: of the latent values about their prior means
    coefficients: Array  # [1 + rank, f]
    pull: Array  # [1 + rank]: the coefficient of the neighbours' mean


class Summary(NamedTuple):
    """One side's averages over a window of sweeps."""

    latent: Array  # [1 + rank, rows]
    uncertainty: Array  # [rows]: the variance that a row's own uncertainty adds to a rating
    noise: Array  # [rows]


Window: TypeAlias = tuple[Summary, Summary]


def initial_state(side: Side, rank: int, key: Array) -> State:
    (rows, width), size, dtype = side.prior.features.shape, 1 + rank, side.prior.features.dtype
    return State(
        latent=jax.random.uniform(key, (size, rows), dtype, -_FIRST_SPREAD, _FIRST_SPREAD),
        noise=jnp.ones(rows, dtype),
        precision=jnp.full(size, 10, dtype),
        coefficients=jnp.zeros((size, width), dtype),
        pull=jnp.zeros(size, dtype),
    )


def run_window(
    sides: tuple[Side, Side], states: tuple[State, State], stage: Array, key: Array
) -> tuple[tuple[State, State], Window]:
    """`SWEEPS` sweeps over users and items, on the ratings that count at this `stage`."""

    def sweep(loop: tuple, keys: Array) -> tuple[tuple, None]:
        (users, items), totals = loop
        users, of_users = _update(sides[0], users, items, stage, _NOISE_PRIOR[0], keys[0])
        items, of_items = _update(sides[1], items, users, stage, _NOISE_PRIOR[1], keys[1])
        # Only the product of the two noise levels matters: the users' carries its scale.
        level = jnp.mean(items.noise)
        users = users._replace(noise=users.noise * level)
        items = items._replace(noise=items.noise / level)
        totals = jax.tree.map(lambda t, x: t + x / SWEEPS, totals, (of_users, of_items))
        return ((users, items), totals), None

    for_users, for_items = (Summary(0 * s.latent, 0 * s.noise, 0 * s.noise) for s in states)
    return lax.scan(sweep, (states, (for_users, for_items)), jax.random.split(key, (SWEEPS, 2)))[0]


def _update(
    side: Side, state: State, other: State, stage: Array, noise_prior: float, key: Array
) -> tuple[State, Summary]:
    """Draw one side's latent values a coordinate at a time, given the `other` side's."""
    (size, rows), counts = state.latent.shape, side.counts[stage]
    draws = jax.random.normal(key, (size, rows + side.prior.features.shape[1]), state.latent.dtype)
    rated = (side.counts[1] > 0).astype(draws.dtype)
    table = jnp.concatenate([jnp.ones_like(other.latent[:1]), other.latent[1:], -other.latent[:1]])
    grams = side.ratings.grams(rows, table.T, other.noise, stage)
    evidence = state.noise * jnp.diagonal(grams, axis1=1, axis2=2).T[:-1]
    variance = 1 / (evidence + state.precision[:, None])
    # A last row of -1 takes the rating.
    latent = jnp.concatenate([state.latent, -jnp.ones_like(state.latent[:1])])
    slopes = _times(grams, latent)
    prior, coefficients, pull = _regress(
        side, state, grams, evidence, state.noise * slopes.T[:-1], draws[:, rows:]
    )

    def coordinate(j: Array, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        latent, means, slopes = loop
        slope = state.noise * slopes[:, j] + state.precision[j] * (latent[j] - prior[j])
        mean = latent[j] - variance[j] * slope
        drawn = mean + rated * jnp.sqrt(variance[j]) * draws[j, :rows]
        slopes += grams[:, j] * (drawn - latent[j])[:, None]
        return latent.at[j].set(drawn), means.at[j].set(mean), slopes

    latent, means, slopes = lax.fori_loop(0, size, coordinate, (latent, state.latent, slopes))
    squares = jnp.maximum(jnp.sum(slopes.T * latent, axis=0), 0)
    typical = (squares.sum() + 1) / (counts.sum() + 1) + 1e-3
    noise = (counts + noise_prior) / (squares + noise_prior * typical)
    latent = latent[:-1]
    precision = (rated.sum() + 20) / (jnp.sum((latent - prior) ** 2 * rated, axis=1) + 1)
    uncertainty = matmul(jnp.mean(table[:-1] ** 2, axis=1), variance)
    return State(latent, noise, precision, coefficients, pull), Summary(means, uncertainty, noise)


def _times(grams: Array, z: Array) -> Array:
    """`[rows, k]`: each row's Gram matrix times its column of `z`, which may be shorter than k."""
    return reduce(jnp.add, (grams[:, j] * column[:, None] for j, column in enumerate(z)))


def _regress(
    side: Side, state: State, grams: Array, evidence: Array, slopes: Array, draws: Array
) -> tuple[Array, Array, Array]:
    """The prior means, after one noisy step on their coefficients and on the neighbours' pull.

    Each row's own value is integrated out. Regressing on its sample would crawl, as the sample of
    a row with few ratings mostly repeats its prior.
    """
    (x, groups, neighbours), beta, pull = side.prior, state.coefficients, state.pull
    prior = matmul(beta, x.T)
    near = 0 * prior if neighbours is None else (neighbours @ (state.latent - prior).T).T
    prior += pull[:, None] * near
    share = state.precision[:, None] / (evidence + state.precision[:, None])
    weight, residual = share * evidence, share * (evidence * (state.latent - prior) - slopes)

    energy = matmul(beta**2, groups) + _LEAST_ENERGY
    shrinkage = matmul((groups.sum(axis=0) + 1) / energy, groups.T)
    curvature = matmul(weight, x * x) + shrinkage
    gradient = matmul(residual, x) - shrinkage * beta + jnp.sqrt(curvature) * draws
    step = gradient / curvature
    moved = matmul(step, x.T)
    along = jnp.sum(weight * moved**2, axis=1) + jnp.sum(shrinkage * step**2, axis=1)
    length = (jnp.sum(gradient * step, axis=1) / along)[:, None]
    # All factors step at once, so where they explain the same error they would overshoot.
    shift = share * length * moved
    together = jnp.sum(state.noise * _times(grams, shift).T[:-1] * shift)
    length *= 0.7 / jnp.maximum(together / (jnp.sum(evidence * shift**2) + 1e-12), 1)

    residual -= weight * length * moved
    change = jnp.sum(residual * near, axis=1) / (jnp.sum(weight * near**2, axis=1) + 10)
    following = jnp.clip(pull + change / 2, 0, 0.9)
    prior += length * moved + (following - pull)[:, None] * near
    return prior, beta + length * step, following

"""Guesses from linked rows: those just before and after in time, or those with the same id.

The differences between linked rows get a Gaussian of their own. The holes are then set so that all
those differences are as likely as they can be, with a pull towards the guesses from each row alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import AnyArray
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.tables.gaussian import AnyGaussian, fit_gaussian, minimise
from wgnn_jax.tables.warps import Layout

# A step of the solver carries a value one row further into a run of holes.
_STEPS = 80


class Near(NamedTuple):
    """For each row, the two sets of fitted rows that it is linked to."""

    sets: AnyArray  # [rows, 2]
    weights: AnyArray  # [rows, 2]; zero where there is no link


class Links(NamedTuple):
    """Among the fitted rows. In time each row is a set, and by id each id's rows are one."""

    member: AnyArray  # [rows]: each row's set, which is less than the number of rows
    near: Near
    previous: AnyArray  # [rows]: a row that is linked to this one, or -1
    keys: AnyArray  # [width]: True for the columns that made the links, and so can't gain by them


class Smoothed(NamedTuple):
    means: Array  # [sets, width]: each set's mean warped row, with its holes filled
    differences: AnyGaussian
    pull: Array  # [width]: the weight of a guess from the row alone
    keys: AnyArray


@quick_jit()
def smooth(seed: Array, links: Links, warped: Array, filled: Array, variance: Array) -> Smoothed:
    """`filled` is `warped` with guesses from each row alone, whose errors have this `variance`."""
    total = links.near.weights.sum(axis=1, keepdims=True)
    steps = (warped - warped[links.previous]) * jnp.sqrt(links.near.weights[:, :1])
    # Each difference counts in both directions, which gives them a mean of zero.
    signs = 1 - 2 * (jnp.arange(len(warped)) % 2)
    steps = jnp.where(links.previous[:, None] >= 0, steps * signs[:, None], jnp.nan)
    differences = fit_gaussian(jax.random.key(seed), steps)
    # If the errors of those guesses were an AR(1) series, this would be 1 less its correlation.
    decay = jnp.clip(1 / (2 * variance * differences.precision_diagonal()), 0.01, 1)
    pull = decay / (2 - decay) / variance
    sizes = jnp.maximum(jnp.bincount(links.member, length=len(warped)), 1)[:, None]

    def means(x: Array) -> Array:
        return jax.ops.segment_sum(x, links.member, len(x)) / sizes

    def times(x: Array) -> Array:
        pushed = differences.times_precision(total * x - _weighted(means(x), links.near))
        return pushed + pull[None] * x

    scale = jnp.isnan(warped) / (total * differences.precision_diagonal()[None] + pull[None])
    solved = minimise(times, pull[None] * filled, filled, scale, _STEPS, by_row=False)
    return Smoothed(means(solved), differences, pull, links.keys)


@quick_jit()
def linked_guess(model: Smoothed, layout: Layout, rows: tuple[Near, Array, Array]) -> Array:
    """`[rows, 1, width]`, from the rows' links, standard cells and warped first fill."""
    near, x, filled = rows
    total, differences = near.weights.sum(axis=1, keepdims=True), model.differences

    def times(x: Array) -> Array:
        return total * differences.times_precision(x) + model.pull[None] * x

    pull = differences.times_precision(_weighted(model.means, near)) + model.pull[None] * filled
    scale = jnp.isnan(x) / (total * differences.precision_diagonal()[None] + model.pull[None])
    solved = minimise(times, pull, filled, scale, differences.solver_steps)
    return layout.unwarped(jnp.where(model.keys[None], filled, solved))[:, None]


def _weighted(means: Array, near: Near) -> Array:
    return jnp.sum(means[near.sets] * near.weights[:, :, None], axis=1)

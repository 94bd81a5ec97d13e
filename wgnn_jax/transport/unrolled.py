"""A fixed number of plain steps, which JAX differentiates as they are.

The steps run in stretches of about √steps. A gradient stores log v at the start of each. Going
backwards it runs a stretch again, and stores only that stretch's kernel products.

A stretch first tries steps on v itself, which need fewer exponentials and check nothing until the
end. If a value left the kernel's range, it and all later stretches take steps on log v instead.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from wgnn_jax.arrays import INSIDE, any_in_batch
from wgnn_jax.graph.shards import AXIS
from wgnn_jax.graph.tiling import AnyLayout
from wgnn_jax.memory import device_memory
from wgnn_jax.transport import elementary
from wgnn_jax.transport.iteration import Iterate, Outcome, Problem, Problems
from wgnn_jax.transport.kernel import PRODUCT
from wgnn_jax.transport.tangents import directional, no_tangent

# Entering and leaving a stretch costs about one step.
_SHORT_STRETCH = 10
# If the stretches' starts would pass this share of the device's memory, a gradient keeps them for
# one tile at a time, at the price of running its steps a third time.
_CHECKPOINT_SHARE = 1 / 32

# The differentiable arguments of `_stretch`.
_Arguments = tuple[Problem, Array | None, Array, Array]


def unroll(problems: Problems, layouts: AnyLayout, steps: int) -> Outcome:
    """Exactly `steps` steps on each tile. The results have a first axis over the tiles."""

    def solve_tile(layout: AnyLayout) -> Outcome:
        return _unroll_tile(*problems.gather(layout), steps)

    # A mesh counts all its members and so chooses as one device would, with a share of its memory.
    rows = problems.rows
    members = layouts.positions.size if rows is None else len(rows) * lax.axis_size(AXIS)
    state = members * problems.log_d.size * problems.log_d.dtype.itemsize
    if _stretches(steps)[0] * state > _CHECKPOINT_SHARE * device_memory():
        return lax.map(jax.checkpoint(solve_tile, prevent_cse=False), layouts)
    return lax.map(solve_tile, layouts)


def _unroll_tile(problem: Problem, start: Array, steps: int) -> Outcome:
    stretches, length = _stretches(steps - 1)
    # The last stretch may have steps to spare, which don't count.
    counted = np.arange(stretches * length).reshape(stretches, length) < steps - 1

    def stretch(
        carry: tuple[Array, Array], counted: Array | None
    ) -> tuple[tuple[Array, Array], None]:
        return _stretch(length, problem, counted, *carry), None

    log_v = start
    if stretches:
        carry = start, jnp.bool_(not problem.debiased)
        log_v = lax.scan(
            stretch, carry, None if counted.all() else jnp.asarray(counted), stretches
        )[0][0]
    last = jax.checkpoint(Problem.step, prevent_cse=False)(problem, log_v)
    fixed, move, log_b = lax.stop_gradient((problem, last.log_v - log_v, last.log_b))
    iterations = jnp.where(problem.solvable, jnp.int32(steps), 0)
    return Outcome(Iterate(log_v, last.log_b), fixed.residual(move, log_b), iterations)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stretch(
    length: int, problem: Problem, counted: Array | None, log_v: Array, in_range: Array
) -> tuple[Array, Array]:
    """log v after the `counted` ones of `length` steps, and whether steps on v were enough.

    `in_range` says whether they were enough for the stretches so far.
    """
    general = partial(_general_steps, length, problem, counted, log_v)
    if problem.debiased:
        return general(), in_range
    tried = lax.cond(in_range, lambda: _steps_on_v(length, problem, counted, log_v), lambda: log_v)
    enough = in_range & ~problem.tile.anywhere(any_in_batch(jnp.isnan(tried.sum())))
    return lax.cond(enough, lambda: tried, general), enough


@partial(_stretch.defjvp, symbolic_zeros=True)
def _stretch_jvp(
    length: int, primals: _Arguments, tangents: _Arguments
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    following, enough = _stretch(length, *primals)

    def branch(steps: Callable[..., Array]) -> Callable[[], Array]:
        """The inner checkpoint spares each branch from making room for what the other stores."""
        tangent = partial(directional, partial(steps, length), primals[:3], tangents[:3])
        return jax.checkpoint(tangent, prevent_cse=False)

    @partial(jax.checkpoint, prevent_cse=False)
    def tangent() -> Array:
        if primals[0].debiased:
            return branch(_general_steps)()
        return lax.cond(enough, branch(_steps_on_v), branch(_general_steps))

    dot = tangent()
    return (following, enough), (dot, no_tangent(enough))


def _general_steps(length: int, problem: Problem, counted: Array | None, log_v: Array) -> Array:
    return _repeat(lambda log_v: problem.step(log_v).log_v, log_v, length, counted)


def _steps_on_v(length: int, problem: Problem, counted: Array | None, log_v: Array) -> Array:
    """A value out of range turns into NaN, which lasts to the end.

    No later v needs a check: b is at most 1, so v = b / t is below the limit if t is in range.
    """
    kernel, tile = problem.kernel, problem.tile

    def step(v: Array) -> Array:
        t = kernel.plain_push(v, problem.p)
        log_t = elementary.log(t) + jnp.where(kernel.in_range(t), 0, jnp.nan)
        log_b = checkpoint_name(problem.mean(log_t) + problem.log_d, PRODUCT)
        # Vacant slots, whose histograms are uniform, aim at a uniform one and so stay in range.
        log_b = jnp.pad(log_b, ((0, 1), (0, 0)), constant_values=-math.log(v.shape[1]))
        # XLA would repeat an exponential for each member, but it never repeats a division. The
        # small term keeps it from turning this one back into an exponential.
        b = elementary.divide(jnp.ones_like(log_b), jnp.exp(-log_b) + jnp.finfo(v.dtype).tiny)
        return elementary.vectorized(elementary.divide(b.at[tile.segment_ids].get(**INSIDE), t))

    v = elementary.exp(log_v) + jnp.where(log_v < kernel.log_limit, 0, jnp.nan)
    v = _repeat(step, v, length, counted)
    return elementary.log(v) + jnp.where(v > 256 * jnp.finfo(v.dtype).tiny, 0, jnp.nan)


def _repeat(step: Callable[[Array], Array], x: Array, length: int, counted: Array | None) -> Array:
    def body(x: Array, counts: Array | None) -> tuple[Array, None]:
        return step(x) if counts is None else jnp.where(counts, step(x), x), None

    policy = jax.checkpoint_policies.save_only_these_names(PRODUCT)
    return lax.scan(jax.checkpoint(body, prevent_cse=False, policy=policy), x, counted, length)[0]


def _stretches(steps: int) -> tuple[int, int]:
    """How many stretches cover `steps`, and their length.

    Among the lengths near √steps that are not short, it takes the one with the fewest spare steps.
    """
    root = max(math.isqrt(steps), min(steps, _SHORT_STRETCH))
    lengths = range(max(1, root // 2), 2 * root + 2)
    length = min(lengths, key=lambda length: (-steps % length, abs(length - root)))
    return -(-steps // length), length

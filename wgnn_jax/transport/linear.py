"""The linear system behind a converged barycenter's derivatives, and its transpose.

Let J be the Jacobian of a step with respect to log v. The system is x = J x.log_v + `right`, where
x and the right-hand side `right` each have a part for log v and one for log b.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import nonzero, row_sums
from wgnn_jax.transport import elementary
from wgnn_jax.transport.elementary import vectorized
from wgnn_jax.transport.iteration import Iterate, Outcome, Problem
from wgnn_jax.transport.momentum import Aux, FixedPoint, Metric, fixed_point

# A solve's relative residual is brought to the barycenter's tolerance, and at least to this.
_LOOSEST = 1e-5
# It may take this many steps, and twice as many more as the barycenter took.
_STEPS = 200
# A cap on log(marginal / b). Only bins with negligible mass pass it.
_LARGEST_LOG_RATIO = 10.0
# Keeps the inverse metric of the transposed system finite at bins with no mass.
_LEAST_MASS = 1e-9

# A solver for `lax.custom_linear_solve`: from the system and a right-hand side to the solution.
Solve = Callable[[object, Iterate], Iterate]


def solve_linear(problem: Problem, outcome: Outcome, tolerance: Array, right: Iterate) -> Iterate:
    """x, as a linear function of `right` that JAX can transpose and differentiate."""
    jacobian = jax.linearize(problem.step, outcome.iterate.log_v)[1]

    def system(x: Iterate) -> Iterate:
        return jax.tree.map(jnp.subtract, x, jacobian(x.log_v))

    relative = jnp.clip(tolerance, 10 * jnp.finfo(tolerance.dtype).eps, _LOOSEST)
    limits = _Limits(relative, _STEPS + 2 * outcome.iterations)
    if problem.debiased:
        solvers = _by_momentum(problem, outcome.iterate, jacobian, limits)
    else:
        solvers = _by_conjugate_gradients(problem, outcome.iterate, limits)
    return lax.custom_linear_solve(system, right, *solvers)


class _Limits(NamedTuple):
    relative: Array  # the residual to reach, as a share of the right-hand side
    steps: Array  # [segments]


def _by_conjugate_gradients(problem: Problem, at: Iterate, limits: _Limits) -> tuple[Solve, Solve]:
    """For the plain barycenter, whose system is symmetric and positive.

    A change x of a member's log v changes its plan's marginal by b H x, where H is symmetric under
    the weights b, positive, and zero on constants. With Π for the weighted mean over a segment's
    members, the system is (1 - Π) H x = (1 - Π) right and Π x = Π right. That is symmetric under
    the weights w_e b, so its transpose is the same system, for cotangents divided by those weights.
    """
    tile, b = problem.tile, jax.nn.softmax(at.log_b)
    log_t, push = jax.linearize(lambda log_v: problem.kernel.push(log_v, problem.p), at.log_v)
    # The marginal over b. It is 1 at convergence, and keeps H symmetric short of it.
    ratio = elementary.exp(
        jnp.minimum(at.log_v + log_t - tile.broadcast(at.log_b), _LARGEST_LOG_RATIO)
    )

    def solve(right: Array) -> tuple[Array, Array]:
        return _conjugate_gradients(problem, b, lambda x: ratio * (x + push(x)), right, limits)

    def forwards(_: object, right: Iterate) -> Iterate:
        x, mean_hx = solve(right.log_v)
        return Iterate(x, right.log_b + mean_hx - problem.mean(right.log_v))

    def backwards(_: object, right: Iterate) -> Iterate:
        weights = problem.member_shares[:, None] * tile.broadcast(b)
        # On a mesh, each device's copy of a hub's log b has a part of the cotangent.
        own, shared = (
            _per_unit(right.log_v, weights),
            _per_unit(tile.across_devices(right.log_b), b),
        )
        x, mean_hx = solve(own - tile.broadcast(shared + problem.mean(own)))
        return Iterate(weights * (x + tile.broadcast(problem.mean(own) - mean_hx)), right.log_b)

    return forwards, backwards


def _per_unit(x: Array, weights: Array) -> Array:
    """`x / weights`, with zeros where a weight is too small to divide by."""
    present = weights > 2.0**16 * jnp.finfo(x.dtype).tiny
    return jnp.where(present, x / jnp.where(present, weights, 1), 0)


class _Descent(NamedTuple):
    x: Array
    mean_hx: Array
    residual: Array
    direction: Array
    done: Array
    squared: Array  # [segments]: the residual's squared length
    running: Array  # [segments]


def _conjugate_gradients(
    problem: Problem, b: Array, apply_h: Callable[[Array], Array], right: Array, limits: _Limits
) -> tuple[Array, Array]:
    """The x with (1 - Π) H x = (1 - Π) right and Π x = Π right; and Π H x for each segment.

    This is not `jax.scipy.sparse.linalg.cg` or Lineax's solver, because those stop on one residual
    for the whole system. Here each segment needs its own residual and step lengths, so that its
    gradient does not depend on the others in its tile.
    """
    tile = problem.tile

    def inner(first: Array, second: Array) -> Array:
        return row_sums(b * problem.mean(vectorized(first * second)))

    def by_member(values: Array) -> Array:
        return tile.broadcast(values)[:, None]

    def descend(state: _Descent) -> _Descent:
        # The first step goes to x = right. That settles Π x, and later directions leave it alone.
        first = state.done == 0
        # The small term keeps the system regular where H is zero, or is lost in rounding.
        change = apply_h(state.direction) + jnp.finfo(b.dtype).eps * state.direction
        mean_change, curvature = problem.mean(change), inner(state.direction, change)
        running = state.running & (curvature > 0)
        length = jnp.where(first, 1, jnp.where(running, state.squared, 0) / nonzero(curvature))
        residual = state.residual - by_member(length) * vectorized(
            change - tile.broadcast(mean_change)
        )
        squared = inner(residual, residual)
        running = (first | running) & (squared > goal) & (state.done < limits.steps)
        keep = jnp.where(running & ~first, squared, 0) / nonzero(state.squared)
        return _Descent(
            state.x + vectorized(by_member(length) * state.direction),
            state.mean_hx + length[:, None] * mean_change,
            residual,
            residual + vectorized(by_member(keep) * state.direction),
            state.done + 1,
            squared,
            running,
        )

    # The system is linear, so it is solved at a size of 1, far from both ends of the type's range.
    right = jnp.where(tile.occupied[:, None], problem.centred(right, b), 0)
    size = nonzero(row_sums(b * problem.mean(jnp.abs(right))))
    right /= by_member(size)
    squared = inner(right, right)
    goal = limits.relative**2 * squared
    x, mean_hx, running = jnp.zeros_like(right), jnp.zeros_like(b), jnp.ones(len(b), bool)
    residual = right - tile.broadcast(problem.mean(right))
    start = _Descent(x, mean_hx, residual, right, jnp.int32(0), squared, running)
    end = lax.while_loop(lambda state: state.running.any(), descend, start)
    x = jnp.where(tile.occupied[:, None], problem.centred(end.x, b) * by_member(size), 0)
    return x, end.mean_hx * size[:, None]


def _by_momentum(
    problem: Problem, at: Iterate, jacobian: Callable[[Array], Iterate], limits: _Limits
) -> tuple[Solve, Solve]:
    """For the debiased barycenter, a saddle point: iterate as the barycenter itself did."""
    tile, b = problem.tile, jax.nn.softmax(at.log_b)

    def solve(
        step: Callable[[Array], tuple[Array, Aux]], metric: Metric, unit: Array | int
    ) -> FixedPoint[Aux]:
        return fixed_point(
            step,
            jnp.zeros_like(at.log_v),
            tile,
            metric=lambda _: metric,
            residual=lambda move, _: row_sums(unit * tile.sum(jnp.abs(move))),
            target=lambda first: limits.relative * first,
            max_steps=limits.steps,
            nesterov=True,
        )

    def forwards(_: object, right: Iterate) -> Iterate:
        def step(x: Array) -> tuple[Array, Array]:
            following = jax.tree.map(jnp.add, jacobian(x), right)
            return problem.centred(following.log_v, b), following.log_b

        found = solve(step, (problem.member_metric, b), b)
        return Iterate(found.x, found.aux)

    def backwards(_: object, right: Iterate) -> Iterate:
        transposed = jax.linear_transpose(jacobian, at.log_v)

        def step(x: Array) -> tuple[Array, None]:
            return transposed(Iterate(x, right.log_b))[0] + right.log_v, None

        found = solve(step, (1 / problem.member_metric, 1 / (b + _LEAST_MASS)), 1)
        return Iterate(found.x, right.log_b)

    return forwards, backwards

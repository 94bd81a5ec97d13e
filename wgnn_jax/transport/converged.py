"""Barycenters solved to a tolerance, and their derivatives by the implicit function theorem.

At convergence log v = T(log v, θ), where T is a step and θ holds the histograms, the weights and
the kernel. So a change of θ moves log v by the solution x of

    x = ∂T/∂log v · x + ∂T/∂θ · dθ

whatever steps led there. A derivative therefore costs one linear solve, and stores no steps.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import any_in_batch
from wgnn_jax.graph.tiling import AnyLayout
from wgnn_jax.transport.iteration import Iterate, Outcome, Problem, Problems
from wgnn_jax.transport.linear import solve_linear
from wgnn_jax.transport.momentum import fixed_point
from wgnn_jax.transport.tangents import directional, no_tangent

# log v is recentred when its largest entry passes this share of the kernel's limit.
_RECENTRE_SHARE = 0.8

# The differentiable arguments of `converge`.
_Arguments = tuple[Problems, AnyLayout, Array]


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def converge(
    problems: Problems, layouts: AnyLayout, tolerance: Array, max_iterations: int
) -> Outcome:
    """Step until each segment meets the tolerance or runs out of steps.

    The results have a first axis over the tiles. The loop over them is inside the custom rule,
    because JAX drops a rule that it finds inside a loop when it differentiates twice.
    """
    return lax.map(
        lambda x: _converge_tile(*problems.gather(x), tolerance, max_iterations), layouts
    )


def _converge_tile(
    problem: Problem, start: Array, tolerance: Array, max_iterations: int
) -> Outcome:
    def recentre(log_v: Array, log_b: Array) -> Array:
        """Keeps log v within the range of the kernel's fast products, where a constant can."""
        far = any_in_batch(jnp.abs(log_v).max() > _RECENTRE_SHARE * problem.kernel.log_limit)
        far = problem.tile.anywhere(far)
        return lax.cond(far, lambda: problem.centred(log_v, jax.nn.softmax(log_b)), lambda: log_v)

    found = fixed_point(
        problem.step,
        start,
        problem.tile,
        metric=lambda log_b: (problem.member_metric, jax.nn.softmax(log_b)),
        residual=problem.residual,
        target=lambda first: tolerance,
        max_steps=max_iterations,
        nesterov=problem.debiased,
        recentre=recentre,
    )
    iterations = jnp.where(problem.solvable, found.iterations, 0)
    return Outcome(Iterate(found.x, found.aux), found.residual, iterations)


@partial(converge.defjvp, symbolic_zeros=True)
def _converge_jvp(
    max_iterations: int, primals: _Arguments, tangents: _Arguments
) -> tuple[Outcome, Outcome]:
    problems, layouts, tolerance = primals
    outcomes = converge(*primals, max_iterations)

    # The checkpoint keeps a gradient from storing more than the inputs and the solution.
    @partial(jax.checkpoint, prevent_cse=False)
    def tangent(one: tuple[AnyLayout, Outcome]) -> Iterate:
        layout, outcome = one

        def step(problems: Problems) -> Iterate:
            return problems.gather(layout)[0].step(outcome.iterate.log_v)

        direct = directional(step, primals[:1], tangents[:1])
        return solve_linear(problems.gather(layout)[0], outcome, tolerance, direct)

    iterates = lax.map(tangent, (layouts, outcomes))
    residuals = jnp.zeros_like(outcomes.residual)
    return outcomes, Outcome(iterates, residuals, no_tangent(outcomes.iterations))

"""The compiled solver, and how JAX differentiates and batches it.

Reverse mode runs `schedule.backward`. Second and higher derivatives differentiate the passes
themselves, whose loops have no static length; for those, JAX is given `passes.replay`.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from wgnn_jax.arrays import is_traced
from wgnn_jax.graph.segments import Segments
from wgnn_jax.graph.shards import Shards
from wgnn_jax.transport import passes, schedule
from wgnn_jax.transport.iteration import Method, Outcome
from wgnn_jax.transport.passes import Inputs, Problem
from wgnn_jax.transport.products import interleave, suits_blocks
from wgnn_jax.transport.schedule import Settings, Solution


def solve(
    log_p: Array,
    segments: Segments | Shards,
    weights: Array | None,
    log_kernel: Array,
    tolerance: ArrayLike,
    method: Method,
    tile_size: int | None = None,
) -> Outcome:
    """Each segment's barycenter of the normalised rows of `exp(log_p)`, as normalised logs."""
    if isinstance(segments, Shards):
        return _solve_shards(log_p, segments, weights, log_kernel, tolerance, method, tile_size)
    count, bins, dtype = len(segments.starts) - 1, log_kernel.shape[1], log_p.dtype
    if count == 0 or len(segments.rows) == 0:
        uniform = jnp.full((count, bins), -np.log(bins), dtype)
        return Outcome(uniform, jnp.zeros(count, dtype), jnp.zeros(count, jnp.int32))
    settings = Settings(method, suits_blocks(log_kernel.shape, len(segments.rows)), tile_size)
    inputs, target = _prepare(settings, Inputs(log_p, weights, log_kernel), tolerance)
    return _conclude(settings, _solve(settings, inputs, Problem(segments, target)))


@jax.jit(static_argnums=(5, 6))
def _solve_shards(
    log_p: Array, shards: Shards, weights: Any, log_kernel: Array, tolerance: Any, *static: Any
) -> Outcome:
    def on_device(own: tuple[Segments, Any], log_p: Array, *shared: Any) -> Outcome:
        return solve(log_p, *own, *shared, *static)

    both = dataclasses.replace(shards, parts=(shards.parts, weights))
    return both.apply(on_device, log_p, log_kernel, tolerance)


@jax.jit(static_argnums=0)
def _prepare(settings: Settings, inputs: Inputs, tolerance: ArrayLike) -> tuple[Inputs, Array]:
    log_p, weights, log_kernel = jax.tree.map(lambda x: x.astype(inputs.log_p.dtype), inputs)
    # A constant added to a row of the cost changes no step, and these make each row's largest
    # entry 1. Debiasing needs the kernel to stay symmetric.
    largest = log_kernel.max(axis=None if settings.method.debiased else 1, keepdims=True)
    log_kernel -= stop_gradient(largest)
    if settings.interleaved:
        log_p, log_kernel = interleave(log_p), interleave(interleave(log_kernel).T).T
    return Inputs(log_p, weights, log_kernel), stop_gradient(jnp.asarray(tolerance, log_p.dtype))


@jax.jit(static_argnums=0)
def _conclude(settings: Settings, outcome: Outcome) -> Outcome:
    log_b = interleave(outcome.log_b, undo=True) if settings.interleaved else outcome.log_b
    return Outcome(jax.nn.log_softmax(log_b), stop_gradient(outcome.residual), outcome.iterations)


def _call(function: Callable[..., Any], static: tuple, arguments: tuple) -> Any:
    if not is_traced(arguments):
        return function(*static, *arguments)
    # Under vmap, loop over the batch: batching the loops would run every pass on every item.
    return sequential_vmap(partial(function, *static))(*arguments)


def _replay_of(settings: Settings, problem: Problem, solution: Solution) -> Callable[..., Array]:
    iterations = solution.outcome.iterations
    return partial(passes.replay, settings.method, problem=problem, iterations=iterations)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _forward(settings: Settings, inputs: Inputs, problem: Problem) -> Solution:
    return _call(schedule.forward, (settings,), (inputs, problem))


@_forward.defjvp
def _forward_jvp(settings: Settings, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    inputs, problem = primals
    solution = _forward(settings, inputs, problem)
    replay = _replay_of(settings, problem, solution)
    no_change = np.zeros(solution.exact.shape, jax.dtypes.float0)
    log_b_dot = jax.jvp(replay, (inputs,), (tangents[0],))[1]
    dots: Any = (log_b_dot, jnp.zeros_like(solution.outcome.residual), no_change)
    return solution, Solution._make((Outcome(*dots), no_change))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _backward(settings: Settings, wanted: tuple[bool, ...], *arguments: Any) -> Inputs:
    return _call(schedule.backward, (settings, wanted), arguments)


@_backward.defjvp
def _backward_jvp(
    settings: Settings, wanted: tuple[bool, ...], primals: tuple, tangents: tuple
) -> tuple[Inputs, Inputs]:
    inputs, problem, solution, log_b_bar = primals
    replay = _replay_of(settings, problem, solution)

    def pull_back(inputs: Inputs, log_b_bar: Array) -> Inputs:
        return passes.only(wanted, jax.vjp(replay, inputs)[1](log_b_bar)[0])

    dots = jax.jvp(pull_back, (inputs, log_b_bar), (tangents[0], tangents[3]))[1]
    return _backward(settings, wanted, *primals), dots


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Wanted:
    """Which inputs are differentiated. The cost's gradient takes two more products a step."""

    flags: tuple[bool, ...]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve(settings: Settings, inputs: Inputs, problem: Problem) -> Outcome:
    return _forward(settings, inputs, problem).outcome


def _solve_fwd(settings: Settings, inputs: Any, problem: Any) -> tuple[Outcome, tuple]:
    wanted = _Wanted(tuple(x is not None and x.perturbed for x in inputs))
    inputs, problem = custom_vjp_primal_tree_values((inputs, problem))
    solution = _forward(settings, inputs, problem)
    return solution.outcome, (wanted, inputs, problem, solution)


def _solve_bwd(settings: Settings, saved: tuple, bar: Outcome) -> tuple[Inputs | None, None]:
    wanted, *arguments = saved
    if isinstance(bar.log_b, SymbolicZero) or not any(wanted.flags):
        return None, None
    return _backward(settings, wanted.flags, *arguments, bar.log_b), None


_solve.defvjp(_solve_fwd, _solve_bwd, symbolic_zeros=True)

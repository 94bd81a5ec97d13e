"""One pass of the iteration over chosen segments, tile by tile, forwards or backwards."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import on_cpu
from wgnn_jax.graph.segments import Segments
from wgnn_jax.graph.tiling import Tile, TileShape, fold_tiles, whole
from wgnn_jax.transport.iteration import (
    Iteration,
    Method,
    Outcome,
    Progress,
    Record,
    State,
    Weights,
)
from wgnn_jax.transport.kernels import ExactKernel, FastKernel, Gibbs, Kernel
from wgnn_jax.transport.reversal import Slots, fold_backwards

# A tile's checkpoints take this many bytes, or else the fewest slots.
_CPU_CHECKPOINT_BYTES, _ACCELERATOR_CHECKPOINT_BYTES = 2**28, 2**32
_FEWEST_SLOTS, _MOST_SLOTS = 6, 256


@dataclasses.dataclass(frozen=True)
class Pass:
    method: Method
    shape: TileShape
    interleaved: bool
    exact: bool


class Inputs(NamedTuple):
    """What a barycenter can be differentiated by."""

    log_p: Array  # [rows, input bins]; a row with no mass is all -inf
    weights: Array | None  # [members], in the order of Segments.rows
    log_kernel: Array  # [input bins, bins], at most 0


class Problem(NamedTuple):
    """What it can't."""

    segments: Segments
    tolerance: Array


def only(wanted: tuple[bool, ...], values: Inputs) -> Inputs:
    return Inputs._make(x if keep else None for x, keep in zip(values, wanted, strict=True))


@jax.jit(static_argnums=0)
def forward(plan: Pass, inputs: Inputs, problem: Problem, chosen: Array) -> Outcome:
    """The chosen segments' outcomes, and zeros for the others. A failure has a NaN residual."""
    gibbs = None if plan.exact else Gibbs.of(inputs.log_kernel, plan.interleaved)

    def solve(tile: Tile, outcome: Outcome) -> Outcome:
        found = _bind(plan.method, inputs, problem, tile, gibbs).run()
        return jax.tree.map(lambda x, new: x.at[tile.segments].set(new), outcome, found)

    log_b = jnp.zeros((len(chosen), inputs.log_kernel.shape[1]), inputs.log_p.dtype)
    blank = Outcome(log_b, log_b[:, 0], jnp.zeros(len(chosen), jnp.int32))
    return fold_tiles(solve, blank, problem.segments, chosen, plan.shape)


@jax.jit(static_argnums=(0, 1))
def backward(
    plan: Pass,
    wanted: tuple[bool, ...],
    inputs: Inputs,
    problem: Problem,
    iterations: Array,
    log_b_bar: Array,
    chosen: Array,
) -> tuple[Inputs, Array]:
    """The chosen segments' part of the cotangents, and which segments it had to leave out.

    Only the inputs were saved: each tile runs its steps again and then reverses them.
    """
    gibbs = None if plan.exact else Gibbs.of(inputs.log_kernel, plan.interleaved)

    def pull(tile: Tile, carry: tuple[Inputs, Array, Slots]) -> tuple[Inputs, Array, Slots]:
        bars, failed, slots = carry
        iteration = _bind(plan.method, inputs, problem, tile, gibbs)
        steps, bar = (
            x.at[tile.segments].get(mode="fill", fill_value=0) for x in (iterations, log_b_bar)
        )
        found, slots = _reverse(iteration, inputs, wanted, steps, bar, slots)
        if not plan.exact:
            # A cotangent can overflow where the values did not.
            finite = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(found)]).all()
            found = jax.tree.map(lambda x: jnp.where(finite, x, 0), found)
            failed = failed.at[tile.segments].set(~finite)
        return _accumulate(bars, found, problem.segments, tile), failed, slots

    def first_step() -> tuple[Progress, Record]:
        tile = whole(problem.segments, plan.shape)
        iteration = _bind(plan.method, inputs, problem, tile, gibbs)
        return iteration.step(jnp.int32(0), iteration.initial())[:2]

    def run() -> tuple[Inputs, Array]:
        slots = _slots(jax.eval_shape(first_step), plan.method.max_iterations)
        return fold_tiles(pull, (*blank, slots), problem.segments, chosen, plan.shape)[:2]

    blank = (only(wanted, jax.tree.map(jnp.zeros_like, inputs)), jnp.zeros_like(chosen))
    # The conditional keeps a pass with nothing to do from touching its checkpoints' memory.
    return lax.cond(chosen.any(), run, lambda: blank)


@jax.jit(static_argnums=0)
def replay(method: Method, inputs: Inputs, problem: Problem, iterations: Array) -> Array:
    """log b again, in operations that JAX can differentiate to any order, but slowly."""
    tile = whole(problem.segments, TileShape(len(problem.segments.rows), len(iterations)))
    iteration = _bind(method, inputs, problem, tile, None, all_rows=True)

    def advance(done: Array, progress: Progress, log_b: Array) -> tuple[Progress, Array]:
        progress = iteration.step(done, progress)[0]
        running = (done < iterations)[:, None]
        return progress, jnp.where(running, progress.state.current.log_b, log_b)

    @jax.checkpoint
    def body(carry: tuple[Progress, Array], done: Array) -> tuple[tuple[Progress, Array], None]:
        return lax.cond(done < iterations.max(), lambda: advance(done, *carry), lambda: carry), None

    start = iteration.initial()
    steps = jnp.arange(method.max_iterations, dtype=jnp.int32)
    return lax.scan(body, (start, start.state.current.log_b), steps)[0][1]


def _bind(
    method: Method,
    inputs: Inputs,
    problem: Problem,
    tile: Tile,
    gibbs: Gibbs | None,
    all_rows: bool = False,
) -> Iteration:
    """Gather a tile's data. Members with no mass or no weight leave it."""
    rows = problem.segments.rows.at[tile.members].get(mode="clip")
    log_p = inputs.log_p.at[rows].get(mode="clip")
    member = None if inputs.weights is None else inputs.weights.at[tile.members].get(mode="clip")
    massless = log_p.max(axis=1) == -jnp.inf
    tile = tile.without(massless if member is None else massless | (member == 0))
    log_p = jnp.where(tile.occupied[:, None], log_p, -math.log(log_p.shape[1]))
    if member is not None:
        member = jnp.where(tile.occupied, member, 0)
    total = tile.sum(tile.occupied.astype(log_p.dtype) if member is None else member)
    share = jnp.where(total == 0, 0, 1 / jnp.where(total == 0, 1, total))
    kernel: Kernel
    if gibbs is None:
        kernel = ExactKernel(inputs.log_kernel, log_p, None if all_rows else tile.num_members)
    else:
        kernel = FastKernel.of(gibbs, log_p)
    bins = inputs.log_kernel.shape[1]
    return Iteration(method, tile, kernel, Weights(member, share), problem.tolerance, bins)


def _slots(shapes: Any, max_iterations: int) -> Slots:
    budget = _CPU_CHECKPOINT_BYTES if on_cpu() else _ACCELERATOR_CHECKPOINT_BYTES
    fitting = budget // sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    return Slots.like(shapes, min(max(fitting, _FEWEST_SLOTS), _MOST_SLOTS, max_iterations + 1))


def _reverse(
    iteration: Iteration,
    inputs: Inputs,
    wanted: tuple[bool, ...],
    steps: Array,
    log_b_bar: Array,
    slots: Slots,
) -> tuple[Inputs, Slots]:
    """One tile's cotangents, with a row for each member slot."""
    tile, weights = iteration.tile, iteration.weights

    def visit(done: Array, after: Progress, record: Record, carry: tuple[State, Inputs]) -> tuple:
        bar, totals = carry
        # Each segment's result was taken after its own number of steps.
        taken = bar.current.log_b + jnp.where((steps == done)[:, None], log_b_bar, 0)
        bar = bar._replace(current=bar.current._replace(log_b=taken))
        bar, log_p_bar, weights_bar, log_k_bar = iteration.step_vjp(after, record, bar)
        member_bar = None
        if weights_bar.member is not None:
            # The shares are 1 / Σ w.
            member_bar = weights_bar.member - tile.spread(
                weights_bar.share * weights.share * weights.share
            )
            member_bar = jnp.where(tile.occupied, member_bar, 0)
        found = only(wanted, Inputs(log_p_bar, member_bar, log_k_bar))
        return bar, jax.tree.map(jnp.add, totals, found)

    start = iteration.initial()
    zeros = Inputs(
        jnp.zeros((len(tile.members), inputs.log_p.shape[1]), inputs.log_p.dtype),
        None if weights.member is None else jnp.zeros_like(weights.member),
        jnp.zeros_like(inputs.log_kernel),
    )
    (_, totals), slots = fold_backwards(
        visit,
        (start.state, only(wanted, zeros)),
        lambda done, before: iteration.step(done, before)[:2],
        start,
        steps.max(),
        iteration.method.max_iterations,
        slots,
    )
    return totals, slots


def _accumulate(bars: Inputs, found: Inputs, segments: Segments, tile: Tile) -> Inputs:
    places = (segments.rows.at[tile.members].get(mode="clip"), tile.members, ...)
    return Inputs._make(
        None if total is None else total.at[place].add(part, mode="drop")
        for total, part, place in zip(bars, found, places, strict=True)
    )

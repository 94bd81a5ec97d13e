"""Which segments go through which pass, forwards and backwards.

A pass has one tile shape and one kernel, and takes the segments that are left and fit: first
cache-sized tiles, then a tile for hubs, then the exact kernel for whatever the fast one gave up.
Outside `jit`, a pass with nothing to do is never compiled.
"""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import is_traced, namespace, on_cpu, round_up
from wgnn_jax.graph.segments import Segments
from wgnn_jax.graph.tiling import tile_shape
from wgnn_jax.transport import passes
from wgnn_jax.transport.iteration import Method, Outcome
from wgnn_jax.transport.passes import Inputs, Pass, Problem
from wgnn_jax.transport.threads import sum_over_threads, thread_count

# Entries in each of a tile's arrays: enough to fill one core's cache, to be worth splitting among
# the cores, and to keep an accelerator busy.
_THREAD_TILE, _CPU_TILE, _ACCELERATOR_TILE = 2**16, 2**19, 2**25


@dataclasses.dataclass(frozen=True)
class Settings:
    method: Method
    interleaved: bool  # whether the bins are in the order of the block product
    tile_size: int | None


class Solution(NamedTuple):
    outcome: Outcome
    exact: Array  # [segments]: whether the exact kernel was needed


def forward(settings: Settings, inputs: Inputs, problem: Problem) -> Solution:
    xp = namespace(inputs, problem)
    sizes = xp.diff(xp.asarray(problem.segments.starts))
    left, outcome = sizes > 0, None
    for plan, fits in _plans(settings, inputs, problem.segments, sizes, shrink=1):
        chosen = left & fits
        if xp is np and not chosen.any() and (outcome is not None or not plan.exact):
            continue
        found = _run(partial(passes.forward, plan, inputs, problem), chosen, sizes, inputs)
        outcome = found if outcome is None else _replace_rows(outcome, chosen, found)
        left = xp.where(chosen, xp.isnan(xp.asarray(found.residual)), left)
    assert outcome is not None
    if xp is jnp:  # A traced segment may be larger than the caller promised, and fit no tile.
        unsolved = Outcome(outcome.log_b * jnp.nan, outcome.residual * jnp.nan, outcome.iterations)
        outcome = _replace_rows(outcome, left, unsolved)
    return Solution(outcome, exact=chosen)


def backward(
    settings: Settings,
    wanted: tuple[bool, ...],
    inputs: Inputs,
    problem: Problem,
    solution: Solution,
    log_b_bar: Array,
) -> Inputs:
    """The cotangents of the `wanted` inputs; None for the others."""
    xp = namespace(inputs, problem, solution, log_b_bar)
    sizes = xp.diff(xp.asarray(problem.segments.starts))
    iterations = xp.asarray(solution.outcome.iterations)
    left = (iterations > 0) & xp.any(xp.asarray(log_b_bar) != 0, axis=1)
    bars = passes.only(wanted, jax.tree.map(jnp.zeros_like, inputs))
    for plan, fits in _plans(settings, inputs, problem.segments, sizes, shrink=3):
        chosen = left & fits & (plan.exact | ~xp.asarray(solution.exact))
        if xp is np and not chosen.any():
            continue
        function = partial(passes.backward, plan, wanted, inputs, problem, iterations, log_b_bar)
        found, failed = _run(function, chosen, sizes, inputs)
        bars, left = jax.tree.map(jnp.add, bars, found), xp.where(chosen, xp.asarray(failed), left)
    return bars


def _run(function: Callable[[Any], Any], chosen: Any, sizes: Any, inputs: Inputs) -> Any:
    if not _uses_threads(sizes):
        return function(chosen)
    entries = max(inputs.log_p.size, len(sizes) * inputs.log_kernel.shape[1])
    return sum_over_threads(function, chosen, sizes, entries)


def _uses_threads(sizes: Any) -> bool:
    return on_cpu() and not is_traced(sizes)


@jax.jit
def _replace_rows(old: Outcome, chosen: Array, new: Outcome) -> Outcome:
    return Outcome(
        jnp.where(chosen[:, None], new.log_b, old.log_b),
        jnp.where(chosen, new.residual, old.residual),
        jnp.where(chosen, new.iterations, old.iterations),
    )


def _plans(
    settings: Settings, inputs: Inputs, segments: Segments, sizes: Any, shrink: int
) -> Iterator[tuple[Pass, Any]]:
    """Each pass, and which segments fit it. `shrink` leaves room in the cache for checkpoints."""
    total, longest = len(segments.rows), segments.longest
    size = settings.tile_size
    if size is None:
        entries = _THREAD_TILE if _uses_threads(sizes) else _CPU_TILE
        entries = (entries if on_cpu() else _ACCELERATOR_TILE) // shrink
        # Tiles end between segments, so they should hold many, and have slack for the last one.
        size = max(entries // max(inputs.log_kernel.shape), 256, min(8192, 8 * total // len(sizes)))
        tiles = round_up(-(-total // size), thread_count(total) if _uses_threads(sizes) else 1)
        size = round_up(total // tiles + min(2 * total // len(sizes) + 8, size // 4), 16)
        size = max(size, longest) if longest <= 2 * size else size
    size = min(size, total)

    def plan(members: int, exact: bool) -> Pass:
        return Pass(settings.method, tile_shape(segments, members), settings.interleaved, exact)

    small = sizes <= size
    # Where a hub's tile has room for everything, it takes everything, at no more cost.
    yield plan(size, exact=False), small & small.all() if longest == total else small
    if longest > size:
        hubs = ~small.all() if longest == total else ~small & (sizes <= longest)
        yield plan(longest, exact=False), hubs
    yield plan(longest, exact=True), sizes <= longest

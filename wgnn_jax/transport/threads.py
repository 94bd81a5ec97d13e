"""Sharing segments among a CPU's cores.

XLA splits each operation of a program among the cores, so a tile's data moves between their caches
several times a step. Outside `jit` there is a better way: each thread runs the same program on
segments of its own, in tiles that stay in its cache.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

Result = TypeVar("Result")

_MEMBERS_PER_THREAD = 512
# Each thread returns arrays with a row for every segment; together they stay below this size.
_RESULT_ENTRIES = 2**28


def sum_over_threads(
    function: Callable[[Any], Result], chosen: np.ndarray, sizes: np.ndarray, result_entries: int
) -> Result:
    """`function(chosen)`, for a compiled function that is additive over disjoint masks."""
    load = np.cumsum(np.where(chosen, sizes, 0))
    threads = min(thread_count(int(load[-1])), max(2, _RESULT_ENTRIES // result_entries))
    if threads < 2:
        return function(chosen)
    part = np.maximum(load - 1, 0) * threads // load[-1]
    x64 = jax.config.values["jax_enable_x64"]

    def run(index: int) -> Result:
        with jax.enable_x64(x64):  # A setting made in a `with` block belongs to its thread.
            return jax.block_until_ready(function(chosen & (part == index)))

    with ThreadPoolExecutor(threads) as pool:
        # An empty part compiles the program once. It needs a thread too: under `grad`, the
        # caller's has settings of its own, and so other programs.
        pool.submit(run, -1).result()
        return _sum(*pool.map(run, range(threads)))


@jax.jit
def _sum(*parts: Any) -> Any:
    return jax.tree.map(lambda first, *rest: sum(rest, first), *parts)


def thread_count(members: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, members // _MEMBERS_PER_THREAD))

"""`jit` for programs that take longer to compile than to run."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import partial, wraps
from importlib.metadata import version
from typing import TypeVar, cast

import jax

from wgnn_jax.arrays import is_traced, on_cpu

Result = TypeVar("Result")

# Splitting a small program's code over threads costs half again as much work as it shares out.
_OPTIONS: dict[str, object] = {"xla_cpu_parallel_codegen_split_count": 1}
# jaxlib 0.10 still has an older code generator for CPUs, which takes about half as long.
if version("jaxlib").startswith("0.10."):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False
# This level compiles in half the time of the default one, and its code is as fast. A level that the
# user has chosen stands.
_LEVEL = "xla_backend_optimization_level"
if _LEVEL not in os.environ.get("XLA_FLAGS", ""):
    _OPTIONS[_LEVEL] = 1
# Over this many entries, a few passes of unoptimised code would cost more than optimising it.
_FEW_ENTRIES = 2**23
# One thread traces the programs, and it can't keep more compilers than this busy.
_COMPILERS = min(4, os.cpu_count() or 1)

# Set during the rehearsal of `compiled_ahead`.
_compilers: ContextVar[ThreadPoolExecutor | None] = ContextVar("compilers", default=None)


def quick_jit(
    *static: str, optimize: bool = True
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`jax.jit` with these `static` arguments, which compiles sooner on a CPU.

    A program that makes only a few passes over its arguments, or that is mostly matrix products,
    need not `optimize`. It then compiles in a fifth of the time, and its loops take ten times as
    long; so large arguments get optimised code all the same. Only an outermost program can have
    such options, so under a transformation this is plain `jit`.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        jit = partial(jax.jit, function, static_argnames=static)
        plain, quick = jit(), jit(compiler_options=_OPTIONS)
        rough = jit(compiler_options=_OPTIONS | {_LEVEL: 0})
        started: weakref.WeakKeyDictionary[object, Future] = weakref.WeakKeyDictionary()

        @wraps(function)
        def call(*args: object, **kwargs: object) -> Result:
            if not _is_outermost(leaves := jax.tree.leaves((args, kwargs))):
                return plain(*args, **kwargs)
            large = sum(getattr(x, "size", 0) for x in leaves) > _FEW_ENTRIES
            program = (quick if optimize or large else rough) if on_cpu() else plain
            if (compilers := _compilers.get()) is None:
                wait(list(started.values()))
                return program(*args, **kwargs)
            traced = program.trace(*args, **kwargs)
            if traced.jaxpr not in started:
                started[traced.jaxpr] = compilers.submit(_compile, traced.lower())
            return cast(Result, traced.out_info)

        return call

    return decorate


def compiled_ahead(steps: Callable[[bool], Result], *inputs: object) -> Result:
    """`steps(True)`, with its programs compiled side by side and not one after another.

    It first rehearses `steps(False)`. There each `quick_jit` function only hands its program to a
    compiler thread, and returns shapes in place of arrays. So `steps` may use those results only
    for their shapes, and as arguments of other such functions. There is no rehearsal if any of the
    `inputs` is traced or is tied to devices, since the shapes would not say so.
    """
    leaves = jax.tree.leaves(inputs)
    if _is_outermost(leaves) and not any(getattr(x, "committed", False) for x in leaves):
        compilers = ThreadPoolExecutor(_COMPILERS)
        token = _compilers.set(compilers)
        try:
            steps(False)
        finally:
            _compilers.reset(token)
            compilers.shutdown(wait=False)
    return steps(True)


def _compile(lowered: jax.stages.Lowered) -> None:
    """`jit` then finds the program in its own cache. If this fails, so will the real call."""
    lowered.compile()


def _is_outermost(leaves: list[object]) -> bool:
    # Inside `jit` even a constant is traced.
    return not is_traced(leaves, jax.device_put(0))

"""`jit` for programs that take longer to compile than to run."""

from collections.abc import Callable
from functools import partial, wraps
from importlib.metadata import version
from typing import TypeVar

import jax

from wgnn_jax.arrays import is_traced, on_cpu

Result = TypeVar("Result")

# jaxlib 0.10 still has an older code generator for CPUs, which takes about half as long.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if version("jaxlib").startswith("0.10.") else {}


def quick_jit(
    *static: str, optimize: bool = True
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`jax.jit` with these `static` arguments, which compiles sooner on a CPU.

    Bookkeeping need not `optimize`, and then compiles in a third of the time. Only an outermost
    program can have such options, so under a transformation this is plain `jit`.
    """
    options = _OPTIONS | ({} if optimize else {"xla_backend_optimization_level": 0})

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        jit = partial(jax.jit, function, static_argnames=static)
        plain, quick = jit(), jit(compiler_options=options or None)

        @wraps(function)
        def call(*args: object, **kwargs: object) -> Result:
            # Inside `jit` even a constant is traced.
            outermost = on_cpu() and not is_traced(args, kwargs, jax.device_put(0))
            return (quick if outermost else plain)(*args, **kwargs)

        return call

    return decorate

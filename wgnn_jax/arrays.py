"""What every layer needs to know about arrays: are they traced, and where do they run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# For `x.at[...]` with indices known to be in range, which then go unchecked.
INSIDE: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, so that its values can't be read on the host."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """NumPy for known values, so that their work is done once and stays out of the program."""
    return jnp if is_traced(*trees) else np


def on_cpu() -> bool:
    """Whether programs are tuned for a CPU. This changes their speed, not their meaning."""
    return jax.default_backend() == "cpu"


def as_float(x: Any) -> Array:
    """`x` in float32, or in float64 if it has that type and JAX allows it."""
    x = jnp.asarray(x)
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def as_vector(x: Any) -> Any:
    """A single column, such as a `Dense(1)` layer gives, as a vector; anything else as it is."""
    return namespace(x).asarray(x)[:, 0] if np.shape(x)[1:] == (1,) else x


def matmul(a: Array, b: Array) -> Array:
    """A matrix product in full precision; the default is TF32 on GPUs and bfloat16 on TPUs."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def row_sums(x: Array) -> Array:
    """As a product, which XLA runs faster on a CPU than a reduction over a short last axis."""
    return matmul(x, jnp.ones(x.shape[1], x.dtype))


@jax.custom_batching.custom_vmap
def any_in_batch(flags: Array) -> Array:
    """Whether any flag is set, in any item of a `vmap`.

    A conditional on one item's flags would run both its branches under `vmap`; on this, it doesn't.
    """
    return flags.any()


any_in_batch.def_vmap(lambda size, batched, flags: (any_in_batch(flags), False))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def padded(x: Array, multiple: int) -> Array:
    """With rows of zeros up to a `multiple`."""
    return jnp.pad(x, [(0, -len(x) % multiple)] + [(0, 0)] * (x.ndim - 1))


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as a Python integer, fit to decide a shape or a loop's length."""
    if is_traced(value):
        raise TypeError(f"{name} must be a Python integer: under jit, list it in static_argnames.")
    whole = np.ndim(value) == 0 and np.issubdtype(np.asarray(value).dtype, np.integer)
    if not whole or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_values(name: str, values: Any, *, signed: bool = False) -> None:
    """Refuse NaN, infinite and (unless `signed`) negative entries. Tracers pass unread."""
    if is_traced(values):
        return
    values = np.atleast_1d(np.asarray(values))
    bad = ~np.isfinite(values) if signed else ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        where = tuple(int(i) for i in np.argwhere(bad)[0])
        value = values[where]
        kind = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "negative"
        rule = "finite" if signed else "finite and not negative"
        raise ValueError(f"{name} must be {rule}, but {name}{list(where)} is {kind} ({value}).")


def check_choice(name: str, value: Any, choices: tuple) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")

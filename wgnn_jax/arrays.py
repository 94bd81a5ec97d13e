"""Small helpers and checks for arrays that may be traced, on a CPU or an accelerator."""

from collections.abc import Collection
from types import ModuleType
from typing import TypeAlias, TypedDict, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

# A NumPy array where the values are known on the host, or else a JAX array, which may be traced.
AnyArray: TypeAlias = Array | np.ndarray
# A pytree of arrays, in a signature that returns the same structure as it takes.
Tree = TypeVar("Tree")

# The float32 numbers in a CPU's vector register. XLA's CPU code is up to twice as fast on rows
# whose length is a multiple of this.
LANES = 8
# The entries of a temporary array on an accelerator, where work is done in pieces: enough to keep
# the device busy, and 128 MB in float32.
ACCELERATOR_ENTRIES = 2**25
_LARGEST_SMALL_SIZE = 3 * 2**11


class _Indexing(TypedDict):
    mode: str
    wrap_negative_indices: bool


# Options for `x.at[...]` with indices that are known to be in range, which then go unchecked.
INSIDE = _Indexing(mode="promise_in_bounds", wrap_negative_indices=False)


def is_traced(*trees: object) -> bool:
    """Whether any leaf is a tracer, so that its values can't be read on the host."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if any leaf is traced, else NumPy, whose work stays out of compiled programs."""
    return jnp if is_traced(*trees) else np


def on_cpu() -> bool:
    """Whether programs are tuned for a CPU. This changes their speed, not their meaning."""
    return jax.default_backend() == "cpu"


def as_float(x: ArrayLike) -> Array:
    """`x` in float32, or in float64 if it has that type and JAX allows it."""
    x = jnp.asarray(x)
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def as_array(x: ArrayLike) -> AnyArray:
    """`x` as an array, which stays on the host unless it is JAX's or holds a traced value."""
    return x if isinstance(x, Array) else namespace(x).asarray(x)


def to_host(x: ArrayLike) -> np.ndarray:
    """`x` in NumPy. If it is split over several hosts, all of them must call this together."""
    if _spans_hosts(x):
        from jax.experimental.multihost_utils import process_allgather

        x = process_allgather(x, tiled=True)
    return np.asarray(x)


def _spans_hosts(x: object) -> bool:
    return isinstance(x, Array) and not (x.is_fully_addressable or x.is_fully_replicated)


def as_vector(x: ArrayLike) -> AnyArray:
    """`x` as an array. A single column, such as a `Dense(1)` layer gives, becomes a vector."""
    array = as_array(x)
    return array[:, 0] if array.shape[1:] == (1,) else array


def nonzero(x: Array) -> Array:
    """`x` with ones in place of zeros, so that it is safe to divide by."""
    return jnp.where(x == 0, 1, x)


def matmul(a: AnyArray, b: AnyArray) -> Array:
    """A matrix product in full precision; the default is TF32 on GPUs and bfloat16 on TPUs."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def row_sums(x: AnyArray) -> Array:
    """`x.sum(axis=1)` as a product, which XLA runs faster on a CPU when the rows are short."""
    return matmul(x, jnp.ones(x.shape[1], x.dtype))


@jax.custom_batching.custom_vmap
def any_in_batch(flags: Array) -> Array:
    """Whether any flag is set, in any item of a `vmap`.

    Under `vmap`, a conditional whose predicate differs between items runs both of its branches.
    This predicate is the same for all items, so only one branch runs.
    """
    return flags.any()


any_in_batch.def_vmap(lambda size, batched, flags: (any_in_batch(flags), False))


def round_up(value: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


def round_size(size: int) -> int:
    """One of a few sizes, at least `size`, so that inputs of about one size share their programs.

    Small sizes double, since compiling takes longer than the wasted work. They are three times a
    power of two, which puts 1,000, 2,000 and 5,000 well inside a range. Large ones waste an eighth.
    """
    if size <= _LARGEST_SMALL_SIZE:
        return 3 << max(3, (-(-size // 3) - 1).bit_length())
    return round_up(size, 2 ** size.bit_length() // 16)


def padded(x: AnyArray, multiple: int) -> Array:
    """`x` with rows of zeros added, until its length is a multiple of `multiple`."""
    return jnp.pad(x, [(0, -len(x) % multiple)] + [(0, 0)] * (x.ndim - 1))


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """`value` as a Python integer, fit to decide a shape or a loop's length."""
    if is_traced(value):
        raise TypeError(f"{name} must be a Python integer: under jit, list it in static_argnames.")
    count = np.asarray(value)
    if count.ndim != 0 or not np.issubdtype(count.dtype, np.integer) or count < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(count)


def check_values(name: str, values: ArrayLike, *, signed: bool = False) -> None:
    """Refuse NaN, infinite and (unless `signed`) negative entries. Tracers pass unread."""
    if is_traced(values):
        return
    xp: ModuleType = jnp if _spans_hosts(values) else np
    array = xp.atleast_1d(xp.asarray(values))
    bad = ~xp.isfinite(array) if signed else ~(xp.isfinite(array) & (array >= 0))
    if bad.any():
        where = tuple(int(i) for i in np.argwhere(to_host(bad))[0])
        value = to_host(array)[where]
        kind = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "negative"
        rule = "finite" if signed else "finite and not negative"
        raise ValueError(f"{name} must be {rule}, but {name}{list(where)} is {kind} ({value}).")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of `choices`, and list them in the error."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")

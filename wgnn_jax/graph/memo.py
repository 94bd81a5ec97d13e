"""A cache for results computed from a graph's index arrays, kept while those arrays live."""

import hashlib
import weakref
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np

from wgnn_jax.arrays import AnyArray, is_traced

Result = TypeVar("Result")

# From a function and its arguments to the arrays' fingerprints and the result.
_results: dict[tuple[object, ...], tuple[list[bytes], object]] = {}


def memoized(function: Callable[..., Result], *arguments: object) -> Result:
    """`function(*arguments)`, computed once for the same arrays and the same other values.

    The result must not refer to the arrays, or it would keep them and itself alive.
    """
    if is_traced(arguments):
        return function(*arguments)
    arrays = [x for x in arguments if isinstance(x, AnyArray)]
    key = (function, *((id(x),) if isinstance(x, AnyArray) else x for x in arguments))
    contents = [_fingerprint(x) for x in arrays]
    kept = _results.get(key)
    if kept is None:
        for array in arrays:
            weakref.finalize(array, _results.pop, key, None)
    if kept is None or kept[0] != contents:
        kept = _results[key] = contents, function(*arguments)
    return cast(Result, kept[1])


def _fingerprint(x: AnyArray) -> bytes:
    """A hash that shows whether a NumPy array was changed in place. JAX's arrays can't be."""
    if isinstance(x, jax.Array):
        return b""
    return hashlib.sha1(np.ascontiguousarray(x).data, usedforsecurity=False).digest()

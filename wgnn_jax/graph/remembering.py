"""Keeping what was worked out from a graph's index arrays, for as long as those arrays live."""

import hashlib
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from wgnn_jax.arrays import is_traced

Result = TypeVar("Result")

_results: dict[tuple, tuple[list[bytes], Any]] = {}


def remembered(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, computed once for the same arrays and the same other values.

    The result must not refer to the arrays, or it would keep them and itself alive.
    """
    if is_traced(arguments):
        return function(*arguments)
    arrays = [x for x in arguments if _is_array(x)]
    key = (function, *((id(x),) if _is_array(x) else x for x in arguments))
    contents = [_fingerprint(x) for x in arrays]
    kept = _results.get(key)
    if kept is None:
        for array in arrays:
            weakref.finalize(array, _results.pop, key, None)
    if kept is None or kept[0] != contents:
        kept = _results[key] = contents, function(*arguments)
    return kept[1]


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | jax.Array)


def _fingerprint(x: Any) -> bytes:
    """Tells whether a NumPy array was changed in place. JAX's arrays can't be."""
    if isinstance(x, jax.Array):
        return b""
    return hashlib.sha1(np.ascontiguousarray(x).data, usedforsecurity=False).digest()

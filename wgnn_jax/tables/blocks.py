"""Taking a table's rows in samples, in blocks and in runs."""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np
from jax import lax

from wgnn_jax.arrays import AnyArray, is_traced, namespace
from wgnn_jax.tables.host import fetched, running_max

Matrix = TypeVar("Matrix", bound=AnyArray)
Rows = TypeVar("Rows")
Result = TypeVar("Result")

_GOLDEN = (5**0.5 - 1) / 2


def spread_rows(rows: int, count: int) -> np.ndarray:
    """`count` positions among `rows`, which repeat only when all have been taken.

    A part is spread over the whole table, in steps that no period in its rows can match.
    """
    if count >= rows:
        return np.arange(count) % rows
    return np.flatnonzero(np.argsort(np.argsort(np.arange(rows) * _GOLDEN % 1)) < count)


def some_rows(x: Matrix, count: int) -> Matrix:
    return x if count == len(x) else cast(Matrix, x[spread_rows(len(x), count)])


def in_blocks(function: Callable[[Rows], Result], rows: Rows, block: int) -> Result:
    """`function` of a pytree of `rows`, a `block` at a time, so one program serves any number."""
    xp, count = namespace(rows), len(jax.tree.leaves(rows)[0])
    padding = -count % block if count else block

    def cut(x: AnyArray) -> AnyArray:
        padded = xp.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, block, *x.shape[1:])

    blocks = jax.tree.map(cut, rows)
    if is_traced(rows):
        results = lax.map(function, blocks)
    else:
        places = range((count + padding) // block)
        parts = [
            function(jax.tree.map(lambda x, place=place: x[place], blocks)) for place in places
        ]
        results = jax.tree.map(lambda *xs: namespace(xs).stack(xs), *fetched(parts))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)


def earlier_equals(x: AnyArray) -> AnyArray:
    """For each cell, how many of those straight above it are equal to it, with no other between."""
    xp, places = namespace(x), np.arange(len(x), dtype=np.int32)[:, None]
    return places - running_max(xp.where(x == xp.roll(x, 1, axis=0), 0, places))

"""The SVD of who chose what. The ratings' values play no part in it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import namespace, nonzero
from wgnn_jax.embedding.svd import right_factors, subspace_width
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.runs import Runs
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.ratings.lists import NEVER, Lists, to_device

RANK = 64
# Each pair is divided by this power of its user's count, and of its item's. At 0 the factors
# describe only the busiest, and at 1/2 mostly small islands of the rarest.
DAMPING = 0.25
# The factors only have to span the signal, so they need not converge. More steps predict ratings a
# little better, and are taken up to so many entries, where they cost little.
_FEW_ITERATIONS, _ITERATIONS, _MOST_ENTRIES = 2, 4, 2**21


class Spectrum(NamedTuple):
    u: Array  # [users, RANK]
    s: Array  # [RANK]
    v: Array  # [items, RANK]


def pattern_of(lists: tuple[Lists, Lists]) -> tuple[Runs, Runs]:
    """The pairs by user and by item. Each holds the number of stages at which it counts."""
    by_user, by_item = (
        Runs.of(side.starts, side.others, namespace(side).asarray(NEVER - side.stages))
        for side in lists
    )
    return to_device((by_user, by_item))


@quick_jit()
def factorise_pattern(
    pattern: tuple[Runs, Runs], counts: tuple[Array, Array], stage: Array, key: Array
) -> Spectrum:
    """Of the pairs that count at this stage. `counts` are the users' and the items' at each."""
    users, items = (jnp.maximum(x[stage], 1) ** -DAMPING for x in counts)
    by_user, by_item = (
        runs._replace(
            values=(runs.values >= NEVER - stage) * own[runs.rows, None] * other[runs.columns]
        )
        for runs, own, other in zip(pattern, (users, items), (items, users), strict=True)
    )
    matrix = to_device(SparseMatrix.plain(by_user, (len(users), len(items)), by_item))
    s, v = factors_of(matrix, RANK, key)
    return Spectrum(matrix @ (v / nonzero(s)[None]), s, v)


def factors_of(x: Array | SparseMatrix, rank: int, key: Array) -> tuple[Array, Array]:
    """`s`, `[rank]`, and `v`, `[columns, rank]`, with zeros for the factors that `x` lacks."""
    is_narrow = x.shape[1] <= 2 * subspace_width(rank)
    entries = x.values.size if isinstance(x, SparseMatrix) else x.size
    iterations = _ITERATIONS if entries <= _MOST_ENTRIES else _FEW_ITERATIONS
    s, vt = right_factors(x, key, rank, 0 if is_narrow else iterations)
    return jnp.pad(s, (0, rank - len(s))), jnp.pad(vt.T, ((0, 0), (0, rank - len(s))))

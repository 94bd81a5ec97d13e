"""A model of who chooses what, whose memory follows the pairs. It is a function of a user's list.

Here an item goes by its place in the order of popularity.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import AnyArray, matmul, namespace, nonzero
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.ratings.lists import FIRST
from wgnn_jax.ratings.neighbours import Neighbours
from wgnn_jax.ratings.spectrum import DAMPING, Spectrum

_RIDGE = 1.0  # A row of embedded attributes has a length of about 1, so this is as one more row.


class Choices(NamedTuple):
    order: AnyArray  # [items]: the item at each place; those that can't be recommended come last
    places: AnyArray  # [items]: the inverse of `order`
    popularity: AnyArray  # [items]: each one's count of users, or -1 if it can't be recommended
    factors: AnyArray  # [items, rank]: singular vectors of who chose what, without the damping
    strengths: AnyArray  # [rank]: their singular values, as shares of the first
    content: AnyArray | None  # [items, k]: the embedded attributes, as rows of unit length
    expected: AnyArray | None  # [users, rank]: tastes, as the users' graph and attributes suggest
    neighbours: Neighbours
    ease: AnyArray  # [covered, covered]
    weights: AnyArray  # of the signals in `shortlist.py`


def order_items(counts: AnyArray, candidates: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`order` and `places`, from the items' `counts` without the held-out pairs."""
    xp = namespace(counts, candidates)
    order = xp.argsort(xp.where(candidates, -counts[FIRST], 1), stable=True).astype(np.int32)
    return order, xp.argsort(order).astype(np.int32)


@quick_jit(optimize=False)
def fit_tastes(
    spectrum: Spectrum,
    order: Array,
    candidates: Array,
    counts: tuple[Array, Array],
    walks: tuple[Diffusion | None, Diffusion | None],
    contents: tuple[Array | None, Array | None],
    stage: Array,
) -> tuple[Array, Array, Array, Array | None, Array | None]:
    """`popularity`, `factors`, `strengths`, `content` and `expected`."""
    (u, s, v), of_users, of_items = spectrum, counts[0][stage], counts[1][stage]
    expected = _inferred(unit_rows(u * s[None]), of_users > 0, walks[0], contents[0])
    # An item that nobody chose is placed as one with a single user would be.
    single = v * jnp.maximum(of_items[:, None], 1) ** (DAMPING - 1)
    if (placed := _inferred(single, of_items > 0, walks[1], contents[1])) is not None:
        v = jnp.where(of_items[:, None] > 0, v, placed)
    v *= jnp.maximum(of_items[:, None], 1) ** DAMPING
    content = None if contents[1] is None else unit_rows(contents[1])[order]
    return (
        jnp.where(candidates, of_items, -1)[order],
        v[order],
        s / nonzero(s[0]),
        content,
        expected,
    )


def _inferred(
    factors: Array, known: Array, walk: Diffusion | None, content: Array | None
) -> Array | None:
    """Each row's factors, guessed from its neighbours' and by a regression on its attributes."""
    guesses = [] if walk is None else [walk.means @ factors - walk.itself * factors]
    if content is not None:
        x = jnp.hstack([content, jnp.ones_like(content[:, :1])])
        seen = x.T * known[None]
        gram = matmul(seen, x) + _RIDGE * jnp.eye(x.shape[1], dtype=x.dtype)
        guesses.append(matmul(x, jnp.linalg.solve(gram, matmul(seen, factors))))
    return jnp.stack(guesses).mean(axis=0) if guesses else None

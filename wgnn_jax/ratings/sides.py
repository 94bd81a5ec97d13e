"""What is known of the users, or of the items, apart from the pairs: a graph, and attributes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, matmul, namespace, nonzero, round_size
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion, diffusion, propagate
from wgnn_jax.graph.segments import check_edges, weights_of
from wgnn_jax.ratings.lists import padded_count, padded_rows
from wgnn_jax.ratings.spectrum import factors_of

FACTORS = 32  # of the attributes, and of each other block of features


class Given(NamedTuple):
    """One side's graph and attributes, with the padding of its tables. Either may be None."""

    walk: Diffusion | None
    x: AnyArray | None  # [rows, attributes], with NaN in the holes
    known: AnyArray  # [rows]: True for those with an edge or an attribute

    @classmethod
    def of(
        cls, side: str, count: int, graph: jraph.GraphsTuple | None, x: ArrayLike | None
    ) -> "Given":
        rows, walk, values = padded_rows(count), None, None
        known: AnyArray = np.zeros(rows, bool)
        if graph is not None:
            check_edges(graph, count)
        if graph is not None and len(graph.senders):
            walk = diffusion(_padded_graph(graph, rows), rows)
            known = namespace(walk).asarray(walk.root)[:, 0] > 1
        if x is not None:
            xp, dtype = namespace(x), jax.dtypes.canonicalize_dtype(float)
            values = xp.asarray(x, dtype)
            if values.ndim != 2 or len(values) != count or not values.size:
                raise ValueError(
                    f"{side}_attributes must have a row for each of the {count} {side}s and at "
                    f"least one column, got shape {values.shape}."
                )
            spare = (0, rows - count), (0, round_size(values.shape[1]) - values.shape[1])
            values = xp.pad(values, spare, constant_values=np.nan)
            known = known | ~xp.isnan(values).all(axis=1)
        return cls(walk, values, known)


def _padded_graph(graph: jraph.GraphsTuple, rows: int) -> jraph.GraphsTuple:
    """The added edges are loops on the last row, which count for nothing."""
    xp, spare = namespace(graph), padded_count(len(graph.senders)) - len(graph.senders)
    senders, receivers = (
        xp.pad(xp.asarray(ends), (0, spare), constant_values=rows - 1)
        for ends in (graph.senders, graph.receivers)
    )
    weights = weights_of(graph)
    edges = None if weights is None else xp.pad(xp.asarray(weights), (0, spare), constant_values=1)
    return graph._replace(
        senders=senders, receivers=receivers, edges=edges, n_node=np.array([rows])
    )


@quick_jit()
def embed_attributes(x: Array, walk: Diffusion | None, key: Array) -> Array:
    """`[rows, FACTORS]`: the attributes on their principal axes, with a mean square length of 1.

    As for nodes, columns lose their units and their heavy tails, and holes are filled along the
    graph. Without a graph, a hole is its column's mean.
    """
    seen = ~jnp.isnan(x)

    def mean(cells: Array) -> Array:
        return (jnp.where(seen, cells, 0).sum(axis=0) / nonzero(seen.sum(axis=0)))[None]

    def centred(cells: Array) -> Array:
        return jnp.where(seen, cells - mean(cells), 0)

    # A column of 0 and 1 keeps its scale, so that a rare category does not outweigh a common one.
    # Another gets about the spread of an even one.
    is_binary = jnp.all(~seen | (x == 0) | (x == 1), axis=0, keepdims=True)
    varies = (jnp.nanmax(x, axis=0) > jnp.nanmin(x, axis=0))[None]
    z = centred(x) * varies
    z = centred(jnp.where(is_binary, z, jnp.arcsinh(z / nonzero(mean(jnp.abs(z)))) / 2))
    factors = matmul(z, factors_of(z, FACTORS, key)[1])
    observed = seen.sum(axis=1, keepdims=True) / nonzero(seen.any(axis=0).sum())
    if walk is not None:
        factors = propagate(walk.means, factors, (1 - observed).astype(x.dtype))
    return factors / jnp.sqrt(nonzero(jnp.sum(factors**2) / nonzero(jnp.sum(observed > 0))))

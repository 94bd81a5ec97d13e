"""The one diffusion: weighted means over the same neighbourhoods as `neighbor_barycenters`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wgnn_jax.arrays import namespace
from wgnn_jax.graph.runs import Runs
from wgnn_jax.graph.segments import Graph, Segments, neighborhoods
from wgnn_jax.graph.shards import Shards
from wgnn_jax.graph.sparse import SparseMatrix

_FILL_STEPS, _FILL_TOLERANCE = 40, 2e-3


class Diffusion(NamedTuple):
    """`root * (means @ (x / root))` is the symmetrically normalised step, which damps hubs."""

    means: Any  # a SparseMatrix, or Shards of one: row i has node i's weights, which sum to 1
    root: Array  # [nodes, 1]: the square root of each neighbourhood's size


def diffusion(
    graph: Graph, num_nodes: int, edge_weights: Any = None, self_weight: Any = None
) -> Diffusion:
    segments, weights = neighborhoods(graph, num_nodes, edge_weights, self_weight)
    if isinstance(segments, Shards):
        return _sharded(segments, weights)
    return jax.device_put(_of_segments(segments, weights, num_nodes))


@jax.jit
def _sharded(shards: Shards, weights: Array | None) -> Diffusion:
    parts = jax.vmap(lambda own, w: _of_segments(own, w, len(shards.place)))(shards.parts, weights)
    root = dataclasses.replace(shards, parts=parts.root).apply(lambda root: root)
    return Diffusion(dataclasses.replace(shards, parts=parts.means), root)


def _of_segments(segments: Segments, weights: Any, num_nodes: int) -> Diffusion:
    xp, count = namespace(segments, weights), len(segments.starts) - 1
    dtype = jax.dtypes.canonicalize_dtype(float)
    weights = xp.ones(len(segments.rows), dtype) if weights is None else xp.asarray(weights, dtype)
    runs = Runs.of(segments.starts, segments.rows, weights, segments.longest)
    length = {} if xp is np else {"length": count}
    total, size = (
        xp.bincount(runs.rows, x.sum(axis=1, dtype=dtype), count, **length).astype(dtype)
        for x in (runs.values, runs.values > 0)
    )
    runs = runs._replace(values=runs.values / xp.where(total > 0, total, 1)[runs.rows, None])
    means = SparseMatrix.plain(runs, (count, num_nodes))
    return Diffusion(means, xp.sqrt(xp.maximum(size, 1))[:, None])


def neighbor_means(
    graph: Graph, x: Array, edge_weights: Any = None, self_weight: Any = None
) -> Array:
    return diffusion(graph, len(x), edge_weights, self_weight).means @ x


@jax.jit
def propagate(means: SparseMatrix, known: Array, missing: Array) -> Array:
    """Feature propagation (Rossi et al. 2022): x = known + missing * neighbours' mean of x.

    `missing` is 1 in a hole, where `known` is 0; or it is `[nodes, 1]`, each node's share of holes.
    """

    def step(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, steps, _ = loop
        following = known + missing * (means @ x)
        change = jnp.sum((following - x) ** 2)
        return following, steps + 1, change > _FILL_TOLERANCE**2 * jnp.sum(following**2)

    start = known, jnp.int32(0), jnp.bool_(True)
    return lax.while_loop(lambda loop: loop[2] & (loop[1] < _FILL_STEPS), step, start)[0]


def running_sums(
    hop: Callable[[Array], Array],
    x: Array,
    depths: tuple[int, ...],
    finish: Callable[[Array], Array] = lambda x: x,
) -> Array:
    """`[depths, nodes, k]`: for each depth t, `finish` of the mean of x after 1 to t hops + x / 2t.

    Depth 0 gives x / 2. One compiled hop serves every depth.
    """
    ends = jnp.asarray(depths)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x = hop(state[0])
        return x, state[1] + x

    def stretch(state: tuple[Array, Array], span: tuple[Array, Array]) -> tuple[tuple, Array]:
        state = lax.fori_loop(*span, step, state)
        return state, finish(state[1] / jnp.maximum(span[1], 1).astype(x.dtype))

    return lax.scan(stretch, (x, x / 2), (jnp.asarray((0, *depths[:-1])), ends))[1]

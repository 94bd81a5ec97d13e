"""Diffusion on a graph: weighted means over the same neighbourhoods as `neighbor_barycenters`."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.graph.runs import Runs
from wgnn_jax.graph.segments import Graph, Segments, neighborhoods
from wgnn_jax.graph.shards import Shards
from wgnn_jax.graph.sparse import SparseMatrix

# Feature propagation takes at most its authors' 40 steps, and stops sooner once a step changes the
# values by less than this share of their norm.
_FILL_STEPS, _FILL_TOLERANCE = 40, 2e-3

Matrix = TypeVar("Matrix", bound=SparseMatrix | Shards[SparseMatrix], covariant=True)


class Diffusion(NamedTuple, Generic[Matrix]):
    """A random walk on a graph. `means @ x` is each neighbourhood's weighted mean of `x`.

    `root * (means @ (x / root))` is the symmetrically normalised step, which damps hubs.
    """

    means: Matrix  # [nodes, nodes]: row i has the weights of node i's neighbourhood, which sum to 1
    root: Array  # [nodes, 1]: the square root of each neighbourhood's size


def diffusion(
    graph: Graph,
    num_nodes: int,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
) -> Diffusion:
    """The graph's random walk. Its matrix is split over the mesh if the graph is sharded."""
    segments, weights = neighborhoods(graph, num_nodes, edge_weights, self_weight)
    if isinstance(segments, Shards):
        return _sharded(segments, weights)
    return jax.device_put(_of_segments(segments, weights, num_nodes))


@jax.jit
def _sharded(shards: Shards[Segments], weights: Array | None) -> Diffusion[Shards[SparseMatrix]]:
    parts = jax.vmap(lambda own, w: _of_segments(own, w, len(shards.place)))(shards.parts, weights)
    root = Shards(parts.root, shards.place, shards.mesh).apply(lambda root: root)
    return Diffusion(Shards(parts.means, shards.place, shards.mesh), root)


def _of_segments(
    segments: Segments, weights: AnyArray | None, num_nodes: int
) -> Diffusion[SparseMatrix]:
    xp, count = namespace(segments, weights), len(segments.starts) - 1
    dtype = jax.dtypes.canonicalize_dtype(float)
    values = xp.ones(len(segments.rows), dtype) if weights is None else xp.asarray(weights, dtype)
    runs = Runs.of(segments.starts, segments.rows, values, segments.longest)
    length = {} if xp is np else {"length": count}
    total, size = (
        xp.bincount(runs.rows, x.sum(axis=1, dtype=dtype), count, **length).astype(dtype)
        for x in (runs.values, runs.values > 0)
    )
    runs = runs._replace(values=runs.values / xp.where(total > 0, total, 1)[runs.rows, None])
    means = SparseMatrix.plain(runs, (count, num_nodes))
    return Diffusion(means, xp.sqrt(xp.maximum(size, 1))[:, None])


def neighbor_means(
    graph: Graph,
    x: Array,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
) -> Array:
    """Each neighbourhood's weighted mean of `x`, `[nodes, k]`."""
    return diffusion(graph, len(x), edge_weights, self_weight).means @ x


@jax.jit
def propagate(means: SparseMatrix | Shards[SparseMatrix], known: Array, missing: Array) -> Array:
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
    """Averages of `x`, `[nodes, k]`, over more and more hops, as `[depths, nodes, k]`.

    With x_i for `x` after i hops, depth t gives `finish((x / 2 + x_1 + ... + x_t) / max(t, 1))`.
    The depths must ascend. One compiled hop serves them all.
    """
    ends = jnp.asarray(depths)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x = hop(state[0])
        return x, state[1] + x

    def stretch(state: tuple[Array, Array], span: tuple[Array, Array]) -> tuple[tuple, Array]:
        state = lax.fori_loop(*span, step, state)
        return state, finish(state[1] / jnp.maximum(span[1], 1).astype(x.dtype))

    return lax.scan(stretch, (x, x / 2), (jnp.asarray((0, *depths[:-1])), ends))[1]

"""Diffusion on a graph: weighted means over the same neighbourhoods as `neighbor_barycenters`."""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, is_traced, namespace, nonzero, round_up
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.exchange import fetch
from wgnn_jax.graph.loops import bounded_while
from wgnn_jax.graph.runs import Runs
from wgnn_jax.graph.segments import Graph, Segments, Shards, neighborhoods
from wgnn_jax.graph.shards import first_rows, over_mesh
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.graph.tiling import one_tile

# Feature propagation takes at most its authors' 40 steps, and stops sooner once a step changes the
# values by less than this share of their norm.
_FILL_STEPS, _FILL_TOLERANCE = 40, 2e-3


class Diffusion(NamedTuple):
    """A random walk on a graph. `means @ x` is each neighbourhood's weighted mean of `x`.

    `root * (means @ (x / root))` is the symmetrically normalised step, which damps hubs.
    """

    means: SparseMatrix  # [nodes, nodes]: each neighbourhood's weights, which sum to 1
    root: Array  # [nodes, 1]: the square root of each neighbourhood's size
    itself: Array  # [nodes, 1]: the diagonal of `means`

    @property
    def mesh(self) -> Mesh | None:
        return self.means.mesh

    @property
    def hop(self) -> Partial:
        """`means @ x` as a function of `x` that is also a pytree."""
        return Partial(operator.matmul, self.means)

    def with_transpose(self) -> "Diffusion":
        """The same walk, made quicker to take backwards where the host can sort its edges."""
        if self.mesh is not None or is_traced(self):
            return self
        return Diffusion(self.means.with_transpose(), self.root, self.itself)


def diffusion(
    graph: Graph,
    num_nodes: int,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> Diffusion:
    """The graph's random walk. Its matrix is split over a sharded graph's mesh, or `mesh`."""
    segments, weights = neighborhoods(graph, num_nodes, edge_weights, self_weight, None, mesh)
    if isinstance(segments, Shards):
        return _sharded(segments, weights)
    return jax.device_put(_of_segments(segments, weights, num_nodes))


@jax.jit
def _sharded(shards: Shards, weights: Array | None) -> Diffusion:
    count, mesh = shards.count, shards.mesh

    def on_device(own: tuple) -> tuple[Runs, tuple[Array, Array]]:
        (segments, ids, weights), place = jax.tree.map(lambda x: x[0], own[:3]), own[3]
        tile, dtype = one_tile(segments, shards.shared), jax.dtypes.canonicalize_dtype(float)
        values = jnp.where(tile.occupied, 1 if weights is None else weights, 0).astype(dtype)
        size = tile.sum((values > 0).astype(dtype))
        values /= tile.broadcast(nonzero(tile.sum(values)))
        itself = tile.sum(jnp.where(segments.rows == tile.broadcast(ids), values, 0))
        runs = Runs.of(segments.starts, segments.rows, values, segments.longest)
        runs = runs.renumbered(jnp.minimum(ids, count - 1), round_up(count, mesh.size))
        return runs, fetch((size, itself), place)

    runs, by_node = over_mesh(on_device, mesh, (shards.parts, shards.ids, weights, shards.place))
    size, itself = (first_rows(x[:, None], count, mesh) for x in by_node)
    means = dataclasses.replace(SparseMatrix.plain(runs, (count, count)), mesh=mesh)
    return Diffusion(means, jnp.sqrt(jnp.maximum(size, 1)), itself)


def _of_segments(segments: Segments, weights: AnyArray | None, num_nodes: int) -> Diffusion:
    xp, count = namespace(segments, weights), len(segments.starts) - 1
    dtype = jax.dtypes.canonicalize_dtype(float)
    values = xp.ones(len(segments.rows), dtype) if weights is None else xp.asarray(weights, dtype)
    runs = Runs.of(segments.starts, segments.rows, values, segments.longest)
    length = {} if xp is np else {"length": count}
    total, size = (
        xp.bincount(runs.rows, x.sum(axis=1, dtype=dtype), count, **length).astype(dtype)
        for x in (runs.values, runs.values > 0)
    )
    total = xp.where(total > 0, total, 1)
    runs = runs._replace(values=runs.values / total[runs.rows, None])
    itself = values[segments.starts[1:] - 1] / total  # A node is its neighbourhood's last member.
    means = SparseMatrix.plain(runs, (count, num_nodes))
    return Diffusion(means, xp.sqrt(xp.maximum(size, 1))[:, None], itself[:, None])


def neighbor_means(
    graph: Graph,
    x: Array,
    edge_weights: ArrayLike | None = None,
    self_weight: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """Each neighbourhood's weighted mean of `x`, `[nodes, k]`."""
    return diffusion(graph, len(x), edge_weights, self_weight, mesh).means @ x


@quick_jit()
def propagate(means: SparseMatrix, known: Array, missing: Array) -> Array:
    """Feature propagation (Rossi et al. 2022): x = known + missing * neighbours' mean of x.

    `missing` is 1 in a hole, where `known` is 0; or it is `[nodes, 1]`, each node's share of holes.
    """

    def step(given: tuple, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (means, known, missing), (x, steps, _) = given, loop
        following = known + missing * (means @ x)
        change = jnp.sum((following - x) ** 2)
        return following, steps + 1, change > _FILL_TOLERANCE**2 * jnp.sum(following**2)

    def unfinished(_: tuple, loop: tuple[Array, Array, Array]) -> Array:
        return loop[2] & (loop[1] < _FILL_STEPS)

    start = known, jnp.int32(0), jnp.bool_(True)
    return bounded_while(unfinished, step, _FILL_STEPS, (means, known, missing), start)[0]


def running_sums(
    hop: Partial,
    x: Array,
    depths: tuple[int, ...] | Array,
    finish: Callable[[Array], Array] = lambda x: x,
    deepest: int | None = None,
) -> Array:
    """Averages of `x`, `[nodes, k]`, over more and more hops, as `[depths, nodes, k]`.

    With x_i for `x` after i hops, depth t gives `finish((x / 2 + x_1 + ... + x_t) / max(t, 1))`.
    The depths must ascend. One compiled hop serves them all. Traced depths need a bound, `deepest`.
    """
    most = int(np.diff(depths, prepend=0).max()) if deepest is None else deepest

    def step(given: tuple[Partial, Array], state: tuple) -> tuple:
        done, x, total = state
        x = given[0](x)
        return done + 1, x, total + x

    def stretch(state: tuple, depth: Array) -> tuple[tuple, Array]:
        state = bounded_while(lambda given, now: now[0] < given[1], step, most, (hop, depth), state)
        return state, finish(state[2] / jnp.maximum(depth, 1).astype(x.dtype))

    return lax.scan(stretch, (jnp.int32(0), x, x / 2), jnp.asarray(depths, jnp.int32))[1]

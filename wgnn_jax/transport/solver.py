"""The compiled solver: it lays the segments out in tiles, and solves one tile after another."""

import dataclasses
import math
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from wgnn_jax.arrays import ACCELERATOR_ENTRIES, LANES, AnyArray, Tree, on_cpu
from wgnn_jax.graph.exchange import fetch
from wgnn_jax.graph.segments import Segments, Shards
from wgnn_jax.graph.shards import over_mesh
from wgnn_jax.graph.tiling import AnyLayout, Tiles, device_tiles, one_tile, with_tiles
from wgnn_jax.memory import device_memory
from wgnn_jax.transport.converged import converge
from wgnn_jax.transport.geometry import GroundCost
from wgnn_jax.transport.iteration import Iterate, Outcome, Problems
from wgnn_jax.transport.kernel import Kernel
from wgnn_jax.transport.objective import objective
from wgnn_jax.transport.unrolled import unroll

# The entries in each of a tile's arrays on a CPU: enough to be worth splitting among its cores, and
# few enough to stay in its cache.
_CPU_TILE = 100_000
# The device memory to allow for each such entry. A tile's steps take some twenty arrays, and those
# of a gradient up to a few hundred.
_BYTES_AN_ENTRY = 2**12


@dataclasses.dataclass(frozen=True)
class Method:
    """The solver's static choices."""

    max_iterations: int
    stops_early: bool | None  # None if the tolerance is traced, and may turn out to be zero
    debiased: bool
    tile_size: int | None = None
    full_output: bool = False  # whether to keep log v and find the objective


class Inputs(NamedTuple):
    """The solver's arrays, any of which may be traced."""

    p: Array  # [rows, input bins]; each row sums to 1, or is all zeros
    weights: AnyArray | None  # [members], in the order of `Segments.rows`
    cost: GroundCost
    tolerance: ArrayLike
    start: Array | None = None  # [members, bins]: the log v to start from, in place of zeros


class Solved(NamedTuple):
    """The solver's results. The last two are only found with `Method.full_output`."""

    log_b: Array  # [segments, bins], normalised
    residual: Array  # [segments]
    iterations: Array  # [segments]
    objective: Array | None = None  # [segments]
    log_v: Array | None = None  # [members, bins], in the order of `Segments.rows`


def solve(inputs: Inputs, segments: Segments | Shards, method: Method) -> Solved:
    """Each segment's barycenter.

    On a mesh, the results are split by rows, and padded so that the devices have equal blocks.
    Log v stays on the devices and is not returned.
    """
    if isinstance(segments, Shards):
        return _solve_shards(inputs, segments, method)
    count, members = len(segments.starts) - 1, len(segments.rows)
    if count == 0 or members == 0:
        bins, zeros = inputs.cost.shape[1], partial(jnp.zeros, dtype=inputs.p.dtype)
        uniform = zeros((count, bins)) - math.log(bins)
        iterations = jnp.zeros(count, jnp.int32)
        return Solved(uniform, zeros(count), iterations, zeros(count), zeros((members, bins)))
    size = _tile_size(method, inputs.cost)
    solved = with_tiles(partial(_solve_tiles, method, members, inputs), segments, size)
    if not method.full_output:
        return solved
    return solved._replace(objective=_objective(method, inputs, segments, solved.log_v))


def _tile_size(method: Method, cost: GroundCost) -> int:
    entries = _CPU_TILE
    if not on_cpu():
        entries = int(min(ACCELERATOR_ENTRIES, device_memory() / _BYTES_AN_ENTRY))
    return method.tile_size or max(1, entries // max(cost.shape))


@jax.jit(static_argnums=2)
def _solve_shards(inputs: Inputs, shards: Shards, method: Method) -> Solved:
    """Each device solves its segments, and fetches the histograms of one tile at a time."""

    def on_device(own: tuple, cost: GroundCost, tolerance: ArrayLike) -> Solved:
        (segments, weights), (p, place) = jax.tree.map(lambda x: x[0], own[:2]), own[2:]
        inputs, size = Inputs(p, weights, cost, tolerance), _tile_size(method, cost)
        tiles = (device_tiles(segments, packing, size, len(p)) for packing in shards.packings)
        parts = [_solve_tiles(method, len(segments.rows), inputs, x, segments.rows) for x in tiles]
        solved = jax.tree.map(
            lambda *x: jnp.concatenate(x), *(x._replace(log_v=None) for x in parts)
        )
        if method.full_output:
            log_v = reduce(jnp.add, (part.log_v for part in parts))
            solved = solved._replace(
                objective=_objective(method, inputs, segments, log_v, shards.shared)
            )
        return fetch(solved, place)

    own = shards.parts, inputs.weights, inputs.p, shards.place
    return over_mesh(on_device, shards.mesh, own, inputs.cost, inputs.tolerance)


@jax.jit(static_argnums=(0, 4))
def _objective(
    method: Method, inputs: Inputs, segments: Segments, log_v: Array, shared: int | None = None
) -> Array:
    """`shared` is that of the `Shards` on a mesh, and None on one device."""

    def by_member(x: Array) -> Array:
        return x[segments.rows] if shared is None else fetch(x, segments.rows)

    p, weights, cost, *_ = _as_type(inputs.p.dtype, inputs)
    tile = one_tile(segments, shared or 0)
    return objective(tile, p, by_member, weights, cost, log_v, method.debiased)


@jax.jit(static_argnums=(0, 1))
def _solve_tiles(
    method: Method, members: int, inputs: Inputs, tiles: Tiles, rows: AnyArray | None = None
) -> Solved:
    """`rows` are a device's `Segments.rows` on a mesh, and None on one device."""
    bins = inputs.cost.shape[1]
    inputs, log_d = _in_whole_vectors(_as_type(inputs.p.dtype, inputs))
    log_axes, shift = inputs.cost.log_kernel(method.debiased)
    # The solver's log v differs from the caller's by the copied bins' shares. If debiased, it also
    # takes half of the kernel's shift, since d K d = b.
    offset = log_d + (shift[0] / 2 if method.debiased else 0)
    start = None if inputs.start is None else inputs.start + offset
    problems = Problems(
        Kernel.of(log_axes), inputs.p, inputs.weights, start, log_d, method.debiased, rows
    )
    layouts = tiles.layouts
    iterates, residual, iterations = _run(method, problems, layouts, jnp.asarray(inputs.tolerance))

    def settled(one: tuple[AnyLayout, Iterate]) -> Array:
        layout, (log_v, log_b) = one
        log_v = problems.gather(layout)[0].centred(log_v, jax.nn.softmax(log_b))
        return _merged(log_v - offset, bins)

    log_b = jax.nn.log_softmax(_merged(tiles.by_segment(iterates.log_b) - log_d, bins))
    solved = Solved(
        jnp.where(tiles.fits[:, None], log_b, jnp.nan),
        jnp.where(tiles.fits, tiles.by_segment(residual), jnp.nan),
        tiles.by_segment(iterations),
    )
    if not method.full_output:
        return solved
    return solved._replace(log_v=tiles.by_member(lax.map(settled, (layouts, iterates)), members))


def _as_type(dtype: DTypeLike, tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), tree)


def _run(method: Method, problems: Problems, layouts: AnyLayout, tolerance: Array) -> Outcome:
    def to_tolerance() -> Outcome:
        return converge(problems, layouts, tolerance, method.max_iterations)

    def fixed_steps() -> Outcome:
        return unroll(problems, layouts, method.max_iterations)

    if method.stops_early is None:
        return lax.cond(tolerance > 0, to_tolerance, fixed_steps)
    return to_tolerance() if method.stops_early else fixed_steps()


def _in_whole_vectors(inputs: Inputs) -> tuple[Inputs, Array]:
    """The same problem with its last bin split into equal copies, until rows fill whole vectors.

    This pads the rows to a multiple of `LANES` on a CPU. It also returns the log of each output
    bin's share of the bin that it copies, as `[1, bins]`. With that for log d, the copies together
    take exactly the steps that the one bin would.
    """
    shape, axes = inputs.cost.shape, inputs.cost.axes
    spare = [-bins % LANES if on_cpu() and len(axes) == 1 else 0 for bins in shape]
    input_share, share = (
        np.where(np.arange(bins + more) < bins - 1, 1, 1 / (more + 1))[None]
        for bins, more in zip(shape, spare, strict=True)
    )

    def copy_last(x: Array, rows: int, columns: int) -> Array:
        return jnp.pad(x, ((0, rows), (0, columns)), "edge")

    widened = inputs._replace(
        p=copy_last(inputs.p, 0, spare[0]) * input_share.astype(inputs.p.dtype),
        cost=inputs.cost._replace(axes=tuple(copy_last(x, *spare) for x in axes)),
        start=None if inputs.start is None else copy_last(inputs.start, 0, spare[1]),
    )
    return widened, jnp.asarray(np.log(share), inputs.p.dtype)


def _merged(x: Array, bins: int) -> Array:
    """The first `bins` columns. The last is the mean of its copies, so they share its cotangent."""
    if x.shape[1] == bins:
        return x
    return jnp.concatenate([x[:, : bins - 1], x[:, bins - 1 :].mean(axis=1, keepdims=True)], axis=1)

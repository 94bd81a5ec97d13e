"""Finding the fixed point of each segment's iteration, by Polyak's heavy ball.

If a plain step shrinks the error's slowest part by a share μ and its fastest part wholly, then

    velocity = β velocity + α (step(x) - x)      x += velocity      √β = (1 - √μ) / (1 + √μ)

shrinks every part by √β, about 1 - 2√μ. Each segment estimates its own μ as it goes, from how the
move `step(x) - x` changed along the way that x went. It holds its momentum back while that is new,
or after it has carried x uphill (as in O'Donoghue and Candès 2015).

The heavy ball can circle for ever where the step is far from linear. A segment that stalls changes
to Nesterov's momentum, which takes about half again as many steps and damps the fast parts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import row_sums
from wgnn_jax.graph.tiling import Tile
from wgnn_jax.transport.elementary import vectorized

# A check costs about as much as a step.
CHECK_EVERY = 4
# The estimate of μ averages over the error's parts, so it is above the slowest one's.
_SLOWEST_SHARE = 0.5
# α = 1 + this × β. The optimum for a linear problem is 3 as β nears 1, at the edge of stability.
_OVERSHOOT = 2.0
# μ until there is an estimate: about that of a squared cost at the default ε.
_FIRST_RATE = 0.05
# A segment has stalled if this many checks have not brought its residual to this share of its best.
_PATIENCE, _PROGRESS = 6, 0.99


class Found(NamedTuple):
    x: Array  # [members, bins]: where the last step started
    extra: Any  # what else that step returned
    residual: Array  # [segments]
    iterations: Array  # [segments]


class _Point(NamedTuple):
    x: Array
    velocity: Array
    move: Array
    extra: Any


class _Pace(NamedTuple):
    """For each member, how its segment moves until the next check."""

    running: Array
    cautious: Array
    age: Array
    momentum: Array  # the most that β may be


class _Search(NamedTuple):
    point: _Point
    checked: tuple[Array, Array]  # x and its move at the last check
    done: Array
    running: Array  # the rest have a value for each segment
    rate: Array  # μ
    age: Array  # steps that the momentum has had to build up
    cautious: Array  # whether it uses Nesterov's momentum
    best: Array  # the lowest residual so far
    waited: Array  # checks since then
    residual: Array
    iterations: Array


def fixed_point(
    step: Callable[[Array], tuple[Array, Any]],
    start: Array,
    tile: Tile,
    metric: Callable[[Any], tuple[Array | float, Array]],
    residual: Callable[[Array, Any], Array],
    target: Callable[[Array], Array],
    max_steps: Array | int,
    cautious: bool,
    recentre: Callable[[Array, Any], Array] = lambda x, extra: x,
) -> Found:
    """Iterate `step`, which returns the next x and anything extra, from `start`.

    Args:
        metric: From a step's extra, the weights of the inner product under which the step's
            Jacobian is nearly symmetric: `[members, 1]` times `[segments, bins]`.
        residual: From a step's move and extra, each segment's residual.
        target: From the first step's residuals, those at which the segments may stop.
        max_steps: One bound, or one for each segment.
        cautious: Use Nesterov's momentum from the start.
        recentre: From x and its extra, an equivalent x with the same move, to go on from.

    A segment is checked after steps 1, 1 + `CHECK_EVERY` and so on, and stays where it is once it
    meets its target, so its result doesn't depend on the others.
    """

    def advance(pace: _Pace, index: Array, point: _Point) -> _Point:
        age = jnp.maximum(pace.age + index.astype(pace.age.dtype), 1)
        beta = jnp.minimum((age - 1) / (age + 1), pace.momentum)
        heavy: tuple[Array | int, ...] = beta, 1 + _OVERSHOOT * beta, 1, 0
        nesterov: tuple[Array | int, ...] = beta, 1, beta, 1
        keep, push, glide, nudge = (
            jnp.where(pace.running, jnp.where(pace.cautious, a, b), 0)[:, None]
            for a, b in zip(nesterov, heavy, strict=True)
        )
        velocity = vectorized(keep * point.velocity + push * point.move)
        x = point.x + (glide * velocity + nudge * point.move)
        following, extra = step(x)
        return _Point(x, velocity, vectorized(following - x), extra)

    def run_and_check(loop: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, goal = loop
        first = search.done == 0
        left = jnp.max(jnp.asarray(max_steps, jnp.int32)) - search.done
        steps = jnp.where(first, 1, jnp.minimum(CHECK_EVERY, left))
        root = (1 - jnp.sqrt(search.rate)) / (1 + jnp.sqrt(search.rate))
        momentum = jnp.where(search.cautious, root, root**2)
        pace = _Pace(*map(tile.spread, (search.running, search.cautious, search.age, momentum)))
        point = lax.fori_loop(jnp.int32(0), steps, partial(advance, pace), search.point)
        (by_member, by_bin), way = metric(point.extra), point.x - search.checked[0]

        def inner(a: Array, b: Array) -> Array:
            return row_sums(by_bin * tile.sum(vectorized(by_member * a * b)))

        length = inner(way, way)
        rate = inner(way, search.checked[1] - point.move) / jnp.where(length > 0, length, 1)
        rate = jnp.where(length > 0, jnp.clip(_SLOWEST_SHARE * rate, 1e-7, 1), search.rate)
        done, error = search.done + steps, residual(point.move, point.extra)
        improved = error < _PROGRESS * search.best
        waited = jnp.where(improved, 0, search.waited + 1)
        stalled = (waited == _PATIENCE) & ~search.cautious
        uphill = inner(point.move, point.velocity) < 0
        age = search.age + steps.astype(search.age.dtype)
        age = jnp.where(
            stalled | (uphill & search.cautious), 1, jnp.where(uphill, 1 + age / 2, age)
        )
        goal = jnp.where(first, target(error), goal)
        point = point._replace(x=recentre(point.x, point.extra))
        return _Search(
            point,
            (point.x, point.move),
            done,
            search.running & (error > goal) & (done < max_steps),
            rate,
            age,
            search.cautious | stalled,
            jnp.where(improved, error, search.best),
            waited,
            jnp.where(search.running, error, search.residual),
            jnp.where(search.running, done, search.iterations),
        ), goal

    still, zeros = jnp.zeros_like(start), jnp.zeros(tile.num_segments, start.dtype)
    extra = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, start)[1])
    search = _Search(
        _Point(start, still, still, extra),
        (start, still),
        jnp.int32(0),
        jnp.ones(tile.num_segments, bool),
        zeros + _FIRST_RATE,
        zeros - 1,  # The first moves are too large to be carried on.
        jnp.full(tile.num_segments, cautious),
        zeros + jnp.finfo(start.dtype).max,
        zeros.astype(jnp.int32),
        zeros,
        zeros.astype(jnp.int32),
    )
    search = lax.while_loop(lambda loop: loop[0].running.any(), run_and_check, (search, zeros))[0]
    return Found(search.point.x, search.point.extra, search.residual, search.iterations)

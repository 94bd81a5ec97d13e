"""Finding the fixed point of each segment's iteration, with Polyak's heavy-ball momentum.

The move of a step is `step(x) - x`. If a plain step shrinks the error's slowest mode by a share μ
and removes its fastest mode, then

    velocity = β velocity + α (step(x) - x)      x += velocity      √β = (1 - √μ) / (1 + √μ)

shrinks every mode by √β, about 1 - 2√μ. Each segment estimates its own μ at each check, as a
Rayleigh quotient: from how the move changed along the path that x took. Momentum builds up over the
first steps, and is cut back when it points against the move (O'Donoghue and Candès 2015).

The heavy ball can cycle for ever where the step is far from linear. A segment that stalls changes
to Nesterov's momentum, which takes about half again as many steps and damps the fast modes.
"""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import nonzero, row_sums
from wgnn_jax.graph.tiling import Tile
from wgnn_jax.transport.elementary import vectorized

# Steps between checks of the residual. A check costs about as much as a step.
CHECK_EVERY = 4
# The estimate of μ averages over the error's modes, so the slowest one's is taken as this share.
_SLOWEST_SHARE = 0.5
# α = 1 + this × β. The optimum for a linear problem is 3 as β nears 1, at the edge of stability.
_OVERSHOOT = 2.0
# μ until there is an estimate: about that of a squared cost at the default ε.
_FIRST_RATE = 0.05
# The least μ, which keeps β below 1 in float32.
_LEAST_RATE = 1e-7
# A segment has stalled if this many checks have not brought its residual to this share of its best.
_PATIENCE, _PROGRESS = 6, 0.99

# What a step returns besides the next x.
Aux = TypeVar("Aux")
# The weights of an inner product, as `[members, 1]` (or a number) and `[segments, bins]`.
Metric = tuple[Array | float, Array]


class FixedPoint(NamedTuple, Generic[Aux]):
    """The end of an iteration."""

    x: Array  # [members, bins]: where the last step started
    aux: Aux  # what else that step returned
    residual: Array  # [segments]
    iterations: Array  # [segments]


class _Point(NamedTuple, Generic[Aux]):
    x: Array
    velocity: Array
    move: Array
    aux: Aux


class _Pace(NamedTuple):
    """For each member, how its segment moves until the next check."""

    running: Array
    nesterov: Array
    age: Array
    momentum: Array  # the most that β may be


class _Search(NamedTuple, Generic[Aux]):
    """The state of the loop over checks."""

    point: _Point[Aux]
    checked: tuple[Array, Array]  # x and its move at the last check
    done: Array  # steps so far
    running: Array  # this and the fields below are `[segments]`
    rate: Array  # μ
    age: Array  # steps that the momentum has had to build up
    nesterov: Array  # whether it uses Nesterov's momentum
    best: Array  # the lowest residual so far
    waited: Array  # checks since then
    residual: Array
    iterations: Array


def fixed_point(
    step: Callable[[Array], tuple[Array, Aux]],
    start: Array,
    tile: Tile,
    metric: Callable[[Aux], Metric],
    residual: Callable[[Array, Aux], Array],
    target: Callable[[Array], Array],
    max_steps: Array | int,
    nesterov: bool,
    recentre: Callable[[Array, Aux], Array] = lambda x, aux: x,
) -> FixedPoint[Aux]:
    """Iterate `step`, which returns the next x and an auxiliary value, from `start`.

    Args:
        metric: From a step's aux, the inner product under which its Jacobian is nearly symmetric.
        residual: From a step's move and aux, each segment's residual.
        target: From the first step's residuals, those at which the segments may stop.
        max_steps: One bound, or one for each segment.
        nesterov: Use Nesterov's momentum from the start.
        recentre: From x and its aux, an equivalent x with the same move, to go on from.

    A segment is checked after steps 1, 1 + `CHECK_EVERY` and so on, and stays where it is once it
    meets its target, so its result doesn't depend on the others.
    """

    def advance(pace: _Pace, index: Array, point: _Point[Aux]) -> _Point[Aux]:
        age = jnp.maximum(pace.age + index.astype(pace.age.dtype), 1)
        beta = jnp.minimum((age - 1) / (age + 1), pace.momentum)
        # Both kinds of momentum are the two lines below, with different coefficients.
        heavy: tuple[Array | int, ...] = beta, 1 + _OVERSHOOT * beta, 1, 0
        damped: tuple[Array | int, ...] = beta, 1, beta, 1
        keep, push, glide, nudge = (
            jnp.where(pace.running, jnp.where(pace.nesterov, a, b), 0)[:, None]
            for a, b in zip(damped, heavy, strict=True)
        )
        velocity = vectorized(keep * point.velocity + push * point.move)
        x = point.x + (glide * velocity + nudge * point.move)
        following, aux = step(x)
        return _Point(x, velocity, vectorized(following - x), aux)

    def run_and_check(loop: tuple[_Search[Aux], Array]) -> tuple[_Search[Aux], Array]:
        search, goal = loop
        first = search.done == 0
        left = jnp.max(jnp.asarray(max_steps, jnp.int32)) - search.done
        steps = jnp.where(first, 1, jnp.minimum(CHECK_EVERY, left))
        root = (1 - jnp.sqrt(search.rate)) / (1 + jnp.sqrt(search.rate))
        momentum = jnp.where(search.nesterov, root, root**2)
        pace = _Pace(*map(tile.broadcast, (search.running, search.nesterov, search.age, momentum)))
        point = lax.fori_loop(jnp.int32(0), steps, partial(advance, pace), search.point)
        (by_member, by_bin), path = metric(point.aux), point.x - search.checked[0]

        def inner(a: Array, b: Array) -> Array:
            return row_sums(by_bin * tile.sum(vectorized(by_member * a * b)))

        length = inner(path, path)
        rate = inner(path, search.checked[1] - point.move) / nonzero(length)
        rate = jnp.where(length > 0, jnp.clip(_SLOWEST_SHARE * rate, _LEAST_RATE, 1), search.rate)
        done, error = search.done + steps, residual(point.move, point.aux)
        improved = error < _PROGRESS * search.best
        waited = jnp.where(improved, 0, search.waited + 1)
        stalled = (waited == _PATIENCE) & ~search.nesterov
        uphill = inner(point.move, point.velocity) < 0
        age = search.age + steps.astype(search.age.dtype)
        age = jnp.where(
            stalled | (uphill & search.nesterov), 1, jnp.where(uphill, 1 + age / 2, age)
        )
        goal = jnp.where(first, target(error), goal)
        point = point._replace(x=recentre(point.x, point.aux))
        return _Search(
            point,
            (point.x, point.move),
            done,
            search.running & (error > goal) & (done < max_steps),
            rate,
            age,
            search.nesterov | stalled,
            jnp.where(improved, error, search.best),
            waited,
            jnp.where(search.running, error, search.residual),
            jnp.where(search.running, done, search.iterations),
        ), goal

    still, zeros = jnp.zeros_like(start), jnp.zeros(tile.num_segments, start.dtype)
    aux = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, start)[1])
    search = _Search(
        _Point(start, still, still, aux),
        (start, still),
        jnp.int32(0),
        jnp.ones(tile.num_segments, bool),
        zeros + _FIRST_RATE,
        zeros - 1,  # The first moves are too large to be carried on.
        jnp.full(tile.num_segments, nesterov),
        zeros + jnp.finfo(start.dtype).max,
        zeros.astype(jnp.int32),
        zeros,
        zeros.astype(jnp.int32),
    )
    search = lax.while_loop(lambda loop: loop[0].running.any(), run_and_check, (search, zeros))[0]
    return FixedPoint(search.point.x, search.point.aux, search.residual, search.iterations)

"""The one training loop: compiled, with early stopping."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

_POINTS = 256  # The most points in a learning curve.

Params = TypeVar("Params")


class Trained(NamedTuple, Generic[Params]):
    params: Params
    steps: Array  # how many updates gave these parameters
    score: Array  # their score, or -inf if nothing was scored
    history: Array  # [_POINTS, 2]: steps and their scores, evenly spread; NaN where none was taken

    def curve(self) -> np.ndarray:
        """`[points, 2]`: steps, and minus their scores."""
        return curve_of(self.history)


def curve_of(history: ArrayLike) -> np.ndarray:
    """A `Trained.history` on the host, as `Trained.curve` gives it."""
    points = np.asarray(history)
    return points[~np.isnan(points[:, 0])] * [1, -1]


class _Loop(NamedTuple):
    steps: Array
    moving: tuple  # the parameters, the optimizer's state and the loss's state
    best: Trained


def train(
    loss: Callable[..., Any],
    params: Params,
    optimizer: optax.GradientTransformation,
    key: Array | None,
    max_steps: ArrayLike,
    score: Callable[[Params], Array] | None = None,
    patience: ArrayLike = 100,
    every: int = 1,
    state: object = None,
) -> Trained[Params]:
    """Minimise `loss(params, key)`, with a new key at each step, if it needs one.

    With `score`, which is checked `every` few steps, returns the parameters that scored highest,
    and stops after `patience` steps that don't beat them. Without, returns the last finite ones.
    With a `state`, such as a critic, the loss is `loss(params, state, key) -> value, state`.
    """
    stateful = loss if state is not None else lambda params, _, key: (loss(params, key), None)

    def descend(index: Array, moving: tuple) -> tuple:
        params, moments, state = moving
        step_key = None if key is None else jax.random.fold_in(key, index)
        gradient, state = jax.grad(stateful, has_aux=True)(params, state, step_key)
        updates, moments = optimizer.update(gradient, moments, params)
        return optax.apply_updates(params, updates), moments, state

    def step(loop: _Loop) -> _Loop:
        steps, best = jnp.minimum(loop.steps + every, max_steps).astype(jnp.int32), loop.best
        moving = lax.fori_loop(loop.steps, steps, descend, loop.moving)
        if score is None:
            now = Trained(moving[0], steps, best.score, best.history)
            better = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(moving[0])]).all()
        else:
            value = score(moving[0]).astype(jnp.float32)
            place = ((_POINTS - 1) * (steps / max_steps)).astype(jnp.int32)
            best = best._replace(history=best.history.at[place].set(jnp.stack([steps, value])))
            now, better = Trained(moving[0], steps, value, best.history), value > best.score
        return _Loop(steps, moving, jax.tree.map(lambda a, b: jnp.where(better, a, b), now, best))

    def unfinished(loop: _Loop) -> Array:
        return (loop.steps < max_steps) & (loop.steps - loop.best.steps < patience)

    zero, history = jnp.int32(0), jnp.full((_POINTS, 2), jnp.nan, jnp.float32)
    nothing = Trained(params, zero, jnp.float32(-jnp.inf), history)
    start = _Loop(zero, (params, optimizer.init(params), state), nothing)
    return lax.while_loop(unfinished, step, start).best

"""The one training loop: compiled, with early stopping."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike


class Trained(NamedTuple):
    params: Any
    steps: Array  # the updates that gave these parameters
    score: Array  # theirs; -inf if nothing was scored


class _Loop(NamedTuple):
    steps: Array
    params: Any
    optimizer: optax.OptState
    best: Trained


def train(
    loss: Callable[[Any, Array], Array],
    params: Any,
    optimizer: optax.GradientTransformation,
    key: Array,
    max_steps: ArrayLike,
    score: Callable[[Any], Array] | None = None,
    patience: ArrayLike = 100,
) -> Trained:
    """Minimise `loss(params, key)`, with a new key at each step for dropout or minibatches.

    With `score`, returns the parameters that scored highest, and stops after `patience` steps that
    don't beat them. Without, returns the last finite ones.
    """

    def step(loop: _Loop) -> _Loop:
        gradient = jax.grad(loss)(loop.params, jax.random.fold_in(key, loop.steps))
        updates, state = optimizer.update(gradient, loop.optimizer, loop.params)
        params, steps = optax.apply_updates(loop.params, updates), loop.steps + 1
        if score is None:
            now = Trained(params, steps, loop.best.score)
            better = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(params)]).all()
        else:
            now = Trained(params, steps, score(params).astype(jnp.float32))
            better = now.score > loop.best.score
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), now, loop.best)
        return _Loop(steps, params, state, best)

    def unfinished(loop: _Loop) -> Array:
        return (loop.steps < max_steps) & (loop.steps - loop.best.steps < patience)

    zero = jnp.int32(0)
    start = _Loop(
        zero, params, optimizer.init(params), Trained(params, zero, jnp.float32(-jnp.inf))
    )
    return lax.while_loop(unfinished, step, start).best

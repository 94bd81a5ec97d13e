"""The end of Algorithm 3: two MLPs whose outputs multiply to the ratings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array, lax

from wgnn_jax.arrays import matmul
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import Trained, train

# These three are from the authors' code.
_HIDDEN = (200, 200, 200)
_LEARNING_RATE = 1e-3
_WEIGHT_DECAY = 5e-3
# Training ends after this many steps in which the held-out error has not fallen.
_PATIENCE = 2000


class Rated(NamedTuple):
    users: Array
    items: Array
    values: Array


@jax.jit
def fit_towers(
    inputs: tuple[Array, Array],
    s: Array,
    training: Rated,
    validation: Rated,
    limits: Array,
    steps: int,
    key: Array,
) -> Trained[tuple[Array, Array]]:
    """Its `params` are user and item factors whose product spans the `limits`."""

    def factors(weights: list[VariableDict]) -> tuple[Array, Array]:
        users, items = (unit_rows(x.T).T for x in map(apply_mlp, weights, inputs))
        users *= s[None]
        low, high = _extremes(users, items)
        scale = (limits[1] - limits[0]) / jnp.maximum(high - low, 1e-12)
        offset = jnp.full((len(users), 1), limits[0] - scale * low)
        return jnp.hstack([scale * users, offset]), jnp.hstack([items, jnp.ones_like(items[:, :1])])

    def error(weights: list[VariableDict], rated: Rated) -> Array:
        users, items = factors(weights)
        predicted = jnp.sum(users[rated.users] * items[rated.items], axis=1)
        return jnp.mean((predicted - rated.values) ** 2)

    keys = jax.random.split(key)
    trained = train(
        lambda weights, _: error(weights, training),
        [init_mlp(k, x[:1], _HIDDEN, len(s)) for k, x in zip(keys, inputs, strict=True)],
        optax.chain(optax.add_decayed_weights(_WEIGHT_DECAY), optax.adam(_LEARNING_RATE)),
        key,
        steps,
        (lambda weights: -error(weights, validation)) if len(validation.values) else None,
        _PATIENCE,
        every=5,
    )
    return Trained(factors(trained.params), *trained[1:])


def _extremes(users: Array, items: Array) -> tuple[Array, Array]:
    """The least and the greatest entry of `users @ items.T`, found a block of users at a time."""

    def of_user(user: Array) -> Array:
        row = matmul(lax.stop_gradient(items), user)
        return jnp.stack([row.min(), row.max()])

    rows = lax.map(of_user, lax.stop_gradient(users), batch_size=max(1, 2**19 // len(items)))
    low, high = (matmul(items, users[i]) for i in (rows[:, 0].argmin(), rows[:, 1].argmax()))
    return low.min(), high.max()

"""The end of Algorithm 3: two MLPs whose outputs multiply to the ratings."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from wgnn_jax.arrays import matmul
from wgnn_jax.embedding.depths import unit_rows
from wgnn_jax.nn.heads import MLP
from wgnn_jax.tasks.training import Trained, train

_HIDDEN, _LEARNING_RATE, _WEIGHT_DECAY, _PATIENCE = (200, 200, 200), 1e-3, 5e-3, 2000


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
) -> Trained:
    """Its `params` are user and item factors whose product spans the `limits`."""
    network = MLP(len(s), _HIDDEN, 0.0)

    def factors(params: Any) -> tuple[Array, Array]:
        towers: Any = (network.apply(p, x) for p, x in zip(params, inputs, strict=True))
        users, items = (unit_rows(x.T).T for x in towers)
        users *= s[None]
        low, high = _extremes(users, items)
        scale = (limits[1] - limits[0]) / jnp.maximum(high - low, 1e-12)
        offset = jnp.full((len(users), 1), limits[0] - scale * low)
        return jnp.hstack([scale * users, offset]), jnp.hstack([items, jnp.ones_like(items[:, :1])])

    def error(params: Any, rated: Rated) -> Array:
        users, items = factors(params)
        return jnp.mean(
            (jnp.sum(users[rated.users] * items[rated.items], axis=1) - rated.values) ** 2
        )

    trained = train(
        lambda params, _: error(params, training),
        [network.init(k, x[:1]) for k, x in zip(jax.random.split(key), inputs, strict=True)],
        optax.chain(optax.add_decayed_weights(_WEIGHT_DECAY), optax.adam(_LEARNING_RATE)),
        key,
        steps,
        (lambda params: -error(params, validation)) if len(validation.values) else None,
        _PATIENCE,
        every=5,
    )
    return trained._replace(params=factors(trained.params))


def _extremes(users: Array, items: Array) -> tuple[Array, Array]:
    """The least and the greatest entry of `users @ items.T`, found a block of users at a time."""

    def of_user(user: Array) -> Array:
        row = matmul(lax.stop_gradient(items), user)
        return jnp.stack([row.min(), row.max()])

    rows = lax.map(of_user, lax.stop_gradient(users), batch_size=max(1, 2**19 // len(items)))
    low, high = (matmul(items, users[i]) for i in (rows[:, 0].argmin(), rows[:, 1].argmax()))
    return low.min(), high.max()

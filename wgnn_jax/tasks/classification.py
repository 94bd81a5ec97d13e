"""Training an MLP to classify nodes: the paper's head, and one view of the default's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.nn.heads import MLP
from wgnn_jax.tasks.settings import HeadSettings
from wgnn_jax.tasks.training import Trained, train
from wgnn_jax.tasks.views import Features

_BATCH, _FEWEST_STEPS, _MOST_STEPS = 256, 300, 5000


class Labelled(NamedTuple):
    inputs: Embedding
    classes: Array  # from 0; -1 for a class that the head doesn't know


@jax.jit(static_argnames=("settings", "num_classes"))
def fit_head(
    settings: HeadSettings,
    num_classes: int,
    training: Labelled,
    validation: Labelled | None,
    weight_decay: float,
    epochs: int,
    key: Array,
) -> Trained:
    """Full-batch Adam with an L2 penalty, keeping the epoch of best validation accuracy."""
    network = _network(settings, num_classes)
    init_key, dropout_key = jax.random.split(key)

    def loss(params: Any, key: Array) -> Array:
        logits = network.apply(params, training.inputs, training=True, rngs={"dropout": key})
        return _cross_entropy(logits, training.classes)

    def score(params: Any) -> Array:
        assert validation is not None
        logits: Any = network.apply(params, validation.inputs)
        correct = jnp.sum(logits.argmax(axis=1) == validation.classes, dtype=logits.dtype)
        # The loss only breaks ties: it is worth less than one node.
        tie_break = 0.5 / (1 + _cross_entropy(logits, validation.classes))
        return (correct + tie_break) / len(logits)

    return train(
        loss,
        network.init(init_key, training.inputs),
        optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(settings.learning_rate)),
        dropout_key,
        epochs,
        None if validation is None else score,
        settings.patience,
    )


@jax.jit(static_argnames=("settings", "num_classes"))
def probabilities(
    settings: HeadSettings, num_classes: int, params: Any, inputs: Embedding
) -> Array:
    logits: Any = _network(settings, num_classes).apply(params, inputs)
    return jax.nn.softmax(logits)


class Network(NamedTuple):
    params: Any
    factor_size: Array  # the root mean square length of the nodes' own factors


@jax.jit(static_argnames="settings")
def fit_network(
    settings: HeadSettings, features: Features, rows: Array, targets: Array, seed: int
) -> Network:
    """Minibatch Adam on a cosine schedule. A row of zeros in `targets` leaves its node out."""
    network, keys = _network(settings, targets.shape[1]), jax.random.split(jax.random.key(seed))
    size = jnp.sqrt(jnp.mean(jnp.sum(features.factors**2, axis=1))) + 1e-12
    steps = min(max(settings.max_epochs * len(rows) // _BATCH, _FEWEST_STEPS), _MOST_STEPS)

    def loss(params: Any, key: Array) -> Array:
        batch_key, dropout_key = jax.random.split(key)
        batch = jax.random.randint(batch_key, (_BATCH,), 0, len(rows))
        inputs = _inputs(features, size, rows[batch])
        logits: Any = network.apply(params, inputs, training=True, rngs={"dropout": dropout_key})
        return optax.softmax_cross_entropy(logits, targets[batch]).mean()

    decay = min(settings.weight_decay, default=1 / len(rows))
    schedule = optax.cosine_decay_schedule(settings.learning_rate, steps)
    optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(schedule))
    params = network.init(keys[0], _inputs(features, size, rows[:1]))
    return Network(train(loss, params, optimizer, keys[1], steps).params, size)


@jax.jit(static_argnames=("settings", "num_classes"))
def network_view(
    settings: HeadSettings, fitted: Network, features: Features, num_classes: int
) -> Array:
    def logits(node: Array) -> Any:
        inputs = _inputs(features, fitted.factor_size, node[None])
        return _network(settings, num_classes).apply(fitted.params, inputs)[0]

    return jax.lax.map(logits, jnp.arange(len(features.factors)), batch_size=2**14)


def _inputs(features: Features, factor_size: Array, rows: Array) -> Array:
    own = [features.factors[rows] / factor_size, features.pattern[rows]]
    return jnp.concatenate([*own, *features.depths[:, rows]], axis=1)


def _network(settings: HeadSettings, num_classes: int) -> MLP:
    return MLP(num_classes, settings.hidden, settings.dropout)


def _cross_entropy(logits: Any, classes: Array) -> Array:
    targets = jax.nn.one_hot(classes, logits.shape[1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits, targets).mean()

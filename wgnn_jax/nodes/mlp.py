"""Training an MLP to classify nodes: as the paper's head, and as a base model of the default."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import Trained, train
from wgnn_jax.nodes.features import Features

_BATCH = 256
# However few or many the labels, the base model takes a number of minibatches in this range.
_FEWEST_STEPS, _MOST_STEPS = 300, 5000
_NODES_AT_ONCE = 2**14


class Labelled(NamedTuple):
    inputs: Embedding
    classes: Array  # from 0; -1 for a class that is not among the training labels


class Network(NamedTuple):
    weights: VariableDict
    factor_size: Array  # the root mean square length of the fitted nodes' own factors


@jax.jit(static_argnames=("hidden", "num_classes", "dropout", "learning_rate", "patience"))
def fit_on_embedding(
    training: Labelled,
    validation: Labelled | None,
    weight_decay: float,
    epochs: int,
    key: Array,
    *,
    hidden: tuple[int, ...],
    num_classes: int,
    dropout: float,
    learning_rate: float,
    patience: int,
) -> Trained[VariableDict]:
    """The paper's head: full-batch Adam, keeping the epoch of best validation accuracy."""
    init_key, dropout_key = jax.random.split(key)

    def loss(weights: VariableDict, key: Array) -> Array:
        return _cross_entropy(apply_mlp(weights, training.inputs, dropout, key), training.classes)

    def score(weights: VariableDict) -> Array:
        assert validation is not None
        logits = apply_mlp(weights, validation.inputs)
        correct = jnp.sum(logits.argmax(axis=1) == validation.classes, dtype=logits.dtype)
        # The loss only breaks ties: it is worth less than one node.
        tie_break = 0.5 / (1 + _cross_entropy(logits, validation.classes))
        return (correct + tie_break) / len(logits)

    return train(
        loss,
        init_mlp(init_key, training.inputs, hidden, num_classes),
        optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate)),
        dropout_key,
        epochs,
        None if validation is None else score,
        patience,
    )


@jax.jit
def probabilities(weights: VariableDict, inputs: Embedding) -> Array:
    """`[nodes, classes]`, from the paper's head."""
    return jax.nn.softmax(apply_mlp(weights, inputs))


@jax.jit(static_argnames=("hidden", "dropout", "learning_rate", "weight_decay", "epochs"))
def fit_on_features(
    features: Features,
    rows: Array,
    targets: Array,
    *,
    seed: int,
    hidden: tuple[int, ...],
    dropout: float,
    learning_rate: float,
    weight_decay: float,
    epochs: int,
) -> Network:
    """The base model: minibatch Adam on a cosine schedule.

    `targets` has a one-hot row for each of `rows`, or zeros for a node to leave out.
    """
    init_key, training_key = jax.random.split(jax.random.key(seed))
    size = jnp.sqrt(jnp.mean(jnp.sum(features.factors**2, axis=1))) + 1e-12
    steps = min(max(epochs * len(rows) // _BATCH, _FEWEST_STEPS), _MOST_STEPS)

    def loss(weights: VariableDict, key: Array) -> Array:
        batch_key, dropout_key = jax.random.split(key)
        batch = jax.random.randint(batch_key, (_BATCH,), 0, len(rows))
        logits = apply_mlp(weights, _inputs(features, size, rows[batch]), dropout, dropout_key)
        return optax.softmax_cross_entropy(logits, targets[batch]).mean()

    schedule = optax.cosine_decay_schedule(learning_rate, steps)
    optimizer = optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(schedule))
    weights = init_mlp(init_key, _inputs(features, size, rows[:1]), hidden, targets.shape[1])
    return Network(train(loss, weights, optimizer, training_key, steps).params, size)


@jax.jit
def scores(network: Network, features: Features) -> Array:
    """The base model's logits, `[nodes, classes]`."""

    def logits(node: Array) -> Array:
        return apply_mlp(network.weights, _inputs(features, network.factor_size, node[None]))[0]

    return jax.lax.map(logits, jnp.arange(len(features.factors)), batch_size=_NODES_AT_ONCE)


def _inputs(features: Features, factor_size: Array, rows: Array) -> Array:
    own = [features.factors[rows] / factor_size, features.pattern[rows]]
    return jnp.concatenate([*own, *features.depths[:, rows]], axis=1)


def _cross_entropy(logits: Array, classes: Array) -> Array:
    targets = jax.nn.one_hot(classes, logits.shape[1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits, targets).mean()

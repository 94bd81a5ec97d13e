"""Training a head to classify the rows of an embedding."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.nn.heads import MLP
from wgnn_jax.tasks.training import Trained, train


@dataclasses.dataclass(frozen=True)
class HeadSettings:
    hidden: tuple[int, ...]
    dropout: float
    learning_rate: float
    weight_decay: tuple[float, ...]  # the candidates
    max_epochs: int
    patience: int

    def network(self, num_classes: int) -> MLP:
        return MLP(num_classes, self.hidden, self.dropout)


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
    network = settings.network(num_classes)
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


@jax.jit(static_argnames="network")
def probabilities(network: MLP, params: Any, inputs: Embedding) -> Array:
    logits: Any = network.apply(params, inputs)
    return jax.nn.softmax(logits)


def _cross_entropy(logits: Any, classes: Array) -> Array:
    targets = jax.nn.one_hot(classes, logits.shape[1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits, targets).mean()

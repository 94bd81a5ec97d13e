"""The paper's head: an MLP that classifies nodes from their embedding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import Trained, train


class Labelled(NamedTuple):
    inputs: Embedding
    classes: Array  # from 0; -1 for a class that is not among the training labels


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


def _cross_entropy(logits: Array, classes: Array) -> Array:
    targets = jax.nn.one_hot(classes, logits.shape[1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits, targets).mean()

"""The base model that is a neural network: an MLP on all that is known around a node."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array

from wgnn_jax.arrays import nonzero
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import train
from wgnn_jax.nodes.context import QUANTILES, RANKED_COLUMNS, Context
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.targets import Targets

_BATCH = 256
# However few or many the labels, an epoch takes a number of minibatches in this range.
_FEWEST_STEPS, _MOST_STEPS = 20, 100
_NODES_AT_ONCE = 2**13
# This share of the examples is shown no target nearby, so that it learns to do without them.
_UNAIDED = 0.1
# The ramps that the degree is cut into, and each mean over the neighbours.
_DEGREE_RAMPS, _NEARBY_RAMPS = 16, 6
# Unless it is given, the weight decay is this over the number of labels.
_DECAY = 4.0


class Network(NamedTuple):
    weights: VariableDict
    factor_size: Array  # the root mean square length of the fitted nodes' own factors
    target_size: Array | None  # the same for each column of the nearby targets


class Inputs(NamedTuple):
    features: Features
    context: Context | None
    nearby_targets: Array | None

    def at(self, rows: Array, network: Network, aided: Array | float = 1.0) -> Array:
        features, context = self.features, self.context
        parts = [features.factors[rows] / network.factor_size, features.pattern[rows]]
        parts += list(features.depths[:, rows])
        if context is not None and self.nearby_targets is not None:
            degree, own, nearby, ranks = (x[rows] for x in context[:4])
            targets = aided * self.nearby_targets[rows] / jnp.asarray(network.target_size)[None]
            parts += [targets, degree, _ramps(degree[:, :1] / 5 + 0.5, _DEGREE_RAMPS)]
            columns = [own, nearby, _ramps(ranks, QUANTILES)]
            if nearby.shape[1] <= RANKED_COLUMNS:
                columns.append(_ramps(nearby / 5 + 0.5, _NEARBY_RAMPS))
            # However many they are, they don't drown the rest.
            parts += [min(0.5, 2 / own.shape[1] ** 0.5) * x for x in columns]
        return jnp.concatenate(parts, axis=1)


@quick_jit("hidden", "dropout", "learning_rate", "weight_decay", "epochs")
def fit(
    key: Array,
    fold: Array | int,
    inputs: Inputs,
    rows: Array,
    targets: Targets,
    wanted: Array,
    *,
    hidden: tuple[int, ...],
    dropout: float,
    learning_rate: float,
    weight_decay: float | None,
    epochs: int,
) -> Network:
    """Minibatch Adam on a cosine schedule, on the `targets` of `rows`; no step unless `wanted`."""
    assert inputs.nearby_targets is not None
    init_key, training_key = jax.random.split(jax.random.fold_in(key, fold))
    count, usable = targets.shown.sum(), jnp.flatnonzero(targets.shown, size=len(rows))
    steps = epochs * jnp.clip(count // _BATCH, _FEWEST_STEPS, _MOST_STEPS)
    sizes = Network(
        {},
        jnp.sqrt(jnp.mean(jnp.sum(inputs.features.factors**2, axis=1))) + 1e-12,
        jnp.sqrt(jnp.mean(inputs.nearby_targets**2, axis=0)) + 0.01,
    )

    def loss(weights: VariableDict, key: Array) -> Array:
        batch_key, dropout_key = jax.random.split(key)
        draws = jax.random.uniform(batch_key, (_BATCH,), count.dtype)
        batch = usable[jnp.minimum(draws * count, count - 1).astype(jnp.int32)]
        aided = (jnp.arange(_BATCH) >= round(_UNAIDED * _BATCH))[:, None].astype(count.dtype)
        outputs = apply_mlp(weights, inputs.at(rows[batch], sizes, aided), dropout, dropout_key)
        return targets.at(batch).loss(outputs) / _BATCH

    cosine = optax.cosine_decay_schedule(learning_rate, 1)
    optimizer = optax.chain(
        optax.add_decayed_weights(
            _DECAY / nonzero(count) if weight_decay is None else weight_decay
        ),
        optax.adam(lambda step: cosine(step.astype(steps.dtype) / steps)),
    )
    weights = init_mlp(init_key, inputs.at(rows[:1], sizes), hidden, targets.values.shape[1])
    taken = jnp.where(wanted, steps, 0).astype(jnp.int32)
    trained = train(loss, weights, optimizer, training_key, taken, every=50)
    return sizes._replace(weights=trained.params)


@quick_jit()
def scores(network: Network, inputs: Inputs) -> Array:
    """`[1, nodes, outputs]`: logits, or numbers."""
    nodes = len(inputs.features.factors)
    batches = -(-nodes // _NODES_AT_ONCE)
    rows = jnp.minimum(jnp.arange(batches * -(-nodes // batches)), nodes - 1).reshape(batches, -1)
    outputs = jax.lax.map(lambda rows: apply_mlp(network.weights, inputs.at(rows, network)), rows)
    return outputs.reshape(1, rows.size, -1)[:, :nodes]


def _ramps(x: Array, count: int) -> Array:
    """Each column as `count` ramps that rise in turn as it goes from 0 to 1.

    A weighted sum of them is any piecewise linear curve (Gorishniy et al. 2022), which lets an MLP
    follow one column's bends as trees do.
    """
    position = x[:, :, None] * count - jnp.arange(count, dtype=x.dtype)[None, None]
    return (jnp.clip(position, 0, 1) - 0.5).reshape(len(x), -1)

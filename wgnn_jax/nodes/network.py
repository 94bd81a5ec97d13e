"""The base model that is a neural network: an MLP on all that is known around a node."""

import itertools
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.shards import map_rows
from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import train
from wgnn_jax.nodes.context import QUANTILES, RANKED_COLUMNS, Context
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.targets import Targets

if TYPE_CHECKING:
    from wgnn_jax.nodes.auto import Settings

_BATCH = 256
# However few or many the labels, an epoch takes a number of minibatches in this range.
_FEWEST_STEPS, _MOST_STEPS = 20, 100
_NODES_AT_ONCE = 2**11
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

    def at(self, rows: Array, network: Network, aided: Array | float = 1.0) -> list[Array]:
        """The network's input in blocks of columns. `aided` multiplies the nearby targets."""
        features, context = self.features, self.context
        parts = [features.factors[rows] / network.factor_size, features.pattern[rows]]
        parts += [features.depths[i, rows] for i in range(len(features.depths))]
        if context is not None and self.nearby_targets is not None:
            degree, own, nearby, ranks = (x[rows] for x in context[:4])
            targets = aided * self.nearby_targets[rows] / jnp.asarray(network.target_size)[None]
            parts += [targets, degree, _ramps(degree[:, :1] / 5 + 0.5, _DEGREE_RAMPS)]
            columns = [own, nearby, _ramps(ranks, QUANTILES)]
            if nearby.shape[1] <= RANKED_COLUMNS:
                columns.append(_ramps(nearby / 5 + 0.5, _NEARBY_RAMPS))
            # However many they are, they don't drown the rest.
            parts += [min(0.5, 2 / own.shape[1] ** 0.5) * x for x in columns]
        return parts


class Blocks(NamedTuple):
    """Blocks of columns that multiply as one matrix does. Under `vmap`, those that don't differ
    between its items are multiplied only once.
    """

    blocks: list[Array]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks[0]), sum(block.shape[1] for block in self.blocks)

    def __matmul__(self, matrix: Array) -> Array:
        starts = list(itertools.accumulate(block.shape[1] for block in self.blocks[:-1]))
        return reduce(jnp.add, map(matmul, self.blocks, jnp.split(matrix, starts)))


@quick_jit("settings")
def fit(
    key: Array,
    inputs: Inputs,
    rows: Array,
    by_fold: list[tuple[Array, Targets]],
    wanted: Array,
    settings: "Settings",
) -> tuple[Network, ...]:
    """A network for each fold, from its nearby targets and those that it keeps of the `rows`.

    One network's steps are too small to share among cores, so they all train side by side.
    """

    def fit_one(fold: Array, nearby: Array, kept: Targets) -> Network:
        return _fit(key, fold, inputs._replace(nearby_targets=nearby), rows, kept, wanted, settings)

    stacked = jax.tree.map(lambda *x: jnp.stack(x), *by_fold)
    networks = jax.vmap(fit_one)(jnp.arange(len(by_fold)), *stacked)
    return tuple(jax.tree.map(lambda x, i=i: x[i], networks) for i in range(len(by_fold)))


def _fit(
    key: Array,
    fold: Array,
    inputs: Inputs,
    rows: Array,
    targets: Targets,
    wanted: Array,
    settings: "Settings",
) -> Network:
    """Minibatch Adam on a cosine schedule, on the `targets` of `rows`; no step unless `wanted`."""
    assert inputs.nearby_targets is not None
    key, nodes = jax.random.fold_in(key, fold), inputs.features.nodes
    count, usable = targets.shown.sum(), jnp.flatnonzero(targets.shown, size=len(rows))
    steps = settings.max_epochs * jnp.clip(count // _BATCH, _FEWEST_STEPS, _MOST_STEPS)
    sizes = Network(
        {},
        jnp.sqrt(jnp.sum(inputs.features.factors**2) / nodes) + 1e-12,
        jnp.sqrt(jnp.sum(inputs.nearby_targets**2, axis=0) / nodes) + 0.01,
    )

    def loss(weights: VariableDict, key: Array) -> Array:
        draws = jax.random.uniform(key, (_BATCH,), count.dtype)
        batch = usable[jnp.minimum(draws * count, count - 1).astype(jnp.int32)]
        aided = (jnp.arange(_BATCH) >= round(_UNAIDED * _BATCH))[:, None].astype(count.dtype)
        x = jnp.hstack(inputs.at(rows[batch], sizes, aided))
        # Flax derives a key of its own for each use, so one key serves the draws and the dropout.
        return targets.at(batch).losses(apply_mlp(weights, x, settings.dropout, key)).mean()

    cosine = optax.cosine_decay_schedule(settings.learning_rate, 1)
    optimizer = optax.chain(
        optax.add_decayed_weights((*settings.weight_decay, _DECAY / nonzero(count))[0]),
        optax.adam(lambda step: cosine(step.astype(steps.dtype) / steps)),
    )
    weights = init_mlp(
        key, jnp.hstack(inputs.at(rows[:1], sizes)), settings.hidden, targets.values.shape[1]
    )
    taken = jnp.where(wanted, steps, 0).astype(jnp.int32)
    trained = train(loss, weights, optimizer, key, taken, every=50)
    return sizes._replace(weights=trained.params)


@quick_jit()
def scores(network: Network, inputs: Inputs) -> Array:
    """`[2, 1, nodes, outputs]`: logits or numbers, with the nearby targets and without."""
    features, context, mesh = inputs.features, inputs.context, inputs.features.walk.mesh
    if mesh is None:
        return _scores(network, inputs, _NODES_AT_ONCE)

    # Each device scores its own nodes, so it gets what has a row for each, with that axis first.
    def on_device(own: Inputs, network: Network) -> Array:
        own = own._replace(
            features=own.features._replace(depths=own.features.depths.swapaxes(0, 1))
        )
        at_once = min(_NODES_AT_ONCE, -(-len(own.features.factors) // mesh.size))
        return jnp.moveaxis(_scores(network, own, at_once), 2, 0)

    unused: Any = None
    features = features._replace(
        walk=unused, own=unused, depths=features.depths.swapaxes(0, 1), nodes=unused
    )
    own = Inputs(features, context, inputs.nearby_targets)
    return jnp.moveaxis(map_rows(on_device, mesh, own, network), 0, 2)


def _scores(network: Network, inputs: Inputs, at_once: int) -> Array:
    nodes = len(inputs.features.factors)
    batches = -(-nodes // at_once)
    rows = jnp.minimum(jnp.arange(batches * -(-nodes // batches)), nodes - 1).reshape(batches, -1)

    def score(rows: Array) -> Array:
        def given(aided: Array) -> Array:
            return apply_mlp(network.weights, Blocks(inputs.at(rows, network, aided)))

        return jax.vmap(given)(jnp.array([1, 0], network.factor_size.dtype))

    return jax.lax.map(score, rows).swapaxes(0, 1).reshape(2, 1, rows.size, -1)[:, :, :nodes]


def _ramps(x: Array, count: int) -> Array:
    """Each column as `count` ramps that rise in turn as it goes from 0 to 1.

    A weighted sum of them is any piecewise linear curve (Gorishniy et al. 2022), which lets an MLP
    follow one column's bends as trees do.
    """
    position = x[:, :, None] * count - jnp.arange(count, dtype=x.dtype)[None, None]
    return (jnp.clip(position, 0, 1) - 0.5).reshape(len(x), -1)

"""What is known of the nodes' classes or numbers, and its folds."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.graph.compiling import quick_jit

FOLDS = 5
# In place of a fold: the validation labels, which even the final fit doesn't see; and the labels
# that every fit sees.
VALIDATION, NEVER_HELD = FOLDS, -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Targets:
    values: Array  # [nodes, outputs]: one-hot rows or a standardised number; zero if unknown
    shown: Array  # [nodes, 1]: 1 where the target is known, else 0
    numerical: bool = dataclasses.field(metadata={"static": True})

    def at(self, rows: Array | slice) -> "Targets":
        return Targets(self.values[rows], self.shown[rows], self.numerical)

    def only(self, kept: Array) -> "Targets":
        """Hide all but the `kept` ones, which are `[nodes]` booleans."""
        values, shown = (jnp.where(kept[:, None], x, 0) for x in (self.values, self.shown))
        return Targets(values, shown, self.numerical)

    def mean(self) -> Array:
        return self.values.sum(axis=0) / nonzero(self.shown.sum())

    def losses(self, outputs: Array) -> Array:
        """`[nodes]`: the log loss, or the squared error; zero where the target is unknown."""
        if self.numerical:
            return (self.shown * (outputs - self.values) ** 2)[:, 0]
        return optax.softmax_cross_entropy(outputs, self.values)

    def predictions(self, outputs: Array) -> Array:
        """Probabilities from logits. Numbers stay as they are."""
        return outputs if self.numerical else jax.nn.softmax(outputs)


class Standard(NamedTuple):
    """Each column's mean and standard deviation."""

    mean: Array
    deviation: Array

    @classmethod
    def fit(cls, x: Array, counted: Array) -> "Standard":
        """Of the rows that are `counted`, `[rows, 1]` booleans."""
        shares = counted[:, 0].astype(x.dtype) / counted.sum().astype(x.dtype)
        mean = matmul(shares, jnp.where(counted, x, 0))
        return cls(mean, jnp.sqrt(matmul(shares, jnp.where(counted, x - mean[None], 0) ** 2)))

    def __call__(self, x: Array, floor: float = 0.0) -> Array:
        return (x - self.mean[None]) / nonzero(jnp.maximum(self.deviation, floor))[None]


@quick_jit(optimize=False)
def as_targets(known: Array, scale: Standard | None) -> Targets:
    """From one-hot rows; or, with their `scale`, from `[nodes]` numbers with NaN if unknown."""
    if scale is None:
        return Targets(known, known.any(axis=1, keepdims=True).astype(known.dtype), False)
    shown = ~jnp.isnan(known[:, None])
    values = jnp.where(shown, scale(jnp.where(shown, known[:, None], 0)), 0)
    return Targets(values, shown.astype(known.dtype), True)


class Folds(NamedTuple):
    """The labelled nodes in random order, those that validate first, and then padding."""

    rows: Array  # [room]: nodes
    targets: Targets  # of those nodes; unknown in the padding
    fold: Array  # [room]

    @classmethod
    def deal(cls, key: Array, training: Targets, validation: Targets | None, room: int) -> "Folds":
        """Each fold gets its share of every class. The result doesn't depend on the padding."""
        both, validates = training, jnp.zeros(len(training.shown), bool)
        if validation is not None:
            validates = (validation.shown > training.shown)[:, 0]
            both = jax.tree.map(jnp.add, training, validation.only(validates))
        real = jnp.arange(room) < jnp.sum(both.shown > 0)
        rows = jnp.flatnonzero(both.shown, size=room)
        draws = jax.random.uniform(key, (room,), jnp.float32) - validates[rows].astype(jnp.float32)
        rows = rows[jnp.argsort(jnp.where(real, draws, 2))]

        targets, validates = both.at(rows).only(real), validates[rows] & real
        trains, classes = real & ~validates, targets.values.argmax(axis=1)
        # A class's only member is never held out, since every fit needs it.
        sizes = jax.ops.segment_sum(trains.astype(jnp.int32), classes, targets.values.shape[1])
        spare = trains & (sizes[classes] > 1)
        by_class = jnp.argsort(jnp.where(spare, classes, len(sizes)), stable=True)
        dealt = jnp.zeros(room, int).at[by_class].set(jnp.arange(room) % FOLDS)
        fold = jnp.where(spare, dealt, jnp.where(validates, VALIDATION, NEVER_HELD))
        return cls(rows, targets, fold)

    def without(self, fold: Array | int) -> Targets:
        """The rows' targets that train when `fold` is held out."""
        return self.targets.only((self.fold != fold) & (self.fold != VALIDATION))

    def on_nodes(self, targets: Targets, nodes: int) -> Targets:
        """Targets of the rows, as those of all the nodes."""
        return jax.tree.map(
            lambda x: jnp.zeros((nodes, x.shape[1]), x.dtype).at[self.rows].add(x), targets
        )

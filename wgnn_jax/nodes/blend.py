"""The head that weighs several models' scores: a Flax module, trained on held-out targets."""

from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.arrays import nonzero
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.learning.training import train
from wgnn_jax.nodes.targets import Targets

# With no labels, the models get equal weights. These are their total for class scores of unit
# spread, and how hard it is held there. For numbers the total is 1.
_PRIOR_TOTAL, _PRIOR_STRENGTH = 2.0, 0.2
_STEPS, _LEARNING_RATE = 150, 0.1


class WeightedSum(nn.Module):
    """Sums `[models, rows, outputs]` with a weight for each model and an offset for each output."""

    @nn.compact
    def __call__(self, scores: Array) -> Array:
        weights = self.param("weights", nn.initializers.zeros, scores.shape[:1])
        offsets = self.param("offsets", nn.initializers.zeros, scores.shape[2:])
        return jnp.tensordot(weights, scores, 1, precision="highest") + offsets[None]


class Blend(NamedTuple):
    weights: Array  # [models]: none is negative
    offsets: Array  # [outputs]

    def __call__(self, scores: Array) -> Array:
        return cast(Array, WeightedSum().apply({"params": self._asdict()}, scores))


@quick_jit()
def fit_blend(
    scores: Array, targets: Targets, usable: Array, evenness: float
) -> tuple[Blend, Array]:
    """The blend of the `usable` models that best predicts the known targets; and a learning curve.

    It maximises the likelihood, so its probabilities are calibrated. `evenness` pulls the weights
    towards each other, since a few labels can't tell similar models apart.
    """
    usable, rows = usable.astype(scores.dtype), nonzero(targets.shown.sum())
    count, total, spread = usable.sum(), 1.0, jnp.ones_like(usable)
    if not targets.numerical:
        scores = scores - scores.mean(axis=2, keepdims=True)
        power = jnp.sum(targets.shown[None] * scores**2, axis=(1, 2)) / (rows * scores.shape[2])
        total, spread = _PRIOR_TOTAL, jnp.sqrt(jnp.where(power > 1e-12, power, 1))
    scores = scores * (usable / spread)[:, None, None]

    def loss(blend: Blend, _: Array | None = None) -> Array:
        weights = blend.weights * usable
        uneven, excess = usable * (weights - weights.sum() / count), weights.sum() - total
        penalty = evenness * count * jnp.sum(uneven**2) + _PRIOR_STRENGTH * excess**2
        return (targets.loss(blend(scores)) + penalty + jnp.sum(blend.offsets**2) / 2) / rows

    schedule = optax.cosine_decay_schedule(_LEARNING_RATE * total / 2, _STEPS)
    optimizer = optax.chain(
        optax.adam(schedule, b2=0.95),
        optax.masked(optax.keep_params_nonnegative(), Blend._make((True, False))),
    )
    start = Blend(usable * total / count, jnp.zeros(scores.shape[2], scores.dtype))
    key = jax.random.key(0)  # The loss draws nothing.
    trained = train(loss, start, optimizer, key, _STEPS, lambda b: -loss(b), _STEPS, every=10)
    weights, offsets = trained.params
    return Blend(weights * usable / spread, offsets), trained.history

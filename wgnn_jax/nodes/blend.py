"""The head that weighs several models' scores: a Flax module, trained on held-out targets."""

import itertools
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.arrays import matmul, nonzero
from wgnn_jax.learning.training import train
from wgnn_jax.nodes.targets import Targets

# With no labels, the models get equal weights. These are their total for class scores of unit
# spread, and how hard it is held there. For numbers the total is 1.
_PRIOR_TOTAL, _PRIOR_STRENGTH = 2.0, 0.2
_STEPS, _LEARNING_RATE = 150, 0.1


class WeightedSum(nn.Module):
    """Sums `[models, rows, outputs]` with a weight for each model and an offset for each output.

    The models may come in several arrays, which are then never copied into one.
    """

    @nn.compact
    def __call__(self, *parts: Array) -> Array:
        *starts, models = itertools.accumulate(map(len, parts))
        weights = self.param("weights", nn.initializers.zeros, (models,))
        total = self.param("offsets", nn.initializers.zeros, parts[0].shape[2:])[None]
        for own, scores in zip(jnp.split(weights, starts), parts, strict=True):
            total += jnp.tensordot(own, scores, 1, precision="highest")
        return total


class Blend(NamedTuple):
    weights: Array  # [models]: none is negative
    offsets: Array  # [outputs]

    def __call__(self, *parts: Array) -> Array:
        return cast(Array, WeightedSum().apply({"params": self._asdict()}, *parts))


def fit_blends(
    scores: Array, targets: Targets, counted: Array, usable: Array, evenness: float
) -> tuple[Blend, Array]:
    """Blends of the `usable` models, stacked along a first axis; and their mean learning curve.

    Each best predicts the known targets among its row of `counted`, `[blends, rows]`. It maximises
    the likelihood, so its probabilities are calibrated. `evenness` pulls the weights towards each
    other, since a few labels can't tell similar models apart.
    """
    usable, counted = usable.astype(scores.dtype)[None], counted * targets.shown.T
    count, rows = usable.sum(), nonzero(counted.sum(axis=1, keepdims=True))
    total, scale = 1.0, usable * jnp.ones_like(rows)
    if not targets.numerical:
        scores = scores - scores.mean(axis=2, keepdims=True)
        power = matmul(counted, jnp.mean(scores**2, axis=2).T) / rows
        total, scale = _PRIOR_TOTAL, usable * jax.lax.rsqrt(jnp.where(power > 1e-12, power, 1))

    def loss(blends: Blend, _: Array | None = None) -> Array:
        weights = blends.weights * usable
        whole = weights.sum(axis=1, keepdims=True)
        penalties = (
            evenness * count * usable * (weights - whole / count) ** 2,
            _PRIOR_STRENGTH * (whole - total) ** 2,
            blends.offsets**2 / 2,
        )
        outputs = jax.vmap(lambda blend: blend(scores))(Blend(weights * scale, blends.offsets))
        terms = jnp.hstack([counted * jax.vmap(targets.losses)(outputs), *penalties])
        return jnp.sum(terms / rows) / len(rows)

    schedule = optax.cosine_decay_schedule(_LEARNING_RATE * total / 2, _STEPS)
    optimizer = optax.chain(
        optax.adam(schedule, b2=0.95),
        optax.masked(optax.keep_params_nonnegative(), Blend._make((True, False))),
    )
    offsets = jnp.zeros((len(rows), scores.shape[2]), scores.dtype)
    start = Blend(usable * total / count * jnp.ones_like(rows), offsets)
    trained = train(loss, start, optimizer, None, _STEPS, lambda b: -loss(b), _STEPS, every=10)
    return Blend(trained.params.weights * scale, trained.params.offsets), trained.history

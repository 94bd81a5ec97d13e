"""The default imputer's network: an autoencoder that sees the holes and learns on hidden cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import Trained, train
from wgnn_jax.tables.gaussian import AnyGaussian, condition, is_wide
from wgnn_jax.tables.hiding import Hidden
from wgnn_jax.tables.warps import Layout

BATCH = 256
_HIDDEN_SHARE = 0.25  # Of a minibatch's cells, which the network then learns to restore.
_WEIGHT_DECAY = 0.1
_WARM_UP_STEPS = 30


class Denoiser(NamedTuple):
    layout: Layout
    gaussian: AnyGaussian  # of the warped form
    weights: VariableDict


class Guess(NamedTuple):
    linear: Array  # the Gaussian's, in the warped form
    warped: Array  # the network's, in that form
    standard: Array  # the network's in the standard form, with log probabilities for categories


@jax.jit(static_argnums=(0, 1))
def initial_weights(width: int, hidden: int, key: Array) -> VariableDict:
    return init_mlp(key, jnp.zeros((1, 2 * width)), (hidden, hidden), 2 * width)


def denoise(model: Denoiser, warped: Array, holes: Array) -> Guess:
    """The network corrects the Gaussian's fill."""
    layout, width = model.layout, warped.shape[1]
    linear = condition(model.gaussian, warped, holes)
    inputs = jnp.hstack([jnp.clip(linear, -5, 5), 2 * holes - 0.5])
    outputs = apply_mlp(model.weights, inputs)
    standard = layout.unwarped(linear)
    logits = layout.log_softmax(jnp.log(jnp.maximum(standard, 0.03)) + outputs[:, width:])
    standard = jnp.where(layout.categorical[None], logits, standard + outputs[:, width:])
    return Guess(linear, linear + outputs[:, :width], standard)


@jax.jit
def fit_denoiser(
    model: Denoiser,
    x: Array,
    checked: tuple[Array, Array],
    examples: Hidden,
    steps: int,
    rate: float,
    key: Array,
) -> Trained[VariableDict]:
    """Learns to restore hidden cells of `x`. `checked` is rows, and their held cells.

    Where columns go missing together, half of the rows hide them as one of the `examples` does.
    """
    layout, warped = model.layout, model.layout.warped(x)
    batch = min(BATCH, len(x)) if is_wide(*x.shape) else BATCH

    def error(weights: VariableDict, shown: Array, truth: Array, truth_warped: Array) -> Array:
        guess = denoise(model._replace(weights=weights), shown, jnp.isnan(shown).astype(x.dtype))
        wanted, truth = ~jnp.isnan(truth), jnp.nan_to_num(truth)
        squares = (guess.warped - jnp.nan_to_num(truth_warped)) ** 2
        squares = squares / 2 + optax.huber_loss(guess.standard, truth, delta=3.0)
        losses = jnp.where(layout.categorical[None], -truth * guess.standard, squares)
        return jnp.sum(losses * wanted) / len(shown)

    def loss(weights: VariableDict, key: Array) -> Array:
        draws = jax.random.uniform(key, (batch, 2 + x.shape[1]))
        rows, example = (draws[:, :2] * len(x)).astype(jnp.int32).T
        as_example = examples.patterned[None] & (jnp.arange(batch) % 2 == 0)[:, None]
        at_random = draws[:, 2 + layout.owner] < _HIDDEN_SHARE
        hidden = jnp.where(as_example, examples.cells[example], at_random)
        shown = jnp.where(hidden, jnp.nan, warped[rows])
        return error(weights, shown, jnp.where(hidden, x[rows], jnp.nan), warped[rows])

    def score(weights: VariableDict) -> Array:
        return -error(weights, layout.warped(checked[0]), checked[1], layout.warped(checked[1]))

    def schedule(step: ArrayLike) -> Array:
        return rate * jnp.minimum((step + 1) / _WARM_UP_STEPS, 1 - step / steps)

    optimizer = optax.chain(
        optax.clip_by_global_norm(3.0), optax.adamw(schedule, b2=0.99, weight_decay=_WEIGHT_DECAY)
    )
    return train(loss, model.weights, optimizer, key, steps, score, steps // 2, every=50)


class FirstFill(NamedTuple):
    guesses: Array  # [guesses, rows, width], standardised; the last is the network's own
    filled: Array  # warped


@jax.jit
def first_fill(model: Denoiser, x: Array) -> FirstFill:
    """The guesses that need no other row: the mean, the Gaussian's, and the network's two."""
    layout, holes, warped = model.layout, jnp.isnan(x), model.layout.warped(x)
    guess, categorical = denoise(model, warped, holes.astype(x.dtype)), layout.categorical[None]
    direct = jnp.where(categorical, jnp.exp(guess.standard), guess.standard)
    indirect = jnp.where(categorical, direct, layout.unwarped(guess.warped))
    mean = jnp.where(categorical, layout.unwarped(model.gaussian.mean[None]), 0 * direct)
    filled = jnp.where(holes, jnp.where(categorical, layout.warped(direct), guess.warped), warped)
    return FirstFill(jnp.stack([mean, layout.unwarped(guess.linear), indirect, direct]), filled)

"""The default imputer's network: an autoencoder that sees the holes and learns on hidden cells."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.nn.heads import MLP
from wgnn_jax.tasks.gaussian import Gaussian
from wgnn_jax.tasks.training import Trained, train

BATCH, _HIDDEN_SHARE, _WEIGHT_DECAY = 256, 0.25, 0.1


class Layout(NamedTuple):
    """Of the encoded columns. Numbers have a standardised form, and a warped one nearer normal."""

    owner: Array  # [width]: the table's column that each encodes
    categorical: Array  # [width]: booleans
    warp: Array  # [4, width]: warped = (asinh((standard - warp[0]) / warp[1]) - warp[2]) / warp[3]
    limits: Array  # [2, width], standardised

    def warped(self, x: Array) -> Array:
        return (jnp.arcsinh((x - self.warp[:1]) / self.warp[1:2]) - self.warp[2:3]) / self.warp[3:]

    def unwarped(self, t: Array) -> Array:
        x = jnp.sinh(jnp.clip(t * self.warp[3:] + self.warp[2:3], -30, 30))
        return jnp.clip(x * self.warp[1:2] + self.warp[:1], self.limits[:1], self.limits[1:])

    def log_softmax(self, logits: Array) -> Array:
        """Within each column's categories."""
        logits = 12 * jnp.tanh(logits / 12)
        totals = jax.ops.segment_sum(jnp.exp(logits).T, self.owner, len(self.owner))
        return logits - jnp.log(totals[self.owner].T)


class Denoiser(NamedTuple):
    layout: Layout
    gaussian: Gaussian  # of the warped form
    params: Any


class Guess(NamedTuple):
    linear: Array  # warped
    warped: Array
    standard: Array  # log probabilities for categories


@jax.jit(static_argnums=(0, 1))
def initial_params(width: int, hidden: int, key: Array) -> Any:
    return _network(width, hidden).init(key, jnp.zeros((1, 2 * width)))


def denoise(model: Denoiser, warped: Array, holes: Array) -> Guess:
    """The network corrects the Gaussian's fill."""
    layout, width = model.layout, warped.shape[1]
    linear = model.gaussian.condition(warped, holes)
    inputs = jnp.hstack([jnp.clip(linear, -5, 5), 2 * holes - 0.5])
    outputs: Any = _network(width, len(model.params["params"]["bias_0"])).apply(
        model.params, inputs
    )
    standard = layout.unwarped(linear)
    logits = layout.log_softmax(jnp.log(jnp.maximum(standard, 0.03)) + outputs[:, width:])
    standard = jnp.where(layout.categorical[None], logits, standard + outputs[:, width:])
    return Guess(linear, linear + outputs[:, :width], standard)


@jax.jit
def fit_denoiser(
    model: Denoiser, x: Array, checked: tuple[Array, Array], steps: int, rate: float, key: Array
) -> Trained:
    """Learns to restore cells of `x` hidden at random. `checked` is rows, and their held cells."""
    layout, warped = model.layout, model.layout.warped(x)

    def error(params: Any, shown: Array, truth: Array, truth_warped: Array) -> Array:
        guess = denoise(model._replace(params=params), shown, jnp.isnan(shown).astype(x.dtype))
        wanted, truth = ~jnp.isnan(truth), jnp.nan_to_num(truth)
        squares = (guess.warped - jnp.nan_to_num(truth_warped)) ** 2
        squares = squares / 2 + optax.huber_loss(guess.standard, truth, delta=3.0)
        losses = jnp.where(layout.categorical[None], -truth * guess.standard, squares)
        return jnp.sum(losses * wanted) / len(shown)

    def loss(params: Any, key: Array) -> Array:
        draws = jax.random.uniform(key, (BATCH, 1 + x.shape[1]))
        rows = (draws[:, 0] * len(x)).astype(jnp.int32)
        hidden = draws[:, 1 + layout.owner] < _HIDDEN_SHARE
        shown = jnp.where(hidden, jnp.nan, warped[rows])
        return error(params, shown, jnp.where(hidden, x[rows], jnp.nan), warped[rows])

    def score(params: Any) -> Array:
        return -error(params, layout.warped(checked[0]), checked[1], layout.warped(checked[1]))

    def schedule(step: Any) -> Array:
        return rate * jnp.minimum((step + 1) / 30, 1 - step / steps)

    optimizer = optax.chain(
        optax.clip_by_global_norm(3.0), optax.adamw(schedule, b2=0.99, weight_decay=_WEIGHT_DECAY)
    )
    return train(loss, model.params, optimizer, key, steps, score, steps // 2, every=50)


def _network(width: int, hidden: int) -> MLP:
    return MLP(2 * width, (hidden, hidden), 0.0)

"""The default imputer's network: an autoencoder that sees the holes and learns on hidden cells."""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.typing import VariableDict
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.learning.networks import apply_mlp
from wgnn_jax.learning.training import Trained, train
from wgnn_jax.tables.blocks import in_blocks
from wgnn_jax.tables.gaussian import AnyGaussian, Gaussian, condition
from wgnn_jax.tables.host import fetched
from wgnn_jax.tables.minibatches import Minibatches
from wgnn_jax.tables.padding import Room, resized
from wgnn_jax.tables.randomness import Key, split, uniform
from wgnn_jax.tables.warps import Layout

CHECKED_ROWS = 1024  # Early stopping looks at no more rows than this.
_WEIGHT_DECAY = 0.1
_WARM_UP_STEPS = 30


class Denoiser(NamedTuple):
    layout: Layout
    gaussian: AnyGaussian  # of the warped form
    weights: VariableDict

    def padded(self, width: int) -> "Denoiser":
        if width == len(self.layout.owner):
            return self
        assert isinstance(self.gaussian, Gaussian), "A wide table is not padded."
        weights = _resized_weights(self.weights, width)
        return Denoiser(self.layout.padded(width), self.gaussian.resized(width), weights)


class Guess(NamedTuple):
    linear: Array  # the Gaussian's, in the warped form
    warped: Array  # the network's, in that form
    standard: Array  # the network's in the standard form, with log probabilities for categories


class _Cells(NamedTuple):
    """Rows in both forms."""

    standard: AnyArray
    warped: AnyArray


class _Lesson(NamedTuple):
    """What the network trains on, with padding."""

    cells: _Cells
    minibatches: Minibatches
    shown: AnyArray  # the checked rows, warped
    held: _Cells  # their held cells, with NaN elsewhere
    checked: int  # how many of those rows are real


def initial_weights(width: int, hidden: int, key: Key) -> VariableDict:
    """As `nn.MLP` draws them, but with no program to compile, and whatever the padding."""
    sizes, layers = (2 * width, hidden, hidden, 2 * width), {}
    for index, (shape, own) in enumerate(zip(pairwise(sizes), split(key, 3), strict=True)):
        layers[f"kernel_{index}"] = (2 * uniform(own, shape) - 1) / shape[0] ** 0.5
        layers[f"bias_{index}"] = np.zeros(shape[1], np.float32)
    return {"params": layers}


def _resized_weights(weights: VariableDict, width: int) -> VariableDict:
    """The inputs and the outputs each have two halves, with one entry for each column."""

    def halves(x: AnyArray) -> AnyArray:
        return resized(x.reshape(*x.shape[:-1], 2, -1), width).reshape(*x.shape[:-1], -1)

    layers = fetched(dict(weights["params"]))
    outputs = {name: halves(layers[name]) for name in ("kernel_2", "bias_2")}
    return {"params": layers | outputs | {"kernel_0": halves(layers["kernel_0"].T).T}}


def denoise(model: Denoiser, warped: Array, holes: Array) -> Guess:
    """The network corrects the Gaussian's fill."""
    layout, linear = model.layout, condition(model.gaussian, warped, holes)
    inputs = jnp.hstack([jnp.clip(linear, -5, 5), (2 * holes - 0.5) * (layout.owner >= 0)[None]])
    corrections = jnp.split(apply_mlp(model.weights, inputs), 2, axis=1)
    standard = layout.unwarped(linear)
    logits = layout.log_softmax(jnp.log(jnp.maximum(standard, 0.03)) + corrections[1])
    standard = jnp.where(layout.categorical[None], logits, standard + corrections[1])
    return Guess(linear, linear + corrections[0], standard)


def fit_denoiser(
    model: Denoiser,
    x: AnyArray,
    checked: tuple[AnyArray, AnyArray],
    minibatches: Minibatches,
    steps: ArrayLike,
    rate: float,
    room: Room,
) -> Trained[VariableDict]:
    """Learns to restore hidden cells of `x`. `checked` is rows, and their held cells.

    The `minibatches` are padded already, and there are at least `steps` of them.
    """

    def in_both_forms(cells: AnyArray, rows: int, fill: float) -> _Cells:
        forms = cells, model.layout.warped(cells)
        return _Cells._make(resized(form, rows, room.width, fill=fill) for form in forms)

    most_checked = min(room.rows, CHECKED_ROWS)
    lesson = _Lesson(
        cells=in_both_forms(x, room.rows, fill=0),
        minibatches=minibatches,
        shown=in_both_forms(checked[0], most_checked, fill=0).warped,
        held=in_both_forms(checked[1], most_checked, fill=np.nan),
        checked=len(checked[0]),
    )
    trained = fetched(_train(model.padded(room.width), lesson, steps, rate))
    return trained._replace(params=_resized_weights(trained.params, x.shape[1]))


@quick_jit()
def _train(model: Denoiser, lesson: _Lesson, steps: Array, rate: float) -> Trained[VariableDict]:
    layout, (x, warped), minibatches = model.layout, lesson.cells, lesson.minibatches
    # As one vector, the weights take a few kernels to update, and not a few for each array.
    start, unravel = ravel_pytree(model.weights)

    def error(weights: Array, shown: Array, cells: _Cells) -> Array:
        holes = jnp.isnan(shown).astype(x.dtype)
        guess = denoise(model._replace(weights=unravel(weights)), shown, holes)
        wanted = ~jnp.isnan(cells.standard)
        truth, truth_warped = (jnp.where(wanted, form, 0) for form in cells)
        squares = (guess.warped - truth_warped) ** 2
        squares = squares / 2 + optax.huber_loss(guess.standard, truth, delta=3.0)
        losses = jnp.where(layout.categorical[None], -truth * guess.standard, squares)
        return jnp.sum(losses * wanted)

    def loss(weights: Array, step: Array, _: None) -> tuple[Array, Array]:
        rows, hidden = minibatches.rows[step], minibatches.masks[minibatches.picks[step]]
        wanted = _Cells(jnp.where(hidden, x[rows], jnp.nan), warped[rows])
        shown = jnp.where(hidden, jnp.nan, wanted.warped)
        return error(weights, shown, wanted) / len(rows), step + 1

    def score(weights: Array) -> Array:
        return -error(weights, jnp.asarray(lesson.shown), lesson.held) / lesson.checked

    def schedule(step: ArrayLike) -> Array:
        return rate * jnp.minimum((step + 1) / _WARM_UP_STEPS, 1 - step / steps)

    optimizer = optax.chain(
        optax.clip_by_global_norm(3.0), optax.adamw(schedule, b2=0.99, weight_decay=_WEIGHT_DECAY)
    )
    trained = train(
        loss, start, optimizer, None, steps, score, steps // 2, every=50, state=jnp.int32(0)
    )
    return Trained(unravel(trained.params), *trained[1:])


class FirstFill(NamedTuple):
    guesses: AnyArray  # [rows, guesses, width], standardised; the last is the network's own
    filled: AnyArray  # warped


def first_fill(model: Denoiser, x: AnyArray, room: Room) -> FirstFill:
    """The guesses that need no other row: the mean, the Gaussian's, and the network's two."""
    padded = jax.device_put(model.padded(room.width))
    warped = resized(fetched(model.layout).warped(x), room.width)
    found = in_blocks(lambda part: _first_fill(padded, part), warped, room.block)
    return FirstFill._make(resized(part, x.shape[1]) for part in found)


@quick_jit()
def _first_fill(model: Denoiser, warped: Array) -> FirstFill:
    layout, holes = model.layout, jnp.isnan(warped)
    guess = denoise(model, warped, holes.astype(warped.dtype))
    categorical = layout.categorical[None]
    direct = jnp.where(categorical, jnp.exp(guess.standard), guess.standard)
    indirect = jnp.where(categorical, direct, layout.unwarped(guess.warped))
    mean = jnp.where(categorical, layout.unwarped(model.gaussian.mean[None]), 0 * direct)
    filled = jnp.where(holes, jnp.where(categorical, layout.warped(direct), guess.warped), warped)
    return FirstFill(jnp.stack([mean, layout.unwarped(guess.linear), indirect, direct], 1), filled)

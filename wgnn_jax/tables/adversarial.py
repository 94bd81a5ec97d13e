"""Training GINN's autoencoder against a Wasserstein critic with a gradient penalty."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array

from wgnn_jax.graph.means import Diffusion
from wgnn_jax.learning.networks import apply_mlp, init_mlp
from wgnn_jax.learning.training import Trained, train
from wgnn_jax.nn.ginn import GINN

_LEARNING_RATE = 1e-3
_PATIENCE = 300  # Epochs in which the loss on held-out cells doesn't fall.
_CRITIC_BATCH = 32
_CRITIC_STEPS = 5  # For each step of the autoencoder.
_CRITIC_WIDTH = 128
_CRITIC_OPTIMIZER = optax.adam(1e-5)


class RowGraph(NamedTuple):
    """A table's rows, as the nodes of a graph."""

    walk: Diffusion
    x: Array  # [rows, width]: in [0, 1], with NaN in the holes
    means: Array  # [width]


class _Critic(NamedTuple):
    weights: VariableDict
    optimizer_state: optax.OptState


@jax.jit(static_argnames=("network", "with_critic"))
def fit_autoencoder(
    network: GINN,
    graph: RowGraph,
    held: Array,
    *,
    numerical: Array,
    alpha: Array,
    with_critic: bool,
    max_steps: int,
    key: Array,
) -> Trained[VariableDict]:
    """Full-batch Adam, keeping the epoch that best restores the cells of `held` that aren't NaN.

    `numerical` marks the encoded columns that hold numbers, and `alpha` is their share of the
    table's own columns.
    """
    x, (init_key, critic_key, training_key) = graph.x, jax.random.split(key, 3)

    def loss(weights: VariableDict, critic: _Critic, key: Array) -> tuple[Array, _Critic]:
        dropout_key, critic_key, batch_key = jax.random.split(key, 3)
        logits = reconstruct(network, weights, graph, dropout_key)
        # Both terms are sums. Beside a mean over cells, the critic's would be all that counts.
        total = _reconstruction_loss(logits, x, numerical, alpha) * jnp.sum(~jnp.isnan(x))
        if not with_critic:
            return total, critic
        critic = _train_critic(critic, jax.lax.stop_gradient(logits), x, critic_key)
        return total + adversarial_loss(critic.weights, logits, x, batch_key), critic

    def score(weights: VariableDict) -> Array:
        truth = jnp.where(jnp.isnan(held).all(), x, held)
        return -_reconstruction_loss(reconstruct(network, weights, graph), truth, numerical, alpha)

    weights = network.init(init_key, *graph, method="logits")
    critic_weights = initial_critic(critic_key, x)
    critic = _Critic(critic_weights, _CRITIC_OPTIMIZER.init(critic_weights))
    optimizer = optax.adam(_LEARNING_RATE)
    return train(
        loss, weights, optimizer, training_key, max_steps, score, _PATIENCE, every=20, state=critic
    )


@jax.jit(static_argnames="network")
def reconstruct(
    network: GINN, weights: VariableDict, graph: RowGraph, dropout_key: Array | None = None
) -> Array:
    """Logits for every cell. There is dropout only if it is given a key."""
    rngs = None if dropout_key is None else {"dropout": dropout_key}
    return cast(Array, network.apply(weights, *graph, rngs is not None, method="logits", rngs=rngs))


def initial_critic(key: Array, x: Array) -> VariableDict:
    return init_mlp(key, x[:1], (_CRITIC_WIDTH, x.shape[1]), 1)


def adversarial_loss(critic: VariableDict, logits: Array, x: Array, key: Array) -> Array:
    """Low if the critic takes a batch of imputed rows for real ones."""
    return -apply_mlp(critic, _batches(logits, x, key)[1]).sum()


def _reconstruction_loss(logits: Array, truth: Array, numerical: Array, alpha: Array) -> Array:
    """α MSE + (1 - α) CE, over the cells of `truth` that are not NaN."""
    seen, truth, numerical = ~jnp.isnan(truth), jnp.nan_to_num(truth), numerical[None]

    def mean(losses: Array, cells: Array) -> Array:
        return jnp.sum(losses * cells) / jnp.maximum(cells.sum(), 1)

    squared = mean((jax.nn.sigmoid(logits) - truth) ** 2, seen & numerical)
    crossed = mean(optax.sigmoid_binary_cross_entropy(logits, truth), seen & ~numerical)
    return alpha * squared + (1 - alpha) * crossed


def _batches(logits: Array, x: Array, key: Array) -> tuple[Array, Array]:
    """Real rows and imputed ones.

    The real ones are complete rows. If there are too few, they are any rows, and their holes are
    made in the imputed rows too, so that holes can't tell the two apart.
    """
    complete, keys = ~jnp.isnan(x).any(axis=1), jax.random.split(key)
    eligible = (complete | (complete.sum() < _CRITIC_BATCH)).astype(x.dtype)
    real = x[jax.random.choice(keys[0], len(x), (_CRITIC_BATCH,), p=eligible / eligible.sum())]
    rows = jax.random.randint(keys[1], (_CRITIC_BATCH,), 0, len(x))
    imputed = jnp.where(jnp.isnan(x[rows]), jax.nn.sigmoid(logits[rows]), x[rows])
    return jnp.nan_to_num(real), jnp.where(jnp.isnan(real), 0, imputed)


def _train_critic(critic: _Critic, logits: Array, x: Array, key: Array) -> _Critic:
    def loss(weights: VariableDict, key: Array) -> Array:
        def score(rows: Array) -> Array:
            return apply_mlp(weights, rows).sum()

        real, imputed = _batches(logits, x, key)
        share = jax.random.uniform(jax.random.fold_in(key, 2), (_CRITIC_BATCH, 1), x.dtype)
        slopes = jax.grad(score)(share * real + (1 - share) * imputed)
        penalty = (jnp.sqrt(jnp.sum(slopes**2, axis=1) + 1e-12) - 1) ** 2
        return (score(imputed) - score(real)) / _CRITIC_BATCH + penalty.mean()

    def step(critic: _Critic, key: Array) -> tuple[_Critic, None]:
        gradient = jax.grad(loss)(critic.weights, key)
        updates, state = _CRITIC_OPTIMIZER.update(gradient, critic.optimizer_state)
        return _Critic._make((optax.apply_updates(critic.weights, updates), state)), None

    return jax.lax.scan(step, critic, jax.random.split(key, _CRITIC_STEPS))[0]

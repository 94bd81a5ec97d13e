"""Training GINN's autoencoder against a Wasserstein critic with a gradient penalty."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nn.ginn import GINN
from wgnn_jax.nn.heads import MLP
from wgnn_jax.tasks.settings import ImputationSettings
from wgnn_jax.tasks.training import Trained, train

_BATCH, _CRITIC_STEPS, _PATIENCE = 32, 5, 300
_CRITIC_OPTIMIZER = optax.adam(1e-5)


class Table(NamedTuple):
    walk: Diffusion
    x: Array  # in [0, 1], with NaN in the holes
    means: Array
    numerical: Array  # [columns]: booleans
    alpha: Array  # the share of the table's own columns that are numerical


def autoencoder(settings: ImputationSettings) -> GINN:
    return GINN(settings.hidden, 0.5, settings.graph, settings.skip, settings.global_term)


def critic(width: int) -> MLP:
    return MLP(1, (128, width), 0.0)


@jax.jit(static_argnames=("settings", "training"))
def reconstruct(
    settings: ImputationSettings, params: Any, table: Table, key: Array, training: bool = False
) -> Any:
    """Logits for every cell."""
    network = autoencoder(settings)
    return network.apply(params, *table[:3], training, method="logits", rngs={"dropout": key})


def reconstruction_loss(logits: Array, truth: Array, table: Table) -> Array:
    """α MSE + (1 - α) CE, over the cells of `truth` that are not NaN."""
    seen, truth, numerical = ~jnp.isnan(truth), jnp.nan_to_num(truth), table.numerical[None]
    losses = (
        (jax.nn.sigmoid(logits) - truth) ** 2,
        optax.sigmoid_binary_cross_entropy(logits, truth),
    )
    squared, crossed = (
        jnp.sum(loss * cells) / jnp.maximum(cells.sum(), 1)
        for loss, cells in zip(losses, (seen & numerical, seen & ~numerical), strict=True)
    )
    return table.alpha * squared + (1 - table.alpha) * crossed


def batches(logits: Array, x: Array, key: Array) -> tuple[Array, Array]:
    """Real rows and imputed ones.

    The real ones are complete rows. If there are too few, they are any rows, and their holes are
    made in the imputed rows too, so that holes can't tell the two apart.
    """
    complete, keys = ~jnp.isnan(x).any(axis=1), jax.random.split(key)
    eligible = (complete | (complete.sum() < _BATCH)).astype(x.dtype)
    real = x[jax.random.choice(keys[0], len(x), (_BATCH,), p=eligible / eligible.sum())]
    rows = jax.random.randint(keys[1], (_BATCH,), 0, len(x))
    imputed = jnp.where(jnp.isnan(x[rows]), jax.nn.sigmoid(logits[rows]), x[rows])
    return jnp.nan_to_num(real), jnp.where(jnp.isnan(real), 0, imputed)


def adversarial_loss(critic_params: Any, logits: Array, x: Array, key: Array) -> Array:
    scores: Any = critic(x.shape[1]).apply(critic_params, batches(logits, x, key)[1])
    return -scores.sum()


def _train_critic(state: tuple, logits: Array, x: Array, key: Array) -> tuple:
    def loss(params: Any, key: Array) -> Array:
        def score(rows: Array) -> Any:
            return jnp.sum(jnp.asarray(critic(x.shape[1]).apply(params, rows)))

        real, imputed = batches(logits, x, key)
        share = jax.random.uniform(jax.random.fold_in(key, 2), (_BATCH, 1), x.dtype)
        slopes = jax.grad(score)(share * real + (1 - share) * imputed)
        penalty = (jnp.sqrt(jnp.sum(slopes**2, axis=1) + 1e-12) - 1) ** 2
        return (score(imputed) - score(real)) / _BATCH + penalty.mean()

    def step(state: tuple, key: Array) -> tuple[tuple, None]:
        updates, moments = _CRITIC_OPTIMIZER.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    return jax.lax.scan(step, state, jax.random.split(key, _CRITIC_STEPS))[0]


@jax.jit(static_argnames="settings")
def fit_autoencoder(settings: ImputationSettings, table: Table, held: Array, key: Array) -> Trained:
    """Full-batch Adam, keeping the epoch that best restores the cells of `held` that aren't NaN."""
    x, keys = table.x, jax.random.split(key, 3)

    def loss(params: Any, rival: Any, key: Array) -> tuple[Array, Any]:
        keys = jax.random.split(key, 3)
        logits = reconstruct(settings, params, table, keys[0], training=True)
        # Both terms are sums. Beside a mean over cells, the critic's would be all that counts.
        total = reconstruction_loss(logits, x, table) * jnp.sum(~jnp.isnan(x))
        if not settings.critic:
            return total, rival
        rival = _train_critic(rival, jax.lax.stop_gradient(logits), x, keys[1])
        return total + adversarial_loss(rival[0], logits, x, keys[2]), rival

    def score(params: Any) -> Array:
        truth = jnp.where(jnp.isnan(held).all(), x, held)
        return -reconstruction_loss(reconstruct(settings, params, table, key), truth, table)

    params = autoencoder(settings).init(keys[0], *table[:3], method="logits")
    judge = critic(x.shape[1]).init(keys[1], x[:1])
    rival = judge, _CRITIC_OPTIMIZER.init(judge)
    limits = settings.max_steps, score, _PATIENCE
    return train(loss, params, optax.adam(1e-3), keys[2], *limits, every=20, state=rival)

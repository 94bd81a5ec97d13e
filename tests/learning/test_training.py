import jax
import jax.numpy as jnp
import optax

from wgnn_jax.learning.training import train


def test_training_returns_the_best_step_and_runs_out_of_patience():
    def run(score, patience):
        return train(
            lambda x, key: -x, jnp.float32(0), optax.sgd(1), jax.random.key(0), 50, score, patience
        )

    def two_hills(x):
        return jnp.maximum(-jnp.abs(x - 5), 1 - jnp.abs(x - 30))

    assert run(two_hills, 10)[:2] == (5, 5)
    assert run(two_hills, 40)[:2] == (30, 30)
    assert run(None, 1)[:2] == (50, 50)

"""`nn.MLP` as two functions. Its weights give its shape, so a trained one needs no settings."""

from collections.abc import Sequence
from typing import cast

from flax.typing import VariableDict
from jax import Array

from wgnn_jax.nn.heads import MLP, Matrix


def init_mlp(key: Array, x: Matrix, hidden: Sequence[int], outputs: int) -> VariableDict:
    """Random weights for rows like those of `x`."""
    return MLP(outputs, hidden).init(key, x)


def apply_mlp(
    weights: VariableDict, x: Matrix, dropout: float = 0.0, key: Array | None = None
) -> Array:
    """`[rows, outputs]`. A `dropout` above zero, which is for training, needs a `key`."""
    layers = weights["params"]
    *hidden, outputs = (len(layers[f"bias_{index}"]) for index in range(len(layers) // 2))
    rngs = None if key is None else {"dropout": key}
    return cast(Array, MLP(outputs, hidden, dropout).apply(weights, x, training=True, rngs=rngs))

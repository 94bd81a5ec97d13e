"""The multilayer perceptron that turns an embedding into predictions."""

from collections.abc import Sequence
from typing import Protocol

import flax.linen as nn
import jax
from jax import Array

# Uniform within ±1 / √fan_in, as for the weights of PyTorch's linear layers.
_INITIALIZER = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Matrix(Protocol):
    """An array, or something that stands for one in a product, as an `Embedding` does."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __matmul__(self, matrix: Array, /) -> Array: ...


class MLP(nn.Module):
    """A multilayer perceptron: ReLU layers with dropout, then a linear layer.

    It also takes an `Embedding`, whose full matrix it never forms.

    Attributes:
        features: The output's width.
        hidden: The widths of the hidden layers. With none, the module is linear.
        dropout: The dropout rate after each hidden layer.

    Example:
        >>> import jax, numpy as np, wgnn_jax as wg
        >>> mlp = wg.nn.MLP(features=2, hidden=(4,))
        >>> out, variables = mlp.init_with_output(jax.random.key(0), np.ones((3, 4)))
        >>> out.shape
        (3, 2)
    """

    features: int
    hidden: Sequence[int] = (128,)
    dropout: float = 0.5

    @nn.compact
    def __call__(self, x: Matrix, *, training: bool = False) -> Array:
        """Apply the network to each row.

        Args:
            x: `[rows, d]`, an array or an `Embedding`.
            training: Whether to apply dropout, which needs `rngs={"dropout": key}`.

        Returns:
            `[rows, features]`, with no final activation.
        """
        for index, width in enumerate(self.hidden):
            x = nn.relu(self._dense(index, x, width))
            x = nn.Dropout(self.dropout, deterministic=not training)(x)
        return self._dense(len(self.hidden), x, self.features)

    def _dense(self, index: int, x: Matrix, width: int) -> Array:
        # An Embedding multiplies factor by factor, so its nodes × attributes array never exists.
        kernel = self.param(f"kernel_{index}", _INITIALIZER, (x.shape[-1], width))
        bias = self.param(f"bias_{index}", nn.initializers.zeros, (width,))
        with jax.default_matmul_precision("highest"):
            return x @ kernel + bias[None]

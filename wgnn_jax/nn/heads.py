"""The network on top of an embedding."""

from collections.abc import Sequence

import flax.linen as nn
import jax
from jax import Array

from wgnn_jax.embedding.pullback import Embedding

_INITIALIZER = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class MLP(nn.Module):
    """ReLU layers with dropout, then a linear one. Takes an array or a factored `Embedding`."""

    features: int
    hidden: Sequence[int] = (128,)
    dropout: float = 0.5

    @nn.compact
    def __call__(self, x: Array | Embedding, *, training: bool = False) -> Array:
        for index, width in enumerate(self.hidden):
            x = nn.relu(self._dense(index, x, width))
            x = nn.Dropout(self.dropout, deterministic=not training)(x)
        return self._dense(len(self.hidden), x, self.features)

    def _dense(self, index: int, x: Array | Embedding, width: int) -> Array:
        # An Embedding multiplies factor by factor, so its nodes × attributes array never exists.
        kernel = self.param(f"kernel_{index}", _INITIALIZER, (x.shape[-1], width))
        bias = self.param(f"bias_{index}", nn.initializers.zeros, (width,))
        with jax.default_matmul_precision("highest"):
            return x @ kernel + bias[None]

"""Bending each numerical column so that it is nearer to normal, and bending it back.

A cell has two forms: a standard one, of mean 0 and variance 1 if it is a number and 0 or 1 if it
stands for a category; and a warped one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Warps are chosen on this many rows.
_ROWS = 5000
# In standard deviations. An asinh this wide is straight; the narrow ones are nearly logarithms.
_STRAIGHT, _BENT = 20.0, (0.03, 0.15, 0.6)
# A column with no more distinct values than this is not bent.
_FEW_VALUES = 12
# A bent warp must gain this many nats a value to be worth its distortion.
_LEAST_GAIN = 0.05


class Layout(NamedTuple):
    """Of the one-hot encoded columns."""

    owner: Array  # [width]: the table's column that each encodes
    categorical: Array  # [width]: booleans
    warp: Array  # [4, width]: warped = (asinh((standard - warp[0]) / warp[1]) - warp[2]) / warp[3]
    limits: Array  # [2, width]: the least and the greatest standard value of a fill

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


warped = jax.jit(Layout.warped)


def fit_layout(
    x: np.ndarray,
    shuffled: np.ndarray,
    owner: np.ndarray,
    categorical: np.ndarray,
    limits: np.ndarray,
) -> Layout:
    """For the standard cells `x`, whose rows `shuffled` lists in a random order."""
    sample = x[shuffled[:_ROWS]]
    warps = [_best_warp(*column) for column in zip(sample.T, categorical, strict=True)]
    return Layout._make(
        (owner, categorical, np.array(warps, x.dtype).T.copy(), limits.astype(x.dtype))
    )


def _best_warp(cells: np.ndarray, categorical: bool) -> tuple[float, float, float, float]:
    """The origin, width, mean and spread of the asinh warp under which a normal fits best."""
    cells = np.concatenate([cells[~np.isnan(cells)], np.zeros(1)])
    candidates = [(0.0, _STRAIGHT)]
    if len(np.unique(cells)) > _FEW_VALUES:
        candidates += [(at, width) for at in np.quantile(cells, [0, 0.5, 1]) for width in _BENT]

    def judged(origin: float, width: float) -> tuple[float, tuple[float, float, float, float]]:
        bent = np.arcsinh((cells - origin) / width)
        spread = (0.5 / width if categorical else bent.std()) or 1 / width
        likelihood = -np.log(spread * np.hypot(cells - origin, width)).mean()
        return likelihood - _LEAST_GAIN * (width < _STRAIGHT), (origin, width, bent.mean(), spread)

    return max((judged(*candidate) for candidate in candidates), key=lambda pair: pair[0])[1]

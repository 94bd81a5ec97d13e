"""Bending each numerical column so that it is nearer to normal, and bending it back.

A cell has two forms: a standard one, of mean 0 and variance 1 if it is a number and 0 or 1 if it
stands for a category; and a warped one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.tables.blocks import some_rows

# Warps are chosen on this many rows.
_ROWS = 5000
# In standard deviations. An asinh this wide is straight; the narrow ones are nearly logarithms.
_STRAIGHT, _BENT = 20.0, (0.03, 0.15, 0.6)
# A column with no more distinct values than this is not bent.
FEW_VALUES = 12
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


@jax.jit
def fit_layout(x: Array, owner: Array, categorical: Array, limits: Array) -> Layout:
    """For the standard cells `x`: each column's asinh warp under which a normal fits it best."""
    cells = some_rows(x, min(len(x), _ROWS))
    cells = jnp.vstack([cells, jnp.zeros_like(cells[:1])])  # So that no column is empty.
    ordered, counts = jnp.sort(cells, axis=0), jnp.sum(~jnp.isnan(cells), axis=0)
    can_bend = jnp.sum(jnp.diff(ordered, axis=0) > 0, axis=0) >= FEW_VALUES
    # The curve may bend at the least value, at the median, or at the greatest.
    bends = jnp.take_along_axis(ordered, jnp.stack([0 * counts, counts // 2, counts - 1]), axis=0)
    origins = jnp.vstack([0 * bends[:1], jnp.repeat(bends, len(_BENT), axis=0)])
    widths = jnp.array([_STRAIGHT, *_BENT * len(bends)], x.dtype)

    def judged(candidate: tuple[Array, Array]) -> tuple[Array, Array]:
        origin, width = candidate
        bent = jnp.arcsinh((cells - origin[None]) / width)
        spread = jnp.where(categorical, 0.5 / width, jnp.nanstd(bent, axis=0))
        spread = jnp.where(spread > 0, spread, 1 / width)
        slopes = jnp.nanmean(jnp.log(jnp.hypot(cells - origin[None], width)), axis=0)
        cost = jnp.where(width < _STRAIGHT, jnp.where(can_bend, _LEAST_GAIN, jnp.inf), 0)
        warp = jnp.stack([origin, width + 0 * origin, jnp.nanmean(bent, axis=0), spread])
        return jnp.log(spread) + slopes + cost, warp

    costs, warps = lax.map(judged, (origins, widths))
    best = jnp.take_along_axis(warps, costs.argmin(axis=0)[None, None], axis=0)[0]
    return Layout(owner, categorical, best, limits)

"""Bending each numerical column so that it is nearer to normal, and bending it back.

A cell has two forms: a standard one, of mean 0 and variance 1 if it is a number and 0 or 1 if it
stands for a category; and a warped one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import AnyArray, namespace, nonzero
from wgnn_jax.tables.blocks import in_blocks, some_rows
from wgnn_jax.tables.padding import resized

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

    owner: AnyArray  # [width]: the table's column that each encodes, or -1 for padding
    categorical: AnyArray  # [width]: booleans
    warp: AnyArray  # [4, width]: warped = (asinh((standard - row 0) / row 1) - row 2) / row 3
    limits: AnyArray  # [2, width]: the least and the greatest standard value of a fill

    def padded(self, width: int) -> "Layout":
        """In a column of padding, zero is zero in both forms."""
        owner, warp = resized(self.owner, width, fill=-1), resized(self.warp, width)
        warp = warp + (owner < 0)[None] * np.array([[0], [1], [0], [1]], warp.dtype)
        return Layout(owner, resized(self.categorical, width), warp, resized(self.limits, width))

    def warped(self, x: AnyArray) -> AnyArray:
        bent = namespace(self, x).arcsinh((x - self.warp[:1]) / self.warp[1:2])
        return (bent - self.warp[2:3]) / self.warp[3:]

    def unwarped(self, t: AnyArray) -> Array:
        x = jnp.sinh(jnp.clip(t * self.warp[3:] + self.warp[2:3], -30, 30))
        return jnp.clip(x * self.warp[1:2] + self.warp[:1], self.limits[:1], self.limits[1:])

    def log_softmax(self, logits: Array) -> Array:
        """Within each column's categories."""
        logits = 12 * jnp.tanh(logits / 12)
        totals = jax.ops.segment_sum(jnp.exp(logits).T, self.owner, len(self.owner))
        return logits - jnp.log(nonzero(totals)[self.owner].T)


def fit_layout(x: AnyArray, owner: np.ndarray, categorical: np.ndarray, limits: AnyArray) -> Layout:
    """For the standard cells `x`: each column's asinh warp under which a normal fits it best."""
    xp, cells = namespace(x), some_rows(x, min(len(x), _ROWS))
    cells = xp.vstack([cells, xp.zeros_like(cells[:1])])  # So that no column is empty.
    ordered, counts = xp.sort(cells, axis=0), xp.sum(~xp.isnan(cells), axis=0)
    can_bend = xp.sum(xp.diff(ordered, axis=0) > 0, axis=0) >= FEW_VALUES
    # The curve may bend at the least value, at the median, or at the greatest.
    bends = xp.take_along_axis(ordered, xp.stack([0 * counts, counts // 2, counts - 1]), axis=0)
    origins = xp.vstack([0 * bends[:1], xp.repeat(bends, len(_BENT), axis=0)])
    widths = np.array([_STRAIGHT, *_BENT * len(bends)], x.dtype)[:, None]

    def judged(candidate: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        origin, width = candidate  # Each is one row.
        moved = cells - origin
        bent = xp.arcsinh(moved / width)
        spread = xp.where(categorical[None], 0.5 / width, xp.nanstd(bent, axis=0)[None])
        spread = xp.where(spread > 0, spread, 1 / width)
        slopes = xp.nanmean(xp.log(moved**2 + width**2), axis=0)[None] / 2
        cost = xp.where(width < _STRAIGHT, xp.where(can_bend, _LEAST_GAIN, np.inf)[None], 0)
        warp = [origin, width + 0 * origin, xp.nanmean(bent, axis=0)[None], spread]
        return xp.log(spread) + slopes + cost, xp.stack(warp, axis=1)

    costs, warps = in_blocks(judged, (origins, widths), 1)
    best = xp.take_along_axis(warps, costs.argmin(axis=0)[None, None], axis=0)[0]
    return Layout(owner.astype(np.int32), categorical, best, limits)

"""Telling ratings from counts and clicks, and finding a rating that is far off its scale."""

import numpy as np

KINDS = ("ratings", "counts", "clicks")

_FEWEST_FOR_A_SHAPE = 30  # Fewer values say too little about their distribution.
# Counts reach this many times as far above their median as below it. An exponential has 3.6.
_SKEW = 3
_STEPS = 11  # A scale from 0 to 10 is the longest on which most ratings may be the lowest one.
# At most this share of the ratings, or else one, can be strays at either end of the scale.
_STRAYS = 0.01
# From so few ratings on, a stray is known if its gap is this many times the others' range.
_FEWEST_FOR_A_SCALE, _MARGIN_FOR_FEW = 5, 10


def kind_of(values: np.ndarray) -> str:
    """Values that are all equal are clicks. Those with a floor and a long tail are counts."""
    if values.min() == values.max():
        return "clicks"
    if values.min() < 0 or len(values) < _FEWEST_FOR_A_SHAPE:
        return "ratings"
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95], method="nearest")
    if high - median < _SKEW * (median - low) or values.min() < median == high:
        return "ratings"
    steps = np.unique(values[values <= usual_range(values)[1]])
    # Purchases may not go far, but nearly all are single.
    are_mostly_single = median == steps[0] == 1 and len(steps) > 2 and not (steps % 1).any()
    return "counts" if len(steps) > _STEPS or are_mostly_single else "ratings"


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """The range of the ratings, less a few that lie beyond a gap wider than the scale."""
    steps, counts = np.unique(values, return_counts=True)
    most = max(1, int(_STRAYS * len(values)))
    first, last = np.searchsorted(np.cumsum(counts), [most, len(values) - most - 1], "right")
    if len(steps) <= 2 or len(values) < _FEWEST_FOR_A_SCALE:
        first, last = 0, len(steps) - 1
    elif first == last:  # One value is not a scale, so it is joined by the nearest other.
        gaps = np.diff(steps, prepend=-np.inf, append=np.inf)
        first, last = (first - 1, last) if gaps[first] < gaps[first + 1] else (first, last + 1)
    # A few ratings may not show the whole scale.
    margin = 1 if len(values) >= _FEWEST_FOR_A_SHAPE else _MARGIN_FOR_FEW
    low, high = steps[first], steps[last]
    for step in steps[last + 1 :]:
        high = step if step - high <= margin * (high - low) else high
    for step in steps[:first][::-1]:
        low = step if low - step <= margin * (high - low) else low
    return float(low), float(high)


def is_far_off(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Whether each value is further from the scale than the scale is long."""
    return (values < 2 * low - high) | (values > 2 * high - low)

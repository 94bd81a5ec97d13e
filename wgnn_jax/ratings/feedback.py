"""Telling ratings from counts and clicks, and finding a rating that is far off its scale."""

import numpy as np

KINDS = ("ratings", "counts", "clicks")

_FEWEST_FOR_A_SHAPE = 30  # Fewer values say too little about their distribution.
# Counts reach this many times as far above their median as below it. An exponential has 3.6.
_SKEW = 3
_STEPS = 11  # A scale from 0 to 10 is the longest on which most ratings may be the lowest one.
# At most this share of the ratings, or else one, can be strays at either end of the scale.
_STRAYS = 0.01


def kind_of(values: np.ndarray) -> str:
    """Values that are all equal are clicks. Those with a floor and a long tail are counts."""
    if values.min() == values.max():
        return "clicks"
    if values.min() < 0 or len(values) < _FEWEST_FOR_A_SHAPE:
        return "ratings"
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95], method="nearest")
    if high - median < _SKEW * (median - low):
        return "ratings"
    steps = np.unique(values)
    # Purchases may not go far, but nearly all are single.
    are_mostly_single = median == steps[0] == 1 and len(steps) > 2 and not (steps % 1).any()
    return "counts" if len(steps) > _STEPS or are_mostly_single else "ratings"


def find_strays(values: np.ndarray) -> np.ndarray:
    """True for the few ratings that a gap wider than the whole scale parts from the others."""
    steps, counts = np.unique(values, return_counts=True)
    most, below = max(1, _STRAYS * len(values)), np.cumsum(counts)
    first, last = np.searchsorted(below, [most, len(values) - most - 1], "right")
    if first >= last:  # With one value left there is no scale to compare with, unless it has two.
        first, last = max(last - 1, 0), min(first + 1, len(steps) - 1)
    # A few ratings may not show the whole scale.
    margin = 1 if len(values) >= _FEWEST_FOR_A_SHAPE else 10
    while last + 1 < len(steps) and steps[last + 1] - steps[last] <= margin * (steps[last] - steps[first]):
        last += 1
    while first > 0 and steps[first] - steps[first - 1] <= margin * (steps[last] - steps[first]):
        first -= 1
    return (values < steps[first]) | (values > steps[last])

"""The usual ground costs, as matrices."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count


def line_cost(points: int | ArrayLike, power: float = 2.0) -> Array:
    """`|a_i - a_j| ** power` between points on a line; a count spaces them evenly on [0, 1]."""
    if np.ndim(points) == 0:
        count = check_count("points", points)
        steps = jnp.arange(count, dtype=float)
        return _power(jnp.abs(steps[:, None] - steps[None]) / max(count - 1, 1), power)
    points = as_float(points)
    if points.ndim != 1:
        raise ValueError(f"points must be a count or a vector, got shape {points.shape}.")
    return _power(jnp.abs(points[:, None] - points[None]), power)


def grid_cost(shape: Sequence[int], power: float = 2.0) -> Array:
    """Euclidean distance to the `power` between the cells of a grid, flattened row by row.

    Cells are square, and the longest side spans [0, 1]. For large grids, pass an ott `Grid` as the
    cost instead, which is applied one axis at a time.
    """
    sides = [check_count("Each side in shape", side) for side in shape]
    cells = jnp.indices(sides, dtype=float).reshape(len(sides), -1).T
    squared = jnp.sum((cells[:, None] - cells[None]) ** 2, axis=2) / max(max(sides) - 1, 1) ** 2
    return _power(squared, power / 2)


def spectral_cost(s: ArrayLike, squared: bool = True) -> Array:
    """The paper's cost `|s_i² - s_j²|` between factors, or its authors' code's `|s_i - s_j|`."""
    s = as_float(s)
    if s.ndim != 1:
        raise ValueError(f"s must be a vector of singular values, got shape {s.shape}.")
    gap = jnp.abs(s[:, None] - s[None])
    # Factored, because the difference of two rounded squares loses the digits that ε magnifies.
    return gap * (s[:, None] + s[None]) if squared else gap


def _power(distance: Array, power: float) -> Array:
    # At zero, the derivative of a power below 1 is infinite.
    return jnp.where(distance > 0, jnp.where(distance > 0, distance, 1) ** power, 0)

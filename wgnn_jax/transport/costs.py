"""The usual ground costs, as matrices."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count


def line_cost(points: ArrayLike, power: float = 2.0) -> Array:
    """The cost of moving mass between bins that lie on a line.

    Args:
        points: `[bins]`: the bins' positions. An integer spaces that many evenly on [0, 1].
        power: The exponent of the distance.

    Returns:
        `[bins, bins]`: `|points[i] - points[j]| ** power`.

    Raises:
        ValueError: If `points` is neither a positive integer nor a vector.

    Example:
        >>> line_cost(3).tolist()
        [[0.0, 0.25, 1.0], [0.25, 0.0, 0.25], [1.0, 0.25, 0.0]]
    """
    if np.ndim(points) == 0:
        count = check_count("points", points)
        steps = jnp.arange(count, dtype=float)
        return _power(jnp.abs(steps[:, None] - steps[None]) / max(count - 1, 1), power)
    points = as_float(points)
    if points.ndim != 1:
        raise ValueError(f"points must be a count or a vector, got shape {points.shape}.")
    return _power(jnp.abs(points[:, None] - points[None]), power)


def grid_cost(shape: Sequence[int], power: float = 2.0) -> Array:
    """The cost of moving mass between the cells of a grid, such as an image's pixels.

    Cells are square, and the longest side spans [0, 1]. For large grids, pass an ott `Grid` as the
    cost instead, which is applied one axis at a time.

    Args:
        shape: The number of cells along each axis.
        power: The exponent of the Euclidean distance.

    Returns:
        `[cells, cells]`, with the grid flattened row by row.

    Raises:
        ValueError: If a side is not a positive integer.

    Example:
        >>> grid_cost((2, 2))[0].tolist()
        [0.0, 1.0, 1.0, 2.0]
    """
    sides = [check_count("Each side in shape", side) for side in shape]
    cells = jnp.indices(sides, dtype=float).reshape(len(sides), -1).T
    squared = jnp.sum((cells[:, None] - cells[None]) ** 2, axis=2) / max(max(sides) - 1, 1) ** 2
    return _power(squared, power / 2)


def spectral_cost(s: ArrayLike, squared: bool = True) -> Array:
    """The cost of moving mass between the factors of an SVD, from Chen et al. (2021).

    Args:
        s: `[factors]`: the singular values.
        squared: True gives the paper's `|s_i² - s_j²|`. False gives `|s_i - s_j|`, which its
            authors' code uses.

    Returns:
        `[factors, factors]`.

    Raises:
        ValueError: If `s` is not a vector.

    Example:
        >>> spectral_cost([3.0, 2.0]).tolist()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    s = as_float(s)
    if s.ndim != 1:
        raise ValueError(f"s must be a vector of singular values, got shape {s.shape}.")
    gap = jnp.abs(s[:, None] - s[None])
    # Factored, because the difference of two rounded squares loses the digits that ε magnifies.
    return gap * (s[:, None] + s[None]) if squared else gap


def _power(distance: Array, power: float) -> Array:
    # At zero, the derivative of a power below 1 is infinite.
    return jnp.where(distance > 0, jnp.where(distance > 0, distance, 1) ** power, 0)

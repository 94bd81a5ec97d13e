"""Ground costs, and reading a cost argument."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_count, check_values, is_traced

if TYPE_CHECKING:
    from ott.geometry.geometry import Geometry

Cost: TypeAlias = Union[ArrayLike, "Geometry"]

_RELATIVE_EPSILON = 0.01


def line_cost(points: int | ArrayLike, power: float = 2.0) -> Array:
    """`|a_i - a_j| ** power` between points on a line; a count spaces them evenly on [0, 1].

    With `power=1` and sorted points, barycenters take a faster form on a CPU.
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
    """Euclidean distance to the `power` between the cells of a grid, flattened row by row.

    Cells are square, and the longest side spans [0, 1].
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


def read_cost(cost: Any, epsilon: Any, input_bins: int) -> tuple[Array, Any]:
    """The cost matrix and ε, checked. ε is None where it is to be relative to the matrix."""
    if hasattr(type(cost), "cost_matrix"):  # An ott Geometry; importing ott takes a second.
        cost, epsilon = _matrix_of(cost), cost.epsilon if epsilon is None else epsilon
    check_values("cost", cost, signed=True)
    cost = as_float(cost)
    if cost.ndim != 2 or len(cost) != input_bins or cost.size == 0:
        raise ValueError(
            f"cost must have shape ({input_bins}, barycenter bins), with a row for each bin of "
            f"the histograms, got {cost.shape}."
        )
    if np.ndim(epsilon) != 0:
        raise ValueError(f"epsilon must be one number, got shape {np.shape(epsilon)}.")
    if epsilon is not None and not is_traced(epsilon) and not 0 < np.asarray(epsilon) < np.inf:
        raise ValueError(f"epsilon must be positive and finite, got {epsilon}.")
    return cost, epsilon


def _matrix_of(geometry: Any) -> Array:
    # ott's Grid only applies its kernel, and forms the matrix through a low-rank geometry.
    return (geometry.to_LRCGeometry() if hasattr(geometry, "grid_size") else geometry).cost_matrix


def absolute_epsilon(cost: Array, epsilon: ArrayLike | None) -> Array:
    """`epsilon` if given, else a hundredth of the largest cost (1 where every cost is zero)."""
    if epsilon is not None:
        return jnp.asarray(epsilon).astype(cost.dtype)
    largest = jnp.max(jnp.abs(cost))
    return jnp.where(largest > 0, _RELATIVE_EPSILON * largest, 1)


@jax.jit
def log_gibbs(cost: Array, epsilon: ArrayLike | None) -> Array:
    """log K = -cost / ε."""
    return -cost / absolute_epsilon(cost, epsilon)

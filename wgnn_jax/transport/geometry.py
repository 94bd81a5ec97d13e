"""Reading a cost argument: an array or an ott `Geometry`, with its ε."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from wgnn_jax.arrays import as_float, check_values, is_traced

if TYPE_CHECKING:
    from ott.geometry.geometry import Geometry

# What the public functions take as a cost.
Cost: TypeAlias = Union[ArrayLike, "Geometry", "GroundCost"]

# The default ε as a share of the largest cost: the paper's ε, for a cost that peaks at 1.
_RELATIVE_EPSILON = 0.01
# Costs this many times the next smaller one stand for infinity, when the default ε is chosen.
_FORBIDDING_GAP = 1000.0
# In units of ε, no cost counts as more than this, so that forbidden moves need no infinities.
_LARGEST_COST = 1e9
# A cost counts as symmetric if it is so to this share of its largest entry, which allows rounding.
_ASYMMETRY = 1e-5


class GroundCost(NamedTuple):
    """A cost that is the sum of one matrix for each axis of a grid. Most have a single axis."""

    axes: tuple[Array, ...]  # each [input bins, output bins]
    epsilon: Array

    @property
    def shape(self) -> tuple[int, int]:
        """That of the whole matrix: `(input bins, output bins)`."""
        return math.prod(x.shape[0] for x in self.axes), math.prod(x.shape[1] for x in self.axes)

    def may_be_symmetric(self) -> bool:
        """False if the cost is known not to be symmetric. Traced values pass unread."""
        if any(x.shape[0] != x.shape[1] for x in self.axes):
            return False
        known = [np.nan_to_num(x, posinf=-1) for x in self.axes if not is_traced(x)]
        return all(np.abs(x - x.T).max() <= _ASYMMETRY * np.abs(x).max() for x in known)

    def matrix(self) -> Array:
        """The whole cost, with finite numbers for forbidden moves."""
        return reduce(_outer_sum, self._finite_axes())

    def log_kernel(self, symmetric: bool) -> tuple[list[Array], Array]:
        """Each axis's -cost / ε, less a shift; and the whole shift of each input bin.

        A constant added to a row of the cost changes no plan, and these make each row's largest
        entry 0. A kernel that must stay `symmetric` is shifted by one constant.
        """
        logs = [-x / self.epsilon for x in self._finite_axes()]
        shifts = [lax.stop_gradient(x).max(axis=1, keepdims=True) for x in logs]
        if symmetric:
            shifts = [jnp.full_like(x, x.max()) for x in shifts]
        shifted = [x - shift for x, shift in zip(logs, shifts, strict=True)]
        return shifted, reduce(_outer_sum, shifts)[:, 0]

    def _finite_axes(self) -> list[Array]:
        largest = _LARGEST_COST * lax.stop_gradient(self.epsilon)
        return [jnp.where(x > x.min() + largest, x.min() + largest, x) for x in self.axes]


def _outer_sum(a: Array, b: Array) -> Array:
    return (a[:, None, :, None] + b[None, :, None, :]).reshape(len(a) * len(b), -1)


def read_cost(cost: Cost, epsilon: ArrayLike | None, input_bins: int) -> GroundCost:
    """The cost and ε, checked. ε defaults to a geometry's own, or a share of the largest cost."""
    axes: Sequence[ArrayLike]
    if isinstance(cost, GroundCost):
        axes, epsilon = cost.axes, cost.epsilon if epsilon is None else epsilon
    elif hasattr(type(cost), "cost_matrix"):  # An ott Geometry; importing ott takes a second.
        with jax.default_matmul_precision("highest"):
            axes, epsilon = _read_geometry(cast("Geometry", cost), epsilon)
    else:
        axes = [cast(ArrayLike, cost)]
    for axis in axes:
        _check_matrix(axis, input_bins)
    shape = tuple(math.prod(sides) for sides in zip(*map(np.shape, axes), strict=True))
    if shape[0] != input_bins:
        raise _wrong_shape(shape, input_bins)
    if epsilon is not None and np.ndim(epsilon) != 0:
        raise ValueError(f"epsilon must be one number, got shape {np.shape(epsilon)}.")
    if epsilon is not None and not is_traced(epsilon) and not 0 < np.asarray(epsilon) < np.inf:
        raise ValueError(f"epsilon must be positive and finite, got {epsilon}.")
    matrices = tuple(map(as_float, axes))
    if epsilon is None:
        epsilon = _default_epsilon(matrices[0])
    return GroundCost(matrices, jnp.asarray(epsilon, matrices[0].dtype))


def _read_geometry(
    geometry: "Geometry", epsilon: ArrayLike | None
) -> tuple[list[Array], ArrayLike]:
    """Each axis's cost matrix, and ε."""
    from ott.geometry.geodesic import Geodesic
    from ott.geometry.graph import Graph
    from ott.geometry.grid import Grid
    from ott.geometry.low_rank import LRKGeometry

    # ott has no public way to ask what a geometry was given.
    only_kernel = geometry._cost_matrix is None and geometry._kernel_matrix is not None
    if only_kernel or isinstance(geometry, Geodesic | Graph | LRKGeometry):
        # The cost that gives this kernel back at the geometry's ε, which is 1 if it has none.
        own = 1.0 if geometry._epsilon_init is None else geometry.epsilon
        kernel = geometry.kernel_matrix
        allowed = ~(kernel < jnp.finfo(kernel.dtype).tiny)
        cost = jnp.where(allowed, -own * jnp.log(jnp.where(allowed, kernel, 1)), jnp.inf)
        return [cost], own if epsilon is None else epsilon
    parts = geometry.geometries if isinstance(geometry, Grid) else [geometry]
    return [part.cost_matrix for part in parts], geometry.epsilon if epsilon is None else epsilon


def _check_matrix(cost: ArrayLike, input_bins: int) -> None:
    if np.ndim(cost) != 2 or np.size(cost) == 0:
        raise _wrong_shape(np.shape(cost), input_bins)
    if is_traced(cost):
        return
    forbidden = np.asarray(cost) == np.inf
    check_values("cost", np.where(forbidden, 0, cost), signed=True)
    if (stuck := np.flatnonzero(forbidden.all(axis=1))).size:
        raise ValueError(f"Every cost in row {stuck[0]} is infinite, so its mass can go nowhere.")


def _wrong_shape(shape: tuple[int, ...], input_bins: int) -> ValueError:
    return ValueError(
        f"cost must have shape ({input_bins}, barycenter bins), with a row for each bin of the "
        f"histograms, got {shape}."
    )


@jax.jit
def _default_epsilon(cost: Array) -> Array:
    """A hundredth of the largest cost of an allowed move, or 1 if all of those are free."""
    sizes = jnp.abs(jnp.where(jnp.isinf(cost), 0, cost))
    ordinary = (sizes <= sizes.max() / _FORBIDDING_GAP) & jnp.isfinite(cost)
    largest_ordinary = jnp.where(ordinary, sizes, 0).max()
    smallest_other = jnp.where(ordinary | jnp.isinf(cost), jnp.inf, sizes).min()
    # If only staying in place is cheap, then the dear moves are ordinary and not forbidden.
    forbids = (largest_ordinary > 0) & (ordinary.sum() > max(cost.shape))
    forbids &= smallest_other >= _FORBIDDING_GAP * largest_ordinary
    largest = jnp.where(forbids, largest_ordinary, sizes.max())
    return jnp.where(largest > 0, _RELATIVE_EPSILON * largest, 1)

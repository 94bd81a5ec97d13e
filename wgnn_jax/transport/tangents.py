"""Helpers for the rules of `custom_jvp` functions."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from wgnn_jax.arrays import Tree


def no_tangent(x: Array) -> Array:
    """What JAX takes as the tangent of an array of integers or booleans."""
    return cast(Array, np.zeros(x.shape, jax.dtypes.float0))


def directional(
    function: Callable[..., Tree], primals: tuple[object, ...], tangents: tuple[object, ...]
) -> Tree:
    """The tangent of `function(*primals)`, with no work for tangents that are symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    dots = jax.tree.leaves(tangents)
    moving = [i for i, dot in enumerate(dots) if not isinstance(dot, SymbolicZero)]
    moving = [i for i in moving if jnp.issubdtype(leaves[i].dtype, jnp.floating)]

    def of_moving(*values: Array) -> Tree:
        changed = dict(zip(moving, values, strict=True))
        return function(
            *jax.tree.unflatten(structure, [changed.get(i, x) for i, x in enumerate(leaves)])
        )

    return jax.jvp(of_moving, [leaves[i] for i in moving], [dots[i] for i in moving])[1]

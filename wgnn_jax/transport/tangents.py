"""A helper for the rules of `custom_jvp` functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


def directional(function: Callable[..., Any], primals: tuple, tangents: tuple) -> Any:
    """The tangent of `function(*primals)`, with no work for tangents that are symbolic zeros."""
    structure: Any
    leaves, structure = jax.tree.flatten(primals)
    dots = structure.flatten_up_to(tangents)
    moving = [i for i, dot in enumerate(dots) if not isinstance(dot, SymbolicZero)]
    moving = [i for i in moving if jnp.issubdtype(leaves[i].dtype, jnp.floating)]

    def of_moving(*values: Array) -> Any:
        changed = dict(zip(moving, values, strict=True))
        return function(*structure.unflatten(changed.get(i, x) for i, x in enumerate(leaves)))

    return jax.jvp(of_moving, [leaves[i] for i in moving], [dots[i] for i in moving])[1]

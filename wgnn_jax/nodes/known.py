"""The known targets as `fit` takes them: one-hot rows, or numbers with NaN where unknown."""

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, is_traced, namespace, to_host
from wgnn_jax.graph.boundary import split_rows
from wgnn_jax.nodes.padding import resized


def as_known(name: str, known: ArrayLike, nodes: int, like: AnyArray | None = None) -> AnyArray:
    """As floats, and on the host unless it is traced, so that its labels can be counted."""
    array = namespace(known).asarray(
        known if is_traced(known) else to_host(known), jax.dtypes.canonicalize_dtype(float)
    )
    if array.ndim not in (1, 2) or len(array) != nodes or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape ({nodes}, classes), with one-hot rows, or ({nodes},) for a "
            f"number; got {array.shape}."
        )
    if like is not None and array.shape != like.shape:
        raise ValueError(f"{name} must have the shape of known, {like.shape}; got {array.shape}.")
    return array


def is_known(known: AnyArray) -> AnyArray:
    """`[nodes]` booleans."""
    return namespace(known).any(known, axis=1) if known.ndim == 2 else known == known


def only(known: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The same targets, but unknown outside these `nodes`."""
    fewer = np.full_like(known, _unknown(known))
    fewer[nodes] = known[nodes]
    return fewer


def padded_known(known: AnyArray, rows: int, mesh: Mesh | None) -> AnyArray:
    """With unknown targets up to so many `rows`, which a mesh's devices share out."""
    if mesh is not None:
        return split_rows(known, mesh, _unknown(known))
    return resized(known, rows, fill=_unknown(known))


def _unknown(known: AnyArray) -> float:
    return 0 if known.ndim == 2 else np.nan

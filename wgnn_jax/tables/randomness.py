"""Random numbers from a JAX key, or from a seed on the host, where they need no compiled program.

A host key is a tuple of integers. Like a JAX key it has no state: it gives the same numbers each
time, and is split to give others.
"""

from typing import TypeAlias

import jax
import numpy as np
from jax import Array

from wgnn_jax.arrays import AnyArray
from wgnn_jax.tables.host import fetched

Key: TypeAlias = Array | tuple[int, ...]


def split(key: Key, count: int) -> list[Key]:
    if isinstance(key, tuple):  # NumPy ignores a seed's last zeros, so these count from 1.
        return [(*key, index + 1) for index in range(count)]
    return list(jax.random.split(key, count))


def uniform(key: Key, shape: tuple[int, ...]) -> AnyArray:
    if isinstance(key, tuple):
        return np.random.default_rng(key).random(shape, np.float32)
    return fetched(jax.random.uniform(key, shape, np.float32))


def normal(key: Key, shape: tuple[int, ...], dtype: np.dtype) -> AnyArray:
    if isinstance(key, tuple):
        return np.random.default_rng(key).standard_normal(shape, np.float32).astype(dtype)
    return fetched(jax.random.normal(key, shape, dtype))


def seed_from(key: Key) -> AnyArray:
    """An integer from which a compiled program can make its own JAX key."""
    return (uniform(key, ()) * 2**24).astype(np.int32)

"""The Wasserstein layers of the default preset: factors seen at several depths of barycenters."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import matmul, namespace
from wgnn_jax.embedding.layers import Hop
from wgnn_jax.graph.means import Diffusion, running_sums
from wgnn_jax.graph.sparse import SparseMatrix


def scaled_cost(s: np.ndarray, extra_bins: int, squared: bool, epsilon: float) -> np.ndarray:
    """The spectral cost in units of its median gap, plus 1 between any two bins.

    The 1 keeps factors of equal singular values apart. Extra bins lie beyond every factor. A
    constant for each bin then makes the kernel doubly stochastic, so that hops leave the uniform
    histogram, which stands for "nothing known", as it is.
    """
    points = np.asarray(s, float) ** (2 if squared else 1)
    gaps = -np.diff(points, append=0)
    points = points / (np.median(gaps) or gaps.max() or 1)
    points = np.concatenate([points, -10.0 * np.arange(1, extra_bins + 1)])
    cost = np.abs(points[:, None] - points) + 1 - np.eye(len(points))
    kernel, scale = np.exp(-cost / epsilon), np.ones(len(points))
    for _ in range(50):
        scale = np.sqrt(scale / (kernel @ scale))
    return np.minimum(cost - epsilon * np.log(np.outer(scale, scale)), 80 * epsilon)


def first_step(means: SparseMatrix, kernel: Array, log_p: Array) -> Array:
    """One step of Algorithm 1, in which a member's term is the same in every neighbourhood.

    So the kernel is applied once a node, not once an edge. `log_p` must be of order 1, and each
    row of the result is right up to a constant.
    """
    return means @ jnp.log(matmul(jnp.exp(log_p), kernel / kernel.sum(axis=1, keepdims=True)))


def unit_rows(x: Array, power: float = 1.0) -> Array:
    """Each row over its length to the `power`; zero rows stay zero."""
    xp = namespace(x)
    length = xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True))
    return x / xp.where(length > 0, length, 1) ** power


@jax.jit(static_argnames="depths")
def at_depths(hop: Hop, u: Array, depths: tuple[int, ...]) -> Array:
    """`[depths, nodes, k]`, rows of unit length, from the factors `u`, whose entries are below 2.

    A row becomes a histogram by a softmax with one more bin, fixed at zero, which makes it
    invertible. Depth t is the mean of the first t hops.
    """

    def with_reference(u: Array) -> Array:
        log_b = hop(jnp.pad(u, ((0, 0), (0, 1))))
        return log_b[:, :-1] - log_b[:, -1:]

    def direction(x: Array) -> Array:  # A row of rounding errors has none.
        return unit_rows(jnp.where(jnp.abs(x).max(axis=-1, keepdims=True) > 1e-5, x, 0))

    return running_sums(with_reference, u, depths, direction)


def one_step_hop(graph: Diffusion, cost: np.ndarray, epsilon: float) -> Hop:
    """The hop that takes one barycenter step, by its closed form."""
    kernel = np.exp(-cost / epsilon)
    # Entries this small change nothing, and their products would be slow subnormals.
    return jax.tree_util.Partial(first_step, graph.means, np.where(kernel > 1e-12, kernel, 0))

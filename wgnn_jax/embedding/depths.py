"""The Wasserstein layers of the default preset: factors seen at several depths of barycenters."""

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from wgnn_jax.arrays import matmul, namespace, nonzero
from wgnn_jax.embedding.layers import Hop
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion, running_sums
from wgnn_jax.transport.first_step import first_step


def scaled_cost(s: Array, extra_bins: int, squared: bool, epsilon: float) -> Array:
    """The spectral cost in units of its median gap, plus 1 between any two bins.

    The 1 keeps factors of equal singular values apart. Extra bins lie beyond every factor, and so
    do factors that are zero. A constant for each bin then makes the kernel doubly stochastic, so
    that hops leave the uniform histogram, which stands for "nothing known", as it is.
    """
    points = (s / nonzero(s[0])) ** (2 if squared else 1)
    gaps, count = points - jnp.append(points[1:], 0), jnp.maximum(jnp.sum(s > 0), 1)
    ascending = lax.sort(jnp.where(jnp.arange(len(s)) < count, gaps, jnp.inf), is_stable=False)
    median = (ascending[(count - 1) // 2] + ascending[count // 2]) / 2
    points = jnp.pad(points / nonzero(jnp.where(median > 0, median, gaps.max())), (0, extra_bins))
    beyond = jnp.arange(1, len(points) + 1) - count
    points = jnp.where(beyond > 0, -10 * beyond.astype(s.dtype), points)
    cost = jnp.abs(points[:, None] - points[None]) + 1 - jnp.eye(len(points), dtype=s.dtype)
    kernel = jnp.exp(-cost / epsilon)
    scale = lax.fori_loop(0, 50, lambda _, x: jnp.sqrt(x / matmul(kernel, x)), 1 + 0 * points)
    return jnp.minimum(cost - epsilon * jnp.log(jnp.outer(scale, scale)), 80 * epsilon)


def unit_rows(x: Array, power: float = 1.0) -> Array:
    """Each row over its length to the `power`; zero rows stay zero."""
    xp = namespace(x)
    squared = xp.sum(x * x, axis=-1, keepdims=True)
    # The root of zero has no derivative, so it is never taken.
    return x / xp.sqrt(xp.where(squared > 0, squared, 1)) ** power


@quick_jit("depths")
def at_depths(hop: Hop, u: Array, depths: tuple[int, ...]) -> Array:
    """`[depths, nodes, k]`, rows of unit length, from the factors `u`, whose entries are below 2.

    A row becomes a histogram by a softmax with one more bin, fixed at zero, which makes it
    invertible. Depth t is the mean of the first t hops.
    """

    def with_reference(hop: Hop, u: Array) -> Array:
        log_b = hop(jnp.pad(u, ((0, 0), (0, 1))))
        return log_b[:, :-1] - log_b[:, -1:]

    def direction(x: Array) -> Array:  # A row of rounding errors has none.
        return unit_rows(jnp.where(jnp.abs(x).max(axis=-1, keepdims=True) > 1e-5, x, 0))

    return running_sums(Partial(with_reference, hop), u, depths, direction)


def one_step_hop(graph: Diffusion, cost: Array, epsilon: float) -> Hop:
    """The hop that takes one barycenter step."""
    return Partial(first_step, graph.means, cost, epsilon)

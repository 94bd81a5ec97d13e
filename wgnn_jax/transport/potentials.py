"""The dual potentials of each member's transport to its barycenter, and the plans they give."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.graph.segments import Grouping
from wgnn_jax.graph.tiling import one_tile
from wgnn_jax.transport.geometry import GroundCost
from wgnn_jax.transport.kernel import Kernel, log_mass


class Potentials(NamedTuple):
    """As in OTT, member e's plan is `exp((f[e, :, None] + g[e] - cost) / ε)`.

    A member that was left out has `f = -inf`, and so a plan of zeros.
    """

    f: Array  # [members, input bins]
    g: Array  # [members, bins]
    cost: GroundCost

    def plans(self, members: ArrayLike | None = None) -> Array:
        """`[members, input bins, bins]`: the mass that each moves between each pair of bins.

        Args:
            members: Positions of the members wanted. None means all of them.
        """
        f, g = (x if members is None else x[jnp.asarray(members)] for x in (self.f, self.g))
        empty = jnp.isneginf(f)[..., None]
        cost = jnp.broadcast_to(self.cost.matrix(), (*f.shape, g.shape[-1]))
        gain = jnp.where(empty, 0, f[..., None] + g[..., None, :] - cost)
        return jnp.where(empty, 0, jnp.exp(gain / self.cost.epsilon))


@jax.jit
def find_potentials(
    grouping: Grouping, histograms: Array, cost: GroundCost, log_v: Array, solved: Array
) -> Potentials:
    """From log v in the segments' order, to potentials in the caller's. `solved` is by segment."""
    cost = jax.tree.map(lambda x: x.astype(log_v.dtype), cost)
    p, (log_axes, shift) = histograms[grouping.segments.rows], cost.log_kernel(symmetric=False)
    counted = jnp.append(solved, False)[one_tile(grouping.segments).owner]
    filled = counted[:, None] & (p != 0)
    log_u = log_mass(jnp.where(filled, p, 1)) - Kernel.of(log_axes).smooth(log_v) - shift[None]
    f = jnp.where(filled, cost.epsilon * log_u, -jnp.inf)
    return Potentials(grouping.unsorted(f), grouping.unsorted(cost.epsilon * log_v), cost)

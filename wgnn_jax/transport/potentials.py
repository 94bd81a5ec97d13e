"""The dual potentials of each member's transport to its barycenter, and the plans they give."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from wgnn_jax.graph.segments import Grouping
from wgnn_jax.graph.tiling import one_tile
from wgnn_jax.transport.geometry import GroundCost
from wgnn_jax.transport.kernel import Kernel, log_mass


class Potentials(NamedTuple):
    """The dual potentials of each member's transport to its barycenter.

    As in OTT, member e's plan is `exp((f[e, :, None] + g[e] - cost) / ε)`.

    Attributes:
        f: `[members, input bins]`. It is `-inf` at empty bins and for a member that was left out,
            where the plan is zero.
        g: `[members, bins]`. It can be a later call's `warm_start`.
        cost: The cost and ε that were used.

    Example:
        >>> import numpy as np
        >>> from wgnn_jax import line_cost, segment_barycenters
        >>> out = segment_barycenters(np.eye(3)[[0, 2]], [0, 0], 1, line_cost(3), full_output=True)
        >>> plan = np.asarray(out.potentials.plans(0))
        >>> round(float(plan[0, 1]), 3)  # All the first member's mass goes from bin 0 to bin 1.
        1.0
    """

    f: Array
    g: Array
    cost: GroundCost

    def plans(self, members: ArrayLike | None = None) -> Array:
        """The transport plans: the mass that each member moves between each pair of bins.

        Args:
            members: The positions of the members wanted. None means all of them.

        Returns:
            `[members, input bins, bins]`, or one matrix if `members` is a single position.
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
    """The potentials in the caller's order, from log v in the segments' order.

    `solved`, `[segments]`, is False for the segments that were empty or weightless.
    """
    cost = jax.tree.map(lambda x: x.astype(log_v.dtype), cost)
    p, (log_axes, shift) = histograms[grouping.segments.rows], cost.log_kernel(symmetric=False)
    counted = jnp.append(solved, False)[one_tile(grouping.segments).segment_ids]
    filled = counted[:, None] & (p != 0)
    log_u = log_mass(jnp.where(filled, p, 1)) - Kernel.of(log_axes).smooth(log_v) - shift[None]
    f = jnp.where(filled, cost.epsilon * log_u, -jnp.inf)
    return Potentials(grouping.unsorted(f), grouping.unsorted(cost.epsilon * log_v), cost)

"""One step of iterative Bregman projections (Benamou et al. 2015), on one tile.

For the members e of a segment, with histograms p, weights w that sum to 1, scalings v and the
Gibbs kernel K, a step finds the barycenter b and the next scalings:

    t_e = Kᵀ(p_e / K v_e)      b = d Π t_e^w_e      v_e = b / t_e

The plain barycenter has d = 1. The debiased one (Janati et al. 2020) first sets
d ← d √(Π t_e^w_e / K d). Its authors update d last; the fixed point is the same, but that order
diverges under momentum. Since d = Π v_e^w_e after every step, log v is the whole state.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import AnyArray, nonzero, row_sums
from wgnn_jax.graph.exchange import fetch
from wgnn_jax.graph.tiling import AnyLayout, Tile, Window
from wgnn_jax.transport import elementary
from wgnn_jax.transport.kernel import Kernel

# A member of weight zero has to converge too, so it counts this much when momentum is chosen.
_LEAST_METRIC = 1e-3
# The logarithm of a marginal is capped at this, so that a residual stays finite in float32.
_LARGEST_LOG_MARGINAL = 50


class Iterate(NamedTuple):
    """The scalings and the barycenters, or a tangent or cotangent of them."""

    log_v: Array  # [members, bins]
    log_b: Array  # [segments, bins], not normalised


class Outcome(NamedTuple):
    """The last step's barycenters, and the log v that it started from."""

    iterate: Iterate
    residual: Array  # [segments]
    iterations: Array  # [segments]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """The barycenters of one tile."""

    tile: Tile
    kernel: Kernel
    p: Array  # [members, input bins]
    weights: AnyArray | None  # [members], not normalised; None if all are equal
    share: Array  # [segments]: 1 / the sum of the weights, or 0 for a segment with none
    log_d: Array  # [1, bins]: where log v starts, and the plain barycenter's log d
    debiased: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        tile: Tile,
        kernel: Kernel,
        p: Array,
        weights: AnyArray | None,
        log_d: Array,
        debiased: bool,
    ) -> "Problem":
        """Members with no mass leave the tile. Those of weight 0 stay, for their derivative."""
        mass = row_sums(lax.stop_gradient(p))
        kept = tile.occupied & (mass != 0)
        if weights is not None:
            kept &= (weights != 0) | (mass > 0)
            weights = jnp.where(kept, jnp.where(weights < 0, jnp.nan, weights), 0)
        total = tile.sum(kept.astype(p.dtype) if weights is None else weights)
        share = elementary.divide((total != 0).astype(p.dtype), nonzero(total))
        tile = tile.keeping(kept & tile.broadcast(total != 0))
        p = jnp.where(tile.occupied[:, None], p, 1 / p.shape[1])
        return cls(tile, kernel, p, weights, share, log_d, debiased)

    @property
    def solvable(self) -> Array:
        """`[segments]`: whether there is any member to take the barycenter of."""
        return self.share != 0

    @property
    def member_shares(self) -> Array:
        """`[members]`: the weights, normalised in each segment."""
        weights = self.tile.occupied if self.weights is None else self.weights
        return self.tile.broadcast(self.share) * weights

    @property
    def member_metric(self) -> Array | float:
        """`[members, 1]` or a number: how much each member counts when momentum is chosen."""
        return 1.0 if self.weights is None else self.member_shares[:, None] + _LEAST_METRIC

    def centred(self, log_v: Array, b: Array) -> Array:
        """`log_v` with the same mean under b for all the members of a segment.

        The scalings are not unique: a constant can move from one member's log v to another's and
        change no plan. This picks one of them.
        """
        level = row_sums(self.tile.broadcast(b) * log_v)[:, None]
        shift = level - self.tile.broadcast(self.mean(level))
        return log_v - jnp.where(self.tile.occupied[:, None], shift, 0)

    def mean(self, values: Array) -> Array:
        """For each segment, the weighted mean of its members' rows."""
        weighted = values if self.weights is None else self.weights[:, None] * values
        return self.share[:, None] * self.tile.sum(weighted)

    def step(self, log_v: Array) -> Iterate:
        """The next log v, and the log b that this step found."""
        log_t = self.kernel.push(log_v, self.p)
        log_b = self.mean(log_t)
        if self.debiased:
            log_d = self.mean(log_v)
            log_b += log_d + (log_b - self.kernel.smooth(log_d)) / 2
        else:
            log_b += self.log_d
        log_b = jnp.where(self.solvable[:, None], log_b, self.log_d)
        following = self.tile.broadcast(log_b) - log_t
        return Iterate(jnp.where(self.tile.occupied[:, None], following, self.log_d), log_b)

    def residual(self, move: Array, log_b: Array) -> Array:
        """The largest L1 error of a plan's marginal, from a step's change of log v and its log b.

        The marginal is v t = b / exp(move). For the debiased form d K d counts as one too.
        """
        b = jax.nn.softmax(log_b)

        def error(log_marginal: Array, b: Array) -> Array:
            marginal = elementary.exp(jnp.minimum(log_marginal, _LARGEST_LOG_MARGINAL))
            return row_sums(jnp.abs(marginal - b))

        residual = self.tile.max(error(self.tile.broadcast(log_b) - move, self.tile.broadcast(b)))
        if self.debiased:
            residual = jnp.maximum(residual, error(log_b - 3 * self.mean(move), b))
        # Not every device's maximum keeps a NaN.
        residual = jnp.where(jnp.isnan(b[:, 0]), jnp.nan, residual)
        return jnp.where(self.solvable, residual, 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problems:
    """What all the tiles' problems are gathered from."""

    kernel: Kernel
    p: Array  # [rows, input bins]; on a mesh, this device's block of them
    weights: AnyArray | None  # [all members]
    start: Array | None  # [all members, bins]: a log v to start from
    log_d: Array
    debiased: bool = dataclasses.field(metadata={"static": True})
    rows: AnyArray | None = None  # [all members], on a mesh: each one's row among all the devices'

    def gather(self, layout: AnyLayout) -> tuple[Problem, Array]:
        """One tile's problem, and the log v that it starts from."""
        weights, start = (
            None if x is None else jnp.asarray(x).at[layout.positions].get(mode="clip")
            for x in (self.weights, self.start)
        )
        if isinstance(layout, Window):
            rows = jnp.asarray(self.rows).at[layout.positions].get(mode="fill", fill_value=-1)
            p = fetch(self.p, rows)
        else:
            p = self.p.at[layout.rows].get(mode="clip")
        problem = Problem.of(layout.tile, self.kernel, p, weights, self.log_d, self.debiased)
        start = self.log_d if start is None else start
        return problem, jnp.where(problem.tile.occupied[:, None], start, self.log_d)

"""Iterative Bregman projections (Benamou et al. 2015) on one tile, and one step's adjoint.

For members e of a segment with weights w summing to 1, from v = 1:

    t_e = Kᵀ(p_e / K v_e)      log b = Σ w_e log t_e      v_e = b / t_e

The debiased barycenter (Janati et al. 2020) multiplies that b by d, after d ← d √(b / K d). Its
authors update d last; the fixed point is the same, but that order diverges under momentum.

A step is preconditioned gradient ascent on the dual problem. So when the aim is a tolerance, it
starts from Nesterov's extrapolation of the last two steps, and a segment's momentum is dropped
when it points downhill (O'Donoghue and Candès 2015). The momentum depends only on a count of
steps, so it has no derivative of its own.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wgnn_jax.arrays import matmul
from wgnn_jax.graph.tiling import Tile
from wgnn_jax.transport.kernels import Kernel

# Checks cost time, but momentum is only dropped at one.
_CHECK_EVERY = 3


@dataclasses.dataclass(frozen=True)
class Method:
    max_iterations: int
    stops_early: bool
    debiased: bool


class Iterate(NamedTuple):
    log_t: Array  # [members, bins]
    log_b: Array  # [segments, bins], not normalised
    log_d: Array | None  # [segments, bins], if debiased


class State(NamedTuple):
    """The last two iterates; plain steps keep only one."""

    current: Iterate
    previous: Iterate | None


class Progress(NamedTuple):
    state: State
    age: Array  # [segments]: steps since the momentum was last dropped


class Record(NamedTuple):
    """What a step's adjoint needs, beyond the state that the step gave."""

    age: Array
    saved: tuple[Array, ...]  # the kernel's
    log_d: Array | None


class Weights(NamedTuple):
    member: Array | None  # [members]; None if all are equal
    share: Array  # [segments]: 1 / their sum, or 0 for a weightless segment


class Outcome(NamedTuple):
    log_b: Array
    residual: Array
    iterations: Array


@dataclasses.dataclass(frozen=True)
class Iteration:
    method: Method
    tile: Tile
    kernel: Kernel
    weights: Weights
    tolerance: Array
    bins: int

    def initial(self) -> Progress:
        """All zeros, which is v = 1 and d = 1."""
        dtype, slots = self.weights.share.dtype, len(self.tile.segments)
        log_b = jnp.zeros((slots, self.bins), dtype)
        log_t = jnp.zeros((len(self.tile.members), self.bins), dtype)
        first = Iterate(log_t, log_b, log_b if self.method.debiased else None)
        state = State(first, first if self.method.stops_early else None)
        return Progress(state, jnp.zeros(slots, jnp.int32))

    def run(self) -> Outcome:
        """Step until every segment has met the tolerance, failed (NaN) or run out of steps."""

        def advance(loop: tuple[Array, Progress, Outcome, Array]) -> tuple:
            done, progress, outcome, running = loop
            progress, _, residual = self.step(done, progress)
            if not self.method.stops_early:
                return done + 1, progress, outcome._replace(residual=residual), running
            outcome = Outcome(
                jnp.where(running[:, None], progress.state.current.log_b, outcome.log_b),
                jnp.where(running, residual, outcome.residual),
                jnp.where(running, done + 1, outcome.iterations),
            )
            met = (residual <= self.tolerance) & (self.tolerance > 0)
            return done + 1, progress, outcome, running & ~met & ~jnp.isnan(residual)

        progress, weighted = self.initial(), self.weights.share != 0
        blank = Outcome(progress.state.current.log_b, 0 * self.weights.share, progress.age)
        done, progress, outcome, _ = lax.while_loop(
            lambda loop: (loop[0] < self.method.max_iterations) & jnp.any(loop[3]),
            advance,
            (jnp.int32(0), progress, blank, weighted),
        )
        if self.method.stops_early:
            return outcome
        return Outcome(
            jnp.where(weighted[:, None], progress.state.current.log_b, 0),
            jnp.where(weighted, outcome.residual, 0),
            jnp.where(weighted, done, 0),
        )

    def step(self, done: Array, progress: Progress) -> tuple[Progress, Record, Array]:
        """The step after `done` steps, and its residual: infinite where no check is due."""
        state, age = progress
        log_v, log_d = self._start(state, age)
        log_t, saved = self.kernel.push(log_v)
        log_kd = None if log_d is None else self.kernel.smooth(log_d)
        state = self._finish(state, self.weights, log_t, log_d, log_kd)

        def check() -> tuple[Array, Array]:
            b = jax.nn.softmax(state.current.log_b)
            error = self.kernel.marginals(saved) - self.tile.spread(b)
            residual = self.tile.max(_row_sums(jnp.abs(error)))
            if log_d is not None and log_kd is not None:
                residual = jnp.maximum(residual, _row_sums(jnp.abs(jnp.exp(log_d + log_kd) - b)))
            # The exact pass depends on seeing NaN, which not every device's maximum keeps.
            residual = jnp.where(jnp.isnan(b[:, 0]), jnp.nan, residual)
            return lax.stop_gradient(residual), self._downhill(state, error)

        def skip() -> tuple[Array, Array]:
            return jnp.full_like(self.weights.share, jnp.inf), jnp.zeros(len(age), bool)

        due = done + 1 == self.method.max_iterations
        if self.method.stops_early:
            due |= (done + 1) % _CHECK_EVERY == 0
        residual, downhill = lax.cond(due, check, skip)
        after = Progress(state, jnp.where(downhill, 1, age + 1))
        return after, Record(age, saved, log_d), residual

    def step_vjp(
        self, after: Progress, record: Record, bar: State
    ) -> tuple[State, Array, Weights, Array]:
        """The cotangents of the state before a step, log p, the weights and log K."""
        log_t, log_d = after.state.current.log_t, record.log_d
        # Around the kernel a step is linear in the state, d and K d: any values stand in for them.
        start_vjp = jax.vjp(lambda state: self._start(state, record.age), after.state)[1]
        finish_vjp = jax.vjp(self._finish, after.state, self.weights, log_t, log_d, log_d)[1]
        state_bar, weights_bar, log_t_bar, log_d_bar, log_kd_bar = finish_vjp(bar)
        log_v_bar, log_p_bar, log_k_bar = self.kernel.push_vjp(record.saved, log_t_bar)
        if log_d is not None:
            through_d, through_k = self.kernel.smooth_vjp(log_d, log_kd_bar)
            log_d_bar, log_k_bar = log_d_bar + through_d, log_k_bar + through_k
        state_bar = jax.tree.map(jnp.add, state_bar, *start_vjp((log_v_bar, log_d_bar)))
        return state_bar, log_p_bar, weights_bar, log_k_bar

    def _start(self, state: State, age: Array) -> tuple[Array, Array | None]:
        """The log v and log d that the next step starts from."""
        log_t, log_b, log_d = state.current
        if state.previous is not None:
            # A traced tolerance may turn out to be zero, which asks for plain steps.
            steps = jnp.where(self.tolerance > 0, jnp.maximum(age, 1), 1).astype(log_b.dtype)
            momentum = ((steps - 1) / (steps + 2))[:, None]
            log_t += self.tile.spread(momentum) * (log_t - state.previous.log_t)
            log_b += momentum * (log_b - state.previous.log_b)
            if log_d is not None and state.previous.log_d is not None:
                log_d += momentum * (log_d - state.previous.log_d)
        return jnp.where(self.tile.occupied[:, None], self.tile.spread(log_b) - log_t, 0), log_d

    def _finish(
        self,
        state: State,
        weights: Weights,
        log_t: Array,
        log_d: Array | None,
        log_kd: Array | None,
    ) -> State:
        weighted = log_t if weights.member is None else weights.member[:, None] * log_t
        log_b = weights.share[:, None] * self.tile.sum(weighted)
        if log_d is not None and log_kd is not None:
            log_d = jnp.where(weights.share[:, None] != 0, log_d + (log_b - log_kd) / 2, 0)
            log_b += log_d
        return State(
            Iterate(log_t, log_b, log_d), None if state.previous is None else state.current
        )

    def _downhill(self, state: State, error: Array) -> Array:
        """Whether the last move of log v went against the dual's gradient, which is -error."""
        if state.previous is None:
            return jnp.zeros(len(self.tile.segments), bool)
        move = self.tile.spread(state.current.log_b - state.previous.log_b) - (
            state.current.log_t - state.previous.log_t
        )
        slope = _row_sums(error * move)
        if self.weights.member is not None:
            slope *= self.weights.member
        return self.tile.sum(slope) > 0


def _row_sums(x: Array) -> Array:
    """As a product, which XLA runs faster on a CPU than a reduction over a short last axis."""
    return matmul(x, jnp.ones(x.shape[1], x.dtype))

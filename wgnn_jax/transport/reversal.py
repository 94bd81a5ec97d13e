"""Visiting a loop's states last to first in bounded memory (Griewank's binomial checkpointing).

With s free slots and each step run at most r times, C(s + r, r) - 1 steps can be reversed. So
with a slot for each state every step runs once, and 8 slots reverse 164 steps in 3 runs.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

State = TypeVar("State")
Record = TypeVar("Record")
Carry = TypeVar("Carry")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Slots:
    """Room for `count` copies of a pytree, flat: XLA copies short rows entry by entry."""

    buffers: list[Array]
    count: int = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def like(cls, tree: Any, count: int) -> "Slots":
        leaves, structure = jax.tree.flatten(tree)
        # Offsets are 32-bit, so the very largest get an axis for the slot.
        buffers = [
            jnp.zeros(count * x.size if count * x.size < 2**31 else (count, *x.shape), x.dtype)
            for x in leaves
        ]
        return cls(buffers, count, tuple(x.shape for x in leaves), structure)

    def save(self, index: Array, tree: Any) -> "Slots":
        """Write `tree`, which may stop short of the last leaves."""
        buffers = list(self.buffers)
        for i, x in enumerate(jax.tree.leaves(tree)):
            x = x.reshape(-1, *buffers[i].shape[1:])
            buffers[i] = lax.dynamic_update_slice_in_dim(buffers[i], x, index * len(x), 0)
        return dataclasses.replace(self, buffers=buffers)

    def load(self, index: Array) -> Any:
        def read(buffer: Array, shape: tuple[int, ...]) -> Array:
            length = len(buffer) // self.count
            return lax.dynamic_slice_in_dim(buffer, index * length, length).reshape(shape)

        return self.structure.unflatten(map(read, self.buffers, self.shapes))


def fold_backwards(
    visit: Callable[[Array, State, Record, Carry], Carry],
    carry: Carry,
    advance: Callable[[Array, State], tuple[State, Record]],
    initial: State,
    steps: Array,
    max_steps: int,
    slots: Slots,
) -> tuple[Carry, Slots]:
    """Call `visit(n, *what step n returned, carry)` for n from `steps` down to 1.

    `slots` is scratch space for two of `advance`'s results or more, returned to serve again.
    """
    reach = jnp.asarray(_reach(slots.count - 1, max_steps))

    def retreat(loop: tuple[Array, Array, Array, Slots, Carry]) -> tuple:
        # The slots are a stack of checkpoints; `positions` holds the step that each is for.
        target, top, positions, slots, carry = loop

        def step(loop: tuple[Array, Array, Array, Slots]) -> tuple:
            here, top, positions, slots = loop
            result = advance(here, slots.load(top)[0])
            free, arrived = slots.count - 1 - top, here == positions[top]
            runs = jnp.sum(reach[free] < target - here, dtype=jnp.int32)
            following = jnp.maximum(here + 1, target - reach[free - 1, runs])
            positions = jnp.where(arrived, positions.at[top + 1].set(following), positions)
            top = jnp.where(arrived, top + 1, top)
            return here + 1, top, positions, slots.save(top, result)

        start = (positions[top], top, positions, slots)
        _, top, positions, slots = lax.while_loop(lambda loop: loop[0] < target, step, start)
        state, record = slots.load(top)
        return target - 1, top - 1, positions, slots, visit(target, state, record, carry)

    bottom = jnp.int32(0)
    start = (steps, bottom, jnp.zeros(slots.count, jnp.int32), slots.save(bottom, initial), carry)
    *_, slots, carry = lax.while_loop(lambda loop: loop[0] > 0, retreat, start)
    return carry, slots


def _reach(free: int, max_steps: int) -> np.ndarray:
    """`[s, r]`: the steps that s free slots reverse in r runs, up to the runs that are needed."""
    runs = 1
    while math.comb(free + runs, runs) - 1 < max_steps:
        runs += 1
    table = [
        [min(math.comb(s + r, r) - 1, max_steps) for r in range(runs + 1)] for s in range(free + 1)
    ]
    return np.array(table, np.int32)

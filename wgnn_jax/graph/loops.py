"""A loop of unknown length that can be differentiated in reverse."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
from jax import Array, lax

Given = TypeVar("Given")
State = TypeVar("State")


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def bounded_while(
    unfinished: Callable[[Given, State], Array],
    step: Callable[[Given, State], State],
    most_steps: int,
    given: Given,
    state: State,
) -> State:
    """A `while_loop` that `grad` can reverse, since it ends within `most_steps`.

    The two functions must close over no traced value: those go in `given`.
    """
    return lax.while_loop(partial(unfinished, given), partial(step, given), state)


@bounded_while.defjvp
def _bounded_while_jvp(
    unfinished: Callable, step: Callable, most_steps: int, primals: tuple, tangents: tuple
) -> tuple:
    """Derivatives take a scan that idles once it has finished, and stores only its states."""

    def scanned(given: Given, state: State) -> State:
        @partial(jax.checkpoint, prevent_cse=False)
        def once(state: State, _: None) -> tuple[State, None]:
            going = unfinished(given, state)
            return lax.cond(going, partial(step, given), lambda same: same, state), None

        return lax.scan(once, state, length=most_steps)[0]

    return jax.jvp(scanned, primals, tangents)

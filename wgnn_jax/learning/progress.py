"""How long jobs report their progress."""

from collections.abc import Callable
from typing import NamedTuple

import jax

# Called with a stage's name, the parts of it that are done, and their total.
Progress = Callable[[str, int, int], None]


def ignore(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Report(NamedTuple):
    """Tells `progress` of a part once its results are there, which JAX does not wait for."""

    progress: Progress

    def __call__(self, stage: str, done: int, total: int, results: object = None) -> None:
        if self.progress is not ignore:
            jax.block_until_ready(results)
            self.progress(stage, done, total)

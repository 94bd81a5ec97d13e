"""How long jobs report their progress."""

from collections.abc import Callable

# Called with a stage's name, the parts of it that are done, and their total.
Progress = Callable[[str, int, int], None]


def ignore(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""

"""Checking the settings that both presets of the classifier have."""

from collections.abc import Mapping

import numpy as np

from wgnn_jax.arrays import check_choice, check_count
from wgnn_jax.learning.settings import check_number

# Those that shape the embedding, and so all that `embed` takes.
EMBEDDING_SETTINGS = (
    "rank",
    "layers",
    "hops",
    "epsilon",
    "max_iterations",
    "tolerance",
    "fill",
    "cost",
)


def checked(given: Mapping[str, object], fills: tuple[str, ...]) -> dict[str, object]:
    """The settings that are not None, with `hidden` and `weight_decay` as tuples.

    `fills` are the values of `fill` that the preset takes.
    """
    settings = {name: value for name, value in given.items() if value is not None}
    for name, value in settings.items():
        if name in ("hidden", "weight_decay"):
            values = settings[name] = tuple(np.atleast_1d(np.asarray(value)).tolist())
            for each in values:
                (check_count if name == "hidden" else check_number)(name, each)
        elif name in ("fill", "cost"):
            check_choice(name, value, fills if name == "fill" else ("squared", "absolute"))
        elif name in ("epsilon", "learning_rate"):
            check_number(name, value, zero=False)
        elif name in ("tolerance", "dropout"):
            check_number(name, value, below=1 if name == "dropout" else np.inf)
        else:
            check_count(name, value)
    return settings

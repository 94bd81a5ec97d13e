"""Choosing a preset, and putting the caller's settings in place of its own."""

import dataclasses
import numbers
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np

from wgnn_jax.arrays import check_choice, check_count

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")


def choose_preset(name: str, auto: ModuleType, paper: ModuleType) -> ModuleType:
    """The module of a job that holds the preset `name`."""
    check_choice("preset", name, ("auto", "paper"))
    return auto if name == "auto" else paper


def override(defaults: Settings, given: Mapping[str, object], preset: str) -> Settings:
    """`defaults` with the values in `given` that are not None.

    A preset's dataclass lists just the settings that it uses, so any other is refused.
    """
    chosen = {name: value for name, value in given.items() if value is not None}
    used = [field.name for field in dataclasses.fields(defaults)]
    if unused := [name for name in chosen if name not in used]:
        raise ValueError(
            f'The "{preset}" preset does not use {" or ".join(unused)}. Leave that out, or choose '
            f"the other preset. This one takes {', '.join(used)}."
        )
    return dataclasses.replace(defaults, **chosen)


def seed_of(random_state: int | None) -> int:
    """`random_state`, checked; a fresh seed for None."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_count("random_state", random_state, 0) % 2**31


def key_of(seed: int) -> jax.Array:
    """`jax.random.key(seed)` for a seed from `seed_of`, but with nothing to compile."""
    return jax.random.wrap_key_data(
        jax.device_put(np.array([0, seed], np.uint32)), impl="threefry2x32"
    )


def check_number(name: str, value: object, *, zero: bool = True, below: float = np.inf) -> None:
    """Refuse all but a number from 0 up to `below`; and 0 itself, unless `zero` allows it."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below and (zero or value != 0)):
        interval = f"{'[' if zero else '('}0, {below:g})"
        raise ValueError(f"{name} must be a number in {interval}, got {value!r}.")

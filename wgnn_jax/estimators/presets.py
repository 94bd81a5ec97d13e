"""The settings of each preset, and the caller's overrides of them."""

import dataclasses
import numbers
from typing import Any, TypeVar

import numpy as np

from wgnn_jax.arrays import check_choice, check_count
from wgnn_jax.estimators.attributes import Missingness
from wgnn_jax.tasks.settings import CompletionSettings, HeadSettings, ImputationSettings

PRESETS = ("auto", "paper")

Settings = TypeVar("Settings", bound=Any)


@dataclasses.dataclass(frozen=True)
class EmbeddingSettings:
    rank: int
    layers: int
    hops: int
    epsilon: float
    max_iterations: int
    tolerance: float
    fill: str
    cost: str


def embedding_settings(preset: str, holes: Missingness, **overrides: Any) -> EmbeddingSettings:
    """Section 4.2.1 gives L and h for rates 0.1 to 0.9; others take the nearest's."""
    check_choice("preset", preset, PRESETS)
    if holes.kind == "entire":
        layers, hops = (10, 2) if holes.rate < 0.55 else (14, 6)
    else:
        layers, hops = 14, 2 if holes.rate < 0.35 else 4 if holes.rate < 0.65 else 6
    paper = EmbeddingSettings(64, layers, hops, 0.01, 100, 0.0, "zero", "squared")
    auto = EmbeddingSettings(96, 8, 4, 0.2, 1, 0.0, "graph", "absolute")
    settings = _override(paper if preset == "paper" else auto, overrides)
    for name in ("rank", "layers", "hops", "max_iterations"):
        check_count(name, getattr(settings, name))
    _check_number("epsilon", settings.epsilon, zero=False)
    _check_number("tolerance", settings.tolerance)
    check_choice("fill", settings.fill, ("zero" if preset == "paper" else "graph", "mean"))
    check_choice("cost", settings.cost, ("squared", "absolute"))
    return settings


def head_settings(preset: str, **overrides: Any) -> HeadSettings:
    check_choice("preset", preset, PRESETS)
    for name in ("hidden", "weight_decay"):
        if overrides.get(name) is not None:
            overrides[name] = tuple(np.atleast_1d(overrides[name]).tolist())
    paper = HeadSettings((128,), 0.5, 0.01, (0.0, 5e-4, 2e-3, 5e-3, 2e-2), 1000, 100)
    auto = HeadSettings((64,), 0.5, 0.01, (), 15, 100)
    settings = _override(paper if preset == "paper" else auto, overrides)
    for width in settings.hidden:
        check_count("hidden", width)
    for decay in settings.weight_decay or [None] * (preset == "paper"):
        _check_number("weight_decay", decay)
    _check_number("dropout", settings.dropout, below=1)
    _check_number("learning_rate", settings.learning_rate, zero=False)
    check_count("max_epochs", settings.max_epochs)
    check_count("patience", settings.patience)
    return settings


def completion_settings(preset: str, density: float, **overrides: Any) -> CompletionSettings:
    """Section 4.3 has L = 3, h = 2 for a matrix 0.3% full, and L = 7, h = 1 for one 6% full."""
    check_choice("preset", preset, PRESETS)
    paper = CompletionSettings(25, *((3, 2) if density < 0.013 else (7, 1)), 10_000)
    settings = _override(paper if preset == "paper" else CompletionSettings(14, 1, 4, 1), overrides)
    for name, value in dataclasses.asdict(settings).items():
        check_count(name, value)
    return settings


def imputation_settings(preset: str, **overrides: Any) -> ImputationSettings:
    check_choice("preset", preset, PRESETS)
    size = (128, 3000) if preset == "paper" else (160, 3000)
    settings = _override(ImputationSettings(*size, True, True, True, True), overrides)
    check_count("hidden", settings.hidden)
    check_count("max_steps", settings.max_steps)
    return settings


def seed_of(random_state: int | None) -> int:
    """`random_state`, checked; a fresh seed for None."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_count("random_state", random_state, 0) % 2**31


def _override(settings: Settings, overrides: dict[str, Any]) -> Settings:
    names = [field.name for field in dataclasses.fields(settings)]
    if unknown := sorted(set(overrides) - set(names)):
        raise TypeError(f"There is no setting {unknown[0]!r}; the settings are {', '.join(names)}.")
    return dataclasses.replace(settings, **{k: v for k, v in overrides.items() if v is not None})


def _check_number(name: str, value: Any, *, zero: bool = True, below: float = np.inf) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below and (zero or value != 0)):
        interval = f"{'[' if zero else '('}0, {below:g})"
        raise ValueError(f"{name} must be a number in {interval}, got {value!r}.")

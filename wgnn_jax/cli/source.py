"""Where a command's graph comes from, as its flags say."""

import dataclasses
from pathlib import Path
from typing import Any

_FILE_FLAGS = ("id", "source", "target", "weight", "combine", "directed", "ignore", "categorical")


@dataclasses.dataclass(frozen=True)
class Source:
    dataset: str | None = None
    edges: Path | None = None
    nodes: Path | None = None
    label: str | None = None
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `read_graph`
    hide: float = 0.0
    hide_kind: str = "partial"
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.hide < 1:
            raise ValueError(f"--hide must be at least 0 and below 1, got {self.hide}.")
        if self.seed < 0:
            raise ValueError(f"--seed must not be negative, got {self.seed}.")

    @classmethod
    def split(cls, flags: dict[str, Any]) -> tuple["Source", dict[str, Any]]:
        """The source that a command's flags describe, and the other flags."""
        rest = dict(flags)
        reading = {name: value for name in _FILE_FLAGS if (value := rest.pop(name))}
        own = {f.name: rest.pop(f.name) for f in dataclasses.fields(cls) if f.name in rest}
        source = cls(reading=reading, **own)
        for_files = [name for name in ("edges", "nodes", "label") if own.get(name)] + list(reading)
        if source.dataset is not None and for_files:
            raise ValueError(
                f"--{for_files[0]} is for your own files, and can't go with --dataset."
            )
        if source.dataset is None and len(source.files) < 2:
            raise ValueError("Pass --edges and --nodes, or --dataset.")
        return source, rest

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.edges, self.nodes) if path is not None]

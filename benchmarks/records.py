"""Results kept one JSON line each, so that a long run can be stopped and resumed."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


class Records:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text().splitlines() if path.exists() else []
        self.rows: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def find(self, key: dict[str, Any]) -> dict[str, Any] | None:
        return next((row for row in self.rows if key.items() <= row.items()), None)

    def get(self, key: dict[str, Any], measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The row for `key`, measured now unless it is already on file."""
        if (row := self.find(key)) is not None:
            return row
        began = time.perf_counter()
        row = key | measure() | {"took": round(time.perf_counter() - began, 1)}
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)
        print(row, flush=True)
        self.rows.append(row)
        return row


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)

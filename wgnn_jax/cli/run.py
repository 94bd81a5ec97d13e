"""One run of a command: its outputs are checked first, and what it finds is told in each form."""

import json
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from wgnn_jax.cli.flags import READING, Flags, pick
from wgnn_jax.io.description import describe, describe_in_words
from wgnn_jax.io.models import CommandNotes, write_model
from wgnn_jax.io.output import FORMATS, check_output, write_table
from wgnn_jax.io.reading import Expected, Reading
from wgnn_jax.io.tables import Table, read_table

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_INPUTS = "file model edges nodes user_graph item_graph users items pairs"


class Run:
    def __init__(self, title: str, flags: Flags, formats: Iterable[str] = FORMATS) -> None:
        self.title, self.flags = title, flags
        self.lines: list[str] = []
        self.figures: dict[str, object] = {}
        self._inputs: dict[str, object] = {}
        self.notes = CommandNotes()  # They are saved with the model.
        taken = list(pick(flags, _INPUTS).values())
        suffixes = {"output": formats, "held_out": formats, "report": [".html"]}
        for name, path in pick(flags, "output held_out save report").items():
            check_output(f"--{name.replace('_', '-')}", path, taken, suffixes.get(name, ()))
            taken.append(path)

    @property
    def reading(self) -> Reading:
        return Reading(**pick(self.flags, READING))

    @property
    def named_columns(self) -> list[str]:
        """The columns that flags leave out or give a kind."""
        lists = pick(self.flags, "ignore categorical numerical tokens").values()
        return [name for names in lists for name in names]

    def read_table(self, path: Path, fitted: Iterable[Hashable] = ()) -> Table:
        """The job's table of nodes or rows. `fitted` are the columns that a model expects."""
        names = [self.flags.id, self.flags.label, *self.named_columns, *fitted]
        return read_table(path, "input", self.reading, Expected(names=set(names)))

    def tell_how_read(self, **tables: Table) -> None:
        """Each table goes by the name of the flag that gave it."""
        for name, table in tables.items():
            self._inputs[name] = describe(table)
            for line in describe_in_words(table):
                self.say(line, inputs=self._inputs)

    def say(self, line: str, **figures: object) -> None:
        self.lines.append(line)
        self.figures |= figures
        if not self.flags.json:
            print(line)

    def write(
        self, table: pd.DataFrame, matrix: tuple[str, int] | None = None, flag: str = "output"
    ) -> None:
        if (path := getattr(self.flags, flag)) is not None:
            write_table(path, table, matrix)
            self.say(f"Wrote {len(table):,} rows to {path}")

    def finish(
        self,
        model: "BaseEstimator | None" = None,
        sections: Callable[[ModuleType], list] | None = None,
    ) -> None:
        """`sections` makes the report's, from the module `plots`, which is slow to import."""
        if self.flags.save is not None:
            write_model(self.flags.save, model, self.notes)
            self.say(f"Saved the model to {self.flags.save}")
        if self.flags.report is not None and sections is not None:
            from wgnn_jax.cli import plots, report

            findings = [line for line in self.lines if not line.startswith(("Wrote", "Saved"))]
            report.write_report(self.flags.report, self.title, findings, sections(plots))
            self.say(f"Wrote the report to {self.flags.report}")
        if self.flags.json:
            print(json.dumps(_plain(self.figures), indent=2))


def _plain(x: object) -> object:
    if isinstance(x, dict):
        return {str(key): _plain(value) for key, value in x.items()}
    x = x.item() if isinstance(x, np.generic) else x
    return None if isinstance(x, float) and np.isnan(x) else x

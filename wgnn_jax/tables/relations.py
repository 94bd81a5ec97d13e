"""What a table plainly says beside what a model must learn, and fills that respect it."""

import dataclasses
import re
from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd

from wgnn_jax.columns.column import Column
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.kinds import is_id_name
from wgnn_jax.tables.copies import Copies, constant_columns
from wgnn_jax.tables.equations import Equation, find_equations
from wgnn_jax.tables.linking import Linking, find_clock
from wgnn_jax.tables.links import Links, Near
from wgnn_jax.tables.randomness import Key

_SUBJECT = re.compile(
    r"(?i)(patient|subject|participant|person|customer|user|household|site|station|sensor|country|firm)s?"
)
# This many columns are tried as keys, and as dates.
_MOST_KEYS, _MOST_DATES = 6, 3
# A key has at least this many values. One that links rows has more, or else it is a category.
_FEWEST_IDS, _FEWEST_LINKING_IDS = 3, 10
# Fills are moved towards the equations, and back into their columns' ranges, this many times.
_PROJECTIONS = 8


@dataclasses.dataclass(frozen=True)
class Relations:
    copies: list[Copies] = dataclasses.field(default_factory=list)
    equations: list[Equation] = dataclasses.field(default_factory=list)
    linkings: list[Linking] = dataclasses.field(default_factory=list)

    @classmethod
    def find(
        cls, table: pd.DataFrame, encoder: ColumnEncoder, values: np.ndarray, link: bool
    ) -> Self:
        """All but the equations, in `values`, the modelled columns of `table`.

        Rows are linked only if `link` is True.
        """
        keys, names, copies = _keys(table, encoder), [c.name for c in encoder.modelled], []
        for name in keys:
            places = constant_columns(table[name], values, _is_id(name))
            if (places := places[[names[place] != name for place in places]]).size:
                copies.append(Copies.of(table[name], places, values))
        return cls(copies, linkings=_linkings(table, encoder, values, keys) if link else [])

    def with_equations(self, key: Key, encoder: ColumnEncoder, values: np.ndarray) -> Self:
        """A fit doesn't need them, and after it their search finds its program compiled."""
        numerical = np.flatnonzero([column.kind == "numerical" for column in encoder.modelled])
        return dataclasses.replace(self, equations=find_equations(key, values, numerical))

    @property
    def keys(self) -> list[Hashable]:
        """The columns that it reads, whether or not they are modelled."""
        linking = [name for linking in self.linkings for name in linking.columns]
        return [*(copies.key for copies in self.copies), *linking]

    def links(self, table: pd.DataFrame, encoder: ColumnEncoder) -> list[Links]:
        return [one.links(table, _marks(encoder, one)[encoder.owners]) for one in self.linkings]

    def near(self, table: pd.DataFrame) -> list[Near]:
        return [linking.near(table) for linking in self.linkings]

    def order(self, table: pd.DataFrame) -> np.ndarray | None:
        """The rows' positions by id and time, if they are linked."""
        return self.linkings[-1].order(table) if self.linkings else None

    def learned_from(self, table: pd.DataFrame, values: np.ndarray) -> Self:
        """The same relations, with only these `values` to copy from."""
        copies = [Copies.of(table[old.key], old.places, values) for old in self.copies]
        return dataclasses.replace(self, copies=copies)

    def deduce(
        self, table: pd.DataFrame, values: np.ndarray, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """`values`, with those holes filled that follow from the other cells."""
        values = values.copy()
        for copies in self.copies:
            copies.fill(table, values)
        # What one equation gives may be all that another lacks.
        for equation in self.equations * 2:
            equation.solve(values, rng)
        return values

    def deduce_for_draw(
        self, table: pd.DataFrame, values: np.ndarray, drawn: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """As `deduce`, with noise in near copies, and one of the `drawn` values for each id."""
        values = self.deduce(table, values, rng)
        for old in self.copies:
            if old.key in table.columns:
                firsts = ~table[old.key].duplicated().to_numpy()
                Copies.of(table[old.key][firsts], old.places, drawn[firsts]).fill(table, values)
        return values

    def reconcile(
        self, encoder: ColumnEncoder, known: np.ndarray, filled: np.ndarray
    ) -> np.ndarray:
        """`known`, with plausible fills near those in `filled` under which the equations hold."""
        holes, filled = np.isnan(known), encoder.plausible(filled)
        filled = np.where(holes, filled, known)
        low, high = encoder.ranges
        for _ in range(_PROJECTIONS if self.equations else 0):
            for equation in self.equations:
                places, before = equation.places, filled[:, equation.places]
                equation.project(filled, holes)
                if not equation.is_exact:
                    # A fill that can't follow its near copy past its range must not hold it back.
                    after = filled[:, places]
                    beyond = holes[:, places] & ((after < low[places]) | (after > high[places]))
                    filled[:, places] = np.where(beyond.any(axis=1, keepdims=True), before, after)
            filled = np.where(holes, np.clip(filled, *encoder.ranges), known)
        filled = np.where(holes, encoder.plausible(filled), known) if self.equations else filled
        for equation in self.equations:
            # Rounding leaves a little over, which goes to one cell: if it can, to the total.
            rows = np.flatnonzero(holes[:, equation.places].any(axis=1) & (equation.error == 0))
            filled[rows, equation.places[holes[np.ix_(rows, equation.places)].argmax(axis=1)]] = (
                np.nan
            )
            equation.solve(filled)
            holes[:, equation.places] = False
        return encoder.rounded(filled)

    def notes(self, encoder: ColumnEncoder) -> dict[Hashable, list[str]]:
        """For each column that is in a relation, that relation in words."""
        names = [column.name for column in encoder.modelled]
        notes: dict[Hashable, list[str]] = {}
        for copies in self.copies:
            for place in copies.places:
                notes.setdefault(names[place], []).append(f"the same for each {copies.key}")
        for equation in self.equations:
            total, *parts = (names[place] for place in equation.places)
            notes.setdefault(total, []).append(_in_words(equation, parts))
        for linking in self.linkings:
            within = "" if linking.key is None else f" within each {linking.key}"
            note = f"orders the rows{within}" if linking.dates else "links its rows"
            notes.setdefault(linking.columns[0], []).append(note)
        return notes


def _is_id(name: Hashable) -> bool:
    return is_id_name(name) or _SUBJECT.fullmatch(str(name)) is not None


def _keys(table: pd.DataFrame, encoder: ColumnEncoder) -> list[Hashable]:
    """The columns of names or whole numbers that repeat; ids first, then those with most values."""

    def could_be(column: Column) -> bool:
        if column.kind == "unmodelled":
            return column.note.startswith(("ids", "over"))
        return column.step == 1 and not column.dates and column.high - column.low >= _FEWEST_IDS - 1

    counts = {c.name: table[c.name].nunique() for c in encoder.columns if could_be(c)}
    names = [x for x, count in counts.items() if _FEWEST_IDS <= count <= 0.9 * table[x].count()]
    is_number = {column.name: column.kind == "numerical" for column in encoder.columns}
    return sorted(names, key=lambda x: (not _is_id(x), is_number[x], -counts[x]))[:_MOST_KEYS]


def _linkings(
    table: pd.DataFrame, encoder: ColumnEncoder, values: np.ndarray, keys: list[Hashable]
) -> list[Linking]:
    """At most one by id, and one in time."""
    modelled = {column.name for column in encoder.modelled}
    ids = [name for name in keys if _is_id(name) or name not in modelled]
    dates = [column.name for column in encoder.modelled if column.dates][:_MOST_DATES]
    by_id = [(name, ()) for name in ids if table[name].nunique() >= _FEWEST_LINKING_IDS]
    clocks = dict.fromkeys([(), find_clock(table)] if dates else [])
    # Several series may share their times, so any category may be what tells them apart.
    series = [c.name for c in encoder.modelled if c.kind == "categorical"][:_MOST_KEYS]
    in_time = [
        (name, (date, *clock))
        for date in dates
        for name in dict.fromkeys([*ids, None, *series])
        for clock in clocks
        if name not in clock
    ]
    found: list[Linking] = []
    for options in (by_id, in_time):
        linkings = (Linking.of(table, *option) for option in options)
        telling = (x for x in linkings if x.tells(table, values, _marks(encoder, x)))
        found += filter(None, [next(telling, None)])
    return found


def _marks(encoder: ColumnEncoder, linking: Linking) -> np.ndarray:
    return np.array([column.name in linking.columns for column in encoder.modelled])


def _in_words(equation: Equation, parts: list[Hashable]) -> str:
    terms = [
        f"{'-' if slope < 0 else '+'} {'' if abs(slope) == 1 else f'{abs(slope):.4g} × '}{name}"
        for slope, name in zip(equation.coefficients[1:], parts, strict=True)
    ]
    if abs(equation.constant) > max(equation.error, 1e-9 * equation.spreads[0]):
        terms.append(f"{'+' if equation.constant < 0 else '-'} {abs(equation.constant):.4g}")
    return ("equals " if equation.is_exact else "about ") + " ".join(terms).removeprefix("+ ")

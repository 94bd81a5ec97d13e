"""A column as categories or labels: which of its texts are holes, and which are one value."""

import logging
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from wgnn_jax.io.holes import MARKERS, QUOTED, doubtful_label, is_hole
from wgnn_jax.io.numbers import as_floats
from wgnn_jax.io.output import inert
from wgnn_jax.io.spelling import alike, canonical, caseless, differ_by_accident, find
from wgnn_jax.io.tables import Style, Table

_log = logging.getLogger("wgnn_jax")


def categories(table: Table, name: Hashable, known: Sequence[Hashable] = ()) -> pd.Series:
    """Holes are NaN. Text stays as typed, unless it spells one of the values `known` to a model."""
    cells = table.columns[name]
    is_text = not isinstance(cells, pd.Series)
    codes, distinct = pd.factorize(cells if not is_text else cells.to_pandas())
    # The commonest spelling comes first, and so stands for the others.
    order = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(distinct)), kind="stable")
    values = distinct.tolist()
    texts = {str(values[i]): values[i] for i in order}
    holes = _holes(table, name, list(texts), known, is_text)
    kept = {text: QUOTED.get(text, value) for text, value in texts.items() if text not in holes}
    meanings = _as_known(kept, known, table.reading.ignore_case)
    if is_text:
        meanings = (
            _merged(table, name, {t: v for t, v in kept.items() if t not in meanings}) | meanings
        )
    meanings = kept | meanings

    labels = pd.Index(sorted(set(meanings.values()), key=str), tupleize_cols=False)
    places = {label: place for place, label in enumerate(labels.tolist())}
    lookup = [places[meanings[text]] if text in kept else -1 for text in map(str, values)]
    spellings = {meanings[text]: QUOTED.get(text, text) for text in reversed(kept)}

    def write(fills: pd.Series) -> list[str]:
        """A category is written as the column has it, so that no guard makes two of one."""
        new = pd.Series([fill for fill in fills.unique() if fill not in spellings], dtype=object)
        plain = new.map(lambda x: str(x).removesuffix(".0") if isinstance(x, float) else x)
        every = spellings | dict(zip(new, inert(plain), strict=True))
        return [every[fill] for fill in fills.tolist()]

    table.styles[name] = Style("categories", holes, write if is_text else None)
    return pd.Series(pd.Categorical.from_codes(np.array([*lookup, -1])[codes], labels))


def labels(table: Table, name: Hashable, known: Sequence[Hashable] = ()) -> pd.Series:
    """As `categories`. Some nodes' labels are to be predicted, so it expects to find holes."""
    table.roles[name] = "label"
    cells = categories(table, name, known)
    settled = {canonical(str(value)) for value in (*table.reading.not_missing, *known)}
    texts = [str(label) for label in cells.cat.categories]
    doubtful = None if cells.hasnans else doubtful_label(texts)
    if doubtful is not None and canonical(doubtful) not in settled:
        raise ValueError(
            f"Column {name!r} of {table.name} has no hole, but has the label {doubtful!r}. If that "
            f"means unknown, pass --missing {doubtful}; if it is a label, pass --not-missing "
            f"{doubtful}."
        )
    return cells


def _holes(
    table: Table, name: Hashable, texts: list[str], known: Sequence[Hashable], is_text: bool
) -> set[str]:
    """Which of a column's distinct `texts` are holes."""
    reading = table.reading
    holes = set(map(str, reading.missing)).intersection(texts)
    if missing_numbers := as_floats(reading.missing):
        are_missing = pd.to_numeric(pd.Series(texts), errors="coerce").isin(missing_numbers)
        holes.update(np.array(texts, object)[are_missing])
    if not is_text:
        return holes
    if name in table.contents.declared:  # The format lists its categories, whatever they are.
        return holes | {""}.intersection(texts)
    markers = {*MARKERS, *QUOTED}.intersection(texts) - holes
    settled = set(map(str, reading.not_missing))
    # A model's own categories are values, unless this file shows that they are not.
    if doubted := markers.intersection(map(str, known)):
        settled |= doubted - table.usage.among_numbers
    for marker in sorted(markers - settled):
        others = [text for text in texts if text != marker]
        verdict = marker == "" or is_hole(
            marker, others, table.usage, table.roles.get(name) == "label"
        )
        if verdict is None and not len(known):
            raise ValueError(
                f"{table.name}: {marker!r} in column {name!r} may be a hole, or a code like "
                f"{others[0]!r}. Pass --missing {marker} or --not-missing {marker}."
            )
        if verdict is not False:
            holes.add(marker)
    return holes


def _as_known(
    kept: dict[str, Hashable], known: Sequence[Hashable], ignore_case: bool | None
) -> dict[str, Hashable]:
    """The known value that each text spells, for those that spell one."""
    by_text = {str(value): value for value in known}
    texts, values = [str(value) for value in kept.values()], list(by_text.values())
    found = find(texts, list(by_text))
    for place, other in enumerate(find(texts, list(by_text), caseless)):
        if found[place] < 0 <= other:
            pair = [texts[place], str(values[other])]
            if differ_by_accident([pair]) if ignore_case is None else ignore_case:
                found[place] = other
    return {text: values[place] for text, place in zip(kept, found, strict=True) if place >= 0}


def _merged(table: Table, name: Hashable, kept: dict[str, Hashable]) -> dict[str, Hashable]:
    """For each text that is one of several spellings of a category, the commonest of them."""
    groups, ignore_case = alike(kept, caseless), table.reading.ignore_case
    in_two_cases = [group for group in groups if len(set(map(canonical, group))) > 1]
    if in_two_cases and ignore_case is None:
        ignore_case = differ_by_accident(in_two_cases)
        if not ignore_case and table.roles.get(name) == "label":
            first, second, *_ = in_two_cases[0]
            raise ValueError(
                f"Column {name!r} of {table.name} has the labels {first!r} and {second!r}. Pass "
                "--ignore-case if they are one label, or --keep-case if they are two."
            )
    if not ignore_case:
        groups = [part for group in groups for part in alike(group, canonical)]
    if groups:
        first, second, *_ = groups[0]
        _log.warning("In column %r of %s, %r is read as %r.", name, table.name, second, first)
    return {text: kept[group[0]] for group in groups for text in group}

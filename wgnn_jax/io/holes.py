"""Deciding which cells are holes, from how the file as a whole writes them."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

# Nobody means these as a value.
_ALWAYS = ("", "?", "#N/A", "NaN", "nan", "NaT", "<NA>", "\\N", "#NULL!")
# In text, these are holes unless the file writes its holes in another way.
_USUALLY = ("NA", "N/A", "NULL", "null", "(null)", ".")
# In text, these are values unless the file's numbers use them too.
_SOMETIMES = (
    "None",
    "Null",
    "nil",
    "n/a",
    "na",
    "n.a.",
    "NAN",
    "missing",
    "..",
    "-",
    "--",
    "–",
    "—",
)
_NO_DATE = ("0000-00-00", "0000-00-00 00:00:00")
# Among numbers or dates, each of these is a hole.
MARKERS = (*_ALWAYS, *_USUALLY, *_SOMETIMES, *_NO_DATE)
# R and databases quote the text "NA", and not the hole. So unless a file quotes every cell, a
# quoted marker keeps its quotes, and is a marker of its own.
QUOTED = {f'"{marker}"': marker for marker in (*_USUALLY, *_SOMETIMES)}
# These may mean "unknown" in a column of labels that has no hole.
_UNKNOWN_LABEL = re.compile(r"(?i)-1(\.0+)?|unknown|unlabell?ed")
# Stand-ins for "no answer": runs of one digit, or the limits of integer and float types.
_CONVENTIONAL = re.compile(
    r"-9|9[789]|-?(99+[0-9]?|88+|77+)(\.9+)?|-?(3276[78]|65535|214748364[78])"
)
# It takes this many different numbers to show that any other is far from them.
_ENOUGH_VALUES = 10


class Usage(NamedTuple):
    """The markers that a file's columns hold."""

    among_numbers: set[str]
    among_text: set[str]
    bare_means_hole: bool  # The file quotes its text.


def is_hole(marker: str, others: Collection[str], usage: Usage, is_label: bool) -> bool | None:
    """Whether `marker` is a hole in a column of text that also holds `others`; None if unclear."""
    if marker in _ALWAYS or marker in usage.among_numbers:
        return True
    if marker in QUOTED or marker not in _USUALLY or "" in others:
        return False
    if usage.bare_means_hole:
        return True
    # NA among EU and SA could be one more code. A label column with no hole leaves nothing to do.
    is_code = marker == "NA" and all(re.fullmatch("[A-Z]{2,3}", text) for text in others)
    is_word = marker in ("NA", "N/A")
    if not is_label and (usage.among_numbers or (is_word and "" in usage.among_text)):
        return False
    return None if is_code and others else True


def doubtful_label(labels: Collection[str]) -> str | None:
    """In a column with no hole, a label that may stand for "unknown"."""
    # Of two labels, such as -1 and 1, neither can be spared: nothing would be left to tell apart.
    if len(labels) <= 2:
        return None
    return next((x for x in labels if x in MARKERS or _UNKNOWN_LABEL.fullmatch(x)), None)


def holes_among_ids(ids: pd.Index, others: pd.Index) -> list[str]:
    """Those of `ids` that are holes. A word such as NA is one only if the `others` are digits."""
    markers = ids[ids.isin(MARKERS)].tolist()
    if markers and not all(id.isdigit() or id in markers for id in others[:100]):
        return [id for id in markers if id in _ALWAYS or id.lower().strip("()") == "null"]
    return markers


def find_stand_in(numbers: np.ndarray) -> float | None:
    """A number that repeats far from all the others, as -999 does when it stands for a hole."""
    extremes = np.fmin.reduce(numbers, initial=np.nan), np.fmax.reduce(numbers, initial=np.nan)
    if not any(map(_could_stand_in, extremes)):  # This spares most columns a sort.
        return None
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    # Surveys use a few such codes side by side, as in 97, 98 and 99.
    for codes in (1, 2, 3):
        if len(values) < codes + 2:
            break
        for far, rest, repeats in (
            (values[:codes][::-1], values[codes:], counts[:codes][::-1]),
            (values[-codes:], values[:-codes], counts[-codes:]),
        ):
            if repeats.max() > 1 and all(_is_far_out(value, rest) for value in far):
                return float(far[repeats.argmax()])
    return None


def _is_conventional(value: float) -> bool:
    return abs(value) >= 1e20 or _CONVENTIONAL.fullmatch(f"{value:.10g}") is not None


def _could_stand_in(value: float) -> bool:
    return value != 0 and (value % 1 == 0 or _is_conventional(value))


def _is_far_out(value: float, rest: np.ndarray) -> bool:
    """`rest` is the column's other distinct values, sorted."""
    if not _could_stand_in(value):
        return False
    gap, span = min(abs(value - rest[0]), abs(value - rest[-1])), rest[-1] - rest[0]
    if _is_conventional(value):
        return bool(gap > span or value < 0 <= rest[0])
    if len(rest) < 3:
        return False
    # A lone negative number needs only to stand well apart from the smallest of the others.
    apart = value < 0 <= rest[0] and gap > 10 * np.median(np.diff(rest[:20]))
    return bool(apart or (gap > 3 * span and len(rest) >= _ENOUGH_VALUES))

"""What one column of text holds: numbers, dates or categories, and which markers of holes."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wgnn_jax.io.arrow_text import first_values, starts_and_bytes, with_nulls
from wgnn_jax.io.dates import Dates, read_dates
from wgnn_jax.io.numbers import Numbers, looks_numerical, read_numbers, read_plain

# Digits that are no quantity: a code such as 007 would not come back from a float as it was typed.
_CODE = r"^(0\d+|\d{16,})$"
# Nor are a version, a clock time with dots, or a list of answers.
_NOT_A_NUMBER = re.compile(r"\d+(\.\d+){2,}|\d+(,\s?\d+){2,}|\d+, \d+")
# An IP address or a telephone number may look like thousands.
_ADDRESS = re.compile(r"[12]?\d?\d(\.[012]?\d?\d){3}|\+\d+( \d+){2,}")
# More kinds of words than this among numbers are no mistakes.
_MOST_MISTAKES = 10
# With so few distinct cells, a common word among numbers is a category: 2, 4 and 5more.
_FEW_DISTINCT = 12


@dataclasses.dataclass(frozen=True)
class Survey:
    """All that a column shows by itself. What is still unclear is left to the table."""

    kind: str  # "number", "date" or "text"
    markers: frozenset[str]
    holes: np.ndarray  # [rows]: the cells that hold one of those
    numbers: Numbers | None = None
    dates: Dates | None = None


def survey(cells: pa.Array, markers: Collection[str], kind: str | None = None) -> Survey:
    """A `kind` of None is inferred. A few odd cells don't change it: they are mistakes."""
    if kind is None and (plain := _survey_plain(cells, markers)) is not None:
        return plain
    holes = pc.is_in(cells, pa.array(list(markers), cells.type)).to_numpy(zero_copy_only=False)
    found, texts = frozenset(cells.filter(holes).unique().to_pylist()), with_nulls(cells, holes)
    if kind != "number" and (dates := read_dates(texts)) is not None:
        invalid = np.sum(np.isnat(dates.day_first) & np.isnat(dates.month_first) & ~holes)
        if kind == "date" or 5 * invalid <= np.sum(~holes):
            return Survey("date", found, holes, dates=dates)
    if kind is None and _is_plainly_text(texts):
        return Survey("text", found, holes)
    numbers = read_numbers(texts)
    odd = np.isnan(numbers.under(".")) & ~holes
    if kind is None and (_has_codes(texts) or _is_text(texts, odd)):
        return Survey("text", found, holes)
    return Survey("number", found, holes, numbers)


def _survey_plain(cells: pa.Array, markers: Collection[str]) -> Survey | None:
    """The quick way, for a column of plain numbers whose first cells show all of its markers."""
    sample, holes = first_values(cells), np.zeros(len(cells), bool)
    found = frozenset(sample).intersection(markers)
    for marker in found:
        holes |= pc.equal(cells, marker).to_numpy(zero_copy_only=False)
    texts = with_nulls(cells, holes)
    numbers = read_plain(texts, [text for text in sample if text not in found])
    return None if numbers is None or _has_codes(texts) else Survey("number", found, holes, numbers)


def _is_plainly_text(texts: pa.Array) -> bool:
    """Addresses need no closer look; nor does a long column with no number in its first cells."""
    sample = first_values(texts)
    if sample and all(map(_ADDRESS.fullmatch, sample)):
        return True
    has_digits = any(re.match(r"\W*\d", text) or looks_numerical(text) for text in sample)
    return len(sample) < len(texts) - texts.null_count and not has_digits


def _has_codes(texts: pa.Array) -> bool:
    # The pattern is slow, so it is only tried on cells that start with two digits, and either are
    # long or start with a zero.
    starts, content = starts_and_bytes(texts)
    if not content.size:
        return False
    lengths = np.diff(starts)
    first, second = (
        content[place:].take(starts[:-1], mode="clip") for place in (0, int(content.size > 1))
    )
    suspects = ((first == ord("0")) & (lengths > 1) | (lengths >= 16)) & (second >= ord("0"))
    suspects &= first >= ord("0")
    if not suspects.any():
        return False
    return bool(pc.any(pc.match_substring_regex(texts.filter(suspects), _CODE)).as_py())


def _is_text(texts: pa.Array, odd: np.ndarray) -> bool:
    """Whether the cells that are not numbers are too many, or too regular, to be mistakes."""
    if not odd.any():
        return False
    counted = texts.filter(odd).value_counts()
    words = [
        count
        for text, count in zip(*(part.to_pylist() for part in counted.flatten()), strict=True)
        if not looks_numerical(text) or _NOT_A_NUMBER.fullmatch(text)
    ]
    if len(words) > _MOST_MISTAKES or 2 * sum(words) > len(texts) - texts.null_count:
        return True
    is_common = max(words, default=0) >= max(3, len(texts) / 10)
    return is_common and len(texts.unique()) <= _FEW_DISTINCT

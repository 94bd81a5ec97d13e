"""Choosing a column's decimal mark where its numbers, such as 1,200, could be read in two ways."""

from collections.abc import Callable

import numpy as np

from wgnn_jax.io.numbers import Numbers

# Spreadsheets separate by semicolons or tabs in the countries where a comma marks decimals.
_SUGGESTED = {",": ".", ";": ",", "\t": ","}


def evident_mark(numbers: Numbers) -> str | None:
    """The mark that a column shows by itself, if it shows one."""
    if numbers.marks or not numbers.unclear.any():
        return numbers.marks if len(numbers.marks) == 1 else None
    if _seen_mark(numbers) == ",":
        return "." if _groups_thousands(numbers) or numbers.affix in ("$", "£", "¥") else None
    return "," if _groups_thousands(numbers) else None


def decimal_mark(
    numbers: Numbers, given: str | None, separator: str | None, file_marks: Callable[[], set[str]]
) -> str | None:
    """The mark of one column; None if it is unclear.

    `file_marks` gives those that are evident in any column. They can't set this column's: they
    only confirm the usual reading of its mark, or cast doubt on it.
    """
    if len(numbers.marks) == 1 or not numbers.unclear.any():
        return numbers.marks[:1] or given or "."
    if given is not None or numbers.marks:
        return given
    if _seen_mark(numbers) == "." and separator == "," and "€" not in numbers.affix:
        return "."
    if (evident := evident_mark(numbers)) is not None:
        return evident
    if _seen_mark(numbers) == ",":
        suggested = _SUGGESTED.get(separator or "")
        return suggested if file_marks() == {suggested} else None
    is_doubtful = "€" in numbers.affix or separator == ";"
    return "." if file_marks() == {"."} or not (file_marks() or is_doubtful) else None


def _seen_mark(numbers: Numbers) -> str:
    """The mark in the unclear cells, which is the one under which they are small."""
    row = numbers.unclear.argmax()
    return "." if abs(numbers.point[row]) < abs(numbers.comma[row]) else ","


def _groups_thousands(numbers: Numbers) -> bool:
    """Whoever writes three decimals, as in 1,200, would not write 950 without them."""
    sizes = np.fmax(np.abs(numbers.point), np.abs(numbers.comma))
    unclear = numbers.unclear
    return bool(
        (sizes[unclear] % 10 == 0).any()
        and (sizes[~unclear] >= 100).any()
        and not (sizes[~unclear] >= 1000).any()
    )

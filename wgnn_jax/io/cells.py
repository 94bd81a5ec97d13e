"""Columns of text as numbers, dates or categories, and numbers as text in the same style."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

HOLES = ("", "NA", "N/A", "#N/A", "NaN", "nan", "?")
# These may be categories, so they are holes only among numbers.
HOLES_AMONG_NUMBERS = ("null", "NULL", "None", "n/a", "na", "NAN", "<NA>")

COMMA_NUMBER = r"[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?"
GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"  # Which the mark makes either a fraction or thousands.
DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?"
# Codes, which would not come back from a float as they were typed.
CODE = r"0\d+|\d{16,}"
# Cells that start like numbers but aren't ("1 200", "5%") would make useless categories.
NUMBER_LIKE = r"(?!\d+\.\d\d?\.\d+$)[-+−($€£]*[\d.,'’\s]*\d[\s%)$€£]*"


def matching(texts: Collection[str], pattern: str) -> np.ndarray:
    return np.fromiter(map(bool, map(re.compile(pattern).fullmatch, texts)), bool, len(texts))


def to_numbers(texts: Collection[str], decimal: str | None = None) -> np.ndarray:
    """NaN for what is not a number. A given `decimal` mark makes the other one group thousands."""
    if decimal is not None:
        grouping = "." if decimal == "," else ","
        grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{grouping}\d{{3}})+(\{decimal}\d+)?").fullmatch
        texts = [
            (t.replace(grouping, "") if grouped(t) else t).replace(decimal, ".") for t in texts
        ]
    cells = np.asarray(texts, object)
    numbers = np.array(pd.to_numeric(cells, errors="coerce"), float)
    numbers[np.isfinite(numbers)] = cells[np.isfinite(numbers)].astype(float)  # Correctly rounded.
    return numbers


def look_numerical(texts: Collection[str]) -> np.ndarray:
    return np.isfinite(to_numbers(texts)) | matching(texts, COMMA_NUMBER)


def as_typed(values: pd.Series, examples: list[str], decimal: str | None) -> list[str]:
    """`values` written like `examples`: with as many decimals, or in the same form of date."""
    if values.dtype.kind == "M":
        longest = max(examples, key=len)
        return [date.isoformat((longest + " ")[10])[: len(longest)] for date in values]
    if values.dtype.kind != "f":
        return values.astype(str).tolist()
    fractions = (re.search(r"[.,](\d*)$", text) for text in examples)
    style = f".{max((len(found[1]) for found in fractions if found), default=0)}f"
    if any("e" in text.lower() for text in examples) or int(style[1:-1]) > 8:
        style = ".8g" if (values % 1).any() else ".0f"
    style, mark = "z" + style, decimal or "."  # z writes -0.0 as 0.0.
    return [format(value, style).replace(".", mark) for value in values.tolist()]

"""Numbers as people write them, with either decimal mark, thousands, money and other units."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wgnn_jax.io.arrow_text import first_values, starts_and_bytes

_MONEY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR)"
_SIGN = "[-+−]"
# Anything with digits in the middle, cut into what comes before them, and after.
_PARTS = re.compile(
    rf"(?P<open>\(?{_SIGN}?)(?P<prefix>{_MONEY}\s*)?(?P<sign>\(?{_SIGN}?)"
    r"(?P<body>[.,]?\d(?:[\d.,'’\s]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<close>[-)]?)"
    rf"(?P<suffix>\s*(?:[%‰]|{_MONEY})|(?P<unit>\s*[a-zµμ°][^\s\d()]{{0,7}}|\s[A-Z℃][^\s\d()]{{0,4}}))?\)?"
)
# A few values such as "36 months" and "60 months" are categories. More than this are measurements.
_FEWEST_WITH_UNITS = 20
# A number whose one mark may as well group thousands as start its decimals.
_UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Numbers(NamedTuple):
    """A column under each decimal mark. A cell that is no number under one is NaN there."""

    point: np.ndarray
    comma: np.ndarray  # If only one reading is possible, this is the same array.
    marks: str  # the decimal marks that some cell needs
    affix: str = ""  # the currency, percent sign or unit

    @property
    def unclear(self) -> np.ndarray:
        """The cells that are different numbers under the two marks, such as 1,200."""
        if self.point is self.comma:
            return np.zeros(len(self.point), bool)
        return np.abs(self.point - self.comma) > 0

    def under(self, mark: str) -> np.ndarray:
        """The numbers, with `mark` deciding the unclear ones."""
        first, second = (self.comma, self.point) if mark == "," else (self.point, self.comma)
        return first if first is second else np.where(np.isnan(first), second, first)


def looks_numerical(text: str) -> bool:
    """Whether a cell is a number, or at least was meant as one."""
    parts = _PARTS.fullmatch(text)
    return parts is not None and not parts["unit"]


def floats_of(texts: Iterable[str]) -> np.ndarray:
    """Plain numbers with either decimal mark, and NaN for any other text."""
    cells = np.array([text.replace(",", ".") for text in texts], object)
    return pd.to_numeric(cells, errors="coerce").astype(float)


def as_floats(values: Iterable[object]) -> list[float]:
    """The numbers among the values of a flag."""
    if not (texts := list(map(str, values))):  # It is asked once or twice for every column.
        return []
    numbers = floats_of(texts)
    return numbers[~np.isnan(numbers)].tolist()


def read_numbers(texts: pa.Array) -> Numbers:
    """`texts` has nulls in its holes."""
    sample = first_values(texts)
    return read_plain(texts, sample) or _read_styled(texts, sample)


def read_plain(texts: pa.Array, sample: list[str]) -> Numbers | None:
    """Most columns need only a cast, which is ten times as fast as a pattern. None if it fails."""
    marked = [text for text in sample if "." in text or "," in text]
    if marked and all(map(_UNCLEAR.fullmatch, marked)):
        return None
    mark = "" if not marked else "," if "," in marked[0] else "."
    if mark != "." and ord(".") in starts_and_bytes(texts)[1]:
        return None
    try:
        # A cast that fails on every cell is slow, so the first cells are tried alone.
        pa.array([text.replace(",", ".") for text in sample[:10]], pa.string()).cast(pa.float64())
        cast = (pc.replace_substring(texts, ",", ".") if mark == "," else texts).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    values = cast.to_numpy(zero_copy_only=False)
    is_finite = np.count_nonzero(np.isfinite(values)) == len(texts) - texts.null_count
    return Numbers(values, values, mark) if is_finite else None


def _read_styled(texts: pa.Array, sample: list[str]) -> Numbers:
    prefix, suffix = _commonest_affixes(sample)
    # This turns no-break spaces into spaces, and full-width digits into digits.
    texts = pc.utf8_normalize(texts, "NFKC")
    affixes = pc.utf8_normalize(pa.array([prefix.strip(), suffix.strip()]), "NFKC").to_pylist()
    before, after = (rf"(?:\s*{re.escape(affix)}\s*)" if affix else "(?:)" for affix in affixes)
    # A bare 5 among dollars is five dollars. Among percentages or units, it may be anything.
    after += "?" if re.fullmatch(_MONEY, affixes[1]) else ""
    if re.fullmatch(_MONEY, "".join(affixes)):  # Accountants write a dash for no money.
        texts = pc.replace_substring_regex(texts, f"^({before})-({after})$", r"\1 0\2")
    bare = texts
    for affix in filter(None, affixes):
        bare = pc.replace_substring(bare, affix, "")
    negative = pc.match_substring_regex(bare, r"^[-−(]|-$")
    bare = pc.replace_substring_regex(pc.utf8_trim(bare, "()+-− "), "[ '’]", "")

    def under(mark: str, grouping: str) -> np.ndarray:
        # The second form is India's, as in 12,34,567.
        groups = rf"[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+"
        groups += rf"|[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}"
        body = rf"(?:(?:\d+|{groups})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        forms = (
            rf"(?:{_SIGN}?{before}?|{before}{_SIGN}){body}{after}",
            rf"{before}?{body}-{after}",
            rf"(?:\({before}?|{before}\(){body}(?:\){after}|{after}\))",
        )
        valid = pc.match_substring_regex(texts, f"^(?:{'|'.join(forms)})$")
        digits = pc.replace_substring(pc.if_else(valid, bare, None), grouping, "")
        size = pc.replace_substring(digits, mark, ".").cast(pa.float64())
        values = pc.if_else(negative, pc.negate(size), size).to_numpy(zero_copy_only=False)
        return np.where(np.isinf(values), np.nan, values)

    point, comma = under(".", ","), under(",", ".")
    needs = {".": np.isnan(comma) & ~np.isnan(point), ",": np.isnan(point) & ~np.isnan(comma)}
    return Numbers(point, comma, "".join(x for x in needs if needs[x].any()), "".join(affixes))


def _commonest_affixes(texts: list[str]) -> tuple[str, str]:
    """What most of the numbers have before their digits, and after."""
    parts = [found for found in map(_PARTS.fullmatch, texts) if found]
    if len(set(texts)) <= _FEWEST_WITH_UNITS:
        parts = [found for found in parts if not found["unit"]]
    counts = Counter((found["prefix"] or "", found["suffix"] or "") for found in parts)
    money = Counter({pair: n for pair, n in counts.items() if re.search(_MONEY, "".join(pair))})
    return max(money or counts, key=counts.__getitem__, default=("", ""))


def write_numbers(values: pd.Series, examples: list[str], mark: str) -> list[str]:
    """`values` written like the `examples`, whose decimal mark is `mark`."""
    parts = [found for found in map(_PARTS.fullmatch, examples) if found]
    prefix, suffix = _commonest_affixes(examples)
    wholes, _, fractions = zip(
        *(p["body"].partition(mark) for p in parts), ("", "", ""), strict=True
    )
    grouping = next((found[0] for whole in wholes if (found := re.search(r"\D", whole))), "")
    places = max(map(len, fractions))
    style = f",.{places}f"
    if places > 8 or any(found["exponent"] for found in parts):
        style = ",.8g" if (values % 1).any() else ",.0f"
    marks = str.maketrans({",": grouping, ".": mark})
    negative = f"-{prefix}{{}}{suffix}"
    for found in parts:
        if re.search("[-−(]", found["open"] + found["sign"] + found["close"]):
            negative = (
                found.string[: found.start("body")] + "{}" + found.string[found.start("close") :]
            )
            break

    def write(value: float) -> str:
        digits = format(abs(value), style).translate(marks)
        is_negative = value < 0 and digits.strip("0.,")
        return negative.replace("{}", digits) if is_negative else prefix + digits + suffix

    return [write(value) for value in values.tolist()]

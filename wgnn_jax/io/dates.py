"""Dates as people write them: in any order, with month names, times and zones."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wgnn_jax.io.arrow_text import first_values

# The calendar module's names would follow the machine's language.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ORDINALS = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
# The zones that go by a name, and their hours ahead of UTC.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "JST": 9}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}

_NAME = "(?P<month>" + "|".join([*_MONTHS, "Sept", *(name[:3] for name in _MONTHS)]) + r")\.?"
_WEEKDAY = "(?:(?P<weekday>" + "|".join([*_WEEKDAYS, *(x[:3] for x in _WEEKDAYS)]) + "),? )?"
_DAY = r"(?P<day>\d\d?)(?P<ordinal>st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:[T:]|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d+)?)?"
    rf"(?: ?(?P<half>[AP]M))?(?: ?(?P<zone>{'|'.join(_ZONES)}|[-+]\d\d(?::?\d\d)?))?)?"
)
# In the last, `day` and `month` may be the other way round.
_FORMS = [
    re.compile(f"(?i)^{_WEEKDAY}{form}{_TIME}$")
    for form in (
        rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}",
        rf"{_DAY}\.?[- /]?{_NAME}(?:, |[- /])?{_YEAR}",
        rf"{_NAME}[- ]{_DAY}(?:, ?|[- ]){_YEAR}",
        rf"{_DAY}[-/.](?P<month>\d\d?)[-/.]{_YEAR}",
    )
]
_EITHER_ORDER = _FORMS[-1]


class Dates(NamedTuple):
    """A column under each order of day and month. A cell that is no date under one is NaT there."""

    day_first: np.ndarray
    month_first: np.ndarray
    zoned: bool  # If so, the times are in UTC.

    @property
    def differ(self) -> np.ndarray:
        """The cells that are not the same date under both orders."""
        return self.day_first.view(np.int64) != self.month_first.view(np.int64)

    def order(self) -> bool | None:
        """Whether more cells are dates with the day first; None if the orders differ but tie."""
        by_day, by_month = (np.sum(~np.isnat(x)) for x in (self.day_first, self.month_first))
        if by_day == by_month and self.differ.any():
            return None
        return bool(by_day >= by_month)


def looks_like_date(text: str) -> bool:
    return _form_of(text) is not None


def _form_of(text: str) -> re.Pattern | None:
    if re.fullmatch(r"\d\.\d+\.\d\d|\d+\.\d\.\d\d", text):  # A version, such as 1.2.10.
        return None
    return next((form for form in _FORMS if form.match(text)), None)


def read_dates(texts: pa.Array) -> Dates | None:
    """None unless most cells are written as dates. `texts` has nulls in its holes."""
    sample = first_values(texts)
    forms = Counter(map(_form_of, sample))
    if 2 * forms.pop(None, 0) >= len(sample):
        return None
    # Nobody who writes dates with dots puts the month first.
    has_dots = all(re.match(r"\d+\.", text) for text in sample if _EITHER_ORDER.match(text))
    day_first, month_first = np.full((2, len(texts)), np.datetime64("NaT", "us"))
    zoned = False
    for form in filter(None, forms):
        found = _read_form(texts, form, form is _EITHER_ORDER and not has_dots)
        day_first = np.fmax(day_first, found.day_first)
        month_first = np.fmax(month_first, found.month_first)
        zoned |= found.zoned
    return Dates(day_first, month_first, zoned)


def _read_form(texts: pa.Array, form: re.Pattern, either_order: bool) -> Dates:
    parts = pc.extract_regex(texts, form.pattern)

    def part(name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(parts, name)).fill_null("")

    def number(cells: pa.Array) -> np.ndarray:
        return pc.if_else(pc.equal(cells, ""), "0", cells).cast(pa.float64()).to_numpy()

    year, day, hour = (number(part(name)) for name in ("year", "day", "hour"))
    # Two digits mean 1969 to 2068, as they do for strptime.
    year = year + (pc.utf8_length(part("year")).to_numpy() == 2) * np.where(year < 69, 2000, 1900)
    if _NAME in form.pattern:
        names = pa.array([name[:3].lower() for name in _MONTHS])
        places = pc.index_in(pc.utf8_slice_codeunits(part("month"), 0, 3), names)
        month = 1 + places.fill_null(-1).to_numpy()
    else:
        month = number(part("month"))
    half, zones = part("half").to_numpy(zero_copy_only=False), part("zone").dictionary_encode()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    minute, second = number(part("minute")), number(part("second")) + number(part("fraction"))
    offsets = np.array([_offset(zone) for zone in zones.dictionary.to_pylist()])
    seconds = 3600 * hour + 60 * minute + second - offsets[zones.indices.to_numpy()]
    is_time = (hour <= 24) & (minute < 60) & (second < 61)

    def instants(month: np.ndarray, day: np.ndarray) -> np.ndarray:
        months = (12 * (year - 1970) + month - 1).astype(np.int64).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype(np.int64)
        is_day = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        times = days + np.round(1e6 * seconds).astype("m8[us]")
        return np.where(is_day & is_time, times, np.datetime64("NaT"))

    as_written = instants(month, day)
    swapped = instants(day, month) if either_order else as_written
    return Dates(as_written, swapped, any(zones.dictionary.to_pylist()))


def write_dates(values: pd.Series, examples: list[str], day_first: bool) -> list[str]:
    """`values` written like the `examples`, by putting their parts in place of an example's."""
    found = [form.match(text) for text in examples if (form := _form_of(text))]
    forms = Counter(match.re for match in found if match)
    matches = [match for match in found if match and match.re is forms.most_common(1)[0][0]]
    if not matches:
        return values.astype(str).tolist()
    model = max(matches, key=lambda match: len(match.string))
    if values.dt.tz is not None:
        values = values.dt.tz_convert(None) + pd.Timedelta(seconds=_offset(model["zone"] or ""))
    numbers = ("year", "month", "day", "hour", "minute", "second")
    names = (*numbers, "fraction", "half", "weekday", "ordinal")
    groups = sorted((name for name in names if model[name]), key=model.start, reverse=True)
    widths = {name: min(len(m[name]) for m in matches if m[name]) for name in groups}
    full_names = any(len(match["month"]) > 4 for match in matches)

    def write(value: pd.Timestamp) -> str:
        parts = {name: getattr(value, name) for name in numbers}
        if model.re is _EITHER_ORDER and not day_first:
            parts["day"], parts["month"] = value.month, value.day
        parts["year"] %= 10 ** len(model["year"])
        parts["hour"] = (value.hour - 1) % 12 + 1 if model["half"] else value.hour
        texts = {name: str(number).zfill(widths.get(name, 0)) for name, number in parts.items()}
        texts["fraction"] = f".{value.microsecond:06}000"[: len(model["fraction"] or "")]
        texts["half"] = _in_case_of(model["half"] or "", "PM" if value.hour >= 12 else "AM")
        texts["weekday"] = _WEEKDAYS[value.weekday()][
            : 3 if len(model["weekday"] or "") == 3 else None
        ]
        texts["ordinal"] = _ORDINALS.get(value.day, "th")
        if model["month"].isalpha():
            name = _MONTHS[value.month - 1]
            texts["month"] = _in_case_of(model["month"], name if full_names else name[:3])
        text = model.string
        for group in groups:
            text = text[: model.start(group)] + texts[group] + text[model.end(group) :]
        return text

    return [write(value) for value in values]


def _offset(zone: str) -> int:
    """The seconds by which a zone such as +05:30 is ahead of UTC."""
    if zone.upper() in _ZONES:
        return 3600 * _ZONES[zone.upper()]
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-60 if zone.startswith("-") else 60) * (60 * int(digits[:2]) + int(digits[2:]))


def _in_case_of(example: str, text: str) -> str:
    return text.upper() if example.isupper() else text.lower() if example.islower() else text

"""Telling when two texts are one id or one category, though they were typed differently."""

import decimal
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from wgnn_jax.io.output import is_formula
from wgnn_jax.io.reading import Cells

# A whole number after a trip through floats: 12.0 from pandas, or 1e+05 from R.
_WHOLE = re.compile(r"-?(0|[1-9]\d*)\.0+|[1-9](\.\d+)?[eE]\+\d\d")


def canonical(text: str) -> str:
    """`text` without the differences that nobody means.

    Those are how accents are encoded, the kind and number of spaces, a whole number's `.0`, and
    the `'` that keeps a spreadsheet from running the text.
    """
    if text.isascii() and text.isalnum():
        return text
    if _WHOLE.fullmatch(text) and (number := decimal.Decimal(text)) == int(number):
        return str(int(number))
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text[1:] if text.startswith("'") and is_formula(text[1:]) else text


def caseless(text: str) -> str:
    return canonical(text).casefold()


def plain_name(name: Hashable) -> str:
    """A column's name in lower case, with only its letters and digits."""
    return "".join(filter(str.isalnum, caseless(str(name))))


def as_text(values: pd.Index) -> pd.Index:
    """Ids of any type as text. Whole floats lose their `.0`."""
    cells = values.to_series().convert_dtypes() if values.dtype.kind == "f" else values
    return pd.Index(list(map(str, cells.tolist())), object, name=values.name)


def canonical_ids(cells: Cells) -> set[str]:
    return {canonical(str(id)) for id in cells.unique().tolist()}


def find(
    texts: Sequence[str], known: Sequence[str], key: Callable[[str], str] = canonical
) -> np.ndarray:
    """Each text's position among the distinct `known` ones, or -1.

    A text that is not there as typed is the one that shares its `key`, if just one does.
    """
    wanted, index = pd.Index(texts, object), pd.Index(known, object)
    found = index.get_indexer(wanted)
    if (absent := np.flatnonzero(found < 0)).size and len(index):
        keys = index.map(key)
        places = np.flatnonzero(~keys.duplicated(keep=False))
        found[absent] = np.append(places, -1)[keys[places].get_indexer(wanted[absent].map(key))]
    return found


def alike(texts: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """The groups of two or more distinct `texts` that share a `key`, each in the given order."""
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return [group for group in groups.values() if len(group) > 1]


def differ_by_accident(groups: list[list[str]]) -> bool:
    """Whether texts that differ only in case are the same words, as Red, red and RED are.

    In short or mixed codes, such as the genotypes Aa and aa, the case may be the point.
    """
    texts = [canonical(text) for group in groups for text in group]
    usual = all(t in (t.lower(), t.upper(), t.title(), t.capitalize()) for t in texts)
    return usual and any(len(set(filter(str.isalpha, t.lower()))) >= 3 for t in texts)

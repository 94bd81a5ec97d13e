"""The names by which people call a column that has a role, such as an edge's source."""

import re
from collections.abc import Hashable

# Each role's words, with the most telling first.
WORDS = {
    "id": "node vertex",
    "source": "source src from start origin sender follower citing",
    "target": "target dst dest destination to end receiver recipient followee followed cited",
    "weight": "weight count strength distance amount frequency",
    "user": "user uid customer reviewer member client account rater viewer reader student person",
    "item": "item iid movie product asin isbn sku book film song track game business artist title",
    "rating": "rating score stars star overall grade rate mark value vote",
    "time": "timestamp time date datetime ts created updated year",
}
# Words that make the name of a thing into the name of its id. Those of the first kind come first.
_ID_WORDS, _NAMING_WORDS = (
    {"id", "ids", "node", "vertex"},
    {"name", "title", "code", "key", "no", "number"},
)
# What programs call the row numbers that they add, and what people do.
_ADDED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|level_0|rownames|__index_level_\d+__")
_COUNTERS = {
    "index",
    "idx",
    "row",
    "rowid",
    "rownum",
    "rownumber",
    "seq",
    "line",
    "obs",
    "no",
    "nr",
}


def words_of(name: Hashable) -> list[str]:
    """In lower case: `userID`, `user_id` and `USERID` are all "user" and "id"."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub("([a-z])([A-Z])", r"\1 \2", str(name)).lower())
    if words and words[-1].endswith("id") and words[-1][:-2] in _EVERY_WORD:
        return [*words[:-1], words[-1][:-2], "id"]
    return words


def closeness(name: Hashable, role: str) -> tuple[int, int] | None:
    """How well a name says `role`, to sort by with the best first; None if it doesn't."""
    words, wanted = words_of(name), WORDS[role].split()
    for place, word in enumerate(wanted):
        if word in words:
            rest = set(words) - {word}
            if role in ("rating", "weight", "time"):
                # A user's rating is a rating, but a rating's date is not.
                if words[-1] == word or (role == "time" and word != "year"):
                    return int(bool(rest)), place
            elif rest <= _ID_WORDS | _NAMING_WORDS:
                return int(not rest <= _ID_WORDS), place
            elif role in ("source", "target"):  # Such as `to_user` or `start_station`.
                return 2, place
    return None


def is_added_name(name: Hashable) -> bool:
    return _ADDED.fullmatch(str(name)) is not None


def is_counter_name(name: Hashable) -> bool:
    return name in ("#", "X") or "".join(words_of(name)) in _COUNTERS


def is_role_name(text: str) -> bool:
    """Whether a cell is more likely to name its column than to be one of its values."""
    words = words_of(text)
    return bool(words) and set(words) <= _EVERY_WORD | _ID_WORDS | {"name", "label"}


_EVERY_WORD = set(" ".join(WORDS.values()).split())

"""Finding which column has which role, by names and contents. Position only breaks ties."""

import re
from collections.abc import Collection, Hashable, Iterable

import numpy as np

from wgnn_jax.columns.kinds import is_id_name
from wgnn_jax.io.dates import looks_like_date
from wgnn_jax.io.holes import MARKERS
from wgnn_jax.io.names import closeness, is_added_name, is_counter_name, words_of
from wgnn_jax.io.numbers import floats_of
from wgnn_jax.io.reading import SAMPLED_ROWS, sample_of
from wgnn_jax.io.spelling import canonical
from wgnn_jax.io.tables import Table, listed

# Columns that have no telling name are looked for among this many.
_FIRST_COLUMNS = 30
# Shares of known ids that differ by less than this are no evidence for either column.
_MARGIN = 0.1
# A scale of ratings has at most this many steps: 0 to 10 by halves.
_STEPS = 21
# Seconds since 1970, from 1980 to 2100; or thousandths, millionths or billionths of them.
_EPOCH = [(3e8 * unit, 4.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]


def is_row_number(table: Table, name: Hashable) -> bool:
    """Whether a column is an index that a program added, or a count of the rows by name."""
    if is_added_name(name) or name in table.contents.index:
        return True
    return is_counter_name(name) and _counts_rows(table, name)


def id_candidates(table: Table, others: Collection[Hashable]) -> list[Hashable]:
    """The columns of a node table, less `others`, that could hold its ids."""
    names = [name for name in table.columns if name not in others]
    first = next((name for name in names if not is_row_number(table, name)), None)

    def could_be(place: int, name: Hashable) -> bool:
        if name == first or _names_a_node(name):  # If its ids repeat, the error should say so.
            return True
        if place >= _FIRST_COLUMNS and not is_id_name(name):
            return False
        cells = sample_of(table.columns[name])
        return len(set(cells) - {""}) == len(cells) and not _has_fractions(cells)

    return [name for place, name in enumerate(names) if could_be(place, name)]


def choose_id(table: Table, candidates: dict[Hashable, set[str]], ends: set[str]) -> Hashable:
    """Of the `candidates`, each with its ids, the one that the edges' `ends` refer to."""
    first = next((name for name in candidates if not is_row_number(table, name)), None)

    def rank(name: Hashable) -> int:
        if _names_a_node(name):
            return 0
        is_named = is_id_name(name) or any(closeness(name, role) for role in ("user", "item"))
        if is_row_number(table, name) and not is_named:
            return 4
        if is_named or (name == first and not _counts_rows(table, name)):
            return 1
        return 2 if name == first else 3

    def loosely(ids: set[str]) -> set[str]:
        """A column stays the right one even if the edges have lost its case or its zeros."""
        return {id.lstrip("0").lower() for id in ids}

    ends = loosely(ends)
    shares = {
        name: len(ends & loosely(ids)) / max(len(ends), 1) for name, ids in candidates.items()
    }
    best, favourite = max(shares.values()), min(candidates, key=rank)
    chosen, *others = sorted((x for x in shares if shares[x] >= (1 - _MARGIN) * best), key=rank)
    rivals = [name for name in others if rank(name) == rank(chosen) and best > 0]
    if rank(favourite) < rank(chosen) and 2 * shares[favourite] > best:
        rivals.append(favourite)
    for rival in rivals:
        if _spread(table, rival) != _spread(table, chosen):
            raise ValueError(
                f"The edges' ids may be those in column {chosen!r} of {table.name}, or those in "
                f"{rival!r}. Name the ids with --id."
            )
    return chosen


def choose_ends(table: Table, given: dict[str, Hashable], ids: Collection[str]) -> list[Hashable]:
    """The source and the target of an edge list. `given` has the columns that flags name."""
    free = [x for x in list(table.columns)[:_FIRST_COLUMNS] if x not in given.values()]
    cells = {name: _spread(table, name) for name in free}
    shares = {name: np.mean([x in ids for x in set(cells[name])] or [False]) for name in free}
    enough = max(shares.values(), default=0) / 2

    def is_end(name: Hashable) -> bool:
        counts = _counts_rows(table, name) and shares[name] < 1 - _MARGIN
        is_added = is_row_number(table, name)
        about_edge = words_of(name)[:1] in (["edge"], ["link"]) and is_id_name(name)
        says_other = closeness(name, "weight") or _is_date(table, name)
        return not (counts or is_added or about_edge or says_other)

    # The sort is stable, so columns that are alike keep their order.
    free.sort(key=lambda name: (not is_end(name), shares[name] < enough))
    found = dict(given)
    for role in ("source", "target"):
        named = [name for name in free if closeness(name, role) and not _is_date(table, name)]
        named.sort(key=lambda name: (shares[name] < enough, closeness(name, role)))
        # A column called "source" may also say where the data came from.
        known_ends = sum(is_end(name) and shares[name] >= enough for name in free)
        if role not in found and named and (shares[named[0]] >= enough or known_ends < 2):
            free.remove(named[0])
            found[role] = named[0]
    if unnamed := [role for role in ("source", "target") if role not in found]:
        if len(free) < len(unnamed):
            raise ValueError(f"{table.name} needs two columns: each edge's source and its target.")
        if not given:
            _refuse_other_shapes(
                table, [x for x in free if is_end(x) and shares[x] >= enough], cells
            )
        chosen = sorted(free[: len(unnamed)], key=table.contents.names.index)
        found |= dict(zip(unnamed, chosen, strict=True))
    return [found["source"], found["target"]]


def _refuse_other_shapes(
    table: Table, ends: list[Hashable], cells: dict[Hashable, list[str]]
) -> None:
    """`ends` are the columns that could be either end of an edge."""
    width, rest = len(table.columns), [x for name in list(cells)[1:] for x in cells[name]]
    zeros = sum(cell in ("0", "") for cell in rest)
    if width > 3 and abs(len(table) - width) <= 2 and 3 * zeros > len(rest):
        raise ValueError(
            f"{table.name} looks like an adjacency matrix. Save it as a list, with a row for each "
            "edge that holds its source and its target; or name those with --source and --target."
        )
    sizes = [len(set(cells[name])) for name in ends[:3]]
    if len(ends) < 3 or 2 * sizes[2] <= sizes[1] or sizes[0] < len(cells[ends[0]]):
        return
    if _counts_rows(table, ends[0]) or "" in cells[ends[2]]:
        raise ValueError(
            f"In {table.name}, more than two columns could hold the edges' ends: {listed(ends)}. "
            "Name two with --source and --target. If each row lists all of a node's neighbours, "
            "save a row for each edge instead."
        )


def choose_rating_roles(table: Table, given: dict[str, Hashable | None]) -> list[Hashable]:
    """The user, the item and perhaps the rating. `given` has None where no flag names one.

    The rating is None if no column could hold one, as in a list of clicks.
    """
    found = {role: name for role, name in given.items() if name is not None}
    for role in [role for role in given if role not in found]:
        named = _closest(table, role, [x for x in table.columns if x not in found.values()])
        if named is not None:
            found[role] = named
    free = [name for name in list(table.columns)[:_FIRST_COLUMNS] if name not in found.values()]
    unnamed = [role for role in given if role not in found]
    if "rating" in unnamed and "item" in unnamed:
        _refuse_matrix(table)
    free = [name for name in free if not is_added_name(name)]
    if len(free) < sum(role != "rating" for role in unnamed):
        raise ValueError(f"{table.name} needs two columns: user and item.")
    for is_other in (_is_date, is_row_number, _is_row_id):
        for name in [name for name in free if is_other(table, name)]:
            if len(free) > len(unnamed):
                free.remove(name)
    guessed = {role: free.pop(0) for role in unnamed if role != "rating"}
    if "rating" in unnamed:
        found["rating"] = _guess_rating(table, free, guessed.values())
    return [(found | guessed)[role] for role in given]


def _closest(table: Table, role: str, names: list[Hashable]) -> Hashable | None:
    named = sorted((x for x in names if closeness(x, role)), key=lambda x: closeness(x, role) or ())
    if role == "rating" and len(named) > 1 and (closeness(named[0], role) or (0,))[0]:
        raise _several_ratings(table, named)
    return named[0] if named else None


def _guess_rating(table: Table, free: list[Hashable], ids: Iterable[Hashable]) -> Hashable | None:
    """`ids` are the columns that were taken for users and items by their position alone."""
    timeless = [x for x in free if not _is_date(table, x) and not _is_epoch(table, x)]
    numerical = [x for x in timeless if _steps(table, x) and not is_id_name(x)]
    numerical = [x for x in numerical if not is_row_number(table, x)]
    scales = [name for name in numerical if 1 < _steps(table, name) <= _STEPS]
    if (
        len(table) > 100
        and numerical
        and not scales
        and any(1 < _steps(table, x) <= 5 for x in ids)
    ):
        raise ValueError(
            f"It is unclear which column of {table.name} holds the ratings. Pass --user, --item "
            f"and --rating. It has: {listed(table.columns)}."
        )
    if len(options := scales or numerical) > 1:
        raise _several_ratings(table, options)
    return options[0] if options else None


def _several_ratings(table: Table, names: list[Hashable]) -> ValueError:
    return ValueError(
        f"In {table.name}, several columns could hold the ratings: {listed(names)}. Name one with "
        "--rating."
    )


def _refuse_matrix(table: Table) -> None:
    names = list(table.columns)[1:_FIRST_COLUMNS]
    values = {cell for name in names for cell in _spread(table, name)} - set(MARKERS)
    is_scale = len(values) <= _STEPS or len(table.columns) > _FIRST_COLUMNS / 2
    if len(names) > 2 and is_scale and not np.isnan(floats_of(values)).any():
        raise ValueError(
            f"{table.name} looks like a matrix, with a column for each item. Save it as a list, "
            "with a row for each rating that holds its user, its item and its value; or name "
            "those with --user, --item and --rating."
        )


def _names_a_node(name: Hashable) -> bool:
    return words_of(name) == ["id"] or closeness(name, "id") is not None


def _spread(table: Table, name: Hashable) -> list[str]:
    """Cells from the whole length of a column, in their canonical spelling."""
    cells, step = table.columns[name], -(-len(table) // SAMPLED_ROWS) or 1
    return [canonical(cell) for cell in sample_of(cells.take(np.arange(0, len(table), step)))]


def _counts_rows(table: Table, name: Hashable) -> bool:
    """Whether a column counts up by one."""
    numbers = floats_of(sample_of(table.columns[name]))
    return len(numbers) > 2 and bool((np.diff(numbers) == 1).all())


def _is_row_id(table: Table, name: Hashable) -> bool:
    """Users and items repeat, so a column that names each row is neither."""
    cells = table.columns[name]
    about_row = words_of(name)[:-1] in ([], ["review"], ["rating"], ["order"]) and is_id_name(name)
    is_telling = about_row or len(table) > _STEPS
    return is_telling and not _has_fractions(sample_of(cells)) and len(cells.unique()) == len(table)


def _has_fractions(cells: list[str]) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]\d+", canonical(cell)) for cell in cells)


def _is_date(table: Table, name: Hashable) -> bool:
    cells = [cell for cell in sample_of(table.columns[name])[:20] if cell not in MARKERS]
    return closeness(name, "time") is not None or (bool(cells) and all(map(looks_like_date, cells)))


def _is_epoch(table: Table, name: Hashable) -> bool:
    numbers = floats_of(set(_spread(table, name)) - set(MARKERS))
    return any(
        np.mean((low < numbers) & (numbers < high)) > 0.9 for low, high in _EPOCH if numbers.size
    )


def _steps(table: Table, name: Hashable) -> int:
    """How many different numbers a column has; or 0, if most of its cells are not numbers."""
    numbers = floats_of(cell for cell in _spread(table, name) if cell not in MARKERS)
    are_numbers = ~np.isnan(numbers)
    return len(np.unique(numbers[are_numbers])) if 2 * are_numbers.sum() > len(numbers) else 0

"""A table's columns as numbers or dates, or whichever of those and categories each one holds."""

import logging
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from wgnn_jax.columns.column import CODES, Column
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.io.categories import categories
from wgnn_jax.io.dates import write_dates
from wgnn_jax.io.decimals import decimal_mark
from wgnn_jax.io.holes import find_stand_in
from wgnn_jax.io.numbers import as_floats, write_numbers
from wgnn_jax.io.reading import SAMPLED_ROWS
from wgnn_jax.io.roles import is_row_number
from wgnn_jax.io.tables import Style, Table

_log = logging.getLogger("wgnn_jax")


def attributes(
    table: Table,
    ignore: Sequence[Hashable] = (),
    categorical: Sequence[Hashable] = (),
    numerical: Sequence[Hashable] = (),
) -> pd.DataFrame:
    """The columns that have no other role, each as declared or else as it is found to be."""
    for name in ignore:
        table.roles.setdefault(table.find(name, "--ignore"), "ignored")
    readers = {table.find(name, "--categorical"): categories for name in categorical}
    declared = readers | {table.find(name, "--numerical"): _measurements for name in numerical}
    table.survey_all()
    columns = {}
    for name in [name for name in table.columns if name not in table.roles]:
        if name not in declared and is_row_number(table, name):
            table.roles[name] = "row number"
            if name == "":
                _log.warning("%s has a column with no name, which is not used.", table.name)
        else:
            table.roles[name] = "attribute"
            columns[name] = declared.get(name, _as_found)(table, name)
    return _as_frame(table, columns)


def attributes_as_fitted(
    table: Table, encoder: ColumnEncoder, keys: Sequence[Hashable] = ()
) -> pd.DataFrame:
    """The columns that a fit used, of the kinds and under the names that they had then.

    `keys` are more columns to read if they are there, as they are found to be.
    """
    columns, modelled = {}, [column.name for column in encoder.modelled]
    for key in keys:
        if key not in modelled and (name := table.lookup(key)) is not None:
            table.roles[name], columns[key] = "id", _as_found(table, name)
    for column in encoder.modelled:
        table.roles[name := table.find_fitted(column.name)] = "attribute"
        if column.note == CODES:
            cells = numbers(table, name)
        elif column.kind == "categorical":
            cells = categories(table, name, column.categories)
        else:
            cells = dates(table, name) if column.dates else _measurements(table, name, column)
        columns[column.name] = cells
    return _as_frame(table, columns)


def token_lists(table: Table, name: Hashable) -> pd.Series:
    """A column of lists; holes are None. Text is cut at its commonest separator, or at spaces."""
    table.roles[name], table.styles[name] = "attribute", Style("lists of tokens")
    cells = table.columns[name]
    cells = (cells if isinstance(cells, pd.Series) else cells.to_pandas()).tolist()
    texts = [cell for cell in cells if isinstance(cell, str)]
    counts = {mark: sum(mark in text for text in texts) for mark in ";|,"}
    mark = max(counts, key=counts.__getitem__) if any(counts.values()) else None
    holes = {"", *map(str, table.reading.missing)}

    def cut(text: str) -> list[str] | None:
        tokens = (token.strip().strip("'\"") for token in text.strip("[]{}").split(mark))
        return None if text in holes else list(filter(None, tokens))

    return pd.Series([cut(cell) if isinstance(cell, str) else cell for cell in cells], dtype=object)


def numbers(table: Table, name: Hashable, advice: str = "") -> pd.Series:
    """A column that must hold numbers; holes are NaN. `advice` ends the error if it doesn't."""
    cells, reading = table.columns[name], table.reading
    if isinstance(cells, pd.Series):
        cells = _less_missing(table, cells)
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        holes, style = cells.isna().to_numpy(), Style("numbers")
    else:
        found = table.survey(name, "number")
        assert found.numbers is not None
        given = "." if name in table.contents.native else reading.decimal
        separator = table.contents.separator
        mark = decimal_mark(found.numbers, given, separator, lambda: table.decimal_marks)
        if mark is None:
            row = int(found.numbers.unclear.argmax())
            raise ValueError(
                f"{table.place(row)}: the mark in {table.cell(name, row)!r}, column {name!r}, may "
                "be for decimals or thousands. Pass --decimal , or --decimal . to say which one "
                "marks decimals."
            )
        values = found.numbers.under(mark)
        coded = np.isin(values, as_floats(reading.missing))
        holes, values = (
            found.holes | coded,
            np.where(coded, np.nan, values) if coded.any() else values,
        )
        codes = cells.filter(coded).unique().to_pylist() if coded.any() else ()
        words = ["numbers", found.numbers.affix and f"in {found.numbers.affix}"]
        style = Style(
            " ".join(filter(None, words)) + (" with a decimal comma" if mark == "," else ""),
            {*found.markers, *codes},
            lambda fills: write_numbers(fills, _examples(table, name, holes), mark),
        )
    _refuse_odd_cells(table, name, ~np.isfinite(values) & ~holes, f"a finite number{advice}")
    table.styles[name] = style
    return pd.Series(values, copy=not values.flags.writeable)


def dates(table: Table, name: Hashable) -> pd.Series:
    """A column that must hold dates; holes are NaT. Times with a zone are given in UTC."""
    if isinstance(cells := table.columns[name], pd.Series):
        table.styles[name] = Style("dates")
        return pd.to_datetime(_less_missing(table, cells), format="ISO8601")
    found = table.survey(name, "date")
    values, day_first, kind = np.full(len(table), np.datetime64("NaT", "us")), True, "dates"
    if found.dates is not None:
        order = found.dates.order()
        if order is None and (order := table.reading.day_first) is None:
            row = int(found.dates.differ.argmax())
            raise ValueError(
                f"{table.place(row)}: {table.cell(name, row)!r} in column {name!r} may have the "
                "day or the month first. Pass --day-first or --month-first."
            )
        day_first, values = order, found.dates.day_first if order else found.dates.month_first
        if found.dates.differ.any():
            kind += " with the day first" if order else " with the month first"
    what = f"a date like the others. Correct it, or pass --missing with it, or --categorical {name}"
    _refuse_odd_cells(table, name, np.isnat(values) & ~found.holes, what)
    table.styles[name] = Style(
        kind,
        found.markers,
        lambda fills: write_dates(fills, _examples(table, name, found.holes), day_first),
    )
    return pd.Series(values).dt.tz_localize("UTC" if found.dates and found.dates.zoned else None)


def refuse_stand_in(
    table: Table, name: Hashable, values: np.ndarray, fitted: Column | None = None
) -> None:
    """Stop at a number that may stand for a hole, unless the user or a fit took it for a value."""
    settled = as_floats(table.reading.not_missing)
    value = find_stand_in(values[~np.isin(values, settled)] if settled else values)
    if value is not None and not (fitted and fitted.low <= value <= fitted.high):
        rows, shown = np.flatnonzero(values == value), repr(value).removesuffix(".0")
        raise ValueError(
            f"{table.place(rows[0])}: {shown} is in column {name!r} {len(rows):,} times, far from "
            f"its other numbers. If it stands for a hole, pass --missing {shown}; if it is a "
            f"value, pass --not-missing {shown}."
        )


def _as_frame(table: Table, columns: dict[Hashable, pd.Series]) -> pd.DataFrame:
    """Its index is what a message should call each row."""
    return pd.DataFrame(columns, range(len(table)), copy=False).set_axis(table.contents.rows)


def _as_found(table: Table, name: Hashable) -> pd.Series:
    cells = table.columns[name]
    if isinstance(cells, pd.Series):
        cells = _less_missing(table, cells)
        table.styles[name] = Style(str(cells.dtype))
        # Whoever passes a DataFrame has already said where its holes are.
        if cells.dtype.kind in "iuf" and table.contents.facts["format"] != "DataFrame":
            refuse_stand_in(table, name, cells.to_numpy(float, na_value=np.nan))
        return cells
    if name in table.contents.declared:
        return categories(table, name)
    kind = table.survey(name).kind
    if kind == "text":
        return categories(table, name).astype(object)
    return dates(table, name) if kind == "date" else _measurements(table, name)


def _measurements(table: Table, name: Hashable, fitted: Column | None = None) -> pd.Series:
    advice = f". Write a plain number, or pass --missing with it, or --categorical {name}"
    values = numbers(table, name, advice)
    refuse_stand_in(table, name, values.to_numpy(), fitted)
    return values


def _less_missing(table: Table, cells: pd.Series) -> pd.Series:
    """A column with a type of its own has holes of its own, and those that the user names."""
    missing = table.reading.missing
    return cells.mask(cells.isin([*missing, *as_floats(missing)])) if missing else cells


def _examples(table: Table, name: Hashable, holes: np.ndarray) -> list[str]:
    return table.columns[name].filter(~holes).unique()[:SAMPLED_ROWS].to_pylist()


def _refuse_odd_cells(table: Table, name: Hashable, odd: np.ndarray, what: str) -> None:
    if odd.any():
        row = int(odd.argmax())
        raise ValueError(
            f"{table.place(row)}: {table.cell(name, row)!r} in column {name!r} is not {what}."
        )

"""A random table, saved in a random way, reads back equal or stops and names a flag."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from reading_helpers import fill, read, saved

WORDS = ["red", "dark blue", "Zürich", "a,b", "x;y", 'the "big" one', "it's", "two\nlines", "p|q"]
NAMES = ["size", "Price (€)", "día", "q 1", "kind", "a,b", "note"]
DATE_FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%S"]


def random_column(rng, rows, kind, comma):
    """Its values, and their texts."""
    if kind == "text":
        words = rng.choice(rng.choice(WORDS, 3), rows).tolist()
        return words, words
    if kind == "date":
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=rows), "D")
        return days.tolist(), days.strftime(str(rng.choice(DATE_FORMS))).tolist()
    # Nothing tells whole numbers such as 1.234 from decimals, which is how they are read.
    places = int(rng.integers(int(comma), 4))
    values = rng.normal(rng.choice([0, 3]), size=rows) * 10.0 ** rng.integers(1, 6)
    values = values.round(places).tolist()
    form = rng.choice(["{:.%df}", "{:.%df}", "{:,.%df}", "{:.%df}%%", "{:,.%df} €"]) % places
    marks = str.maketrans(".,", ",.") if comma else {}
    return values, [form.format(value).translate(marks) for value in values]


def random_file(rng):
    """The table's columns, with None in their holes; and the file's bytes."""
    rows, separator = int(rng.choice([8, 30, 200])), rng.choice(list(",;\t|"))
    marker = rng.choice(["", "", "NA", "NULL", "\\N", ".", "?", "NaN", "n/a", "-"])
    comma = separator != "," and rng.random() < 0.5
    kinds = rng.permutation(["number", *rng.choice(["number", "text", "date"], rng.integers(1, 5))])
    # One row is whole and one column has no hole, so that no row or column is empty.
    holes = rng.random((len(kinds), rows)) < 0.15
    holes[list(kinds).index("number"), 1], holes[:, 2] = True, False
    table, texts = {"code": [f"c{row}" for row in range(rows)]}, []
    for name, kind, hidden in zip(rng.permutation(NAMES).tolist(), kinds, holes, strict=False):
        values, cells = random_column(rng, rows, kind, comma)
        table[name] = [None if hole else value for hole, value in zip(hidden, values, strict=True)]
        texts.append(np.where(hidden, marker, cells))
    writer = csv.writer(
        text := io.StringIO(),
        delimiter=separator,
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item(),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    writer.writerows([list(table), *zip(table["code"], *texts, strict=True)])
    return table, text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@pytest.mark.parametrize("seed", range(60))
def test_a_random_file_reads_back_equal_and_takes_fills(tmp_path, seed):
    table, content = random_file(np.random.default_rng(seed))
    path = saved(tmp_path / "in.csv", content)
    try:
        found = read(path)
    except ValueError as error:
        found = str(error)
    if isinstance(found, str):
        assert re.search("Pass --(decimal|day-first)", found)
        return
    assert found == table
    values = {name: cells[2] for name, cells in table.items()}
    whole = {name: [values[name] if x is None else x for x in table[name]] for name in table}
    assert read(fill(path, tmp_path / "out.csv", values)) == whole

import numpy as np
import pandas as pd
import pytest
from reading_helpers import fill, listed, read, saved

from wgnn_jax.io.categories import labels
from wgnn_jax.io.holes import find_stand_in
from wgnn_jax.io.reading import Reading
from wgnn_jax.io.tables import read_table

DAYS = [pd.Timestamp("2024-03-25"), pd.Timestamp("2024-11-02")]


@pytest.fixture
def file(tmp_path):
    def file(separator=",", **columns):
        frame = pd.DataFrame({name: cells.split("|") for name, cells in columns.items()})
        return saved(tmp_path / "in.csv", frame.to_csv(sep=separator, index=False))

    return file


@pytest.mark.parametrize("marker", ["", "NA", "NULL", "\\N", ".", "?", "-", "None", "n/a", "#N/A"])
def test_the_marker_among_numbers_is_a_hole_in_text_too(file, marker):
    path = file(size=f"1|{marker}|3|4", town=f"Oslo|Rome|{marker}|Oslo", other="a|b|c|d")
    assert read(path) | {"other": 0} == {
        "size": [1, None, 3, 4],
        "town": ["Oslo", "Rome", None, "Oslo"],
        "other": 0,
    }


@pytest.mark.parametrize(("hole", "word"), [("", "NA"), ("NULL", "NA"), ("NA", "None"), ("", "-")])
def test_a_word_that_the_file_does_not_use_for_holes_is_a_value(file, hole, word):
    path = file(size=f"1|{hole}|3|4", region=f"EU|{word}|{word}|EU")
    assert read(path)["region"] == ["EU", word, word, "EU"]


def test_na_among_codes_needs_a_flag_if_nothing_else_tells(file):
    path = file(size="1|2|3|4", region="EU|NA|NA|SA")
    with pytest.raises(ValueError, match="--missing NA or --not-missing NA"):
        read(path)
    assert read(path, missing=["NA"])["region"] == ["EU", None, None, "SA"]
    assert read(path, not_missing=["NA"])["region"] == ["EU", "NA", "NA", "SA"]


def test_r_quotes_the_text_na_and_not_the_hole(tmp_path):
    text = '"","size","region"\n"1",NA,"NA"\n"2",2,NA\n"3",3,"EU"\n'
    path = saved(tmp_path / "in.csv", text)
    assert read(path) == {"size": [None, 2, 3], "region": ["NA", None, "EU"]}
    filled = fill(path, tmp_path / "out.csv", {"size": 2, "region": "EU"}).read_text()
    assert filled == text.replace('"1",NA', '"1",2').replace("2,NA", "2,EU")


def test_a_quoted_marker_is_text_even_with_no_bare_one(tmp_path):
    path = saved(tmp_path / "in.csv", '"size","region"\n1,"NA"\n2,"Asia"\n')
    assert read(path)["region"] == ["NA", "Asia"]


def test_a_database_export_with_backslashes(tmp_path):
    text = "said,size\n" + '"a \\"b\\", c",1\n\\N,\\N\n' * 9
    path = saved(tmp_path / "in.csv", text)
    assert read(path) == {"said": ['a "b", c', None] * 9, "size": [1, None] * 9}
    output = fill(path, tmp_path / "out.csv", {"said": 'a "b", c', "size": 1})
    assert len(set(output.read_text().splitlines())) == 2


@pytest.mark.parametrize("code", [-999, -200, -99, -9, 9999, 99999])
def test_a_number_that_stands_for_a_hole_needs_a_flag(file, code):
    path = file(age="|".join(map(str, [*range(20, 60), code, code])), sex="|".join("mf" * 21))
    with pytest.raises(ValueError, match=f"line 42: .* --missing {code};.* --not-missing {code}"):
        read(path)
    assert read(path, missing=[f"{code}.0"])["age"][-3:] == [59, None, None]
    assert read(path, not_missing=[str(code)])["age"][-3:] == [59, code, code]


def test_ordinary_numbers_are_not_taken_for_stand_ins(rng):
    columns = [
        rng.normal(size=500),
        np.maximum(rng.normal(1000, 10, 500), 1000) * (rng.random(500) < 0.5),
        rng.poisson(0.3, 500),
        rng.choice([-1, 0, 1, 2, 3], 500),
        rng.choice([1, 2, 4, 8, 16, 32, 64], 500),
        rng.choice([0.99, 4.99, 9.99, 19.99], 500),
        np.minimum(rng.lognormal(3, 1, 500).round(), 99),
    ]
    assert [find_stand_in(column.astype(float)) for column in columns] == [None] * len(columns)


def read_labels(path, **reading):
    return listed(labels(read_table(path, "node", Reading(**reading)), "team"))


def test_a_label_that_may_mean_unknown_needs_a_flag(file):
    path = file(size="1|2|3|4", team="0|1|-1|2")
    with pytest.raises(ValueError, match=r"--missing -1;.*--not-missing -1"):
        read_labels(path)
    assert read_labels(path, missing=["-1"]) == ["0", "1", None, "2"]
    assert read_labels(path, not_missing=["-1"]) == ["0", "1", "-1", "2"]
    assert read_labels(file(size="1|2|3|4", team="0|1|-1|")) == ["0", "1", "-1", None]
    assert read_labels(file(size="1||3|4", team="a|b|NULL|a")) == ["a", "b", None, "a"]


def test_spellings_of_one_label_are_merged(file):
    path = file(size="1|2|3|4|5|6", team="red|Red| red|dark  blue|dark blue|dark blue")
    assert read_labels(path) == ["red"] * 3 + ["dark blue"] * 3
    assert read_labels(file(size="1|2|3|4", team="1|1.0|1|2")) == ["1", "1", "1", "2"]
    path = file(size="1|2|3|4", team="Aa|aa|aa|bb")
    with pytest.raises(ValueError, match=r"--ignore-case if .* --keep-case"):
        read_labels(path)
    assert read_labels(path, ignore_case=False) == ["Aa", "aa", "aa", "bb"]
    assert read_labels(path, ignore_case=True) == ["aa", "aa", "aa", "bb"]


@pytest.mark.parametrize(
    ("cells", "values", "written"),
    [
        ("$1,200.50|-$3.00", [1200.5, -3], "-$1,234.57"),
        ("1.200,50 €|(3,00 €)", [1200.5, -3], "(1.234,57 €)"),
        ("12%|-7%", [12, -7], "-1235%"),
        ("1 200 000|950", [1_200_000, 950], "-1 235"),
        ("1'200.5|3.0", [1200.5, 3], "-1'234.6"),
        ("1,200|950", [1200, 950], "-1,235"),
        ("1,50|3", [1.5, 3], "-1234,57"),
        ("1e-3|2.5", [0.001, 2.5], "-1234.567"),
    ],
)
def test_numbers_are_read_and_filled_in_their_columns_style(file, tmp_path, cells, values, written):
    path = file(x=cells + "|", y="a|b|c")
    assert read(path)["x"] == [*values, None]
    output = fill(path, tmp_path / "out.csv", {"x": -1234.567})
    assert pd.read_csv(output, dtype=str)["x"].tolist() == [*cells.split("|"), written]


def test_one_column_never_sets_anothers_decimal_mark(file):
    assert read(file(a="1.25|2.5|3", b="1,2|1,2,3|1,3,4"))["a"] == [1.25, 2.5, 3]
    assert read(file(a="1.25|2.5", b="1,25|2,5")) == {"a": [1.25, 2.5], "b": [1.25, 2.5]}
    with pytest.raises(ValueError, match=r"'1,234', column 'a'.*--decimal"):
        read(file(a="1,234|2,345", b="1,25|2,5"))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%m/%d/%y %I:%M %p",
        "%a, %d %b %Y",
    ],
)
def test_dates_are_read_and_filled_in_their_columns_style(file, tmp_path, form):
    path = file(day="|".join(day.strftime(form) for day in DAYS) + "|", y="a|b|c")
    assert read(path)["day"] == [*DAYS, None]
    new = pd.Timestamp("2025-01-06")
    output = fill(path, tmp_path / "out.csv", {"day": new})
    assert pd.read_csv(output)["day"][2] == new.strftime(form)


def test_one_column_may_have_dates_in_several_forms(file):
    assert read(file(day="March 25th, 2024|2024-11-02", y="1|2"))["day"] == DAYS


def test_times_in_several_zones_are_instants(file, tmp_path):
    path = file(at="2024-03-01T12:00:00+02:00|2024-03-01 05:00:00 EST|", y="a|b|c")
    instant = pd.Timestamp("2024-03-01 10:00", tz="UTC")
    assert read(path)["at"] == [instant, instant, None]
    assert read(fill(path, tmp_path / "out.csv", {"at": instant}))["at"] == [instant] * 3


def test_a_day_and_a_month_that_cannot_be_told_apart_need_a_flag(file):
    path = file(day="01/01/2024|01/02/2024", y="1|2")
    with pytest.raises(ValueError, match=r"line 3: '01/02/2024'.*--day-first or --month-first"):
        read(path)
    assert [read(path, day_first=first)["day"][1].month for first in (True, False)] == [2, 1]


@pytest.mark.parametrize(
    ("first", "second"), [('"Big Jim', "Bo"), ('"Big Jim', 'pipe 5"'), ('5"', '6"')]
)
def test_a_stray_quote_never_merges_rows(tmp_path, first, second):
    text = f"age,name,size\n1,Al,2\n3,{first},\n5,Cy,6\n7,{second},8\n9,Di,\n"
    path = saved(tmp_path / "in.csv", text)
    assert read(path)["name"] == ["Al", first, "Cy", second, "Di"]
    assert fill(path, tmp_path / "out.csv", {"size": 4}).read_text() == text.replace(",\n", ",4\n")


def test_the_guard_against_formulas_splits_no_category(file, tmp_path):
    for typed in ("- none -", "'- none -"):
        path = file(kind=f"{typed}|some|", size="1|2|3")
        assert read(fill(path, tmp_path / "out.csv", {"kind": typed}))["kind"][::2] == [typed] * 2
    assert len(set(read(file(kind="=a|'=a|=a", size="1|2|3"))["kind"])) == 1

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import wgnn_jax as wg
from wgnn_jax.columns.frames import like, to_pandas
from wgnn_jax.nodes.filling import attributes
from wgnn_jax.tables import auto

DAYS = [datetime.datetime(2024, 1, day) for day in (1, 4)]
COLUMNS = {
    "float": ([0.25, 1.5], pl.Float32),
    "count": ([1, 4], pl.UInt8),
    "flag": ([True, False], pl.Boolean),
    "text": (["NA", "EU"], pl.String),
    "category": (["b", "a"], pl.Categorical),
    "enum": (["low", "high"], pl.Enum(["low", "mid", "high"])),
    "day": ([day.date() for day in DAYS], pl.Date),
    "moment": (DAYS, pl.Datetime("ms", "Europe/Oslo")),
    "wait": ([DAYS[1] - DAYS[0], datetime.timedelta(seconds=5)], pl.Duration("ns")),
    "time": ([datetime.time(1), datetime.time(2)], pl.Time),
    "price": ([Decimal("1.25"), Decimal("2.10")], pl.Decimal(6, 2)),
    "parts": ([[1], [2, 3]], pl.List(pl.Int8)),
    "nothing": ([None, None], pl.Null),
}
FRAME = pl.DataFrame(
    pl.Series(name, [*cells, cells[0], None], dtype) for name, (cells, dtype) in COLUMNS.items()
)
both_kinds = pytest.mark.parametrize("frame", [FRAME, FRAME.to_arrow()], ids=["polars", "arrow"])


def check_filled(filled, frame):
    assert (type(filled), filled.schema) == (type(frame), frame.schema)
    filled = pl.DataFrame(filled)
    assert filled[:3].equals(FRAME[:3])
    assert [cells.name for cells in filled if cells.has_nulls()] == ["parts", "nothing"]


@both_kinds
def test_fill_attributes_gives_back_the_same_kind(frame, monkeypatch):
    def means(graph, blocks, *_):
        return np.tile(blocks.attributes.column_means(), (4, 1))

    monkeypatch.setattr(attributes, "_fill", means)
    graph = wg.make_graph([0], [3])
    check_filled(wg.fill_attributes(graph, frame), frame)
    assert wg.fill_attributes(graph, frame, columns=["text", "day"]).shape == (4, 2)


@both_kinds
def test_the_imputer_gives_back_the_same_kind(frame, monkeypatch):
    def fit(settings, encoded, *_):
        return None, (np.full(encoded[0].shape, 0.5), np.empty((0, 2)))

    monkeypatch.setattr(auto, "fit", fit)
    monkeypatch.setattr("wgnn_jax.tables.paper.predict", lambda _, rows: np.full(rows.shape, 0.5))
    imputer = wg.GINNImputer()
    check_filled(imputer.fit_transform(frame), frame)
    check_filled(imputer.sample(frame, 1)[0], frame)
    assert imputer.feature_names_in_.tolist() == list(COLUMNS)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow])
def test_holes_zones_and_long_integers_survive(convert):
    table = to_pandas(convert(FRAME.with_columns(long=pl.Series([2**53 + 1, 1, 1, None]))))
    assert table.iloc[3].isna().all()
    assert (int(table["long"][0]), str(table["moment"].dt.tz)) == (2**53 + 1, "Europe/Oslo")


@both_kinds
def test_hide_attributes_gives_back_the_same_kind(frame):
    hidden = wg.hide_attributes(frame, 1.0)
    assert (type(hidden), hidden.schema) == (type(frame), frame.schema)
    assert to_pandas(hidden).isna().all(axis=None)


def test_a_column_with_no_type_takes_that_of_its_fills():
    assert like(pl.DataFrame({"a": [None]}), pd.DataFrame({"a": ["x"]}))["a"].to_list() == ["x"]


def test_only_other_frames_are_converted():
    assert all(to_pandas(x) is x for x in (pd.DataFrame(), np.ones(2), [1], None, "a.csv"))
    with pytest.raises(TypeError, match="Collect"):
        to_pandas(FRAME.lazy())

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wgnn_jax.columns.encoder import ColumnEncoder


@given(st.integers(0, 99))
def test_cells_come_back_from_their_numbers_with_their_types(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "number": rng.normal(size=30),
            "count": pd.array(rng.integers(9, size=30), "Int64"),
            "flag": pd.array(rng.random(30) < 0.5, "boolean"),
            "word": rng.choice(["a", "b", "c"], 30),
            "level": pd.Categorical(rng.choice([10, 20], 30)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=30), "D"),
        }
    )
    encoder = ColumnEncoder.fit(table)
    values = encoder.collapse(encoder.one_hot(encoder.read(table)))
    holed = table.mask(rng.random(table.shape) < 0.3)
    pd.testing.assert_frame_equal(encoder.write(holed, values), table)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "note"),
    [
        ("age", [30, 41, 30] * 20, "numerical", ""),
        ("city", ["x", "y", "z"] * 20, "categorical", ""),
        ("userId", [*range(0, 120, 2)], "unmodelled", "ids"),
        ("remark", [f"text {i}" for i in range(60)], "unmodelled", "ids or free text"),
        ("empty", [None] * 60, "unmodelled", "no observed value"),
    ],
)
def test_kinds_are_inferred(name, cells, kind, note):
    (column,) = ColumnEncoder.fit(pd.DataFrame({name: cells})).columns
    assert (column.kind, column.note) == (kind, note)

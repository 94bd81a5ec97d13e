"""What a table plainly says: copies for an id, equations, codes, remarks, order and wild cells."""

import numpy as np
import pandas as pd
import pytest

import wgnn_jax as wg
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.tables.equations import Equation
from wgnn_jax.tables.kinds import refine
from wgnn_jax.tables.relations import Relations

ROWS = 400


def fitted(table):
    """Each table has four modelled columns, so that the programs are compiled once."""
    return wg.GINNImputer(hidden=16, max_steps=50).fit(table)


def rmse(filled, truth, holed):
    return np.sqrt(np.mean((filled - truth)[holed.isna()] ** 2))


def test_an_ids_other_rows_are_copied_or_inform_and_the_model_saves_them(rng, tmp_path):
    patient = rng.permutation(np.arange(ROWS) // 4)
    born, level = rng.integers(1940, 2000, ROWS)[patient], rng.normal(70, 9, ROWS)[patient]
    truth = pd.DataFrame(rng.normal(size=(ROWS, 2))).add_prefix("x")
    truth = truth.assign(born=born, pulse=level + rng.normal(size=ROWS))
    holed = truth.mask(rng.random(truth.shape) < 0.15).assign(patient_id=1001 + patient)
    holed.loc[patient == 0, "born"] = np.nan
    wg.save(fitted(holed), tmp_path / "model")
    model = wg.load(tmp_path / "model")
    filled, drawn = model.transform(holed), model.sample(holed, 1)[0]
    told = holed["born"].notna().groupby(patient).transform("any")
    assert (filled["born"] == born)[told].all()
    assert (drawn["born"].groupby(patient).nunique() == 1).all()
    assert rmse(filled["pulse"], truth["pulse"], holed["pulse"]) < 3
    assert model.summary_.loc["born", "note"] == "the same for each patient_id"
    assert model.transform(holed.drop(columns="patient_id")).notna().all(axis=None)


def test_a_total_holds_in_fills_and_in_draws(rng):
    truth = pd.DataFrame(rng.integers(21, size=(ROWS, 3)), columns=list("abc"))
    holed = truth.assign(total=truth.sum(axis=1)).mask(rng.random((ROWS, 4)) < 0.2)
    model = fitted(holed)
    assert model.summary_.loc["total", "note"] == "equals a + b + c"
    for filled in (model.transform(holed), *model.sample(holed, 2)):
        assert (filled["total"] == filled[list("abc")].sum(axis=1)).all()
        assert filled[list("abc")].isin(range(21)).mean(axis=None) > 0.995


def test_a_near_copy_holds_and_a_wild_cell_is_set_aside(rng):
    truth = pd.DataFrame(rng.normal(size=(ROWS, 1)) + 0.3 * rng.normal(size=(ROWS, 3))).add_prefix(
        "x"
    )
    truth["fahrenheit"] = (1.8 * truth["x0"] + 32).round(2)
    holed = truth.mask(rng.random(truth.shape) < 0.2)
    holed.loc[7, "x1"] = 9999
    filled, notes = (model := fitted(holed)).transform(holed), model.summary_["note"]
    assert (filled["fahrenheit"] - truth["fahrenheit"])[holed["x0"].notna()].abs().max() < 0.01
    assert (filled["x1"][7], notes["x1"]) == (9999, "wild, and not used: 9999.0 at 7")
    assert rmse(filled["x1"], truth["x1"], holed["x1"]) < 0.55
    assert notes["fahrenheit"].startswith("about 1.8 × x0 + 32")


def test_rows_just_before_and_after_in_time_are_neighbours_in_any_order(rng):
    truth = pd.DataFrame(rng.normal(size=(ROWS, 3)).cumsum(axis=0)).add_prefix("x")
    holed = truth.mask(np.repeat(rng.random((ROWS // 4, 3)) < 0.2, 4, axis=0))
    lines = rmse(holed.interpolate(limit_direction="both"), truth, holed)
    shuffled = holed.assign(at=pd.date_range("2024-01-01", periods=ROWS, freq="h")).sample(
        frac=1, random_state=0
    )
    filled = (model := fitted(shuffled)).transform(shuffled)
    assert rmse(filled[truth.columns].sort_index(), truth, holed) < 1.25 * lines
    assert model.summary_.loc["at", "note"] == "orders the rows"
    row = shuffled[shuffled["x0"].isna()][:1]
    assert model.transform(row)["x0"].item() == pytest.approx(filled["x0"][row.index[0]], abs=1e-3)


def test_codes_remarks_and_scales_are_told_from_measurements_and_categories(rng):
    remarks = pd.Series(rng.choice(["Moved to another site.", "The scale was out of order."], 30))
    table = pd.DataFrame(
        {
            "zip": rng.choice([10001, 10002, 10003], ROWS),
            "area": rng.choice([10001, 30301, 60614, 94112], ROWS),
            "year": rng.integers(1990, 2020, ROWS),
            "salary": rng.choice([30_000, 45_000, 60_000], ROWS),
            "risk": rng.choice(["High", "Low", "Medium"], ROWS),
            "town": rng.choice(["Oslo", "Rome", "Lima"], ROWS),
            "tail": rng.lognormal(size=ROWS),
        }
    ).assign(seen=remarks)
    columns = refine(ColumnEncoder.fit(table), table, {}, is_frame=True).columns
    notes = {column.name: column.note for column in columns if column.note}
    assert notes == {"zip": "codes", "area": "codes", "risk": "ordered", "seen": "remarks"}
    assert (columns[4].categories, columns[4].width) == (("Low", "Medium", "High"), 1)
    given = refine(ColumnEncoder.fit(table), table, {"zip": "numerical"}, is_frame=True)
    assert given.columns[0].kind == "numerical"


def test_a_fill_near_the_end_of_its_range_does_not_hold_its_near_copy_back():
    encoder = ColumnEncoder.fit(pd.DataFrame({"wide": [0.5, 20.5], "narrow": [0.5, 10.5]}))
    copy = Equation(np.arange(2), np.array([-1.0, 1.0]), 0.0, np.ones(2), error=0.01)
    filled = np.array([[15.0, 15.0], [15.0, 10.0], [4.0, 6.0]])
    found = Relations(equations=[copy]).reconcile(encoder, np.full((3, 2), np.nan), filled)
    assert found.tolist() == [[15, 10.5], [15, 10], [5, 5]]

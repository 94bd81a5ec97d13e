"""Saved models. Those under saved/ were fitted to the data below, in each released format."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import wgnn_jax as wg

SAVED = Path(__file__).parent / "saved" / "1"
N = 80
NODE = np.arange(N)
GRAPH = wg.make_graph(NODE, (NODE + 2) % N, N)
TABLE = pd.DataFrame({"a": np.sin(NODE) + NODE % 2, "b": np.array(["x", "y"])[NODE % 2]})
TABLE = TABLE.assign(c=np.cos(NODE)).mask(np.add.outer(NODE, 2 * np.arange(3)) % 5 == 0)
LABELS = np.where(NODE < 60, np.array(["even", "odd"])[NODE % 2], None)

FITS = {
    "classifier": lambda preset: wg.WGNNClassifier(preset, layers=1, hidden=4).fit(
        GRAPH, TABLE, LABELS
    ),
    "completer": lambda preset: wg.WGNNCompleter(preset, rank=2, layers=1, max_steps=20).fit(
        NODE % 16, NODE % 5, NODE % 2 + NODE % 5 / 2, wg.make_graph([0, 1], [2, 3], 16)
    ),
    "imputer": lambda preset: wg.GINNImputer(preset, hidden=4, max_steps=40).fit(TABLE),
}
NAMES = [f"{kind}-{preset}" for kind in FITS for preset in ("auto", "paper")]


def predictions(model):
    if isinstance(model, wg.WGNNClassifier):
        return model.predict_proba(GRAPH, TABLE, LABELS)[:, 0]
    if isinstance(model, wg.WGNNCompleter):
        return np.hstack(model.predict_interval(NODE % 17, NODE % 6, 0.5))
    return model.transform(TABLE)["a"].to_numpy()


@pytest.mark.parametrize("name", NAMES)
def test_a_model_saved_in_format_1_opens_whole(name, tmp_path):
    model = wg.load(SAVED / f"{name}.wgnn")
    np.testing.assert_allclose(predictions(model), np.loadtxt(SAVED / f"{name}.txt"), atol=2e-3)
    wg.save(model, tmp_path / "again")
    np.testing.assert_array_equal(predictions(wg.load(tmp_path / "again")), predictions(model))


def test_another_process_predicts_the_same(tmp_path):
    model = FITS["classifier"]("auto")
    wg.save(model, tmp_path / "model")
    script = "from test_saving import *; print(predictions(wg.load(sys.argv[1])).tolist())"
    path = f"import sys; sys.path[:0] = {[str(SAVED.parents[1]), str(SAVED.parents[2])]}; "
    command = [sys.executable, "-c", path + script, tmp_path / "model"]
    assert subprocess.check_output(command, text=True) == f"{predictions(model).tolist()}\n"
    loaded = wg.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.settings_) == (model.get_params(), model.settings_)
    assert vars(loaded).keys() == vars(model).keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-9], "cut off or damaged"),
        (lambda content: b"id,a\n1,2\n", "not a saved wgnn-jax model"),
        (
            lambda content: content.replace(b'"wgnn-jax":"1"', b'"wgnn-jax":"2"'),
            "format 2, from a newer",
        ),
        (lambda content: content.replace(b'"HeldOut"', b'"os.exec"'), "damaged"),
        (lambda content: safetensors.numpy.save({"a": np.ones(2)}), "not a saved"),
    ],
)
def test_a_bad_file_is_named(tmp_path, change, message):
    (tmp_path / "model").write_bytes(change((SAVED / "completer-auto.wgnn").read_bytes()))
    with pytest.raises(ValueError, match=message):
        wg.load(tmp_path / "model")


if __name__ == "__main__":  # Writes the files of a new format.
    SAVED.mkdir(parents=True)
    for name in NAMES:
        kind, preset = name.split("-")
        wg.save(fitted := FITS[kind](preset), SAVED / f"{name}.wgnn")
        np.savetxt(SAVED / f"{name}.txt", predictions(fitted), "%.5f")

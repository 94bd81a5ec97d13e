import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from saved_models import FITS, NAMES, RATINGS, SAVED, TABLE, answers, imputer, make

import wgnn_jax as wg
from wgnn_jax.io.models import FORMAT_VERSION, CommandNotes, read_model

FILES = sorted(SAVED.glob("*/*.wgnn"))
LATEST = {path.stem: path for path in FILES}


def assert_same_answers(found, wanted, tolerance):
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        if all(isinstance(value, float) for value in values):
            np.testing.assert_allclose(found[key], values, atol=tolerance, err_msg=key)
        else:
            assert found[key] == values


def test_every_model_and_every_format_has_a_file():
    assert set(LATEST) == set(NAMES)
    assert {int(path.parent.name) for path in FILES} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.stem}-{path.parent.name}")
def test_a_model_of_any_format_answers_as_it_did_and_can_be_saved_again(path, tmp_path):
    name, version = path.stem, int(path.parent.name)
    found = answers(name, path)
    wanted = json.loads(path.with_suffix(".json").read_text())
    if version == 1:  # Its release drew each hole apart from the others, which no later one does.
        wanted |= {key: found[key] for key in wanted if key.startswith("drawn ")}
    assert_same_answers(found, wanted, 1e-3)
    wg.save(wg.load(path), tmp_path / "again")
    assert_same_answers(answers(name, tmp_path / "again"), found, 0)


def test_another_process_answers_the_same(tmp_path):
    make("classifier-auto", path := tmp_path / "model")
    script = "from saved_models import *; print(answers('classifier-auto', sys.argv[1]))"
    imports = f"import sys; sys.path[:0] = {[str(SAVED.parent), str(SAVED.parents[2])]}; "
    printed = subprocess.check_output([sys.executable, "-c", imports + script, path], text=True)
    assert printed == f"{answers('classifier-auto', path)}\n"


@pytest.mark.parametrize("name", ["classifier-auto", "completer-auto", "imputer-auto"])
def test_all_that_a_fit_learns_is_saved(name, tmp_path):
    wg.save(model := FITS[name][0](), tmp_path / "model")
    loaded = wg.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()


def test_a_file_names_no_class():
    sources = "".join(p.read_text("utf-8") for p in Path(wg.__file__).parent.rglob("*.py"))
    classes = set(re.findall(r"^class (\w+)", sources, re.MULTILINE))
    for name in NAMES:
        text = safetensors.numpy.load_file(LATEST[name])["json"].tobytes().decode()
        assert classes & set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("names", [["class", "array", "0"], [7, ("array", "0"), 0]])
def test_names_that_look_like_the_formats_own_stay_as_they_are(tmp_path, names):
    table = TABLE.set_axis(names, axis=1).replace({"x": "list", "y": "0"})
    wg.save(model := imputer("auto", table, kinds={names[0]: "numerical"}), tmp_path / "model")
    loaded = wg.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.transform(table), model.transform(table))
    assert loaded.kinds == model.kinds


def test_a_commands_notes_stay_with_their_fit_and_off_the_estimator(tmp_path):
    model = wg.load(SAVED / "1" / "complete-auto.wgnn")
    assert not hasattr(model, "ids_")
    wg.save(model, tmp_path / "model")
    assert [column for column, _ in read_model(tmp_path / "model")[1].ids] == ["who", "film"]
    wg.save(model.fit(*RATINGS), tmp_path / "model")
    assert read_model(tmp_path / "model")[1] == CommandNotes()


def test_damage_to_any_byte_is_found(tmp_path, rng):
    content = (SAVED / "2" / "completer-auto.wgnn").read_bytes()
    for start in rng.integers(len(content), size=300):
        flipped, zeroed = bytearray(content), bytearray(content)
        flipped[start] ^= 1 << rng.integers(8)
        zeroed[start : start + 64] = bytes(len(content[start : start + 64]))
        for damaged in {bytes(flipped), bytes(zeroed), content[:start]} - {content}:
            (tmp_path / "model").write_bytes(damaged)
            with pytest.raises(ValueError, match=r"cut off or damaged|from a newer"):
                wg.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("version", "change", "message"),
    [
        (1, lambda content: content[:-9], "cut off or damaged"),
        (1, lambda content: content.replace(b'"WGNNCompleter"', b'"posix.system0"'), "damaged"),
        (1, lambda content: content.replace(b'"doubt"', b'"other"'), "damaged"),
        (2, lambda content: content.replace(b'"wgnn-jax":"2"', b'"wgnn-jax":"1"'), "damaged"),
        (2, lambda content: content.replace(b'jax":"2"', b'jax":"9"'), "format 9, from a newer"),
        (2, lambda content: b"id,a\n1,2\n", "not a saved wgnn-jax model"),
        (2, lambda content: safetensors.numpy.save({"a": np.ones(2)}), "not a saved"),
    ],
)
def test_a_bad_file_is_named(tmp_path, version, change, message):
    content = (SAVED / str(version) / "completer-auto.wgnn").read_bytes()
    (tmp_path / "model").write_bytes(change(content))
    with pytest.raises(ValueError, match=message):
        wg.load(tmp_path / "model")

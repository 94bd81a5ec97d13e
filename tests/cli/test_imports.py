"""A command imports only what its job needs."""

import subprocess
import sys

import pytest

from wgnn_jax.cli.imports import put_off


@pytest.mark.parametrize(
    "use", ["import slow; x = slow.part.x", "from slow.part import x", "from slow import x"]
)
def test_a_module_that_is_put_off_loads_once_it_is_used(use, tmp_path, monkeypatch, capsys):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow" / "__init__.py").write_text("from slow.part import x; print('loaded')")
    (tmp_path / "slow" / "part.py").write_text("x = 7")
    monkeypatch.syspath_prepend(tmp_path)
    put_off("slow")
    try:
        exec("import slow; import slow")
        assert capsys.readouterr().out == ""
        exec(use, names := {})
        assert (names["x"], capsys.readouterr().out) == (7, "loaded\n")
    finally:
        for name in ("slow", "slow.part"):
            sys.modules.pop(name, None)


def loaded_by(*arguments, folder):
    command = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_filling_a_plain_table_loads_no_other_jobs_libraries(tmp_path):
    (tmp_path / "table.csv").write_text("a,b c\n1.5,2\n,3\n2.5,\n4,5\n")
    command = "-m wgnn_jax impute table.csv --output out.csv"
    loaded = loaded_by(*command.split(), folder=tmp_path)
    unwanted = "scipy.stats scipy.optimize clevercsv matplotlib networkx openpyxl ott. h5py pooch"
    unwanted += " wgnn_jax.transport wgnn_jax.nodes wgnn_jax.ratings"
    # Older releases of scikit-learn load scipy.optimize themselves.
    base = "from wgnn_jax.cli.imports import put_off; put_off('scipy.stats'); import sklearn.base"
    theirs = {x for x in loaded_by("-c", base, folder=tmp_path) if x.startswith("scipy.optimize")}
    assert "sklearn.base" in loaded
    assert [name for name in loaded - theirs if name.startswith(tuple(unwanted.split()))] == []

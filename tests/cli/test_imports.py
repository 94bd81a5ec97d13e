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


def test_filling_a_plain_table_loads_no_other_jobs_libraries(tmp_path):
    (tmp_path / "table.csv").write_text("a,b c\n1.5,2\n,3\n2.5,\n4,5\n")
    arguments = ["-X", "importtime", "-m", "wgnn_jax", "impute", "table.csv", "--output", "out.csv"]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    loaded = [line.split("|")[-1].strip() for line in done.stderr.splitlines()]
    unwanted = "scipy.stats scipy.optimize clevercsv matplotlib networkx openpyxl ott. h5py pooch"
    unwanted += " wgnn_jax.transport wgnn_jax.nodes wgnn_jax.ratings"
    assert "sklearn.base" in loaded
    assert [name for name in loaded if name.startswith(tuple(unwanted.split()))] == []

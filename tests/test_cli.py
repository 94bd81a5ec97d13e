import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from wgnn_jax.cli.main import main

IDS = ["=1+1", "@amy", *(f"{i:03}" for i in range(58))]
TRUTH = np.array(["01", "-1"] * 30)
FILES = "--edges edges.csv --nodes nodes.csv --layers 2 --hops 1"


@pytest.fixture
def wgnn(capsys, monkeypatch, tmp_path, rng):
    """Runs a command beside two small files; returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    x = np.outer(TRUTH == "01", [1, 0, -1, 0]) + rng.normal(1, 0.5, size=(60, 4))
    nodes = pd.DataFrame(np.where(rng.random(x.shape) < 0.3, np.nan, x), pd.Index(IDS, name="user"))
    nodes.assign(team=np.where(np.arange(60) < 30, TRUTH, ""), size=["s", "m", "l"] * 20).to_csv(
        "nodes.csv"
    )
    ends = 2 * rng.integers(30, size=(120, 2)) + rng.integers(2, size=(120, 1))
    pd.DataFrame(np.array(IDS)[ends], columns=["a", "b"]).to_csv("edges.csv", index=False)

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, *capsys.readouterr()

    return run


def test_classify_writes_a_row_a_node_under_its_own_id(wgnn, tmp_path):
    status, printed, _ = wgnn(f"classify {FILES} --label team --output out.csv")
    assert (status, printed.count("60 nodes"), printed.count("5 attributes")) == (0, 1, 1)
    out = pd.read_csv("out.csv", dtype={"user": str, "team": str})
    assert out.columns.tolist() == ["user", "team", "p_-1", "p_01"]
    assert out["user"].tolist() == ["'=1+1", *IDS[1:]]
    assert np.mean(out["team"] == TRUTH) > 0.9
    assert ((out["p_01"] > 0.5) == (out["team"] == "01")).all()
    wgnn(f"classify {FILES} --label team --output again.csv")
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_embed_writes_each_format(wgnn):
    for suffix in ("csv", "parquet", "npz"):
        assert wgnn(f"embed {FILES} --ignore team --rank 3 --output out.{suffix}")[0] == 0
    arrays, table = np.load("out.npz"), pd.read_parquet("out.parquet").set_index("user")
    assert arrays["user"].tolist() == table.index.tolist() == IDS
    assert arrays["coordinates"].shape == (60, 3)
    np.testing.assert_array_equal(table, arrays["coordinates"])
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0), table, rtol=1e-6)


def test_a_data_set_gets_a_test_accuracy_and_progress_on_a_terminal(wgnn, monkeypatch):
    command = "classify --dataset synthetic --hide 0.5 --hide-kind entire --layers 1 --rank 8"
    _, printed, errors = wgnn(command)
    assert re.search(r"Estimated accuracy: [\d.]+% \(95% interval", printed)
    assert re.search(r"Test accuracy: \d+\.\d% on 630 nodes", printed)
    assert "layers" not in errors
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "Wasserstein layers" in wgnn(command)[2]


def test_demo_beats_its_baseline(wgnn):
    status, printed, _ = wgnn("demo --hide-kind entire --hide 0.3")
    ours, baseline = map(float, re.findall(r"^  ([\d.]+)%", printed, re.MULTILINE))
    assert status == 0
    assert ours > baseline


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("classify", "--edges and --nodes, or --dataset"),
        (f"classify {FILES}", "--label COLUMN and --output FILE"),
        (f"classify {FILES} --dataset cora", "can't go with --dataset"),
        (f"classify {FILES} --label kind --output out.csv", "no column 'kind'"),
        (f"classify {FILES} --label user --output out.csv", "is the id column"),
        (f"embed {FILES} --output nodes.csv", "one of the inputs"),
        (f"embed {FILES} --output nowhere/out.csv", "Can't write"),
        (f"embed {FILES} --output out.txt", "must end in"),
        (f"embed {FILES} --output out.csv --preset best", "preset must be one of"),
        (f"embed {FILES} --output out.csv --seed -1", "--seed must"),
        ("embed --edges none.csv --nodes nodes.csv --output out.csv", "none.csv: No such file"),
        ("classify --dataset nope", "must be one of 'cora'"),
        ("demo --hide 90", "--hide must be"),
    ],
)
def test_errors_are_one_line_and_write_nothing(wgnn, tmp_path, command, message):
    status, _, errors = wgnn(command)
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "nodes.csv"]


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "wgnn_jax", "classify", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout
    assert not re.search(r"\| +jax$", done.stderr, re.MULTILINE)

import csv
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

from wgnn_jax.io.output import replacing, write_table


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("odd", ["plain", 'a "b"', "a,b\tc", "two\nlines", "é"])
def test_written_text_reads_back(tmp_path, suffix, odd):
    table = pd.DataFrame(
        {
            "id": ["007", odd, None],
            odd: np.array([0.1, np.nan, 1e-30], np.float32),
            "whole": pd.array([2**60 + 1, None, -1], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "day": pd.to_datetime(["2020-01-02", None, "1999-12-31"]),
        }
    )
    write_table(path := tmp_path / f"out{suffix}", table)
    with path.open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, delimiter="," if suffix == ".csv" else "\t")) == [
            ["id", odd, "whole", "flag", "day"],
            ["007", "0.1", str(2**60 + 1), "True", "2020-01-02"],
            [odd, "", "", "", ""],
            ["", "1e-30", "-1", "False", "1999-12-31"],
        ]
    assert (odd not in ("plain", "é")) == ('"' in path.read_text(encoding="utf-8"))


def test_replacing_follows_a_link_and_keeps_permissions(tmp_path):
    target, link, usual = (tmp_path / name for name in ("target", "link", "usual"))
    link.symlink_to(target)
    usual.touch()
    with replacing(link) as draft:
        draft.write_text("first")
    assert target.stat().st_mode == usual.stat().st_mode
    target.chmod(0o640)
    with replacing(link) as draft:
        draft.write_text("second")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("second", 0o640)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_draft_that_fails_to_reach_the_disk_leaves_no_trace(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(error), replacing(path) as draft:
        draft.write_text("new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_unfinished_draft_does_not_block_the_next(tmp_path):
    with replacing(path := tmp_path / "out.csv") as unfinished:
        unfinished.write_text("slow")
        with replacing(path) as draft:
            draft.write_text("fast")
        assert (path.read_text(), unfinished.read_text()) == ("fast", "slow")


def test_any_column_name_will_do_in_an_npz_file(tmp_path):
    write_table(path := tmp_path / "out.npz", pd.DataFrame({"file": ["a"], "allow_pickle": [2]}))
    assert {name: x.tolist() for name, x in np.load(path).items()} == {
        "file": ["a"],
        "allow_pickle": [2],
    }


def test_text_is_never_written_as_a_formula(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "-2+3", "-$5.00", "@amy"]})
    write_table(path := tmp_path / "out.csv", table)
    assert pd.read_csv(path)["'=name"].tolist() == ["'=1+1", "'-2+3", "-$5.00", "@amy"]
    write_table(path := tmp_path / "out.xlsx", table)
    cells = openpyxl.load_workbook(path).active["A"]
    assert [(x.value, x.data_type) for x in cells] == [(x, "s") for x in ["=name", *table["=name"]]]

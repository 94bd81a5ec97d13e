import gzip
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from wgnn_jax.cli.flags import Flags, restore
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
        (f"classify {FILES}", "pass --label COLUMN"),
        (f"classify {FILES} --label 0", "use wgnn regress"),
        (f"regress {FILES} --label size", "for labels, use classify"),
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
        (f"classify {FILES} --label team --output a.csv --save a.csv", "inputs or outputs"),
        (f"classify {FILES} --label team --report a.pdf", "must end in .html"),
        ("complete nodes.csv --rating size", "line 2: 's' in column 'size' is not a finite number"),
        ("complete edges.csv --feedback ratings", "Name one with --rating"),
        ("impute nodes.csv --output nodes.csv", "one of the inputs"),
        ("impute nodes.csv --edges edges.csv --save m", "has no model"),
        ("predict nodes.csv --output out.csv", "not a saved wgnn-jax model"),
        ("demo --hide 90", "--hide must be"),
    ],
)
def test_errors_are_one_line_and_write_nothing(wgnn, tmp_path, command, message):
    status, _, errors = wgnn(command)
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "nodes.csv"]


def test_a_saved_classifier_predicts_the_same_and_reports_text_as_text(wgnn, tmp_path):
    nodes = tmp_path / "nodes.csv"
    nodes.write_text(nodes.read_text().replace(",-1,", ",<script>$_^$,"))
    results = "--output out.csv --save model --report report.html --json --held-out held.csv"
    figures = json.loads(wgnn(f"classify {FILES} --label team --directed {results}")[1])
    assert figures["accuracy_interval"][0] < figures["estimated_accuracy"] > 0.8
    assert wgnn("predict model --edges edges.csv --nodes nodes.csv --output again.csv")[0] == 0
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()
    page = (tmp_path / "report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page, page.count("<img")) == (False, True, 4)
    assert "The neighbours behind a prediction" in page
    assert figures["importances"]["columns"].keys() == {"0", "1", "2", "3", "size"}
    held = pd.read_csv("held.csv")
    assert held.columns.tolist() == ["user", "team", "predicted", "p_label"]
    assert held["p_label"].is_monotonic_increasing


def test_regress_reads_tokens_and_its_saved_model_predicts_the_same(wgnn, tmp_path):
    tags = np.array(["a;b", "b", "c;a"])[np.arange(60) % 3]
    pay = np.where(np.arange(60) < 45, 100 * (np.arange(60) % 3) + np.arange(60) % 7, np.nan)
    pd.DataFrame({"user": IDS, "tags": tags, "pay": pay}).to_csv("nodes.csv", index=False)
    command = f"regress {FILES} --label pay --tokens tags"
    assert re.search(r"Held-out R²: 0\.9\d+; RMSE", wgnn(command)[1])
    assert wgnn(f"{command} --output out.csv --save model --report out.html --no-explain")[0] == 0
    out = pd.read_csv("out.csv")
    assert out.columns.tolist() == ["user", "pay", "low", "high"]
    assert np.abs(out["pay"] - 100 * (np.arange(60) % 3)).max() < 25
    assert wgnn("predict model --edges edges.csv --nodes nodes.csv --output again.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("again.csv").iloc[:, 1:], out.iloc[:, 1:], atol=1e-3)
    assert "Held-out numbers" in (tmp_path / "out.html").read_text()


def test_complete_predicts_pairs_and_recommends(wgnn, tmp_path):
    rows = [
        f"{user}\tm{j}\t{1 + i % 2 + j % 3}\t8812"
        for i, user in enumerate(IDS[:50])
        for j in range(9)
    ]
    (tmp_path / "u.data").write_text("\n".join([*rows[1:], rows[-1]]))
    (tmp_path / "pairs.csv").write_text("item,user\nm2,057\nm0,=1+1\nm1,nobody\n")
    results = "--pairs pairs.csv --output out.csv --save model --report report.html --json"
    figures = json.loads(wgnn(f"complete u.data --user-graph edges.csv {results}")[1])
    assert (figures["repeats"], figures["unknown_users"]) == (1, 1)
    assert figures["held_out_rmse"] < figures["held_out_baseline_rmse"]
    out = pd.read_csv("out.csv", dtype={"user": str})
    assert out["user"].tolist() == ["057", "'=1+1", "nobody"]
    assert out["rating"].round().tolist()[:2] == [4, 1]
    wgnn("predict model --pairs pairs.csv --output again.csv")
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()
    wgnn("predict model --top 2 --output best.csv")
    best = pd.read_csv("best.csv", dtype=str).groupby("user")["item"].agg(list)
    assert (best["'=1+1"], len(best["057"]), "000" in best) == (["m0"], 2, False)


def test_complete_takes_clicks_attributes_and_new_users(wgnn, tmp_path):
    rng, genres = np.random.default_rng(0), ["Action|War", "Comedy", "Drama|Romance"]
    clicks = [f"u{u},m{3 * j + u % 3}" for u in range(45) for j in rng.permutation(12)[:6]]
    films = [f'"Film {j}, the",{genres[j % 3]},m{j},{(1990, "")[j % 2]}' for j in range(39)]
    for name, lines in {
        "clicks.csv": ["who,film", *clicks],
        "films.csv": ["title,genres,code,year", *films[::-1]],
        "new.csv": ["film,who", "m1,=new", "m4,=new", "gone,=new"],
        "pairs.csv": ["who,film", "=new,m37", "=new,m36", "=new,m1"],
    }.items():
        (tmp_path / name).write_text("\n".join(lines))
    figures = json.loads(wgnn("complete clicks.csv --items films.csv --save model --json")[1])
    assert (figures["feedback"], figures["items_without_pairs"]) == ("clicks", 3)
    assert figures["held_out_ndcg"] > 1.5 * figures["held_out_baseline_ndcg"]
    assert "Unknown items" in wgnn("predict model new.csv --top 5 --output best.csv")[1]
    best = pd.read_csv("best.csv")
    assert (set(best["who"]), best["score"].is_monotonic_decreasing) == ({"'=new"}, True)
    assert set(best["film"]) < {f"m{j}" for j in range(7, 39, 3)}
    wgnn("predict model new.csv --pairs pairs.csv --output scores.csv")
    alike, unlike, chosen = pd.read_csv("scores.csv")["score"]
    assert alike > 2 * unlike > chosen == 0


def test_impute_changes_only_the_holes(wgnn, tmp_path):
    rows = [
        f'{i:03};{1 + i % 2},50;"{("a;b", "None")[i % 2]}";2024-01-0{1 + i % 2}' for i in range(60)
    ]
    lines = ["\ufeffA title", "code;x;kind;day", "", *rows]
    holes = ['060;?;"a;b";NA', '"0\n61"; 2,50 ;;2024-01-02', "062;-200;None"]
    wanted = [
        '060;1,50;"a;b";2024-01-01',
        '"0\n61"; 2,50 ;None;2024-01-02',
        "062;2,50;None;2024-01-02",
    ]
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress("\r\n".join(lines + holes).encode()))
    results = "--output out.csv --save model --report report.html --json"
    figures = json.loads(wgnn(f"impute in.csv.gz --missing -200 --categorical x {results}")[1])
    assert (figures["filled"], figures["columns"]["code"]["kind"]) == (5, "unmodelled")
    assert (tmp_path / "out.csv").read_bytes() == "\r\n".join(lines + wanted).encode()
    wgnn("predict model in.csv.gz --output again.gz")
    assert (
        gzip.decompress((tmp_path / "again.gz").read_bytes()) == (tmp_path / "out.csv").read_bytes()
    )


def test_impute_writes_draws_as_one_long_table(wgnn):
    printed = wgnn("impute nodes.csv --output best.csv --save model")[1]
    assert "pass --draws 20" in printed
    assert wgnn("impute nodes.csv --draws 2 --output out.csv --report report.html")[0] == 0
    long, nodes = (pd.read_csv(name, dtype={"team": str}) for name in ("out.csv", "nodes.csv"))
    assert long[[".imp", ".id"]].to_numpy().tolist() == [
        [m, i + 1] for m in range(3) for i in range(60)
    ]
    holed, first, second = (
        x[nodes.columns[1:]].reset_index(drop=True) for _, x in long.groupby(".imp")
    )
    pd.testing.assert_frame_equal(holed, nodes.iloc[:, 1:])
    pd.testing.assert_frame_equal(first.where(holed.notna()), holed)
    assert (first.notna().all(axis=None), first.equals(second)) == (True, False)
    wgnn("predict model nodes.csv --draws 2 --output again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv", dtype={"team": str}), long)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_impute_along_a_graph_keeps_the_format(wgnn, suffix):
    nodes = pd.read_csv("nodes.csv", dtype={"user": str, "team": str}).round(2).replace("=1+1", "x")
    kind = suffix.replace("xlsx", "excel")
    getattr(nodes, f"to_{kind}")(f"in.{suffix}", index=False)
    assert wgnn(f"impute in.{suffix} --edges edges.csv --output out.{suffix}")[0] == 0
    text = {} if suffix == "parquet" else {"dtype": {"user": str, "team": str}}
    filled = getattr(pd, f"read_{kind}")(f"out.{suffix}", **text)
    assert not filled.isna().any(axis=None)
    assert (filled == nodes)[nodes.notna()].all(axis=None)
    assert np.mean(filled["team"] == TRUTH) > 0.9


def test_a_command_says_how_it_read_its_input(wgnn):
    command = f"classify {FILES} --label team --output out.csv"
    assert wgnn(command)[1].splitlines()[:8] == [
        "Read nodes.csv: text in UTF-8, separated by commas, header in line 1, holes are empty",
        "  id: user",
        "  attribute (numbers): 0, 1, 2, 3",
        "  label (categories): team",
        "  attribute (categories): size",
        "Read edges.csv: text in UTF-8, separated by commas, header in line 1",
        "  source: a",
        "  target: b",
    ]
    nodes = json.loads(wgnn(f"{command} --json")[1])["inputs"]["nodes"]
    assert (nodes["separator"], nodes["header"], nodes["holes"]) == (",", 1, [""])
    assert nodes["columns"]["team"] == {"role": "label", "kind": "categories"}


def test_predict_remembers_the_flags_that_are_not_given_again():
    flags = Flags(missing=["-1"], not_missing=["-9"], day_first=None, ignore_case=False)
    restore(flags, {"missing": ["-9", "-99"], "day_first": False, "ignore_case": True})
    assert (flags.missing, flags.day_first, flags.ignore_case) == (["-1", "-99"], False, False)


def test_a_console_that_lacks_a_character_does_not_stop_a_command(wgnn, tmp_path, monkeypatch):
    nodes = tmp_path / "nodes.csv"
    nodes.write_text(nodes.read_text().replace("size", "Δt"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO(), "cp1252"))
    assert wgnn(f"classify {FILES} --label team --output out.csv")[0] == 0
    sys.stdout.flush()
    assert rb"\u0394t" in console.getvalue()


def test_an_interrupted_write_leaves_the_old_file(wgnn, tmp_path, monkeypatch):
    def interrupted(table, file, options):
        file.write(b"half")
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr("pyarrow.csv.write_csv", interrupted)
    assert wgnn(f"embed {FILES} --ignore team --rank 3 --output out.csv")[0] == 130
    assert (tmp_path / "out.csv").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


def test_a_job_too_large_for_memory_is_refused(wgnn, monkeypatch):
    monkeypatch.setattr("wgnn_jax.memory.total_memory", lambda: 10_000)
    status, _, errors = wgnn(f"classify {FILES} --label team --output out.csv")
    assert (status, "GB of memory" in errors) == (1, True)


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "wgnn_jax", "classify", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout
    assert not re.search(r"\| +jax$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    [
        f"classify {FILES} --label team",
        f"regress {FILES} --label 0 --ignore team",
        f"embed {FILES} --ignore team --rank 3",
        "complete ratings.csv --user-graph edges.csv",
        "impute nodes.csv --draws 2",
        "impute nodes.csv --edges edges.csv",
    ],
)
def test_no_program_holds_any_data_so_the_cache_holds_none(wgnn, command, rng, compilations):
    """A program that had a value or a name in it would be compiled again once that changes."""
    ratings = pd.DataFrame({"user": IDS * 5, "item": np.arange(300) % 7})
    for turn in range(2):
        compilations.clear()
        ratings.assign(rating=rng.uniform(1, 5 + turn, 300)).to_csv("ratings.csv", index=False)
        assert wgnn(f"{command} --output out.csv")[0] == 0
        nodes, edges = (pd.read_csv(name, dtype=str) for name in ("nodes.csv", "edges.csv"))
        nodes[list("0123")] = nodes[list("0123")].astype(float) * 3 + rng.normal(5, 0.1, (60, 4))
        nodes["team"] = nodes["team"].replace({"01": "red", "-1": "blue"})
        nodes[::-1].to_csv("nodes.csv", index=False)
        edges[::-1].to_csv("edges.csv", index=False)
    assert compilations == []

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import pytest
import scipy.sparse

import wgnn_jax as wg
from wgnn_jax.datasets import downloads

needs_data = pytest.mark.skipif(
    not Path(os.environ.get("WGNN_DATA", ""), "planetoid").is_dir(),
    reason="WGNN_DATA does not name a folder with the public data sets",
)


@needs_data
@pytest.mark.parametrize(
    ("name", "shape", "edges", "classes", "training", "agreement"),
    [
        ("cora", (2708, 1433), 5278, 7, 140, 0.81),
        ("citeseer", (3327, 3703), 4552, 6, 120, 0.74),
        ("pubmed", (19717, 500), 44324, 3, 60, 0.80),
        ("photo", (7650, 745), 119081, 8, 160, 0.83),
        ("actor", (7600, 932), 26659, 5, 3648, 0.22),
        ("chameleon", (890, 2325), 8854, 5, 409, 0.24),
        ("minesweeper", (10000, 7), 39402, 2, 5000, 0.68),
    ],
)
def test_public_graphs(name, shape, edges, classes, training, agreement):
    graph, x, y, *masks = wg.load_dataset(name)
    assert (x.shape, len(graph.senders) // 2, masks[0].sum()) == (shape, edges, training)
    assert pd.Series(y).nunique() == classes
    assert np.sum(masks, axis=0).max() == 1
    assert not pd.isna(y[np.any(masks, axis=0)]).any()
    # The share of edges within a class falls if labels are put on the wrong nodes.
    assert np.mean(y[graph.senders] == y[graph.receivers]) == pytest.approx(agreement, abs=0.01)
    assert np.isnan(x).all(axis=1).sum() == (15 if name == "citeseer" else 0)


@needs_data
def test_the_paper_preset_on_cora():
    """In its own process: this job is large enough to need XLA's usual optimisations."""
    script = """
import wgnn_jax as wg
graph, x, y, train_mask, val_mask, test_mask = wg.load_dataset("cora")
model = wg.WGNNClassifier("paper").fit(graph, wg.hide_attributes(x, 0.1), y, train_mask, val_mask)
print((model.predict() == y)[test_mask].mean())
"""
    options = {"env": os.environ | {"XLA_FLAGS": ""}, "cwd": Path(__file__).parents[2]}
    assert float(subprocess.check_output([sys.executable, "-c", script], **options)) > 0.77


@pytest.fixture
def offline(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", refuse)
    monkeypatch.setenv("WGNN_DATA", str(tmp_path))


def test_offline_error_says_which_files_to_put_where(offline):
    with pytest.raises(OSError, match=r"ind\.cora\.allx.*github.*FOLDER/planetoid/.*WGNN_DATA"):
        wg.load_dataset("cora")


def test_a_file_that_fails_its_checksum_is_not_opened(offline, tmp_path):
    (tmp_path / "planetoid").mkdir()
    (tmp_path / "planetoid/ind.cora.test.index").write_text("0")
    with pytest.raises(ValueError, match="fails its checksum"):
        wg.load_dataset("cora")


def test_a_download_is_checked_and_made_once(offline, monkeypatch):
    asked = []

    def serve(self, url, path, *_):
        asked.append(url)
        Path(path).write_bytes(b"content")

    checksums = {"set/good": hashlib.sha256(b"content").hexdigest(), "set/bad": "0" * 64}
    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", serve)
    monkeypatch.setattr(downloads, "_checksums", lambda: checksums)
    for _ in range(2):
        assert downloads.fetch(["set/good"], "https://host.invalid/")[0].read_bytes() == b"content"
    assert asked == ["https://host.invalid/good"]
    with pytest.raises(ValueError, match="does not match"):
        downloads.fetch(["set/bad"], "https://host.invalid/")


def test_synthetic_graph_has_the_papers_figures():
    graph, x, y, train_mask, *_ = wg.synthetic_graph(3)
    assert (x.shape, train_mask.sum()) == ((788, 100), 79)
    assert len(graph.senders) / 2 == pytest.approx(4726, rel=0.05)
    assert np.mean(y == np.repeat([0, 1, 2], [262, 207, 319])) == pytest.approx(0.85, abs=0.005)
    np.testing.assert_array_equal(x, wg.synthetic_graph(3).x)


@pytest.mark.parametrize("kind", ["partial", "entire"])
def test_hiding_is_seeded_and_leaves_the_rest(rng, kind):
    x = rng.random((2000, 20))
    hidden = wg.hide_attributes(x, 0.3, kind, seed=1)
    holes = np.isnan(hidden)
    assert holes.mean() == pytest.approx(0.3, abs=0.03)
    assert (holes.all(axis=1) == holes.any(axis=1)).all() == (kind == "entire")
    np.testing.assert_array_equal(hidden[~holes], x[~holes])
    for form in (pd.DataFrame, scipy.sparse.csr_array):
        np.testing.assert_array_equal(wg.hide_attributes(form(x), 0.3, kind, seed=1), hidden)
    assert not np.array_equal(np.isnan(wg.hide_attributes(x, 0.3, kind, seed=2)), holes)

"""The package's surface, its layers and its documentation."""

import ast
import doctest
import importlib
import json
import re
from pathlib import Path

import pytest

import wgnn_jax as wg

ROOT = Path(__file__).parent.parent
SOURCES = sorted((ROOT / "wgnn_jax").rglob("*.py"))
LAYERS = ["arrays", "graph", "transport", "embedding", "nn", "tasks", "estimators", "io", "cli"]


def test_every_public_name_loads():
    assert all(getattr(wg, name) is not None for name in wg.__all__)
    assert not hasattr(wg, "nothing")
    listed = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in wg.__all__ if f"`{name}" not in listed] == []


def test_imports_point_down_the_layers():
    for path in SOURCES:
        layer = path.relative_to(ROOT / "wgnn_jax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if layer in LAYERS and isinstance(node, ast.ImportFrom) and "wgnn_jax." in node.module:
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), path


def test_the_core_imports_no_tables_or_files():
    core = [path for path in SOURCES if path.parent.name in LAYERS[: LAYERS.index("estimators")]]
    found = [
        p
        for p in core
        if re.search(r"(import|from) (pandas|pathlib|sklearn)", p.read_text("utf-8"))
    ]
    assert (len(core) > 20, found) == (True, [])


@pytest.mark.parametrize(
    "path", [p for p in SOURCES if b">>>" in p.read_bytes()], ids=lambda p: p.stem
)
def test_docstring_examples(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    assert doctest.testmod(importlib.import_module(name)).failed == 0


def examples(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code"]
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("notebooks/*.ipynb")]


@pytest.mark.parametrize("path", [p for p in PAGES if examples(p)], ids=lambda p: p.name)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    names = {}
    for example in examples(path):
        exec(example, names)
    assert "wg" in names

"""The package's surface, its layers and its documentation."""

import ast
import doctest
import importlib
import inspect
import json
import re
from collections import Counter
from pathlib import Path

import pytest

import wgnn_jax as wg

ROOT = Path(__file__).parent.parent
SOURCES = sorted((ROOT / "wgnn_jax").rglob("*.py"))
# From the bottom up. The folders of one layer don't import each other.
LAYERS = [
    {"arrays"},
    {"memory"},
    {"graph"},
    {"transport"},
    {"embedding"},
    {"nn"},
    {"columns", "learning"},
    {"nodes", "ratings", "tables"},
    {"io", "datasets"},
    {"cli"},
]
# In the jobs' folders, only these read what a user passes, and so may import pandas or sklearn.
FRONT_DOORS = {"classifier", "attributes", "labels", "completer", "imputer", "held_cells"}
# These read what a frame says beside its numbers, or give their results as a frame.
FRONT_DOORS |= {"kinds", "copies", "linking", "relations", "pooling", "estimator", "tokens"}
FRONT_DOORS |= {"reading"}


def test_every_public_name_loads():
    assert all(getattr(wg, name) is not None for name in wg.__all__)
    assert not hasattr(wg, "nothing")
    listed = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in wg.__all__ if f"`{name}" not in listed] == []


def imported(source):
    """The full names of what a module imports, wherever in it that happens."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def forbidden(folder, source):
    """The package's root offers every layer, so only the top one may import it."""
    targets = [f"{name}.".split(".")[1] for name in imported(source) if name.startswith("wgnn_jax")]
    height = next(height for height, layer in enumerate(LAYERS) if folder in layer)
    allowed = {folder}.union(*LAYERS[:height], {"io"} if folder == "datasets" else ())
    return [target for target in targets if target not in allowed and folder != "cli"]


def folder_of(path):
    return path.relative_to(ROOT / "wgnn_jax").parts[0].removesuffix(".py")


def test_imports_point_down_the_layers():
    for path in SOURCES:
        if not folder_of(path).startswith("__"):
            assert forbidden(folder_of(path), path.read_text(encoding="utf-8")) == [], path


@pytest.mark.parametrize(
    "line", ["import wgnn_jax.io.tables", "from wgnn_jax import tables", "import wgnn_jax as wg"]
)
def test_the_layer_check_sees_every_form_of_import(line):
    assert forbidden("nodes", f"def f():\n    {line}")


def test_the_tests_have_the_packages_folders():
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert folders == {path.parent.name for path in ROOT.glob("wgnn_jax/*/__init__.py")}


PUBLIC = [getattr(wg, name) for name in wg.__all__ if not inspect.ismodule(getattr(wg, name))]
PUBLIC += [getattr(wg.nodes, name) for name in wg.nodes.__all__]
PUBLIC += [getattr(wg.nn, name) for name in wg.nn.__all__]
PUBLIC += [getattr(wg.ratings, name) for name in wg.ratings.__all__]
PUBLIC += [getattr(wg.tables, name) for name in wg.tables.__all__]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_every_public_name_has_a_full_docstring(public):
    assert ">>>" in public.__doc__
    if inspect.isfunction(public):
        gives_nothing = inspect.signature(public).return_annotation in (None, "None")
        assert gives_nothing or "Returns:" in public.__doc__
        arguments = re.split("Returns:|Raises:", public.__doc__.split("Args:")[1])[0]
        words = set(re.findall(r"\w+", arguments))
        assert set(inspect.signature(public).parameters) - words == set()


def test_every_definition_is_used():
    """Each function, class and constant is named again in the package, or is in the manual."""
    text = "".join(p.read_text("utf-8") for p in [*SOURCES, *ROOT.glob("docs/*.md")])
    uses, defined = Counter(re.findall(r"\w+", text)), Counter()
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                registered = any("defjvp" in ast.unparse(d) for d in node.decorator_list)
                defined[node.name] += not (registered or node.name.startswith("__"))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[node.id] += node.id.isupper()
    assert [name for name, count in defined.items() if count >= uses[name]] == []


def test_the_core_imports_no_tables_or_files():
    outside = {"__init__", "memory", "columns", "io", "datasets", "cli"}
    core = [p for p in SOURCES if folder_of(p) not in outside and p.stem not in FRONT_DOORS]
    found = [
        p
        for p in core
        if re.search(r"(import|from) (pandas|pathlib|sklearn)", p.read_text("utf-8"))
    ]
    assert (len(core) > 60, found) == (True, [])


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
    monkeypatch.delenv("WGNN_DATA", raising=False)
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    names = {}
    for example in examples(path):
        exec(example, names)
    assert "wg" in names

"""Saved models: one safetensors file of arrays and JSON. Loading one runs no code from it.

docs/architecture.md describes the format, and how to change it.
"""

import dataclasses
import hashlib
import inspect
import json
import os
import pkgutil
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from wgnn_jax.io import format_1, format_2
from wgnn_jax.io.output import replacing
from wgnn_jax.io.trees import Arrays, Tree, build, from_json, to_json

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

FORMAT_VERSION = 3

# The format's name for each kind of model, and where its class is. Each is imported when needed.
_KINDS = {
    "classifier": "wgnn_jax.nodes.classifier:WGNNClassifier",
    "regressor": "wgnn_jax.nodes.regressor:WGNNRegressor",
    "completer": "wgnn_jax.ratings.completer:WGNNCompleter",
    "imputer": "wgnn_jax.tables.imputer:GINNImputer",
}


@dataclasses.dataclass(frozen=True)
class CommandNotes:
    """What a command saves beside its model, so that `wgnn predict` reads files as it did."""

    flags: dict[str, object] = dataclasses.field(default_factory=dict)
    label: str | None = None  # the column that a classifier or regressor was trained on
    # For a completer's users and then its items: their column's name, and the id at each position.
    ids: list[tuple[Hashable, list[str]]] | None = None


# The notes of each model that `load` gave out, so that saving it again loses nothing. They go with
# the fit that was loaded, which is known by its learning curve: a new fit makes a new one.
_loaded: weakref.WeakKeyDictionary["BaseEstimator", tuple[np.ndarray, CommandNotes]] = (
    weakref.WeakKeyDictionary()
)


def save(model: "BaseEstimator", path: str | os.PathLike) -> None:
    """Write a fitted model to a file, whole or not at all.

    Args:
        model: A `WGNNClassifier`, `WGNNRegressor`, `WGNNCompleter` or `GINNImputer`.
        path: The file to write, or to replace.

    Raises:
        TypeError: If `model` is something else, or has a label or category that is not text, a
            number or a date.
        NotFittedError: If it has not been fitted.

    Example:
        >>> import tempfile
        >>> import wgnn_jax as wg
        >>> folder = tempfile.TemporaryDirectory()
        >>> save(wg.WGNNCompleter().fit([0, 1], [0, 0], [4, 2]), f"{folder.name}/model.wgnn")
        >>> os.listdir(folder.name)
        ['model.wgnn']
        >>> folder.cleanup()
    """
    from sklearn.utils.validation import check_is_fitted  # Not every command has a model.

    _kind_of(model)
    check_is_fitted(model)
    curve, notes = _loaded.get(model, (None, CommandNotes()))
    write_model(Path(path), model, notes if curve is model.curve_ else CommandNotes())


def load(path: str | os.PathLike) -> "BaseEstimator":
    """Open a model that `save`, or a command's `--save`, wrote with this or an earlier release.

    Args:
        path: The file to read.

    Returns:
        The fitted `WGNNClassifier`, `WGNNRegressor`, `WGNNCompleter` or `GINNImputer`.

    Raises:
        ValueError: If the file is damaged, is not a saved model, or is from a newer release.
        OSError: If it can't be read.

    Example:
        >>> import tempfile
        >>> import wgnn_jax as wg
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(wg.WGNNCompleter().fit([0, 1], [0, 0], [4, 2]), f"{folder}/model.wgnn")
        ...     load(f"{folder}/model.wgnn").scale_
        (2.0, 4.0)
    """
    model, notes = read_model(Path(path))
    _loaded[model] = model.curve_, notes
    return model


def write_model(path: Path, model: "BaseEstimator", notes: CommandNotes) -> None:
    learned = [name for name in inspect.get_annotations(type(model)) if hasattr(model, name)]
    tree = {
        "kind": _kind_of(model),
        "arguments": model.get_params(deep=False),
        "learned": {name.removesuffix("_"): getattr(model, name) for name in learned},
        "command": notes,
    }
    arrays: Arrays = {}
    text = json.dumps(to_json(tree, arrays))
    arrays["json"] = np.frombuffer(text.encode(), np.uint8)
    metadata = {"wgnn-jax": str(FORMAT_VERSION), "sha256": _checksum(arrays)}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, metadata))


def read_model(path: Path) -> tuple["BaseEstimator", CommandNotes]:
    path.open("rb").close()  # For the usual errors of a wrong path.
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata()
            version = int(metadata["wgnn-jax"])
            if version <= FORMAT_VERSION:
                arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
                return _from_tree(_read_tree(version, metadata, arrays))
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is cut off or damaged, or is not a saved wgnn-jax model."
        ) from error
    raise ValueError(
        f"{path} is in format {version}, from a newer wgnn-jax; this one reads up to "
        f"{FORMAT_VERSION}. Upgrade wgnn-jax."
    )


def _read_tree(version: int, metadata: dict[str, str], arrays: Arrays) -> Tree:
    if version != 1 and (version < 1 or metadata["sha256"] != _checksum(arrays)):  # 1 had none.
        raise ValueError("The contents don't match their checksum.")
    saved = json.loads(arrays["json"].tobytes())
    tree = format_1.migrate(saved, arrays) if version == 1 else from_json(saved, arrays)
    return format_2.migrate(tree) if version <= 2 else tree


def _from_tree(tree: Tree) -> tuple["BaseEstimator", CommandNotes]:
    estimator = pkgutil.resolve_name(_KINDS[tree["kind"]])
    model, types = estimator(**tree["arguments"]), inspect.get_annotations(estimator)
    for name, value in tree["learned"].items():
        setattr(model, f"{name}_", build(types[f"{name}_"], value))
    return model, build(CommandNotes, tree["command"])


def _kind_of(model: object) -> str:
    for kind, home in _KINDS.items():
        if home == f"{type(model).__module__}:{type(model).__name__}":
            return kind
    raise TypeError(f"save takes one of this library's estimators, got {type(model).__name__}.")


def _checksum(arrays: Arrays) -> str:
    """Of every array's name, type, shape and bytes. The JSON is one of the arrays."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()

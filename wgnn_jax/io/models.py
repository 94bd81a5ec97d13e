"""Saved models: one safetensors file of arrays and JSON. Loading one runs no code from it."""

import dataclasses
import datetime
import decimal
import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import safetensors.numpy
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.io.output import replacing

FORMAT_VERSION = 1

# The only classes that a file can name. Their names and fields are part of the format.
_HOMES = {
    name: module
    for module, names in {
        "embedding.pullback": "Embedding",
        "estimators.attributes": "Missingness Schema",
        "estimators.auto_embedder": "AutoEmbedder Centre",
        "estimators.auto_imputation": "AutoImputation",
        "estimators.classifier": "WGNNClassifier",
        "estimators.columns": "Column ColumnEncoder",
        "estimators.completer": "HeldOut WGNNCompleter",
        "estimators.heads": "AutoHead PaperHead",
        "estimators.held_cells": "HeldCells",
        "estimators.imputer": "GINNImputer",
        "estimators.paper_embedder": "PaperEmbedder",
        "estimators.paper_imputation": "PaperImputation",
        "estimators.presets": "EmbeddingSettings",
        "estimators.scaling": "ColumnScaler",
        "estimators.trust": "Trial",
        "tasks.classification": "Network",
        "tasks.denoising": "Denoiser Layout",
        "tasks.ensemble": "Classifiers Ensemble Mixtures",
        "tasks.factorisation": "Factorisation Rows",
        "tasks.gaussian": "Gaussian",
        "tasks.imputation": "Anchors",
        "tasks.mixing": "Mixture",
        "tasks.settings": "HeadSettings ImputationSettings",
        "tasks.views": "Linear",
    }.items()
    for name in names.split()
}
# Labels, categories and column names that JSON lacks, kept as the text that each prints as.
_SCALARS: dict[str, tuple[type, Any]] = {
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, pd.Timedelta),
    "decimal": (decimal.Decimal, decimal.Decimal),
}


def save(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted `WGNNClassifier`, `WGNNCompleter` or `GINNImputer`, whole or not at all."""
    if not isinstance(model, BaseEstimator) or type(model).__name__ not in _HOMES:
        raise TypeError(f"save takes one of this library's estimators, got {type(model).__name__}.")
    check_is_fitted(model)
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_encode(model, arrays)).encode()
    arrays["json"] = np.frombuffer(tree, np.uint8)
    with replacing(Path(path)) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, {"wgnn-jax": str(FORMAT_VERSION)}))


def load(path: str | os.PathLike) -> Any:
    """The estimator that `save` wrote."""
    Path(path).open("rb").close()  # For the usual errors of a wrong path.
    try:
        with safetensors.safe_open(path, "np") as file:
            version = int(file.metadata()["wgnn-jax"])
            if version <= FORMAT_VERSION:
                arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
                return _decode(json.loads(arrays["json"].tobytes()), arrays)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is cut off or damaged, or is not a saved wgnn-jax model."
        ) from error
    raise ValueError(
        f"{path} is in format {version}, from a newer wgnn-jax; this one reads up to "
        f"{FORMAT_VERSION}. Upgrade wgnn-jax."
    )


def _encode(x: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A JSON scalar, or a list of a tag and what it needs."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    if isinstance(x, np.generic):
        x = x.item()
    if x is None or isinstance(x, bool | int | float | str):
        return x
    if isinstance(x, np.ndarray | jax.Array):
        x = np.asarray(x, order="C")
        if x.dtype.kind not in "biuf":
            return ["objects", x.dtype.str, each(x.tolist())]
        arrays[name := str(len(arrays))] = x
        return ["array", name]
    if scipy.sparse.issparse(x):
        return ["sparse", *each((x.data, x.indices, x.indptr, x.shape))]
    if (name := type(x).__name__) in _HOMES and type(x).__module__.startswith("wgnn_jax."):
        if dataclasses.is_dataclass(x):
            fields = {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
        else:
            fields = vars(x) if isinstance(x, BaseEstimator) else x._asdict()
        return ["class", name, _encode({k: v for k, v in fields.items() if k[0] != "_"}, arrays)]
    if isinstance(x, pd.Interval):
        return ["interval", *each((x.left, x.right, x.closed))]
    if isinstance(x, Mapping):
        return ["dict", each(x), each(x.values())]
    if isinstance(x, list | tuple):
        return ["list" if isinstance(x, list) else "tuple", each(x)]
    for tag, (kind, _) in _SCALARS.items():
        if isinstance(x, kind):
            return [tag, str(x)]
    raise TypeError(f"Can't save {x!r}: labels and categories must be text, numbers or dates.")


def _decode(x: Any, arrays: dict[str, np.ndarray]) -> Any:
    def each(items: list[Any]) -> list[Any]:
        return [_decode(item, arrays) for item in items]

    match x:
        case ["array", name]:
            return arrays[name]
        case ["objects", dtype, items]:
            return np.fromiter(each(items), object).astype(dtype)
        case ["sparse", *parts, shape]:
            matrix = scipy.sparse.csr_array(tuple(each(parts)), _decode(shape, arrays))
            matrix.check_format()
            return matrix
        case ["class", name, fields]:
            kind = getattr(importlib.import_module(f"wgnn_jax.{_HOMES[name]}"), name)
            if not issubclass(kind, BaseEstimator):
                return kind(**_decode(fields, arrays))
            vars(model := kind()).update(_decode(fields, arrays))
            return model
        case ["interval", *parts]:
            return pd.Interval(*each(parts))
        case ["dict", keys, values]:
            return dict(zip(each(keys), each(values), strict=True))
        case ["list" | "tuple" as tag, items]:
            return each(items) if tag == "list" else tuple(each(items))
        case [tag, text]:
            return _SCALARS[tag][1](text)
    return x

"""A model's records as a tree of JSON and arrays, and back.

A record, which is a dataclass or a named tuple, is written as a JSON object of its fields, with no
word of its class. On the way back, the annotation of the field that holds it says what to build.
"""

import dataclasses
import datetime
import decimal
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd
import scipy.sparse

Arrays: TypeAlias = dict[str, np.ndarray]
# Dicts, lists and tuples of arrays and scalars, nested in ways that only the data can tell.
Tree: TypeAlias = Any

# Labels, categories and column names that JSON lacks, kept as the text that each prints as.
_SCALARS: dict[str, tuple[type, Callable[[str], object]]] = {
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, pd.Timedelta),
    "decimal": (decimal.Decimal, decimal.Decimal),
}


def to_json(x: Tree, arrays: Arrays) -> Tree:
    """A JSON scalar or object; or else a list of a tag and its parts. Arrays go into `arrays`."""

    def each(items: Iterable[Tree]) -> list[Tree]:
        return [to_json(item, arrays) for item in items]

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
    if fields := _fields(type(x)):
        x = {name: getattr(x, name) for name in fields}
    if isinstance(x, Mapping):
        if all(isinstance(key, str) for key in x):
            return dict(zip(x, each(x.values()), strict=True))
        return ["dict", each(x), each(x.values())]
    if isinstance(x, pd.Interval):
        return ["interval", *each((x.left, x.right, x.closed))]
    if isinstance(x, list | tuple):
        return ["list" if isinstance(x, list) else "tuple", each(x)]
    for tag, (kind, _) in _SCALARS.items():
        if isinstance(x, kind):
            return [tag, str(x)]
    raise TypeError(f"Can't save {x!r}: labels and categories must be text, numbers or dates.")


def from_json(x: Tree, arrays: Arrays, prepare: Callable[[Tree], Tree] = lambda x: x) -> Tree:
    """The inverse of `to_json`, with dicts for records. Each part first goes through `prepare`."""

    def each(items: Iterable[Tree]) -> list[Tree]:
        return [from_json(item, arrays, prepare) for item in items]

    match x := prepare(x):
        case dict():
            return dict(zip(x, each(x.values()), strict=True))
        case ["array", name]:
            return arrays[name]
        case ["objects", dtype, items]:
            return np.fromiter(each(items), object).astype(dtype)
        case ["sparse", *parts]:
            data, indices, starts, shape = each(parts)
            matrix = scipy.sparse.csr_array((data, indices, starts), shape)
            matrix.check_format()
            return matrix
        case ["dict", keys, values]:
            return dict(zip(each(keys), each(values), strict=True))
        case ["interval", *parts]:
            return pd.Interval(*each(parts))
        case ["list" | "tuple" as tag, items]:
            return each(items) if tag == "list" else tuple(each(items))
        case [tag, text]:
            return _SCALARS[tag][1](text)
        case list():
            raise ValueError(f"There is no tag {x[:1]}.")
    return x


def build(annotation: Tree, tree: Tree) -> Tree:
    """`tree`, with a record in place of each dict for which `annotation` names one."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (list, tuple) and _fields(arguments[0]):
        items = [build(arguments[0], item) for item in tree]
        return items if origin is list else tuple(items)
    options = arguments if origin in (types.UnionType, typing.Union) else (annotation,)
    records = [option for option in options if _fields(option)]
    if not records or (tree is None and types.NoneType in options):
        return tree
    for record in records:
        if (fields := _fields(record)).keys() == set(tree):
            return record(**{name: build(kind, tree[name]) for name, kind in fields.items()})
    raise ValueError(f"No record has the fields {', '.join(tree)}.")


def _fields(kind: object) -> dict[str, Tree]:
    """The annotation of each field, if `kind` is one of this library's records."""
    ours = isinstance(kind, type) and kind.__module__.startswith("wgnn_jax.")
    if ours and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        return typing.get_type_hints(kind)
    return {}

"""Checking labels and their masks, and numbering their classes."""

import dataclasses
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from wgnn_jax.columns.frames import to_pandas
from wgnn_jax.columns.rows import Rows

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # the distinct training labels, sorted
    codes: np.ndarray  # [nodes]: positions in `classes`, or -1
    training: np.ndarray  # nodes
    validation: np.ndarray | None  # nodes; None if the caller marked none


def align_labels(
    rows: Rows, y: ArrayLike, train_mask: ArrayLike | None, val_mask: ArrayLike | None
) -> tuple[ArrayLike, ArrayLike | None, ArrayLike | None]:
    """Each in the order of the rows. A Series may leave out the nodes whose label is unknown."""
    y = rows.align("y", y, optional=True)
    unlabelled = pd.isna(_vector("y", y, rows.count))

    def aligned(name: str, mask: ArrayLike | None) -> ArrayLike | None:
        marks = rows.align(name, mask, optional=unlabelled)
        if isinstance(mask, pd.Series) and mask.dtype.kind == "b" and not mask.hasnans:
            return marks.to_numpy(bool, na_value=False)
        return marks

    return y, aligned("train_mask", train_mask), aligned("val_mask", val_mask)


def read_labels(
    y: ArrayLike, num_nodes: int, train_mask: ArrayLike | None, val_mask: ArrayLike | None
) -> Labels:
    """Check `y`, in which NaN, None and `pd.NA` are missing. Labels outside the masks go unread."""
    declared, y = _is_categorical(y), _vector("y", y, num_nodes)
    labelled = ~pd.isna(y)
    validating = _mask("val_mask", val_mask, np.zeros(num_nodes, bool)) & labelled
    training = _mask("train_mask", train_mask, ~validating) & labelled
    if not training.any():
        where = "y has" if not labelled.any() else "The training nodes have"
        raise ValueError(f"{where} no labels, so there is nothing to learn from.")
    if val_mask is not None and not validating.any():
        raise ValueError(
            "val_mask marks no labelled node. Leave it out to hold labels out instead."
        )
    if (both := np.flatnonzero(training & validating)).size:
        raise ValueError(f"train_mask and val_mask overlap: node {both[0]} is in both.")
    seen = pd.Series(y[training]).infer_objects()
    if seen.dtype.kind == "f" and not np.isfinite(seen).all():
        raise ValueError("y holds an infinite label; a missing label must be NaN or None.")
    classes = pd.factorize(seen, sort=True)[1]
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels have {len(classes):,} distinct values, and the limit is {MAX_CLASSES:,} "
            "classes. Are they ids or measurements?"
        )
    if labelled.all() and not declared:
        _check_minus_one(y[training | validating])
    codes = np.full(num_nodes, -1, np.int32)
    codes[training | validating] = classes.get_indexer(y[training | validating])
    validation = None if val_mask is None else np.flatnonzero(validating)
    return Labels(np.asarray(classes), codes, np.flatnonzero(training), validation)


def read_known(known_labels: ArrayLike, num_nodes: int, classes: np.ndarray) -> np.ndarray:
    """Positions in `classes`, with -1 where the label is unknown."""
    y = _vector("known_labels", known_labels, num_nodes)
    codes, labelled = np.full(num_nodes, -1), ~pd.isna(y)
    codes[labelled] = pd.Index(classes).get_indexer(y[labelled])
    if (strange := np.flatnonzero(labelled & (codes < 0))).size:
        raise ValueError(
            f"known_labels has {y[strange].tolist()[0]!r}, which is not among the classes seen in "
            "fit. Mark unknown labels with NaN or None."
        )
    return codes


def one_hot(codes: np.ndarray, classes: int, dtype: DTypeLike) -> np.ndarray:
    """`[nodes, classes]`, with a row of zeros where the code is -1."""
    return (codes[:, None] == np.arange(classes)).astype(dtype)


def _is_categorical(y: ArrayLike) -> bool:
    """That dtype says that each value, even -1, names a class."""
    return isinstance(getattr(to_pandas(y), "dtype", None), pd.CategoricalDtype)


def _check_minus_one(used: np.ndarray) -> None:
    """Stop if -1 stands among class codes, where other libraries mean "unknown" by it."""
    values = set(pd.unique(used).tolist())
    others = values - {-1}
    whole = all(isinstance(v, Real) and float(v) >= 0 and float(v).is_integer() for v in others)
    # Class 0 may have no label yet. But -1 and 1 alone are the usual names of two classes.
    if -1 in values and whole and (0 in others or {1, 2} <= others):
        raise ValueError(
            f"y has -1 at {np.sum(used == -1):,} nodes among class codes, and no label is unknown. "
            "If -1 means unknown, mark those nodes with NaN: np.where(y == -1, np.nan, y). If it "
            "is a class, pass the labels as text or as pd.Categorical(y)."
        )


def _vector(name: str, y: ArrayLike, num_nodes: int) -> np.ndarray:
    if (converted := to_pandas(y)) is not y:  # As objects, integers with holes stay integers.
        y = converted.to_numpy(object if converted.isna().any(axis=None) else None)
    # In a list, NumPy would turn NaN among strings into the text "nan".
    y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if y.shape != (num_nodes,):
        raise ValueError(
            f"{name} must have a label for each of the graph's {num_nodes} nodes, with NaN or None "
            f"where it is unknown; got shape {y.shape}."
        )
    return y


def _mask(name: str, mask: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    mask = default if mask is None else np.asarray(mask)
    if mask.dtype != bool or mask.shape != default.shape:
        raise ValueError(
            f"{name} must be booleans of shape {default.shape}, one a node; "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    return mask

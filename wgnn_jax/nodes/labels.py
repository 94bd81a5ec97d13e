"""Checking labels or numbers and their masks, and numbering the classes."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wgnn_jax.arrays import check_choice
from wgnn_jax.columns.frames import to_pandas
from wgnn_jax.columns.rows import Rows
from wgnn_jax.learning.settings import check_number

MAX_CLASSES = 1000
# With more distinct fractions than this, or perhaps integers, labels are taken for measurements.
_MOST_FRACTIONS, _MOST_INTEGERS = 12, 30


class Labels(NamedTuple):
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
    declared = _is_categorical(y)
    y, training, validation = split_targets(y, num_nodes, train_mask, val_mask)
    used = training if validation is None else np.append(training, validation)
    seen = pd.Series(y[training]).infer_objects()
    if seen.dtype.kind == "f" and not np.isfinite(seen).all():
        raise ValueError("y holds an infinite label; a missing label must be NaN or None.")
    if not declared and seen.dtype.kind in "iuf" and are_measurements(seen.to_numpy(float)):
        raise ValueError(
            f"y has {seen.nunique():,} distinct numbers, which look like measurements. To predict "
            "a number, use WGNNRegressor. If they are classes, pass pd.Categorical(y)."
        )
    classes = pd.factorize(seen, sort=True)[1]
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels have {len(classes):,} distinct values, and the limit is {MAX_CLASSES:,} "
            "classes. Are they ids or measurements?"
        )
    if not (declared or pd.isna(y).any()):
        _check_minus_one(y[used])
    codes = np.full(num_nodes, -1, np.int32)
    codes[used] = classes.get_indexer(y[used])
    return Labels(np.asarray(classes), codes, training, validation)


def split_targets(
    y: ArrayLike, num_nodes: int, train_mask: ArrayLike | None, val_mask: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """`y` as a vector; the nodes that train; and those that validate, or None without a mask."""
    y = _vector("y", y, num_nodes)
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
    return y, np.flatnonzero(training), None if val_mask is None else np.flatnonzero(validating)


def are_measurements(labels: np.ndarray) -> bool:
    """Whether numbers are too varied to be the names of classes."""
    values = np.unique(labels)
    if (values % 1).any():
        return len(values) > _MOST_FRACTIONS
    # Codes count from 0 or 1. Ages fill a range that starts later, and amounts seldom repeat.
    if len(values) <= _MOST_INTEGERS or (values[0] <= 1 and np.ptp(values) < len(values) + 1):
        return False
    return bool(np.ptp(values) < 2 * len(values) or len(labels) < 4 * len(values))


def read_numbers(name: str, y: ArrayLike, num_nodes: int) -> np.ndarray:
    """Floats, with NaN where the number is unknown."""
    cells = pd.Series(_vector(name, y, num_nodes))
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    wrong = cells.notna().to_numpy() & (~np.isfinite(numbers) | (cells.dtype.kind in "mM"))
    if wrong.any():
        raise ValueError(
            f"{name} holds {cells[wrong].tolist()[0]!r}, which is not a finite number. Mark "
            "unknown numbers with NaN or None; to predict classes, use WGNNClassifier."
        )
    return numbers


def read_class_weights(
    class_weight: str | Mapping[Hashable, float] | None, labels: Labels
) -> np.ndarray | None:
    """`[classes]`. A label that a mapping leaves out weighs 1."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        check_choice("class_weight", class_weight, ("balanced",))
        # Validation labels, where there are any, set the shares that the probabilities follow.
        counted = labels.codes[labels.training if labels.validation is None else labels.validation]
        counts = np.maximum(np.bincount(counted[counted >= 0], minlength=len(labels.classes)), 1)
        return counts.mean() / counts
    names = labels.classes.tolist()
    for name, weight in class_weight.items():
        check_choice("A label in class_weight", name, names)
        check_number(f"class_weight[{name!r}]", weight, zero=False)
    return np.array([class_weight.get(name, 1.0) for name in names], float)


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


def one_hot(codes: np.ndarray, classes: int) -> np.ndarray:
    """`[nodes, classes]`, with a row of zeros where the code is -1."""
    return (codes[:, None] == np.arange(classes)).astype(np.float32)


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

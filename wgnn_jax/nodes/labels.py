"""Checking labels and their masks, and numbering their classes."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # the distinct training labels, sorted
    codes: np.ndarray  # [nodes]: positions in `classes`, or -1
    training: np.ndarray  # nodes
    validation: np.ndarray | None  # nodes; None if the caller marked none


def read_labels(
    y: ArrayLike, num_nodes: int, train_mask: ArrayLike | None, val_mask: ArrayLike | None
) -> Labels:
    """Check `y`, in which NaN, None and `pd.NA` are missing. Labels outside the masks go unread."""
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
    seen = pd.Series(y[training]).infer_objects()
    if seen.dtype.kind == "f" and not np.isfinite(seen).all():
        raise ValueError("y holds an infinite label; a missing label must be NaN or None.")
    classes = pd.factorize(seen, sort=True)[1]
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels have {len(classes):,} distinct values, and the limit is {MAX_CLASSES:,} "
            "classes. Are they ids or measurements?"
        )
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


def _vector(name: str, y: ArrayLike, num_nodes: int) -> np.ndarray:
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

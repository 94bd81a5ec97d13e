"""Checking labels and their masks, and holding some out."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from wgnn_jax.tasks.ensemble import Fold

MAX_CLASSES = 1000
_ENOUGH_HELD = 500


@dataclasses.dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # the distinct training labels, sorted
    codes: np.ndarray  # [nodes]: positions in `classes`, or -1
    training: np.ndarray  # nodes
    validation: np.ndarray | None  # nodes; None if the caller marked none


def read_labels(y: Any, num_nodes: int, train_mask: Any, val_mask: Any) -> Labels:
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


def read_known(known_labels: Any, num_nodes: int, classes: np.ndarray) -> np.ndarray:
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


def split_folds(nodes: np.ndarray, codes: np.ndarray, seed: int, count: int = 5) -> list[Fold]:
    """Up to `count` folds that share out each class. A class's only label is never held out."""
    shuffled = np.random.default_rng(seed).permutation(nodes)
    shuffled = shuffled[np.argsort(codes[shuffled], kind="stable")]
    spare = shuffled[np.bincount(codes[shuffled])[codes[shuffled]] > 1]
    parts = [np.sort(spare[start::count]) for start in range(min(count, len(spare)))]
    return [Fold(nodes[~np.isin(nodes, held)], held) for held in parts]


def folds_within(nodes: np.ndarray, folds: list[Fold], codes: np.ndarray) -> list[Fold]:
    """What `folds` make of some of their `nodes`. A class's only label is still never held out."""
    spare = nodes[np.bincount(codes[nodes])[codes[nodes]] > 1]
    parts = (fold.held[np.isin(fold.held, spare)] for fold in folds)
    return [Fold(nodes[~np.isin(nodes, held)], held) for held in parts if held.size]


def enough_folds(folds: list[Fold]) -> list[Fold]:
    """The first few, which hold out enough labels to judge by."""
    sizes = np.cumsum([len(fold.held) for fold in folds])
    return folds[: np.searchsorted(sizes, _ENOUGH_HELD) + 1]


def _vector(name: str, y: Any, num_nodes: int) -> np.ndarray:
    # In a list, NumPy would turn NaN among strings into the text "nan".
    y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if y.shape != (num_nodes,):
        raise ValueError(
            f"{name} must have a label for each of the graph's {num_nodes} nodes, with NaN or None "
            f"where it is unknown; got shape {y.shape}."
        )
    return y


def _mask(name: str, mask: Any, default: np.ndarray) -> np.ndarray:
    mask = default if mask is None else np.asarray(mask)
    if mask.dtype != bool or mask.shape != default.shape:
        raise ValueError(
            f"{name} must be booleans of shape {default.shape}, one a node; "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    return mask

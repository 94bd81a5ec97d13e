"""Checking labels and their masks, and holding some out."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

_HELD_OUT_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # the distinct training labels, sorted
    codes: np.ndarray  # [nodes]: positions in `classes`, or -1
    training: np.ndarray  # nodes
    validation: np.ndarray | None  # nodes; None if the caller marked none


def read_labels(y: Any, num_nodes: int, train_mask: Any, val_mask: Any) -> Labels:
    """Check `y`, in which NaN, None and `pd.NA` are missing. Labels outside the masks go unread."""
    # In a list, NumPy would turn NaN among strings into the text "nan".
    y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if y.shape != (num_nodes,):
        raise ValueError(
            f"y must have a label for each of the graph's {num_nodes} nodes, with NaN or None "
            f"where it is unknown; got shape {y.shape}."
        )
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
    codes = np.full(num_nodes, -1, np.int32)
    codes[training | validating] = classes.get_indexer(y[training | validating])
    validation = None if val_mask is None else np.flatnonzero(validating)
    return Labels(np.asarray(classes), codes, np.flatnonzero(training), validation)


def hold_out(
    nodes: np.ndarray, codes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Split `nodes` into those kept and about a quarter of each class; every class keeps one."""
    shuffled = rng.permutation(nodes)
    groups = pd.Series(shuffled).groupby(codes[shuffled])
    sizes = groups.transform("size").to_numpy()
    quota = np.minimum(np.maximum(np.round(_HELD_OUT_SHARE * sizes), 1), sizes - 1)
    held = groups.cumcount().to_numpy() < quota
    return np.sort(shuffled[~held]), np.sort(shuffled[held])


def _mask(name: str, mask: Any, default: np.ndarray) -> np.ndarray:
    mask = default if mask is None else np.asarray(mask)
    if mask.dtype != bool or mask.shape != default.shape:
        raise ValueError(
            f"{name} must be booleans of shape {default.shape}, one a node; "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    return mask

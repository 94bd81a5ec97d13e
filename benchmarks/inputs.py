"""Synthetic inputs of any size, for the sweep and the quick modes."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

import wgnn_jax as wg

CLASSES = 8


def power_law(nodes: int, edges_a_node: int = 10) -> tuple[Any, np.ndarray]:
    """Chung and Lu's model with degrees of exponent 2.5, and classes that most edges stay in."""
    rng = np.random.default_rng(0)
    ends = (nodes // CLASSES * rng.random((2, edges_a_node * nodes)) ** 3).astype(np.int32)
    own, other = rng.integers(CLASSES, size=ends.shape, dtype=np.int32)
    ends = CLASSES * ends + [own, np.where(rng.random(len(own)) < 0.5, own, other)]
    order = rng.permutation(nodes)
    return wg.make_graph(*order[ends], nodes), np.argsort(order) % CLASSES


def attributes(y: np.ndarray, columns: int) -> np.ndarray:
    """Half missing."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((len(y), columns), np.float32)
    x += 0.1 * rng.standard_normal((CLASSES, columns), np.float32)[y]
    x[rng.integers(2, size=x.shape, dtype=bool)] = np.nan
    return x


def sparse_attributes(y: np.ndarray, columns: int) -> Any:
    """Thirty words a node, a fifth of them typical of its class."""
    rng = np.random.default_rng(1)
    words = (columns // CLASSES * rng.random((len(y), 30)) ** 3).astype(int) * CLASSES
    words += np.where(
        rng.random(words.shape) < 0.2, y[:, None], rng.integers(CLASSES, size=words.shape)
    )
    places = np.repeat(np.arange(len(y)), 30), words.ravel()
    return scipy.sparse.csr_array((np.ones(words.size, np.float32), places), (len(y), columns))


def masks(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A twentieth of the nodes train, and as many validate."""
    part = np.arange(nodes) % 20
    return part == 0, part == 1, part > 1


def ratings(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hundred a user, of a fifth as many items, of rank 5."""
    rng, sizes = np.random.default_rng(0), (max(count // 100, 200), max(count // 500, 200))
    users, items = ((size * rng.random(count) ** 1.5).astype(np.int32) for size in sizes)
    scores = 3 + 0.7 * rng.standard_normal(count, np.float32)
    for _ in range(5):
        scores += 0.4 * rng.normal(size=sizes[0])[users] * rng.normal(size=sizes[1])[items]
    return users, items, np.clip(np.round(scores), 1, 5)


def table(rows: int) -> pd.DataFrame:
    """27 numerical and 3 categorical columns, 30% missing."""
    rng = np.random.default_rng(0)
    x = np.tanh(rng.normal(size=(rows, 5)) @ rng.normal(size=(5, 30))) + rng.normal(
        0, 0.2, (rows, 30)
    )
    columns = pd.DataFrame(x.round(3)).add_prefix("c")
    for name in columns.columns[:3]:
        columns[name] = pd.cut(columns[name], 4, labels=list("abcd"))
    return wg.hide_attributes(columns, 0.3)


def visits(rows: int) -> pd.DataFrame:
    """Twenty days for each patient: a year of birth, six drifting readings and a sum of three."""
    rng, (patient, day) = np.random.default_rng(0), np.divmod(np.arange(rows), 20)
    drift = rng.normal(size=(patient[-1] + 1, 20, 6)).cumsum(axis=1)[patient, day]
    columns = pd.DataFrame(drift.round(1)).add_prefix("c")
    columns["total"] = columns.iloc[:, :3].sum(axis=1)
    columns["born"] = rng.integers(1940, 2000, rows)[patient]
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return wg.hide_attributes(columns, 0.3).assign(patient_id=patient, date=dates)

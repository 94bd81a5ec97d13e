"""Putting columns of any unit on one scale, without making sparse ones dense."""

import dataclasses
from typing import NamedTuple

import numpy as np

from wgnn_jax.nodes.attributes import Attributes


class ColumnScaler(NamedTuple):
    """asinh((x - median) / spread), which leaves 0/1 columns alike and tames heavy tails.

    The spread is the geometric mean of the distances from the median that are not zero.
    """

    median: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, attributes: Attributes) -> "ColumnScaler":
        median, spread = np.zeros((2, attributes.values.shape[1]))
        for block in attributes.blocks():
            (columns, entries, zeros), middle = block, median[block.columns]
            sizes = np.diff(entries.indptr)
            for j in np.flatnonzero((sizes >= zeros) & (sizes > 0)):
                cells = entries.data[entries.indptr[j] : entries.indptr[j + 1]]
                middle[j] = np.median(np.concatenate([cells, np.zeros(zeros[j])]))
            logs, count = (block.totals(function, middle) for function in (_log, np.sign))
            spread[columns] = np.exp(logs / np.maximum(count, 1))
        return cls(median, spread)

    def transform(self, attributes: Attributes) -> Attributes:
        """The scaled attributes, shifted so that zero stays zero and sparse ones stay sparse."""
        x, origin = attributes.values, np.arcsinh(-self.median / self.spread)

        def scaled(cells: np.ndarray, j: np.ndarray) -> np.ndarray:
            return np.arcsinh((cells - self.median[j]) / self.spread[j]) - origin[j]

        if not isinstance(x, np.ndarray):
            values = x.astype(np.float32)
            values.data[:] = scaled(x.data, x.indices)
        else:
            values, rows = x.astype(np.float32, order="C"), max(1, 2**18 // x.shape[1])
            for start in range(0, len(x), rows):
                part = x[start : start + rows]
                i, j = np.divmod(np.flatnonzero(np.abs(part) > 0), x.shape[1])
                values[start + i, j] = scaled(part[i, j], j)
        return dataclasses.replace(attributes, values=values)


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(np.where(x > 0, x, 1))

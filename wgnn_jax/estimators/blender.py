"""Blending the guesses at node attributes by how well they restore hidden cells."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse

from wgnn_jax.arrays import round_up
from wgnn_jax.embedding.svd import truncated_svd
from wgnn_jax.estimators.attributes import Attributes
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.graph.means import diffusion
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.tasks import filling

_RANK = 48
# A block has about this many cells, within these limits on its columns.
_BLOCK_CELLS, _NARROWEST, _WIDEST = 2**22, 32, 128
# A trial hides cells in one of this many parts of the nodes; small graphs try every part.
_PARTS, _ENOUGH_PROBES = 4, 1500


class Blender:
    """Fills the `wanted` columns, a block at a time.

    Columns of one of the `groups`, such as a category's, are hidden together and share a block.
    """

    def __init__(
        self, graph: Any, attributes: Attributes, wanted: np.ndarray, groups: np.ndarray, seed: int
    ) -> None:
        x, self.attributes, self.wanted, self.groups = attributes.values, attributes, wanted, groups
        self.walk, self.key = diffusion(graph, x.shape[0]), jax.random.key(seed)
        self.rng, self.blank = np.random.default_rng(seed), attributes.row_holes == x.shape[1]
        self.blocks = list(_blocks(groups, x.shape[0]))
        self.width = max(block.stop - block.start for block in self.blocks)
        self.centre = attributes.column_means()
        self.spread = _spreads(attributes, self.centre)
        if scipy.sparse.issparse(x):
            self.offset, x = self.centre / self.spread, x.astype(float)
            x.data /= self.spread[x.indices]
        else:
            self.offset = np.zeros_like(self.centre)
            x = ((x - self.centre.astype(x.dtype)) / self.spread.astype(x.dtype)).astype(np.float32)
        self.scaled = dataclasses.replace(attributes, values=x)
        self.own = jax.device_put(self.scaled.filled(self.offset, centred=True))

    def fill(self, progress: Progress) -> np.ndarray:
        weights, nobody = self._weights(progress), np.zeros_like(self.blank)
        scores, share, s, vt = self._factorised(nobody, nobody)
        factors = filling.with_nearby(self.walk, scores, share, s)
        filled = np.empty((len(nobody), len(self.wanted)), self.attributes.values.dtype)
        for done, block in enumerate(self.blocks):
            progress("Filling", done, len(self.blocks))
            filled[:, block] = self._blended(block, factors, vt, weights[:, block])
        progress("Filling", len(self.blocks), len(self.blocks))
        return filled

    def _weights(self, progress: Progress) -> np.ndarray:
        """`[2, columns, guesses]`: for the nodes that have some attributes, and for the others."""
        nodes, count = self.rng.permutation(np.flatnonzero(~self.blank)), len(self.blank)
        trials = min(_PARTS, -(-_PARTS * _ENOUGH_PROBES // len(nodes)), len(nodes) - 1)
        enough_cells = 200 * _ENOUGH_PROBES
        trials = min(trials, -(-_PARTS * enough_cells // (len(nodes) * len(self.wanted) + 1)))
        normal = np.zeros((2, filling.GROUPS, len(self.wanted), *[filling.GUESSES + 1] * 2))
        counts, steps = np.zeros(2), trials * len(self.blocks)
        # Some probes lose every attribute, to mimic the holes that are there.
        whole_share = 0.5 * (self.blank.any() + (not self.attributes.row_holes[~self.blank].any()))
        for trial in range(trials):
            chosen, size = nodes[trial::_PARTS], round_up(len(nodes) // _PARTS + 1, filling.GROUPS)
            grouped = np.pad(chosen, (0, size - len(chosen)), constant_values=count)
            grouped = grouped.reshape(-1, filling.GROUPS).T
            probes = np.bincount(chosen, minlength=count) > 0
            whole = probes & (self.rng.random(count) < whole_share)
            for done, (block, guessed, cells, hidden) in enumerate(self._tried(probes, whole)):
                progress("Trying", trial * len(self.blocks) + done + 1, steps)
                for kind, weight in enumerate((hidden & ~whole[:, None], hidden & whole[:, None])):
                    if weight.any():
                        found = np.asarray(filling.moments(guessed, cells, weight, grouped))
                        normal[kind, :, block] += found[:, : block.stop - block.start]
                        counts[kind] += weight[:, : block.stop - block.start].sum()
        return np.stack([filling.blend_weights(*pair) for pair in zip(normal, counts, strict=True)])

    def _factorised(self, probes: np.ndarray, whole: np.ndarray) -> tuple[Any, ...]:
        """Scores, shares of holes, s and vt. The `probes`' hidden cells must not shape the last."""
        kept = _without(self.own, probes)
        s, vt = map(np.asarray, truncated_svd(kept, _RANK, self.key, iterations=2)[1:])
        share = np.where(whole, 1, self.attributes.row_holes / self.own.shape[1])[:, None]
        return multiply(_without(self.own, whole), vt.T), share.astype(vt.dtype), s, vt

    def _tried(
        self, probes: np.ndarray, whole: np.ndarray
    ) -> Iterator[tuple[slice, Any, np.ndarray, np.ndarray]]:
        """For each block: the guesses with some probes' cells hidden, the cells, and which."""
        scores, share, s, vt = self._factorised(probes, whole)
        for block in self.blocks:
            cells, loadings = self._block(block, vt)
            hidden, seen = np.zeros(cells.shape, bool), ~np.isnan(cells)
            group = self.groups[block] - self.groups[block.start]
            drawn = self.rng.random((probes.sum(), group[-1] + 1)) < 0.2
            hidden[probes, : len(group)] = drawn[:, group]
            hidden &= seen & ~whole[:, None]
            left = np.asarray(scores) - np.where(hidden, cells, 0) @ loadings.T
            hidden |= whole[:, None] & seen
            # The hidden cells must not inform the column's mean either.
            shown = seen & ~hidden
            cells -= np.where(shown, cells, 0).sum(axis=0) / np.maximum(shown.sum(axis=0), 1)
            factors = filling.with_nearby(self.walk, jax.device_put(left), share, s)
            guessed = filling.guesses(self.walk, np.where(hidden, np.nan, cells), factors, loadings)
            yield block, guessed, cells, hidden

    def _blended(
        self, block: slice, factors: filling.Factors, vt: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        (cells, loadings), columns = self._block(block, vt), self.wanted[block]
        guessed = np.asarray(filling.guesses(self.walk, cells, factors, loadings))
        guessed, weights = guessed[..., : len(columns)], weights.astype(guessed.dtype)
        blend = np.einsum("gnj,gj->nj", guessed, weights[0].T.copy())
        blend[self.blank] = np.einsum("gnj,gj->nj", guessed[:, self.blank], weights[1].T.copy())
        given = self.attributes.dense_columns(columns)
        # A column with no value at all has no range, and is filled with zeros.
        low, high = (np.nan_to_num(extreme.reduce(given)) for extreme in (np.fmin, np.fmax))
        fills = np.clip(self.centre[columns] + self.spread[columns] * blend, low, high)
        return np.where(np.isnan(given), fills, given)

    def _block(self, block: slice, vt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centred cells and their loadings, padded so that all blocks share one program."""
        columns = self.wanted[block]
        padding, offset = ((0, 0), (0, self.width - len(columns))), self.offset[columns]
        cells = self.scaled.dense_columns(columns).astype(vt.dtype) - offset.astype(vt.dtype)
        return np.pad(cells, padding), np.pad(vt[:, columns], padding)


def _blocks(groups: np.ndarray, nodes: int) -> Iterator[slice]:
    """Of about one width."""
    count = -(-len(groups) // max(_NARROWEST, min(_WIDEST, _BLOCK_CELLS // nodes)))
    start, width = 0, -(-len(groups) // count)
    while start < len(groups):
        last = groups[min(start + width, len(groups)) - 1]
        stop = int(np.searchsorted(groups, last, side="right"))
        yield slice(start, stop)
        start = stop


def _without(own: Any, nodes: np.ndarray) -> Any:
    if not nodes.any():
        return own
    if isinstance(own, SparseMatrix):
        return jax.device_put(jax.device_get(own).without(nodes))
    return np.where(nodes[:, None], 0, np.asarray(own))


def _spreads(attributes: Attributes, centre: np.ndarray) -> np.ndarray:
    """√(Σd⁴ / Σd²) about the mean: near the deviation for most columns, and 1 for rare 0/1 ones."""
    spread = np.ones(len(centre))
    for block in attributes.blocks():
        second = block.totals(np.square, centre[block.columns])
        fourth = block.totals(lambda d: np.square(d * d), centre[block.columns])
        np.divide(fourth, second, out=spread[block.columns], where=fourth > 0)
    return np.sqrt(spread)

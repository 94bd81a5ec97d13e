"""Filling node attributes along a graph."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse

from wgnn_jax.arrays import round_up
from wgnn_jax.embedding.svd import truncated_svd
from wgnn_jax.estimators.attributes import Attributes, read_attributes, read_observed
from wgnn_jax.estimators.columns import ColumnEncoder
from wgnn_jax.estimators.limits import check_memory
from wgnn_jax.estimators.presets import seed_of
from wgnn_jax.estimators.progress import Progress, ignore
from wgnn_jax.graph.construct import as_graph, count_nodes
from wgnn_jax.graph.means import Diffusion, diffusion
from wgnn_jax.graph.sparse import SparseMatrix, multiply
from wgnn_jax.tasks import filling

_RANK, _BLOCK_CELLS = 48, 2**22
# A trial hides cells in one of this many parts of the nodes; small graphs try every part.
_PARTS, _ENOUGH_PROBES = 4, 1500


def fill_attributes(
    graph: Any,
    x: Any,
    *,
    columns: Sequence[Any] | None = None,
    observed: Any = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> Any:
    """`x` with its holes filled; observed cells come back bit for bit.

    Several guesses, from a node's neighbours and from its other attributes, are blended by how well
    they restore cells hidden for the purpose. Fills stay within each column's observed range.

    Args:
        graph, x, observed: As for `embed`. A DataFrame comes back as one, with its dtypes; its
            ids and free text are left alone. Anything else comes back as a dense array.
        columns: Fill and return these only: positions, or a DataFrame's names. All columns still
            inform them.
    """
    graph = as_graph(graph)
    nodes, table = count_nodes(graph), None
    if columns is not None and len(columns) == 0:
        raise ValueError("columns is empty. Pass None to fill them all.")
    if not hasattr(x, "todense") and not isinstance(x, pd.DataFrame):
        x = np.asarray(x)
    if isinstance(x, pd.DataFrame) or x.dtype.kind not in "biuf":
        table = pd.DataFrame(x)
        blank, known = read_observed(observed, table.shape)
        keep = np.broadcast_to(~blank[:, None] if known is None else known, table.shape)
        table = table if keep.all() else table.where(keep)
        if columns is not None and (absent := [c for c in columns if c not in table.columns]):
            raise ValueError(f"columns names {absent[0]!r}, which is not a column of x.")
        encoder = ColumnEncoder.fit(table)
        values = encoder.read(table)
        values = fill_table(graph, values, encoder, seed_of(random_state), progress or ignore)
        table = encoder.write(table, values)
        table = table if columns is None else table[list(columns)]
        return table if isinstance(x, pd.DataFrame) else table.to_numpy()
    attributes = read_attributes(x, nodes, observed)
    everything = np.arange(x.shape[1])
    try:
        wanted = everything if columns is None else everything[list(columns)]
    except IndexError as error:
        raise ValueError(f"columns must be positions among the {x.shape[1]} of x.") from error
    size = nodes * len(wanted) * attributes.values.dtype.itemsize
    check_memory(size, "The filled array", "Ask for some of its columns= at a time.")
    groups = np.arange(len(wanted))
    return _fill(graph, attributes, wanted, groups, seed_of(random_state), progress or ignore)


def fill_table(
    graph: Any, values: np.ndarray, encoder: ColumnEncoder, seed: int, progress: Progress
) -> np.ndarray:
    """`values`, from `encoder.read`, with their holes filled."""
    if not encoder.modelled:
        raise ValueError("Nothing is observed: x has no column with numbers or categories.")
    attributes = read_attributes(encoder.one_hot(values), count_nodes(graph))
    wanted = np.arange(len(encoder.owners))
    return encoder.collapse(_fill(graph, attributes, wanted, encoder.owners, seed, progress))


def _fill(
    graph: Any,
    attributes: Attributes,
    wanted: np.ndarray,
    groups: np.ndarray,
    seed: int,
    progress: Progress,
) -> np.ndarray:
    """Columns of one group, such as a category's, are hidden together and share a block."""
    filler = _Filler(diffusion(graph, count_nodes(graph)), attributes, seed)
    blocks = list(_blocks(groups, max(8, min(128, _BLOCK_CELLS // count_nodes(graph)))))
    rng, blank = np.random.default_rng(seed), attributes.row_holes == attributes.values.shape[1]
    nodes = rng.permutation(np.flatnonzero(~blank))
    trials = min(_PARTS, -(-_PARTS * _ENOUGH_PROBES // len(nodes)), len(nodes) - 1)
    trials = min(trials, -(-_PARTS * 200 * _ENOUGH_PROBES // (len(nodes) * len(wanted) + 1)))
    # Nodes that keep some attributes, and those that keep none, get blends of their own.
    normal = np.zeros((2, filling.GROUPS, len(wanted), *[filling.GUESSES + 1] * 2))
    counts, steps = np.zeros(2), (trials + 1) * len(blocks)
    for trial in range(trials):
        probes = np.isin(np.arange(len(blank)), nodes[trial::_PARTS])
        listed = np.full(round_up(len(nodes) // _PARTS + 1, filling.GROUPS), len(blank))
        listed[: probes.sum()] = nodes[trial::_PARTS]
        grouped = listed.reshape(-1, filling.GROUPS).T
        whole = probes & (rng.random(len(blank)) < filler.whole_share(blank))
        for done, (block, guessed, cells, hidden) in enumerate(
            filler.tried(wanted, groups, blocks, probes, whole, rng)
        ):
            progress("Filling", trial * len(blocks) + done, steps)
            for kind, weight in enumerate((hidden & ~whole[:, None], hidden & whole[:, None])):
                if weight.any():
                    found = np.asarray(filling.moments(guessed, cells, weight, grouped))
                    normal[kind, :, block] += found[:, : block.stop - block.start]
                    counts[kind] += weight[:, : block.stop - block.start].sum()
    weights = np.stack([filling.blend_weights(*pair) for pair in zip(normal, counts, strict=True)])

    filled = np.empty((len(blank), len(wanted)), attributes.values.dtype)
    factors, vt = filler.factors(np.zeros_like(blank), np.zeros_like(blank))
    for done, block in enumerate(blocks):
        progress("Filling", trials * len(blocks) + done, steps)
        filled[:, block] = filler.blended(wanted[block], blocks, factors, vt, weights[:, block])
    progress("Filling", steps, steps)
    return filled


def _blocks(groups: np.ndarray, width: int) -> Iterator[slice]:
    start = 0
    while start < len(groups):
        last = groups[min(start + width, len(groups)) - 1]
        stop = int(np.searchsorted(groups, last, side="right"))
        yield slice(start, stop)
        start = stop


class _Filler:
    """The attributes on one scale, and the guesses at a block of their columns."""

    def __init__(self, walk: Diffusion, attributes: Attributes, seed: int) -> None:
        self.walk, self.attributes, self.key = walk, attributes, jax.random.key(seed)
        self.centre = attributes.column_means()
        self.spread = _spreads(attributes, self.centre)
        x = attributes.values
        if scipy.sparse.issparse(x):
            self.shift, x = np.zeros_like(self.centre), x.astype(float)
            x.data /= self.spread[x.indices]
        else:
            self.shift = self.centre
            x = ((x - self.shift.astype(x.dtype)) / self.spread.astype(x.dtype)).astype(np.float32)
        self.scaled = dataclasses.replace(attributes, values=x)
        self.own = jax.device_put(
            self.scaled.filled((self.centre - self.shift) / self.spread, True)
        )

    def whole_share(self, blank: np.ndarray) -> float:
        """Of the probes that lose every attribute, to mimic the holes that are there."""
        return 0.5 * (blank.any() + (not self.attributes.row_holes[~blank].any()))

    def factors(self, probes: np.ndarray, whole: np.ndarray) -> tuple[filling.Factors, np.ndarray]:
        """Found without the `probes`, whose hidden cells must not shape them."""
        _, s, vt = truncated_svd(_without(self.own, probes), _RANK, self.key, iterations=2)
        scores = multiply(_without(self.own, whole), vt.T)
        share = np.where(whole, 1, self.attributes.row_holes / self.own.shape[1])[:, None]
        return filling.Factors(scores, jax.device_put(share), s), np.asarray(vt)

    def tried(
        self,
        wanted: np.ndarray,
        groups: np.ndarray,
        blocks: list[slice],
        probes: np.ndarray,
        whole: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[tuple[slice, Any, np.ndarray, np.ndarray]]:
        """For each block: the guesses with some probes' cells hidden, the cells, and which."""
        factors, vt = self.factors(probes, whole)
        for block in blocks:
            cells, loadings = self._block(wanted[block], blocks, vt)
            hidden, group = np.zeros(cells.shape, bool), groups[block] - groups[block.start]
            hidden[probes, : len(group)] = (rng.random((probes.sum(), group[-1] + 1)) < 0.2)[
                :, group
            ]
            hidden &= ~np.isnan(cells) & ~whole[:, None]
            lost = multiply(np.where(hidden, cells, 0), loadings.T)
            left = factors._replace(scores=factors.scores - lost)
            hidden |= whole[:, None] & ~np.isnan(cells)
            # The hidden cells must not inform the column's mean either.
            shown = ~hidden & ~np.isnan(cells)
            cells -= np.sum(cells, axis=0, where=shown) / np.maximum(shown.sum(axis=0), 1)
            guessed = filling.guesses(self.walk, np.where(hidden, np.nan, cells), left, loadings)
            yield block, guessed, cells, hidden

    def blended(
        self,
        columns: np.ndarray,
        blocks: list[slice],
        factors: filling.Factors,
        vt: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        cells, loadings = self._block(columns, blocks, vt)
        guessed = np.asarray(filling.guesses(self.walk, cells, factors, loadings))
        blank = (self.attributes.row_holes == self.own.shape[1]).astype(int)
        weights = weights.astype(guessed.dtype)
        blend = sum(g[:, : len(columns)] * weights[blank, :, i] for i, g in enumerate(guessed))
        given = self.attributes.dense_columns(columns)
        # A column with no value at all has no range, and is filled with zeros.
        low, high = (np.nan_to_num(extreme.reduce(given)) for extreme in (np.fmin, np.fmax))
        fills = np.clip(self.centre[columns] + self.spread[columns] * blend, low, high)
        return np.where(np.isnan(given), fills, given)

    def _block(
        self, columns: np.ndarray, blocks: list[slice], vt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Centred cells and their loadings, padded so that all blocks share one program."""
        padding = ((0, 0), (0, max(b.stop - b.start for b in blocks) - len(columns)))
        offset = ((self.centre - self.shift) / self.spread)[columns].astype(vt.dtype)
        cells = self.scaled.dense_columns(columns).astype(vt.dtype) - offset
        return np.pad(cells, padding), np.pad(vt[:, columns], padding)


def _without(own: Any, nodes: np.ndarray) -> Any:
    if not nodes.any():
        return own
    if not isinstance(own, SparseMatrix):
        return np.where(nodes[:, None], 0, np.asarray(own))
    values = np.where(nodes[np.asarray(own.rows)], 0, np.asarray(own.values))
    values, left = jax.device_put((values, np.where(nodes[:, None], 0, own.left)))
    return dataclasses.replace(own, values=values, left=left)


def _spreads(attributes: Attributes, centre: np.ndarray) -> np.ndarray:
    """√(Σd⁴ / Σd²) about the mean: near the deviation for most columns, and 1 for rare 0/1 ones."""
    spread = np.ones(len(centre))
    for block, entries in attributes.nonzero_blocks():
        sizes, middle = np.diff(entries.indptr), centre[block]
        column = np.repeat(np.arange(len(sizes)), sizes)
        zeros, distance = attributes.column_counts[block] - sizes, entries.data - middle[column]
        second, fourth = (
            np.bincount(column, distance**p, len(sizes)) + zeros * middle**p for p in (2, 4)
        )
        spread[block] = np.sqrt(np.divide(fourth, second, out=spread[block], where=fourth > 0))
    return spread

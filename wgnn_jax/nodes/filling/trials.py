"""Hiding observed cells, to measure how well each guess restores them."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import round_up
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.learning.holdout import deal
from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import key_of
from wgnn_jax.nodes.filling.blocks import ColumnBlocks
from wgnn_jax.nodes.filling.guesses import GUESSES, guesses, with_nearby

# A trial hides cells in one of this many parts of the nodes, which are then its probes.
_PARTS = 4
# Trials go on until either of these is reached, or every part has been tried.
_ENOUGH_PROBES = 1500
_ENOUGH_CELLS = 200 * _ENOUGH_PROBES
# A probe that doesn't lose all its attributes loses this share of them.
_HIDDEN_SHARE = 0.2
# Moments are kept apart for this many folds of the probes, so that weights can be cross-validated.
_FOLDS = 8


def hidden_cell_moments(
    walk: Diffusion, columns: ColumnBlocks, seed: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The products of the guesses and the truth over hidden cells, and how many cells there were.

    The first is `[2, folds, columns, guesses + 1, guesses + 1]`, with the truth last. In both, the
    first axis is for probes that kept some attributes, and then for those that lost them all.
    """
    rng, key, blank = np.random.default_rng(seed), key_of(seed), columns.blank
    nodes, width = rng.permutation(np.flatnonzero(~blank)), len(columns.wanted)
    for_probes = -(-_PARTS * _ENOUGH_PROBES // len(nodes))
    for_cells = -(-_PARTS * _ENOUGH_CELLS // (len(nodes) * width + 1))
    trials = deal(nodes, _PARTS)[: min(for_probes, for_cells, len(nodes) - 1)]
    # Probes lose every attribute if the real holes are of that kind; half do if both kinds occur.
    emptied_share = 0.5 * (blank.any() + (not columns.attributes.row_holes[~blank].any()))

    moments, counts = np.zeros((2, _FOLDS, width, GUESSES + 1, GUESSES + 1)), np.zeros(2)
    size, blocks = round_up(len(nodes) // _PARTS + 1, _FOLDS), len(columns.blocks)
    for trial, chosen in enumerate(trials):
        padded = np.pad(chosen, (0, size - len(chosen)), constant_values=len(blank))
        folds = np.stack(deal(padded, _FOLDS))
        probes = np.bincount(chosen, minlength=len(blank)) > 0
        emptied = probes & (rng.random(len(blank)) < emptied_share)
        tried = _try_each_block(walk, columns, probes, emptied, key, rng)
        for done, (block, guessed, cells, hidden) in enumerate(tried):
            progress("Trying", trial * blocks + done + 1, len(trials) * blocks)
            for kind, counted in enumerate((hidden & ~emptied[:, None], hidden & emptied[:, None])):
                if counted.any():
                    found = np.asarray(_moments(guessed, cells, counted, folds))
                    moments[kind, :, block] += found[:, : block.stop - block.start]
                    counts[kind] += counted[:, : block.stop - block.start].sum()
    return moments, counts


def _try_each_block(
    walk: Diffusion,
    columns: ColumnBlocks,
    probes: np.ndarray,
    emptied: np.ndarray,
    key: Array,
    rng: np.random.Generator,
) -> Iterator[tuple[slice, Array, np.ndarray, np.ndarray]]:
    """For each block: its slice, its guesses, its true cells, and which of them were hidden."""
    svd, factors = columns.factorise(key, probes, emptied), None
    for block in columns.blocks:
        cells, loadings = columns.cells(block, svd.vt)
        hidden, seen = np.zeros(cells.shape, bool), ~np.isnan(cells)
        group = columns.groups(block)
        drawn = rng.random((probes.sum(), group[-1] + 1)) < _HIDDEN_SHARE
        hidden[probes, : len(group)] = drawn[:, group]
        hidden &= seen & ~emptied[:, None]
        # A hidden cell must leave its node's scores, and so its neighbours' too. Only where every
        # probe has lost all its cells are the scores the same for each block.
        if factors is None or (probes & ~emptied).any():
            scores = np.asarray(svd.scores) - np.where(hidden, cells, 0) @ loadings.T
            factors = with_nearby(walk, jax.device_put(scores), svd.share, svd.s)
        hidden |= emptied[:, None] & seen
        # Nor may it inform its column's mean.
        shown = seen & ~hidden
        cells -= np.where(shown, cells, 0).sum(axis=0) / np.maximum(shown.sum(axis=0), 1)
        holed = np.where(hidden, np.nan, cells)
        guessed = guesses(walk, holed, factors, loadings, columns.regressed_groups)
        yield block, guessed, cells, hidden


@quick_jit()
def _moments(guessed: Array, truth: Array, counted: Array, folds: Array) -> Array:
    """`folds` is `[folds, nodes]`, padded with positions past the last node."""
    guessed, truth, counted = (
        x.at[:, folds].get(mode="fill", fill_value=0) for x in (guessed, truth[None], counted[None])
    )
    both = jnp.concatenate([guessed, jnp.nan_to_num(truth)]) * counted
    return jnp.einsum("afnj,bfnj->fjab", both, both, precision="highest")

"""The default imputer's guesses at each cell, and their blend."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import nnls

from wgnn_jax.graph.similarity import nearest
from wgnn_jax.tasks.denoising import Denoiser, denoise

_NEIGHBOURS = 40


class Anchors(NamedTuple):
    """The fitted rows among which any row finds its neighbours."""

    cells: Array  # standardised, with NaN in the holes
    filled: Array  # warped, after the network's fill
    rarity: Array  # [width]: -log of the chance that two rows agree in a column


class FirstFill(NamedTuple):
    guesses: Array  # [guesses, rows, width], standardised; the last is the network's own
    filled: Array  # warped


@jax.jit
def first_fill(model: Denoiser, x: Array) -> FirstFill:
    """The guesses that need no other row: the mean, the Gaussian's, and the network's two."""
    layout, holes, warped = model.layout, jnp.isnan(x), model.layout.warped(x)
    guess, categorical = denoise(model, warped, holes.astype(x.dtype)), layout.categorical[None]
    direct = jnp.where(categorical, jnp.exp(guess.standard), guess.standard)
    indirect = jnp.where(categorical, direct, layout.unwarped(guess.warped))
    mean = jnp.where(categorical, layout.unwarped(model.gaussian.mean[None]), 0 * direct)
    filled = jnp.where(holes, jnp.where(categorical, layout.warped(direct), guess.warped), warped)
    return FirstFill(jnp.stack([mean, layout.unwarped(guess.linear), indirect, direct]), filled)


@jax.jit
def neighbour_guesses(anchors: Anchors, x: Array, first: FirstFill) -> Array:
    """Three convolutions over each row's nearest anchors, which fall back on the network.

    Their weights fall fast with a neighbour's rank; or slowly; or are the odds that it is the same
    record, from the cells in which the two agree exactly.
    """
    count, seen = min(_NEIGHBOURS, len(anchors.cells)), ~jnp.isnan(x)
    found = nearest(first.filled, jnp.where(seen, 1, 0.3).astype(x.dtype), anchors.filled, count)
    cells = anchors.cells[found]
    known, rank = ~jnp.isnan(cells), jnp.arange(count, dtype=x.dtype)[None]
    evidence = jnp.where(cells == x[:, None], anchors.rarity[None, None], -6)
    odds = jnp.sum(evidence * (known & seen[:, None]), axis=2) - np.log(len(anchors.cells))
    by_rank = [jnp.broadcast_to(w, odds.shape) for w in (8 * 0.6**rank, 0.93**rank)]
    weights = jnp.stack([*by_rank, jnp.exp(jnp.minimum(odds, 5))], axis=1)
    both = jnp.concatenate([jnp.nan_to_num(cells), known.astype(x.dtype)], axis=2)
    sums, totals = jnp.split(jnp.einsum("rgk,rkw->grw", weights, both, precision="highest"), 2, 2)
    return (sums + first.guesses[-1:]) / (totals + 1)


def blend_of(errors: np.ndarray, owner: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`[guesses, width]`: for each column, the convex blend with the least error on hidden cells.

    `errors` is `[guesses, rows, width]`, zero outside those cells, of which `cells` counts each
    column's. A column with few leans on how the guesses did in the others.
    """
    count = len(errors)
    products = np.zeros((len(cells), count, count))
    np.add.at(products, owner, np.einsum("arw,brw->wab", errors, errors, dtype=float))
    # Each column in units of its own error, so that none rules the pool.
    products /= np.median(np.einsum("caa->ca", products), axis=1)[:, None, None] + 1e-12
    products *= cells[:, None, None]
    pooled, weights = products.sum(axis=0) / max(cells.sum(), 1), []
    for gram in products + 100 * pooled + np.eye(count):
        root = np.linalg.cholesky(gram + 1e-9 * np.diag(np.diag(gram)))
        solution = nnls(root.T, np.linalg.solve(root, np.ones(count)))[0]
        weights.append(solution / solution.sum())
    return np.array(weights)[owner].T

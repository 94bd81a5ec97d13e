"""Giving a histogram to each node that has none, as a barycenter of those around it."""

import dataclasses
import itertools
from functools import cache

import jax
import jraph
import numpy as np
import scipy.sparse
from jax import Array
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from wgnn_jax.arrays import as_float, check_values
from wgnn_jax.columns.frames import to_pandas
from wgnn_jax.columns.graph_rows import join_graph
from wgnn_jax.graph.construct import GraphLike, as_graph
from wgnn_jax.graph.segments import check_edges, weights_of
from wgnn_jax.graph.sources import MOST_SOURCES, harmonic_sources, nearest_sources
from wgnn_jax.learning.holdout import first_parts
from wgnn_jax.learning.settings import seed_of
from wgnn_jax.transport.barycenters import count_rows, segment_barycenters
from wgnn_jax.transport.geometry import Cost, GroundCost, read_cost

# The settings that are tried: powers of the edge weights, and multiples of the cost's default ε.
_POWERS, _EPSILONS = (1, 3, 9), (1.0, 0.3, 0.1, 0.03)
# Fills are compared with hidden rows at this multiple, since a larger ε would excuse their blur.
_SCORING_EPSILON = 0.1
# Known rows are hidden a fold at a time, until this many have been, or this many entries.
_FOLDS, _TRIAL_ROWS, _TRIAL_ENTRIES = 8, 256, 2**15
# A fill is a guess, whose error is far above this tolerance.
_TOLERANCE, _MAX_ITERATIONS = 3e-3, 300
_BATCH_MEMBERS, _BATCH_ENTRIES = 1024, 2**17


@dataclasses.dataclass(frozen=True)
class _Settings:
    power: int = 1
    harmonic: bool = True
    epsilon: float = _EPSILONS[0]
    debiased: bool = False


def fill_histograms(
    graph: GraphLike, histograms: ArrayLike, cost: Cost, *, random_state: int | None = 0
) -> np.ndarray:
    """`histograms`, with each row of NaN replaced by a barycenter of the rows near it in the graph.

    A node's sources are the nodes with a histogram that a walk along incoming edges meets first,
    however many hops away. A node that no path reaches gets the barycenter of a sample of all rows.
    How the sources are weighed, ε and debiasing are chosen by filling known rows that are hidden.

    Args:
        graph: Anything that `as_graph` takes. Its weights are used. NetworkX nodes are joined to
            the index of a DataFrame of histograms.
        histograms: `[nodes, bins]`, not negative. A row of zeros is kept, and informs no other.
        cost: `[bins, bins]`, or an ott `Geometry`.
        random_state: Seeds the choice of the hidden rows.

    Returns:
        An array with the rows in their order. Filled rows sum to 1, and the others are untouched.

    Raises:
        ValueError: If the rows disagree with the graph, one is only partly NaN, or none has mass.

    Example:
        >>> import wgnn_jax as wg
        >>> histograms = np.eye(9)[[2, 0, 6]]
        >>> histograms[1] = np.nan
        >>> filled = fill_histograms(wg.make_graph([0, 1], [1, 2]), histograms, wg.line_cost(9))
        >>> int(filled[1].argmax())
        4
    """
    graph, rows = join_graph(as_graph(graph), histograms, "histograms")
    filled, missing = _read_histograms(rows.without_ids(to_pandas(histograms)))
    ground = read_cost(cost, None, filled.shape[1])
    check_edges(graph, len(filled))
    if ground.shape[0] != ground.shape[1]:
        raise ValueError(f"cost must be square, since rows fill rows, got shape {ground.shape}.")
    if not missing.any():
        return filled
    known = filled.sum(axis=1) > 0
    if not known.any():
        raise ValueError("No node has a histogram with any mass, so there is none to fill from.")
    problem = _HistogramFill(
        _incoming(graph, len(filled)), filled, known, ground, seed_of(random_state)
    )
    settings = problem.choose()
    sources = problem.sources(known, np.flatnonzero(missing), settings)
    filled[missing] = problem.barycenters(sources, settings)
    return filled


def _read_histograms(histograms: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """A copy in floats, and which rows are missing."""
    count_rows(histograms)
    rows = np.array(histograms)
    rows = rows if rows.dtype.kind == "f" else rows.astype(float)
    missing = np.isnan(rows).all(axis=1)
    if (partly := np.flatnonzero(np.isnan(rows).any(axis=1) & ~missing)).size:
        raise ValueError(
            f"Row {partly[0]} of histograms is only partly NaN. Make all of it NaN to have it "
            "filled, or write 0 for an empty bin."
        )
    check_values("histograms", np.where(missing[:, None], 0, rows))
    return rows, missing


def _incoming(graph: jraph.GraphsTuple, count: int) -> csr_array:
    """Row i holds the weights of the edges into node i, as shares of its heaviest."""
    senders, receivers = np.asarray(graph.senders), np.asarray(graph.receivers)
    weights = weights_of(graph)
    weights = np.ones(len(senders)) if weights is None else np.asarray(weights, float)
    real = (senders != receivers) & (weights > 0)
    matrix = csr_array((weights[real], (receivers[real], senders[real])), (count, count))
    matrix.data /= matrix.max(axis=1).toarray().ravel().repeat(np.diff(matrix.indptr))
    return matrix


@dataclasses.dataclass(frozen=True)
class _HistogramFill:
    """The graph, the known histograms and the cost, on which settings are tried."""

    incoming: csr_array
    histograms: np.ndarray
    known: np.ndarray
    cost: GroundCost
    seed: int

    def choose(self) -> _Settings:
        """First the sources' weights, then debiasing and ε, each by its error on hidden rows."""
        folds = self._folds()
        if not folds:
            return _Settings()
        truth = self.histograms[np.concatenate(folds)]

        @cache
        def sources(power: int, harmonic: bool) -> csr_array:
            weighing, nodes = _Settings(power, harmonic), np.arange(len(self.known))
            parts = [self.sources(self.known & ~np.isin(nodes, x), x, weighing) for x in folds]
            return csr_array(scipy.sparse.vstack(parts))

        @cache
        def error(settings: _Settings) -> float:
            hidden = sources(settings.power, settings.harmonic)
            return self._error(self.barycenters(hidden, settings), truth)

        def helps(before: _Settings, after: _Settings) -> bool:
            return error(before) - error(after) > 0.01 * abs(error(before))

        powers = _POWERS if (self.incoming.data < 1).any() else _POWERS[:1]
        best = min(
            itertools.starmap(_Settings, itertools.product(powers, (True, False))), key=error
        )
        candidates = []
        for debiased in (False, True) if self.cost.may_be_symmetric() else (False,):
            ladder = [dataclasses.replace(best, epsilon=x, debiased=debiased) for x in _EPSILONS]
            # A smaller ε takes longer, so the search ends once it stops helping.
            while len(ladder) > 1 and helps(*ladder[:2]):
                ladder.pop(0)
            candidates.append(ladder[0])
        return min(candidates, key=error)

    def sources(self, known: np.ndarray, nodes: np.ndarray, settings: _Settings) -> csr_array:
        """For each of `nodes`, its weights over the `known` ones."""
        rng, incoming = np.random.default_rng(self.seed), self.incoming.copy()
        incoming.data = np.maximum(incoming.data**settings.power, 1e-100)
        found = nearest_sources(incoming, known, rng)
        if settings.harmonic:
            found = harmonic_sources(incoming, known, found, rng)
        found, anyone = found[nodes], np.zeros((1, len(known)))
        anyone[0, rng.permutation(np.flatnonzero(known))[:MOST_SOURCES]] = 1
        unreached = (np.diff(found.indptr) == 0)[:, None].astype(float)
        return csr_array(found + csr_array(unreached) @ csr_array(anyone))

    def barycenters(self, sources: csr_array, settings: _Settings) -> np.ndarray:
        cost = self.cost._replace(epsilon=self.cost.epsilon * settings.epsilon)
        return _solve(self.histograms, sources, cost, settings.debiased)[0]

    def _folds(self) -> list[np.ndarray]:
        """Known nodes to hide, in groups that each leave most of the others to fill from."""
        nodes = np.random.default_rng(self.seed).permutation(np.flatnonzero(self.known))
        if len(nodes) < 3:
            return []
        wanted = min(_TRIAL_ROWS, max(_FOLDS, _TRIAL_ENTRIES // self.histograms.shape[1]))
        return first_parts(nodes, _FOLDS, wanted)

    def _error(self, fills: np.ndarray, truth: np.ndarray) -> float:
        """The mean root of the cost of moving a fill and its truth to their own barycenter."""
        cost = self.cost._replace(epsilon=self.cost.epsilon * _SCORING_EPSILON)
        pairs = csr_array(scipy.sparse.hstack([scipy.sparse.eye_array(len(fills))] * 2))
        costs = _solve(np.concatenate([fills, truth]), pairs, cost, cost.may_be_symmetric())[1]
        # Only a debiased cost is zero between equals. Otherwise entropy can take it below.
        return float(np.mean(np.sqrt(np.maximum(costs, 0)) if cost.may_be_symmetric() else costs))


def _solve(
    histograms: np.ndarray, weights: csr_array, cost: GroundCost, debiased: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `weights`, the barycenter of what it weighs, and its objective.

    Rows go in batches of one shape, so that every trial shares a compiled program.
    """
    size = int(np.clip(_BATCH_ENTRIES // histograms.shape[1], MOST_SOURCES, _BATCH_MEMBERS))
    starts, first, found = weights.indptr, 0, []
    while first < weights.shape[0]:
        last = min(first + size // 2, np.searchsorted(starts, starts[first] + size, "right") - 1)
        batch = weights[first:last].tocoo()
        ids, rows, shares = (
            np.pad(x, (0, size - batch.nnz), constant_values=vacant)
            for x, vacant in ((batch.row, -1), (batch.col, 0), (batch.data, 0))
        )
        members = as_float(histograms[rows])
        out = _solve_batch(members, ids.astype(np.int32), shares, cost, debiased)
        found.append([np.asarray(x)[: last - first] for x in out])
        first = last
    barycenters, objectives = map(np.concatenate, zip(*found, strict=True))
    return barycenters, objectives


@jax.jit(static_argnames="debiased")
def _solve_batch(
    members: Array, ids: Array, weights: Array, cost: GroundCost, debiased: bool
) -> tuple[Array, Array]:
    stopping = _MAX_ITERATIONS, _TOLERANCE
    out = segment_barycenters(
        members,
        ids,
        len(ids) // 2,
        cost,
        None,
        weights,
        *stopping,
        debiased=debiased,
        full_output=True,
    )
    return out.histograms, out.objective

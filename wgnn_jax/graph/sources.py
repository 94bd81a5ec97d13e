"""The sources of a node with no value: the known nodes that a random walk from it meets first.

Each source has a weight. A missing histogram is filled with the barycenter of its node's sources.
"""

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

# A node keeps this many sources at most, and none that weighs less than this share of its heaviest.
MOST_SOURCES, _LEAST_SHARE = 32, 0.01
# Sweeps stop once they move this little weight, on average over the nodes.
_SWEEP_TOLERANCE, _MOST_SWEEPS = 1e-3, 300


def nearest_sources(incoming: csr_array, known: np.ndarray, rng: np.random.Generator) -> csr_array:
    """`[nodes, nodes]`: each node's weights over the known nodes that are the fewest hops from it.

    `incoming[i, j]` weighs the edge from j to i. Rows sum to 1, and a known node is its own source.
    A node that no path reaches has none.
    """
    count, starts = len(known), np.flatnonzero(known)
    hops = dijkstra(incoming.T, indices=starts, unweighted=True, min_only=True)
    order = np.argsort(hops, kind="stable")
    levels = np.split(order, np.flatnonzero(hops[order][1:] != hops[order][:-1]) + 1)
    levels = [level for level in levels if np.isfinite(hops[level[0]])]
    # With nodes in order of their hops, each level's edges from the last are one block.
    ordered, ends = incoming[order][:, order], np.cumsum([0, *map(len, levels)])
    priority, blocks = rng.random(count), [scipy.sparse.eye_array(count, format="csr")[starts]]
    for before, first, last in zip(ends, ends[1:], ends[2:], strict=False):
        blocks.append(_heaviest(ordered[first:last, before:first] @ blocks[-1], priority))
    blocks.append(csr_array((count - ends[-1], count)))
    return csr_array(scipy.sparse.vstack(blocks, format="csr"))[np.argsort(order)]


def harmonic_sources(
    incoming: csr_array, known: np.ndarray, nearest: csr_array, rng: np.random.Generator
) -> csr_array:
    """`[nodes, nodes]`: the probability that a random walk meets each known node first.

    It starts from `nearest`, the result of `nearest_sources`. Each sweep replaces an unknown node's
    weights by the mean of its neighbours', until they settle.
    """
    unknown, priority = np.flatnonzero(~known), rng.random(len(known))
    from_known = incoming[unknown] @ scipy.sparse.diags_array(known.astype(float))
    among, current = incoming[unknown][:, unknown], nearest[unknown]
    for _ in range(_MOST_SWEEPS):
        previous, current = current, _heaviest(from_known + among @ current, priority)
        if abs(current - previous).sum() <= _SWEEP_TOLERANCE * len(unknown):
            break
    stacked = scipy.sparse.vstack([nearest[np.flatnonzero(known)], current], format="csr")
    return csr_array(stacked)[np.argsort(np.argsort(~known, kind="stable"))]


def _heaviest(weights: csr_array, priority: np.ndarray) -> csr_array:
    """Each row's heaviest entries, normalised. Among equals, the column's `priority` decides."""
    weights = csr_array(weights)
    rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    share = weights.data / weights.max(axis=1).toarray().ravel()[rows]
    # One key sorts by row and then by share, several times faster than two would.
    order = np.argsort(rows - share * (0.5 + 1e-6 * priority[weights.indices]))
    rank = np.arange(len(rows)) - weights.indptr[rows]
    kept = order[(rank < MOST_SOURCES) & (share[order] >= _LEAST_SHARE)]
    values = share[kept] / np.bincount(rows[kept], share[kept])[rows[kept]]
    return csr_array((values, (rows[kept], weights.indices[kept])), weights.shape)

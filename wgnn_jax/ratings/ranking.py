"""Each user's best items among those that they have not rated."""

import jax
import numpy as np
from scipy.sparse import csr_array

from wgnn_jax.ratings.factorisation import Params

_SCORES_AT_ONCE = 2**22


def top_items(
    params: Params, rated: csr_array, candidates: np.ndarray, users: np.ndarray, top: int
) -> np.ndarray:
    """`[users, top]` of the sorted `candidates`, best first, and -1 once none is left.

    `rated` is users × items, with an entry for each pair that is to be left out.
    """
    rows, factors = params.users.find(users), params.items.factors[candidates]
    best = np.full((len(rows), top), -1)
    size, kept = max(1, _SCORES_AT_ONCE // len(candidates)), min(top, len(candidates))
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        scores = params.users.factors[part] @ factors.T
        known = np.flatnonzero((part >= 0) & (part < rated.shape[0]))
        row, item = rated[part[known]].nonzero()
        scores[known[row], np.searchsorted(candidates, item)] = -np.inf
        values, places = map(np.asarray, jax.lax.top_k(scores, kept))
        best[start : start + size, :kept] = np.where(values > -np.inf, candidates[places], -1)
    return best

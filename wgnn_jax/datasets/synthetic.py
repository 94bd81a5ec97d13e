"""The paper's synthetic graph, and holes made on purpose."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from wgnn_jax.arrays import check_choice
from wgnn_jax.datasets.graphs import Dataset, random_split
from wgnn_jax.graph.construct import make_graph

_COMMUNITIES = (262, 207, 319)
_ATTRIBUTES = 100


def synthetic_graph(seed: int = 0) -> Dataset:
    """The partition graph of section 4.1.1: 788 nodes in three communities, with three labels.

    Nodes are joined with probability 0.035 within a community and 0.005 across, and 85% of a
    community share a label. A node's 100 attributes are drawn from the Gumbel, logistic or Laplace
    distribution, by its label. The paper leaves the parameters open: here each node has a location
    uniform in [0, 1] and a scale uniform in [0.5, 1.5]. A tenth of the nodes train, and a tenth
    validate.
    """
    rng = np.random.default_rng(seed)
    community = np.repeat(np.arange(3), _COMMUNITIES)
    n = len(community)
    chance = np.where(community[:, None] == community[None], 0.035, 0.005)
    senders, receivers = np.nonzero(np.triu(rng.random((n, n)) < chance, 1))
    y = community.copy()
    for label, size in enumerate(_COMMUNITIES):
        odd = rng.choice(np.flatnonzero(community == label), round(0.15 * size), replace=False)
        y[odd] = (label + rng.integers(1, 3, len(odd))) % 3
    families = [draw(size=(n, _ATTRIBUTES)) for draw in (rng.gumbel, rng.logistic, rng.laplace)]
    x = rng.uniform(0, 1, (n, 1)) + rng.uniform(0.5, 1.5, (n, 1)) * np.choose(y[:, None], families)
    graph = make_graph(senders, receivers, n)
    return Dataset(graph, x.astype(np.float32), y, *random_split(n, 0.1, 0.1, rng))


def hide_attributes(x: Any, rate: float, kind: str = "partial", seed: int = 0) -> Any:
    """A copy of `x` with NaN in each cell ("partial") or each node ("entire") with chance `rate`.

    A DataFrame stays one. A sparse matrix comes back dense, as its zeros are hidden too; to keep it
    sparse, pass `observed=` to the estimator instead.
    """
    check_choice("kind", kind, ("partial", "entire"))
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must be between 0 and 1, got {rate}.")
    if not isinstance(x, pd.DataFrame):
        x = x.toarray() if scipy.sparse.issparse(x) else np.asarray(x)
    if x.ndim != 2:
        raise ValueError(f"x must have shape (nodes, attributes), got {x.shape}.")
    draws = np.random.default_rng(seed).random(x.shape if kind == "partial" else (len(x), 1))
    hidden = np.broadcast_to(draws < rate, x.shape)
    return x.mask(hidden) if isinstance(x, pd.DataFrame) else np.where(hidden, np.nan, x)

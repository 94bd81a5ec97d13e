"""The paper's synthetic graph, and holes made on purpose."""

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike

from wgnn_jax.arrays import check_choice
from wgnn_jax.columns.frames import like, to_pandas
from wgnn_jax.datasets.graphs import Dataset, random_split
from wgnn_jax.graph.construct import make_graph

# From section 4.1.1 of the WGNN paper.
_COMMUNITIES = (262, 207, 319)
_ATTRIBUTES = 100
_EDGE_CHANCE_WITHIN, _EDGE_CHANCE_ACROSS = 0.035, 0.005
_MINORITY_SHARE = 0.15  # The share of a community that has another community's label.


def synthetic_graph(seed: int = 0) -> Dataset:
    """Generate the WGNN paper's synthetic graph: 788 nodes in three communities, with three labels.

    It follows section 4.1.1 of Chen et al. (arXiv 2102.03450). Two nodes are joined with
    probability 0.035 within a community and 0.005 across, and 85% of a community share a label.
    A node's 100 attributes are drawn from the Gumbel, logistic or Laplace distribution, according
    to its label. The paper leaves their parameters open: here each node has a location uniform in
    [0, 1] and a scale uniform in [0.5, 1.5].

    Args:
        seed: Seeds the edges, labels, attributes and split.

    Returns:
        A `Dataset` with no holes. A tenth of its nodes are for training, a tenth for validation,
        and the rest for testing.

    Example:
        >>> import wgnn_jax as wg
        >>> data = wg.synthetic_graph()
        >>> data.x.shape, int(data.train_mask.sum())
        ((788, 100), 79)
    """
    rng = np.random.default_rng(seed)
    community = np.repeat(np.arange(3), _COMMUNITIES)
    n = len(community)
    chance = np.where(
        community[:, None] == community[None], _EDGE_CHANCE_WITHIN, _EDGE_CHANCE_ACROSS
    )
    senders, receivers = np.nonzero(np.triu(rng.random((n, n)) < chance, 1))
    y = community.copy()
    for label, size in enumerate(_COMMUNITIES):
        members = np.flatnonzero(community == label)
        odd = rng.choice(members, round(_MINORITY_SHARE * size), replace=False)
        y[odd] = (label + rng.integers(1, 3, len(odd))) % 3
    families = [draw(size=(n, _ATTRIBUTES)) for draw in (rng.gumbel, rng.logistic, rng.laplace)]
    x = rng.uniform(0, 1, (n, 1)) + rng.uniform(0.5, 1.5, (n, 1)) * np.choose(y[:, None], families)
    graph = make_graph(senders, receivers, n)
    return Dataset(graph, x.astype(np.float32), y, *random_split(n, 0.1, 0.1, rng))


def hide_attributes(
    x: ArrayLike | pd.DataFrame | scipy.sparse.sparray | scipy.sparse.spmatrix,
    rate: float,
    kind: str = "partial",
    seed: int = 0,
) -> np.ndarray | pd.DataFrame:
    """Put holes in `x` at random, to see how a method copes with them.

    Args:
        x: `[nodes, attributes]`: an array, a DataFrame or a SciPy sparse matrix.
        rate: The chance, from 0 to 1, that each cell or node is hidden.
        kind: `"partial"` hides single cells, and `"entire"` hides all of a node's attributes.
        seed: Seeds the choice of holes.

    Returns:
        A copy of `x` with NaN in the holes: a frame of the same kind, or otherwise a NumPy
        array. A sparse matrix comes back dense, as its zeros are hidden too. To keep it sparse,
        pass `observed=` to the estimator instead.

    Raises:
        ValueError: If `x` is not a matrix, `rate` is outside [0, 1], or `kind` is unknown.

    Example:
        >>> import numpy as np, wgnn_jax as wg
        >>> wg.hide_attributes(np.ones((3, 2)), 0.2, "entire")
        array([[ 1.,  1.],
               [ 1.,  1.],
               [nan, nan]])
    """
    check_choice("kind", kind, ("partial", "entire"))
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must be between 0 and 1, got {rate}.")
    given, x = x, to_pandas(x)
    if isinstance(x, scipy.sparse.sparray | scipy.sparse.spmatrix):
        x = x.toarray()
    elif not isinstance(x, pd.DataFrame):
        x = np.asarray(x)
    if x.ndim != 2:
        raise ValueError(f"x must have shape (nodes, attributes), got {x.shape}.")
    draws = np.random.default_rng(seed).random(x.shape if kind == "partial" else (len(x), 1))
    hidden = np.broadcast_to(draws < rate, x.shape)
    if isinstance(x, pd.DataFrame):
        return like(given, x.mask(hidden))
    return np.where(hidden, np.nan, x)

"""Multi-WGNN as published: Algorithm 3 of Chen et al. (2021).

The numbered steps are those of docs/method.md.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial

import jax
import numpy as np

from wgnn_jax.embedding.fitted_layers import fitted_layers
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import override
from wgnn_jax.ratings.factorisation import Fit, Params, Rows
from wgnn_jax.ratings.matrix import Ratings

# Between the densities of the paper's two matrices, 0.3% and 6%, on a log scale.
_SPARSE = 0.013


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    rank: int = 25  # From Section 4.3.
    layers: int  # This and `hops` follow the density; see `choose_settings`.
    hops: int
    max_steps: int = 10_000  # From the authors' code.


def choose_settings(density: float, given: Mapping[str, object]) -> Settings:
    """Section 4.3 has one depth for Flixster, which is sparse, and another for MovieLens."""
    defaults = Settings(layers=3, hops=2) if density < _SPARSE else Settings(layers=7, hops=1)
    return override(defaults, given, "paper")


def fit(
    settings: Settings,
    ratings: Ratings,
    z: np.ndarray,
    held: np.ndarray,
    seed: int,
    progress: Progress,
) -> Fit:
    """Fit the ratings, whose standardised form is `z`. The `held` ones only stop the training."""
    from wgnn_jax.ratings.towers import Rated, fit_towers  # The default preset needs no Flax.

    # 1. Factorise a random half of the ratings. The SVD reads a zero as a hole, so a scale that
    # reaches zero is moved to start at 1.
    key, values = jax.random.key(seed), ratings.values.astype(z.dtype)
    values = values if values.min() > 0 else values - values.min() + 1
    seen = ~held & (np.random.default_rng([seed, 1]).random(len(z)) < 0.5)
    u, s, vt = nonzero_svd(ratings.matrix(values * seen), settings.rank, key)

    # 2. Wasserstein layers along each side's graph. Their outputs stand beside the factors.
    inputs = tuple(
        fitted_layers(
            graph,
            factors,
            s,
            layers=settings.layers,
            hops=settings.hops,
            collect=lambda collected, output: np.hstack([collected, output]),
            collected=factors,
            report=partial(progress, "Wasserstein layers"),
        )[0]
        for graph, factors in zip(ratings.graphs, (u, vt.T), strict=True)
    )

    # 3. Train two MLPs, whose outputs multiply to the ratings.
    progress("Training", 0, 1)
    training, validation = (
        Rated._make((ratings.users[part], ratings.items[part], values[part]))
        for part in (~held, held)
    )
    limits = np.array([values.min(), values.max()])
    trained = fit_towers(inputs, s, training, validation, limits, settings.max_steps, key)
    (users, items), curve = map(np.array, trained.params), trained.curve()
    progress("Training", 1, 1)

    # Back to the scale of `z`. The users' last factor is the offset.
    users[:, -1] -= values.mean()
    users /= values.std() or 1
    curve[:, 1] = np.sqrt(curve[:, 1]) / (values.std() or 1)
    params = Params._make(
        Rows.of(factors, np.ones(len(counts)), 1 / (1 + counts), counts > 0)
        for factors, counts in zip((users, items), ratings.counts, strict=True)
    )
    return Fit(params, params, curve)

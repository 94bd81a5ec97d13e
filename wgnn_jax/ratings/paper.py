"""Multi-WGNN as published: Algorithm 3 of Chen et al. (2021).

The numbered steps are those of docs/method.md.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial

import jax
import numpy as np
from scipy.sparse import csr_array

from wgnn_jax.arrays import AnyArray
from wgnn_jax.embedding.fitted_layers import fitted_layers
from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.graph.construct import make_graph
from wgnn_jax.learning.holdout import hold_out
from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import override
from wgnn_jax.ratings.evaluation import Held, held_count
from wgnn_jax.ratings.factorisation import Factorisation, Rows
from wgnn_jax.ratings.layout import Layout, Problem
from wgnn_jax.ratings.lists import LAST
from wgnn_jax.ratings.model import Fitted, Params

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
    # It always ranks by rating, so asking for that changes nothing.
    given = {name: value for name, value in given.items() if (name, value) != ("rank_by", "rating")}
    return override(defaults, given, "paper")


def fit(settings: Settings, problem: Problem, seed: int, progress: Progress) -> Fitted:
    """Fit the ratings. Those that are held out only stop the training."""
    from wgnn_jax.ratings.towers import Rated, fit_towers  # The default preset needs no Flax.

    if problem.feedback != "ratings" or any(x is not None for x in problem.attributes):
        raise ValueError(
            'The "paper" preset takes only ratings and graphs. For clicks, counts or attributes, '
            'choose "auto".'
        )
    (scale, z), pairs = problem.standardised(), (problem.users, problem.items)
    held = hold_out(len(z), np.arange(len(z)), held_count(len(z)), np.random.default_rng(seed))
    graphs = (
        g or make_graph([], [], n) for g, n in zip(problem.graphs, problem.shape, strict=True)
    )

    # 1. Factorise a random half of the ratings. The SVD reads a zero as a hole, so a scale that
    # reaches zero is moved to start at 1.
    key, values = jax.random.key(seed), problem.values.astype(z.dtype)
    values = values if values.min() > 0 else values - values.min() + 1
    seen = ~held & (np.random.default_rng([seed, 1]).random(len(z)) < 0.5)
    u, s, vt = nonzero_svd(csr_array((values * seen, pairs), problem.shape), settings.rank, key)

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
        for graph, factors in zip(graphs, (u, vt.T), strict=True)
    )

    # 3. Train two MLPs, whose outputs multiply to the ratings.
    progress("Training", 0, 1)
    training, validation = (
        Rated._make((pairs[0][part], pairs[1][part], values[part])) for part in (~held, held)
    )
    limits = np.array([values.min(), values.max()])
    trained = fit_towers(inputs, s, training, validation, limits, settings.max_steps, key)
    (users, items), curve = map(np.array, trained.params), trained.curve()
    progress("Training", 1, 1)

    # Back to the scale of `z`. The users' last factor is the offset.
    users[:, -1] -= values.mean()
    users /= values.std() or 1
    curve[:, 1] = np.sqrt(curve[:, 1]) / (values.std() or 1)
    judged = Held.at(np.flatnonzero(held), held[held], *pairs, z)
    layout = Layout.of(problem, z, judged)
    fitted = Factorisation(*map(_as_rows, (users, items), layout.counts))
    params = Params(scale, fitted, layout.lists[0], layout.candidates, None)
    return Fitted(params, judged, fitted, curve, None)


def _as_rows(factors: np.ndarray, counts: AnyArray) -> Rows:
    """With the padding of the `counts`. The fewer its ratings, the less certain a row is."""
    counts = counts[LAST]
    padded = np.pad(factors, ((0, len(counts) - len(factors)), (0, 0)))
    rows = Rows(padded, np.ones_like(counts), 1 / (1 + counts))
    return rows.with_typical(counts > 0, len(factors))

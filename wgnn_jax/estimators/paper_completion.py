"""Algorithm 3, Multi-WGNN."""

import dataclasses

import jax
import numpy as np

from wgnn_jax.embedding.svd import nonzero_svd
from wgnn_jax.estimators.attributes import Missingness
from wgnn_jax.estimators.paper_embedder import paper_layers
from wgnn_jax.estimators.presets import embedding_settings
from wgnn_jax.estimators.progress import Progress
from wgnn_jax.estimators.ratings import Ratings
from wgnn_jax.tasks.factorisation import Factorisation, Rows
from wgnn_jax.tasks.settings import CompletionSettings


def complete_paper(
    ratings: Ratings,
    z: np.ndarray,
    held: np.ndarray,
    settings: CompletionSettings,
    seed: int,
    progress: Progress,
) -> tuple[Factorisation, Factorisation, np.ndarray]:
    """As `complete_auto`, but the held-out ratings only stop the training: both fits are one."""
    from wgnn_jax.tasks.completion import Rated, fit_towers

    key, values = jax.random.key(seed), ratings.values.astype(z.dtype)
    # A zero is a hole to the SVD, so a scale that reaches zero is moved to start at 1.
    values = values if values.min() > 0 else values - values.min() + 1
    seen = ~held & (np.random.default_rng([seed, 1]).random(len(z)) < 0.5)
    u, s, vt = nonzero_svd(ratings.matrix(values * seen), settings.rank, key)
    depth = {
        name: value for name, value in dataclasses.asdict(settings).items() if name != "max_steps"
    }
    layers = embedding_settings("paper", Missingness("partial", 1.0), **depth)
    inputs = tuple(
        np.hstack([factors, *paper_layers(graph, factors, s, layers, [], progress)])
        for graph, factors in zip(ratings.graphs, (u, vt.T), strict=True)
    )
    progress("Training", 0, 1)
    splits = (
        Rated(ratings.users[part], ratings.items[part], values[part]) for part in (~held, held)
    )
    limits = np.array([values.min(), values.max()])
    trained = fit_towers(inputs, s, *splits, limits, settings.max_steps, key)
    (users, items), curve = map(np.array, trained.params), trained.curve()
    progress("Training", 1, 1)
    users[:, -1] -= values.mean()
    users /= values.std() or 1
    fitted = Factorisation._make(
        Rows.of(factors, np.ones(len(counts)), 1 / (1 + counts), counts > 0)
        for factors, counts in zip((users, items), ratings.counts, strict=True)
    )
    curve[:, 1] = np.sqrt(curve[:, 1]) / (values.std() or 1)
    return fitted, fitted, curve

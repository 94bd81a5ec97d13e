"""Other imputers, from libraries. Each takes a table with holes and a seed, and fills it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from benchmarks.tables.miss_forest import miss_forest
from wgnn_jax.columns.encoder import ColumnEncoder


def on_one_hot(
    fill: Callable[[np.ndarray, int], np.ndarray], table: pd.DataFrame, seed: int
) -> pd.DataFrame:
    encoder = ColumnEncoder.fit(table, find_ids=False)
    x = encoder.one_hot(encoder.read(table))
    mean, deviation = np.nanmean(x, axis=0), np.nanstd(x, axis=0) + 1e-12
    return encoder.write(
        table, encoder.collapse(fill((x - mean) / deviation, seed) * deviation + mean)
    )


def _low_rank(x: np.ndarray, seed: int) -> np.ndarray:
    """Soft-impute (Mazumder et al. 2010), with its shrinkage chosen on a tenth of the cells."""

    def complete(x: np.ndarray, share: float) -> np.ndarray:
        filled = np.nan_to_num(x)
        for _ in range(40):
            power, v = np.linalg.eigh(filled.T @ filled)
            kept = np.maximum(1 - share * np.sqrt(len(x) / np.maximum(power, 1e-12)), 0)
            filled = np.where(np.isnan(x), filled @ (v * kept) @ v.T, x)
        return filled

    held = (np.random.default_rng(seed).random(x.shape) < 0.1) & ~np.isnan(x)
    errors = {
        share: np.mean((complete(np.where(held, np.nan, x), share) - x)[held] ** 2)
        for share in (0.05, 0.15, 0.4, 0.8, 1.5)
    }
    return complete(x, min(errors, key=errors.__getitem__))


def mice_forest(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """With mean matching off, which gives its lowest error."""
    import miceforest

    kernel: Any = miceforest.ImputationKernel(table, mean_match_candidates=0, random_state=seed)
    kernel.mice(5)
    return kernel.complete_data()


PEERS: dict[str, Callable[[pd.DataFrame, int], pd.DataFrame]] = {
    "mean": partial(on_one_hot, lambda x, _: SimpleImputer().fit_transform(x)),
    "KNN": partial(on_one_hot, lambda x, _: KNNImputer(n_neighbors=10).fit_transform(x)),
    "MICE": partial(on_one_hot, lambda x, _: IterativeImputer().fit_transform(x)),
    "factorisation": partial(on_one_hot, _low_rank),
    "MissForest": miss_forest,
    "miceforest": mice_forest,
}

"""What an analyst with many labels already has. Each gives every node a score or a number."""

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks.nodes.targets import Problem

_FOLDS = 10
_TREES = {"learning_rate": 0.03, "num_leaves": 31, "feature_fraction": 0.5, "verbose": -1}
_TREES |= {"bagging_fraction": 0.8, "bagging_freq": 1}


def boosted_trees(problem: Problem, seed: int) -> np.ndarray:
    """LightGBM on the attributes, their means over one and two hops, the degree, and such means of
    the targets out of fold. Five-fold cross-validation chooses the number of trees.
    """
    import lightgbm

    adjacency, x, y, known = problem
    degree = adjacency.sum(axis=1)[:, None]

    def means(values: np.ndarray) -> np.ndarray:
        first = adjacency @ np.hstack([np.nan_to_num(values), ~np.isnan(values)])
        second = adjacency @ (first / np.maximum(degree, 1))
        with np.errstate(invalid="ignore"):
            return np.hstack([np.divide(*np.hsplit(sums, 2)) for sums in (first, second)])

    fold = np.where(known, np.random.default_rng([seed, 1]).integers(_FOLDS, size=len(y)), _FOLDS)
    shown = known[:, None] & (fold[:, None] != np.arange(_FOLDS + 1))
    by_fold = means(np.where(shown, y[:, None], np.nan)).reshape(len(y), 2, -1)
    inputs = np.hstack([x, means(x), degree, by_fold[np.arange(len(y)), :, fold]])

    settings = _TREES | {"objective": "l2" if problem.numerical else "binary", "seed": seed}
    data, stop = (
        lightgbm.Dataset(inputs[known], y[known]),
        lightgbm.early_stopping(50, verbose=False),
    )
    curves = lightgbm.cv(settings, data, 2000, stratified=False, seed=seed, callbacks=[stop])
    return lightgbm.train(settings, data, len(next(iter(curves.values())))).predict(inputs)


def on_adjacency(problem: Problem, seed: int) -> np.ndarray:
    """A linear model on the adjacency's rows. Cross-validation chooses its penalty."""
    adjacency, _, y, known = problem
    if problem.numerical:
        model, grid, measure = Ridge(), {"alpha": [0.3, 1, 3, 10, 100]}, "r2"
    else:
        model, grid = LogisticRegression(max_iter=300), {"C": [0.001, 0.01, 0.1, 1]}
        measure = "roc_auc"
    folds = KFold(3, shuffle=True, random_state=seed)
    search = GridSearchCV(model, grid, scoring=measure, cv=folds).fit(adjacency[known], y[known])
    return (search.predict if problem.numerical else search.decision_function)(adjacency)

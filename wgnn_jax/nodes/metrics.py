"""Scores of predictions, with a weight for each."""

import numpy as np

_Z = 1.96  # The normal quantile of a 95% interval.


def accuracy(
    classes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> tuple[float, tuple[float, float]]:
    """The share that is right, and Wilson's 95% interval for it."""
    size = weights.sum() ** 2 / np.sum(weights**2)
    p = float(np.average(classes == probabilities.argmax(axis=1), weights=weights))
    middle = p + _Z**2 / (2 * size)
    half = _Z * np.sqrt(max(p * (1 - p), 0) / size + (_Z / size) ** 2 / 4)
    low, high = (np.array([middle - half, middle + half]) / (1 + _Z**2 / size)).tolist()
    return p, (max(min(low, p), 0.0), min(max(high, p), 1.0))


def recalls(classes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each class, the share of its members that are found; NaN if it has none."""
    right, count = classes == probabilities.argmax(axis=1), probabilities.shape[1]
    found, members = (np.bincount(classes, w, count) for w in (weights * right, weights))
    return found / np.where(members > 0, members, np.nan)


def ranking(
    classes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """ROC AUC and average precision: of the rarer of two classes, or the mean over more."""
    present = np.unique(classes)
    if len(present) < 2:
        return np.nan, np.nan
    if probabilities.shape[1] == 2:
        present = np.array([np.bincount(classes, weights).argmin()])
    by_class = [_ranked(classes == c, probabilities[:, c], weights) for c in present]
    auc, precision = np.mean(by_class, axis=0).tolist()
    return auc, precision


def errors(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """R² and RMSE, and the RMSE of always guessing the mean."""
    mean = np.average(truth, weights=weights)
    ours, theirs = (np.average((truth - x) ** 2, weights=weights) for x in (predicted, mean))
    r2 = 1 - ours / theirs if theirs > 0 else np.nan
    return {"r2": float(r2), "rmse": float(np.sqrt(ours)), "baseline_rmse": float(np.sqrt(theirs))}


def headline(truth: np.ndarray, predictions: np.ndarray) -> tuple[str, float]:
    """The name and value of one score: R², ROC AUC for two classes, or accuracy for more."""
    weights = np.ones(len(truth))
    if predictions.ndim == 1:
        return "R²", errors(truth, predictions, weights)["r2"]
    if predictions.shape[1] == 2:
        return "ROC AUC", ranking(truth, predictions, weights)[0]
    return "accuracy", accuracy(truth, predictions, weights)[0]


def _ranked(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Equal scores are one step of each curve."""
    step = np.unique(-scores, return_inverse=True)[1]
    hits, misses = (np.bincount(step, weights * side) for side in (positive, ~positive))
    found = np.cumsum(hits)
    auc = misses @ (found - hits / 2) / (found[-1] * misses.sum())
    return auc, hits @ (found / np.cumsum(hits + misses)) / found[-1]

"""The sections of a report. Each shows a bounded part of the data, and says so if it is a part."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_BLUE, _ORANGE = "#2f6db5", "#e08a1e"
_MOST_BARS, _MOST_PANELS, _MOST_POINTS, _MOST_ROWS = 20, 12, 5000, 200


class Section(NamedTuple):
    title: str
    text: str
    png: str = ""  # in base 64
    rows: Sequence[Sequence[Any]] = ()  # a table, header first


def holes(x: Any) -> Section:
    missing = pd.DataFrame(x).isna()
    worst = missing.mean().sort_values(ascending=False, kind="stable")[:_MOST_BARS][::-1]
    figure, (columns, rows) = _panels(1, 2, max(2.6, 0.2 * len(worst)))
    columns.barh(range(len(worst)), 100 * worst, color=_BLUE, tick_label=_labels(worst.index))
    columns.set(xlabel="% of the column missing")
    rows.hist(100 * missing.mean(axis=1), np.linspace(0, 100, 21), color=_BLUE)
    rows.set(xlabel="% of the row missing", ylabel="rows")
    text = (
        f"{missing.to_numpy().mean():.1%} of cells are holes, and {missing.all(axis=1).sum():,} of "
        f"{len(missing):,} rows have nothing else.{_part(len(worst), missing.shape[1], 'columns')}"
    )
    return Section("Where the holes are", text, _png(figure))


def curve(points: np.ndarray, measure: str) -> Section | None:
    if len(points) == 0:
        return None
    figure, (axis,) = _panels(1, 1, 2.6)
    axis.plot(*points.T, color=_BLUE, marker="." if len(points) < 30 else "")
    axis.set(xlabel="step", ylabel=measure)
    return Section("Training", f"The {measure} as the fit went on; lower is better.", _png(figure))


def embedding(coordinates: np.ndarray, labels: np.ndarray | None = None) -> Section:
    rows = np.random.default_rng(0).permutation(len(coordinates))[:_MOST_POINTS]
    centred = np.pad(coordinates[rows] - coordinates[rows].mean(axis=0), ((0, 0), (0, 1)))
    points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    figure, (axis,) = _panels(1, 1, 5)
    groups = pd.Series("" if labels is None else labels[rows], range(len(rows)))
    names = groups.value_counts().index[:10]
    axis.scatter(*points[~groups.isin(names)].T, s=8, color="#ccc", linewidths=0)
    marks = [axis.scatter(*points[groups == name].T, s=8, linewidths=0) for name in names]
    if labels is not None:
        figure.legend(
            marks, _labels(names), loc="outside right upper", markerscale=2, frameon=False
        )
    axis.set(xticks=[], yticks=[])
    coloured = "" if labels is None else ", coloured by predicted label"
    text = f"Its two principal axes{coloured}.{_part(len(rows), len(coordinates), 'nodes')}"
    return Section("The embedding", text, _png(figure))


def confusion(trial: Any, classes: np.ndarray) -> Section:
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (trial.classes, trial.predicted), 1)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_BARS])
    rows = [
        ["true \\ predicted", *classes[shown]],
        *([classes[i], *counts[i, shown]] for i in shown),
    ]
    text = "Training labels, each predicted by a fit that did not see it."
    return Section("Confusion matrix", text + _part(len(shown), len(classes), "classes"), rows=rows)


def rating_counts(users: np.ndarray, items: np.ndarray) -> Section:
    figure, axes = _panels(1, 2, 2.6)
    for axis, positions, side in zip(axes, (users, items), ("user", "item"), strict=True):
        counts = np.bincount(positions)
        axis.hist(counts, np.unique(np.geomspace(1, counts.max() + 1, 25).round()), color=_BLUE)
        axis.set(xscale="log", xlabel=f"ratings of the {side}", ylabel=f"{side}s")
    share = len(users) / (len(np.unique(users)) * len(np.unique(items)))
    return Section("Where the holes are", f"{share:.2%} of pairs have a rating.", _png(figure))


def rating_fit(truth: np.ndarray, predicted: np.ndarray) -> Section:
    figure, (spread, fit) = _panels(1, 2, 3)
    _overlay(spread, truth, predicted, "predicted")
    spread.set(xlabel="rating")
    groups = np.array_split(np.argsort(predicted), min(10, len(truth)))
    means = np.array([(predicted[group].mean(), truth[group].mean()) for group in groups])
    fit.plot(means[:, 0], means[:, 0], color="#bbb")
    fit.plot(*means.T, "o", color=_BLUE)
    fit.set(xlabel="predicted", ylabel="mean true rating")
    text = "Predictions vary less than ratings do, but on average should lie on the grey line."
    return Section("Held-out ratings", text, _png(figure))


def column_errors(summary: pd.DataFrame) -> Section:
    rows: list[Any] = [["column", "kind", "holes", "held-out error", "of the mean or mode"]]
    for name, kind, note, count, *errors in summary[:_MOST_ROWS].itertuples():
        shown = ["" if np.isnan(error) else f"{error:.4g}" for error in errors]
        rows.append([name, f"{kind}: {note}" if note else kind, f"{count:,}", *shown])
    text = (
        "On cells hidden for the purpose: the RMSE of numbers, and the share of categories wrong."
    )
    return Section("Each column", text + _part(len(rows) - 1, len(summary), "columns"), rows=rows)


def distributions(holed: pd.DataFrame, filled: pd.DataFrame) -> Section | None:
    changed = holed.isna() & filled.notna()
    counts = changed.sum().sort_values(ascending=False, kind="stable")
    names = counts.index[counts > 0][:_MOST_PANELS]
    if names.empty:
        return None
    figure, axes = _panels(-(-len(names) // 3), 3, 2.1 * -(-len(names) // 3))
    for axis, name in zip(axes, names, strict=False):
        seen, new = holed[name].dropna(), filled[name][changed[name]]
        if seen.dtype.kind in "iufM":
            _overlay(axis, seen.to_numpy(), new.to_numpy(), "filled")
        else:
            shares = seen.value_counts(normalize=True)[:8]
            places, fills = np.arange(len(shares)), new.value_counts(normalize=True)
            axis.bar(places - 0.2, shares, 0.4, color=_BLUE)
            axis.bar(places + 0.2, fills.reindex(shares.index).fillna(0), 0.4, color=_ORANGE)
            axis.set_xticks(places, _labels(shares.index), rotation=30, ha="right")
        axis.set(title=_labels([name])[0], yticks=[])
    for axis in axes[len(names) :]:
        axis.remove()
    text = "Observed values are blue and fills orange. Best guesses vary less than real values do."
    text += _part(len(names), int((counts > 0).sum()), "columns")
    return Section("Observed and filled values", text, _png(figure))


def _overlay(axis: Any, seen: np.ndarray, new: np.ndarray, name: str) -> None:
    weights = [np.full(len(x), 1 / len(x)) for x in (seen, new)]
    axis.hist([seen, new], 15, weights=weights, color=[_BLUE, _ORANGE], label=["observed", name])
    if seen.dtype.kind == "M":
        axis.tick_params("x", rotation=30)
    if name == "predicted":
        axis.legend(frameon=False)


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, Any]:
    figure = Figure((9, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _labels(names: Any) -> list[str]:
    """Short, and with no dollar signs for Matplotlib to read as mathematics."""
    return [" " + " ".join(str(name).split())[:24].replace("$", r"\$") for name in names]


def _part(shown: int, total: int, what: str) -> str:
    return f" {shown:,} of {total:,} {what} are shown." if shown < total else ""


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A script that the font lacks.
        figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()

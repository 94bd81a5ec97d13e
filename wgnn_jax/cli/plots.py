"""The sections of a report. On large data each shows only a part, and says so."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from wgnn_jax.nodes.fitted_graph import Importances

_BLUE, _ORANGE, _GREEN = "#2f6db5", "#e08a1e", "#3a9b6a"
_GROUP_COLOURS = (_BLUE, _ORANGE, _GREEN)  # observed values, best guesses and draws

# These limits keep the page readable and small, whatever the size of the data.
_MOST_BARS = 20
_MOST_CATEGORIES = 8  # in one column's panel
_MOST_CHARACTERS = 24  # in a label
_MOST_PANELS = 12
_MOST_POINTS = 5000
_MOST_ROWS = 200
_MOST_COLOURS = 10  # Matplotlib's default colours repeat after this many.


class Section(NamedTuple):
    """A heading and a paragraph, with a picture or a table."""

    title: str
    text: str
    png: str = ""  # in base 64
    rows: Sequence[Sequence[object]] = ()  # a table, header first


class HeldOutLabels(Protocol):
    """The true and the predicted class of each held-out node, as positions among the classes."""

    @property
    def classes(self) -> np.ndarray: ...
    @property
    def predicted(self) -> np.ndarray: ...


def holes(x: np.ndarray | pd.DataFrame) -> Section:
    """The share of holes in the worst columns, and its distribution over the rows."""
    missing = pd.DataFrame(x).isna()
    worst = missing.mean().sort_values(ascending=False, kind="stable")[:_MOST_BARS][::-1]
    figure, (columns, rows) = _panels(1, 2, max(2.6, 0.2 * len(worst)))
    columns.barh(range(len(worst)), 100 * worst, color=_BLUE, tick_label=_labels(worst.index))
    columns.set(xlabel="% of the column missing")
    rows.hist(100 * missing.mean(axis=1), range(0, 101, 5), color=_BLUE)
    rows.set(xlabel="% of the row missing", ylabel="rows")
    text = (
        f"{missing.to_numpy().mean():.1%} of cells are holes, and {missing.all(axis=1).sum():,} of "
        f"{len(missing):,} rows have nothing else.{_part(len(worst), missing.shape[1], 'columns')}"
    )
    return Section("Where the holes are", text, _png(figure))


def curve(points: np.ndarray, measure: str) -> Section | None:
    """The training curve, from `[points, 2]`: a step, and the value of `measure` there."""
    if len(points) == 0:
        return None
    figure, (axis,) = _panels(1, 1, 2.6)
    axis.plot(*points.T, color=_BLUE, marker="." if len(points) < 30 else "")
    axis.set(xlabel="step", ylabel=measure)
    return Section("Training", f"The {measure} as the fit went on; lower is better.", _png(figure))


def embedding(coordinates: np.ndarray, labels: np.ndarray | None = None) -> Section:
    """The nodes on the first two principal axes of `coordinates`, coloured by their labels."""
    rows = np.random.default_rng(0).permutation(len(coordinates))[:_MOST_POINTS]
    centred = np.pad(coordinates[rows] - coordinates[rows].mean(axis=0), ((0, 0), (0, 1)))
    points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    figure, (axis,) = _panels(1, 1, 5)
    groups = pd.Series("" if labels is None else labels[rows], range(len(rows)))
    names = groups.value_counts().index[:_MOST_COLOURS]
    (x, y), rest = points.T, ~groups.isin(names)
    axis.scatter(x[rest], y[rest], s=8, color="#ccc", linewidths=0)
    marks = [axis.scatter(x[groups == n], y[groups == n], s=8, linewidths=0) for n in names]
    if labels is not None:
        figure.legend(
            marks, _labels(names), loc="outside right upper", markerscale=2, frameon=False
        )
    axis.set(xticks=[], yticks=[])
    coloured = "" if labels is None else ", coloured by predicted label"
    text = f"Its two principal axes{coloured}.{_part(len(rows), len(coordinates), 'nodes')}"
    return Section("The embedding", text, _png(figure))


def confusion(trial: HeldOutLabels, classes: np.ndarray) -> Section:
    """The confusion matrix of the held-out labels, for the commonest classes."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (trial.classes, trial.predicted), 1)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_BARS])
    rows = [
        ["true \\ predicted", *classes[shown]],
        *([classes[i], *counts[i, shown]] for i in shown),
    ]
    text = "Training labels, each predicted by a fit that did not see it."
    return Section("Confusion matrix", text + _part(len(shown), len(classes), "classes"), rows=rows)


def number_fit(truth: np.ndarray, predicted: np.ndarray) -> Section | None:
    """Known numbers against their out-of-fold predictions."""
    if len(truth) == 0:
        return None
    rows = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    figure, (axis,) = _panels(1, 1, 4)
    axis.axline((truth.mean(), truth.mean()), slope=1, color="#bbb")
    axis.scatter(predicted[rows], truth[rows], s=8, color=_BLUE, linewidths=0)
    axis.set(xlabel="predicted", ylabel="true")
    text = "Each is predicted by a fit that did not see it." + _part(len(rows), len(truth), "nodes")
    return Section("Held-out numbers", text, _png(figure))


def doubtful(held_out: pd.DataFrame) -> Section | None:
    """The first rows of the table that `--held-out` writes."""
    if held_out.empty:
        return None
    rows = [list(held_out.columns), *held_out[:_MOST_PANELS].map(_short).to_numpy().tolist()]
    text = "The labels that fits without them least expected. They are the first to check."
    return Section("Doubtful labels", text, rows=rows)


def importances(found: "Importances") -> Section:
    """How far the held-out score falls without each part of the input."""
    names = ["neighbours' labels", "neighbours' attributes", *found.columns]
    losses = [found.neighbor_labels, found.neighbor_attributes, *found.columns.values()]
    figure, (axis,) = _panels(1, 1, max(1.6, 0.25 * len(names)))
    colours = [_ORANGE] * 2 + [_BLUE] * len(found.columns)
    axis.barh(
        -np.arange(len(names)), 100 * np.array(losses), color=colours, tick_label=_labels(names)
    )
    axis.set(xlabel=f"points of {found.measure} lost")
    text = (
        f"How far the held-out {found.measure} falls when labels are hidden, or attributes are "
        "shuffled among the nodes. Parts that can stand in for each other each lose little."
    )
    return Section("What the score owes to each part", text, _png(figure))


def influences(
    pairs: pd.DataFrame, ids: pd.Index, predicted: np.ndarray, labels: np.ndarray
) -> Section | None:
    """The table that an estimator's `influences` gives, with the nodes' ids and labels."""
    rows: list[list[object]] = [["node", "predicted", "neighbour", "its label", "effect"]]
    for node, other, effect in pairs.itertuples(index=False):
        rows.append([*map(_short, (ids[node], predicted[node], ids[other], labels[other], effect))])
    text = (
        "For a few nodes, the nearby labels that matter most. The effect is what a label adds to "
        "the predicted number, or to the probability of the predicted class."
    )
    return Section("The neighbours behind a prediction", text, rows=rows) if len(pairs) else None


def rating_counts(users: np.ndarray, items: np.ndarray) -> Section:
    """Histograms of how many ratings each user and each item has."""
    figure, axes = _panels(1, 2, 2.6)
    for axis, positions, side in zip(axes, (users, items), ("user", "item"), strict=True):
        counts = np.bincount(positions)
        edges = np.unique(np.geomspace(1, counts.max() + 1, 25).round())
        axis.hist(counts, edges.tolist(), color=_BLUE)
        axis.set(xscale="log", xlabel=f"ratings of the {side}", ylabel=f"{side}s")
    share = len(users) / (len(np.unique(users)) * len(np.unique(items)))
    return Section("Where the holes are", f"{share:.2%} of pairs have a rating.", _png(figure))


def rating_fit(truth: np.ndarray, predicted: np.ndarray) -> Section:
    """The distributions of held-out and predicted ratings, and a calibration plot by decile."""
    figure, (spread, fit) = _panels(1, 2, 3)
    _overlay(spread, truth, predicted)
    spread.legend(spread.containers, ["observed", "predicted"], frameon=False)
    spread.set(xlabel="rating")
    groups = np.array_split(np.argsort(predicted), min(10, len(truth)))
    means = np.array([(predicted[group].mean(), truth[group].mean()) for group in groups])
    fit.plot(means[:, 0], means[:, 0], color="#bbb")
    fit.plot(*means.T, "o", color=_BLUE)
    fit.set(xlabel="predicted", ylabel="mean true rating")
    text = "Predictions vary less than ratings do, but on average should lie on the grey line."
    return Section("Held-out ratings", text, _png(figure))


def column_errors(summary: pd.DataFrame) -> Section:
    """An imputer's `summary_` as a table."""
    rows: list[list[object]] = [
        ["column", "kind", "holes", "held-out error", "of the mean or mode"]
    ]
    for name, kind, note, count, *errors in summary[:_MOST_ROWS].itertuples():
        shown = ["" if np.isnan(error) else f"{error:.4g}" for error in errors]
        rows.append([name, f"{kind}: {note}" if note else kind, f"{count:,}", *shown])
    text = (
        "On cells hidden for the purpose: the RMSE of numbers, and the share of categories wrong."
    )
    return Section("Each column", text + _part(len(rows) - 1, len(summary), "columns"), rows=rows)


def missing_together(x: pd.DataFrame) -> Section | None:
    """The correlations between the holes of the columns that have the most."""
    missing = x.isna().loc[:, lambda marks: marks.any() & ~marks.all()]
    worst = missing.loc[:, missing.sum().rank(method="first", ascending=False) <= _MOST_BARS]
    if worst.shape[1] < 2:
        return None
    figure, (axis,) = _panels(1, 1, max(3, 0.3 * worst.shape[1]))
    image = axis.imshow(np.corrcoef(worst, rowvar=False), cmap="RdBu", vmin=-1, vmax=1)
    figure.colorbar(image, ax=axis, label="correlation of the holes")
    axis.set_xticks(range(worst.shape[1]), _labels(worst), rotation=45, ha="right")
    axis.set_yticks(range(worst.shape[1]), _labels(worst))
    text = (
        "Blue columns tend to be missing in the same rows, as a skipped block of questions is. The "
        "held-out errors are measured with such columns hidden together."
    )
    text += _part(worst.shape[1], missing.shape[1], "columns with holes")
    return Section("Which columns go missing together", text, _png(figure))


def distributions(
    holed: pd.DataFrame, filled: pd.DataFrame, draws: Sequence[pd.DataFrame]
) -> Section | None:
    """Observed values beside best guesses and any draws, for the columns with the most fills."""
    changed = holed.isna() & filled.notna()
    counts = changed.sum().sort_values(ascending=False, kind="stable")
    names = counts.index[counts > 0][:_MOST_PANELS]
    if names.empty:
        return None
    figure, axes = _panels(-(-len(names) // 3), 3, 2.1 * -(-len(names) // 3))
    for axis, name in zip(axes, names, strict=False):
        seen, groups = holed[name].dropna(), [filled[name][changed[name]]]
        groups += [pd.concat(draw[name][changed[name]] for draw in draws)] if draws else []
        if seen.dtype.kind in "iufM":
            _overlay(axis, seen.to_numpy(), *(group.to_numpy() for group in groups))
        else:
            commonest, width = seen.value_counts().index[:_MOST_CATEGORIES], 0.8 / (1 + len(groups))
            places = np.arange(len(commonest))
            for index, (group, colour) in enumerate(
                zip([seen, *groups], _GROUP_COLOURS, strict=False)
            ):
                shares = group.value_counts(normalize=True).reindex(commonest).fillna(0)
                axis.bar(places + width * (index - len(groups) / 2), shares, width, color=colour)
            axis.set_xticks(places, _labels(commonest), rotation=30, ha="right")
        axis.set(title=_labels([name])[0], yticks=[])
    for axis in axes[len(names) :]:
        axis.remove()
    text = "Observed values are blue and best guesses orange; those vary less than real values do."
    text += " Draws are green, and vary as much." if draws else ""
    text += _part(len(names), int((counts > 0).sum()), "columns")
    return Section("Observed and filled values", text, _png(figure))


def _overlay(axis: Axes, *groups: np.ndarray) -> None:
    """Histograms of the observed values and of new ones, each scaled to sum to 1."""
    weights = [np.full(len(x), 1 / len(x)) for x in groups]
    axis.hist(groups, 15, weights=weights, color=_GROUP_COLOURS[: len(groups)])
    if groups[0].dtype.kind == "M":
        axis.tick_params("x", rotation=30)


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((9, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, list(axes)


def _labels(names: Iterable[object]) -> list[str]:
    """Short, and with no dollar signs for Matplotlib to read as mathematics."""
    texts = (" ".join(str(name).split())[:_MOST_CHARACTERS] for name in names)
    return [" " + text.replace("$", r"\$") for text in texts]


def _short(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else value


def _part(shown: int, total: int, what: str) -> str:
    """A sentence that says how much is shown, or nothing if all of it is."""
    return f" {shown:,} of {total:,} {what} are shown." if shown < total else ""


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The font may lack a label's characters.
        figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()

"""The commands on graphs: demo, classify, regress and embed."""

import dataclasses
from collections.abc import Hashable
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import jraph
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli import node_findings
from wgnn_jax.cli.flags import CELLS, EDGES, Flags, pick, refuse
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.run import Run
from wgnn_jax.io.categories import labels
from wgnn_jax.io.edge_lists import EdgeFlags
from wgnn_jax.io.graph_files import link_nodes, on_nodes
from wgnn_jax.io.models import CommandNotes
from wgnn_jax.io.tables import Table
from wgnn_jax.io.values import (
    attributes,
    attributes_as_fitted,
    numbers,
    refuse_stand_in,
    token_lists,
)
from wgnn_jax.nodes.labels import are_measurements

_SETTINGS = "preset rank layers hops fill"
_REMEMBERED = f"id source target weight combine directed {CELLS}"
# An explanation embeds the graph again for each column. A report has one unasked up to this size.
_EXPLAINED_NODES = 20_000
# The report shows the labelled neighbours behind this many predictions, and this many for each.
_EXAMPLES, _NEIGHBOURS = 4, 3

_Model: TypeAlias = "wg.WGNNClassifier | wg.WGNNRegressor"


class _Data(NamedTuple):
    graph: jraph.GraphsTuple
    x: np.ndarray | pd.DataFrame
    ids: pd.Index
    y: np.ndarray  # None where the label is unknown
    # Only a public data set has these.
    train_mask: np.ndarray | None = None
    val_mask: np.ndarray | None = None
    test_mask: np.ndarray | None = None

    @property
    def known(self) -> np.ndarray:
        return self.y if self.train_mask is None else np.where(self.train_mask, self.y, np.nan)


def demo(flags: Flags) -> None:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    flags.dataset, flags.hide = "synthetic", 0.5 if flags.hide is None else flags.hide
    run = Run("The synthetic graph", flags)
    data = _load(run)
    model = _fit_classifier(run, data)
    baseline = make_pipeline(SimpleImputer(), LogisticRegression(max_iter=1000))
    baseline.fit(data.x[data.train_mask], data.y[data.train_mask].astype(int))
    ours, theirs = (_accuracy(data, y) for y in (model.predict(), baseline.predict(data.x)))
    run.say(f"Test accuracy on {len(data.y[data.test_mask]):,} nodes:")
    run.say(f"  {ours:.1%}  WGNN", test_accuracy=ours)
    run.say(f"  {theirs:.1%}  logistic regression on mean-filled attributes", baseline=theirs)
    run.finish(model, lambda plots: _sections(plots, data, model))


def classify(flags: Flags) -> None:
    if flags.nodes is not None and flags.label is None:
        raise ValueError("With your own files, pass --label COLUMN.")
    run = Run("Node classification", flags)
    data = _load(run)
    model = _fit_classifier(run, data)
    _write_labels(run, data, model.classes_, model.predict_proba())
    _finish(run, data, model)


def regress(flags: Flags) -> None:
    if None in (flags.edges, flags.nodes, flags.label):
        raise ValueError("Pass --edges, --nodes and --label COLUMN.")
    run = Run("Node regression", flags)
    data = _load(run, numerical=True)
    model = wg.WGNNRegressor(**_arguments(run, data))
    with progress_bars() as progress:
        model.fit(data.graph, data.x, data.y, progress=progress)
    node_findings.tell_errors(run, model)
    _write_numbers(run, data, model)
    _finish(run, data, model)


def predict(flags: Flags, model: _Model, notes: CommandNotes) -> None:
    """The label column of the fit, if the nodes have it, gives the labels that are known."""
    numerical = isinstance(model, wg.WGNNRegressor)
    kind, others = ("regressor", " dataset") if numerical else ("classifier", "")
    refuse(
        flags,
        f"file pairs top draws{others}",
        f"is not for a {kind}, which takes --edges and --nodes",
    )
    if flags.output is None and flags.dataset is None:
        raise ValueError("Pass --output FILE.")
    run = Run("Prediction", flags)
    data = _load(run, model, notes.label, numerical)
    if isinstance(model, wg.WGNNRegressor):
        _write_numbers(run, data, model, data.graph, data.x, data.known)
    else:
        probabilities = model.predict_proba(data.graph, data.x, data.known)
        _write_labels(run, data, model.classes_, probabilities)
    run.finish()


def embed(flags: Flags) -> None:
    if flags.output is None:
        raise ValueError("Pass --output FILE.")
    run = Run("Node embedding", flags)
    data = _load(run)
    with progress_bars() as progress:
        embedding = wg.embed(
            data.graph, data.x, random_state=flags.seed, progress=progress, **pick(flags, _SETTINGS)
        )
    coordinates = np.asarray(embedding.coordinates)
    table = pd.DataFrame(coordinates, data.ids).add_prefix("z").reset_index(allow_duplicates=True)
    run.write(table, ("coordinates", 1))
    run.finish(None, lambda plots: [plots.holes(data.x), plots.embedding(coordinates)])


def _load(
    run: Run,
    model: "_Model | None" = None,
    fitted_label: str | None = None,
    numerical: bool = False,
) -> _Data:
    flags = run.flags
    if flags.dataset is None:
        data = _read_files(run, model, fitted_label, numerical)
    else:
        name = flags.dataset
        graph, x, y, *masks = (
            wg.synthetic_graph(flags.seed) if name == "synthetic" else wg.load_dataset(name)
        )
        codes = pd.array(y, "Int64").to_numpy(object, na_value=None)
        data = _Data(graph, x, pd.RangeIndex(len(x), name="id"), codes, *masks)
    if flags.hide:
        data = data._replace(x=wg.hide_attributes(data.x, flags.hide, flags.hide_kind, flags.seed))
    graph, (nodes, columns) = data.graph, data.x.shape
    edges = len(graph.senders) if flags.directed else np.sum(graph.senders <= graph.receivers)
    missing = np.asarray(pd.isna(data.x)).mean() if columns else 0.0
    sizes = {"nodes": nodes, "edges": edges, "attributes": columns}
    listed = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
    run.say(f"{listed}, {missing:.1%} missing", **sizes, missing=missing)
    return data


def _read_files(
    run: Run, model: "_Model | None", fitted_label: str | None, numerical: bool
) -> _Data:
    flags = run.flags
    if flags.edges is None or flags.nodes is None:
        raise ValueError("Pass --edges and --nodes, or --dataset.")
    encoder = None if model is None else model.schema_.encoder
    fitted = [] if encoder is None else [column.name for column in encoder.modelled]
    lists = (flags.tokens or []) if model is None else [x.name for x in model.schema_.tokens]
    table = run.read_table(flags.nodes, [*fitted, *lists, fitted_label])
    label = (
        table.lookup(fitted_label) if flags.label is None else table.find(flags.label, "--label")
    )
    edge_flags = EdgeFlags(**pick(flags, EDGES))
    graph, ids, edges = link_nodes(table, flags.id, flags.edges, edge_flags, run.named_columns)
    if label == ids.name:
        raise ValueError(f"--label {label} is the id column. Name the ids with --id.")
    y, flags.label = np.full(len(ids), None), label
    if label is not None:
        cells = _numbers(table, label) if numerical else _labels(run, table, label, model)
        y = on_nodes(cells, ids).to_numpy(float if numerical else object)
    tokens = {name: token_lists(table, table.find(name, "--tokens")) for name in lists}
    if encoder is not None:
        x = attributes_as_fitted(table, encoder)
    else:
        x = attributes(table, flags.ignore or (), flags.categorical or (), flags.numerical or ())
    for name, cells in tokens.items():
        x[name] = cells.to_numpy()
    if x.columns.empty and label is None and model is None:
        raise ValueError(f"{flags.nodes} has no attribute columns.")
    run.tell_how_read(nodes=table, edges=edges.table)
    flags.directed = edges.directed
    return _Data(graph, on_nodes(x, ids), ids.rename(ids.name or "id"), y)


def _numbers(table: Table, name: Hashable) -> pd.Series:
    table.roles[name] = "label"
    values = numbers(
        table, name, ". If it is a hole, pass --missing with it; for labels, use classify"
    )
    refuse_stand_in(table, name, values.to_numpy())
    return values


def _labels(run: Run, table: Table, name: Hashable, model: "_Model | None") -> pd.Series:
    cells = labels(table, name, list(getattr(model, "classes_", ())))
    if model is None and name not in map(table.lookup, run.flags.categorical or ()):
        values = _as_numbers(table, name, cells)
        if values is not None and are_measurements(values):
            raise ValueError(
                f"Column {name!r} has {len(cells.cat.categories):,} distinct numbers, which look "
                "like measurements. To predict a number, use wgnn regress. If they are classes, "
                f"pass --categorical {name}."
            )
    return cells


def _as_numbers(table: Table, name: Hashable, labels: pd.Series) -> np.ndarray | None:
    """The known labels as numbers, if that is what they spell."""
    try:  # A copy of the table takes the notes on how it was read.
        values = numbers(dataclasses.replace(table, styles={}), name)
    except ValueError:
        return None
    return values[labels.notna()].dropna().to_numpy()


def _arguments(run: Run, data: _Data) -> dict[str, Any]:
    """For either estimator."""
    flags, small = run.flags, len(data.ids) <= _EXPLAINED_NODES
    unasked = flags.report is not None and flags.preset == "auto" and small
    explain = unasked if flags.explain is None else flags.explain
    own = {"random_state": flags.seed, "estimate": True, "explain": explain}
    return own | pick(flags, f"{_SETTINGS} class_weight")


def _fit_classifier(run: Run, data: _Data) -> "wg.WGNNClassifier":
    model = wg.WGNNClassifier(**_arguments(run, data))
    with progress_bars() as progress:
        # As categories, since the reader has already settled what -1 means.
        y = pd.Categorical(data.y)
        model.fit(data.graph, data.x, y, data.train_mask, data.val_mask, progress=progress)
    node_findings.tell_accuracy(run, model)
    return model


def _finish(run: Run, data: _Data, model: _Model) -> None:
    node_findings.tell_importances(run, model.importances_)
    if run.flags.held_out is not None:
        table = node_findings.held_out_table(model, data.ids, data.y, run.flags.label or "label")
        run.write(table, flag="held_out")
    run.notes = CommandNotes(flags=pick(run.flags, _REMEMBERED), label=run.flags.label)
    run.finish(model, lambda plots: _sections(plots, data, model))


def _accuracy(data: _Data, predicted: np.ndarray) -> float:
    return float(np.mean(predicted[data.test_mask] == data.y[data.test_mask]))


def _write_labels(run: Run, data: _Data, classes: np.ndarray, probabilities: np.ndarray) -> None:
    predicted = classes[probabilities.argmax(axis=1)]
    if data.test_mask is not None:
        accuracy, count = _accuracy(data, predicted), data.test_mask.sum()
        run.say(f"Test accuracy: {accuracy:.1%} on {count:,} nodes", test_accuracy=accuracy)
    text = pd.DataFrame({0: data.ids, 1: predicted})
    text.columns = [data.ids.name, run.flags.label or "label"]
    numbers = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
    run.write(pd.concat([text, numbers], axis=1), ("probabilities", 2))


def _write_numbers(run: Run, data: _Data, model: "wg.WGNNRegressor", *new: Any) -> None:
    """`new` are the arguments of `predict`."""
    bounds = np.full((2, len(data.ids)), np.nan)
    if model.intervals_ is not None:
        bounds[:] = model.predict_interval(*new)
    table = pd.DataFrame(dict(enumerate([data.ids, model.predict(*new), *bounds])))
    run.write(table.set_axis([data.ids.name, run.flags.label or "value", "low", "high"], axis=1))


def _sections(plots: ModuleType, data: _Data, model: _Model) -> list:
    predicted, coordinates = model.predict(), np.asarray(model.embedding_.coordinates)
    if isinstance(model, wg.WGNNRegressor):
        measure, held = "squared error", ~np.isnan(model.out_of_fold_)
        judged = plots.number_fit(data.y[held], model.out_of_fold_[held])
        embedding = plots.embedding(coordinates)
    else:
        measure = "error" if model.preset == "paper" else "log loss"
        judged = model.trial_ and plots.confusion(model.trial_, model.classes_)
        embedding = plots.embedding(coordinates, predicted)
    why = []
    if model.importances_ is not None:
        unknown = pd.isna(data.known)
        nodes = np.flatnonzero(unknown if unknown.any() else ~unknown)
        nodes = np.random.default_rng(0).permutation(nodes)[:_EXAMPLES]
        behind = model.influences(nodes, data.graph, data.x, data.known, top=_NEIGHBOURS)
        why = [
            plots.importances(model.importances_),
            plots.influences(behind, data.ids, predicted, data.y),
        ]
    return [
        plots.holes(data.x) if data.x.shape[1] else None,
        judged,
        plots.doubtful(node_findings.held_out_table(model, data.ids, data.y, "label")),
        *why,
        plots.curve(model.curve_, f"validation {measure}"),
        embedding,
    ]

"""The commands on graphs: demo, classify and embed."""

from types import ModuleType
from typing import NamedTuple

import jraph
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli.flags import CELLS, EDGES, Flags, pick, refuse
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.run import Run
from wgnn_jax.io.categories import labels
from wgnn_jax.io.edge_lists import EdgeFlags
from wgnn_jax.io.graph_files import link_nodes, on_nodes
from wgnn_jax.io.models import CommandNotes
from wgnn_jax.io.values import attributes, attributes_as_fitted

_SETTINGS = "preset rank layers hops fill"
_REMEMBERED = f"id source target weight combine directed {CELLS}"


class _Data(NamedTuple):
    graph: jraph.GraphsTuple
    x: np.ndarray | pd.DataFrame
    ids: pd.Index
    y: np.ndarray  # None where the label is unknown
    # Only a public data set has these.
    train_mask: np.ndarray | None = None
    val_mask: np.ndarray | None = None
    test_mask: np.ndarray | None = None


def demo(flags: Flags) -> None:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    flags.dataset, flags.hide = "synthetic", 0.5 if flags.hide is None else flags.hide
    run = Run("The synthetic graph", flags)
    data = _load(run)
    model = _fit(run, data)
    baseline = make_pipeline(SimpleImputer(), LogisticRegression(max_iter=1000))
    baseline.fit(data.x[data.train_mask], data.y[data.train_mask].astype(int))
    ours, theirs = (_accuracy(data, y) for y in (model.predict(), baseline.predict(data.x)))
    run.say(f"Test accuracy on {len(data.y[data.test_mask]):,} nodes:")
    run.say(f"  {ours:.1%}  WGNN", test_accuracy=ours)
    run.say(f"  {theirs:.1%}  logistic regression on mean-filled attributes", baseline=theirs)
    run.finish(model, lambda plots: _sections(plots, data, model))


def classify(flags: Flags) -> None:
    results = pick(flags, "output save report") or flags.json
    if flags.nodes is not None and (flags.label is None or not results):
        raise ValueError("With your own files, pass --label COLUMN and --output FILE.")
    run = Run("Node classification", flags)
    data = _load(run)
    model = _fit(run, data)
    run.notes = CommandNotes(flags=pick(flags, _REMEMBERED), label=flags.label)
    _write_predictions(run, data, model.classes_, model.predict_proba())
    run.finish(model, lambda plots: _sections(plots, data, model))


def predict(flags: Flags, model: "wg.WGNNClassifier", notes: CommandNotes) -> None:
    """The label column of the fit, if the nodes have it, gives the labels that are known."""
    refuse(
        flags, "file pairs top draws", "is not for a classifier, which takes --edges and --nodes"
    )
    if flags.output is None and flags.dataset is None:
        raise ValueError("Pass --output FILE.")
    run = Run("Node classification", flags)
    data = _load(run, model, notes.label)
    known = data.y if data.train_mask is None else np.where(data.train_mask, data.y, np.nan)
    _write_predictions(run, data, model.classes_, model.predict_proba(data.graph, data.x, known))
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
    run: Run, model: "wg.WGNNClassifier | None" = None, fitted_label: str | None = None
) -> _Data:
    flags = run.flags
    if flags.dataset is None:
        data = _read_files(run, model, fitted_label)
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
    missing = np.asarray(pd.isna(data.x)).mean()
    sizes = {"nodes": nodes, "edges": edges, "attributes": columns}
    listed = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
    run.say(f"{listed}, {missing:.1%} missing", **sizes, missing=missing)
    return data


def _read_files(run: Run, model: "wg.WGNNClassifier | None", fitted_label: str | None) -> _Data:
    flags = run.flags
    if flags.edges is None or flags.nodes is None:
        raise ValueError("Pass --edges and --nodes, or --dataset.")
    encoder = None if model is None else model.schema_.encoder
    fitted = [] if encoder is None else [column.name for column in encoder.modelled]
    table = run.read_table(flags.nodes, [*fitted, fitted_label])
    label = (
        table.lookup(fitted_label) if flags.label is None else table.find(flags.label, "--label")
    )
    edge_flags = EdgeFlags(**pick(flags, EDGES))
    graph, ids, edges = link_nodes(table, flags.id, flags.edges, edge_flags, run.named_columns)
    if label == ids.name:
        raise ValueError(f"--label {label} is the id column. Name the ids with --id.")
    y, flags.label = np.full(len(ids), None), label
    if label is not None:
        classes = [] if model is None else list(model.classes_)
        y = on_nodes(labels(table, label, classes), ids).to_numpy(object)
    if encoder is not None:
        x = attributes_as_fitted(table, encoder)
    else:
        x = attributes(table, flags.ignore or (), flags.categorical or (), flags.numerical or ())
    if x.columns.empty:
        raise ValueError(f"{flags.nodes} has no attribute columns.")
    run.tell_how_read(nodes=table, edges=edges.table)
    flags.directed = edges.directed
    return _Data(graph, on_nodes(x, ids), ids.rename(ids.name or "id"), y)


def _fit(run: Run, data: _Data) -> "wg.WGNNClassifier":
    model = wg.WGNNClassifier(
        random_state=run.flags.seed, estimate=True, **pick(run.flags, _SETTINGS)
    )
    with progress_bars() as progress:
        # As categories, since the reader has already settled what -1 means.
        y = pd.Categorical(data.y)
        model.fit(data.graph, data.x, y, data.train_mask, data.val_mask, progress=progress)
    if model.trial_ is None or model.accuracy_interval_ is None:
        run.say("No class has a second label, so the accuracy can't be estimated.")
        return model
    (low, high), held = model.accuracy_interval_, model.trial_.classes
    run.say(
        f"Estimated accuracy: {model.estimated_accuracy_:.1%} (95% interval {low:.1%} to "
        f"{high:.1%}, from {len(held):,} held-out labels)",
        estimated_accuracy=model.estimated_accuracy_,
        accuracy_interval=[low, high],
    )
    commonest = model.predict_proba().mean(axis=0).max()
    run.say(f"Always guessing the commonest label: {commonest:.1%}", commonest_label=commonest)
    return model


def _accuracy(data: _Data, predicted: np.ndarray) -> float:
    return float(np.mean(predicted[data.test_mask] == data.y[data.test_mask]))


def _write_predictions(
    run: Run, data: _Data, classes: np.ndarray, probabilities: np.ndarray
) -> None:
    predicted = classes[probabilities.argmax(axis=1)]
    if data.test_mask is not None:
        accuracy, count = _accuracy(data, predicted), data.test_mask.sum()
        run.say(f"Test accuracy: {accuracy:.1%} on {count:,} nodes", test_accuracy=accuracy)
    text = pd.DataFrame({0: data.ids, 1: predicted})
    text.columns = [data.ids.name, run.flags.label or "label"]
    numbers = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
    run.write(pd.concat([text, numbers], axis=1), ("probabilities", 2))


def _sections(plots: ModuleType, data: _Data, model: "wg.WGNNClassifier") -> list:
    measure = "error" if model.preset == "paper" else "log loss"
    return [
        plots.holes(data.x),
        model.trial_ and plots.confusion(model.trial_, model.classes_),
        plots.curve(model.curve_, f"validation {measure}"),
        plots.embedding(np.asarray(model.embedding_.coordinates), model.predict()),
    ]

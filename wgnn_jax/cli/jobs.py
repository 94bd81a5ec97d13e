"""What each command does: read, call the library, write, and report."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.source import Source
from wgnn_jax.io.output import check_output, write_table


class _Data(NamedTuple):
    graph: Any
    x: Any
    ids: pd.Index
    y: Any = None
    train_mask: Any = None
    val_mask: Any = None
    test_mask: Any = None


def demo(source: Source) -> None:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    data = _load(source)
    model = _fit(data, source.seed)
    baseline = make_pipeline(SimpleImputer(), LogisticRegression(max_iter=1000))
    baseline.fit(data.x[data.train_mask], data.y[data.train_mask])
    ours, theirs = (_accuracy(data, y) for y in (model.predict(), baseline.predict(data.x)))
    print(_estimate(model))
    print(f"Test accuracy on {data.test_mask.sum():,} nodes:")
    print(f"  {ours:.1%}  WGNN")
    print(f"  {theirs:.1%}  logistic regression on mean-filled attributes")


def classify(source: Source, output: Path | None, **settings: Any) -> None:
    if output is not None:
        check_output(output, source.files)
    data = _load(source)
    model = _fit(data, source.seed, **settings)
    predicted, classes = model.predict(), model.classes_
    print(_estimate(model))
    if data.test_mask is not None:
        print(f"Test accuracy: {_accuracy(data, predicted):.1%} on {data.test_mask.sum():,} nodes")
        predicted, classes = predicted.astype(int), classes.astype(int)
    if output is not None:
        probabilities = pd.DataFrame(model.predict_proba(), columns=[f"p_{c}" for c in classes])
        text = pd.DataFrame({data.ids.name or "id": data.ids, source.label or "label": predicted})
        _write(output, text, probabilities, "probabilities")


def embed(source: Source, output: Path, **settings: Any) -> None:
    check_output(output, source.files)
    data = _load(source)
    with progress_bars() as progress:
        embedding = wg.embed(
            data.graph, data.x, random_state=source.seed, progress=progress, **settings
        )
    coordinates = pd.DataFrame(np.asarray(embedding.coordinates)).add_prefix("z")
    _write(output, pd.DataFrame({data.ids.name or "id": data.ids}), coordinates, "coordinates")


def _load(source: Source) -> _Data:
    if source.dataset is None:
        data = _read_files(source)
    else:
        name = source.dataset
        graph, x, *labels = (
            wg.synthetic_graph(source.seed) if name == "synthetic" else wg.load_dataset(name)
        )
        data = _Data(graph, x, pd.RangeIndex(len(x)), *labels)
    data = data._replace(x=wg.hide_attributes(data.x, source.hide, source.hide_kind, source.seed))
    graph, (nodes, columns) = data.graph, data.x.shape
    edges = len(graph.senders)
    if not source.reading.get("directed"):
        edges = int(np.sum(graph.senders <= graph.receivers))
    missing = np.asarray(pd.isna(data.x)).mean()
    print(f"{nodes:,} nodes, {edges:,} edges, {columns:,} attributes, {missing:.1%} missing")
    return data


def _read_files(source: Source) -> _Data:
    reading, label = dict(source.reading), source.label
    if label is not None:
        reading["categorical"] = [*reading.get("categorical", []), label]
    graph, x, ids = wg.read_graph(source.edges, source.nodes, **reading)
    if label is not None and label not in x.columns:
        raise ValueError(f"--label {label} is the id column or is ignored. Name the ids with --id.")
    y = None if label is None else x.pop(label).to_numpy(object)
    if x.columns.empty:
        raise ValueError(f"{source.nodes} has no attribute columns.")
    return _Data(graph, x, ids, y)


def _fit(data: _Data, seed: int, **settings: Any) -> Any:
    model = wg.WGNNClassifier(random_state=seed, **settings)
    with progress_bars() as progress:
        return model.fit(
            data.graph, data.x, data.y, data.train_mask, data.val_mask, progress=progress
        )


def _estimate(model: Any) -> str:
    if model.trial_ is None:
        return "No class has a second label, so the accuracy can't be estimated."
    low, high = model.accuracy_interval_
    return (
        f"Estimated accuracy: {model.estimated_accuracy_:.1%} (95% interval {low:.1%} to "
        f"{high:.1%}, from {len(model.trial_.classes):,} held-out labels)"
    )


def _accuracy(data: _Data, predicted: np.ndarray) -> float:
    return float(np.mean(predicted[data.test_mask] == data.y[data.test_mask]))


def _write(output: Path, text: pd.DataFrame, numbers: pd.DataFrame, name: str) -> None:
    write_table(output, text, numbers, name)
    print(f"Wrote {len(text):,} rows to {output}")

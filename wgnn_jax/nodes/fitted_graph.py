"""A fit of the default beside its own graph, where held-out nodes can be predicted again.

Changing the input first shows how the model does on nodes that lack something, and what its score
owes to each part of the input.
"""

import dataclasses
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import NamedTuple

import jax
import jraph
import numpy as np

from wgnn_jax.graph.construct import make_graph
from wgnn_jax.graph.segments import Graph
from wgnn_jax.learning.holdout import Fold, enough_folds
from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.training import curve_of
from wgnn_jax.nodes import auto, likeness, metrics
from wgnn_jax.nodes.attributes import Attributes, Schema
from wgnn_jax.nodes.base_models import Seen
from wgnn_jax.nodes.embedder import as_embedding
from wgnn_jax.nodes.evaluation import Findings
from wgnn_jax.nodes.known import is_known, only

# The most nodes of a fold that are predicted again, and the most columns that are shuffled.
_MOST_HELD, _MOST_COLUMNS = 2000, 20


class Importances(NamedTuple):
    """How far the held-out score falls without each part of the input."""

    measure: str  # "accuracy", "ROC AUC" or "R²"
    score: float  # with all of it
    columns: dict[Hashable, float]  # largest first
    neighbor_attributes: float
    neighbor_labels: float


@dataclasses.dataclass(frozen=True)
class FittedGraph:
    fitted: auto.Fitted
    graph: Graph
    attributes: Attributes
    schema: Schema
    known: np.ndarray  # as `auto.fit` takes it

    def findings(self) -> Findings:
        params, seen, folds, without_fold, predicted, held_out, curves = self.fitted
        predictions = np.array(predicted)
        rows, fold, held_out = jax.device_get((folds.rows, folds.fold, held_out))
        held, out_of_fold = (
            np.isin(fold, range(len(without_fold))),
            np.full_like(predictions, np.nan),
        )
        out_of_fold[rows[held]] = held_out[held]
        blends = params.stack.with_labels._asdict()
        weights = {name: np.asarray(blend.weights).tolist() for name, blend in blends.items()}
        first, second = map(curve_of, curves)
        curve = np.vstack([first, second + np.array([first[-1, 0], 0])])
        embedding = as_embedding(params.embedder, seen.features)
        return Findings(predictions, out_of_fold, embedding, {"weights": weights}, curve)

    def deprive(self, lacking: int) -> tuple[np.ndarray, np.ndarray]:
        """Held-out nodes, and their predictions if they had no edges, or no attributes."""
        if lacking == likeness.EDGES:
            seen = self._look(self.attributes, _edgeless(self.graph, len(self.known)))
            return self._held, self._predict([seen] * len(self._folds))
        blank = (self._look(self.attributes.blanked(fold.held)) for fold in self._folds)
        return self._held, self._predict(blank)

    def importances(self, truth: np.ndarray, seed: int, progress: Progress) -> Importances:
        """By shuffling among the nodes each column, or all but the held-out nodes' attributes."""
        rng, count = np.random.default_rng(seed), len(self._folds)
        columns, nodes = self._likely_columns(), np.flatnonzero(~self.attributes.blank)
        measure, whole = metrics.headline(
            truth[self._held], self._predict([self.fitted.seen] * count)
        )

        def loss(seen: Iterable[Seen], labelled: bool = True) -> float:
            return whole - metrics.headline(truth[self._held], self._predict(seen, labelled))[1]

        by_column = {}
        for done, (name, places) in enumerate(columns.items()):
            progress("Explaining", done, len(columns) + 1)
            by_column[name] = loss(
                [self._look(self.attributes.shuffled(nodes, places, rng))] * count
            )
        everything = np.arange(self.schema.width)
        others = (np.setdiff1d(nodes, fold.held) for fold in self._folds)
        of_attributes = loss(
            self._look(self.attributes.shuffled(x, everything, rng)) for x in others
        )
        of_labels = loss([self.fitted.seen] * count, labelled=False)
        progress("Explaining", len(columns) + 1, len(columns) + 1)
        ranked = dict(sorted(by_column.items(), key=lambda item: -item[1]))
        return Importances(measure, whole, ranked, of_attributes, of_labels)

    @cached_property
    def _folds(self) -> list[Fold]:
        """Enough to judge by. They are in the order of `Fitted.without_fold`."""
        rows, fold = jax.device_get((self.fitted.folds.rows, self.fitted.folds.fold))
        parts = (rows[fold == i] for i in range(len(self.fitted.without_fold)))
        training = np.flatnonzero(is_known(self.known))
        folds = [Fold(np.setdiff1d(training, p), p[:_MOST_HELD]) for p in parts if p.size]
        return enough_folds(folds)

    @cached_property
    def _held(self) -> np.ndarray:
        return np.concatenate([fold.held for fold in self._folds])

    def _look(self, attributes: Attributes, graph: Graph | None = None) -> Seen:
        return auto.look_at(self.fitted.params, graph or self.graph, self.schema.cells(attributes))

    def _predict(self, seen: Iterable[Seen], labelled: bool = True) -> np.ndarray:
        """For each fold's nodes, by the model without that fold, on what it has `seen`."""
        parts = []
        for params, (kept, held), view in zip(
            self.fitted.without_fold, self._folds, seen, strict=False
        ):
            known = only(self.known, kept if labelled else kept[:0])
            parts.append(np.asarray(auto.predict_from(params, view, known))[held])
        return np.concatenate(parts)

    def _likely_columns(self) -> dict[Hashable, np.ndarray]:
        """Each column's places in the matrix. Of many, those most correlated with the targets."""
        columns = self.schema.places()
        if len(columns) <= _MOST_COLUMNS:
            return columns
        rows = np.flatnonzero(is_known(self.known))
        targets = self.known[rows].reshape(len(rows), -1)
        strength = self.attributes.correlations(rows, targets - targets.mean(axis=0))
        names = sorted(columns, key=lambda name: -strength[columns[name]].max())
        return {name: columns[name] for name in names[:_MOST_COLUMNS]}


def _edgeless(graph: Graph, nodes: int) -> Graph:
    if isinstance(graph, jraph.GraphsTuple):  # Self-loops don't count, and keep the shapes.
        return graph._replace(senders=graph.receivers)
    return make_graph([], [], nodes)

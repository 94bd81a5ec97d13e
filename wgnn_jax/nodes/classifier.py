"""Node classification with missing attributes."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.graph.construct import GraphLike, count_nodes, placed
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, seed_of
from wgnn_jax.nodes import auto, metrics, paper
from wgnn_jax.nodes.attributes import Missingness, Schema
from wgnn_jax.nodes.estimator import Job, NodeEstimator, check_room
from wgnn_jax.nodes.evaluation import Findings, Sample
from wgnn_jax.nodes.fitted_graph import Importances
from wgnn_jax.nodes.labels import (
    Labels,
    align_labels,
    one_hot,
    read_class_weights,
    read_known,
    read_labels,
)
from wgnn_jax.nodes.reading import Matrix, read_nodes


@dataclasses.dataclass(frozen=True)
class Trial:
    """Held-out nodes, each with its class and the one predicted without its label."""

    classes: np.ndarray
    predicted: np.ndarray


@dataclasses.dataclass(repr=False, eq=False, kw_only=True)
class _Arguments(NodeEstimator):
    class_weight: str | Mapping[Hashable, float] | None = None


class WGNNClassifier(_Arguments):
    """Classifies a graph's nodes from a WGNN embedding of their incomplete attributes.

    A setting left at None takes the preset's value, which docs/classification.md lists. One that
    the preset does not use is refused by `fit`.

    Args:
        preset: `"auto"`, which needs no tuning, or `"paper"`, the published method.
        random_state: Seeds the SVD, the held-out labels and the MLP. None takes a fresh seed.
        rank: The number of SVD factors, which are the histograms' bins.
        layers: The number of Wasserstein layers.
        hops: The barycenters taken in each layer.
        epsilon, max_iterations, tolerance: Of each barycenter, as for `neighbor_barycenters`.
        fill: What goes in the holes: the column's `"mean"`; or `"graph"` under `"auto"`, `"zero"`
            under `"paper"`.
        cost: Between factors with singular values s: `"squared"` is |s_i² - s_j²|, and
            `"absolute"` is |s_i - s_j|.
        hidden: The width, or the widths, of the MLP's hidden layers.
        dropout, learning_rate, max_epochs: Of the MLP's training.
        weight_decay: Its L2 penalty. `"paper"` also takes several, and chooses among them.
        patience: Under `"paper"`, the epochs without a better validation score that end training.
        estimate: Whether to estimate the accuracy, which takes up to five more fits on the same
            embedding. `"auto"` does, and `"paper"` does not.
        explain: Under `"auto"`, whether to find `importances_`, which takes an embedding a column.
        class_weight: `"balanced"`, or a weight for each label, to find more of the rare classes.
            The probabilities are multiplied by the weights, and so are no longer calibrated.

    Attributes:
        classes_: The training labels, sorted: the columns of `predict_proba`.
        embedding_: The fitted graph's `Embedding`.
        missingness_: The kind and rate of the holes found.
        settings_: Every setting as used, with what the validation labels chose.
        estimated_accuracy_, accuracy_interval_: On the unlabelled nodes, with a 95% interval, from
            training labels held out of a whole fit. None without an estimate, or labels to spare.
        scores_: The same estimate of `accuracy`, `roc_auc`, `average_precision` and each label's
            `recall`; and the `baseline_accuracy`, which is the commonest known label's share.
        out_of_fold_: `[nodes, classes]`: for each held-out node, the probabilities from a fit that
            did not see its label; NaN for the others. `"auto"` holds out every label in turn.
        importances_: With `explain`, how far the held-out score falls without each of the
            `columns`, the `neighbor_attributes` and the `neighbor_labels`.
        curve_: `[points, 2]`: training steps, and the validation loss or error at each.
        trial_: Those held-out labels, and what was predicted for them.

    Example:
        >>> import wgnn_jax as wg
        >>> graph, nan = wg.make_graph([0, 1, 3, 4], [1, 2, 4, 5]), float("nan")
        >>> x = [[1, 0], [nan, nan], [1, nan], [0, 4], [nan, 5], [nan, nan]]
        >>> model = WGNNClassifier().fit(graph, x, ["cat", None, None, "dog", None, None])
        >>> model.predict().tolist()
        ['cat', 'cat', 'cat', 'dog', 'dog', 'dog']
    """

    # What a fit learns, and so what a saved model holds.
    params_: auto.Params | paper.Params
    schema_: Schema
    classes_: np.ndarray
    probabilities_: np.ndarray
    embedding_: Embedding
    missingness_: Missingness
    settings_: dict[str, object]
    curve_: np.ndarray
    trial_: Trial | None
    estimated_accuracy_: float | None
    accuracy_interval_: tuple[float, float] | None
    scores_: dict[str, object] | None
    out_of_fold_: np.ndarray | None
    importances_: Importances | None
    class_weights_: np.ndarray | None

    def fit(
        self,
        graph: GraphLike,
        x: Matrix | None,
        y: ArrayLike,
        train_mask: ArrayLike | None = None,
        val_mask: ArrayLike | None = None,
        *,
        observed: Matrix | None = None,
        progress: Progress | None = None,
        mesh: Mesh | None = None,
    ) -> Self:
        """Embed the graph, and learn the classes from the nodes that have a label.

        A NetworkX graph's nodes and the indexes of pandas objects are joined by id, and results are
        in the order of the rows of `x`. docs/classification.md has the rules.

        Args:
            graph: Anything that `as_graph` takes.
            x: `[nodes, attributes]`: an array, a DataFrame or a sparse matrix. NaN is a hole.
                It may also be a list of tokens for each node, or None if there are no attributes.
            y: `[nodes]`, numbers or text, with NaN or None where the label is unknown. A Series
                may leave those nodes out.
            train_mask: `[nodes]` booleans: the nodes to train on. None means all the labelled ones
                outside `val_mask`.
            val_mask: `[nodes]` booleans: the nodes that choose settings, and are never trained on
                or propagated. Without it, held-out training labels choose, and all are then used.
            observed: Booleans for each node or each cell; False makes a hole.
            progress: Called with a stage's name, the parts of it that are done, and their total.
            mesh: Its devices share out the work. A graph from `shard_graph` brings its own.

        Returns:
            This classifier.

        Raises:
            ValueError: If the shapes disagree, nothing is observed or labelled, or the masks
                overlap; if ids can't be joined, a label of -1 may mean unknown, or the labels look
                like measurements; or if a setting is out of range, or is one that the preset does
                not use.
            MemoryError: If the job can't fit in the device's memory.
        """
        method = choose_preset(self.preset, auto, paper)
        graph, rows, attributes = read_nodes(graph, x, observed)
        y, *masks = align_labels(rows, y, train_mask, val_mask)
        labels = read_labels(y, count_nodes(graph), *masks)
        class_weights = read_class_weights(self.class_weight, labels)
        seed, progress = seed_of(self.random_state), progress or ignore
        job = Job(placed(graph, mesh), attributes, *labels[1:], seed, progress)

        if method is auto:
            findings, own = self._fit_default(job, one_hot(labels.codes, len(labels.classes)))
        else:
            findings, own = self._fit_paper(job, labels), None

        _, sample = self._keep(job, findings, own)
        self.classes_, self.class_weights_ = labels.classes, class_weights
        self.probabilities_ = self._weighed(findings.predictions)
        self.trial_ = self.out_of_fold_ = self.scores_ = None
        self.estimated_accuracy_ = self.accuracy_interval_ = None
        if sample is not None:
            self.out_of_fold_, held = self._weighed(findings.out_of_fold), findings.held
            self.trial_ = Trial(labels.codes[held], self.out_of_fold_[held].argmax(axis=1))
            self._judge(sample, labels)
        return self

    def predict_proba(
        self,
        graph: GraphLike | None = None,
        x: Matrix | None = None,
        known_labels: ArrayLike | None = None,
        *,
        observed: Matrix | None = None,
    ) -> np.ndarray:
        """Each class's probability, in the fitted graph or, without a refit, in another.

        Args:
            graph, x, observed: As for `fit`, with the same attribute columns. The graph may hold
                the fitted nodes and new ones. With no arguments, the fitted graph is meant.
            known_labels: `[nodes]`, like `y`. `"auto"` spreads them along the graph.

        Returns:
            `[nodes, classes]`, with the rows in the order of `x` and the columns in that of
            `classes_`.

        Raises:
            ValueError: If only one of `graph` and `x` is given, the columns are not those of the
                fit, ids can't be joined, or a known label is not among `classes_`.
        """
        if not self._is_new(graph, x, known_labels, observed):
            return self.probabilities_.copy()
        graph, attributes, known = self._read_new(graph, x, known_labels, observed)
        if isinstance(self.params_, paper.Params):
            return self._weighed(paper.predict(self.params_, graph, attributes))
        cells = self.schema_.cells(attributes)
        return self._weighed(np.array(auto.predict(self.params_, graph, cells, known)))

    def predict(
        self,
        graph: GraphLike | None = None,
        x: Matrix | None = None,
        known_labels: ArrayLike | None = None,
        *,
        observed: Matrix | None = None,
    ) -> np.ndarray:
        """The likeliest label of every node. Arguments and errors are those of `predict_proba`.

        Returns:
            `[nodes]`, from among `classes_`.
        """
        likeliest = self.predict_proba(graph, x, known_labels, observed=observed).argmax(axis=1)
        return self.classes_[likeliest]

    def _fit_paper(self, job: Job, labels: Labels) -> Findings:
        if self.explain:
            raise ValueError('The "paper" preset does not use explain. Leave that out.')
        settings = paper.choose_settings(job.attributes.missingness(), self._given_settings())
        check_room(job.attributes, len(labels.classes), settings.rank)
        self.params_, findings = paper.fit(
            settings, job.graph, job.attributes, labels, bool(self.estimate), job.seed, job.progress
        )
        self.schema_ = Schema.of(job.attributes)
        return findings

    def _judge(self, sample: Sample, labels: Labels) -> None:
        judged = sample.truth, self._weighed(sample.predictions), sample.weights
        self.estimated_accuracy_, self.accuracy_interval_ = metrics.accuracy(*judged)
        counts = np.bincount(labels.codes[labels.codes >= 0])
        roc_auc, average_precision = metrics.ranking(*judged)
        recalls = metrics.recalls(*judged).tolist()
        self.scores_ = {
            "accuracy": self.estimated_accuracy_,
            "baseline_accuracy": float(counts.max() / counts.sum()),
            "roc_auc": roc_auc,
            "average_precision": average_precision,
            "recall": dict(zip(labels.classes.tolist(), recalls, strict=True)),
        }

    def _weighed(self, probabilities: np.ndarray) -> np.ndarray:
        """What a fit to the weighted log loss would aim at."""
        if self.class_weights_ is None:
            return probabilities
        weighed = probabilities * self.class_weights_.astype(probabilities.dtype)
        return weighed / weighed.sum(axis=1, keepdims=True)

    def _read_known(self, known_labels: ArrayLike, nodes: int) -> np.ndarray:
        return one_hot(read_known(known_labels, nodes, self.classes_), len(self.classes_))

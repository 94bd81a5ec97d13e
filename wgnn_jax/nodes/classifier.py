"""Node classification with missing attributes."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.graph.construct import GraphLike, count_nodes, placed
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, seed_of
from wgnn_jax.memory import check_memory
from wgnn_jax.nodes import auto, paper
from wgnn_jax.nodes.attributes import Attributes, Matrix, Missingness, Schema, read_nodes
from wgnn_jax.nodes.evaluation import Trial, estimate_accuracy
from wgnn_jax.nodes.labels import align_labels, read_known, read_labels


class WGNNClassifier(BaseEstimator):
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

    Attributes:
        classes_: The training labels, sorted: the columns of `predict_proba`.
        embedding_: The fitted graph's `Embedding`.
        missingness_: The kind and rate of the holes found.
        settings_: Every setting as used, with what the validation labels chose.
        estimated_accuracy_, accuracy_interval_: On the unlabelled nodes, with a 95% interval, from
            training labels held out of a whole fit. None without an estimate, or labels to spare.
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

    def __init__(
        self,
        preset: str = "auto",
        random_state: int | None = 0,
        *,
        rank: int | None = None,
        layers: int | None = None,
        hops: int | None = None,
        epsilon: float | None = None,
        max_iterations: int | None = None,
        tolerance: float | None = None,
        fill: str | None = None,
        cost: str | None = None,
        hidden: int | Sequence[int] | None = None,
        dropout: float | None = None,
        learning_rate: float | None = None,
        weight_decay: float | Sequence[float] | None = None,
        max_epochs: int | None = None,
        patience: int | None = None,
        estimate: bool | None = None,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.rank = rank
        self.layers = layers
        self.hops = hops
        self.epsilon = epsilon
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.fill = fill
        self.cost = cost
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.patience = patience
        self.estimate = estimate

    def fit(
        self,
        graph: GraphLike,
        x: Matrix,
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
                overlap; if ids can't be joined, or a label of -1 may mean unknown; or if a setting
                is out of range, or is one that the preset does not use.
            MemoryError: If the job can't fit in the device's memory.
        """
        method = choose_preset(self.preset, auto, paper)
        graph, rows, attributes = read_nodes(graph, x, observed)
        graph = placed(graph, mesh)
        y, train_mask, val_mask = align_labels(rows, y, train_mask, val_mask)
        labels = read_labels(y, count_nodes(graph), train_mask, val_mask)
        holes, seed = attributes.missingness(), seed_of(self.random_state)
        given = self.get_params()
        del given["preset"], given["random_state"], given["estimate"]
        settings = method.choose_settings(holes, given)
        estimate = self.preset == "auto" if self.estimate is None else self.estimate
        _check_memory(attributes, len(labels.classes), settings.rank)

        self.params_, findings = method.fit(
            settings, graph, attributes, labels, estimate, seed, progress or ignore
        )

        self.schema_ = Schema.of(attributes)
        self.classes_, self.missingness_ = labels.classes, holes
        self.probabilities_, self.embedding_ = findings.probabilities, findings.embedding
        self.settings_ = dataclasses.asdict(settings) | findings.chosen
        self.curve_, self.trial_ = findings.curve, findings.trial
        self.estimated_accuracy_, self.accuracy_interval_ = estimate_accuracy(findings, labels)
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
        check_is_fitted(self, "classes_")
        if graph is None and x is None and known_labels is None and observed is None:
            return self.probabilities_.copy()
        if graph is None or x is None:
            raise ValueError("Pass both a graph and its attributes x, or nothing at all.")
        graph, rows, attributes = read_nodes(graph, x, observed, self.schema_)
        nodes = count_nodes(graph)
        labels = np.full(nodes, np.nan) if known_labels is None else known_labels
        method = auto if isinstance(self.params_, auto.Params) else paper
        codes = read_known(rows.align("known_labels", labels, optional=True), nodes, self.classes_)
        return method.predict(self.params_, graph, attributes, codes)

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


def _check_memory(attributes: Attributes, classes: int, rank: int) -> None:
    x = attributes.values
    floats = 2 * x.size + x.shape[0] * (8 * min(rank, x.shape[1]) + 25 * classes)
    job = f"Classifying {x.shape[0]:,} nodes into {classes:,} classes"
    check_memory(4 * floats, job, on_device=True)

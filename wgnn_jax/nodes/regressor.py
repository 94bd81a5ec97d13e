"""Predicting a number for each node, with missing attributes."""

from typing import NamedTuple, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from wgnn_jax.arrays import check_choice
from wgnn_jax.embedding.pullback import Embedding
from wgnn_jax.graph.construct import GraphLike, count_nodes, placed
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import seed_of
from wgnn_jax.nodes import auto, likeness, metrics
from wgnn_jax.nodes.attributes import Missingness, Schema
from wgnn_jax.nodes.estimator import Job, NodeEstimator
from wgnn_jax.nodes.fitted_graph import Importances
from wgnn_jax.nodes.intervals import Intervals
from wgnn_jax.nodes.known import only
from wgnn_jax.nodes.labels import align_labels, read_numbers, split_targets
from wgnn_jax.nodes.reading import Matrix, read_nodes


class Unit(NamedTuple):
    """The device sees (y - origin) / size, which keeps its precision in float32."""

    origin: float
    size: float


class WGNNRegressor(NodeEstimator):
    """Predicts a number for a graph's nodes, from incomplete attributes and the numbers known.

    It is the default method of `WGNNClassifier`, with squared error in place of log loss.

    Args:
        preset: Only `"auto"`, since the published method has no form for numbers.
        random_state, estimate, explain: As for `WGNNClassifier`, whose other settings it takes too.
            Without `estimate` there are no intervals.

    Attributes:
        scores_: On the nodes whose number is unknown, as estimated from held-out ones: `r2`,
            `rmse`, and the `baseline_rmse` of guessing their mean. None without an estimate.
        out_of_fold_: `[nodes]`: for each training node, the prediction of a fit that did not see
            its number; NaN for the others.
        importances_, embedding_, missingness_, settings_, curve_: As for `WGNNClassifier`.

    Example:
        >>> import numpy as np, wgnn_jax as wg
        >>> path, x = wg.make_graph(np.arange(9), np.arange(1, 10)), np.arange(10.0)[:, None]
        >>> model = WGNNRegressor().fit(path, x, [0, 1, 2, None, 4, 5, 6, 7, 8, 9])
        >>> low, high = model.predict_interval(level=0.9)
        >>> bool(low[3] < 3 < high[3]), float(model.predict()[4])
        (True, 4.0)
    """

    # What a fit learns, and so what a saved model holds.
    params_: auto.Params
    schema_: Schema
    unit_: Unit
    predictions_: np.ndarray
    out_of_fold_: np.ndarray
    embedding_: Embedding
    missingness_: Missingness
    settings_: dict[str, object]
    curve_: np.ndarray
    scores_: dict[str, float] | None
    intervals_: Intervals | None
    expected_errors_: np.ndarray | None
    importances_: Importances | None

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
        """Learn from the nodes whose number is known.

        Args:
            y: `[nodes]` numbers, with NaN or None where unknown. A Series may leave those out.
            graph, x, train_mask, val_mask, observed, progress, mesh: As for `WGNNClassifier.fit`.

        Returns:
            This regressor.

        Raises:
            ValueError: If `y` holds anything but finite numbers, or as for `WGNNClassifier.fit`.
            MemoryError: If the job can't fit in the device's memory.
        """
        check_choice("The regressor's preset", self.preset, ("auto",))
        graph, rows, attributes = read_nodes(graph, x, observed)
        y, *masks = align_labels(rows, y, train_mask, val_mask)
        y, training, validation = split_targets(y, count_nodes(graph), *masks)
        used = training if validation is None else np.append(training, validation)
        numbers = np.full(len(y), np.nan)
        numbers[used] = read_numbers("y", y[used], len(used))
        unit = Unit(float(numbers[training].mean()), float(np.ptp(numbers[training])) or 1.0)
        standard, seed = (numbers - unit.origin) / unit.size, seed_of(self.random_state)
        job = Job(
            placed(graph, mesh),
            attributes,
            standard,
            training,
            validation,
            seed,
            progress or ignore,
        )

        findings, own = self._fit_default(job, standard)

        around, sample = self._keep(job, findings, own)
        self.unit_, trained = unit, only(numbers, training)
        self.predictions_ = self._in_units(findings.predictions, trained)
        self.out_of_fold_ = unit.origin + unit.size * findings.out_of_fold.astype(float)
        self.scores_ = self.intervals_ = self.expected_errors_ = None
        if sample is not None and around is not None:
            both = unit.size * sample.truth, unit.size * sample.predictions.astype(float)
            self.scores_ = metrics.errors(*both, sample.weights)
            self.intervals_ = Intervals.fit(sample)
            self.expected_errors_ = self.intervals_.expected(findings.predictions, around)
            self.expected_errors_[training] = 0
        return self

    def predict(
        self,
        graph: GraphLike | None = None,
        x: Matrix | None = None,
        known_labels: ArrayLike | None = None,
        *,
        observed: Matrix | None = None,
    ) -> np.ndarray:
        """Each node's number, in the fitted graph or, without a refit, in another.

        Args:
            graph, x, observed: As for `fit`, with the same attribute columns. With no arguments,
                the fitted graph is meant.
            known_labels: `[nodes]`, like `y`: the numbers that are known in that graph.

        Returns:
            `[nodes]`, in the order of the rows of `x`. A known number comes back as it is.

        Raises:
            ValueError: If only one of `graph` and `x` is given, the columns are not those of the
                fit, or ids can't be joined.
        """
        return self._predict(graph, x, known_labels, observed)[0]

    def predict_interval(
        self,
        graph: GraphLike | None = None,
        x: Matrix | None = None,
        known_labels: ArrayLike | None = None,
        *,
        level: float = 0.9,
        observed: Matrix | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bound each node's number. The bounds are wider where less is known around the node.

        Args:
            graph, x, known_labels, observed: As for `predict`.
            level: The share of the unknown numbers that such intervals should hold.

        Returns:
            The lower and the upper bounds, each `[nodes]`. Both equal a number that is known.

        Raises:
            ValueError: If `level` is not between 0 and 1, the fit made no estimate, or as for
                `predict`.
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, got {level}.")
        predicted, expected = self._predict(graph, x, known_labels, observed)
        if self.intervals_ is None or expected is None:
            raise ValueError("Intervals need an estimate, and so at least two known numbers.")
        half = self.unit_.size * self.intervals_.multiple(level) * expected
        return predicted - half, predicted + half

    def _predict(
        self,
        graph: GraphLike | None,
        x: Matrix | None,
        known_labels: ArrayLike | None,
        observed: Matrix | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The predictions, and the sizes to expect of their errors."""
        if not self._is_new(graph, x, known_labels, observed):
            return self.predictions_.copy(), self.expected_errors_
        graph, attributes, known = self._read_new(graph, x, known_labels, observed)
        origin, size = self.unit_
        seen = auto.look_at(self.params_, graph, self.schema_.cells(attributes))
        standard = np.asarray(auto.predict_from(self.params_, seen, (known - origin) / size))
        if self.intervals_ is None:
            return self._in_units(standard, known), None
        around = likeness.surroundings(seen.features.walk, attributes.hole_shares, ~np.isnan(known))
        expected = self.intervals_.expected(standard, around) * np.isnan(known)
        return self._in_units(standard, known), expected

    def _read_known(self, known_labels: ArrayLike, nodes: int) -> np.ndarray:
        return read_numbers("known_labels", known_labels, nodes)

    def _unit(self) -> tuple[float, float]:
        return self.unit_

    def _in_units(self, standard: np.ndarray, known: np.ndarray) -> np.ndarray:
        predicted = self.unit_.origin + self.unit_.size * standard.astype(float)
        return np.where(np.isnan(known), predicted, known)

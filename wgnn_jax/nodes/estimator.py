"""What the classifier and the regressor share: their arguments, and calling the default on them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wgnn_jax.arrays import check_count, on_cpu
from wgnn_jax.graph.construct import GraphLike
from wgnn_jax.graph.means import diffusion
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import key_of
from wgnn_jax.memory import check_memory
from wgnn_jax.nodes import auto, influence, likeness
from wgnn_jax.nodes.attributes import Attributes, Schema
from wgnn_jax.nodes.evaluation import Findings, Sample, stand_ins
from wgnn_jax.nodes.fitted_graph import FittedGraph
from wgnn_jax.nodes.known import only
from wgnn_jax.nodes.reading import Matrix, read_nodes

# The arguments that are not settings of a preset.
_OWN = "preset", "random_state", "estimate", "explain", "class_weight"


class Job(NamedTuple):
    """The checked input of a fit."""

    graph: Graph
    attributes: Attributes
    truth: np.ndarray  # [nodes]: positions among the classes, or numbers
    training: np.ndarray  # nodes
    validation: np.ndarray | None
    seed: int
    progress: Progress


@dataclasses.dataclass(repr=False, eq=False)
class NodeEstimator(BaseEstimator):
    """`WGNNClassifier` describes the arguments."""

    preset: str = "auto"
    random_state: int | None = 0
    _: dataclasses.KW_ONLY
    rank: int | None = None
    layers: int | None = None
    hops: int | None = None
    epsilon: float | None = None
    max_iterations: int | None = None
    tolerance: float | None = None
    fill: str | None = None
    cost: str | None = None
    hidden: int | Sequence[int] | None = None
    dropout: float | None = None
    learning_rate: float | None = None
    weight_decay: float | Sequence[float] | None = None
    max_epochs: int | None = None
    patience: int | None = None
    estimate: bool | None = None
    explain: bool = False

    def influences(
        self,
        nodes: ArrayLike,
        graph: GraphLike,
        x: Matrix | None,
        known_labels: ArrayLike,
        *,
        top: int = 5,
        observed: Matrix | None = None,
    ) -> pd.DataFrame:
        """Find the labelled nodes behind some predictions, by hiding nearby labels one at a time.

        Args:
            nodes: One position among the rows of `x`, or several. Their own labels are hidden.
            graph, x, known_labels, observed: As for `predict`.
            top: How many labelled nodes to give for each.

        Returns:
            A row for each pair, with the largest effects first: the positions `node` and
            `neighbor`, and the `effect` of the neighbour's label on the node's predicted number,
            or on the probability of its likeliest class.

        Raises:
            ValueError: If a node is out of range, the preset was `"paper"`, or as for `predict`.
        """
        check_is_fitted(self, "params_")
        if not isinstance(self.params_, auto.Params):
            raise ValueError('The "paper" preset does not use neighbours\' labels.')
        graph, attributes, known = self._read_new(graph, x, known_labels, observed)
        wanted, top = np.atleast_1d(np.asarray(nodes)), check_count("top", top)
        if wanted.dtype.kind not in "iu" or ((wanted < 0) | (wanted >= len(known))).any():
            raise ValueError(f"nodes must be positions from 0 to {len(known) - 1}, got {nodes!r}.")
        seen = auto.look_at(self.params_, graph, self.schema_.cells(attributes))
        origin, size = self._unit()
        found = influence.influences(
            self.params_, seen, (known - origin) / size, wanted.ravel(), top
        )
        rows = [(node, neighbor, size * effect) for node, neighbor, effect in found]
        table = pd.DataFrame(rows, columns=["node", "neighbor", "effect"])
        return table.astype({"node": int, "neighbor": int, "effect": float})

    def _given_settings(self) -> dict[str, object]:
        return {name: value for name, value in self.get_params().items() if name not in _OWN}

    def _fit_default(self, job: Job, known: np.ndarray) -> tuple[Findings, FittedGraph]:
        """`known` has all the targets, as `auto.fit` takes them."""
        settings = auto.choose_settings(self._given_settings())
        check_room(job.attributes, known[0].size, settings.rank, mesh_of(job.graph))
        schema, training = Schema.of(job.attributes), only(known, job.training)
        validation = None if job.validation is None else only(known, job.validation)
        fitted = auto.fit_folds(
            settings,
            key_of(job.seed),
            job.graph,
            schema.cells(job.attributes),
            training,
            validation,
            estimate=self.estimate is not False or self.explain,
            progress=job.progress,
        )
        own = FittedGraph(fitted, job.graph, job.attributes, schema, training)
        self.params_: Any = fitted.params  # Each estimator declares its own type.
        self.schema_ = schema
        return own.findings(), own

    def _keep(
        self, job: Job, findings: Findings, own: FittedGraph | None
    ) -> tuple[np.ndarray, Sample] | tuple[None, None]:
        """Set what both estimators learn; give the nodes' surroundings and a sample to judge by."""
        self.missingness_, self.embedding_ = job.attributes.missingness(), findings.embedding
        self.settings_ = dataclasses.asdict(self.params_.settings) | findings.chosen
        self.curve_, self.importances_ = findings.curve, None
        if self.explain and own is not None and findings.held.size:
            self.importances_ = own.importances(job.truth, job.seed, job.progress)
        if self.estimate is False or not findings.held.size:
            return None, None
        nodes = len(job.truth)
        walk = diffusion(job.graph, nodes) if own is None else own.fitted.seen.features.walk
        labelled = np.bincount(job.training, minlength=nodes) > 0
        around = likeness.surroundings(walk, job.attributes.hole_shares, labelled)
        deprive = None if own is None else own.deprive
        return around, stand_ins(findings, job.truth, job.training, around, deprive)

    def _is_new(self, graph: GraphLike | None, x: Matrix | None, *others: object) -> bool:
        """Whether the arguments of a prediction name a graph, or leave the fitted one meant."""
        check_is_fitted(self, "params_")
        if graph is None and x is None and all(other is None for other in others):
            return False
        if graph is None or (x is None and not self.schema_.is_empty):
            raise ValueError("Pass both a graph and its attributes x, or nothing at all.")
        return True

    def _read_new(
        self,
        graph: GraphLike | None,
        x: Matrix | None,
        known_labels: ArrayLike | None,
        observed: Matrix | None,
    ) -> tuple[Graph, Attributes, np.ndarray]:
        joined, rows, attributes = read_nodes(graph, x, observed, self.schema_)
        nodes = len(attributes.blank)
        labels = np.full(nodes, np.nan) if known_labels is None else known_labels
        aligned = rows.align("known_labels", labels, optional=True)
        return joined, attributes, self._read_known(aligned, nodes)

    def _read_known(self, known_labels: ArrayLike, nodes: int) -> np.ndarray:
        """One-hot rows, or numbers."""
        raise NotImplementedError

    def _unit(self) -> tuple[float, float]:
        """The origin and the size by which targets are scaled for the device."""
        return 0.0, 1.0


def check_room(attributes: Attributes, outputs: int, rank: int, mesh: Mesh | None = None) -> None:
    """Refuse a fit that a device's memory can't hold its share of."""
    x = attributes.values
    floats = 2 * x.size + x.shape[0] * (8 * min(rank, x.shape[1]) + 25 * outputs)
    job = f"Predicting {outputs:,} values for each of {x.shape[0]:,} nodes"
    # The CPU devices of a host share its memory.
    shares = 1 if mesh is None else mesh.size // (len(mesh.local_devices) if on_cpu() else 1)
    check_memory(4 * floats / shares, job, on_device=True)

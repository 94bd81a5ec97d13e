"""The default's base models: several cheap predictors, each of which scores every node."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import AnyArray, matmul
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.shards import by_rows
from wgnn_jax.nodes import adjacency, label_spreading, network, own_attributes, ridge
from wgnn_jax.nodes.context import Context, nearby_targets
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.padding import resized
from wgnn_jax.nodes.targets import Folds, Targets

# Labels are many if they are more than both of the first two give; or if they are on this share of
# the nodes, and at least this count. Known numbers only have to reach the count.
_LABELS_A_CLASS, _LABELS_A_FACTOR = 25, 2
_LARGE_SHARE, _LEAST_COUNT = 0.2, 20
_CONTEXT_PENALTY = 10.0  # For standardised columns.


class BaseModels(NamedTuple):
    on_depths: ridge.Linear
    on_pattern: ridge.Linear
    prior: Array  # [outputs]: the mean of the targets
    # The rest are for many labels.
    on_attributes: ridge.Linear | None = None
    on_context: ridge.Linear | None = None
    networks: tuple[network.Network, ...] = ()  # Their mean is one base model.

    def with_width(self, width: int) -> "BaseModels":
        """For the same table with columns of padding, or without them."""
        if (own := self.on_attributes) is None:
            return self
        return self._replace(on_attributes=own._replace(weights=resized(own.weights, width)))


class Seen(NamedTuple):
    """All that the base models see of a graph, but for its targets."""

    features: Features
    context: Context | None  # None if the labels are few
    depths: Array  # of label spreading


class Scores(NamedTuple):
    """The base models' scores, `[models, nodes, outputs]`, in the order of a blend's weights."""

    on_features: Array
    spread: Array  # comes last
    # The rest are for many labels. Those that see nearby targets have one more axis in front, for
    # their scores with those targets and without.
    on_attributes: Array | None = None
    on_context: Array | None = None
    networks: Array | None = None
    adjacency: Array | None = None

    def parts(self, aided: Array | bool) -> list[Array]:
        """With the nearby targets if `aided`, and otherwise without."""
        seeing = [x[1 - aided] for x in (self.on_context, self.networks) if x is not None]
        parts = self.on_features, self.on_attributes, *seeing, self.adjacency, self.spread
        return [part for part in parts if part is not None]

    def usable(self, many: Array, aided: bool) -> Array:
        """Which of the models mean anything, with or without `many` labels and any known target."""
        parts = self.parts(aided)
        between = [many, many, many, many & aided][: len(parts) - 2]
        flags: list[Array | bool] = [True, *between, aided]
        return jnp.concatenate(list(map(jnp.full, map(len, parts), flags)))


def has_many_labels(count: AnyArray, nodes: int, classes: int | None, factors: int) -> AnyArray:
    """Whether there are enough for the MLP and the regressions that join it."""
    if classes is None:
        return count >= _LEAST_COUNT
    plenty = count > max(_LABELS_A_FACTOR * factors, _LABELS_A_CLASS * classes)
    return plenty | (count >= max(_LEAST_COUNT, _LARGE_SHARE * nodes))


@quick_jit(optimize=False)
def hold_out(folds: Folds, fold: Array, features: Features) -> tuple[Targets, Targets, Array]:
    """The targets that train without `fold`, by row and by node; and their mean."""
    kept = folds.without(fold)
    by_node = by_rows(folds.on_nodes(kept, len(features.factors)), features.walk.mesh)
    return kept, by_node, kept.mean()


def inputs_of(seen: Seen, targets: Targets, prior: Array) -> network.Inputs:
    features, context, _ = seen
    nearby = context and nearby_targets(features.walk, context.two_hops, targets, prior)
    return network.Inputs(features, context, nearby)


def fit_ridges(inputs: network.Inputs, rows: Array, kept: Targets, targets: Targets) -> BaseModels:
    """All but the networks. `kept` are the `targets` at the `rows`."""
    models = _fit_on_rows(inputs, rows, kept, targets)
    if inputs.context is None:
        return models
    own = own_attributes.fit(inputs.features, rows, kept, targets, inputs.features.walk.mesh)
    return models._replace(on_attributes=own)


@quick_jit(optimize=False)
def _fit_on_rows(
    inputs: network.Inputs, rows: Array, kept: Targets, targets: Targets
) -> BaseModels:
    chosen, kept = ridge.rows_to_fit(inputs.features.walk.mesh, rows, kept, targets)
    models = BaseModels(*ridge.fit_on_features(inputs.features, chosen, kept), kept.mean())
    if inputs.context is None:
        return models
    columns = jnp.hstack([x[chosen] for x in _context_columns(inputs)])
    return models._replace(on_context=ridge.fit(columns, kept, (_CONTEXT_PENALTY,)))


def scores(models: BaseModels, seen: Seen, targets: Targets) -> Scores:
    walk, inputs = seen.features.walk, inputs_of(seen, targets, models.prior)
    spread = label_spreading.spread(walk, targets, seen.depths)
    on_features, on_attributes, on_context = _ridge_scores(models._replace(networks=()), inputs)
    outputs = [network.scores(each, inputs) for each in models.networks]
    return Scores(
        on_features,
        label_spreading.scores(spread, targets.numerical),
        on_attributes,
        on_context,
        _mean(outputs) if len(outputs) > 1 else next(iter(outputs), None),
        seen.context and adjacency.scores(walk, targets, models.prior),
    )


@quick_jit()
def _ridge_scores(
    models: BaseModels, inputs: network.Inputs
) -> tuple[Array, Array | None, Array | None]:
    on_attributes = on_context = None
    if models.on_attributes is not None:
        on_attributes = own_attributes.scores(
            models.on_attributes, inputs.features, len(models.prior)
        )
    if (linear := models.on_context) is not None:
        *others, targets = _context_columns(inputs)
        unaided = network.Blocks(others) @ linear.weights[: -targets.shape[1]] + linear.bias[None]
        aided = unaided + matmul(targets, linear.weights[-targets.shape[1] :])
        on_context = jnp.stack([aided, unaided])[:, None]
    on_features = ridge.scores(models.on_depths, models.on_pattern, inputs.features)
    return on_features, on_attributes, on_context


def _context_columns(inputs: network.Inputs) -> list[Array]:
    assert inputs.context is not None
    assert inputs.nearby_targets is not None
    # Means of targets vary much less than the standardised columns do.
    return [*inputs.context[:3], 3 * inputs.nearby_targets]


@quick_jit(optimize=False)
def _mean(outputs: list[Array]) -> Array:
    return sum(outputs[1:], outputs[0]) / len(outputs)

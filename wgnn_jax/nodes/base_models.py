"""The default's base models: several cheap predictors, each of which scores every node."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.arrays import AnyArray
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.nodes import adjacency, label_spreading, network, ridge
from wgnn_jax.nodes.context import Context, nearby_targets
from wgnn_jax.nodes.features import Features
from wgnn_jax.nodes.targets import Folds, Targets

# Labels are many if they are more than both of the first two give; or if they are on this share of
# the nodes, and at least this count. Known numbers only have to reach the count.
_LABELS_A_CLASS, _LABELS_A_FACTOR = 25, 2
_LARGE_SHARE, _LEAST_COUNT = 0.2, 20
_CONTEXT_PENALTIES = (10.0,)  # For standardised columns.


class BaseModels(NamedTuple):
    on_depths: ridge.Linear
    on_pattern: ridge.Linear
    prior: Array  # [outputs]: the mean of the targets
    # The rest are for many labels.
    on_attributes: ridge.Linear | None = None
    on_context: ridge.Linear | None = None
    networks: tuple[network.Network, ...] = ()  # Their mean is one base model.


class Seen(NamedTuple):
    """All that the base models see of a graph, but for its targets."""

    features: Features
    context: Context | None  # None if the labels are few
    depths: Array  # of label spreading


def has_many_labels(count: AnyArray, nodes: int, classes: int | None, factors: int) -> AnyArray:
    """Whether there are enough for the MLP and the regressions that join it."""
    if classes is None:
        return count >= _LEAST_COUNT
    plenty = count > max(_LABELS_A_FACTOR * factors, _LABELS_A_CLASS * classes)
    return plenty | (count >= max(_LEAST_COUNT, _LARGE_SHARE * nodes))


@quick_jit(optimize=False)
def hold_out(
    folds: Folds, fold: Array, features: Features, labelled: bool
) -> tuple[Targets, Targets, Array]:
    """The targets that train without `fold`, by row and by node; and their mean."""
    kept = folds.without(fold).only(jnp.full(len(folds.rows), labelled))
    return kept, folds.on_nodes(kept, len(features.factors)), kept.mean()


def inputs_of(seen: Seen, targets: Targets, prior: Array) -> network.Inputs:
    features, context, _ = seen
    nearby = context and nearby_targets(features.walk, context.two_hops, targets, prior)
    return network.Inputs(features, context, nearby)


@quick_jit()
def fit_ridges(inputs: network.Inputs, rows: Array, kept: Targets, targets: Targets) -> BaseModels:
    """All but the networks. `kept` are the `targets` at the `rows`."""
    models = BaseModels(*ridge.fit_on_features(inputs.features, rows, kept), kept.mean())
    if inputs.context is None:
        return models
    return models._replace(
        on_attributes=ridge.fit_on_attributes(inputs.features.own, targets),
        on_context=ridge.fit(_context_columns(inputs)[rows], kept, _CONTEXT_PENALTIES),
    )


def scores(models: BaseModels, seen: Seen, targets: Targets) -> list[Array]:
    """Parts of `[models, nodes, outputs]`."""
    walk, inputs = seen.features.walk, inputs_of(seen, targets, models.prior)
    parts = [ridge.scores(models.on_depths, models.on_pattern, seen.features)]
    if models.networks:
        outputs = [network.scores(each, inputs) for each in models.networks]
        parts += [_ridge_scores(models._replace(networks=()), inputs), _mean(outputs)]
    if seen.context is not None:
        parts.append(adjacency.scores(walk, targets, models.prior))
    sums = label_spreading.spread(walk, targets, seen.depths)
    return [*parts, label_spreading.scores(sums, targets.numerical)]


def usable(parts: list[Array], many: Array, labelled: Array | bool) -> Array:
    """Which of the `scores` mean anything, with or without `many` labels and any known target."""
    sizes = [len(part) for part in parts]
    between = [many, many, many & labelled][: len(parts) - 2]
    flags = zip([True, *between, labelled], sizes, strict=True)
    return jnp.concatenate([jnp.full(size, flag) for flag, size in flags])


@quick_jit()
def _ridge_scores(models: BaseModels, inputs: network.Inputs) -> Array:
    assert models.on_attributes is not None
    parts = [models.on_attributes.scores(inputs.features.own, len(models.prior))]
    if models.on_context is not None:
        parts.append(models.on_context.scores(_context_columns(inputs), len(models.prior)))
    return jnp.concatenate(parts)


def _context_columns(inputs: network.Inputs) -> Array:
    assert inputs.context is not None
    assert inputs.nearby_targets is not None
    # Means of targets vary much less than the standardised columns do.
    return jnp.hstack([*inputs.context[:3], 3 * inputs.nearby_targets])


@quick_jit(optimize=False)
def _mean(outputs: list[Array]) -> Array:
    return sum(outputs[1:], outputs[0]) / len(outputs)

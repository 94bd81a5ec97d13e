"""Stacking: blend the base models' scores, smooth the result along the graph, and blend again.

Both blends are weighed on targets that the base models have not seen.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wgnn_jax.arrays import AnyArray, Tree, is_traced, padded
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.nodes import base_models, label_spreading
from wgnn_jax.nodes.base_models import Seen
from wgnn_jax.nodes.blend import Blend, fit_blend
from wgnn_jax.nodes.targets import Folds, Targets

# How hard each blend's weights are pulled towards each other. The first has more, and more alike.
_MODEL_EVENNESS = 0.1
_SMOOTHING_EVENNESS = 0.03
# The weights are few, so more held-out targets than this would only cost time.
_MOST_HELD = 4096
# Up to this many nodes × outputs, each fold's scores are kept. Beyond it they are computed twice.
_REMEMBERED_CELLS = 2**20


class Blends(NamedTuple):
    of_models: Blend
    of_smoothings: Blend


class Stack(NamedTuple):
    with_labels: Blends
    without_labels: Blends  # for graphs on which no target is known


class Member(NamedTuple):
    """One fit of the base models. The final one holds out only the validation labels."""

    fold: Array | int
    models: base_models.BaseModels


class Stacked(NamedTuple):
    stacks: list[Stack]  # one for each member
    held_out: Array  # [room, outputs]: for each row, the prediction of the member that held it out
    curves: tuple[Array, Array]  # of the final member's two blends


def each(function: Callable[..., Tree], traced: bool, *columns: Sequence) -> list[Tree]:
    """`map`: a compiled loop when tracing, and otherwise calls that share their programs."""
    if not traced or len(columns[0]) < 2:
        return list(map(function, *columns))
    stacked = [jax.tree.map(lambda *x: jnp.stack(x), *column) for column in columns]
    results = jax.lax.map(lambda items: function(*items), stacked)
    return [jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(columns[0]))]


def fit_stack(
    seen: Seen, folds: Folds, members: list[Member], validated: bool, many: AnyArray
) -> Stacked:
    """Weigh the `members`, of which the final one is last, on the targets that they held out.

    If the caller `validated`, only the validation labels weigh. Otherwise the folds do, and each
    fold's own blends are weighed on the others.
    """
    traced, (*others, final) = is_traced(seen, folds), members
    judging = [final] if validated else others
    roomy = len(seen.features.factors) * len(final.models.prior) <= _REMEMBERED_CELLS

    def fit_blends(judging: list[Member], labelled: bool, apart: list[Member]) -> tuple:
        """Blends for each of `apart`, weighed on what the `judging` members held out."""
        ids = [member.fold for member in judging]

        def weigh(scores: list[Array], usable: AnyArray, evenness: float) -> tuple:
            def without(fold: Array) -> tuple[Blend, Array]:
                return fit_blend(*_judged(scores, usable, folds, ids, fold, validated), evenness)

            return tuple(zip(*each(without, traced, [m.fold for m in apart]), strict=True))

        def first(member: Member) -> tuple[Array, Array, list[Array] | None]:
            scores = base_models.scores(member.models, seen, shown(member, labelled))
            return *_at_judged(
                scores, folds, many, labelled
            ), scores if roomy or validated else None

        at_rows, usable, scores = zip(*each(first, traced, judging), strict=True)
        of_models, curves = weigh(list(at_rows), usable[0], _MODEL_EVENNESS)
        own = (of_models * len(judging))[: len(judging)]
        smoothings = each(partial(smoothed, labelled), traced, judging, own, scores)
        # The smoothings are padded to the number of models, so that both fits share a program.
        padding = np.arange(len(usable[0])) < len(seen.depths)
        longer, more = weigh(smoothings, padding, _SMOOTHING_EVENNESS)
        of_smoothings = [_unpadded(blend, len(seen.depths)) for blend in longer]
        return list(map(Blends, of_models, of_smoothings)), smoothings, (curves[-1], more[-1])

    def shown(member: Member, labelled: bool) -> Targets:
        return base_models.hold_out(folds, member.fold, seen.features, labelled)[1]

    def smoothed(labelled: bool, member: Member, blend: Blend, scores: list | None = None) -> Array:
        targets = shown(member, labelled)
        scores = scores or base_models.scores(member.models, seen, targets)
        return _smoothings_at(_spread((blend, blend), seen, scores, targets), folds)

    blends, smoothings, curves = fit_blends(judging, True, [final] if validated else members)
    if validated:
        blends *= len(members)
        of_models = [blends[0].of_models] * len(others)
        smoothings = each(partial(smoothed, True), traced, others, of_models) + smoothings
    # On a large graph, two folds are enough for the rarer case.
    unaided = fit_blends(judging if roomy else judging[:2], False, [final])[0][0]
    ids = [member.fold for member in members[: len(smoothings)]]
    held_out = _held_out(blends[: len(ids)], smoothings, ids, folds)
    return Stacked([Stack(aided, unaided) for aided in blends], held_out, curves)


def predict(stack: Stack, seen: Seen, scores: list[Array], targets: Targets) -> Array:
    """`[nodes, outputs]`, from the base models' `scores`."""
    of_models, of_smoothings = zip(*stack, strict=True)
    return _finish(of_smoothings, _spread(of_models, seen, scores, targets), targets)


def _spread(
    of_models: tuple[Blend, ...], seen: Seen, scores: list[Array], targets: Targets
) -> Array:
    everywhere = _known_or_predicted(of_models, scores, targets)
    return label_spreading.spread(seen.features.walk, everywhere, seen.depths)


def _predictions(blends: tuple[Blend, ...], scores: Array, targets: Targets) -> Array:
    """By the first of two `blends`; or by the second, if no target is known."""
    blend = jax.tree.map(lambda a, b: jnp.where(targets.shown.any(), a, b), *blends)
    return targets.predictions(blend(scores))


@quick_jit()
def _known_or_predicted(
    blends: tuple[Blend, ...], scores: list[Array], targets: Targets
) -> Targets:
    predicted = _predictions(blends, jnp.concatenate(scores), targets)
    values = jnp.where(targets.shown > 0, targets.values, predicted)
    return Targets(values, jnp.ones_like(targets.shown), targets.numerical)


@quick_jit(optimize=False)
def _finish(blends: tuple[Blend, ...], sums: Array, targets: Targets) -> Array:
    return _predictions(blends, label_spreading.smoothings(sums, targets.numerical), targets)


@quick_jit(optimize=False)
def _at_judged(
    scores: list[Array], folds: Folds, many: Array, labelled: bool
) -> tuple[Array, Array]:
    """The scores of the rows that weigh the blends, and which models are usable."""
    at_rows = jnp.concatenate([part[:, folds.rows[:_MOST_HELD]] for part in scores])
    return at_rows, base_models.usable(scores, many, labelled)


@quick_jit(optimize=False)
def _smoothings_at(sums: Array, folds: Folds) -> Array:
    return label_spreading.smoothings(sums[:, folds.rows], folds.targets.numerical)


def _merged(by_member: list[Array], ids: list[Array], fold: Array) -> Array:
    """Arrays `[any, rows, outputs]` as one, with each row from the member that held it out."""
    merged = by_member[0][:, : len(fold)]
    for held, part in zip(ids[1:], by_member[1:], strict=True):
        merged = jnp.where((fold == held)[None, :, None], part[:, : len(fold)], merged)
    return merged


@quick_jit(optimize=False)
def _judged(
    scores: list[Array], usable: Array, folds: Folds, ids: list, apart: Array, validated: bool
) -> tuple[Array, Targets, Array]:
    """For `fit_blend`: what the members `ids` held out, but for the fold that is set `apart`."""
    fold, targets = folds.fold[:_MOST_HELD], folds.targets.at(slice(_MOST_HELD))
    held = (fold[None] == jnp.stack(ids)[:, None]).any(axis=0) & (validated | (fold != apart))
    # With no label to spare, the base models are weighed on the labels that they were fitted to.
    return padded(_merged(scores, ids, fold), len(usable)), targets.only(held | ~held.any()), usable


@quick_jit("count", optimize=False)
def _unpadded(blend: Blend, count: int) -> Blend:
    return Blend(blend.weights[:count], blend.offsets)


@quick_jit(optimize=False)
def _held_out(blends: list[Blends], smoothings: list[Array], ids: list, folds: Folds) -> Array:
    outputs = [own.of_smoothings(x)[None] for own, x in zip(blends, smoothings, strict=True)]
    return folds.targets.predictions(_merged(outputs, ids, folds.fold)[0])

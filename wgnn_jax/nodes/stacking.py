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
from jax.sharding import Mesh

from wgnn_jax.arrays import AnyArray, Tree, is_traced, padded
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.shards import FEW_ENTRIES, by_rows, whole
from wgnn_jax.nodes import base_models, label_spreading
from wgnn_jax.nodes.base_models import Scores, Seen
from wgnn_jax.nodes.blend import Blend, fit_blends
from wgnn_jax.nodes.network import Network
from wgnn_jax.nodes.targets import Folds, Targets

# How hard each blend's weights are pulled towards each other. The first has more, and more alike.
_MODEL_EVENNESS = 0.1
_SMOOTHING_EVENNESS = 0.03
# The weights are few, so more held-out targets than this would only cost time.
_MOST_HELD = 4096
# Up to this many nodes × outputs, each fold's scores are kept. Beyond it they are computed twice.
_REMEMBERED_CELLS = 2**21
# Beyond this many nodes, two folds are enough to weigh the smoothings for graphs with no label.
_FEW_NODES, _ENOUGH_FOLDS = 10_000, 2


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

    def with_networks(self, *networks: Network) -> "Member":
        return Member(self.fold, self.models._replace(networks=networks))


class Stacked(NamedTuple):
    stacks: list[Stack]  # one for each member
    predictions: Array  # [nodes, outputs]: the final member's
    held_out: Array  # [room, outputs]: for each row, the prediction of the member that held it out
    curves: tuple[Array, Array]  # of the two blends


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
    traced, (*others, final), nodes = is_traced(seen, folds), members, seen.features.nodes
    judges, mesh = [final] if validated else others, seen.features.walk.mesh
    remember = validated or nodes * len(final.models.prior) <= _REMEMBERED_CELLS
    # Each of these folds is left out of one of the blends.
    apart = [member.fold for member in ([final] if validated else members)]

    def score(member: Member) -> tuple[Targets, Scores]:
        targets = base_models.hold_out(folds, member.fold, seen.features)[1]
        return targets, base_models.scores(member.models, seen, targets)

    def judge(member: Member) -> tuple:
        scored = score(member)
        return *_at_judged(scored[1], folds, many, mesh), scored if remember else None

    def weigh(
        scores: list[Array], usable: AnyArray, count: int, evenness: float
    ) -> tuple[list[Blend], Array]:
        """For each member, a blend of `count` things, from the first judges' `scores` of them."""
        # Repeats fill a shorter list, so that every call shares one program.
        held = [(judges[i % len(scores)].fold, scores[i % len(scores)]) for i in range(len(judges))]
        blends, curve = _weigh(held, usable, folds, apart, validated, evenness)
        return [_pick(blends, i % len(apart), count) for i in range(len(members))], curve

    def smooth(aided: bool, member: Member, blend: Blend, scored: tuple | None) -> tuple:
        targets, scores = scored or score(member)
        return _smoothings_at(
            _spread((blend, blend), seen, scores, targets, aided), folds, models, mesh
        )

    # Blend the base models, for graphs with labels and for those without.
    at_rows, (usable, *_), scored = zip(*each(judge, traced, judges), strict=True)
    models, depths = len(usable[0]), len(seen.depths)
    (of_models, first_curve), (unaided_models, _) = (
        weigh([x[case] for x in at_rows], usable[case], models, _MODEL_EVENNESS) for case in (0, 1)
    )

    # Smooth each member's predictions.
    targets, scores = scored[0] if validated else score(final)
    sums = _spread((of_models[-1], of_models[-1]), seen, scores, targets, True)
    remembered = [None] * len(others) if validated else scored
    smoothed = each(partial(smooth, True), traced, others, of_models[:-1], remembered)
    smoothed.append(_smoothings_at(sums, folds, models, mesh))
    some = slice(len(judges) if nodes <= _FEW_NODES else min(len(judges), _ENOUGH_FOLDS))
    unaided = each(partial(smooth, False), traced, judges[some], unaided_models[some], scored[some])

    # Blend the smoothings.
    (of_smoothings, second_curve), (unaided_smoothings, _) = (
        weigh([x[1] for x in judged], np.arange(models) < depths, depths, _SMOOTHING_EVENNESS)
        for judged in (smoothed[-1:] if validated else smoothed[:-1], unaided)
    )

    with_labels = map(Blends, of_models, of_smoothings)
    stacks = list(map(Stack, with_labels, map(Blends, unaided_models, unaided_smoothings)))
    predictions = _finish((of_smoothings[-1], unaided_smoothings[-1]), sums, targets)
    held_out = _held_out([m.fold for m in members], of_smoothings, [x[0] for x in smoothed], folds)
    return Stacked(stacks, predictions, whole(held_out, mesh), (first_curve, second_curve))


def predict(stack: Stack, seen: Seen, scores: Scores, targets: Targets) -> Array:
    """`[nodes, outputs]`, from the base models' `scores`."""
    of_models, of_smoothings = zip(*stack, strict=True)
    return _finish(of_smoothings, _spread(of_models, seen, scores, targets, True), targets)


def _spread(
    of_models: tuple[Blend, ...], seen: Seen, scores: Scores, targets: Targets, aided: bool
) -> Array:
    everywhere = _known_or_predicted(of_models, scores, targets, aided)
    return label_spreading.spread(seen.features.walk, everywhere, seen.depths)


def _either(blends: tuple[Blend, ...], targets: Targets) -> Blend:
    """The first of two `blends`; or the second, if no target is known."""
    return jax.tree.map(lambda a, b: jnp.where(targets.shown.any(), a, b), *blends)


@quick_jit(optimize=False)
def _known_or_predicted(
    blends: tuple[Blend, ...], scores: Scores, targets: Targets, aided: Array | bool
) -> Targets:
    """Unless it is `aided`, as if no target were known."""
    predicted = targets.predictions(_either(blends, targets)(*scores.parts(aided)))
    values = jnp.where(aided & (targets.shown > 0), targets.values, predicted)
    return Targets(values, jnp.ones_like(targets.shown), targets.numerical)


@quick_jit(optimize=False)
def _finish(blends: tuple[Blend, ...], sums: Array, targets: Targets) -> Array:
    smoothings = label_spreading.smoothings(sums, targets.numerical)
    return targets.predictions(_either(blends, targets)(smoothings))


@quick_jit("mesh", optimize=False)
def _at_judged(
    scores: Scores, folds: Folds, many: Array, mesh: Mesh | None
) -> tuple[list[Array], list[Array]]:
    """With labels and without: the scores of the rows that weigh, and which models are usable."""
    at_rows = jax.tree.map(lambda x: x[..., folds.rows[:_MOST_HELD], :], scores)
    return (
        [_shared_out(jnp.concatenate(at_rows.parts(aided)), mesh) for aided in (True, False)],
        [scores.usable(many, aided) for aided in (True, False)],
    )


@quick_jit("models", "mesh", optimize=False)
def _smoothings_at(
    sums: Array, folds: Folds, models: int, mesh: Mesh | None
) -> tuple[Array, Array]:
    """At every row; and at those that weigh, in the shape of the `models`' scores there."""
    # A program that needs only the few rows that weigh then never gathers the others.
    everywhere, weighing = (
        label_spreading.smoothings(_shared_out(sums[:, rows], mesh), folds.targets.numerical)
        for rows in (folds.rows, folds.rows[:_MOST_HELD])
    )
    return everywhere, padded(weighing, models)


def _shared_out(scores: Array, mesh: Mesh | None) -> Array:
    """`[any, rows, outputs]`, split by rows over a mesh unless they are few."""
    return by_rows(scores, mesh, 1) if scores[0].size > FEW_ENTRIES else whole(scores, mesh)


def _merged(by_member: list[tuple[Array, Array]], fold: Array) -> Array:
    """Folds' arrays `[any, rows, outputs]` as one, with each row from the fit that held it out."""
    (_, merged), *others = by_member
    for held, part in others:
        merged = jnp.where((fold == held)[None, :, None], part, merged)
    return merged


@quick_jit("validated")
def _weigh(
    held: list[tuple[Array, Array]],
    usable: Array,
    folds: Folds,
    apart: list[Array],
    validated: bool,
    evenness: float,
) -> tuple[Blend, Array]:
    """A blend for each fold that is set `apart`, weighed on the scores that the others `held`."""
    fold, targets = folds.fold[:_MOST_HELD], folds.targets.at(slice(_MOST_HELD))
    judged = (fold[None] == jnp.stack([own for own, _ in held])[:, None]).any(axis=0)
    counted = judged[None] & (validated | (fold[None] != jnp.stack(apart)[:, None]))
    # With no label to spare, the base models are weighed on the labels that they were fitted to.
    counted |= ~counted.any(axis=1, keepdims=True)
    return fit_blends(_merged(held, fold), targets, counted, usable, evenness)


@quick_jit("count", optimize=False)
def _pick(blends: Blend, index: int, count: int) -> Blend:
    """One of the `blends`, with its first `count` weights."""
    return Blend(blends.weights[index, :count], blends.offsets[index])


@quick_jit(optimize=False)
def _held_out(
    held: list[Array], blends: list[Blend], smoothings: list[Array], folds: Folds
) -> Array:
    """Each row's prediction by the member that `held` its fold out."""
    outputs = [blend(own)[None] for blend, own in zip(blends, smoothings, strict=True)]
    return folds.targets.predictions(_merged(list(zip(held, outputs, strict=True)), folds.fold)[0])

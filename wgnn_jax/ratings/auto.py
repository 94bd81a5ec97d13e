"""The default completer: a Bayesian factorisation of the ratings, and a model of who chooses what.

The numbered steps are those of docs/method.md. Each is compiled apart, so that a plain call can
report its progress. Under `jit` they all become one program.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial

import jraph
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, check_choice, check_count, is_traced, namespace
from wgnn_jax.graph.compiling import compiled_ahead
from wgnn_jax.learning.progress import Progress, Report, ignore
from wgnn_jax.learning.settings import override
from wgnn_jax.ratings import chain, gibbs
from wgnn_jax.ratings.choices import Choices, fit_tastes, order_items
from wgnn_jax.ratings.chunks import Chunks
from wgnn_jax.ratings.ease import covered_items, fit_ease
from wgnn_jax.ratings.evaluation import Held, Judgement, held_count, hold_out_evenly
from wgnn_jax.ratings.factorisation import Factorisation, Rows
from wgnn_jax.ratings.features import prior_of
from wgnn_jax.ratings.feedback import KINDS
from wgnn_jax.ratings.layout import Layout, Problem
from wgnn_jax.ratings.lists import FIRST, LAST, to_device
from wgnn_jax.ratings.model import Fitted, Params, as_pairs, as_ratings
from wgnn_jax.ratings.neighbours import find_neighbours
from wgnn_jax.ratings.ranking import RANKINGS, check_has_ratings
from wgnn_jax.ratings.shortlist import shortlists, usual_length
from wgnn_jax.ratings.sides import embed_attributes
from wgnn_jax.ratings.spectrum import Spectrum, factorise_pattern, pattern_of
from wgnn_jax.ratings.weighing import default_weights, judged_users, weigh

# If a smaller share of the pairs is held out, the choices are not worth fitting again with them.
_WORTH_REFITTING = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    rank: int = 14  # With the bias and the rating, a row of a Gram matrix is 16 wide.
    layers: int = 1  # Only the product of these two matters: the deepest view of a side graph.
    hops: int = 4  # The ratings' table in docs/benchmarks.md shows what the hops add.
    rank_by: str = "choice"


def choose_settings(density: float, given: Mapping[str, object]) -> Settings:
    """The defaults, whatever the matrix's `density`, under the caller's settings."""
    settings = override(Settings(), given, "auto")
    for name in ("rank", "layers", "hops"):
        check_count(name, getattr(settings, name))
    check_choice("rank_by", settings.rank_by, RANKINGS)
    return settings


def fit(
    key: Array,
    users: ArrayLike,
    items: ArrayLike,
    ratings: ArrayLike | None = None,
    *,
    shape: tuple[int, int] | None = None,
    user_graph: jraph.GraphsTuple | None = None,
    item_graph: jraph.GraphsTuple | None = None,
    user_attributes: ArrayLike | None = None,
    item_attributes: ArrayLike | None = None,
    feedback: str | None = None,
    **settings: object,
) -> Params:
    """Fit the default model of ratings. It is pure, and works under `jit` and under `vmap`.

    This is what `WGNNCompleter` calls. Only shapes are checked.

    Args:
        key: A JAX random key, for the SVD, the held-out pairs and the sampler.
        users, items: `[pairs]` positions counted from 0, in any order, with each pair once.
        ratings: `[pairs]` numbers, or None for clicks.
        shape: The numbers of users and of items, as Python integers. By default they are read from
            the attributes, the graphs or the positions; which can't be done if those are traced.
        user_graph, item_graph: A `jraph.GraphsTuple` with a node for each user, or for each item.
        user_attributes, item_attributes: `[users, any]` and `[items, any]`, with NaN in the holes.
        feedback: `"ratings"`, `"counts"` (positive numbers with a long tail) or `"clicks"`. By
            default it is the first if there are `ratings`, and otherwise the last.
        settings: Any of `rank`, `layers`, `hops` and `rank_by`, as for `WGNNCompleter`. They must
            be static, as must `feedback`.

    Returns:
        The parameters, a pytree of arrays.

    Raises:
        ValueError: If the shapes disagree, or a setting is out of range or unknown.
        TypeError: If `shape` is needed and is not given.

    Example:
        >>> import jax, wgnn_jax as wg
        >>> users, items, ratings = [0, 0, 1, 1, 2], [0, 1, 0, 2, 1], [5, 3, 4, 1, 2]
        >>> params = wg.ratings.fit(jax.random.key(0), users, items, ratings)
        >>> wg.ratings.recommend(params, [0], top=2)[0].tolist()
        [[2, -1]]
    """
    pairs, chosen = as_pairs(users, items), choose_settings(0, settings)
    graphs, attributes = (user_graph, item_graph), (user_attributes, item_attributes)
    feedback = feedback or ("clicks" if ratings is None else "ratings")
    check_choice("feedback", feedback, KINDS)
    values = as_ratings(None if feedback == "clicks" else ratings, len(pairs[0]))
    sizes = shape or tuple(map(_count, pairs, graphs, attributes))
    shape = check_count("shape[0]", sizes[0]), check_count("shape[1]", sizes[1])
    problem = Problem.sorted(*pairs, values, shape, graphs, attributes, feedback)
    return fit_problem(chosen, problem, key).params


def fit_problem(
    settings: Settings, problem: Problem, key: Array, progress: Progress = ignore
) -> Fitted:
    """`fit`, with all that it finds."""
    if settings.rank_by == "rating":
        check_has_ratings(problem.feedback != "clicks")
    # 1. Hold some pairs out, and list the pairs by user and by item.
    scale, z = problem.standardised()
    held = hold_out_evenly(key, problem.users, problem.items, z)
    layout = Layout.of(problem, z, held)
    pattern = pattern_of(layout.lists)
    chunks = [] if problem.feedback == "clicks" else list(map(Chunks.of, layout.lists))
    # A liked item has at least the mean rating. Any click or count is a choice.
    judged = judged_users(
        held, held.real & ((held.values >= 0) | (problem.feedback != "ratings")), layout.shape[0]
    )
    refits = held_count(len(z)) >= _WORTH_REFITTING * len(z)
    ordering = order_items(layout.counts[1], layout.candidates)
    layout, on_device, (order, places) = to_device((layout, held, ordering))
    walks, first, last = tuple(side.walk for side in layout.given), np.int32(FIRST), np.int32(LAST)

    def steps(real: bool) -> Fitted:
        report = Report(progress if real else ignore)
        # 2. Factorise who chose what, and embed the attributes.
        report("Embedding", 0, 1)
        spectrum = factorise_pattern(pattern, layout.counts, last if refits else first, key)
        contents = tuple(
            None if side.x is None else embed_attributes(side.x, side.walk, key)
            for side in layout.given
        )
        report("Embedding", 1, 1, spectrum)

        # 3 and 4. Build the prior from those and the graphs, and sample the ratings' factors.
        flat = Factorisation(*(Rows.flat(rows, z.dtype) for rows in layout.shape))
        ratings, without_held = flat, flat
        curve: AnyArray = np.zeros((0, 2))
        if chunks:
            hops, factors = settings.layers * settings.hops, (spectrum.u, spectrum.v)
            users, items = (
                gibbs.Side._make(
                    (part, counts, prior_of(walk, content, counts, u, spectrum.s, hops))
                )
                for part, counts, walk, content, u in zip(
                    chunks, layout.counts, walks, contents, factors, strict=True
                )
            )
            tell = partial(progress, "Sampling") if real else None
            ratings, without_held, curve = chain.sample(
                (users, items), on_device, problem.shape, len(z), settings.rank, key, tell
            )

        # 5 and 6. Model the choices without the held-out pairs, and weigh the signals by those.
        choices = judgement = None
        if settings.rank_by == "choice":
            report("Ranking", 0, 2)
            earlier = factorise_pattern(pattern, layout.counts, first, key) if refits else spectrum
            size = covered_items(layout.shape[0], problem.shape[1], len(layout.lists[0].others))
            ease = fit_ease(layout.lists[0], layout.counts[0], places, size)
            fit_choices = partial(_fit_choices, layout, order, places, ease, contents)
            choices = fit_choices(earlier, first)
            weights, judgement = _weigh(choices, without_held, layout, on_device, judged)
            report("Ranking", 1, 2, weights)
            choices = fit_choices(spectrum, last) if refits else choices
            choices = choices._replace(weights=weights)
            report("Ranking", 2, 2, choices)
        params = Params(scale, ratings, layout.lists[0], layout.candidates, choices)
        return Fitted(params, held, without_held, curve, judgement)

    return compiled_ahead(steps, key, layout)


def _fit_choices(
    layout: Layout,
    order: AnyArray,
    places: AnyArray,
    ease: Array,
    contents: tuple[Array | None, ...],
    spectrum: Spectrum,
    stage: np.int32,
) -> Choices:
    walks, counts = tuple(side.walk for side in layout.given), layout.counts
    neighbours = find_neighbours(layout.lists, counts, order, places, stage)
    tastes = fit_tastes(spectrum, order, layout.candidates, counts, walks, contents, stage)
    return Choices(order, places, *tastes, neighbours, ease, default_weights(ease.dtype))


def _weigh(
    choices: Choices, ratings: Factorisation, layout: Layout, held: Held, judged: tuple
) -> tuple[Array, Judgement]:
    (users, used, places), length = judged, usual_length(layout.shape[1])
    asked = np.zeros((len(users), 0), np.int32)
    found = shortlists(
        choices, ratings, layout.lists[0], users, asked, used, np.int32(FIRST), length
    )
    return weigh(found, places, held.items)


def _count(positions: AnyArray, graph: jraph.GraphsTuple | None, x: ArrayLike | None) -> int:
    if x is not None:
        return np.shape(x)[0]
    if graph is not None and not is_traced(graph.n_node):
        return int(np.sum(graph.n_node))
    if namespace(positions, graph) is not np:
        raise TypeError("Under jit, pass shape=(users, items), and make it static.")
    return int(positions.max()) + 1

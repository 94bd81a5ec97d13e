"""The command `complete`, and `predict` for its models."""

import dataclasses
from collections.abc import Sequence

import jraph
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.arrays import check_choice
from wgnn_jax.cli.flags import CELLS, EDGES, HIDING, Flags, pick, refuse
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.run import Run
from wgnn_jax.graph.construct import count_nodes
from wgnn_jax.io.edge_lists import EdgeFlags, read_edge_list
from wgnn_jax.io.models import CommandNotes
from wgnn_jax.io.rating_files import Pairs, RatingColumns, read_pairs_file, read_ratings_file
from wgnn_jax.io.side_files import join_side, read_side_table
from wgnn_jax.io.spelling import as_text, canonical_ids, find
from wgnn_jax.ratings.evaluation import JUDGED_TOP, means_baseline, rmse
from wgnn_jax.ratings.feedback import KINDS, kind_of
from wgnn_jax.ratings.layout import SIDES
from wgnn_jax.ratings.ranking import RANKINGS, recommend

_COLUMN_KINDS = "ignore categorical numerical tokens"
# For each kind of feedback: why values are taken for it, and what becomes of a repeated pair.
_READINGS = {
    "ratings": ("they lie on a scale", ", as its mean"),
    "counts": ("they have a floor and a long tail", ", as its sum"),
    "clicks": ("there are no ratings, or all are equal", ""),
}


@dataclasses.dataclass
class _Input:
    """Lists have the users' part, then the items'."""

    train: tuple  # the users, the items, and the ratings or None
    ids: list[pd.Index]
    graphs: list[jraph.GraphsTuple | None]
    attributes: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    test: tuple | None = None


def complete(flags: Flags) -> None:
    if flags.pairs is not None and flags.output is None:
        raise ValueError("With --pairs, pass --output FILE.")
    _check_choices(flags)
    run = Run("Ratings", flags)
    given = _read_files(run) if flags.dataset is None else _load(flags.dataset)
    train, ids, pairs = given.train, given.ids, _read_pairs(run, given.ids)
    feedback = _tell_feedback(run, train[2])
    sizes = {"ratings": len(train[0]), "users": len(ids[0]), "items": len(ids[1])}
    run.say(
        f"{sizes['ratings']:,} {feedback}, {len(ids[0]):,} users, {len(ids[1]):,} items", **sizes
    )

    settings = pick(flags, "preset rank layers hops rank_by")
    if flags.preset == "paper" and feedback == "counts" and flags.feedback is None:
        feedback = "ratings"
        run.say('The "paper" preset models them as ratings all the same.', feedback=feedback)
    # Predicting ratings for given pairs needs no model of who chooses what, unless it is kept.
    if pairs is not None and feedback != "clicks" and not pick(flags, "save report"):
        settings.setdefault("rank_by", "rating")
    model = wg.WGNNCompleter(random_state=flags.seed, feedback=feedback, **settings)
    with progress_bars() as progress:
        model.fit(*train, *given.graphs, **given.attributes, progress=progress)
    run.notes = CommandNotes(pick(flags, CELLS), ids=[(side.name, side.tolist()) for side in ids])
    _tell_findings(run, model, given)
    _write(run, model, ids, pairs)
    held = model.held_out_
    run.finish(
        model,
        lambda plots: [
            plots.rating_counts(*train[:2]),
            held and plots.rating_fit(held.ratings, held.predicted),
            held and plots.curve(model.curve_, "held-out RMSE"),
        ],
    )


def predict(flags: Flags, model: "wg.WGNNCompleter", notes: CommandNotes) -> None:
    reason = "is not for a model of ratings, which takes --pairs, or a file of new users' ratings"
    refuse(flags, f"label draws edges nodes id {_COLUMN_KINDS} {EDGES} {HIDING}", reason)
    if flags.file is None:
        refuse(flags, "user item rating skip header sheet", "is for a file of new users' ratings")
    if flags.output is None:
        raise ValueError("Pass --output FILE.")
    _check_choices(flags)
    run, ids, users = Run("Ratings", flags), _positions_as_ids(model.shape_), None
    if notes.ids is not None:
        ids = [pd.Index(names, object, name=column) for column, names in notes.ids]
    if flags.file is not None:
        model, ids[0], users = _add_users(run, model, ids)
    _write(run, model, ids, _read_pairs(run, ids), users)
    run.finish()


def _check_choices(flags: Flags) -> None:
    for flag, value, choices in (
        ("--feedback", flags.feedback, KINDS),
        ("--rank-by", flags.rank_by, RANKINGS),
    ):
        if value is not None:
            check_choice(flag, value, choices)
    if flags.feedback == "clicks":
        refuse(flags, "rating", "can't go with --feedback clicks, which have no ratings")


def _load(dataset: str) -> _Input:
    train, test, *graphs = wg.load_ratings(dataset)
    counts = [1 + max(train[i].max(), test[i].max()) for i in (0, 1)]
    sizes = [count_nodes(g) if g else n for g, n in zip(graphs, counts, strict=True)]
    return _Input(train, _positions_as_ids(sizes), graphs, test=test)


def _read_files(run: Run) -> _Input:
    flags = run.flags
    if flags.file is None:
        raise ValueError("Pass a file of ratings, or --dataset.")
    columns = RatingColumns(flags.user, flags.item, flags.rating)
    table, pairs, ratings = read_ratings_file(flags.file, columns, run.reading, flags.feedback)
    run.tell_how_read(file=table)
    given = _Input((*pairs.positions, ratings), pairs.ids, [None, None])
    _read_attributes(run, given)
    for i, path in enumerate((flags.user_graph, flags.item_graph)):
        if path is not None:
            owner, options = f"the {SIDES[i]}s of {flags.file}", EdgeFlags(**pick(flags, EDGES))
            known = canonical_ids(given.ids[i].to_series())
            edges = read_edge_list(path, options, run.reading, known)
            given.graphs[i], given.ids[i] = edges.graph_over(given.ids[i], owner, "ratings")
            run.tell_how_read(**{f"{SIDES[i]}_graph": edges.table})
    return given


def _read_attributes(run: Run, given: _Input) -> None:
    kinds = {kind: getattr(run.flags, kind) or [] for kind in _COLUMN_KINDS.split()}
    tables = {
        i: read_side_table(path, given.ids[i], run.named_columns, run.reading)
        for i, path in enumerate((run.flags.users, run.flags.items))
        if path is not None
    }
    for kind, names in kinds.items():
        for name in names:
            if all(table.lookup(name) is None for table in tables.values()):
                raise ValueError(f"Neither --users nor --items has a column {name!r} (--{kind}).")
    for i, table in tables.items():
        side, before = SIDES[i], len(given.ids[i])
        frame, given.ids[i] = join_side(table, side, given.ids[i], kinds)
        given.attributes[f"{side}_attributes"] = frame
        run.tell_how_read(**{f"{side}s": table})
        new, lacking = len(given.ids[i]) - before, len(given.ids[i]) - len(frame)
        run.say(
            f"{side.title()}s with only attributes: {new:,}; with no attributes: {lacking:,}",
            **{f"{side}s_without_pairs": new, f"{side}s_without_attributes": lacking},
        )


def _add_users(
    run: Run, model: "wg.WGNNCompleter", ids: list[pd.Index]
) -> tuple["wg.WGNNCompleter", pd.Index, np.ndarray]:
    """The model with the file's pairs, its users' ids, and the positions of the file's users."""
    flags = run.flags
    columns = RatingColumns(flags.user, flags.item, flags.rating, fitted=ids)
    table, pairs, ratings = read_ratings_file(
        flags.file, columns, run.reading, model.feedback_, model.scale_
    )
    run.tell_how_read(file=table)
    users, items = find(pairs.ids[0], ids[0]), _find(run, "item", pairs.ids[1], ids[1])
    if (items < 0).all():
        raise ValueError(
            f"{table.name} has none of the model's items: it has {pairs.ids[1][0]!r}, and the "
            f"model has {ids[1][0]!r}. Name its columns with --user and --item."
        )
    new = pairs.ids[0][users < 0]
    users[users < 0] = len(ids[0]) + np.arange(len(new))
    run.say(
        f"New users: {len(new):,}; known users in the file: {len(users) - len(new):,}",
        new_users=len(new),
    )
    model = model.add_users(users[pairs.positions[0]], items[pairs.positions[1]], ratings)
    return model, ids[0].append(new).rename(ids[0].name), users


def _tell_feedback(run: Run, ratings: np.ndarray | None) -> str:
    if (feedback := run.flags.feedback) is not None:
        run.figures["feedback"] = feedback
        return feedback
    feedback = "clicks" if ratings is None else kind_of(ratings)
    line = f"Took the rows for {feedback}, since {_READINGS[feedback][0]}."
    run.say(f"{line} To change that, pass --feedback.", feedback=feedback)
    return feedback


def _tell_findings(run: Run, model: "wg.WGNNCompleter", given: _Input) -> None:
    feedback, run.figures["repeats"] = model.feedback_, model.repeats_
    if model.repeats_:
        run.say(
            f"{feedback.title()} that repeat a pair: {model.repeats_:,}. Each pair counts once"
            f"{_READINGS[feedback][1]}."
        )
    if held := model.held_out_:
        what = "logarithms of counts" if feedback == "counts" else "ratings"
        _compare(run, "Held-out", what, held.ratings, held.predicted, held.baseline)
    elif feedback != "clicks":
        run.say("There are too few ratings to hold any out, so the error can't be estimated.")
    if given.test is not None and feedback == "ratings":
        *pairs, truth = given.test
        baseline = means_baseline(*given.train, *pairs)
        _compare(run, "Test", "ratings", truth, model.predict(*pairs), baseline)
    if scores := model.ranking_:
        run.say(
            f"Held-out nDCG@{JUDGED_TOP}: {scores.ndcg:.4f}, and recall: {scores.recall:.4f}, for "
            f"{scores.users:,} users; the most popular items get {scores.baseline_ndcg:.4f} and "
            f"{scores.baseline_recall:.4f}",
            **{f"held_out_{name}": value for name, value in scores._asdict().items()},
        )
    elif model.params_.choices is not None:
        run.say("There are too few pairs to hold any out, so the ranking can't be judged.")


def _read_pairs(run: Run, ids: list[pd.Index]) -> Pairs | None:
    if run.flags.pairs is None:
        return None
    table, pairs = read_pairs_file(run.flags.pairs, ids)
    run.tell_how_read(pairs=table)
    return pairs


def _positions_as_ids(sizes: Sequence[int]) -> list[pd.Index]:
    return [as_text(pd.RangeIndex(n, name=side)) for n, side in zip(sizes, SIDES, strict=True)]


def _compare(run: Run, name: str, what: str, truth: np.ndarray, *predictions: np.ndarray) -> None:
    ours, means = (rmse(predicted, truth) for predicted in predictions)
    key = name.lower().replace("-", "_")
    run.say(
        f"{name} RMSE: {ours:.4f} on {len(truth):,} {what}; user and item means get {means:.4f}",
        **{f"{key}_rmse": ours, f"{key}_baseline_rmse": means},
    )


def _find(run: Run, side: str, named: pd.Index, known: pd.Index) -> np.ndarray:
    """The position of each `named` id, or -1."""
    found = find(named, known)
    if unknown := int(np.sum(found < 0)):
        run.say(
            f"Unknown {side}s, each predicted as a typical one: {unknown:,}, such as "
            f"{named[found < 0][0]!r}",
            **{f"unknown_{side}s": unknown},
        )
    return found


def _write(
    run: Run,
    model: "wg.WGNNCompleter",
    ids: list[pd.Index],
    pairs: Pairs | None,
    users: np.ndarray | None = None,
) -> None:
    """Predictions for the `pairs`; or else recommendations for the `users`, by default all."""
    if run.flags.output is None:
        return
    are_clicks, scores = model.feedback_ == "clicks", None
    if pairs is None:
        users = np.arange(len(ids[0])) if users is None else users
        top, rank_by = min(run.flags.top, len(ids[1])), run.flags.rank_by
        best, scores = map(np.asarray, recommend(model.params_, users, top, rank_by=rank_by))
        pairs = Pairs([users[np.nonzero(best >= 0)[0]], best[best >= 0]], ids)
        scores = scores[best >= 0]
    table, positions = {}, []
    for side, known, named, codes in zip(SIDES, ids, pairs.ids, pairs.positions, strict=True):
        table[known.name] = named[codes]
        positions.append(_find(run, side, named, known)[codes])
    if are_clicks:
        table["score"] = model.predict_choice(*positions) if scores is None else scores
    else:
        low, high = model.predict_interval(*positions)
        table |= {"rating": model.predict(*positions), "low": low, "high": high}
    run.write(pd.DataFrame(table))

"""The command `complete`."""

from collections.abc import Sequence

import jraph
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli.flags import EDGES, HIDING, NODES, Flags, pick, refuse
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.run import Run
from wgnn_jax.graph.construct import count_nodes
from wgnn_jax.io.edge_lists import EdgeFlags, read_edge_list
from wgnn_jax.io.models import CommandNotes
from wgnn_jax.io.rating_files import Pairs, RatingColumns, read_pairs_file, read_ratings_file
from wgnn_jax.io.spelling import as_text, canonical_ids, find
from wgnn_jax.ratings.evaluation import means_baseline, rmse

_SIDES = ("user", "item")


def complete(flags: Flags) -> None:
    if flags.pairs is not None and flags.output is None:
        raise ValueError("With --pairs, pass --output FILE.")
    run, test = Run("Ratings", flags), None
    if flags.dataset is None:
        train, graphs, ids = _read_files(run)
    else:
        train, test, *graphs = wg.load_ratings(flags.dataset)
        counts = [1 + max(train[i].max(), test[i].max()) for i in (0, 1)]
        ids = _positions_as_ids(
            [count_nodes(g) if g else n for g, n in zip(graphs, counts, strict=True)]
        )
    pairs = _read_pairs(run, ids)
    sizes = {"ratings": len(train[2]), "users": len(ids[0]), "items": len(ids[1])}
    run.say(", ".join(f"{size:,} {name}" for name, size in sizes.items()), **sizes)

    model = wg.WGNNCompleter(random_state=flags.seed, **pick(flags, "preset rank layers hops"))
    with progress_bars() as progress:
        model.fit(*train, *graphs, progress=progress)
    run.notes = CommandNotes(ids=[(side.name, side.tolist()) for side in ids])
    run.figures["repeats"] = model.repeats_
    if model.repeats_:
        run.say(
            f"Ratings that repeat a pair: {model.repeats_:,}. Each pair counts once, as its mean."
        )
    if held := model.held_out_:
        _compare(run, "Held-out", held.ratings, held.predicted, held.baseline)
    else:
        run.say("There are too few ratings to hold any out, so the error can't be estimated.")
    if test is not None:
        _compare(run, "Test", test[2], model.predict(*test[:2]), means_baseline(*train, *test[:2]))
    _write(run, model, ids, pairs)
    run.finish(
        model,
        lambda plots: [
            plots.rating_counts(*train[:2]),
            held and plots.rating_fit(held.ratings, held.predicted),
            plots.curve(model.curve_, "held-out RMSE"),
        ],
    )


def predict(flags: Flags, model: "wg.WGNNCompleter", notes: CommandNotes) -> None:
    refuse(
        flags,
        f"file label draws {NODES} {HIDING}",
        "is not for a model of ratings, which takes --pairs",
    )
    if flags.output is None:
        raise ValueError("Pass --output FILE.")
    run, ids = Run("Ratings", flags), _positions_as_ids(model.rated_.shape)
    if notes.ids is not None:
        ids = [pd.Index(names, object, name=column) for column, names in notes.ids]
    _write(run, model, ids, _read_pairs(run, ids))
    run.finish()


def _read_files(run: Run) -> tuple[tuple, list[jraph.GraphsTuple | None], list[pd.Index]]:
    flags = run.flags
    if flags.file is None:
        raise ValueError("Pass a file of ratings, or --dataset.")
    columns = RatingColumns(flags.user, flags.item, flags.rating)
    table, (positions, ids), ratings = read_ratings_file(flags.file, columns, run.reading)
    run.tell_how_read(file=table)
    graphs: list[jraph.GraphsTuple | None] = [None, None]
    for i, path in enumerate((flags.user_graph, flags.item_graph)):
        if path is not None:
            owner, options = f"the {_SIDES[i]}s of {flags.file}", EdgeFlags(**pick(flags, EDGES))
            edges = read_edge_list(path, options, run.reading, canonical_ids(ids[i].to_series()))
            graphs[i], ids[i] = edges.graph_over(ids[i], owner, "ratings")
            run.tell_how_read(**{f"{_SIDES[i]}_graph": edges.table})
    return (*positions, ratings), graphs, ids


def _read_pairs(run: Run, ids: list[pd.Index]) -> Pairs | None:
    if run.flags.pairs is None:
        return None
    table, pairs = read_pairs_file(run.flags.pairs, ids)
    run.tell_how_read(pairs=table)
    return pairs


def _positions_as_ids(sizes: Sequence[int]) -> list[pd.Index]:
    return [as_text(pd.RangeIndex(n, name=side)) for n, side in zip(sizes, _SIDES, strict=True)]


def _compare(run: Run, name: str, truth: np.ndarray, *predictions: np.ndarray) -> None:
    ours, means = (rmse(predicted, truth) for predicted in predictions)
    key = name.lower().replace("-", "_")
    run.say(
        f"{name} RMSE: {ours:.4f} on {len(truth):,} ratings; user and item means get {means:.4f}",
        **{f"{key}_rmse": ours, f"{key}_baseline_rmse": means},
    )


def _write(run: Run, model: "wg.WGNNCompleter", ids: list[pd.Index], pairs: Pairs | None) -> None:
    if run.flags.output is None:
        return
    if pairs is None:
        best = model.recommend(np.arange(len(ids[0])), min(run.flags.top, len(ids[1])))
        pairs = Pairs([np.nonzero(best >= 0)[0], best[best >= 0]], ids)
    table, positions = {}, []
    for side, known, named, codes in zip(_SIDES, ids, pairs.ids, pairs.positions, strict=True):
        found = find(named, known)
        if unknown := int(np.sum(found < 0)):
            run.say(
                f"Unknown {side}s, each predicted as a typical one: {unknown:,}, such as "
                f"{named[found < 0][0]!r}",
                **{f"unknown_{side}s": unknown},
            )
        table[known.name] = named[codes]
        positions.append(found[codes])
    low, high = model.predict_interval(*positions)
    run.write(pd.DataFrame(table | {"rating": model.predict(*positions), "low": low, "high": high}))

"""The command `impute`."""

from collections.abc import Hashable

import jraph
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli.flags import EDGES, HIDING, Flags, pick, refuse
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.run import Run
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.io.graph_files import EdgeFlags, link_nodes, on_nodes
from wgnn_jax.io.models import CommandNotes
from wgnn_jax.io.patching import output_formats, write_filled
from wgnn_jax.io.tables import Table, read_table
from wgnn_jax.learning.progress import ignore
from wgnn_jax.nodes.filling.attributes import fill_table
from wgnn_jax.tables.held_cells import choose_held, held_cells, summarise

_LISTED_COLUMNS = 60


def impute(flags: Flags) -> None:
    if flags.edges is None:
        refuse(flags, EDGES, "needs --edges")
    else:
        refuse(flags, "save preset", "can't go with --edges: a fill along a graph has no model")
    run, table = _start(flags)
    if flags.edges is not None:
        edge_flags = EdgeFlags(**pick(flags, EDGES))
        flags.id, graph, ids = link_nodes(table, flags.id, flags.edges, edge_flags)
    left_out = [*(flags.ignore or ()), *pick(flags, "id").values()]
    holed = table.typed(left_out, flags.categorical or (), flags.numerical or ())
    kinds = dict.fromkeys(flags.numerical or (), "numerical")
    model = None
    if flags.edges is None:
        model = wg.GINNImputer(flags.preset, flags.seed, kinds=kinds)
        run.notes = CommandNotes(flags=pick(flags, "missing"))
        with progress_bars() as progress:
            filled, summary = model.fit(holed, progress=progress).transform(holed), model.summary_
    else:
        filled, summary = _along_graph(graph, on_nodes(holed, ids), kinds, flags.seed)
        filled = filled.iloc[: len(holed)].set_axis(holed.index)
    _tell(run, summary)
    _write(run, table, holed, filled)
    run.finish(
        model,
        lambda plots: [
            plots.holes(holed),
            plots.column_errors(summary),
            model and plots.curve(model.curve_, "loss on held-out cells"),
            plots.distributions(holed, filled),
        ],
    )


def predict(flags: Flags, model: "wg.GINNImputer", notes: CommandNotes) -> None:
    refuse(
        flags, f"edges nodes label pairs top {HIDING}", "is not for an imputer, which takes a table"
    )
    if flags.file is None or flags.output is None:
        raise ValueError("Pass the table to fill, after the model, and --output FILE.")
    run, table = _start(flags)
    holed = table.typed_as(model.encoder_)
    filled: pd.DataFrame = model.transform(holed)
    holed, filled = (x.rename(columns=table.name_of) for x in (holed, filled))
    _write(run, table, holed, filled)
    run.finish()


def _start(flags: Flags) -> tuple[Run, Table]:
    if not (pick(flags, "output save report") or flags.json):
        raise ValueError("Pass --output FILE.")
    run = Run("Filling a table", flags, output_formats(flags.file))
    table = read_table(flags.file, "input", run.reading)
    rows, columns = table.cells.shape
    if rows == 0:
        raise ValueError(f"{flags.file} has a header but no rows.")
    run.say(f"{rows:,} rows, {columns:,} columns", rows=rows)
    return run, table


def _along_graph(
    graph: jraph.GraphsTuple, holed: pd.DataFrame, kinds: dict[Hashable, str], seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The filled table; and its summary, from another fill with some cells held out."""
    encoder = ColumnEncoder.fit(holed, kinds)
    values = encoder.read(holed)
    held = choose_held(values, np.random.default_rng(seed))
    with progress_bars() as progress:
        tried, filled = (
            fill_table(graph, cells, encoder, seed, progress or ignore)
            for cells in (np.where(held, np.nan, values), values)
        )
    trial = held_cells(encoder, values, held, encoder.one_hot(tried[held.any(axis=1)]))
    summary = summarise(encoder, trial, holed.isna().sum().to_numpy())
    return encoder.write(holed, encoder.plausible(filled)), summary


def _tell(run: Run, summary: pd.DataFrame) -> None:
    run.figures["columns"] = summary.to_dict("index")
    shown = summary.rename(columns={"error": "held-out error", "baseline_error": "of mean or mode"})
    shown["kind"] += (" (" + shown["note"] + ")").where(shown.pop("note") != "", "")
    if not run.flags.json:
        print(shown.to_string(na_rep="", float_format="{:.4g}".format, max_rows=_LISTED_COLUMNS))
    ratios = (summary["error"] / summary["baseline_error"]).replace(np.inf, np.nan).dropna()
    if len(ratios):
        run.say(
            f"On held-out cells, the error averages {ratios.mean():.0%} of the mean's or mode's."
        )


def _write(run: Run, table: Table, holed: pd.DataFrame, filled: pd.DataFrame) -> None:
    before, left = (int(x.isna().sum().sum()) for x in (holed, filled))
    rest = f"; {left:,} in unmodelled columns are left" if left else ""
    run.say(f"Filled {before - left:,} holes{rest}.", filled=before - left, unfilled=left)
    if run.flags.output is not None:
        write_filled(run.flags.output, table, holed, filled)
        run.say(f"Wrote {len(holed):,} rows to {run.flags.output}")

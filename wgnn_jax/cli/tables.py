"""The command `impute`."""

from collections.abc import Hashable, Iterable

import jraph
import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli.flags import CELLS, EDGES, HIDING, Flags, pick, refuse
from wgnn_jax.cli.progress import progress_bars
from wgnn_jax.cli.run import Run
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.io.edge_lists import EdgeFlags
from wgnn_jax.io.fills import find_fills, output_formats, write_draws, write_filled
from wgnn_jax.io.graph_files import link_nodes, on_nodes
from wgnn_jax.io.models import CommandNotes
from wgnn_jax.io.output import FORMATS
from wgnn_jax.io.tables import Table
from wgnn_jax.io.values import attributes, attributes_as_fitted
from wgnn_jax.learning.progress import ignore
from wgnn_jax.tables.held_cells import choose_held, held_cells, summarise

_LISTED_COLUMNS = 60


def impute(flags: Flags) -> None:
    if flags.edges is None:
        refuse(flags, EDGES, "needs --edges")
    else:
        refuse(
            flags, "save preset draws", "can't go with --edges: a fill along a graph has no model"
        )
    run, table = _start(flags)
    tables = {"file": table}
    if flags.edges is not None:
        edge_flags = EdgeFlags(**pick(flags, EDGES))
        graph, ids, edges = link_nodes(table, flags.id, flags.edges, edge_flags, run.named_columns)
        tables["edges"] = edges.table
    elif flags.id is not None and not _links_rows(table, id := table.find(flags.id, "--id")):
        table.roles[id] = "id"
    holed = attributes(table, flags.ignore or (), flags.categorical or (), flags.numerical or ())
    run.tell_how_read(**tables)
    kinds = {table.find(name, "--numerical"): "numerical" for name in flags.numerical or ()}
    model = None
    if flags.edges is None:
        model = wg.GINNImputer(flags.preset, flags.seed, kinds=kinds)
        run.notes = CommandNotes(flags=pick(flags, CELLS))
        with progress_bars() as progress:
            filled, summary = model.fit(holed, progress=progress).transform(holed), model.summary_
    else:
        filled, summary = _along_graph(graph, on_nodes(holed, ids), kinds, flags.seed)
        filled = filled.iloc[: len(holed)].set_axis(holed.index)
    _tell(run, summary)
    draws = _draw(flags, model, holed) if model and (flags.draws or flags.report) else []
    _write(run, table, holed, filled, draws)
    run.finish(
        model,
        lambda plots: [
            plots.holes(holed),
            plots.missing_together(holed),
            plots.column_errors(summary),
            model and plots.curve(model.curve_, "loss on held-out cells"),
            plots.distributions(holed, filled, draws),
        ],
    )


def predict(flags: Flags, model: "wg.GINNImputer", notes: CommandNotes) -> None:
    refuse(
        flags, f"edges nodes label pairs top {HIDING}", "is not for an imputer, which takes a table"
    )
    if flags.file is None or flags.output is None:
        raise ValueError("Pass the table to fill, after the model, and --output FILE.")
    run, table = _start(flags, [column.name for column in model.encoder_.modelled])
    holed = attributes_as_fitted(table, model.encoder_, model.relations_.keys)
    run.tell_how_read(file=table)
    filled: pd.DataFrame = model.transform(holed)
    draws = _draw(flags, model, holed) if flags.draws else []
    holed, filled, *draws = (x.rename(columns=table.find_fitted) for x in (holed, filled, *draws))
    _write(run, table, holed, filled, draws)
    run.finish()


def _start(flags: Flags, fitted: Iterable[Hashable] = ()) -> tuple[Run, Table]:
    if not (pick(flags, "output save report") or flags.json):
        raise ValueError("Pass --output FILE.")
    run = Run("Filling a table", flags, FORMATS if flags.draws else output_formats(flags.file))
    table = run.read_table(flags.file, fitted)
    rows, columns = len(table), len(table.columns)
    if rows == 0:
        raise ValueError(f"{flags.file} has a header but no rows.")
    run.say(f"{rows:,} rows, {columns:,} columns", rows=rows)
    return run, table


def _links_rows(table: Table, id: Hashable) -> bool:
    """An id that repeats says which rows go together, so the imputer should see it."""
    return len(table.columns[id].unique()) < len(table)


def _draw(flags: Flags, model: "wg.GINNImputer", holed: pd.DataFrame) -> list[pd.DataFrame]:
    """As many as are asked for, or else one for the report."""
    return model.sample(holed, flags.draws or 1, flags.seed)


def _along_graph(
    graph: jraph.GraphsTuple, holed: pd.DataFrame, kinds: dict[Hashable, str], seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The filled table; and its summary, from another fill with some cells held out."""
    from wgnn_jax.nodes.filling.attributes import fill_table  # A plain table needs none of it.

    encoder = ColumnEncoder.fit(holed, kinds)
    values = encoder.read(holed)
    held = choose_held(values, np.random.default_rng(seed))
    with progress_bars() as progress:
        tried, filled = (
            fill_table(graph, cells, encoder, seed, progress or ignore)
            for cells in (np.where(held, np.nan, values), values)
        )
    rows = np.flatnonzero(held.any(axis=1))
    trial = held_cells(encoder, values, held, rows, encoder.one_hot(tried[rows]))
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


def _write(
    run: Run, table: Table, holed: pd.DataFrame, filled: pd.DataFrame, draws: list[pd.DataFrame]
) -> None:
    fills = find_fills(table, holed, filled, as_text=not run.flags.draws)
    done = sum(len(fill.rows) for fill in fills.values())
    left = int(holed.isna().sum().sum()) - done
    where = "unmodelled columns" + (", formulas or merged cells" if table.contents.locked else "")
    rest = f"; {left:,} in {where} are left" if left else ""
    run.say(f"Filled {done:,} holes{rest}.", filled=done, unfilled=left)
    path, count = run.flags.output, run.flags.draws
    if path is not None and count:
        write_draws(path, table, holed, draws)
        run.say(
            f"Wrote the table with its holes, and {count:,} drawn tables, to {path}", draws=count
        )
    elif path is not None:
        write_filled(path, table, filled, fills)
        run.say(f"Wrote {len(holed):,} rows to {path}")
    if done and not count and run.flags.edges is None:
        run.say(
            "These are best guesses, which vary less than real values. For standard errors, "
            "intervals or tests, pass --draws 20 and pool the results."
        )

"""Every flag, declared once. A command lists the names of those that it takes."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, TypeAlias

import typer
from typer.models import ParameterInfo

from wgnn_jax.cli.cache import kept_programs

# A command's flags, as attributes. A flag that the command doesn't take holds its default.
Flags: TypeAlias = SimpleNamespace

_GRAPHS = "cora, citeseer, pubmed, photo, actor, chameleon, minesweeper or synthetic"
_SWITCHES = {
    "header": "--header/--no-header",
    "edges_header": "--edges-header/--no-edges-header",
    "explain": "--explain/--no-explain",
    "day_first": "--day-first/--month-first",
    "ignore_case": "--ignore-case/--keep-case",
}

# The flags, grouped as in the panels of --help. Each has a type, a default and a help text.
_PANELS: dict[str, dict[str, tuple[type, object, str]]] = {
    "Input": {
        "edges": (Path, None, "A table with a row for each edge."),
        "nodes": (Path, None, "A table with a row for each node: its id and attributes."),
        "label": (str, None, "The column to predict; empty where unknown."),
        "user_graph": (Path, None, "A table of edges between users."),
        "item_graph": (Path, None, "A table of edges between items."),
        "users": (Path, None, "A table with a row for each user: its id and attributes."),
        "items": (Path, None, "A table with a row for each item: its id and attributes."),
        "pairs": (Path, None, "A table of users and items whose ratings to predict."),
        "dataset": (str, None, f"{_GRAPHS}; for ratings, flixster, douban or movielens."),
        "hide": (float, None, "The share of attributes to hide first."),
        "hide_kind": (str, "partial", "partial hides cells; entire hides whole nodes."),
    },
    "Columns": {
        "id": (str, None, "The node ids. Default: the column that the edges refer to."),
        "source": (str, None, "The edges' sources. Default: found by name and contents."),
        "target": (str, None, "The edges' targets. Default: found likewise."),
        "weight": (str, None, "Edge weights. Default: equal."),
        "combine": (str, None, "For an edge with two weights: sum, mean, max or min."),
        "directed": (bool, False, "Keep edges' directions."),
        "user": (str, None, "The users. Default: found by name and contents."),
        "item": (str, None, "The items. Default: found likewise."),
        "rating": (str, None, "The ratings. Default: found likewise."),
        "feedback": (str, None, "ratings, counts or clicks. Default: found from the values."),
        "ignore": (list[str], None, "A column to leave out; repeatable."),
        "categorical": (list[str], None, "A column to read as categories; repeatable."),
        "numerical": (list[str], None, "A column to read as numbers; repeatable."),
        "tokens": (list[str], None, "A column of lists, such as tags or words; repeatable."),
    },
    "Unclear files": {
        "missing": (list[str], None, "Another way in which holes are written; repeatable."),
        "not_missing": (list[str], None, "A value that only looks like a hole; repeatable."),
        "decimal": (str, None, "The decimal mark: . or ,"),
        "day_first": (bool, None, "Whether 01/02/2024 is the first of February."),
        "ignore_case": (bool, None, "Whether Ann and ann are one id or category."),
        "sheet": (str, None, "The workbook's sheet that holds the table."),
        "skip": (int, None, "The number of lines above the table."),
        "header": (bool, None, "Whether the table has a header."),
        "edges_sheet": (str, None, "The workbook's sheet that holds an edge list."),
        "edges_skip": (int, None, "The number of lines above an edge list."),
        "edges_header": (bool, None, "Whether edge lists have a header."),
    },
    "Method": {
        "preset": (str, "auto", "auto needs no tuning; paper is the published method."),
        "seed": (int, 0, "Seeds everything that is random."),
        "rank": (int, None, "Factors. Default: the preset's."),
        "layers": (int, None, "Wasserstein layers. Default: the preset's."),
        "hops": (int, None, "Hops in each layer. Default: the preset's."),
        "fill": (str, None, "What goes in holes: graph (auto), zero (paper) or mean."),
        "rank_by": (str, None, "Recommend by choice (the default), or by rating alone."),
        "class_weight": (str, None, "balanced finds more of the rare classes."),
    },
    "Output": {
        "output": (Path, None, "The table to write: .csv, .tsv, .parquet, .npz or .xlsx."),
        "held_out": (Path, None, "Write each labelled node's out-of-fold prediction."),
        "explain": (bool, None, "Say what the score owes to each column and to the neighbours."),
        "top": (int, 10, "Without --pairs, write this many recommendations for each user."),
        "draws": (
            int,
            None,
            "Write this many plausible tables, for statistics, and no best guess.",
        ),
        "save": (Path, None, "Save the model, for wgnn predict."),
        "report": (Path, None, "Write a page of figures and plots: .html."),
        "json": (bool, False, "Print the figures as JSON."),
    },
}
_DEFAULTS = {name: spec[1] for panel in _PANELS.values() for name, spec in panel.items()}

# Groups of flags that several commands take, as names separated by spaces.
HIDING = "dataset hide hide_kind"
EDGES = "source target weight combine directed edges_header edges_skip edges_sheet"
CELLS = "missing not_missing decimal day_first ignore_case"
READING = f"{CELLS} skip header sheet"
TABLE = f"ignore categorical numerical {READING}"
NODES = f"edges nodes id tokens {EDGES} {TABLE}"
RESULTS = "output save report json"


def takes(
    names: str, **arguments: tuple[object, str]
) -> Callable[[Callable[[Flags], None]], Callable[..., None]]:
    """A decorator that turns a function of `Flags` into a Typer command.

    Typer reads a command's options from its signature, so one is built here.

    Args:
        names: The flags that the command takes, separated by spaces.
        **arguments: Its positional arguments, which are paths: each one's default and help text.
    """

    def parameter(name: str, kind: Any, default: object, info: ParameterInfo) -> inspect.Parameter:
        annotation = Annotated[kind | None, info]
        keyword = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(name, keyword, default=default, annotation=annotation)

    parameters = [
        parameter(name, Path, default, typer.Argument(help=text))
        for name, (default, text) in arguments.items()
    ]
    for panel, specs in _PANELS.items():
        for name, (kind, default, text) in specs.items():
            if name in names.split():
                spelling = _SWITCHES.get(name, _spelt(name))
                option = typer.Option(spelling, help=text, rich_help_panel=panel)
                parameters.append(parameter(name, kind, default, option))

    def decorate(function: Callable[[Flags], None]) -> Callable[..., None]:
        def command(**given: object) -> None:
            flags = Flags(**_DEFAULTS | {"file": None, "model": None} | given)
            _check(flags)
            with kept_programs():
                function(flags)

        command.__name__, command.__doc__ = function.__name__, function.__doc__
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def pick(flags: Flags, names: str) -> dict[str, Any]:
    """The values of the flags `names`, by name, without those that are None."""
    return {name: value for name in names.split() if (value := getattr(flags, name)) is not None}


def refuse(flags: Flags, names: str, reason: str) -> None:
    """An error if any of the flags `names` was given, so that none is silently ignored."""
    for name in names.split():
        if getattr(flags, name) != _DEFAULTS.get(name):
            shown = "A file" if name == "file" else _spelt(name)
            raise ValueError(f"{shown} {reason}.")


def restore(flags: Flags, saved: dict[str, object]) -> None:
    """Give the `saved` value to each flag that was left out; and add to the lists of holes."""
    for name, value in saved.items():
        given = getattr(flags, name)
        if isinstance(value, list):
            contrary = flags.not_missing if name == "missing" else flags.missing
            kept = [x for x in value if x not in (contrary or ())]
            setattr(flags, name, [*(given or ()), *kept])
        elif given == _DEFAULTS[name]:
            setattr(flags, name, value)


def _spelt(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check(flags: Flags) -> None:
    if not 0 <= (flags.hide or 0) < 1:
        raise ValueError(f"--hide must be at least 0 and below 1, got {flags.hide}.")
    for name, least in (("seed", 0), ("skip", 0), ("edges_skip", 0), ("top", 1), ("draws", 1)):
        if (value := getattr(flags, name)) is not None and value < least:
            raise ValueError(f"{_spelt(name)} must be at least {least}, got {value}.")
    if flags.dataset is not None:
        own = f"file label user item rating user_graph item_graph users items {NODES}"
        refuse(flags, own, "is for your own files, and can't go with --dataset")

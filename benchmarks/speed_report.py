"""The speed benchmark's tables."""

from collections.abc import Callable
from typing import Any

from benchmarks.records import markdown

Row = dict[str, Any]
Column = Callable[[Row], object]


def tables(rows: list[Row], jobs: list[Row]) -> str:
    device = next(iter(rows[0]["results"].values()))["wgnn"]["device"]
    parts = [f"Device: {device}"]
    for title, kind, labels, columns in _TABLES:
        chosen = sorted(
            (row for row in rows if row["kind"] == kind), key=lambda row: row["problem"]
        )
        lines = [[*row["problem"], *(_cell(x, row) for x in columns.values())] for row in chosen]
        if lines:
            parts += [f"### {title}", markdown([*labels, *columns], lines)]
    if jobs:
        header = ["graph", "wgnn, s", "port, s", "speed-up", "test accuracy"]
        parts += ["### The whole job", markdown(header, [_job_line(row) for row in jobs])]
    return "\n\n".join(parts) + "\n"


def _cell(column: Column, row: Row) -> object:
    """A dash for what was not measured, such as a first call while other cases were compiling."""
    try:
        return column(row)
    except KeyError:
        return "–"


def _job_line(row: Row) -> list[object]:
    ours, port = row["results"]["wgnn"], row["results"]["port"]
    times = (f"{run['seconds']:.1f}" for run in (ours, port))
    ratio = f"{port['seconds'] / ours['seconds']:.1f}×"
    return [row["graph"], *times, ratio, f"{ours['accuracy']:.1%} / {port['accuracy']:.1%}"]


def _value(task: str, name: str, key: str, form: str) -> Column:
    return lambda row: format(row["results"][task][name][key], form)


def _milliseconds(task: str, name: str = "wgnn") -> Column:
    def cell(row: Row) -> str:
        milliseconds = 1000 * row["results"][task][name]["seconds"]
        return f"{milliseconds:,.{1 if milliseconds < 100 else 0}f}"

    return cell


def _speedup(task: str, name: str = "port") -> Column:
    """Against the peer of that `name`. A star marks a time that was scaled up from fewer steps."""

    def cell(row: Row) -> str:
        ours, peer = row["results"][task]["wgnn"], row["results"][task][name]
        ratio = peer["seconds"] / ours["seconds"]
        return f"{ratio:.{1 if ratio < 20 else 0}f}×{'*' * (peer.get('scale', 1) > 1)}"

    return cell


def _forward_passes(row: Row) -> str:
    forward, gradient = (row["results"][f"default {x}"]["wgnn"] for x in ("forward", "gradient"))
    return f"{gradient['seconds'] / forward['seconds']:.1f}"


def _steps(row: Row) -> str:
    return f"{row['gradient_steps']:,}"


_PROBLEM = ["graph", "bins", "cost"]
_TABLES: list[tuple[str, str, list[str], dict[str, Column]]] = [
    (
        "A training step",
        "training",
        ["graph", "bins"],
        {
            "wgnn, ms": _milliseconds("training"),
            "port, ms": _milliseconds("training", "port"),
            "port's steps": _steps,
            "port's form": _value("training", "port", "variant", "s"),
            "speed-up": _speedup("training"),
            "first call, s": _value("training", "wgnn", "first", ".1f"),
            "wgnn's peak, MB": _value("training", "wgnn", "peak_mb", ",.0f"),
            "port's peak, MB": _value("training", "port", "peak_mb", ",.0f"),
        },
    ),
    (
        "The default gradient",
        "barycenters",
        _PROBLEM,
        {
            "gradient, ms": _milliseconds("default gradient"),
            "in forward passes": _forward_passes,
            "first call, s": _value("default gradient", "wgnn", "first", ".1f"),
            "port's steps": _steps,
            "speed-up": _speedup("default gradient"),
        },
    ),
    (
        "Fixed steps",
        "barycenters",
        _PROBLEM,
        {
            f"{steps}, {mode}": _speedup(f"{steps} steps {mode}")
            for mode in ("forward", "gradient")
            for steps in (10, 100)
        }
        | {f"{steps}, over OTT": _speedup(f"{steps} steps forward", "OTT") for steps in (10, 100)},
    ),
    (
        "Beside POT and OTT",
        "others",
        _PROBLEM,
        {
            f"{label}: {name}, ms": _milliseconds(task, name)
            for task, label in (("100 steps forward", "100 steps"), ("tolerance", "to 1e-4"))
            for name in ("wgnn", "port", "OTT", "POT")
        },
    ),
    (
        "Images",
        "images",
        ["images", "side", "ε"],
        {
            "wgnn, ms": _milliseconds("images"),
            "POT, ms": _milliseconds("images", "POT"),
            "speed-up": _speedup("images", "POT"),
            "L1 difference": _value("images", "POT", "difference", ".0e"),
        },
    ),
]

"""The speed benchmark's tables and plot."""

from pathlib import Path
from typing import Any

from benchmarks.records import markdown

TASKS = {
    "forward": "100 steps, forward",
    "gradient": "100 steps, forward and backward",
    "tolerance": "To a marginal error of 1e-4",
}
OURS = ("wgnn", "wgnn under jit")
PEERS = ("port", "POT", "OTT")

Row = dict[str, Any]


def speedup(row: Row, name: str) -> float:
    """Against the fastest peer."""
    results = row["results"]
    return min(results[p]["seconds"] for p in PEERS if p in results) / results[name]["seconds"]


def tables(rows: list[Row], jobs: list[Row]) -> str:
    parts = [f"Device: {rows[0]['results']['wgnn']['device']}"]
    for task, title in TASKS.items():
        chosen = [row for row in rows if row["task"] == task]
        names = [n for n in OURS + PEERS if any(n in row["results"] for row in chosen)]
        header = ["graph", "bins", "cost", *(f"{name}, ms" for name in names)]
        header += ["speed-up", "under jit", "compile, s", "peak, MB"]
        parts += [f"### {title}", markdown(header, [_line(row, names) for row in chosen])]
    if jobs:
        header = ["graph", "wgnn, s", "port, s", "speed-up", "test accuracy", "peak, MB"]
        parts += ["### The whole job", markdown(header, [_job_line(row) for row in jobs])]
    return "\n\n".join(parts) + "\n"


def _line(row: Row, names: list[str]) -> list[object]:
    results = row["results"]
    times = [_milliseconds(results[n]["seconds"]) if n in results else "" for n in names]
    return [
        *(row[key] for key in ("graph", "bins", "cost")),
        *times,
        *(f"{speedup(row, name):.1f}×" for name in OURS),
        *(
            _each(row, (*OURS, "port"), key, form)
            for key, form in (("compile", ".1f"), ("peak_mb", ".0f"))
        ),
    ]


def _job_line(row: Row) -> list[object]:
    both = ("wgnn", "port")
    times = (f"{row['results'][name]['seconds']:.1f}" for name in both)
    others = _each(row, both, "accuracy", ".1%"), _each(row, both, "peak_mb", ".0f")
    return [row["graph"], *times, f"{speedup(row, 'wgnn'):.1f}×", *others]


def _each(row: Row, names: tuple[str, ...], key: str, form: str) -> str:
    return " / ".join(format(row["results"][name][key], form) for name in names)


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{1 if seconds < 0.1 else 0}f}"


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 5.5), layout="constrained")
    for axes, (task, title) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
        chosen = [row for row in rows if row["task"] == task]
        for offset, name in zip((-0.2, 0.2), OURS, strict=True):
            places = [i + offset for i in range(len(chosen))]
            bars = axes.barh(places, [speedup(row, name) for row in chosen], 0.4, label=name)
            axes.bar_label(bars, fmt="%.1f", fontsize=7, padding=2)
        labels = [f"{row['graph']}, {row['bins']} bins, {row['cost']}" for row in chosen]
        axes.set_yticks(range(len(chosen)), labels, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(x=0.1)
        axes.invert_yaxis()
        axes.set(title=title, xlabel="times as fast as the fastest peer")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=100)

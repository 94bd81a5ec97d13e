"""The commands and their flags. The work, with its slow imports, is in `jobs`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from wgnn_jax.cli.source import Source

app = typer.Typer(
    help="Learn from graphs with missing attributes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _option(panel: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


_FILES, _PUBLIC, _METHOD = "Your own files", "Public data and test holes", "Method"

Edges = Annotated[Path | None, _option(_FILES, "CSV with a row an edge.")]
Nodes = Annotated[Path | None, _option(_FILES, "CSV with a row a node: its id and attributes.")]
Label = Annotated[str | None, _option(_FILES, "The label column; empty where unknown.", "COLUMN")]
Id = Annotated[str | None, _option(_FILES, "Default: id, or else the first.", "COLUMN")]
From = Annotated[str | None, _option(_FILES, "Default: source, or else the first.", "COLUMN")]
To = Annotated[str | None, _option(_FILES, "Default: target, or else the second.", "COLUMN")]
Weight = Annotated[str | None, _option(_FILES, "Edge weights. Default: equal.", "COLUMN")]
Combine = Annotated[
    str | None, _option(_FILES, "For an edge with two weights: sum, mean, max or min.", "HOW")
]
Directed = Annotated[
    bool, typer.Option("--directed", help="Keep edges' directions.", rich_help_panel=_FILES)
]
Ignore = Annotated[list[str] | None, _option(_FILES, "Leave out; repeatable.", "COLUMN")]
Categorical = Annotated[
    list[str] | None, _option(_FILES, "Read as categories, not numbers; repeatable.", "COLUMN")
]
DatasetName = Annotated[
    str | None,
    _option(_PUBLIC, "cora, citeseer, pubmed, photo, actor, chameleon, minesweeper or synthetic."),
]
Hide = Annotated[float, _option(_PUBLIC, "The share of attributes to hide first.")]
HideKind = Annotated[str, _option(_PUBLIC, "partial hides cells; entire hides whole nodes.")]
Preset = Annotated[str, _option(_METHOD, "auto needs no tuning; paper is the published method.")]
Seed = Annotated[int, _option(_METHOD, "Seeds everything that is random.")]
Rank = Annotated[int | None, _option(_METHOD, "SVD factors. Default: the preset's.")]
Layers = Annotated[int | None, _option(_METHOD, "Wasserstein layers. Default: the preset's.")]
Hops = Annotated[int | None, _option(_METHOD, "Hops in each layer. Default: the preset's.")]
Fill = Annotated[
    str | None, _option(_METHOD, "What goes in holes: graph (auto), zero (paper) or mean.")
]
Output = Annotated[Path | None, typer.Option(help="A .csv, .parquet or .npz file to write.")]


@app.command()
def demo(hide: Hide = 0.5, hide_kind: HideKind = "partial", seed: Seed = 0) -> None:
    """Classify the paper's synthetic graph, offline, beside a baseline."""
    from wgnn_jax.cli import jobs

    jobs.demo(Source(dataset="synthetic", hide=hide, hide_kind=hide_kind, seed=seed))


@app.command()
def classify(
    edges: Edges = None,
    nodes: Nodes = None,
    label: Label = None,
    output: Output = None,
    id: Id = None,
    source: From = None,
    target: To = None,
    weight: Weight = None,
    combine: Combine = None,
    directed: Directed = False,
    ignore: Ignore = None,
    categorical: Categorical = None,
    dataset: DatasetName = None,
    hide: Hide = 0.0,
    hide_kind: HideKind = "partial",
    preset: Preset = "auto",
    seed: Seed = 0,
    rank: Rank = None,
    layers: Layers = None,
    hops: Hops = None,
    fill: Fill = None,
) -> None:
    """Predict every node's label. Writes its id, that label, then each label's probability."""
    origin, settings = Source.split(locals())
    if dataset is None and nodes is not None and (label is None or output is None):
        raise ValueError("With your own files, pass --label COLUMN and --output FILE.")
    from wgnn_jax.cli import jobs

    jobs.classify(origin, **settings)


@app.command()
def embed(
    output: Annotated[Path, typer.Option(help="A .csv, .parquet or .npz file to write.")],
    edges: Edges = None,
    nodes: Nodes = None,
    id: Id = None,
    source: From = None,
    target: To = None,
    weight: Weight = None,
    combine: Combine = None,
    directed: Directed = False,
    ignore: Ignore = None,
    categorical: Categorical = None,
    dataset: DatasetName = None,
    hide: Hide = 0.0,
    hide_kind: HideKind = "partial",
    preset: Preset = "auto",
    seed: Seed = 0,
    rank: Rank = None,
    layers: Layers = None,
    hops: Hops = None,
    fill: Fill = None,
) -> None:
    """Embed every node. Writes its id, then its coordinates."""
    origin, settings = Source.split(locals())
    from wgnn_jax.cli import jobs

    jobs.embed(origin, **settings)


def main(arguments: list[str] | None = None) -> None:
    """Run a command; bad input ends it with one message and exit status 1."""
    logging.basicConfig(format="Note: %(message)s")
    try:
        app(arguments, prog_name="wgnn")
    except (ValueError, OSError, MemoryError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)

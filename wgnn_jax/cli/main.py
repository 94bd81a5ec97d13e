"""The commands. Each imports its work, which is slow to load, only when it runs."""

import atexit
import gc
import importlib
import inspect
import io
import logging
import os
import signal
import sys

import typer

from wgnn_jax.cli.flags import EDGES, HIDING, NODES, RESULTS, TABLE, Flags, restore, takes
from wgnn_jax.cli.imports import put_off

app = typer.Typer(
    help="Learn from graphs, ratings and tables with holes.",
    epilog="Compiled programs are kept for later runs. WGNN_CACHE names their folder, or is off.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

_REQUIRED = inspect.Parameter.empty
_DEPTH = "preset seed rank layers hops"


@app.command()
@takes("hide hide_kind seed report json")
def demo(flags: Flags) -> None:
    """Classify the paper's synthetic graph with half its attributes hidden, beside a baseline."""
    from wgnn_jax.cli import nodes

    nodes.demo(flags)


@app.command()
@takes(f"{NODES} label {HIDING} {_DEPTH} fill class_weight held_out explain {RESULTS}")
def classify(flags: Flags) -> None:
    """Predict every node's label. Writes its id, that label, then each label's probability."""
    from wgnn_jax.cli import nodes

    nodes.classify(flags)


@app.command()
@takes(f"{NODES} label hide hide_kind seed rank layers hops fill held_out explain {RESULTS}")
def regress(flags: Flags) -> None:
    """Predict a number for every node. Writes its id, that number, then its 90% interval."""
    from wgnn_jax.cli import nodes

    nodes.regress(flags)


@app.command()
@takes(f"{NODES} {HIDING} {_DEPTH} fill output report json")
def embed(flags: Flags) -> None:
    """Embed every node. Writes its id, then its coordinates."""
    from wgnn_jax.cli import nodes

    nodes.embed(flags)


@app.command()
@takes(
    f"user_graph item_graph users items pairs dataset user item rating feedback tokens {EDGES} "
    f"{TABLE} {_DEPTH} rank_by top {RESULTS}",
    file=(None, "A table of users and items, and their ratings or counts if they have any."),
)
def complete(flags: Flags) -> None:
    """Predict ratings for --pairs, with 90% intervals; or else recommend items to every user."""
    from wgnn_jax.cli import ratings

    ratings.complete(flags)


@app.command()
@takes(
    f"edges id {EDGES} {TABLE} preset seed draws {RESULTS}", file=(_REQUIRED, "A table with holes.")
)
def impute(flags: Flags) -> None:
    """Fill a table's holes, and change nothing else. With --edges, fill them along that graph."""
    from wgnn_jax.cli import tables

    tables.impute(flags)


@app.command()
@takes(
    f"{NODES} label {HIDING} seed pairs user item rating rank_by top draws output json",
    model=(_REQUIRED, "A file from --save."),
    file=(None, "For an imputer, a table with holes; for a completer, new users' ratings."),
)
def predict(flags: Flags) -> None:
    """Apply a saved model, with the input and output flags of the command that fitted it."""
    from wgnn_jax.io.models import read_model

    model, notes = read_model(flags.model)
    # Forgetting --missing or --weight here would misread the files without a sign.
    restore(flags, notes.flags)
    job = {"WGNNCompleter": "ratings", "GINNImputer": "tables"}.get(type(model).__name__, "nodes")
    importlib.import_module(f"wgnn_jax.cli.{job}").predict(flags, model, notes)


def main(arguments: list[str] | None = None) -> None:
    """Run a command; bad input ends it with one message and exit status 1."""
    logging.basicConfig(format="Note: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may not have a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Collecting the libraries' many objects, while they load and at exit, would take a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # By default OpenBLAS's idle threads spin for long, on cores that the compiler needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
    # scikit-learn's base classes import it, which takes three times as long as all else in them.
    put_off("scipy.stats")
    # As for Ctrl-C, so that a draft is removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="wgnn")
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        message = str(error) or "Out of memory."
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in message:
            raise
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous)

"""The models under saved/, in a folder for each released format: how each is made, and asked.

Running this file with some names writes those models in the current format, each beside its
answers. A format's folder needs only the models whose trees it changed.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import wgnn_jax as wg
from wgnn_jax.cli.main import app
from wgnn_jax.io.models import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"
N = 80
NODE = np.arange(N)
GRAPH = wg.make_graph(NODE, (NODE + 2) % N, N)
TABLE = pd.DataFrame({"a": np.sin(NODE) + NODE % 2, "b": np.array(["x", "y"])[NODE % 2]})
TABLE = TABLE.assign(c=np.cos(NODE)).mask(np.add.outer(NODE, 2 * np.arange(3)) % 5 == 0)
LABELS = np.where(NODE < 60, np.array(["even", "odd"])[NODE % 2], None)
NUMBERS = np.where(NODE < 60, np.sin(NODE) + NODE / 20, np.nan)
SPARSE = scipy.sparse.csr_array(np.where(np.add.outer(NODE, np.arange(6)) % 4 == 0, 1.0, 0.0))
DATED = TABLE.assign(day=pd.date_range("2024-01-01", periods=N).where(NODE % 7 > 0), id=NODE)
RATINGS = NODE % 16, NODE % 5, NODE % 2 + NODE % 5 / 2
FRIENDS = wg.make_graph([0, 1], [2, 3], 16)


def classifier(preset, x=TABLE, labels=LABELS, **settings):
    return wg.WGNNClassifier(preset, layers=1, hidden=4, **settings).fit(GRAPH, x, labels)


def regressor():
    return wg.WGNNRegressor(layers=1, hidden=4).fit(GRAPH, TABLE, NUMBERS)


def completer(preset, count=N, **settings):
    ratings = (column[:count] for column in RATINGS)
    return wg.WGNNCompleter(preset, rank=2, layers=1, **settings).fit(*ratings, FRIENDS)


def recommender():
    users, items = NODE % 16, (NODE % 16 + NODE // 16) % 9
    return wg.WGNNCompleter().fit(users, items, None, FRIENDS, item_attributes=TABLE[:10])


def imputer(preset, table=TABLE, **settings):
    return wg.GINNImputer(preset, hidden=4, max_steps=40, **settings).fit(table)


# How Python fits each model, and the attributes or table that it is asked about.
FITS = {
    "classifier-auto": (partial(classifier, "auto"), TABLE),
    "classifier-paper": (partial(classifier, "paper"), TABLE),
    "classifier-auto-few-labels": (
        partial(classifier, "auto", SPARSE, np.where(NODE < 8, NODE % 2, np.nan), rank=3),
        SPARSE,
    ),
    "regressor-auto": (regressor, TABLE),
    "completer-auto": (partial(completer, "auto"), None),
    "completer-paper": (partial(completer, "paper", max_steps=20), None),
    "completer-auto-none-held-out": (partial(completer, "auto", count=6), None),
    "completer-clicks": (recommender, None),
    "imputer-auto": (partial(imputer, "auto"), TABLE),
    "imputer-paper": (partial(imputer, "paper"), TABLE),
    "imputer-auto-no-graph": (partial(imputer, "auto", DATED, graph=False), DATED),
    "imputer-nothing-modelled": (partial(imputer, "auto", DATED[["id"]]), DATED[["id"]]),
}

# The flags that fit each command's model, and those that `wgnn predict` then takes. The second
# rely on what the model remembers: the label, the columns' roles, the hole marker and the ids.
_COMMANDS = {
    "classify": (
        "--edges edges.csv --nodes nodes.csv --label team --id name --weight strength "
        "--missing -200 --layers 1",
        "--edges edges.csv --nodes nodes.csv",
    ),
    "complete": ("ratings.csv --rank 2 --layers 1", "--pairs pairs.csv"),
    "impute": ("table.csv --missing -200", "table.csv"),
}
COMMAND_MODELS = [f"{command}-{preset}" for command in _COMMANDS for preset in ("auto", "paper")]
NAMES = [*FITS, *COMMAND_MODELS]


def write_inputs(folder):
    names = [f"n{i}" for i in NODE]
    table = TABLE.fillna({"a": -200}).round(4)
    edges = {"source": names, "target": np.roll(names, 2), "strength": 1 + NODE % 3}
    ratings = pd.DataFrame({"who": 100 - RATINGS[0], "film": RATINGS[1], "stars": RATINGS[2]})
    files = {
        "table.csv": table,
        "nodes.csv": table.assign(name=names, team=LABELS),
        "edges.csv": pd.DataFrame(edges),
        "ratings.csv": ratings,
        "pairs.csv": ratings[["who", "film"]][:12],
    }
    for name, content in files.items():
        content.to_csv(folder / name, index=False)


def run_command(line, *paths):
    """The table that a command writes, when it is run on the files of `write_inputs`."""
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        words = [str(folder / word) if word.endswith(".csv") else word for word in line.split()]
        words = [word if word != "MODEL" else str(*paths) for word in words]
        app([*words, "--output", str(folder / "out.csv")], standalone_mode=False)
        return pd.read_csv(folder / "out.csv")


def make(name, path):
    if name in FITS:
        wg.save(FITS[name][0](), path)
    else:
        command, preset = name.split("-")
        run_command(f"{command} {_COMMANDS[command][0]} --preset {preset} --save MODEL", path)


def answers(name, path):
    """What the manual says that the model at `path` can tell, as lists of numbers or of text."""
    if name in FITS:
        found = _answers_in_python(wg.load(path), FITS[name][1])
    else:
        found = run_command(f"predict MODEL {_COMMANDS[name.split('-')[0]][1]}", path)
    arrays = {key: np.ravel(value) for key, value in found.items() if value is not None}
    return {
        key: (x.astype(float).round(5) if x.dtype.kind in "iuf" else x.astype(str)).tolist()
        for key, x in arrays.items()
    }


def _answers_in_python(model, x):
    if isinstance(model, wg.WGNNClassifier):
        known = np.where(NODE < 8, model.classes_[NODE % 2], None)
        return {
            "fitted": model.predict_proba()[:, 0],
            "with labels": model.predict_proba(GRAPH, x, known)[:, 0],
            "without labels": model.predict_proba(GRAPH, x)[:, 0],
            "classes": model.classes_,
            "embedding": model.embedding_.dense()[:4],
            "missingness": model.missingness_,
            "accuracy": model.estimated_accuracy_,
            "interval": model.accuracy_interval_,
            "trial": model.trial_ and model.trial_.predicted,
            "curve": model.curve_[:4],
            "hops": model.settings_["hops"],
        }
    if isinstance(model, wg.WGNNRegressor):
        return model.scores_ | {
            "fitted": model.predict_interval(),
            "with labels": model.predict_interval(GRAPH, x, NUMBERS, level=0.5),
            "without labels": model.predict(GRAPH, x),
            "out of fold": model.out_of_fold_[:60],
        }
    if isinstance(model, wg.WGNNCompleter):
        return {
            "intervals": model.predict_interval(NODE % 17, NODE % 6, 0.5),
            "recommended": model.recommend([0, 15, -1], 3),
            "errors": model.held_out_ and [model.held_out_.rmse, model.held_out_.baseline_rmse],
            "scale": model.scale_,
            "ranking": model.ranking_,
            "repeats": model.repeats_,
            "curve": model.curve_[:4],
        }
    drawn = model.sample(x, 1)[0].add_prefix("drawn ")
    return dict(model.transform(x).items()) | dict(drawn.items()) | dict(model.summary_.items())


if __name__ == "__main__":
    (folder := SAVED / str(FORMAT_VERSION)).mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        if not (path := folder / f"{name}.wgnn").exists():
            make(name, path)
        if not path.with_suffix(".json").exists():
            path.with_suffix(".json").write_text(json.dumps(answers(name, path)) + "\n")

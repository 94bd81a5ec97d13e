"""The GINN study: errors, time, and four classifiers' accuracy after imputation. Resumable."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from benchmarks.tables import data
from benchmarks.tables.peers import PEERS
from wgnn_jax.columns.encoder import ColumnEncoder


def ginn(table: pd.DataFrame, seed: int, **settings: Any) -> pd.DataFrame:
    jax.clear_caches()  # So that every time includes compilation.
    return wg.GINNImputer(random_state=seed, **settings).fit_transform(table)


METHODS = {"auto": ginn, "paper": partial(ginn, preset="paper"), **PEERS}
ABLATIONS = {
    f"{preset}, no {part}": partial(ginn, preset=preset, **{part: False})
    for preset, parts in (
        ("auto", ["graph"]),
        ("paper", ["graph", "skip", "global_term", "critic"]),
    )
    for part in parts
}
CLASSIFIERS = {
    "k-NN": KNeighborsClassifier(),
    "forest": RandomForestClassifier(30, random_state=0),
    "SVM": SVC(),
    "logistic": LogisticRegression(),
}
ERRORS = ("rmse", "mae", "categorical")

# Abalone has few columns, and both kinds of them.
QUICK = {
    "tables": ["abalone"],
    "rates": [0.3],
    "mechanisms": ["MAR"],
    "methods": [*METHODS, *ABLATIONS],
    "seeds": 1,
    "max_rows": 100,
}
_QUICK_STEPS = 20


def measure(
    max_rows: int, table: str, rate: float, mechanism: str, method: str, seed: int, quick: bool
) -> dict:
    truth, labels = data.load(table, max_rows)
    holed = data.hide(truth, rate, mechanism, seed)
    settings = {"max_steps": _QUICK_STEPS} if quick and method not in PEERS else {}
    began = time.perf_counter()
    filled = (METHODS | ABLATIONS)[method](holed, seed, **settings)
    row: dict[str, Any] = {"seconds": time.perf_counter() - began, "rows": len(truth)}
    encoder = ColumnEncoder.fit(holed, find_ids=False)
    values = encoder.plausible(encoder.read(filled))
    row |= data.errors(truth, holed, filled)
    # The rows are shuffled; the classifiers train on 70% of them, or 2,000.
    x, cut = scale(encoder.one_hot(values)), min(int(0.7 * len(truth)), 2000)
    for name, classifier in CLASSIFIERS.items():
        row[name] = classifier.fit(x[:cut], labels[:cut]).score(x[cut:][:2000], labels[cut:][:2000])
    return row


def report(rows: pd.DataFrame) -> str:
    """Errors as geometric means, over tables, of their ratio to a reference's."""
    means = rows.groupby(["method", "table"], sort=False).mean(numeric_only=True)
    means, lines = means.reindex(columns=[*ERRORS, *CLASSIFIERS, "seconds", "rows"]), []
    methods = list(rows["method"].unique())
    references = [name for name in ("mean", "MissForest") if name in methods]
    best = means.loc[[m for m in methods if m in PEERS] or methods].groupby("table").min()
    for method in methods:
        own = means.loc[method]
        ratios = [
            np.exp(np.log(own[e] / means.loc[r][e]).mean()) for e in ERRORS for r in references
        ]
        worst = (own / best)[["rmse", "categorical"]].max().max()
        shown = [f"{x:.3f}" for x in (*ratios, worst, *own[list(CLASSIFIERS)].mean())]
        lines.append([method, *shown, f"{own['seconds'].sum():.0f}"])
    header = [f"{error} / {reference}" for error in ERRORS for reference in references]
    return markdown(["", *header, "worst / best peer", *CLASSIFIERS, "seconds"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=data.SOURCES, default=data.COMPLETE)
    parser.add_argument("--rates", nargs="+", type=float, default=[0.1, 0.2, 0.3, 0.5])
    parser.add_argument("--mechanisms", nargs="+", default=["MCAR", "MAR", "MNAR"])
    parser.add_argument("--methods", nargs="+", choices=METHODS | ABLATIONS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--max-rows", type=int, default=30_000)
    parser.add_argument("--records", type=Path, default=RESULTS / "tables.jsonl")
    options = parse(parser, **QUICK)
    records, names = Records(options.records), ("table", "rate", "mechanism", "method", "seed")
    runs = [
        (options.tables, *holes) for holes in itertools.product(options.rates, options.mechanisms)
    ]
    for tables, rate, mechanism in [*runs, (["mammographic-masses"], 0.0, "real")]:
        cases = itertools.product(
            tables, [rate], [mechanism], options.methods, range(options.seeds)
        )
        keys = [dict(zip(names, case, strict=True), max_rows=options.max_rows) for case in cases]
        rows = pd.DataFrame(
            [records.get(key, partial(measure, **key, quick=options.quick)) for key in keys]
        )
        print(f"\n{mechanism} holes, rate {rate}:\n\n{report(rows)}\n")


if __name__ == "__main__":
    main()

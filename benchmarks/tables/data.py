"""The study's tables, from the folder named by WGNN_DATA, and holes made in them on purpose."""

import io
import os
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from wgnn_jax.columns.encoder import ColumnEncoder


class Source(NamedTuple):
    file: str
    label: int = -1
    options: dict[str, Any] | None = None  # for `pandas.read_csv`
    dropped: tuple[int, ...] = ()
    categorical: tuple[int, ...] = ()  # beyond the columns of text


_HEADER, _SPACES = {"header": 0}, {"sep": r"\s+"}
SOURCES = {
    "abalone": Source("abalone.data"),
    "anuran-calls": Source("Frogs_MFCCs.csv", options=_HEADER),
    "balance-scale": Source("balance-scale.data", 0),
    "breast-cancer-diagnostic": Source("wdbc.data", 1, dropped=(0,)),
    "car-evaluation": Source("car.data"),
    "default-credit-card": Source("UCI_Credit_Card.csv", -1, _HEADER, (0,), (2, 3, 4)),
    "electrical-grid-stability": Source("Data_for_UCI_named.csv", -1, _HEADER, (12,)),
    "heart": Source("heart.csv", categorical=(1, 2, 5, 6, 8, 10, 11, 12)),
    "ionosphere": Source("ionosphere.csv", dropped=(1,)),
    "iris": Source("iris.csv"),
    "page-blocks": Source("page-blocks.data.Z", options=_SPACES),
    "phishing": Source("PhishingData.arff", -1, {"comment": "@"}, (), tuple(range(9))),
    "satellite": Source("sat.trn", options=_SPACES),
    "tic-tac-toe": Source("tic-tac-toe.data"),
    "turkiye-student-evaluation": Source("turkiye-student-evaluation_generic.csv", 0, _HEADER),
    "wine": Source("wine.csv"),
    "wine-quality-red": Source("winequality-red.csv", options=_HEADER | {"sep": ";"}),
    "wine-quality-white": Source("winequality-white.csv", options=_HEADER | {"sep": ";"}),
    "wireless-localization": Source("wifi_localization.txt", options=_SPACES),
    "yeast": Source("yeast.data", -1, _HEADER | _SPACES, (0,)),
    "mammographic-masses": Source("mammographic_masses.data", -1, {"na_values": "?"}, (), (2, 3)),
}
COMPLETE = list(SOURCES)[:20]


def load(name: str, max_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, as floats and categories, and its labels, which no imputer sees."""
    source = SOURCES[name]
    path = Path(os.environ["WGNN_DATA"], "tables", name, source.file)
    # gzip also reads the older .Z format, which Python does not.
    text = subprocess.run(["gzip", "-dcf", path], check=True, capture_output=True).stdout
    table = pd.read_csv(io.BytesIO(text), **{"header": None} | (source.options or {}))
    table = table.set_axis([f"c{j}" for j in range(table.shape[1])], axis=1)
    table = table.sample(min(len(table), max_rows), random_state=0).reset_index(drop=True)
    for j, (column, cells) in enumerate(list(table.items())):
        numerical = pd.api.types.is_numeric_dtype(cells) and j not in source.categorical
        table[column] = cells.astype(float if numerical else "category")
    labels = pd.factorize(table.iloc[:, source.label])[0]
    return table.drop(columns=table.columns[[source.label, *source.dropped]]), labels


def hide(table: pd.DataFrame, rate: float, mechanism: str, seed: int) -> pd.DataFrame:
    """A hole's chance grows with a column that stays whole ("MAR"), or with its value ("MNAR")."""
    rng, chance = np.random.default_rng(seed), np.full(table.shape, rate)
    codes = table.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy(float)
    slopes = 1.8 * min(rate, 1 - rate) * (rankdata(codes, axis=0) / (len(table) + 1) - 0.5)
    if mechanism == "MNAR":
        chance += slopes
    elif mechanism == "MAR":
        whole = rng.permutation(table.shape[1])[: max(1, table.shape[1] // 5)]
        chance += slopes[:, rng.choice(whole, table.shape[1])]
        chance[:, whole] = 0
    return table.mask(rng.random(table.shape) < chance)


def errors(truth: pd.DataFrame, holed: pd.DataFrame, filled: pd.DataFrame) -> dict[str, float]:
    """On the hidden cells: RMSE and MAE in standard deviations, and the share of wrong categories.

    Every method's fills are first rounded and clipped alike.
    """
    encoder, found = ColumnEncoder.fit(holed, find_ids=False), {}
    values, wanted = encoder.plausible(encoder.read(filled)), encoder.read(truth)
    hidden = (holed.isna() & truth.notna()).to_numpy()
    coded = np.array([column.kind == "categorical" for column in encoder.modelled])
    if (hidden & ~coded).any():
        misses = ((values - wanted) / np.nanstd(wanted, axis=0))[hidden & ~coded]
        found |= {"rmse": np.sqrt(np.mean(misses**2)), "mae": np.abs(misses).mean()}
    if (hidden & coded).any():
        found["categorical"] = np.mean((values != wanted)[hidden & coded])
    return found

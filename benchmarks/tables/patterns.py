"""Holes that are not at random: the reported error beside the real one, and runs of hours."""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import markdown
from benchmarks.tables.miss_forest import miss_forest

WAVES, WAVE_CORRELATION = 6, 0.85
# A fifth of each column of the air-quality table is hidden, in runs of up to this many hours.
HIDDEN_SHARE, LONGEST_RUN = 0.2, 48


def survey(pattern: str, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """One question asked in six waves, and where its holes are."""
    lags = np.abs(np.subtract.outer(range(WAVES), range(WAVES)))
    truth = pd.DataFrame(rng.multivariate_normal(np.zeros(WAVES), WAVE_CORRELATION**lags, rows))
    waves = np.arange(WAVES)
    return truth, {
        "random cells": rng.random(truth.shape) < 0.3,
        "skipped blocks": (rng.random((rows, 2)) < [0.3, 0.2])[:, waves // 3],
        "dropout": waves >= rng.geometric(0.15, (rows, 1)),
    }[pattern]


def reported_over_real(pattern: str, rows: int, seed: int) -> pd.Series:
    truth, holes = survey(pattern, rows, np.random.default_rng(seed))
    model = wg.GINNImputer(random_state=seed).fit(holed := truth.mask(holes))
    real = ((model.transform(holed) - truth).where(holes) ** 2).mean() ** 0.5
    return (model.summary_["error"] / real).dropna()


def air_quality(rows: int, seed: int) -> list[list[str]]:
    """Each method's RMSE on the hidden hours, in standard deviations."""
    path = Path(os.environ["WGNN_DATA"], "tables", "air-quality", "AirQualityUCI.csv")
    table = pd.read_csv(path, sep=";", decimal=",", na_values=["-200", "-200,0"], nrows=rows)
    table = table.dropna(how="all").dropna(how="all", axis=1)
    times = table[["Date", "Time"]].assign(Date=pd.to_datetime(table["Date"], dayfirst=True))
    truth, rng = table.drop(columns=["Date", "Time"]), np.random.default_rng(seed)
    hidden = np.zeros(truth.shape, bool)
    for column in hidden.T:
        while column.mean() < HIDDEN_SHARE:
            column[
                (start := rng.integers(len(column))) : start + rng.integers(2, LONGEST_RUN + 1)
            ] = True
    holed = truth.mask(hidden)
    # The forest gets the day and the hour as numbers.
    numbers = {
        "day": times["Date"].rank(method="dense"),
        "hour": times["Time"].str[:2].astype(float),
    }
    fills = {
        "auto": wg.GINNImputer(random_state=seed).fit_transform(times.join(holed)),
        "linear interpolation": holed.interpolate(limit_direction="both"),
        "MissForest": miss_forest(holed.assign(**numbers), seed),
    }
    errors = {
        name: ((x[truth.columns] - truth) / truth.std()).where(hidden) for name, x in fills.items()
    }
    return [[name, f"{np.sqrt(np.nanmean(error**2)):.3f}"] for name, error in errors.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--hours", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=5)
    options, lines = parse(parser, rows=100, hours=300, seeds=1), []
    for pattern in ("random cells", "skipped blocks", "dropout"):
        ratios = pd.concat(
            [reported_over_real(pattern, options.rows, seed) for seed in range(options.seeds)]
        )
        lines.append([pattern, *(f"{x:.2f}" for x in (ratios.mean(), ratios.min(), ratios.max()))])
    print(markdown(["holes", "reported / real error", "least", "greatest"], lines), flush=True)
    print("", markdown(["method", "RMSE"], air_quality(options.hours, 0)), sep="\n")


if __name__ == "__main__":
    main()

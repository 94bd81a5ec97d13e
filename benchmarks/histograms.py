"""How well `fill_histograms` fills hidden road sensors, beside mixtures of their neighbours."""

import argparse
import os
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import markdown

BINS, READINGS_AN_HOUR, HIDDEN_SHARE = 35, 12, 1 / 3
TOP_SPEED = 70.0
# Every seventh hour of the week, which visits each hour of the day once.
HOURS = range(3, 168, 7)
# The mixtures weigh neighbours by these powers of the edge weights.
POWERS = (1, 4)


def speed_histograms(readings: np.ndarray) -> np.ndarray:
    """`[sensors, BINS]`, from `[readings, sensors]`."""
    bins = np.minimum(readings * BINS / TOP_SPEED, BINS - 1).astype(int)
    return np.eye(BINS)[bins].mean(axis=0)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The exact 2-Wasserstein distance of each pair of rows, in mph."""
    import ot

    speeds = np.arange(BINS) * TOP_SPEED / BINS
    return np.sqrt(
        [ot.emd2_1d(speeds, speeds, a / a.sum(), b) for a, b in zip(first, second, strict=True)]
    )


def errors(adjacency: np.ndarray, truth: np.ndarray, hidden: np.ndarray) -> list[float]:
    """The fill's mean error and each mixture's, over hidden sensors with a known neighbour."""
    given = np.where(hidden[:, None], np.nan, truth)
    fills = [wg.fill_histograms(csr_array(adjacency), given, wg.line_cost(BINS))]
    fills += [adjacency[:, ~hidden] ** power @ truth[~hidden] for power in POWERS]
    scored = hidden & adjacency[:, ~hidden].any(axis=1)
    return [distances(fill[scored].astype(float), truth[scored]).mean() for fill in fills]


def main() -> None:
    options = parse(argparse.ArgumentParser(description=__doc__))
    data = np.load(Path(os.environ["WGNN_DATA"], "graphs", "los-loop", "los_loop.npz"))
    speeds, adjacency = data["speed"], data["adjacency"].astype(float)
    found = []
    for hour in HOURS[:1] if options.quick else HOURS:
        truth = speed_histograms(speeds[hour * READINGS_AN_HOUR :][:READINGS_AN_HOUR])
        hidden = np.random.default_rng(hour).random(len(truth)) < HIDDEN_SHARE
        found.append(errors(adjacency, truth, hidden))
    ours, *mixtures = np.array(found).T
    header = ["mixture", "its error, mph", "fill's error, mph", "ratio", "worst hour's ratio"]
    rows = [
        [
            f"edge weights to the power {power}",
            *(f"{x:.2f}" for x in (peer.mean(), ours.mean(), ours.sum() / peer.sum())),
            f"{(ours / peer).max():.2f}",
        ]
        for power, peer in zip(POWERS, mixtures, strict=True)
    ]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()

"""Draws the README's picture: one neighbourhood's histograms, their mean and their barycenter."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import wgnn_jax as wg
from benchmarks.options import parse

BINS = np.linspace(0, 1, 48)
# Node 0 is in the middle, and the others are its neighbours.
PEAKS = np.array([0.62, 0.14, 0.38, 0.86])
PEAK_WIDTH = 0.04
PLACES = np.array([[0.5, 0.22], [0.14, 0.55], [0.5, 0.84], [0.86, 0.55]])
BOX = np.array([0.26, 0.26])  # a node's width and height, as shares of its panel's
GREY, ORANGE, BLUE = "#777777", "#e08a1e", "#2f6db5"


def draw_histogram(axis: Axes, histogram: np.ndarray, colour: str, top: float) -> None:
    axis.bar(BINS, histogram, width=BINS[1], color=colour)
    axis.set(xticks=[], yticks=[], ylim=(0, top))


def draw(histograms: np.ndarray, barycenter: np.ndarray) -> Figure:
    figure, top = Figure((9, 2.9), layout="constrained"), 1.1 * histograms.max()
    graph, *results = figure.subplots(1, 3, width_ratios=[1.25, 1, 1])
    graph.set(title="A node and its three neighbours", xlim=(0, 1), ylim=(0, 1))
    graph.axis("off")
    for place, histogram in zip(PLACES, histograms, strict=True):
        graph.plot(*np.transpose([PLACES[0], place]), color="black", linewidth=1)
        draw_histogram(graph.inset_axes((*(place - BOX / 2), *BOX)), histogram, GREY, top)
    graph.text(0.5, 0, "each holds a histogram with one peak", ha="center")
    panels = [
        ("Their mean", "four low peaks, unlike any node", histograms.mean(axis=0), ORANGE),
        ("Their Wasserstein barycenter", "the same peak, at the mean position", barycenter, BLUE),
    ]
    for axis, (title, caption, histogram, colour) in zip(results, panels, strict=True):
        axis.plot(BINS, histograms.T, color="#cccccc", linewidth=1, zorder=0)
        draw_histogram(axis, histogram, colour, top)
        axis.set(title=title, xlabel=caption)
        axis.spines[["left", "top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("docs/plots/barycenter.png"))
    output = parse(parser).output
    graph = wg.make_graph([1, 2, 3], [0, 0, 0])
    histograms = wg.to_histograms(-(((BINS - PEAKS[:, None]) / PEAK_WIDTH) ** 2) / 2)
    out = wg.neighbor_barycenters(graph, histograms, wg.line_cost(len(BINS)), debiased=True)
    draw(np.asarray(histograms), np.asarray(out.histograms[0])).savefig(output, dpi=100)


if __name__ == "__main__":
    main()

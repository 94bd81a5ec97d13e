"""The time to read a large CSV file of numbers, beside `pandas.read_csv`."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from benchmarks.options import parse
from benchmarks.records import markdown
from wgnn_jax.io.tables import read_table
from wgnn_jax.io.values import attributes

# Each file's columns, its decimal places, and about how many bytes a cell takes.
SHAPES = {
    "four decimals": (30, 4, 8),
    "whole numbers": (30, 0, 3),
    "full precision": (30, 17, 18),
    "2,000 columns": (2000, 4, 8),
}
HOLE_SHARE = 0.05


def write(path: Path, megabytes: float, columns: int, places: int, cell_bytes: int) -> None:
    rng, rows = np.random.default_rng(0), max(int(1e6 * megabytes / columns / cell_bytes), 50)
    cells = rng.normal(0, 30, (rows, columns)).round(places) + 0.0
    cells[rng.random(cells.shape) < HOLE_SHARE] = np.nan
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(pd.DataFrame(cells).add_prefix("c")), path)


def read(path: Path) -> pd.DataFrame:
    return attributes(read_table(path, "input"))


def seconds(reader: Callable[[Path], pd.DataFrame], path: Path) -> float:
    start = time.perf_counter()
    reader(path)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    options, rows = parse(parser, megabytes=0.1, rounds=1), []
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in SHAPES.items():
            write(path := Path(folder, "table.csv"), options.megabytes, *shape)
            rounds = [
                [seconds(x, path) for x in (read, pd.read_csv)] for _ in range(options.rounds)
            ]
            ours, theirs = np.median(rounds, axis=0)
            size = f"{path.stat().st_size / 1e6:.0f}"
            rows.append([name, size, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}×"])
    print(markdown(["cells", "MB", "wgnn, s", "pandas, s", "ratio"], rows))


if __name__ == "__main__":
    main()

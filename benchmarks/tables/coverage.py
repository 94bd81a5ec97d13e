"""How often pooled 95% intervals hold the true slopes and means of simulated tables. Resumable."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import RESULTS, Records, markdown
from benchmarks.tables import mice

RATE, CORRELATION, SLOPES, PRODUCT_SLOPE = 0.3, 0.4, np.array([1.0, -0.5, 0.3]), 0.5
DESIGNS = ["MCAR", "MAR", "product"]
METHODS = ["auto", "mice pmm", "mice cart"]


def simulate(design: str, rows: int, seed: int) -> pd.DataFrame:
    """Three correlated columns and a response, each with 30% holes. The mean of each is 0."""
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal(np.zeros(3), CORRELATION + (1 - CORRELATION) * np.eye(3), rows)
    y = x @ SLOPES + rng.normal(size=rows)
    y += PRODUCT_SLOPE * (x[:, 0] * x[:, 1] - CORRELATION) * (design == "product")
    cells = np.column_stack([x, y])
    holes = rng.random(cells.shape) < RATE
    if design == "MAR":
        # Each row keeps one cell, whose value sets the chance of holes in the others.
        kept = rng.integers(4, size=rows)
        cause = (cells / cells.std(axis=0))[np.arange(rows), kept]
        holes = rng.random(cells.shape) < 2 * RATE * 4 / 3 * expit(1.5 * cause)[:, None]
        holes[np.arange(rows), kept] = False
    return pd.DataFrame(cells, columns=["a", "b", "c", "y"]).mask(holes)


def analyse(table: pd.DataFrame, product: bool) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of least squares and the columns' means; and the variance of each."""
    terms = table[["a", "b", "c"]].assign(**{"ab": table.a * table.b} if product else {})
    x = terms.assign(one=1.0).to_numpy()
    slopes, squares = np.linalg.lstsq(x, table.y)[:2]
    variances = np.diag(np.linalg.inv(x.T @ x)) * squares / (len(x) - x.shape[1])
    return np.r_[slopes[:-1], table.mean()], np.r_[variances[:-1], table.var() / len(table)]


def measure(design: str, method: str, rows: int, draws: int, seed: int) -> dict:
    holed, product = simulate(design, rows, seed), design == "product"
    if method == "auto":
        tables = wg.GINNImputer(random_state=seed).fit(holed).sample(holed, draws)
    else:
        tables, _ = mice.mice(holed, draws, method.split()[1], seed)
    estimates, variances = np.array([analyse(table, product) for table in tables]).swapaxes(0, 1)
    pooled = wg.pool(estimates, variances, df=rows - 4)
    truth = np.r_[SLOPES, [PRODUCT_SLOPE] * product, np.zeros(4)]
    names = [
        "slope a",
        "slope b",
        "slope c",
        *["slope a×b"] * product,
        *(f"mean {x}" for x in holed),
    ]
    covered = (pooled.low <= truth) & (truth <= pooled.high)
    return {
        "covered": dict(zip(names, covered.tolist(), strict=True)),
        "misses": list(pooled.estimate - truth),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--records", type=Path, default=RESULTS / "coverage.jsonl")
    methods = METHODS if mice.is_installed() else METHODS[:1]
    options = parse(parser, methods=methods, designs=DESIGNS[1:], tables=1, rows=100, draws=2)
    records, found = Records(options.records), {}
    for design, method in itertools.product(options.designs, options.methods):
        case = {"design": design, "method": method, "rows": options.rows, "draws": options.draws}
        keys = [case | {"seed": seed} for seed in range(options.tables)]
        rows = [records.get(key, partial(measure, **key))["covered"] for key in keys]
        found[design, method] = pd.DataFrame(rows).mean()
    shares = pd.DataFrame(found).T.pipe(lambda x: x.assign(average=x.mean(axis=1)))
    lines = [
        [*case, *("" if np.isnan(x) else f"{x:.2f}" for x in row)]
        for case, row in shares.iterrows()
    ]
    print(markdown(["design", "method", *shares], lines))


if __name__ == "__main__":
    main()

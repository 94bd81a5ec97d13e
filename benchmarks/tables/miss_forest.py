"""MissForest (Stekhoven and Bühlmann 2012), as a function and as the script that a user would run.

    python -m benchmarks.tables.miss_forest TABLE.csv FILLED.csv

It imports nothing of this library's, so that its process pays for no more than its own work.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

_TREES, _MOST_ROUNDS = 100, 5


def miss_forest(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Extra trees on every core, with √features at a split. They classify categorical columns.

    It stops, and keeps the round before, as soon as a round changes the fills no less than that one
    did, in both the numbers and the categories.
    """
    coded = np.array([not pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes])
    columns = {name: table[name].astype("category") for name in table.columns[coded]}
    codes = {name: cells.cat.codes.where(cells.notna()) for name, cells in columns.items()}
    numbers, holes = table.assign(**codes), table.isna().to_numpy()
    x = numbers.fillna(numbers.mean().where(~coded, numbers.mode().iloc[0])).to_numpy(float)
    unit, changes = x.std(axis=0) + 1e-12, np.full(2, np.inf)
    order = [j for j in np.argsort(holes.sum(axis=0)) if holes[:, j].any()]
    for _ in range(_MOST_ROUNDS):
        following = x.copy()
        for j in order:
            kind = ExtraTreesClassifier if coded[j] else ExtraTreesRegressor
            forest = kind(_TREES, max_features="sqrt", n_jobs=-1, random_state=seed)
            others, hole = np.delete(following, j, axis=1), holes[:, j]
            following[hole, j] = forest.fit(others[~hole], x[~hole, j]).predict(others[hole])
        moves, previous = (following - x) / unit, changes
        changes = np.array([np.sum(moves[:, ~coded] ** 2), np.sum(moves[:, coded] != 0)])
        if (changes >= previous).all():
            break
        x = following
    filled = pd.DataFrame(x, table.index, table.columns)
    for name, cells in columns.items():
        filled[name] = pd.Categorical.from_codes(filled[name].astype(int), dtype=cells.dtype)
    return filled


if __name__ == "__main__":
    miss_forest(pd.read_csv(sys.argv[1]), seed=0).to_csv(sys.argv[2], index=False)

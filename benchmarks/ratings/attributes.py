"""RMSE on items with no ratings, from their attributes; and on new users, with no refit."""

import argparse

import numpy as np
import pandas as pd

import wgnn_jax as wg
from benchmarks.options import parse
from benchmarks.records import markdown
from wgnn_jax.ratings.evaluation import means_baseline, rmse

_FEW = 10  # ratings of each new user


def described_ratings(pairs: int, seed: int) -> tuple[tuple[np.ndarray, ...], pd.DataFrame]:
    """Ratings of rank 4, and the items' genres, year and length, with a fifth of those missing.

    The attributes explain two thirds of the variance of the items' factors.
    """
    rng, users, items = np.random.default_rng(seed), pairs // 50, pairs // 50
    genres, numbers = rng.random((items, 12)) < 0.2, rng.normal(size=(items, 2))
    traits = np.hstack([genres - 0.2, numbers / 2]) @ rng.normal(size=(14, 5))
    traits = (traits / traits.std(axis=0) + 0.7 * rng.normal(size=(items, 5))) / 1.22
    tastes = np.hstack([np.ones((users, 1)), rng.normal(size=(users, 4))])
    who, what = np.divmod(rng.choice(users * items, pairs, replace=False), items)
    scores = np.sum(tastes[who] * traits[what], axis=1) + rng.normal(size=users)[who]
    ratings = np.clip(np.round(3.3 + 0.35 * scores + rng.normal(0, 0.6, pairs)), 1, 5)
    table = pd.DataFrame(
        {
            "genres": [np.flatnonzero(row).tolist() for row in genres],
            "year": 1990 + 12 * numbers[:, 0],
            "minutes": 100 * np.exp(numbers[:, 1] / 3),
        }
    )
    return (who, what, ratings), table.mask(rng.random(table.shape) < 0.2)


def part(columns: tuple[np.ndarray, ...], rows: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(x[rows] for x in columns)


def new_items(pairs: int, seed: int) -> dict[str, float]:
    """Every rating of a fifth of the items is the test."""
    rated, table = described_ratings(pairs, seed)
    train, (*test, truth) = part(rated, rated[1] % 5 > 0), part(rated, rated[1] % 5 == 0)
    model = wg.WGNNCompleter(random_state=seed, rank_by="rating")
    return {
        "new items, with attributes": rmse(
            model.fit(*train, item_attributes=table).predict(*test), truth
        ),
        "new items, without": rmse(model.fit(*train).predict(*test), truth),
        "new items, users' means": rmse(means_baseline(*train, *test), truth),
    }


def new_users(rated: tuple[np.ndarray, ...], seed: int) -> dict[str, float]:
    """A tenth of the users come after the fit, with a few ratings. Their others are the test."""
    rated = part(rated, np.random.default_rng(seed).permutation(len(rated[0])))
    is_new, is_early = rated[0] % 10 == 0, pd.Series(rated[0]).groupby(rated[0]).cumcount() < _FEW
    known, (*test, truth) = part(rated, ~is_new | is_early), part(rated, is_new & ~is_early)
    model = wg.WGNNCompleter(random_state=seed, rank_by="rating").fit(*part(rated, ~is_new))
    added = model.add_users(*part(rated, is_new & is_early))
    low, high = added.predict_interval(*test)
    return {
        "new users, added": rmse(added.predict(*test), truth),
        "new users, share inside 90% intervals": np.mean((low <= truth) & (truth <= high)),
        "new users, as typical ones": rmse(model.predict(*test), truth),
        "new users, refitted": rmse(model.fit(*known).predict(*test), truth),
        "new users, user and item means": rmse(means_baseline(*known, *test), truth),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=50_000, help="of the synthetic ratings")
    parser.add_argument("--seeds", type=int, default=3)
    options = parse(parser, pairs=2500, seeds=1)
    rated = described_ratings(2500, 0)[0] if options.quick else wg.load_ratings("movielens").train
    rows = [new_items(options.pairs, s) | new_users(rated, s) for s in range(options.seeds)]
    print(markdown(["", "RMSE"], list(pd.DataFrame(rows).mean().round(4).items())))


if __name__ == "__main__":
    main()

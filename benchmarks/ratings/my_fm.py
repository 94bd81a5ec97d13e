"""myFM, a Bayesian factorisation machine; and as a user's script: RATINGS PAIRS OUTPUT."""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse

Columns = Sequence[np.ndarray]  # users, items and perhaps ratings


def predict(train: Columns, test: Columns, seed: int) -> np.ndarray:
    """Rank 10 and 200 Gibbs steps, with who rated what as features of both users and items."""
    import myfm

    users, items, ratings = train
    shape = tuple(1 + max(train[side].max(), test[side].max()) for side in (0, 1))
    rated = scipy.sparse.csr_array((np.ones(len(users)), (users, items)), shape)
    features = [
        scipy.sparse.csr_matrix(
            scipy.sparse.hstack(
                [scipy.sparse.eye(m.shape[0]), m / np.sqrt(np.maximum(m.sum(axis=1), 1))[:, None]]
            )
        )
        for m in (rated, rated.T)
    ]
    fitted, wanted = (
        [myfm.RelationBlock(split[side], features[side]) for side in (0, 1)]
        for split in (train, test)
    )
    model = myfm.MyFMRegressor(rank=10, random_seed=seed)
    groups = [*shape, *shape[::-1]]
    model.fit(None, ratings, fitted, n_iter=200, n_kept_samples=195, group_shapes=groups)
    return np.clip(model.predict(None, wanted), ratings.min(), ratings.max())


if __name__ == "__main__":
    rated, pairs = map(pd.read_csv, sys.argv[1:3])
    codes = [pd.factorize(pd.concat([rated[x], pairs[x]]))[0] for x in ("user", "item")]
    known, asked = zip(*(np.split(x, [len(rated)]) for x in codes), strict=True)
    predicted = predict((*known, rated.rating.to_numpy()), asked, seed=0)
    pairs.assign(rating=predicted).to_csv(sys.argv[3], index=False)

"""Other ways to predict ratings. Each takes a `RatingsDataset` and a seed."""

import myfm
import numpy as np
import scipy.sparse

from wgnn_jax.io.ratings_data import RatingsDataset


def my_fm(data: RatingsDataset, seed: int) -> np.ndarray:
    """Rank 10 and 200 Gibbs steps, with who rated what as features of both users and items."""
    users, items, ratings = data.train
    shape = tuple(1 + max(data.train[side].max(), data.test[side].max()) for side in (0, 1))
    rated = scipy.sparse.csr_array((np.ones(len(users)), (users, items)), shape)
    features = [
        scipy.sparse.csr_matrix(
            scipy.sparse.hstack(
                [scipy.sparse.eye(m.shape[0]), m / np.sqrt(np.maximum(m.sum(axis=1), 1))[:, None]]
            )
        )
        for m in (rated, rated.T)
    ]
    train, test = (
        [myfm.RelationBlock(split[side], features[side]) for side in (0, 1)]
        for split in (data.train, data.test)
    )
    model = myfm.MyFMRegressor(rank=10, random_seed=seed)
    groups = [*shape, *shape[::-1]]
    model.fit(None, ratings, train, n_iter=200, n_kept_samples=195, group_shapes=groups)
    return np.clip(model.predict(None, test), ratings.min(), ratings.max())

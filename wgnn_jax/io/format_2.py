"""Migrating the tree of format 2 to that of format 3. Only a completer's differs.

It had no model of who chooses what, so it goes on ranking by rating.
"""

import numpy as np

from wgnn_jax.io.trees import Tree


def migrate(tree: Tree) -> Tree:
    if tree["kind"] != "completer":
        return tree
    learned = tree["learned"]
    rated, (low, high) = learned.pop("rated"), learned["scale"]
    scale = {name: learned.pop(name) for name in ("mean", "unit")}
    scale |= {"low": low, "high": high, "of_counts": False}
    # The factors' last row, for whoever the fit never saw, is now in every table.
    learned["params"] = {
        "scale": {name: np.asarray(value) for name, value in scale.items()},
        "factorisation": learned["params"],
        "history": {
            "starts": np.pad(rated.indptr, (0, 1), "edge").astype(np.int32),
            "others": rated.indices.astype(np.int32),
            "values": np.zeros(rated.nnz, np.float32),
            "stages": np.zeros(rated.nnz, np.int8),
        },
        "candidates": np.isin(np.arange(rated.shape[1] + 1), learned.pop("candidates")),
        "choices": None,
    }
    learned |= {"shape": rated.shape, "feedback": "ratings", "ranking": None}
    return tree

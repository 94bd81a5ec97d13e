"""Migrating a model saved in format 1 to the tree of format 2.

Format 1 wrote an estimator's attributes as they stood, each record under its class's name, with
the commands' notes among them. The parts that a model has gained since are absent, or weigh zero.
"""

import jax
import numpy as np

from wgnn_jax.io.trees import Arrays, Tree, from_json

_SPREAD_DEPTHS = np.array([0, 2, 10, 40], np.int32)


def migrate(saved: Tree, arrays: Arrays) -> Tree:
    kind, move = {
        "WGNNClassifier": ("classifier", _classifier),
        "WGNNCompleter": ("completer", _completer),
        "GINNImputer": ("imputer", _imputer),
    }[saved[1]]
    attributes = dict(from_json(saved, arrays, _without_class))
    arguments = {name: value for name, value in attributes.items() if not name.endswith("_")}
    learned = {name[:-1]: value for name, value in attributes.items() if name.endswith("_")}
    command = {
        "flags": learned.pop("flags", {}),
        "label": learned.pop("label_name", None),
        "ids": learned.pop("ids", None),
    }
    learned["params"] = move(learned)
    return {"kind": kind, "arguments": arguments, "learned": learned, "command": command}


def _without_class(part: Tree) -> Tree:
    match part:
        case ["class", _, fields]:
            return fields
    return part


def _classifier(learned: Tree) -> Tree:
    embedder, head = learned.pop("embedder"), learned.pop("head")
    settings = embedder.pop("settings") | head["settings"]
    learned |= dict.fromkeys(("scores", "out_of_fold", "importances", "class_weights"))
    learned["schema"] |= {"tokens": (), "origin": np.zeros(learned["schema"]["width"])}
    if "params" in head:
        return {"settings": settings, "embedder": embedder, "head": head["params"]}
    del settings["patience"]
    stack = head["ensemble"]
    models = stack.pop("classifiers")
    models["on_depths"], models["on_pattern"] = models.pop("ridges")
    _rename(models["network"], "params", "weights")
    for blends in filter(None, stack.values()):
        _rename(blends, "of_views", "of_models")
        for blend in blends.values():
            del blend["losses"]  # The learning curve holds them.

    # It had at most one network, which saw no label; and only its blends for labels weighed them.
    network, unaided = models.pop("network"), stack["without_labels"]["of_models"]
    models["networks"] = () if network is None else (network | {"target_size": None},)
    models |= {"on_context": None, "prior": np.zeros_like(unaided["offsets"])}
    unaided["weights"] = np.pad(unaided["weights"], (0, len(_SPREAD_DEPTHS) - 1))
    embedder["context"] = None
    learned["schema"]["origin"] = _centre_scaler(embedder["scaler"], embedder.pop("means"))
    params = {"embedder": embedder, "base_models": models, "stack": stack}
    return _in_float32(params) | {"settings": settings, "scale": None, "depths": _SPREAD_DEPTHS}


def _centre_scaler(scaler: Tree, means: np.ndarray) -> np.ndarray:
    """The scaler ran in float64, and measured from zero. Returns the origins that float32 needs."""
    median, spread = scaler["median"], scaler["spread"]
    origin = np.where(spread < 1e-3 * np.abs(median), median, 0)
    scaler |= {"median": median - origin, "mean": means - np.arcsinh(median / spread)}
    return origin


def _in_float32(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: np.asarray(x, np.float32), tree)


def _completer(learned: Tree) -> Tree:
    params = learned.pop("factorisation")
    for side in params.values():
        _rename(side, "doubt", "uncertainty")
    return params


def _imputer(learned: Tree) -> Tree:
    learned["relations"] = {"copies": [], "equations": [], "linkings": []}
    if (params := learned.pop("model")) is None:
        return None
    del params["curve"]  # The estimator holds it too.
    _rename(params.get("denoiser", params), "params", "weights")
    if "denoiser" in params:
        params["guessers"] = {name: params.pop(name) for name in ("denoiser", "anchors")}
        params["guessers"]["linked"], params["gain"] = [], np.ones_like(params["unit"])
        del params["block"]
    return params


def _rename(record: Tree, old: str, new: str) -> None:
    if record is not None:
        record[new] = record.pop(old)

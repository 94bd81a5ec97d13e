"""Migrating a model saved in format 1 to the tree of format 2.

Format 1 wrote an estimator's attributes as they stood, each record under its class's name, with
the commands' notes among them. Nothing is computed here: arrays are only moved and renamed.
"""

import numpy as np

from wgnn_jax.io.trees import Arrays, Tree, from_json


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
    return {"settings": settings, "embedder": embedder, "base_models": models, "stack": stack}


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

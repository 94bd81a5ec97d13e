"""Finding public data files: in the folder named by WGNN_DATA, else in a cache of downloads."""

import hashlib
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np
import pooch

# Copies of this file are packed in different ways, so its checksum is of the arrays inside.
PHOTO = "graphs/amazon_electronics_photo.npz"
_PHOTO_ARRAYS = ("adj_indices", "adj_indptr", "attr_data", "attr_indices", "attr_indptr", "labels")


class DataUnavailableError(OSError):
    """A data file is not on this machine, and could not be downloaded."""


def fetch(names: Sequence[str], base_url: str) -> list[Path]:
    """Find or download the files `names`, such as "planetoid/ind.cora.y", and check each one.

    Nothing is returned unless every checksum matches, so a caller may unpickle the files.
    """
    folder = os.environ.get("WGNN_DATA")
    paths = []
    for name in names:
        places = [Path(folder, name), Path(folder, Path(name).name)] if folder else []
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            path = _download(name, base_url, names)
        if _digest(name, path) != _checksums()[name]:
            raise ValueError(
                f"{path} fails its checksum, so it is damaged or another file. Delete it, or "
                f"replace it with {base_url}{Path(name).name}."
            )
        paths.append(path)
    return paths


def _download(name: str, base_url: str, needed: Sequence[str]) -> Path:
    file = Path(name)
    cache = pooch.os_cache("wgnn-jax") / file.parent
    known_hash = None if name == PHOTO else _checksums()[name]
    try:
        return Path(pooch.retrieve(base_url + file.name, known_hash, file.name, cache))
    except OSError as error:
        raise DataUnavailableError(
            f"Could not download {file.name} ({type(error).__name__}). To work offline, get "
            f"{', '.join(Path(other).name for other in needed)} from {base_url}, put them in "
            f"FOLDER/{file.parent}/, and set the environment variable WGNN_DATA to FOLDER."
        ) from error


def _checksums() -> dict[str, str]:
    lines = resources.files(__package__).joinpath("checksums.txt").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def _digest(name: str, path: Path) -> str:
    if name != PHOTO:
        return pooch.file_hash(str(path))
    with np.load(path) as arrays:
        content = b"".join(arrays[key].astype("<f8").tobytes() for key in _PHOTO_ARRAYS)
    return hashlib.sha256(content).hexdigest()

"""A file's bytes and its text. Each is read once, so that a pipe will do."""

import codecs
import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from wgnn_jax.memory import check_memory

MAX_BYTES = 2**31
_CHUNK = 2**24
# Reading takes about this many bytes of memory for each byte of the file.
_MEMORY = 8
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}


class Text(NamedTuple):
    utf8: bytes  # in UTF-8 whatever the file's encoding, with its line ends as they are
    encoding: str
    mark: bytes  # the byte order mark, if it had one

    def write(self, path: Path, text: str) -> None:
        """Write other text in the same encoding, gzipped if the suffix of `path` says so."""
        order = {codecs.BOM_UTF16_LE: "utf_16_le", codecs.BOM_UTF16_BE: "utf_16_be"}
        content = self.mark + text.encode(order.get(self.mark, self.encoding))
        path.write_bytes(gzip.compress(content, 6, mtime=0) if path.suffix == ".gz" else content)


def suffix_of(path: Path) -> str:
    """In lower case, and less any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path) -> bytes:
    """Unpacked, if it is gzipped."""
    if path.suffix in (".Z", ".zip", ".bz2", ".xz"):
        how = f"gzip -dc {path.name}" if path.suffix == ".Z" else "its own tool"
        raise ValueError(f"{path} is compressed in a format other than .gz. Unpack it with {how}.")
    check_size(path, size := path.stat().st_size)
    chunks: list[bytes] = []
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while chunk := file.read(_CHUNK if chunks else size or _CHUNK):
                chunks.append(chunk)
                check_size(path, sum(map(len, chunks)))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is cut off, or is not a gzip file: {error}.") from error
    if not chunks:
        raise ValueError(f"{path} is empty.")
    return b"".join(chunks)


def read_text(path: Path) -> Text:
    content = read_bytes(path)
    # The library ranks by how much the text looks like prose, which a table doesn't. Of the
    # encodings in which the bytes are valid, the first is the least likely to be so by chance.
    valid = charset_normalizer.from_bytes(
        content, cp_isolation=list(_ENCODINGS), threshold=math.inf
    )
    found = min(valid, key=lambda match: list(_ENCODINGS).index(match.encoding), default=None)
    if found is None or "\0" in str(found):
        raise ValueError(
            f"{path} is not text in {', '.join(_ENCODINGS.values())}, or it holds NUL characters. "
            "Save it as CSV in UTF-8, or as .xlsx or .parquet."
        )
    mark = content[: 2 if found.encoding == "utf_16" else 3] if found.bom else b""
    utf8 = content[len(mark) :] if found.encoding == "utf_8" else str(found).encode()
    return Text(utf8, _ENCODINGS[found.encoding], mark)


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds over {MAX_BYTES // 2**30} GB, which is the limit.")
    check_memory(_MEMORY * size, f"Reading {path}")

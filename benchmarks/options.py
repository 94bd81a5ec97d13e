"""Reading a script's command line, with the `--quick` flag that every benchmark has."""

import argparse
import atexit
import shutil
import tempfile
from pathlib import Path


def parse(parser: argparse.ArgumentParser, **quick_defaults: object) -> argparse.Namespace:
    """The options of `parser`, and `quick`.

    Under `--quick`, `quick_defaults` take the place of the parser's own. Every option that holds a
    path then points into a temporary folder, so that no quick result is taken for a real one.
    """
    parser.add_argument(
        "--quick", action="store_true", help="run everything once on tiny inputs, and keep nothing"
    )
    if not parser.parse_args().quick:
        return parser.parse_args()
    parser.set_defaults(**quick_defaults)
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for name, value in vars(options).items():
        if isinstance(value, Path):
            if value != parser.get_default(name):
                parser.error(f"--quick keeps nothing, so it can't go with --{name}.")
            setattr(options, name, folder / value.name)
    return options

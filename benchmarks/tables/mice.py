"""R's mice, which needs `Rscript` and the package: on Debian, `r-cran-mice`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

_SCRIPT = """
arguments <- commandArgs(TRUE)
suppressMessages(library(mice))
table <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
began <- proc.time()[["elapsed"]]
fit <- mice(table, m = as.integer(arguments[2]), method = arguments[3],
            seed = as.integer(arguments[4]), printFlag = FALSE, remove.collinear = FALSE)
cat(proc.time()[["elapsed"]] - began)
write.csv(complete(fit, "long")[names(table)], arguments[1], row.names = FALSE, na = "")
"""


def is_installed() -> bool:
    command = ["Rscript", "-e", "find.package('mice')"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def mice(
    table: pd.DataFrame, draws: int, method: str, seed: int
) -> tuple[list[pd.DataFrame], float]:
    """The filled tables after mice's default five sweeps, and the seconds that it took in R."""
    coded = {name: cells.cat.categories for name, cells in table.select_dtypes("category").items()}
    # Categories go as words, so that R takes them for factors.
    words = {name: [f"k{code}" for code in range(len(known))] for name, known in coded.items()}
    renamed = {name: table[name].cat.rename_categories(words[name]) for name in coded}
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "mice.R")).write_text(_SCRIPT)
        table.assign(**renamed).to_csv(path := Path(folder, "table.csv"), index=False)
        command = ["Rscript", str(script), str(path), str(draws), method, str(seed)]
        seconds = float(subprocess.run(command, check=True, capture_output=True).stdout)
        long = pd.read_csv(path).set_axis(table.columns, axis=1)
    for name, known in coded.items():
        long[name] = pd.Categorical(long[name], words[name]).rename_categories(known)
    starts = range(0, len(long), len(table))
    return [long[start : start + len(table)].set_axis(table.index) for start in starts], seconds

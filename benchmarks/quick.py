"""Run every benchmark's quick mode, two at a time, and fail if any of them fails.

This checks that the benchmarks still run. The figures that they print mean nothing.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# These can only be asked for their help.
NEED_A_GPU = ("benchmarks.accelerator",)
_AT_A_TIME = 2


def find_scripts() -> list[str]:
    """The name of every other module under benchmarks/ that has a `main`."""
    return sorted(
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in ROOT.glob("benchmarks/**/*.py")
        if re.search(r"^def main\(", path.read_text("utf-8"), re.MULTILINE)
        and not path.samefile(__file__)
    )


def environment(cache: str) -> dict[str, str]:
    """Compilation is most of the work, so it is made cheap, and shared through `cache`."""
    flags = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    if version("jaxlib").startswith("0.10."):  # Its older code generator takes half as long.
        flags += " --xla_cpu_use_fusion_emitters=false"
    return {
        "XLA_FLAGS": flags,
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "MPLBACKEND": "agg",
        "OMP_NUM_THREADS": "1",  # Idle threads spin, on a core that the other script needs.
    } | dict(os.environ)


def run(script: str, cache: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", script, "--help" if script in NEED_A_GPU else "--quick"]
    return subprocess.run(
        command,
        cwd=ROOT,
        env=environment(cache),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    failed = []
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(_AT_A_TIME) as pool:
        scripts = {pool.submit(run, script, cache): script for script in find_scripts()}
        for future in as_completed(scripts):
            script, done = scripts[future], future.result()
            if done.returncode != 0:
                failed.append(script)
                print(done.stdout)
            print(f"{script}: {'FAILED' if done.returncode else 'passed'}", flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

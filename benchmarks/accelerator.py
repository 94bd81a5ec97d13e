"""Check the library on an accelerator, time it beside the port, and print the manual's tables.

It ends within its time limit, with the cases that it finished. They come in order of importance,
and a second run takes up where the first one stopped.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.records import RESULTS

# Values against POT, gradients against float64, grids, and each estimator from end to end.
CHECKS = [
    "tests/transport/test_barycenters.py::test_equals_pot_for_a_cost_that_is_not_symmetric",
    "tests/transport/test_barycenters.py::test_scalings_that_overflow_float32",
    "tests/transport/test_barycenters.py::test_a_hub_keeps_float32_precision",
    "tests/transport/test_barycenters.py::test_a_negative_or_nan_input_under_jit_spoils_its_own_segment_only",
    "tests/transport/test_gradients.py::test_the_default_gradient_is_the_converged_barycenters",
    "tests/transport/test_gradients.py::test_float32_gradient_agrees_with_float64",
    "tests/transport/test_geometries.py::test_images_equal_pots_convolutional_barycenter",
    "tests/test_port.py",
    "tests/io/test_saving.py",
]
# The checks may take this share of the time.
_CHECK_SHARE = 0.4
_DEVICES = """
import jax, sys, torch
print("JAX", jax.__version__, "on", jax.devices()[0].device_kind)
print("PyTorch", torch.__version__, "with CUDA:", torch.cuda.is_available())
sys.exit(jax.default_backend() == "cpu" or not torch.cuda.is_available())
"""


def run(seconds: float, *arguments: str) -> int | None:
    """Python's exit status with these arguments, or None if it had to be stopped."""
    # The checks' processes and the contenders share one GPU.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    root = Path(__file__).parent.parent
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=root, env=environment, start_new_session=True) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=460, help="the time limit")
    parser.add_argument("--output", type=Path, default=RESULTS / "accelerator")
    parser.add_argument("--allow-cpu", action="store_true", help="run even with no GPU")
    options = parser.parse_args()
    deadline, output = time.monotonic() + options.seconds, options.output.resolve()
    if run(60, "-c", _DEVICES) != 0 and not options.allow_cpu:
        sys.exit("JAX and PyTorch must both find a GPU. docs/scale.md says how to install them.")
    workers = str(min(6, os.cpu_count() or 1))
    checked = run(_CHECK_SHARE * options.seconds, "-m", "pytest", "-q", "-n", workers, *CHECKS)
    # Compiling takes most of the time, and each case has two contenders that compile.
    together = str(max(1, (os.cpu_count() or 1) // 2))
    speed = ["benchmarks.speed", "--output", str(output), "--together", together, "--rounds", "5"]
    timed = run(deadline - time.monotonic(), "-m", *speed)
    report = output / "speed.md"
    if timed != 0 and report.exists():
        print(report.read_text("utf-8"))
    print("Checks:", {0: "passed", None: "out of time"}.get(checked, "FAILED"))
    print(
        "Benchmark:", {0: "finished", None: "out of time; run again for more"}.get(timed, "FAILED")
    )
    sys.exit(checked != 0 or timed not in (0, None))


if __name__ == "__main__":
    main()

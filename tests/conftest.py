import gc
import os
from importlib.metadata import version

import jax
import numpy as np
import pytest
from hypothesis import settings

# Most of the tests' time is compilation, for problems too small to need fast code. JAX 0.10 also
# has an older code generator, which takes half as long.
_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
# Tracing makes many short-lived objects, and collecting them often takes a tenth of the time.
gc.set_threshold(100_000, 20, 100)
# Idle threads spin, on a core that another worker needs. The workers inherit these settings.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "agg"
# So that no command that a test starts uses the real folder of compiled programs.
os.environ["WGNN_CACHE"] = "off"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _keep_compiled_programs(tmp_path_factory):
    """A worker compiles each program once, though each module frees the memory that they take."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles during the test."""
    names = []

    def record(event, duration, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    yield
    jax.clear_caches()

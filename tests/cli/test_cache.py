"""The commands' folder of compiled programs."""

import os
import subprocess
import sys

import pytest

from wgnn_jax.cli.cache import private_folder, trim

# It prints its result, and how many programs it found in the cache.
JOB = """
import jax, numpy
from wgnn_jax.cli.cache import kept_programs
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
with kept_programs():
    result = jax.jit(lambda x: x @ x)(numpy.arange(4.0))
print(result, events.count("/jax/compilation_cache/cache_hits"))
"""
COMPILED, FOUND = ("14.0 0\n", ""), ("14.0 1\n", "")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WGNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "compiled"


def start(script=JOB, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables, **pipes)


def test_a_program_is_shared_and_a_damaged_one_is_silently_replaced(folder):
    assert {job.communicate() for job in [start(), start()]} <= {COMPILED, FOUND}
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert start(PYTHONWARNINGS="error::UserWarning").communicate() == COMPILED
    folder.chmod(0o500)
    assert start().communicate() == FOUND


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    # Modes don't stop the superuser, so the folder goes once JAX has opened it.
    lose = (
        "    jax.numpy.ones(2); import shutil; shutil.rmtree(jax.config.jax_compilation_cache_dir)"
    )
    assert start(JOB.replace("    result", f"{lose}\n    result")).communicate() == COMPILED


def test_the_users_own_settings_are_respected(folder, tmp_path):
    own = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert start(JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"), **own).communicate() == COMPILED
    assert (len(list((tmp_path / "own").glob("*-cache"))), folder.exists()) == (1, False)
    assert start(JAX_COMPILATION_CACHE_MAX_SIZE="10").communicate() == COMPILED
    assert list(folder.iterdir()) == []


def test_importing_the_library_changes_no_setting(folder):
    script = (
        "import jax; before = dict(jax.config.values); import wgnn_jax.cli.main;"
        "from wgnn_jax import *; print(before.items() <= jax.config.values.items())"
    )
    assert (start(script).communicate()[0], folder.exists()) == ("True\n", False)


def test_the_folder_is_private_and_can_be_turned_off(folder, monkeypatch, tmp_path):
    assert private_folder() == folder
    assert folder.stat().st_mode & 0o777 == 0o700
    monkeypatch.setenv("WGNN_CACHE", "off")
    assert private_folder() is None
    (tmp_path / "file").touch()
    monkeypatch.setenv("WGNN_CACHE", str(tmp_path / "file"))
    assert private_folder() is None
    monkeypatch.delenv("WGNN_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / name))
    assert private_folder() == tmp_path / "wgnn-jax" / "compiled"


@pytest.mark.parametrize(
    ("place", "mode", "is_used"),
    [(".", 0o755, True), (".", 0o770, False), ("..", 0o777, False), ("..", 0o1777, True)],
)
def test_a_folder_that_others_can_write_to_is_not_used(folder, place, mode, is_used):
    (private_folder() / place).chmod(mode)
    assert private_folder() == (folder if is_used else None)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only the superuser can give a file away.")
@pytest.mark.parametrize("place", ["jit_f-0-cache", ".", ".."])
def test_what_another_user_owns_is_not_used(folder, place):
    (private_folder() / "jit_f-0-cache").touch()
    os.chown(folder / place, 12345, -1)
    assert private_folder() is None


def test_the_entries_that_have_gone_unused_for_longest_make_room(tmp_path):
    times = {"jit_a-0-cache": (9, 1), "jit_b-0-cache": (2, 2), "jit_c-0-cache": (3, 3), "x": (0, 0)}
    for name, read_and_written in times.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, read_and_written)
    trim(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == set(times) - {"jit_b-0-cache"}

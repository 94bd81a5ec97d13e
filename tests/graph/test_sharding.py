"""Meshes of virtual devices, in one process and in two over loopback."""

import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from on_a_mesh import GRAPH, at_scale, from_split_rows, on_graph, with_mesh

import wgnn_jax as wg

SCRIPT = Path(__file__).with_name("on_a_mesh.py")
# A proxy would be sent the traffic between the two processes.
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
ENVIRONMENT["PYTHONPATH"] = str(SCRIPT.parents[2])
# Each device calls OpenBLAS, whose threads spin while they wait for a core.
ENVIRONMENT["OPENBLAS_NUM_THREADS"] = "1"


def run(*commands):
    """Each process's exit status and errors."""
    options = {"env": ENVIRONMENT, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, SCRIPT, *c], **options) for c in commands]
    try:
        errors = [process.communicate(timeout=400)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], "\n".join(errors)


def two_processes(mode, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    return run(*([mode, folder, port, index] for index in "01"))


@pytest.fixture(scope="module")
def on_one_device():
    return on_graph(GRAPH) | from_split_rows(None)


def assert_equal_to(results, path):
    written = pickle.loads(path.read_bytes())[0]
    assert written.keys() == results.keys()
    for name, (wanted, tolerance) in results.items():
        for a, b in zip(jax.tree.leaves(written[name][0]), jax.tree.leaves(wanted), strict=True):
            np.testing.assert_allclose(a, b, atol=tolerance * max(1, np.abs(b).max()), err_msg=name)


def test_eight_devices_equal_one_in_a_quarter_of_its_memory(tmp_path, request):
    with ThreadPoolExecutor(1) as meanwhile:
        running = meanwhile.submit(run, ["devices", tmp_path])
        (results, sizes), on_one_device = at_scale(None), request.getfixturevalue("on_one_device")
        results |= {name: on_one_device[name] for name in ("classifier", "split rows")}
        results |= with_mesh(None)
    statuses, errors = running.result()
    assert statuses == [0], errors
    assert_equal_to(results, tmp_path / "0")
    shares = pickle.loads((tmp_path / "0").read_bytes())[1]
    assert all(shares[name] <= size / 4 for name, size in sizes.items()), (shares, sizes)


def test_two_processes_with_half_the_edges_each_equal_one(tmp_path, on_one_device):
    statuses, errors = two_processes("hosts", tmp_path)
    assert statuses == [0, 0], errors
    for process in "01":
        assert_equal_to(on_one_device, tmp_path / process)


def test_when_a_process_dies_the_other_fails_and_writes_nothing(tmp_path):
    (survivor, dead), errors = two_processes("death", tmp_path)
    assert (survivor != 0, dead) == (True, 9), errors
    assert not list(tmp_path.iterdir())


def test_a_traced_graph_must_be_sharded_first():
    graph, mesh = wg.make_graph([0], [1]), jax.make_mesh((1,), ("a",))
    with pytest.raises(TypeError, match="shard_graph"):
        jax.jit(lambda g: wg.neighbor_barycenters(g, np.eye(2), wg.line_cost(2), mesh=mesh))(graph)

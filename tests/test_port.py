"""The PyTorch port does the same work as the library, so timing them side by side is fair."""

import jax
import numpy as np
import pytest
from reference import l1, random_graph, random_histograms

import wgnn_jax as wg

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
port = pytest.importorskip("benchmarks.port")


@pytest.fixture(autouse=True)
def _beside_other_tests():
    torch.set_num_threads(1)
    yield
    torch.set_flush_denormal(False)


def tensor(x):
    x = np.array(x)
    return torch.as_tensor(x.astype(np.float32) if x.dtype == float else x, device=port.DEVICE)


@pytest.mark.parametrize("variant", [name for name in port.VARIANTS if "eager" in name])
def test_barycenters_and_their_gradient(rng, variant):
    graph, histograms, cost = (
        random_graph(rng, 30, 50),
        random_histograms(rng, 30, 8),
        wg.line_cost(8),
    )

    def solve(histograms):
        return wg.neighbor_barycenters(graph, histograms, cost, 0.02, 100, 0).histograms

    aggregate = port.Aggregator(graph.senders, graph.receivers, 30, variant)
    theirs = tensor(histograms).requires_grad_()
    out = aggregate(theirs, port.gibbs(tensor(cost), 0.02), 100)
    out.square().sum().backward()
    assert l1(out.detach().cpu(), solve(histograms)) < 1e-5
    assert l1(theirs.grad.cpu(), jax.grad(lambda h: (solve(h) ** 2).sum())(histograms)) < 1e-4


def test_embedding_and_head(rng):
    y, senders = np.arange(60) % 2, rng.integers(60, size=120)
    graph = wg.make_graph(senders, 2 * rng.integers(30, size=120) + y[senders], 60)
    x = wg.hide_attributes(0.1 * (rng.random((60, 10)) + np.outer(y, np.arange(10) % 2)), 0.3)
    masks = np.arange(60) < 20, np.arange(60) >= 40
    model = wg.WGNNClassifier("paper", rank=6, layers=3, hops=2).fit(graph, x, y, *masks)

    torch.manual_seed(0)
    aggregate = port.Aggregator(graph.senders, graph.receivers, 60, "eager index_add")
    factors = port.embed(aggregate, tensor(x), 6, 3, 2)
    np.testing.assert_allclose((factors[0] @ factors[1]).cpu(), model.embedding_.dense(), atol=1e-4)
    predicted = port.classify(*factors, *map(tensor, (y, *masks))).cpu().numpy()
    assert np.mean(predicted == model.predict()) > 0.9


def test_the_peers_gcn_equals_pytorch_geometrics():
    pyg = pytest.importorskip("torch_geometric.nn")
    from benchmarks.nodes.networks import GCN

    data = wg.synthetic_graph()
    ours, theirs = GCN(data, data.x, 3, 8).eval(), pyg.GCN(100, 8, 3, 3).eval()
    theirs.convs.load_state_dict(ours.convs.state_dict())
    edges = torch.as_tensor(np.stack([data.graph.senders, data.graph.receivers])).long()
    wanted = theirs(torch.as_tensor(data.x), edges)[[3, 500]]
    torch.testing.assert_close(ours.restrict(np.array([3, 500]))(), wanted)

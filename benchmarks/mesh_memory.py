"""Each device's memory on a mesh of eight virtual CPU devices, as a share of one device's.

The programs are compiled and not run. Their memory is XLA's count of the arguments, results and
temporary arrays. On one device the graph is a constant, which that count leaves out; on the mesh it
is an argument.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jraph
import numpy as np
from jax.sharding import Mesh

import wgnn_jax as wg
from benchmarks.options import parse

DEVICES, DEGREE, BINS, ATTRIBUTES, CLASSES = 8, 20, 32, 64, 5


def random_graph(nodes: int, hubs: bool) -> jraph.GraphsTuple:
    """With no locality. With `hubs`, one end of each edge follows a power law."""
    first, second = np.random.default_rng(0).random((2, nodes * DEGREE // 2))
    return wg.make_graph(first * nodes // 1, second ** (3 if hubs else 1) * nodes // 1, nodes)


def programs(nodes: int, mesh: Mesh | None) -> Iterator[tuple[str, Callable[..., Any], tuple]]:
    """Each one's name, its function of a graph and further arguments, and those arguments."""
    rows, x, known = (
        jax.ShapeDtypeStruct((nodes, width), np.float32) for width in (BINS, ATTRIBUTES, CLASSES)
    )
    key, cost, conv = jax.random.key(0), wg.line_cost(BINS), wg.nn.BarycenterConv(BINS, BINS)
    one_node = wg.make_graph([], [], nodes=np.ones((1, BINS), np.float32))

    def barycenters(graph: Any, p: jax.Array) -> jax.Array:
        return wg.neighbor_barycenters(graph, p, cost).histograms

    def gradient(graph: Any, p: jax.Array) -> jax.Array:
        return jax.grad(lambda p: (barycenters(graph, p) ** 2).sum())(p)

    def training_step(graph: Any, variables: Any, x: jax.Array) -> Any:
        graph = graph._replace(nodes=x)
        return jax.grad(lambda v: (conv.apply(v, graph).nodes ** 2).sum())(variables)

    def predict(graph: Any, params: Any, x: jax.Array, known: jax.Array) -> jax.Array:
        return wg.nodes.predict(params, graph, x, known)

    fit = partial(wg.nodes.fit, key)
    yield "`neighbor_barycenters`", barycenters, (rows,)
    yield "its gradient", gradient, (rows,)
    yield "`wasserstein_layers`", partial(wg.wasserstein_layers, cost=cost), (rows,)
    variables = jax.eval_shape(lambda: conv.init(key, one_node))
    yield "`BarycenterConv`, gradient", training_step, (variables, rows)
    yield "`truncated_svd`", lambda _, x: wg.truncated_svd(x, BINS, key, mesh=mesh), (x,)
    yield "`embed`", wg.embed, (x,)
    yield "`nodes.fit`", fit, (x, known)
    params = jax.eval_shape(partial(fit, wg.make_graph([], [], nodes)), x, known)
    yield "`nodes.predict`", predict, (params, x, known)


def memory(function: Callable[..., Any], *arguments: object) -> int:
    used = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--hubs", action="store_true", help="give the degrees a long tail")
    parser.add_argument("--only", default="", help="the programs whose names have this in them")
    options = parse(parser, nodes=100, only="svd")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    mesh = jax.make_mesh((DEVICES,), ("devices",))
    graph = random_graph(options.nodes, options.hubs)
    sharded = wg.shard_graph(graph, mesh)
    print("| Program | One device | Each of eight | Share |\n|---|---|---|---|")
    both = zip(programs(options.nodes, None), programs(options.nodes, mesh), strict=True)
    for (name, alone, arguments), (_, split, _) in both:
        if options.only in name:
            one = memory(partial(alone, graph), *arguments)
            each = memory(split, sharded, *arguments)
            row = f"{name} | {one / 1e6:,.0f} MB | {each / 1e6:,.1f} MB | {each / one:.2f}"
            print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()

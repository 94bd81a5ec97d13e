"""The default as pure functions, under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wgnn_jax as wg

N = 22  # The classifier pads this many nodes, and a traced fit does not.
RNG, Y = np.random.default_rng(0), np.arange(N) % 2
GRAPH = wg.make_graph(np.arange(N), (np.arange(N) + 2) % N, N, weights=RNG.uniform(1, 2, N))
X = wg.hide_attributes(Y[:, None] + RNG.normal(size=(N, 3)), 0.3).astype(np.float32)
X[5] = np.nan
FEW, MANY = (np.eye(2, dtype=np.float32)[Y] * (np.arange(N) < n)[:, None] for n in (8, 20))
SETTINGS = {"layers": 1, "hops": 2, "hidden": 4}


def fitted(key, known, graph=GRAPH, x=X):
    return wg.nodes.fit(key, graph, x, known, **SETTINGS)


def test_one_program_fits_for_each_key_as_the_classifier_does():
    def job(key, graph, x, known):
        return wg.nodes.predict(fitted(key, known, graph, x), graph, x, known)

    keys = jax.vmap(jax.random.key)(jnp.arange(2))
    lowered = jax.jit(jax.vmap(job, (0, None, None, None))).lower(keys, GRAPH, X, MANY)
    assert "callback" not in lowered.as_text()
    program = lowered.compile()
    for known in (MANY, FEW):  # The program can't count them, and must still agree.
        found, y = program(keys, GRAPH, X, known), np.where(known.any(axis=1), Y, np.nan)
        for seed in range(2):
            model = wg.WGNNClassifier(random_state=seed, **SETTINGS).fit(GRAPH, X, y)
            np.testing.assert_allclose(found[seed], model.predict_proba(), atol=0.01)
        assert not np.array_equal(*found)


def test_gradients_by_attributes_and_edge_weights_match_finite_differences():
    params = fitted(jax.random.key(0), MANY)

    def loss(x, weights):
        return jnp.log(wg.nodes.predict(params, GRAPH, x, FEW, edge_weights=weights)[8:, 0]).sum()

    point = X, np.asarray(GRAPH.edges, np.float32)
    program = jax.jit(jax.value_and_grad(loss, (0, 1)))
    gradients = jax.device_get(program(*point)[1])
    assert (gradients[0][np.isnan(X)] == 0).all()
    for part, gradient in enumerate(gradients):
        step = 0.01 * gradient / np.linalg.norm(gradient)
        up, down = (
            program(*(x + sign * step if i == part else x for i, x in enumerate(point)))[0]
            for sign in (1, -1)
        )
        assert (up - down) / 2 == pytest.approx(np.sum(step * gradient), rel=0.05)


def test_embed_works_under_jit():
    traced = jax.jit(lambda graph, x, key: wg.embed(graph, x, random_state=key, layers=1, hops=2))
    wanted = wg.embed(GRAPH, X, layers=1, hops=2).dense()
    np.testing.assert_allclose(traced(GRAPH, X, jax.random.key(0)).dense(), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "known", "message"),
    [(X[:, 0], FEW, "x must have shape"), (X, FEW[1:], "known must have shape")],
)
def test_wrong_shapes_are_named(x, known, message):
    with pytest.raises(ValueError, match=message):
        fitted(jax.random.key(0), known, x=x)

import numpy as np
from scipy.optimize import nnls

from wgnn_jax.learning.blending import least_squares_weights


def test_weights_from_moments_equal_those_from_the_guesses_themselves(rng):
    guesses = rng.normal(size=(50, 4))
    targets = guesses @ [0.7, -0.5, 0.3, 0] + 0.1 * rng.normal(size=50)
    found = least_squares_weights(guesses.T @ guesses, guesses.T @ targets)
    np.testing.assert_allclose(found, nnls(guesses, targets)[0], atol=1e-9)
    assert found[1] == 0

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from wgnn_jax.learning.blending import fit_class_blend, least_squares_weights


def test_weights_from_moments_equal_those_from_the_guesses_themselves(rng):
    guesses = rng.normal(size=(50, 4))
    targets = guesses @ [0.7, -0.5, 0.3, 0] + 0.1 * rng.normal(size=50)
    found = least_squares_weights(guesses.T @ guesses, guesses.T @ targets)
    np.testing.assert_allclose(found, nnls(guesses, targets)[0], atol=1e-9)
    assert found[1] == 0


def test_a_class_blend_recovers_the_weights_that_drew_the_classes(rng):
    scores = rng.normal(size=(3, 5000, 4))
    logits = 2 * scores[0] - scores[2]
    classes = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    blend, losses = fit_class_blend(np.stack([logits / 2, scores[1], -logits]), classes, 0)
    assert (
        np.abs(blend(np.stack([logits / 2, scores[1], -logits])) - softmax(logits, 1)).max() < 0.1
    )
    assert (blend.weights >= 0).all()
    assert losses[-1] < losses[0]

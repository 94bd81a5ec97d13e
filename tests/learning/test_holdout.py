import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wgnn_jax.learning.holdout import enough_folds, folds_of, hold_out, stratified_folds

CLASSES = st.lists(st.integers(0, 4), min_size=1, max_size=60).map(np.array)


@given(CLASSES, st.integers(0, 99))
def test_folds_share_out_each_class_and_never_take_its_only_member(classes, seed):
    positions, sizes = np.arange(len(classes)), np.bincount(classes)
    folds = stratified_folds(positions, classes, seed)
    held = sorted(position for fold in folds for position in fold.held)
    assert held == positions[sizes[classes] > 1].tolist()
    for fold in folds:
        assert sorted([*fold.kept, *fold.held]) == positions.tolist()
        assert set(classes[fold.kept]) == set(classes)
        assert (np.bincount(classes[fold.held], minlength=len(sizes)) <= -(-sizes // 5)).all()


@given(CLASSES)
def test_folds_inside_a_fold_never_reach_what_it_holds_out(classes):
    folds = stratified_folds(np.arange(len(classes)), classes, 0)
    for outer in folds:
        for inner in folds_of(outer.kept, (fold.held for fold in folds), classes):
            assert sorted([*inner.kept, *inner.held]) == outer.kept.tolist()
            assert set(classes[inner.kept]) == set(classes)


def test_only_as_many_folds_are_judged_as_hold_500_labels():
    for labels, wanted in ((100, 5), (1000, 3), (2500, 1)):
        folds = stratified_folds(np.arange(labels), np.zeros(labels, int), 0)
        assert len(enough_folds(folds)) == wanted


def test_only_candidates_are_held_out(rng):
    held = hold_out(20, np.arange(0, 20, 2), 4, rng)
    assert (held.sum(), held[1::2].any()) == (4, False)

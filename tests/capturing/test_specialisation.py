"""The policy that `jit` and `torch.compile` share, and the patterns of arrays that it gives."""

import itertools

import numpy as np

from tenfuse.capturing.patterns import ArrayLayout, ArrayPattern, layout_class
from tenfuse.capturing.specialisation import SpecialisationPolicy
from tenfuse.cost_model import fixed
from tenfuse.runtime import Dim


def layout(array):
    return ArrayLayout(array.shape, tuple(s // array.itemsize for s in array.strides))


def call(*arrays):
    return dict(enumerate(map(layout, arrays)))


def warmed(make):
    policy = SpecialisationPolicy()
    for n in (9, 5, 6):
        assert policy.generalise("f", call(*make(n))) is None
    return policy


def test_sizes_that_changed_become_dims_that_are_typical_of_the_largest_call():
    def make(n):
        return np.empty((n, 3)), np.empty(n), np.empty(4)

    patterns = warmed(make).generalise("f", call(*make(7))).patterns
    n = Dim("size0", 2, typical=9)
    assert {name: each.shape for name, each in patterns.items()} == {0: (n, 3), 1: (n,)}


def test_a_stride_that_changes_alone_is_left_open():
    def make(n):
        return [np.empty((4, n))[:, 0]]

    (pattern,) = warmed(make).generalise("f", call(*make(7))).patterns.values()
    assert pattern.shape == (4,)
    assert all(pattern.fits(layout(*make(n))) for n in range(2, 30))


def test_a_pattern_fits_only_arrays_whose_strides_it_describes():
    cuts = [slice(None), slice(3), slice(None, None, 2), slice(None, None, -1)]
    arrays = [
        np.empty(shape)[key].transpose(order)
        for shape in ((4, 5, 6), (6, 4, 5))
        for key in itertools.product(cuts, repeat=3)
        for order in ((0, 1, 2), (2, 0, 1))
    ]
    layouts = [*map(layout, [*arrays, np.broadcast_to(np.empty((4, 1, 3)), (4, 5, 3))])]
    for own in layouts:
        pattern = ArrayPattern((Dim("a", 2), Dim("b", 2), Dim("c", 2)), layout_class(own))
        assert pattern.fits(own)
        for shape, strides in filter(pattern.fits, layouts):
            assert pattern.strides(shape, lambda x, _, s=strides: abs(s[x.axis])) == strides
            packed = np.empty([shape[axis] for axis in pattern.order])
            is_dense = layout(packed).strides == tuple(strides[axis] for axis in pattern.order)
            assert pattern.is_dense == is_dense


def test_overlapping_windows_have_no_class():
    assert layout_class(layout(np.lib.stride_tricks.sliding_window_view(np.empty(9), 3))) is None


def test_giving_up_holds_for_one_class_of_layouts():
    policy = warmed(lambda n: [np.empty((n, 3))])
    policy.generalise("f", call(np.empty((7, 3), order="F"))).give_up()
    assert policy.generalise("f", call(np.empty((8, 3), order="F"))) is None
    assert policy.generalise("f", call(np.empty((8, 3))))


def test_a_shape_gets_its_own_engine_once_its_time_would_repay_compiling():
    policy = warmed(lambda n: [np.empty(n)])
    heavy, light = call(np.empty(7)), call(np.empty(8))
    general = policy.generalise("f", heavy)
    general.compiled(1.0)
    nearly = 0.9 / fixed.GENERAL_ENGINE_LOSS
    assert not general.charge(heavy, nearly)
    assert not general.charge(light, nearly)
    assert general.charge(heavy, nearly)
    assert not general.hands_over(light)
    assert general.hands_over(heavy)
    assert policy.generalise("f", heavy) is None
    assert policy.generalise("f", light)


def test_far_larger_sizes_get_a_general_engine_that_is_tuned_for_them():
    policy = warmed(lambda n: [np.empty(n)])
    general = policy.generalise("f", call(np.empty(7)))
    general.compiled(1.0)
    assert [general.charge(call(np.empty(n)), 3.0) for n in (5000, 5001, 5002)] == [0, 0, 1]
    assert general.hands_over(large := call(np.empty(6000)))
    assert policy.generalise("f", large).patterns[0].shape[0].typical == 6000

"""After a few shapes, one engine serves all sizes, and still acts as the eager call does."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from support.eager import assert_same, flattened, normal, sharing

import tenfuse
from tenfuse.frontends.numpy.jit import generalising, variants


def differences(x, y):
    return (x[1:] - x[:-1]).sum(axis=0) / len(x), x.T @ y, x.shape


def in_place(x, y):
    x[1:-1] = 0.5 * (x[2:] + x[:-2]) + y[1:-1, None]
    return x, x.reshape(-1)[1:], x[::-2].T


def looping(x, y):
    for i in range(1, len(y)):
        if x[i, 0] > 0:
            y[i] += y[i - 1] * x[i].max()
    return y[y > 0]


def needs_the_size(x, y):
    return tuple(range(len(y)))[-1] * x


def a_view_at_one_size(x, y):
    return x[1:, :2].reshape(-1)


def arguments(n):
    return normal(n, 3), normal(n, seed=1)


def engines(compiled, sizes):
    return len({id(compiled.engine(*arguments(n))) for n in sizes})


def assert_acts_alike(compiled, function, make):
    ours, theirs = make(), make()
    got, want = flattened((compiled(*ours), ours)), flattened((function(*theirs), theirs))
    assert_same(got, want)
    assert sharing(got) == sharing(want)


@pytest.mark.parametrize("function", [differences, in_place, looping])
def test_the_fourth_shape_and_later_ones_share_an_engine(function):
    compiled = tenfuse.jit(function, strict=True)
    for n in (5, 6, 7, 8, 2, 3, 31, 65, 1, 66, 200):
        assert_acts_alike(compiled, function, lambda n=n: arguments(n))
    assert engines(compiled, [5, 6, 7]) <= 3
    assert engines(compiled, range(8, 200)) == 1


@pytest.mark.parametrize("function", [needs_the_size, a_view_at_one_size])
def test_a_function_that_needs_its_sizes_keeps_an_engine_for_each(function):
    compiled = tenfuse.jit(function, strict=True)
    for n in (4, 5, 6, 7, 8, 2):
        assert_acts_alike(compiled, function, lambda n=n: arguments(n))


def test_overlaps_other_orders_and_mismatches_are_noticed():
    def overlapping():
        x = normal(9, 3)
        return x, x.reshape(-1)[3:12]

    compiled = tenfuse.jit(in_place, strict=True)
    assert engines(compiled, range(4, 12)) == 4
    assert_acts_alike(compiled, in_place, overlapping)
    assert_acts_alike(compiled, in_place, lambda: (normal(9, 6)[:, :3].copy(), normal(18)[::2]))
    with pytest.raises(ValueError, match="broadcast"):
        compiled(normal(9, 3), normal(12))


def test_overlapping_arguments_that_only_other_sizes_would_write():
    def tail(x, y):
        x[100:] = 0
        return x + y

    def overlapping(n):
        whole = normal(n + 1)
        return whole[1:], whole[:-1]

    compiled = tenfuse.jit(tail, strict=True)
    for n in (4, 5, 6, 40, 120):
        assert_acts_alike(compiled, tail, lambda n=n: overlapping(n))


def test_a_shape_in_heavy_use_gets_its_own_engine(monkeypatch):
    seconds = itertools.count(step=60)
    monkeypatch.setattr(generalising, "perf_counter", lambda: next(seconds))
    compiled = tenfuse.jit(differences, strict=True)
    for n in (4, 5, 6, *[7] * 20):
        assert_acts_alike(compiled, differences, lambda n=n: arguments(n))
    assert compiled.engine(*arguments(7)).inputs[1].shape == (7,)
    assert engines(compiled, range(8, 12)) == 1


def test_gradients():
    slope = tenfuse.grad(lambda x, y: np.sin(x[1:] * y[:-1, None]).sum())
    for n in range(4, 10):
        x, y = arguments(n)
        np.testing.assert_allclose(slope(x, y)[1:], np.cos(x[1:] * y[:-1, None]) * y[:-1, None])
    assert engines(slope, range(7, 30)) == 1


LAYOUTS = {
    "fortran": lambda n, m: np.asfortranarray(normal(n, m)),
    "every other row": lambda n, m: normal(2 * n, m)[::2],
    "every other column": lambda n, m: normal(n, 2 * m - 1)[:, ::2],
    "first columns": lambda n, m: normal(n, m + n)[:, :m],
    "reversed": lambda n, m: normal(n, m)[::-1, ::-1],
    "a channel, transposed": lambda n, m: normal(m, n, 9 + n)[:, :, 1].T,
}
SHAPES = [(5, 9), (6, 4), (7, 5), (8, 6), (2, 3), (33, 18), (4, 4), (3, 70)]


def memory_orders(arrays):
    long = [x for x in arrays if isinstance(x, np.ndarray) and 1 not in x.shape and x.size]
    return [(np.argsort(np.abs(x.strides)).tolist(), np.sign(x.strides).tolist()) for x in long]


def assert_serves(function, make, shapes=SHAPES):
    """Returns how many engines serve the shapes after the first three."""
    compiled = tenfuse.jit(function, strict=True)
    for shape in shapes:
        assert_acts_alike(compiled, function, lambda shape=shape: (make(*shape),))
        got, want = (flattened(f(make(*shape))) for f in (compiled, function))
        assert memory_orders(got) == memory_orders(want)
    return len({id(compiled.engine(make(*shape))) for shape in shapes[3:]})


def relax(x):
    x[1:-1] = 0.5 * (x[2:] + x[:-2])
    return x * 2, x[1:, ::-2], x.T.copy("K"), x.sum(axis=0), x.strides


def flatten_and_write(x):
    line, column = x.reshape(-1), x.T.ravel()
    line[1] = 5
    column[2] = 7
    return line, x.ravel("K"), np.ascontiguousarray(x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_engine_serves_a_class_of_layouts_where_the_arrays_lie(layout):
    assert assert_serves(relax, LAYOUTS[layout]) == 1


@pytest.mark.parametrize("layout", ["fortran", "every other column", "reversed"])
def test_what_is_a_view_and_what_a_copy_stays_as_in_numpy(layout):
    assert_serves(flatten_and_write, LAYOUTS[layout], SHAPES[:6])


@pytest.mark.parametrize("layout", ["fortran", "first columns"])
def test_sorts(layout):
    assert assert_serves(lambda x: np.sort(x, axis=0), LAYOUTS[layout]) == 1


def test_a_stride_that_varies_may_happen_to_allow_a_view():
    def make(n, width):
        return normal(n, width)[:, ::2]

    shapes = [(3, 5), (4, 6), (5, 7), (6, 9), (7, 8), (4, 11), (3, 12)]
    assert assert_serves(flatten_and_write, make, shapes) == 1


def test_three_axes_keep_their_order_in_memory():
    def make(n, m):
        return normal(n + 3, m + 1, 2 * n + m)[:n, :m, 1 : n + m].transpose(1, 2, 0)

    assert assert_serves(lambda x: (x + 1, x[::2, ::3].copy("K")), make, SHAPES[:6]) == 1


def test_an_engine_does_not_take_another_class_of_layouts():
    compiled = tenfuse.jit(np.negative, strict=True)
    for make in [*LAYOUTS.values(), lambda n, m: np.broadcast_to(normal(m), (n, m)), normal]:
        for shape in SHAPES[:4]:
            np.testing.assert_array_equal(compiled(make(*shape)), -make(*shape))
    assert len(compiled._variants) <= 12


def test_columns_of_one_length_from_matrices_of_any_width():
    assert assert_serves(np.cumsum, lambda n, m: normal(7, n * m)[:, 1]) == 1


def test_attributes_items_and_closure_variables_vary_too():
    def total(model, batch):
        return (model.weights * batch["x"][0]).sum() + len(offsets)

    compiled = tenfuse.jit(total, strict=True)
    for n in range(4, 12):
        offsets = np.zeros(n + 20)
        given = SimpleNamespace(weights=normal(2 * n)[::2]), {"x": [normal(n, 3)[:, 0]]}
        np.testing.assert_allclose(compiled(*given), total(*given))
    assert len(compiled._variants) == 4


def test_an_integer_that_grows_with_the_shape_becomes_a_run_time_value():
    compiled = tenfuse.jit(lambda x, n: x * n, strict=True)
    for n in range(4, 20):
        np.testing.assert_array_equal(compiled(normal(n), n), normal(n) * n)
    assert len(compiled._variants) <= 5


@pytest.mark.parametrize("layout", ["fortran", "first columns"])
def test_gradients_along_any_layout(layout):
    slope = tenfuse.grad(lambda x: np.sin(x).reshape(-1)[1:].sum())
    for shape in SHAPES:
        want = np.cos(x := LAYOUTS[layout](*shape))
        want[0, 0] = 0
        np.testing.assert_allclose(slope(x), want)
    assert len(slope._variants) == 4


def test_a_registered_function_sees_the_layout_that_it_would_eagerly():
    def first_in_memory(x):
        return x.ravel("K")[:2].copy()

    tenfuse.register_fake(first_in_memory)(lambda x: tenfuse.fake((2,), x.dtype))
    assert_serves(lambda x: first_in_memory(x), LAYOUTS["fortran"], SHAPES[:5])


def test_a_size_formula_that_overflows_leads_to_a_fixed_engine(monkeypatch):
    def overflowing(run, general, paths):
        def refuse(*arrays):
            raise MemoryError("a size in this call passes 64 bits")

        return refuse

    monkeypatch.setattr(variants, "metered", overflowing)
    compiled = tenfuse.jit(in_place, strict=True)
    for n in range(4, 9):
        assert_acts_alike(compiled, in_place, lambda n=n: arguments(n))
    assert compiled.engine(*arguments(8)).inputs[1].shape == (8,)

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import tenfuse
from tenfuse import UnsupportedError, grad, vmap


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2.0, shape)


def looped(function, *stacks):
    return np.stack([function(*(item.copy() for item in items)) for items in zip(*stacks)])


def check(function, *stacks, reference=None):
    """Compares compiled code and printed source with a Python loop. Returns the source."""
    mapped, expected = vmap(function), looped(reference or function, *stacks)
    np.testing.assert_allclose(mapped(*stacks), expected, 1e-11, 1e-13, strict=True)
    source, names = mapped.source(*stacks), {}
    exec(source, names)
    printed = names[mapped.__name__](*stacks)
    np.testing.assert_allclose(printed, expected, 1e-11, 1e-13, strict=True)
    return source


def predator_and_prey(p):
    y, loss = np.array([1.0, 0.5]), 0.0
    for _ in range(40):
        y = y + 0.05 * np.array([p[0] * y[0] - p[1] * y[0] * y[1], y[0] * y[1] - p[2] * y[1]])
        if y[0] > 1.2:
            y[0] *= 0.99
        loss += np.sum(y**2)
    return loss


def newton(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@pytest.mark.parametrize("size", [1, 5, 48, 71])
def test_a_loop_of_equal_trips_is_vectorised(size):
    source = check(predator_and_prey, values(size, 3))
    assert size == 1 or ("np.where" in source and " if " not in source)


def test_gradients_of_a_loop():
    check(grad(predator_and_prey), values(71, 3))


def test_the_gradient_of_a_mapped_loop():
    def total(ps):
        return vmap(predator_and_prey)(ps).sum()

    ps = values(37, 3)
    np.testing.assert_allclose(grad(total)(ps), looped(grad(predator_and_prey), ps), 1e-11)


def test_a_mapped_pullback():
    scaled = tenfuse.custom_vjp(np.multiply, lambda seed, _, x, w: (seed * w, 2 * seed * x))
    xs = values(5, 3)
    found = grad(lambda w: vmap(scaled, (0, None))(xs, w).sum())(xs[0])
    np.testing.assert_allclose(found, 2 * xs.sum(0))

    def with_a_closure(x):
        return tenfuse.custom_vjp(np.sin, lambda seed, *_: seed * np.cos(x))(x)

    with pytest.raises(UnsupportedError, match="a pullback must get the arrays that it uses"):
        grad(lambda xs: vmap(with_a_closure)(xs).sum())(xs)


def test_trips_that_differ():
    check(newton, values(50) ** 9)
    check(collatz, np.arange(1, 100))
    check(grad(newton), values(50) ** 9)


def test_sizes_that_differ_inside():
    check(lambda x: np.sort(x[x > 1]).cumsum().sum() + x @ x, values(6, 20))


def test_sizes_that_differ_in_a_result():
    with pytest.raises(UnsupportedError, match=r"test_mapping.py:\d+, depends on the item"):
        vmap(lambda x: x[x > 1])(values(6, 20))


def test_subscripts_that_differ_need_no_loop():
    def loss(scores, label):
        return np.log(np.exp(scores).sum()) - scores[label]

    stacks = values(6, 20), np.array([3, 0, -1, 19, 3, -20])
    assert " in range" not in check(loss, *stacks) + check(grad(loss), *stacks)
    with pytest.raises(IndexError, match="index 25 is out of bounds"):
        vmap(loss)(stacks[0], np.array([3, 0, 25, 19, 30, 1]))


def test_windows_that_differ():
    def shifted(x, start):
        x[start : start + 3] *= 2
        return x

    check(shifted, values(4, 9), np.array([0, 6, 2, 8]))


def test_an_arm_fails_only_for_the_items_that_take_it():
    def inverse(x):
        x = float(x)
        return 1 / x if x != 0 else 0.0

    check(inverse, np.array([0.0, 2.0, 4.0]))
    with pytest.raises(ZeroDivisionError):
        vmap(lambda x: 1 / float(x) if x < 3 else 0.0)(np.array([2.0, 0.0, 4.0]))


def test_a_handler_runs_only_for_the_items_that_raise():
    def determinant(a):
        try:
            return np.linalg.cholesky(a).diagonal().prod()
        except np.linalg.LinAlgError:
            return -np.inf

    check(determinant, np.array([np.eye(2), -np.eye(2), 4 * np.eye(2)]))


def test_a_function_that_always_raises():
    def refuse(x):
        if x > 1:
            raise ValueError(f"{x} is large")
        if x <= 1 or x != x:
            raise KeyError("small")
        else:
            raise TypeError("neither")

    with pytest.raises(ValueError, match=r"2\.0 is large"):
        vmap(refuse)(np.array([2.0, 0.5]))


def test_lists_that_grow():
    def path(x, steps):
        points = [x]
        while len(points) < steps:
            points.append(points[-1] * 0.9 + 1)
        return np.array(points)

    xs = values(40, 2)
    np.testing.assert_allclose(vmap(path, (0, None))(xs, np.int64(9)), [path(x, 9) for x in xs])


def test_axes_and_containers():
    @dataclass
    class Layer:
        weights: np.ndarray
        bias: np.ndarray

    def apply(layer, extra, *, scale):
        return {"y": layer.weights @ extra["x"] * scale + layer.bias, "k": extra["k"], "n": None}

    weights, bias, x, scale = values(3, 4), values(3, 5), values(4, 5), values(5)
    mapped = vmap(apply, (Layer(None, -1), {"k": None, "x": 1}), {"k": None, "y": 1, "n": 0})
    found = mapped(Layer(weights, bias), {"x": x, "k": 2.5}, scale=scale)
    np.testing.assert_allclose(found.pop("y"), weights @ x * scale + bias)
    assert found == {"k": 2.5, "n": None}


def test_nesting():
    def distance(a, b):
        return np.linalg.norm(a - b)

    a, b = values(7, 3), values(5, 3, seed=1)
    found = vmap(vmap(distance, (None, 0)), (0, None))(a, b)
    np.testing.assert_allclose(found, np.linalg.norm(a[:, None] - b, axis=-1))


def test_a_result_that_all_items_share_is_repeated():
    np.testing.assert_array_equal(vmap(lambda x: 3)(values(2)), [3, 3], strict=True)
    np.testing.assert_array_equal(vmap(np.ones, None, axis_size=3)(2), np.ones((3, 2)))


def test_any_size_of_batch():
    mapped = vmap(predator_and_prey)
    for size in (40, 0, 3, 17, 90, 64, 33, 1):
        ps = values(size, 3)
        np.testing.assert_allclose(mapped(ps), [predator_and_prey(p) for p in ps], 1e-11)


def test_each_item_gets_the_arguments_as_they_were():
    def advance(x, state):
        x *= 2
        state += x
        return state

    xs, state = values(4, 3), np.ones(3)
    np.testing.assert_array_equal(vmap(advance, (0, None))(xs, state), 1 + 2 * values(4, 3))
    np.testing.assert_array_equal(xs, values(4, 3))
    np.testing.assert_array_equal(state, 1)


def test_effects_happen_item_by_item(capsys):
    total = np.zeros(2)

    def noisy(x, generator):
        print("from", x[0])
        total[:] += x + generator.normal()
        print("to", x[1])
        return total * generator.random()

    xs, generator = values(3, 2), np.random.default_rng(0)
    expected, printed = [noisy(x, generator) for x in xs], capsys.readouterr().out
    final, total[:] = total.copy(), 0
    np.testing.assert_array_equal(vmap(noisy, (0, None))(xs, np.random.default_rng(0)), expected)
    np.testing.assert_array_equal(total, final)
    assert capsys.readouterr().out == printed


def test_inside_jit_and_pickled():
    xs = values(5)
    np.testing.assert_allclose(
        tenfuse.jit(lambda x: vmap(newton)(x) + 1, strict=True)(xs), xs**0.5 + 1
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(vmap(newton)))(xs), xs**0.5)


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({}, (values(3), values(4)), "different sizes along their mapped axes: 3, 4"),
        ({}, (values(3), 2.0), "a float with no axes"),
        ({"in_axes": None}, (values(3), 2.0), "needs an argument whose in_axes is not None"),
        ({"in_axes": (0,)}, (values(3), values(3)), "in_axes has 1 entries for 2 values"),
        ({"in_axes": 1}, (values(3), values(3)), "in_axes has the axis 1"),
        ({"out_axes": 2}, (values(3), values(3)), "out_axes has the axis 2"),
        ({"out_axes": None}, (values(3), values(3)), "differs among the items"),
    ],
)
def test_bad_axes(options, args, message):
    with pytest.raises(ValueError, match=message):
        vmap(np.add, **options)(*args)


def test_a_small_batch_that_may_be_empty_reads_no_item_when_it_is():
    def checked(p):
        assert p[0] > 0
        return predator_and_prey(p)

    selected = tenfuse.jit(lambda x: vmap(checked)(x[x[:, 0] > 0]), strict=True)
    x = values(6, 3)
    assert selected(-x).shape == (0,)
    np.testing.assert_allclose(selected(x), looped(checked, x))


def test_a_pullback_counts_only_for_the_items_that_take_its_arm():
    root = tenfuse.custom_vjp(np.sqrt, lambda seed, result, x: seed / (2 * result))
    gradient = grad(lambda x: vmap(lambda v: root(v) if v > 0 else v)(x).sum())
    np.testing.assert_equal(gradient(np.array([4.0, -1.0, 0.0])), [0.25, 1, 1])


def test_large_temporaries_are_made_for_one_item_at_a_time():
    def energy(x):
        rows = np.zeros(len(x))
        for i in range(len(x)):
            for j in range(i):
                rows[i] += np.tanh(x[i] * x[j])
        return np.sum(np.sin(rows))

    stack, slope = values(600, 250), grad(energy)
    engine = vmap(slope).engine(stack)
    assert engine.program.scratch_bytes(threads=1) < 2**24
    np.testing.assert_allclose(engine(stack)[::299], looped(slope, stack[::299]), 1e-9, 1e-11)

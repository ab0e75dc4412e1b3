"""The public functions, compiled, on programs as users write them."""

import dataclasses
import re

import numpy as np
import pytest
import scipy.special
from support.finite_differences import close, differences

import tenfuse
from tenfuse import custom_vjp, grad, jvp, stop_gradient, value_and_grad, vjp

X = np.array([0.8, -0.5, 1.1, 0.6, -1.4, 0.3])


def from_source(function, *arguments):
    source, namespace = function.source(*arguments), {}
    exec(source, namespace)
    return namespace[re.findall(r"^def (\w+)", source, re.MULTILINE)[-1]](*arguments)


def hidden_singularities(x):
    safe = np.where(x > 0, x * np.log(x), x).sum() + np.sqrt(np.maximum(x, 0)).sum()
    return safe + np.hypot(x[0] * 0, 0) + ((x - 0.3)[:, None] ** np.arange(3.0)).sum()


def products_with_zeros(x):
    y = (x - [0.8, 0, 0, 0.6, -1.4, 0]).reshape(2, 3)
    return np.prod(y, axis=1).sum() + np.cumprod(y, axis=1).sum()


def overlapping_updates(x):
    y = np.exp(x)
    early = y @ y
    y[1:] *= y[:-1]
    y[:-2] = y[2:]
    y /= y[0] + 1
    return early + y.sum()


def repeated_indices(x):
    index, bins = np.array([4, -2, 0, 0]), np.zeros(6)
    np.add.at(bins, index[::-1], x[index])
    bins[index] *= x[:4]
    return np.sin(bins) @ x


def triangular_loops(x):
    a = np.outer(x, x) + 3 * np.eye(6)
    for i in range(6):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a.sum()


def swapped_buffers_and_a_break(x):
    now, then = x.copy(), np.zeros(6)
    for _ in range(100):
        then[1:] = np.tanh(now[:-1] + now[1:]) * 0.4
        now, then = then, now
        if np.abs(now).sum() < 0.9:
            break
    return now @ x


def data_dependent_loops(x):
    total = 0
    for start in x:
        while start < 2.03:
            total += np.sin(start * x[0])
            start += x[3]
    return total


def masks(x):
    for _ in range(20):
        x = x + 0.01 * np.sum(np.sin(x[x > 0]))
    return np.sum(x[x < 0] ** 2)


def complex_numbers(x):
    z = np.exp(x[:3] + 1j * x[3:])
    return np.abs(z[::-1] / (z + 2)).sum() + (z @ z).imag


def sorting(x):
    return np.sort(x) @ np.arange(6.0) + np.std(np.cumsum(x)) + np.max(x) * np.roll(x, 1)[0]


PROGRAMS = [
    hidden_singularities,
    products_with_zeros,
    overlapping_updates,
    repeated_indices,
    triangular_loops,
    swapped_buffers_and_a_break,
    data_dependent_loops,
    masks,
    complex_numbers,
    sorting,
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("function", PROGRAMS)
def test_both_modes_and_the_source_agree_with_differences(function):
    expected = differences(function, X)
    close(grad(function)(X), expected)
    close(from_source(grad(function), X), expected)
    close(jvp(function, [X], [X[::-1]]), (function(X), expected @ X[::-1]))


@pytest.mark.parametrize("function", PROGRAMS[1:8])
def test_derivatives_nest(function):
    slope = grad(function)
    expected = differences(slope, X) @ X
    close(jvp(slope, (X,), (X,))[1], expected)
    close(grad(lambda x, v: slope(x) @ v)(X, X), expected)


def halve(x):
    for _ in range(100):
        if np.sum(x) > 1:
            x = x / 2
    return np.sum(x)


@pytest.mark.parametrize("times", [0, 3, 10])
def test_a_branch_in_a_loop_is_reversed_exactly(times):
    assert grad(halve)(np.full(8, 0.1 * 2**times)).tolist() == [2.0**-times] * 8


def test_the_source_reads_like_the_program():
    source = grad(halve).source(np.ones(8))
    assert len(source.splitlines()) < 30
    for text in ["def grad_halve(x):", "reversed(range(100))", "# Reverse of: x = x / 2", "d_x"]:
        assert text in source


def simulate(x, steps):
    for _ in range(steps):
        x = x + 0.001 * np.sin(x[::-1])
    return x @ x


def test_checkpoints_take_the_square_root_of_the_memory():
    x = np.linspace(0, 1, 64)
    whole, split = grad(simulate), grad(simulate, checkpoint=True)
    np.testing.assert_allclose(split(x, 9990), whole(x, 9990), rtol=1e-10)
    assert whole.engine(x, 9990).scratch_bytes < 1.1 * 9990 * x.nbytes
    assert split.engine(x, 9990).scratch_bytes < 2.2 * 100 * x.nbytes


@pytest.mark.parametrize("checkpoint", [False, True])
def test_the_number_of_trips_may_change_between_calls(checkpoint):
    slope = grad(simulate, checkpoint=checkpoint)
    for steps in (30, 41, 0, -3, 77):
        close(slope(X, steps), differences(simulate, X, steps))


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    bias: float


def test_gradients_are_built_like_their_arguments():
    def loss(model, extra, scale=1.0):
        return scale * (model.weights.sum() * model.bias + extra["a"][0] ** 2)

    model = Model(np.ones(2, np.float32), 3.0)
    value, (of_extra, of_model) = value_and_grad(loss, (1, 0))(model, {"a": [2.0]}, scale=2.0)
    assert (value, of_extra, of_model.bias) == (20, {"a": [8.0]}, 4)
    assert of_model.weights.tolist() == [6, 6] and of_model.weights.dtype == np.float32


def test_floats_and_unused_arguments():
    assert grad(grad(lambda x: x**3))(2.0) == 12
    assert grad(lambda x: 0)(X).tolist() == [0] * 6


def test_arguments_are_never_changed():
    def loss(x, work, model):
        x *= 2
        work += x
        model.weights[0] = work[0]
        return work @ model.weights

    x, work, model = np.ones(2), np.ones(2), Model(np.ones(2), 0.0)
    assert grad(loss)(x, work, model).tolist() == [12, 2]
    assert x.tolist() == work.tolist() == model.weights.tolist() == [1, 1]


def test_other_side_effects_happen_once_a_call(capsys):
    history, calls = [], np.zeros(1)

    def loss(x):
        calls[0] += 1
        history.append(x * x)
        print("here")
        return x * x

    slope = grad(loss)
    assert [slope(1.0), slope(2.0), vjp(loss, 3.0)[1](1.0)] == [2, 4, (6,)]
    assert (history, calls[0], capsys.readouterr().out) == ([1, 4, 9], 3, "here\n" * 3)


def test_a_method_may_store_what_it_makes():
    class Solver:
        def loss(self, x):
            self.doubled = x * 2
            self.doubled[0] = 0
            return self.doubled.sum()

    solver = Solver()
    assert grad(solver.loss)(np.ones(3)).tolist() == solver.doubled.tolist() == [0, 2, 2]


def test_a_closure_that_changes_is_noticed():
    scale = np.ones(6)
    slope = grad(lambda x: x @ scale)
    slope(X)
    scale = X * 2
    assert slope(X).tolist() == scale.tolist()


def test_gradients_work_inside_jit_and_close_over_its_values():
    @tenfuse.jit(strict=True)
    def descend(x, target):
        for _ in range(200):
            x -= 0.1 * grad(lambda y: np.sum((y - target) ** 2))(x)

    x = np.zeros(6)
    descend(x, X)
    close(x, X)


def test_an_inner_derivative_does_not_mistake_an_outer_variable_for_its_own():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(5.0) == 1


def test_vjp_keeps_the_primals_as_they_were():
    x = X.copy()
    (sines, total), pullback = vjp(lambda x, k: (np.sin(x), k * x.sum()), x, 2.0)
    x[:] = 0
    of_x, of_k = pullback((np.ones(6), 1.0))
    close([*sines, total], [*np.sin(X), 2 * X.sum()])
    close([*of_x, of_k], [*np.cos(X) + 2, X.sum()])


def test_a_stopped_gradient_is_a_constant():
    def loss(x):
        return x @ stop_gradient(scipy.special.gamma(x))

    close(grad(loss)(X), scipy.special.gamma(X))
    close(tenfuse.jit(loss, strict=True)(X), loss(X))


log_gamma = custom_vjp(
    lambda x: scipy.special.gammaln(x), lambda seed, _, x: seed * scipy.special.digamma(x)
)
grow = custom_vjp(lambda x, n: np.exp(n * x), lambda seed, _, x, n: (seed * n * grow(x, n), None))


def test_a_custom_derivative_serves_both_modes_and_nests():
    close(log_gamma(X), scipy.special.gammaln(X))
    close(grad(lambda x: log_gamma(x).sum())(X), scipy.special.digamma(X))
    close(jvp(log_gamma, [X], [X])[1], X * scipy.special.digamma(X))
    assert grad(grad(lambda x: grow(x, 3)))(0.0) == 9


def test_a_custom_derivative_replaces_the_true_one_but_not_that_along_a_closure():
    def loss(x, k):
        return custom_vjp(lambda x: k * np.round(x), lambda seed, *_: seed)(x)

    assert grad(loss, (0, 1))(2.2, 5.0) == (1, 2)


@pytest.mark.parametrize(
    "operation",
    [
        lambda a: np.linalg.solve(a, a[0, 0]),
        lambda a: np.linalg.solve(a[0], a),
        np.linalg.inv,
        np.linalg.det,
        np.linalg.cholesky,
        lambda a: np.linalg.cholesky(a, upper=True),
        lambda a: np.linalg.slogdet(a).logabsdet,
    ],
)
def test_linear_algebra(operation):
    def loss(a):
        return np.sin(operation(a)).sum()

    a = np.random.default_rng(0).random((2, 3, 3)) + 2 * np.eye(3)
    expected = differences(loss, a)
    close(grad(loss)(a), expected)
    close(from_source(grad(loss), a), expected)
    close(jvp(loss, [a], [a])[1], np.sum(expected * a))


def test_random_numbers_are_drawn_once_and_saved():
    def loss(x, generator):
        for _ in range(30):
            x = x * generator.uniform(0.9, 1.1)
        return x

    value, slope = value_and_grad(loss)(1.0, np.random.default_rng(0))
    close([value, slope], [loss(1.0, np.random.default_rng(0))] * 2)


def test_no_derivative_names_the_function_and_the_line():
    def loss(x):
        return scipy.special.kolmogorov(x).sum()

    place = f"{re.escape(__file__)}:{loss.__code__.co_firstlineno + 1}"
    with pytest.raises(
        tenfuse.UnsupportedError, match=f"scipy.special.kolmogorov, used at {place}"
    ):
        grad(loss)(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(np.sin)(X), TypeError, r"one float, not an array .* \(6,\)"),
        (lambda: grad(np.sum)(np.arange(3)), TypeError, "not along an array of int64"),
        (lambda: grad(np.sin)(2), TypeError, "not along a value of type int"),
        (lambda: grad(np.sum, 1)(X), TypeError, "argnums is 1"),
        (lambda: grad(3), TypeError, "expected a function"),
        (lambda: grad(lambda x: x @ x[1:])(X), ValueError, "matmul"),
        (lambda: jvp(np.sin, X, X), TypeError, "tuple"),
        (lambda: jvp(np.sin, [X], [X[1:]]), ValueError, "the tangent has the shape"),
        (lambda: vjp(np.sin, X)[1]((X, X)), TypeError, "expected 1"),
        (lambda: grad(custom_vjp(np.sin, lambda *_: (1.0, 2.0)))(1.0), TypeError, "1 adjoints"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("checkpoint", [False, True])
def test_slices_in_a_loop_with_no_limit_are_bounded_by_their_array(checkpoint):
    def tails(x, counts):
        total = 0.0
        for i in range(counts[0], 0, -1):
            total += np.sin(x[i:]).sum()
        for i in range(counts[0]):
            total += (x[i:] ** 2).sum()
        return total

    x, counts, slope = np.arange(4.0), np.array([3]), tenfuse.grad(tails, checkpoint=checkpoint)
    np.testing.assert_allclose(slope(x, counts), np.cos(x) * [0, 1, 2, 3] + 2 * x * [1, 2, 3, 3])
    assert slope.engine(x, counts).scratch_bytes < 2**30


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.logaddexp(0, x) + np.logaddexp2(x, x[::-1]),
        lambda x: np.interp(x, np.arange(-3.0, 4), np.arange(7.0) * 2),
        lambda x: np.sinc(x),
        *(
            lambda x, rule=rule: (rule(x + 1j * x[::-1]) * (1 + 2j)).real
            for rule in (np.exp, np.sin, np.cos, np.sinh, np.cosh, lambda z: (2 + 1j) ** z)
        ),
        lambda x: (np.sqrt(1 + 1j * x) * np.sqrt(x + 1j) * np.log(1 + 1j * x)).imag,
    ],
)
def test_a_smooth_function_has_its_slopes_at_zeros_and_ties(function):
    x = np.array([0.0, 1, 0, 0, 0, -1])

    def total(x):
        return function(x) @ X

    def along(x):
        return grad(total)(x) @ X

    close(grad(total)(x), differences(total, x))
    close(grad(along)(x), differences(tenfuse.jit(along), x))


def test_tangents_and_adjoints_are_matched_by_their_keys():
    def scaled(p):
        return {"a": 2 * p["a"], "b": 3 * p["b"]}

    point, seed = {"a": 1.0, "b": 1.0}, {"b": 1.0, "a": 0.0}
    assert jvp(scaled, [point], [seed])[1] == vjp(scaled, point)[1](seed)[0] == {"a": 0, "b": 3}
    assert grad(custom_vjp(lambda p: 3 * p["b"], lambda s, *_: {"b": 3 * s, "a": None}))(point) == {
        "a": 0,
        "b": 3,
    }
    with pytest.raises(TypeError, match="keys"):
        jvp(scaled, [point], [{"a": 1.0, "c": 1.0}])


def test_stopped_and_custom_results_are_copies_in_eager_code_too():
    same = custom_vjp(lambda x: x, lambda seed, *_: seed)

    def program(model):
        same(model.weights)[0] = 5
        stop_gradient(model).weights[1] = 5
        return model.weights.sum()

    assert program(Model(np.ones(2), 0.0)) == 2
    assert tenfuse.jit(program, strict=True)(Model(np.ones(2), 0.0)) == 2


def test_a_gradient_outlasts_any_number_of_variants():
    schedule = [1 / (1 + step) for step in range(40)]
    slope = tenfuse.grad(lambda w, step: schedule[step] * np.sum(w * w))
    for step, rate in enumerate(schedule):
        np.testing.assert_allclose(slope(np.ones(3), step), 2 * rate)


def test_the_packages_functions_may_be_named_first_in_compiled_code(monkeypatch):
    for name in ("stop_gradient", "jvp"):
        monkeypatch.delitem(vars(tenfuse), name, raising=False)
    slope = tenfuse.grad(lambda x: np.sum(x * tenfuse.stop_gradient(x)))
    np.testing.assert_allclose(slope(np.arange(3.0)), np.arange(3.0))
    tangent = tenfuse.jit(lambda x: tenfuse.jvp(np.square, (x,), (x,))[1], strict=True)
    np.testing.assert_allclose(tangent(np.arange(3.0)), [0, 2, 8])

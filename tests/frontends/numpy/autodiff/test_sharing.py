"""Under a derivative, a function sees its objects as the eager one does, and leaves them alone."""

import dataclasses

import numpy as np
import pytest
from support.finite_differences import close, differences

import tenfuse
from tenfuse import custom_vjp, grad, jvp, stop_gradient, value_and_grad, vjp

X = np.array([0.8, -0.5, 1.1, 0.6, -1.4, 0.3])


def jitted(function):
    return tenfuse.jit(function, strict=True)


class Model:
    def __init__(self):
        self.flat = np.zeros(6)
        self.weight, self.bias = self.flat[:4].reshape(2, 2), self.flat[4:]
        self.calls, self.history = 0, []


def load_and_predict(theta, model):
    model.flat[:] = theta
    model.calls += 1
    model.history.append(theta[0])
    return np.tanh(model.weight @ X[:2] + model.bias).sum() * len(model.history[-1:])


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: jitted(lambda *args: f(*args))])
def test_views_on_an_object_see_what_is_loaded_into_it(wrap):
    model = Model()
    close(wrap(grad(load_and_predict))(X, model), differences(load_and_predict, X, Model()))
    assert (model.flat.any(), model.calls, model.history) == (False, 0, [])


def test_a_dict_that_is_also_held_elsewhere():
    settings = {"rate": 1.0}

    def loss(theta, config):
        config["rate"] = theta[0]
        return np.sum((np.exp(-settings["rate"] * np.arange(4.0)) - theta[1]) ** 2)

    slope, other = grad(loss), {"rate": 1.0}
    found = [slope(X, other), slope(X, settings)]
    assert settings == other == {"rate": 1.0}
    close(found, [differences(loss, X, other), differences(loss, X, settings)])


def test_what_was_apart_on_one_call_may_overlap_on_the_next():
    def loss(x, a, b):
        a[:] = x[:3]
        return b @ b

    slope, memory = grad(loss), np.ones(6)
    assert not slope(X, memory[:3], memory[3:]).any()
    close(slope(X, memory[:3], memory[1:4]), 2 * X * [0, 1, 1, 0, 0, 0])
    assert memory.tolist() == [1] * 6


def test_a_global_changes_only_where_it_is_no_argument():
    memory = np.zeros(6)

    def loss(x, part):
        memory[:] = x
        return part @ part

    close(grad(loss)(X, memory[:2]), 2 * X * [1, 1, 0, 0, 0, 0])
    assert memory.tolist() == [0, 0, *X[2:]]


def test_an_argument_is_unchanged_where_only_another_name_reaches_it():
    model = Model()
    flat, history = model.flat, model.history

    def loss(x, model):
        flat[:] = x
        history.append(1)
        return model.bias @ model.bias

    close(grad(loss)(X, model), 2 * X * [0, 0, 0, 0, 1, 1])
    assert (flat.any(), history) == (False, [])


def test_another_name_for_the_argument_is_a_constant():
    start = X.copy()

    def shifted(x):
        x -= start
        return x @ np.arange(6.0)

    close(grad(lambda x: x @ start)(start), X)
    close(grad(shifted)(start), np.arange(6.0))
    close(grad(np.dot, (0, 1))(start, start), [X, X])


def doubled_and_read(x, y):
    x *= 2
    return y @ y


def doubled_by_the_other(x, y):
    y[:2] *= 2
    return x @ x


def read_in_the_next_trip(x, y):
    for _ in range(50):
        x += 0.01 * np.sin(y)
    return x @ x


@pytest.mark.parametrize("loss", [doubled_and_read, doubled_by_the_other, read_in_the_next_trip])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1]])
def test_a_change_to_the_argument_is_seen_under_its_other_name(loss, view):
    def together(x):
        x = x.copy()
        return loss(x, view(x))

    x, expected, both = X.copy(), differences(together, X), value_and_grad(loss)
    both(x, view(X.copy()))
    for call in (both, jitted(lambda x, y: both(x, y))):
        value, slope = call(x, view(x))
        close([value, *slope], [together(X), *expected])
    assert x.tolist() == X.tolist()

    def nested(x):
        return both(x, view(x))[1] @ X

    close(grad(nested)(x), differences(lambda x: grad(together)(x) @ X, X))


def test_a_differentiated_dict_that_is_changed_and_held_elsewhere():
    parameters = {"scale": 2.0, "w": X.copy()}

    def loss(given):
        given["scaled"] = given["scale"] * given["w"]
        return parameters["scaled"] @ parameters["scaled"]

    found = grad(loss)(parameters)
    assert list(parameters) == list(found) == ["scale", "w"]
    close([found["scale"], *found["w"]], [4 * X @ X, *8 * X])


@dataclasses.dataclass
class Layer:
    flat: np.ndarray

    def __post_init__(self):
        self.head, self.gain = self.flat[:2], 3.0


def test_a_dataclass_keeps_the_views_of_its_fields():
    found = grad(lambda layer: layer.gain * layer.head @ layer.head)(Layer(X.copy()))
    close(found.flat, 6 * X * [1, 1, 0, 0, 0, 0])


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda a: a.repeat(2, 1)[:, ::2], lambda a: a[::-1].copy()[::-1]],
)
@pytest.mark.parametrize("order", "CFAK")
def test_strides_decide_what_is_a_view(layout, order):
    def loss(x):
        y = np.exp(x)
        y.ravel(order)[::2] *= 3
        x.ravel(order)[1] *= 2
        return (y * x).ravel("K") @ X

    x = X.reshape(2, 3)
    expected = differences(lambda x: loss(layout(x.copy())), x)
    close(grad(loss)(layout(x)), expected)
    close(vjp(loss, layout(x))[1](1.0)[0], expected)
    close(jvp(loss, [layout(x)], [x])[1], np.sum(expected * x))


def test_stopped_and_custom_values_keep_their_order():
    double = custom_vjp(lambda x: 2 * x, lambda seed, *_: 2 * seed)

    def loss(x):
        return double(x).ravel("K") @ X + stop_gradient(x).ravel("K") @ np.arange(6.0)

    x = np.asfortranarray(X.reshape(2, 3))
    close(value_and_grad(loss)(x)[0], 2 * x.ravel("F") @ X + x.ravel("F") @ np.arange(6.0))
    close(jitted(loss)(x), loss(x))


def test_what_is_stored_keeps_its_identity_views_and_order():
    class Solver:
        def loss(self, x):
            self.last, self.field = x, np.sin(x)
            self.row, self.same = self.field[0], self.field
            return self.field.sum()

    solver, x = Solver(), np.asfortranarray(X.reshape(2, 3))
    grad(solver.loss)(x)
    assert solver.last is x and solver.same is solver.field and solver.field.flags.f_contiguous
    assert np.shares_memory(solver.row, solver.field)
    close(solver.field, np.sin(x))


def test_a_changed_argument_is_returned_as_a_copy():
    def step(state):
        state["u"] *= 2
        state["v"] = state["u"][:2]
        return state

    state = {"u": X.copy()}
    after, tangent = jvp(step, [state], [{"u": np.ones(6)}])
    assert list(state) == ["u"] and state["u"].tolist() == X.tolist()
    close([*after["u"], *after["v"], *tangent["v"]], [*2 * X, *2 * X[:2], 2, 2])


def test_a_closure_inside_jit_keeps_its_side_effects():
    @jitted
    def outer(x):
        seen, last = [], None

        def loss(y):
            nonlocal last
            last = np.sin(y)
            seen.append(last.sum())
            return seen[-1]

        return grad(loss)(x), last, seen[0]

    slope, last, total = outer(X)
    close([*slope, *last, total], [*np.cos(X), *np.sin(X), np.sin(X).sum()])


def test_an_error_leaves_the_arguments_alone():
    def loss(x, work):
        work += x
        x *= 2
        if work.sum() > 0:
            raise ValueError("too much")
        return work @ x

    x, work = X.copy(), np.ones(6)
    with pytest.raises(ValueError, match="too much"):
        grad(loss)(x, work)
    assert (x.tolist(), work.tolist()) == (X.tolist(), [1] * 6)


@pytest.mark.parametrize("around", [lambda f: f, jitted])
def test_a_changed_container_goes_on_holding_an_argument(around):
    x = X.copy()
    table, items = {"field": x, "rate": 0.5}, [x]

    def loss(y):
        y *= 2
        table["rate"] = y[0]
        items.insert(0, y[1])
        return table["field"] @ items[1]

    close(around(lambda x: vjp(loss, x)[1](1.0)[0])(x), 8 * X)
    assert table["field"] is x and items[1] is x and x.tolist() == X.tolist()
    close([table["rate"], items[0]], 2 * X[:2])

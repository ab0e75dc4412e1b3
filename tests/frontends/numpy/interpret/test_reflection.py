"""The parts of Python's object model that libraries of models are built on."""

import copy
import dataclasses
import functools
import inspect
import threading
from collections import namedtuple

import numpy as np
import pytest
from support.eager import agrees, assert_same, normal
from support.finite_differences import close, differences

import tenfuse

X = normal(4)


class Registering(type):
    def __init__(cls, *parts):
        super().__init__(*parts)
        cls.label = cls.__name__


class Doubling(type):
    def __call__(cls, scale):
        return super().__call__(2 * scale)


class Positive:
    def __set_name__(self, owner, name):
        self.name = f"log_{name}"

    def __get__(self, instance, owner):
        return self if instance is None else np.exp(getattr(instance, self.name))

    def __set__(self, instance, value):
        instance.__dict__[self.name] = np.log(value)


class Kernel(metaclass=Registering):
    width = Positive()

    def __init__(self, width, height=2.0):
        self.width = width
        self.__dict__.update(height=height, stores=0)

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        super().__setattr__("stores", getattr(self, "stores", 0) + 1)

    @functools.cached_property
    def area(self):
        return self.width * self.height

    def parameters(self):
        names = inspect.signature(type(self).__init__).parameters.values()
        return [getattr(self, each.name) for each in names if each.name != "self"]


class Backend:
    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        return getattr(self.module, name)


class Bound(namedtuple("Bound", "low high")):
    def __new__(cls, low, high=None):
        return super().__new__(cls, low, low + 1 if high is None else high)

    def __eq__(self, other):
        return self.high - self.low == other.high - other.low


def test_descriptors_and_setattr_run_once_for_each_store():
    def widen(kernel, x):
        kernel.width = kernel.width + x[0] ** 2
        return kernel.area, kernel.parameters(), Kernel(x[1] ** 2).area, kernel.label

    ours, theirs, compiled = Kernel(1.5), Kernel(1.5), tenfuse.jit(widen, strict=True)
    for x in X, 2 * X:
        assert_same(compiled(ours, x), widen(theirs, x))
        assert_same(vars(ours), vars(theirs))


def test_a_new_attribute_is_noticed_by_vars_and_dir(monkeypatch):
    def weights(kernel):
        listed = [getattr(kernel, name) for name in dir(kernel) if name.startswith("weight")]
        return listed, [name.upper() for name in vars(kernel)], dict(vars(kernel))

    kernel, compiled = Kernel(1.5), tenfuse.jit(weights, strict=True)
    assert_same(compiled(kernel), weights(kernel))
    kernel.weight_b = 2.0
    assert_same(compiled(kernel), weights(kernel))
    monkeypatch.setattr(Kernel, "weight_a", 3.0, raising=False)
    assert_same(compiled(kernel), weights(kernel))


def test_a_dataclass_is_filled_through_its_setattr():
    @dataclasses.dataclass
    class Clipped:
        level: float

        def __setattr__(self, name, value):
            object.__setattr__(self, name, np.maximum(value, 0))

    agrees(lambda x: Clipped(x).level, (X,))


def test_getattr_follows_its_object():
    backend = Backend(np)
    compiled = tenfuse.jit(lambda x: (backend.sin(x), hasattr(backend, "absent")), strict=True)
    assert_same(compiled(X), (np.sin(X), False))
    backend.sin = np.cos
    assert_same(compiled(X), (np.cos(X), False))


def test_a_metaclass_that_makes_objects_is_refused():
    class Scaled(metaclass=Doubling):
        def __init__(self, scale):
            self.scale = scale

    with pytest.raises(tenfuse.UnsupportedError):
        tenfuse.jit(lambda x: Scaled(x).scale, strict=True)(X)


def test_a_copy_of_a_real_object_leaves_it_alone():
    kernel = Kernel(1.5, np.ones(4))

    def loss(x):
        twin, shallow = copy.deepcopy(kernel), copy.copy(kernel)
        twin.height[:] = x
        shallow.width = 3.0
        return np.sum(twin.area**2 * shallow.area)

    close(tenfuse.grad(loss)(X), differences(loss, X))
    assert_same(vars(kernel), vars(Kernel(1.5, np.ones(4))))


def test_a_named_tuple_with_its_own_methods():
    def bounds(x):
        low, high = made = Bound(x[0])
        return made, high - low, made == Bound(x[1]), made[1]

    got, want = tenfuse.jit(bounds, strict=True)(np.arange(2.0)), bounds(np.arange(2.0))
    assert type(got[0]) is Bound
    assert_same((*got[0], *got[1:]), (*want[0], *want[1:]))


def test_each_thread_has_its_own_settings():
    settings, found = threading.local(), []
    settings.scale = 2.0
    compiled = tenfuse.jit(lambda x: x * getattr(settings, "scale", 5.0), strict=True)
    assert_same(compiled(X), 2 * X)
    thread = threading.Thread(target=lambda: found.append(compiled(X)))
    thread.start()
    thread.join()
    assert_same(found, [5 * X])


def test_a_derivative_passes_through_a_memoised_function():
    @functools.cache
    def table(rate, n):
        return np.exp(-rate * np.arange(n))

    def loss(x):
        return np.sum(table(x[0], 4) * x)

    close(tenfuse.grad(loss)(X), differences(loss, X))


@pytest.mark.filterwarnings("ignore::tenfuse.FallbackWarning")
def test_memoised_draws_are_made_once():
    @functools.cache
    def noise():
        return np.random.normal(size=4)

    slope = tenfuse.grad(lambda x: np.sum(noise() * x))
    np.testing.assert_equal([slope(X), slope(X)], [noise(), noise()])


def test_an_array_of_none_leaves_as_one():
    made = tenfuse.jit(lambda x: np.array([[None] * len(x)]).T, strict=True)(X)
    assert (made.dtype, made.tolist()) == (object, [[None]] * 4)
    with pytest.raises(tenfuse.UnsupportedError, match="an array of None"):
        tenfuse.jit(lambda x: np.array([None])[0], strict=True)(X)


def test_seterr_lasts_only_if_the_program_leaves_it():
    def quietly(x):
        old = np.seterr(invalid="ignore")
        root = np.sqrt(x)
        np.seterr(**old)
        return root

    before = np.geterr()
    agrees(quietly, (X**2,))
    assert np.geterr() == before
    with np.errstate():
        tenfuse.jit(lambda: np.seterr(divide="ignore"), strict=True)()
        assert np.geterr() == {**before, "divide": "ignore"}


def test_a_derivative_passes_through_values_of_unlike_kinds():
    def loss(x):
        chosen = np.arange(2) if x[0] > 0 else x > 0
        return np.sum((np.sin if x[1] > 0 else np.cos)(x[chosen]))

    slope = tenfuse.grad(loss)
    for x in X, -X:
        close(slope(x), differences(loss, x))


def test_vectorize_takes_keywords_and_gives_several_results():
    both = np.vectorize(lambda a, b, whole: (a * b, int(a > whole[0])), excluded=["whole"])
    agrees(lambda x: both(x, b=x[:, None], whole=x), (X,))


def test_a_new_array_can_be_made_read_only():
    def frozen(x):
        made = 2 * x
        made.setflags(write=False)
        return made

    assert not tenfuse.jit(frozen, strict=True)(X).flags.writeable


def test_isinstance_of_a_value_that_may_be_none():
    def kinds(x):
        step = float(x[1]) if x[0] > 0 else None
        return isinstance(step, float), isinstance(step, type(None)), isinstance(step, str)

    agrees(kinds, (X,), (-X,))


def test_a_comprehension_that_is_run_for_its_effects_may_give_one_object_again_and_again():
    def advance(state, rate):
        state["x"] = state["x"] * rate
        return state

    def last(x):
        state = {"x": x[1]}
        _ = [advance(state, rate) for rate in x[x > 0]]
        return state["x"]

    agrees(last, (X,))


def test_a_descriptor_hides_an_objects_own_attribute_only_if_it_gets_and_takes_stores():
    class Descriptor:
        def __set__(self, instance, value):
            pass

    class Model:
        scale = Descriptor()

    model = Model()
    vars(model)["scale"] = 2.0
    scaled = tenfuse.jit(lambda x: x * model.scale, strict=True)
    assert_same(scaled(X), 2 * X)
    Descriptor.__get__ = lambda self, instance, owner: 3.0
    assert_same(scaled(X), 3 * X)


def test_no_guard_calls_getattr_for_an_empty_slot():
    class Counter:
        __slots__ = ("count", "scale")

        def __getattr__(self, name):
            if name != "scale":
                raise AttributeError(name)
            self.count += 1
            return self.count

    counter = Counter()
    counter.count = 0
    with pytest.warns(tenfuse.FallbackWarning):
        assert_same(tenfuse.jit(lambda x: x * counter.scale)(X), X)


def test_a_new_attribute_comes_last_even_if_it_was_looked_for():
    class Model:
        pass

    def filled(model):
        model.first = hasattr(model, "second")
        model.second = 2
        return list(vars(model))

    model = Model()
    assert tenfuse.jit(filled, strict=True)(model) == list(vars(model)) == ["first", "second"]


def test_an_object_has_one_dict_and_may_get_a_setattr_later():
    class Box:
        pass

    def store(box, x):
        box.x = x
        return box.x, vars(box) is box.__dict__

    compiled = tenfuse.jit(store, strict=True)
    assert compiled(Box(), 1.0) == (1.0, True)
    Box.__setattr__ = lambda self, name, value: object.__setattr__(self, name, 2 * value)
    assert compiled(Box(), 1.0) == (2.0, True)


def test_a_derivative_sees_what_a_cache_holds():
    weights = functools.cache(lambda n: np.ones(n))
    weights(4)[0] = 7
    with pytest.warns(tenfuse.FallbackWarning):
        slope = tenfuse.grad(lambda x: np.sum(weights(4) * x))(X)
    np.testing.assert_equal(slope, [7, 1, 1, 1])

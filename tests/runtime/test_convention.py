"""How a call's arguments reach an engine's inputs, and meet what was compiled in."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import tenfuse
from tenfuse.signature import arrays_in

X = np.arange(3.0)


class Settings:
    def __init__(self, count, *parts):
        self.count, self.parts, self.itself = count, list(parts), self


def test_a_plain_object_is_known_by_its_fields():
    settings = Settings(2, Settings(5))
    engine = tenfuse.build(lambda x, s: x * s.count + s.parts[0].count, X, settings)
    engine = pickle.loads(pickle.dumps(engine))
    assert np.array_equal(engine(X, Settings(2, Settings(5))), X * 2 + 5)
    settings.parts[0].count = 6
    with pytest.raises(ValueError, match=r"s was compiled in as .*count=5.* but is .*count=6"):
        engine(X, settings)


def test_a_field_that_a_repr_hides_may_not_change_either():
    class Terse(Settings):
        def __repr__(self):
            return "Terse"

    engine = tenfuse.build(lambda x, s: x * s.count, X, Terse(2))
    assert np.array_equal(engine(X, Terse(2)), X * 2)
    with pytest.raises(ValueError, match=r"compiled in as .*count=2.* but is .*count=3"):
        engine(X, Terse(3))


def test_a_number_for_a_constant_is_not_taken_for_a_later_input():
    engine = tenfuse.build(lambda x, count, shift=0.5: x * count + shift, X, 2, 0.5)
    assert np.array_equal(engine(X, 2, 0.25), X * 2 + 0.25)
    assert np.array_equal(engine(X, shift=0.25), X * 2 + 0.25)
    with pytest.raises(TypeError, match=r"missing inputs: \['shift'\]"):
        engine(X, 2)


def test_a_lazily_negated_tensor_keeps_its_sign():
    negated = torch.complex(torch.zeros(3), torch.arange(3.0)).conj().imag
    assert np.array_equal(tenfuse.build(lambda x: x + 1, X.astype("f4"))(negated), 1 - X)
    with pytest.raises(ValueError, match="written in place, but is a negated view"):
        tenfuse.build(lambda x: x.fill(1), X.astype("f4"))(negated)


@pytest.mark.parametrize("example", [X, torch.ones(3)], ids=["numpy", "torch"])
def test_an_array_that_is_stored_in_an_argument_is_not_lost_in_silence(example):
    def forgets(state):
        state["history"].count = state["history"].count + 1
        return state["history"].count.sum()

    def returns(state):
        state["count"] = state["count"] + 1
        return state

    def writes(state, history, rows):
        state["count"] += 1
        history.count += 1
        rows[0] += 1

    with pytest.warns(UserWarning, match=r"assigns to state\['history'\].count, which"):
        tenfuse.infer(forgets, {"history": Settings(example)})
    with pytest.warns(UserWarning, match=r"assigns to rows\[\d\], which"):
        tenfuse.infer(lambda rows: rows.append(rows[0] * 2), [example])
    with pytest.warns(UserWarning, match=r"assigns to state\['count'\], which"):
        tenfuse.infer(lambda state: state.update(count=-state["count"]), {"count": example})
    with warnings.catch_warnings(action="error"):
        tenfuse.infer(returns, {"count": example})
        tenfuse.infer(writes, {"count": example}, Settings(example), [example])


def test_an_object_that_is_an_argument_can_be_returned():
    def advanced(state):
        state.x = state.x + 1
        return state

    result = tenfuse.build(advanced, SimpleNamespace(x=X, y=-X))(SimpleNamespace(x=2 * X, y=X))
    assert np.array_equal(result.x, 2 * X + 1) and np.array_equal(result.y, X)


class Running:
    def __init__(self):
        self.total, self.calls, self.cached = np.zeros(3), 0, None

    def replaces(self, x):
        self.total = self.total + x
        return self.total

    def writes(self, x):
        self.total[1:] += x[1:]
        return self.total.sum()

    def counts(self, x):
        self.calls += 1
        return x * self.calls

    def caches(self, x):
        if self.cached is None:
            self.cached = np.arange(3)
        return x * self.cached


@pytest.mark.parametrize("method", ["replaces", "writes", "counts"])
def test_state_that_an_engine_would_freeze_gets_a_warning(method):
    with pytest.warns(UserWarning, match=r"changes self.(total|calls), but each call"):
        tenfuse.infer(getattr(Running(), method), X)


def test_filling_a_cache_is_no_change_of_state():
    with warnings.catch_warnings(action="error"):
        tenfuse.infer(Running().caches, X)


def test_the_search_for_arrays_stops_at_symbolic_numbers():
    sizes = ShapeEnv()
    sizes.kept = X
    numbers = [sizes.create_unbacked_symint(), sizes.create_unbacked_symfloat()]
    assert list(arrays_in({"x": [X, *numbers, numbers[0] > 1]})) == ["x[0]"]

"""How a call's arguments reach an engine's inputs, and meet what was compiled in."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import tenfuse
from tenfuse import UnsupportedError
from tenfuse.capturing.signature import arrays_in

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

    def remembers(x, cache):
        return x - cache.setdefault("first", x)

    def counts(x, settings):
        settings.count += 1
        return x * settings.count

    for program, arguments, name in [
        (forgets, [{"history": Settings(example)}], r"state\['history'\].count"),
        (lambda state: state.update(count=-state["count"]), [{"count": example}], "count"),
        (lambda rows: rows.append(rows[-1] * 2) or rows[-1].sum(), [[example]], "rows"),
        (remembers, [example, {}], "cache"),
        (counts, [example, Settings(1)], "settings.count"),
    ]:
        with pytest.raises(UnsupportedError, match=f"changes .*{name}.* a later call would read"):
            tenfuse.infer(program, *arguments)
    with pytest.warns(UserWarning, match=r"assigns to rows\[\d\], which"):
        tenfuse.infer(lambda x, rows: rows.append(x * 2), example, [])
    with pytest.warns(UserWarning, match=r"assigns to out\['y'\], which"):
        tenfuse.infer(lambda state, out: out.update(y=-state["x"]), {"x": example}, {})
    with warnings.catch_warnings(action="error"):
        tenfuse.infer(returns, {"count": example})
        tenfuse.infer(writes, {"count": example}, Settings(example), [example])


def test_an_object_that_is_an_argument_can_be_returned():
    def advanced(state):
        state.x = state.x + 1
        return state

    result = tenfuse.build(advanced, SimpleNamespace(x=X, y=-X))(SimpleNamespace(x=2 * X, y=X))
    assert np.array_equal(result.x, 2 * X + 1) and np.array_equal(result.y, X)


def test_the_search_for_arrays_stops_at_symbolic_numbers():
    sizes = ShapeEnv()
    sizes.kept = X
    numbers = [sizes.create_unbacked_symint(), sizes.create_unbacked_symfloat()]
    assert list(arrays_in({"x": [X, *numbers, numbers[0] > 1]})) == ["x[0]"]

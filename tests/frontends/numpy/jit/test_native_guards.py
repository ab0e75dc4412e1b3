"""The support library's guards decide as their Python does, and calls run little Python."""

import inspect
import pickle
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from support.eager import agrees, assert_same, normal

import tenfuse
from tenfuse.backends.cpu.support import support_object
from tenfuse.backends.cpu.target import host_target
from tenfuse.frontends.numpy.jit.native_guards import native_entry
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.runtime.native import load_support

X = normal(4, 6)
MISS = object()


def entry_of(guards):
    return native_entry(load_support(support_object(host_target())), guards, lambda *v: v, MISS)


def frames_of(call):
    """The names of the Python functions that `call` runs."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


class Holder:
    level = 1


FIRST = read_only.__code__
OTHERS = [
    *(read_only, frames_of, {1: 3}, {}, (1,)),
    *(X, X.copy(), X[:3], X.T.copy().T, X[None], X.astype("f4"), X.astype(">f8"), read_only(X)),
    *(pickle.loads(pickle.dumps(X)), X.view(np.matrix), np.array(1.0), X.tolist(), None),
    *(0.0, -0.0, 0, False, np.float64(0), float("nan"), 2**70, "a", (1, 2), {1: 2}, Holder()),
]


@pytest.mark.parametrize(
    "add",
    [
        lambda guards, x: [
            guards.same(f"{x}.{name}", "") for name in ("dtype", "shape", "strides")
        ],
        lambda guards, x: guards.same(f"{x}.flags.num & 1281", ""),
        lambda guards, x: guards.same_value(x),
        lambda guards, x: guards.same_object(x),
        lambda guards, x: guards.same(f"len({x})", ""),
        lambda guards, x: guards.same(f"(1 in {x})", ""),
        lambda guards, x: guards.require(f"abs({x}) < 5", ""),
        lambda guards, x: guards.require(f"({x} is args or {x}[-1] >= 2)", ""),
        lambda guards, x: guards.read(f"{x}.get(1, MISSING)", ""),
        lambda guards, x: guards.read(f"{x}.__dict__.get('level', MISSING)", ""),
        lambda guards, x: guards.same_object(guards.read(f"{x}.get(1, MISSING)", "")),
        lambda guards, x: guards.same_object(guards.read(f"{x}[1]", "")),
        lambda guards, x: guards.require(f"{x}.__code__ is {guards.constant(FIRST)}", ""),
        lambda guards, x: guards.read(f"[n for n in {x}[1:]]", ""),
    ],
)
@pytest.mark.parametrize("is_typed", [False, True])
def test_native_steps_agree_with_python(add, is_typed):
    outcomes = set()
    for first in OTHERS:
        guards = Guards((first,), {})
        source = guards.read("args[0]", "x")
        if is_typed:
            guards.same_type(source)
        try:
            add(guards, source)
        except (AttributeError, TypeError, ValueError, KeyError, IndexError):
            continue
        entry = entry_of(guards)
        for other in OTHERS:
            try:
                holds = guards.first_failure((other,), {}) is None
            except ValueError:  # An array has no truth.
                holds = False
            assert (entry((other,), {}) is not MISS) == holds, (first, other)
            outcomes.add(holds)
    assert outcomes == {False, True}


def test_guards_keep_no_references_and_let_an_interrupt_through():
    def interrupt():
        raise KeyboardInterrupt

    value = [X]
    guards = Guards((value,), {})
    guards.read("args[0][0]", "x")
    guards.require("len(args[0]) == 1", "")
    entry, before = entry_of(guards), sys.getrefcount(X)
    assert entry((value,), {})[2] is X and entry(([X, X],), {}) is MISS
    assert sys.getrefcount(X) == before
    guards.require(f"{guards.constant(interrupt)}()", "")
    with pytest.raises(KeyboardInterrupt):
        entry_of(guards)((value,), {})


@dataclass(slots=True)
class Body:
    position: np.ndarray
    damping: float = 0.0

    @tenfuse.jit(strict=True)
    def step(self, dt, steps=1):
        self.position = self.position * (1 - self.damping) + np.sqrt(dt) * steps
        return self.position[::-1].T, self.position.sum()


def test_a_call_runs_no_python_but_its_epilogue():
    scale, body = np.float32(2), Body(X)
    compiled = tenfuse.jit(lambda x, y, z=0.0: np.abs(x) * scale + y + z, strict=True)
    compiled(X, y=1.5), body.step(0.1)
    assert frames_of(lambda: compiled(X, y=2.5)) == ["entry"]
    assert frames_of(lambda: body.step(0.2)) == ["__get__", "entry"]


def test_a_bound_method_pickles_and_has_a_signature():
    method = Body(X).step
    assert list(inspect.signature(method).parameters) == ["dt", "steps"]
    assert inspect.getfullargspec(method).args == ["dt", "steps"]
    assert_same(pickle.loads(pickle.dumps(method))(0.5), method(0.5))


def test_numbers_of_every_type_pass_as_they_are():
    kinds = [float, complex, np.float16, np.float32, np.complex64, np.complex128]
    kinds += [int, np.int8, np.uint64]
    agrees(lambda x: x * 3, *((kind(n),) for kind in kinds for n in (5, 1, 7)))
    agrees(lambda x: x + 0, (2,), (-1,), (2**62,), (-(2**63) + 1,))


def test_views_of_arguments_are_made_by_indexing():
    def views(x):
        return x[1], x[::-1, 4::-2], x[2:3, None, 5], x.T[1:], x[1, 2, ...], x.reshape(-1)[3:9]

    compiled = agrees(views, (X,), (np.asfortranarray(X),))
    assert frames_of(lambda: compiled(X)).count("strided_view") == 1
    assert all(np.shares_memory(view, X) for view in compiled(X))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("native_guards._MOST_REGISTERS", 0),
        ("variants.system", SimpleNamespace(is_native_object=lambda code: False)),  # As on a GPU.
    ],
)
def test_python_checks_the_guards_where_the_library_cannot(name, value, monkeypatch):
    monkeypatch.setattr(f"tenfuse.frontends.numpy.jit.{name}", value)
    compiled = agrees(lambda x, y: np.abs(x) * y, (X, 1.5), (X, 2.5), (X[1:], 2), (X, 3.5))
    assert len(compiled._variants) == 2
    assert frames_of(lambda: compiled(X[1:], 2)).count("entry") == 2


def test_getfullargspec_reads_a_compiled_function():
    def scaled(x, by=2.0):
        return x * by

    fast = tenfuse.jit(scaled)
    fast(np.ones(2))
    assert inspect.getfullargspec(fast) == inspect.getfullargspec(scaled)

"""Routines as the compiler sees them, on small ones that are defined here."""

from dataclasses import dataclass

import numpy as np
import pytest

import tenfuse
from tenfuse.backends.cpu.routines import calls
from tenfuse.decompositions import registry
from tenfuse.decompositions.basics import routine
from tenfuse.driver.compiler import compile_graph
from tenfuse.driver.pipeline import optimise
from tenfuse.errors import EngineError
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ops import Routine
from tenfuse.passes.routines import call_routines_on_host
from tenfuse.runtime import externs

HYPOT = "ufunc:numpy:hypot:dd->d"


@dataclass(frozen=True)
class Hypot(Routine):
    """NumPy's own loop, on threads."""

    externs = (HYPOT,)

    def infer(self, a, b):
        return [a]

    def evaluate(self, a, b):
        return [np.hypot(a, b)]


@calls.emits(Hypot)
def emit_hypot(op, call):
    def share(task, begin, end, *pointers):
        starts = [task.address(pointer, begin, FLOAT64) for pointer in pointers]
        calls.call_inner_loop(task, HYPOT, starts, [end - begin], [task.constant(8)] * 3)

    pointers = [array.pointer for array in (*call.operands, *call.results)]
    calls.parallel(
        call.function, call.context, "hypots", call.results[0].shape[0], share, *pointers
    )


@dataclass(frozen=True)
class Bump(Routine):
    """Adds to the first element in place, and gives what it was."""

    updates = (0,)

    def infer(self, counts, amount):
        return [counts, amount]

    def evaluate(self, counts, amount):
        return [np.r_[counts[0] + amount, counts[1:]], counts[0]]


@calls.emits(Bump)
def emit_bump(op, call):
    def bump(function, pointer, amount):
        old = function.load(pointer, FLOAT64)
        function.store(pointer, old + amount)
        return old

    given = call.operands[0].pointer, call.scalar(1)
    old = calls.outlined(call.function, "bump", bump, *given, returns=FLOAT64)
    call.function.store(call.results[1].pointer, old)


hypot = np.hypot


def bump(counts, amount):
    return np.add.at(counts, 0, amount)


@pytest.fixture(autouse=True)
def as_routines(monkeypatch):
    def add_at(ufunc, counts, _, amount):
        counts[...] = routine(Bump(), counts, amount)[0]

    monkeypatch.setitem(registry._CORE, "numpy.hypot", lambda a, b: routine(Hypot(), a, b)[0])
    monkeypatch.setitem(registry._CORE, "numpy.ufunc.at", add_at)


def names(function, *arguments):
    fast, copies = tenfuse.jit(function, strict=True), [x.copy() for x in arguments]
    np.testing.assert_equal((fast(*copies), *copies), (function(*arguments), *arguments))
    return [kernel.name for kernel in fast.engine(*arguments).kernels]


def test_operands_are_packed_and_equal_calls_merge_and_unused_ones_go():
    def program(x):
        hypot(x, x)
        return hypot(x[::2], x[1::2] + 1) * hypot(x[::2], x[1::2] + 1)

    assert names(program, np.arange(1000.0)).count("hypot") == 1


def test_threads_share_a_loop_that_holds_a_routine():
    def program(x, out):
        for i in range(len(x)):
            out[i] = hypot(x[i], x[i] + 1)

    x = np.arange(200_000.0).reshape(200, -1)
    assert len(names(program, x, np.zeros_like(x))) == 1


def test_an_update_spares_the_old_elements_that_are_still_needed():
    def program(counts):
        doubled, total = counts * 2, 0.0
        for i in range(50):
            total += counts[0]
            bump(counts, counts[1] + i)
        return doubled, total

    assert "bump" in names(program, np.arange(5.0))


def test_a_run_that_fails_undoes_an_update():
    def program(counts, at):
        bump(counts, counts[1])
        return counts[at[0]]

    counts, at = np.arange(5000.0), np.array([5000])
    engine = compile_graph(tenfuse.capture(program, counts, at - 1), atomic=True)
    with pytest.raises(IndexError):
        engine(counts, at)
    np.testing.assert_equal(counts, np.arange(5000.0))


def test_other_devices_call_the_host():
    x = np.arange(4.0)
    graph = optimise(call_routines_on_host(tenfuse.capture(lambda x: hypot(x, x), x)))
    engine = compile_graph(graph)
    assert [call.label for call in engine.program.host_calls] == ["hypot"]
    np.testing.assert_equal(engine(x), np.hypot(x, x))


def test_externs_come_only_from_installed_libraries():
    assert externs.exists("capsule:scipy.linalg.cython_lapack:dgesv")
    assert externs.exists("ufunc:numpy.linalg._umath_linalg:inv:d->d")
    assert externs.exists("export:numpy.random._generator:random_standard_normal")
    assert not externs.exists("ufunc:numpy:hypot:ll->l")
    with pytest.raises(EngineError, match=r"may not call os\.getpid"):
        externs.address_of("export:os:getpid")

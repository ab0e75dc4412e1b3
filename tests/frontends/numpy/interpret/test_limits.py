"""Large programs compile without recursing, and those past a stated limit are refused at once."""

import itertools
import linecache

import numpy as np
import pytest
from support.eager import agrees, count, falls_back, normal

import tenfuse
from tenfuse.frontends.numpy.interpret import interpreter
from tenfuse.frontends.numpy.jit import capture

X = normal(3)


@pytest.fixture
def define(monkeypatch, request):
    """Gives the function `f` of a module with these lines."""

    def function(*lines):
        text, file, namespace = "\n".join(lines) + "\n", f"<{request.node.name}>", {"np": np}
        monkeypatch.setitem(linecache.cache, file, (len(text), None, text.splitlines(True), file))
        exec(compile(text, file, "exec"), namespace)
        return namespace["f"]

    return function


@pytest.fixture
def attempts(monkeypatch):
    """Gains an item for each capture."""
    made, run = [], capture._run
    monkeypatch.setattr(capture, "_run", lambda *given: made.append(None) or run(*given))
    return made


def test_a_deep_chain_of_helpers(define):
    helpers = (f"def h{n + 1}(x): return h{n}(x) + 1" for n in range(400))
    agrees(define("def h0(x): return x", *helpers, "def f(x): return h400(x)"), (X,))


def test_a_long_sum_on_one_line(define):
    agrees(define("def f(x): return " + " + ".join(f"x * {n}" for n in range(600))), (X,))


def test_a_long_chain_of_statements_and_its_gradient(define):
    f = define("def f(x):", *["    x = x * 0.999 + 0.001"] * 600, "    return x.sum()")
    np.testing.assert_allclose(tenfuse.grad(f)(X), np.full(3, 0.999**600))


def test_nesting_up_to_the_limit_and_past_it(attempts, define):
    def nested(depth):
        tests = [f"{' ' * n}if x[0] + step < {n + 9}:" for n in range(1, depth + 1)]
        return define("def f(x, step):", *tests, " " * depth + " x = x + 1", " return x")

    agrees(nested(60), (X, 0.5), (X + 99, 0.5))
    attempts.clear()
    with pytest.raises(tenfuse.UnsupportedError, match="nested more than 64 deep"):
        tenfuse.jit(nested(70), strict=True)(X, 0.5)
    assert len(attempts) == 1


def doubling(x, depth):
    return doubling(x, depth - 1) + doubling(x, depth - 1) if depth else x


def test_too_many_operators_are_refused_in_one_attempt(attempts, monkeypatch):
    monkeypatch.setattr(interpreter, "_MOST_STEPS", 2000)
    with pytest.raises(tenfuse.UnsupportedError, match=r"limits\.py:.*more than 2,000 operators"):
        tenfuse.jit(lambda x, step: doubling(x + step, 40), strict=True)(X, 0.5)
    assert len(attempts) == 1


@pytest.fixture
def steps(monkeypatch):
    """Gains an item for each operator and call of any capture."""
    made, step = [], interpreter.Interpreter.count_step
    monkeypatch.setattr(
        interpreter.Interpreter, "count_step", lambda self: made.append(None) or step(self)
    )
    return made


def after_unrolling(x, rate):
    history = []
    for n in range(1000):
        x = np.cos(x * rate) + int(str(n)[-1])
        history.append(x)
    return x.sum().hex(), history


def deep_inside(x, rate):
    for a in range(9):
        for b in range(9):
            for c in range(9):
                for d in range(9):
                    for e in range(9):
                        for f in range(9):
                            x = np.cos(x * rate + a * b * c * d * e * f)
                            x = x + len(str(x[0]).split())
    return x


def too_long(x, rate):
    for name in [*"abc"] * 4000:
        x = np.cos(x * rate) + ord(name)
    return x


def too_many_pairs(x, rate):
    return sum(x * rate + len(str(i + j)) for i, j in itertools.combinations(range(300), 2))


@pytest.mark.parametrize("function", [after_unrolling, deep_inside, too_long, too_many_pairs])
def test_a_refusal_takes_little_work(function, steps):
    with pytest.raises(tenfuse.UnsupportedError):
        tenfuse.jit(function, strict=True)(X, 0.5)
    assert len(steps) < 5000


def test_a_rehearsed_loop_makes_all_its_trips():
    def digits(x):
        for n in range(300):
            x = x * 0.99 + int(str(n)[-1])
        return x

    agrees(digits, (X,))


def test_endless_unrolling_is_refused(monkeypatch):
    def endless(x):
        for n in itertools.cycle([1, 2]):
            x = x + n

    monkeypatch.setattr(interpreter, "MOST_TRIPS", 500)
    with pytest.raises(tenfuse.UnsupportedError, match="must unroll is too long"):
        tenfuse.jit(endless, strict=True)(X)


def test_a_long_loop_that_python_must_index_is_not_unrolled():
    def weighted(x, trips):
        for n in range(trips):
            x = x + x.reshape((1,) * (n % 2) + (3,)).ndim
        return x

    assert count("add", weighted, X, 100) == 100
    falls_back(weighted, X, 5000, match="known only at run time")


def test_endless_recursion_raises_as_it_does_eagerly():
    def forever(x):
        return forever(x + 1)

    with pytest.raises(RecursionError):
        tenfuse.jit(forever)(X)


def test_peeling_a_deep_nest_does_not_count_as_wasted_effort():
    def total(x):
        result = 0.5
        for a in range(6):
            for b in range(6):
                for c in range(6):
                    for d in range(6):
                        term = x[0]
                        for power in (1, 2, 3, 4, 5, 6) * 4:
                            term = np.cos(term / power + a) * b / 9 + c - d
                        result += term
        return result

    agrees(total, (X,))

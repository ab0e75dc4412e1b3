"""Arguments, results, guards and fallback."""

import collections
import dataclasses
import functools
import importlib.util
import pickle
import threading
import traceback
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.eager import agrees, assert_same, falls_back, normal

import tenfuse

X = normal(6)
Point = collections.namedtuple("Point", "x y")
GAIN = 2.0
settings = types.ModuleType("settings")


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    time: float = 0.0
    extras: list = dataclasses.field(default_factory=list)

    @property
    def energy(self):
        return (self.position**2).sum()

    def __add__(self, other):
        return State(self.position + other * GAIN, self.time + 1)


def test_results_have_eager_types_and_identity():
    def results(x, t, n, s):
        zero_d = np.zeros(())
        y = x + 1
        return x, x.sum(), zero_d, t * 2, n + 1, s * 2, x[0] > 0, None, "text", y, y, y.T, x[::-2]

    agrees(results, (X, 0.5, 3, np.float32(2)))


def test_views_of_results_and_arguments():
    def views(a, z):
        local = a * 2
        wide = np.broadcast_to(a[0], (3, 4))
        return a.T[1:], local, local.reshape(-1)[::5], z.imag, wide, (a + 1)[0], a[2, 1, ...]

    agrees(views, (normal(3, 4), X + 2j), lambda: (normal(6, 4)[::-2], X + 2j))


def test_containers_in_and_out():
    def step(state, point, table, items):
        moved = dataclasses.replace(state + point.x, time=table["dt"])
        return moved, point._replace(y=state.energy), {"sum": sum(items), "in": table}, items

    agrees(step, (State(X), Point(X, 2.0), {"dt": 0.1}, [X, X * 2]))


def test_keywords_defaults_and_decorator_forms():
    @tenfuse.jit(strict=True)
    def inner(x, scale=2.0, *rest, shift=1, **others):
        return x * scale + shift + len(rest) + sum(others.values())

    @tenfuse.jit
    def outer(x):
        return inner(x, shift=3) + functools.partial(inner, x)(0.5)

    for args, keywords in [((), {}), ((3.0, 0), {"shift": 2}), ((), {"scale": 4.0, "z": X})]:
        assert_same(inner(X, *args, **keywords), inner.__wrapped__(X, *args, **keywords))
    assert_same(outer(X), X * 2 + 3 + (X * 0.5 + 1))
    assert len(outer.engine(X).kernels) == 1
    with pytest.raises(TypeError, match="missing 1 required"):
        inner()


class Base:
    damping = 0.5

    def force(self, u):
        return -self.damping * u


class Model(Base):
    def __init__(self):
        self.u, self.t, self.steps, self.history, self.__hidden = X.copy(), 0.0, 0, [], 3

    def force(self, u):
        return super().force(u) + self.__hidden

    def step(self, dt):
        for _ in range(5):
            self.u = self.u + dt * self.force(self.u)
            self.t += dt
        self.steps += 1
        self.history.append(self.u.sum())
        return self

    fast_step = tenfuse.jit(step, strict=True)


def test_methods_change_their_object_once_per_call():
    ours, theirs, engines = Model(), Model(), set()
    for dt in (0.1, 0.2, 0.3, 0.4, 0.5):
        engines.add(ours.fast_step.engine(dt))
        assert ours.fast_step(dt) is ours
        assert_same(vars(ours), vars(theirs.step(dt)))
    assert len(engines) == 2  # The second has `steps` as a run-time value.


def test_class_attributes_and_overriding_are_noticed(monkeypatch):
    model = Model()
    compiled = tenfuse.jit(model.force, strict=True)
    assert_same(compiled(X), model.force(X))
    monkeypatch.setattr(Base, "damping", 7.0)
    assert_same(compiled(X), model.force(X))
    model.damping = X
    assert_same(compiled(X), model.force(X))


def test_floats_never_recompile_and_ints_once():
    def power(x, factor, n):
        for _ in range(n):
            x = x * factor
        return x[: n + 1]

    calls = [(X, 0.5 + n, n) for n in (7, 8, 1, 3, 100)]
    compiled = agrees(power, *calls)
    assert len({compiled.engine(*call) for call in calls}) == 1


def test_numbers_that_python_needs_stay_fixed():
    def grid(n, offset, length):
        return np.arange(n) + offset, np.zeros(int(length / 0.5))

    compiled = agrees(grid, (3, 1, 2.0), (4, 2, 2.0), (4, 3, 3.0), (4, 2**40, 3.0))
    assert compiled.engine(4, 50, 3.0) is compiled.engine(4, 60, 3.0)


def test_endless_recompiling_ends_in_a_warning(monkeypatch):
    monkeypatch.setattr("tenfuse.frontends.numpy.jit.dispatch.Compiled._recompile_limit", 2)
    compiled = tenfuse.jit(lambda x, name: x * len(name))
    with pytest.warns(tenfuse.FallbackWarning, match="keeps being recompiled") as caught:
        for n in range(6):
            assert_same(compiled(X, "a" * n), X * n)
    assert len(caught) == 1


def helper(x):
    return x + 1


def test_globals_modules_and_helpers_are_noticed(monkeypatch):
    def uses(x):
        return helper(x) * GAIN + settings.offset

    compiled = tenfuse.jit(uses, strict=True)
    for name, value in [("GAIN", 3.0), ("helper", np.sin), ("GAIN", X), ("helper", lambda x: -x)]:
        settings.offset = len(name)
        assert_same(compiled(X), uses(X))
        monkeypatch.setitem(globals(), name, value)
        assert_same(compiled(X), uses(X))


def test_fresh_closures_share_one_engine():
    compiled = tenfuse.jit(lambda f, x: f(x), strict=True)
    scalers = list(map(lambda k: lambda x: x * k, (2.0, 3.0)))
    assert_same([compiled(f, X) for f in scalers], [X * 2, X * 3])
    assert compiled.engine(scalers[0], X) is compiled.engine(scalers[1], X)


def test_effects_happen_once_per_call(capsys, monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    total, log = 0.0, {"last": None}

    def noisy(x):
        global CALLS
        nonlocal total
        CALLS += 1
        total += x.sum()
        log["last"] = x[0]
        print("start", end=" ")
        for i in range(6):
            if x[i] > 0.5:
                print(f"{i}: {x[i]:.2f}", "%d" % i, x[:2].round(1))  # noqa: UP031

    compiled = tenfuse.jit(noisy, strict=True)
    for _ in range(3):
        compiled(X)
    assert (CALLS, log["last"], total) == (3, X[0], pytest.approx(3 * X.sum()))
    printed = capsys.readouterr().out
    noisy(X)
    assert printed == capsys.readouterr().out * 3


def test_a_log_that_grows_by_data():
    def relax(x, history):
        for step in range(5000):
            x *= 0.999
            if step % 1000 == 0 and x[0] > 0.01:
                history.append((step, x.sum()))

    agrees(relax, (X, []), (X + 1, [(0, 0.0)]))


def test_an_effect_before_a_fallback_happens_once():
    log = []

    def partly(x):
        log.append(1)
        x += 1
        return id(x) * 0

    x = X.copy()
    with pytest.warns(tenfuse.FallbackWarning):
        tenfuse.jit(partly)(x)
    assert_same((log, x), ([1], X + 1))


def test_one_list_under_two_names():
    def move(source, target):
        target[0] = source[0] + 1
        return source[0]

    agrees(move, ([X], [X * 2]), lambda: ([X.copy()],) * 2, ([X], [X * 2]))


def test_the_warning_names_the_line_and_the_cause():
    def opaque(x):
        y = x + 1
        return y * len(threading.current_thread().name)

    warning = falls_back(opaque, X, match="threading.current_thread")
    assert (warning.filename, warning.lineno) == (__file__, opaque.__code__.co_firstlineno + 2)
    assert f"{__file__}:{warning.lineno}" in str(warning.message)


def unaligned():
    return np.frombuffer(bytearray(49), np.float64, 6, 1)


@pytest.mark.parametrize(
    "odd",
    [
        np.ma.masked_less(X, 0),
        X.astype(">f8"),
        X.astype(object),
        X.astype(np.longdouble),
        unaligned(),
    ],
)
def test_odd_arrays_give_eager_results(odd):
    compiled = agrees(lambda x: (x * 2).sum(), (X,))
    lenient = tenfuse.jit(compiled.__wrapped__)
    lenient(X)
    with pytest.warns(tenfuse.FallbackWarning):
        assert lenient(odd) == (odd * 2).sum()


def load(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_source_that_is_missing_or_edited_is_not_trusted(tmp_path):
    falls_back(eval("lambda x: x + 1"), X, match="source .* not available")
    module = load(tmp_path / "edited.py", "def f(x):\n    return x + 1\n")
    (tmp_path / "edited.py").write_text("def f(x):\n    return x + 2\n")
    falls_back(module.f, X, match="has changed")


def test_two_lambdas_on_one_line():
    for function in (lambda x: x + 1, lambda x: (lambda y: y * 2)(x) - 1):
        agrees(function, (X,))


@pytest.mark.parametrize("strict", [False, True])
def test_bad_input_raises_what_numpy_raises(strict):
    def combine(a, b, index):
        a += b
        return a[index]

    compiled, frozen = tenfuse.jit(combine, strict=strict), np.broadcast_to(X, 6)
    for error, line, args in [
        (ValueError, 1, (X.copy(), X[:4], 0)),
        (ValueError, 1, (frozen, X, 0)),
        (IndexError, 2, (X.copy(), X, 6)),
        (IndexError, 2, (X.copy(), X, np.array([0, 6]))),
    ]:
        with warnings.catch_warnings(action="error"), pytest.raises(error) as caught:
            compiled(*args)
        lines = [(step.filename, step.lineno) for step in traceback.extract_tb(caught.tb)]
        assert (__file__, combine.__code__.co_firstlineno + line) in lines


def test_errstate_inside_and_around():
    @np.errstate(divide="ignore")
    def inverse(x):
        return 1 / x

    def quiet(x):
        with np.errstate(divide="ignore"):
            y = 1 / x
        return y + inverse(x)

    loud, zeros = tenfuse.jit(lambda x: 1 / x, strict=True), np.zeros(3)
    assert np.isinf(loud(zeros)).all()
    with np.errstate(divide="raise"):
        agrees(quiet, (zeros,))
        with pytest.raises(FloatingPointError):
            loud(zeros)


def test_everyday_python():
    def everyday(x, mode):
        import math
        from math import pi

        def pieces():
            for k in range(3):
                yield x[k:] * k

        first, *others = (piece[:2] for piece in pieces())
        table = {f"k{n}": piece for n, piece in enumerate(others) if n < 2}
        size: int = int(np.prod(x.shape)) + math.ceil(pi)
        if isinstance(x, np.ndarray) and (rank := x.ndim) == 1 and mode in ("a", "b"):
            first = first + rank
        try:
            scale = table["absent"]
        except KeyError:
            scale = np.hanning(size)[1:3]
        rows, _ = np.mgrid[:2, :2]
        rows.shape = 4
        return first * scale, sorted(table, key=lambda key: -int(key[1])), rows, np.sqrt(2.0)

    agrees(everyday, (X, "a"), (X, "c"))


def test_threads_compile_once():
    compiled = tenfuse.jit(lambda x: x * 3 + 1, strict=True)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(compiled, [X] * 8)), [X * 3 + 1 for _ in range(8)])
    assert len(compiled._variants) == 1


def test_debug_says_why_it_recompiled(monkeypatch, capsys):
    compiled = agrees(lambda grid: grid + 1, (X,))
    monkeypatch.setenv("TENFUSE_DEBUG", "1")
    compiled(X[:3])
    assert "assumed that the shape of grid is (6,)" in capsys.readouterr().err


def test_a_compiled_function_pickles():
    assert_same(pickle.loads(pickle.dumps(tenfuse.jit(np.tanh, strict=True)))(X), np.tanh(X))


def entry_of(source):
    namespace = {}
    exec(source, namespace)
    return [value for value in namespace.values() if isinstance(value, types.FunctionType)][-1]


def test_source_takes_the_same_arguments():
    def mixed(pair, scale, n):
        total = pair[0]
        for _ in range(n):
            total = total * scale + pair[1] * X
        return {"total": total, "n": n}

    source = tenfuse.jit(mixed).source([X, -X], 0.5, 9)
    assert_same(entry_of(source)([X * 2, X], 0.7, 9), mixed([X * 2, X], 0.7, 9))
    with pytest.raises(ValueError, match="n = 9"):
        entry_of(source)([X, X], 0.7, 8)


def test_arrays_inside_arguments_are_parameters():
    graph = tenfuse.capture(lambda state, y: np.add(y, y, out=state.position), State(X), X)
    assert [parameter.name for parameter in graph.parameters] == ["y", "state.position"]
    assert len(graph.writes) == 1


def test_capture_takes_fakes_and_prints():
    graph = tenfuse.capture(helper, tenfuse.fake((6,), np.float64))
    assert "f64[6] = add" in str(graph)
    assert_same(entry_of(graph.source())(X), X + 1)

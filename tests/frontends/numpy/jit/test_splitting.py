"""A function with statements that cannot be compiled acts as it does eagerly, and stays fast."""

import contextlib
import copy
import itertools
import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.optimize
from support.eager import assert_same, normal
from tqdm import tqdm

import tenfuse
from tenfuse.frontends.numpy.jit.splitting.frames import Frame
from tenfuse.frontends.numpy.jit.splitting.regions import Region

X = normal(8)
LOG = []
# With no source, these cannot be compiled.
note = eval("lambda *values: LOG.append(copy.deepcopy(values))", {"LOG": LOG, "copy": copy})
same = eval("lambda value: value")
call = eval("lambda function, *args: function(*args)")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def observed(function, *args):
    LOG.clear()
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except Exception as error:
        result = type(error)
    return result, args, list(LOG)


def split(function, *args):
    """Checks two calls against eager's. Returns the compiled function, and its one warning."""
    compiled = tenfuse.jit(function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_same(observed(compiled, *args), observed(function, *args))
    (warning,) = caught
    assert warning.category is tenfuse.FallbackWarning
    return compiled, str(warning.message)


@pytest.fixture
def entries(monkeypatch):
    """The regions that have been entered, each as often as it has been."""
    entered, run = [], Region.run

    def counted(region, *args):
        exit_ = run(region, *args)
        entered.extend([region] * (not region.declined))
        return exit_

    monkeypatch.setattr(Region, "run", counted)
    return entered


@program
def rare_statement(x):
    t = 0
    for n in range(30):
        x += np.cos(x)
        t += 0.5
        if n % 7 == 3:
            note(n, t, x)
            x[0] = same(n)
        x *= 0.9
    return t, n


@program
def changes_types(x):
    for n in range(9):
        x = x * 2
        if n % 4 == 1:
            x = same(x[1:].astype(np.float32))
    return x


@program
def jumps(x):
    for n in range(40):
        x = np.sin(x) + n
        if n % 3 == 0:
            note(n)
            if n == 6:
                continue
        if n == 10:
            continue
        if x[0] > 20:
            break
        x[1] = n
    else:
        note("ran out")
    while n < 30:
        n += 1
        if n % 4 == 0 and same(n) > 99:
            return None
    else:
        x = x + n
    while same(n) < 40:
        n += 2
        if n > 35:
            return x * n


@program
def nested_exits(x):
    for i in range(5):
        for j in range(i, 8, 2):
            k = 0
            while k < 3:
                k += 1
                x[j] += i * k
                if (i + j + k) % 9 == 0:
                    note(i, j, k, x)
            x[j] *= 0.5
        else:
            x += 1
    return i, j, k


def report(n, x, scale):
    x *= scale
    if n % 8 == 0:
        print(end="")
        note(n, x)
        return 2.0
    return 1.0


@program
def helper_with_a_rare_path(x):
    total = 0.0
    for n in range(20):
        x = np.cos(x)
        total += report(n, x, 1.5)
    return x, total


@program
def handler_reads_variables(x):
    done = 0
    try:
        for n in range(20):
            if n == 2:
                note(n)
            y = x * n
            done += y[n]
    except IndexError:
        note(n, y, done)
    finally:
        note(done)
    with contextlib.suppress(IndexError), threading.Lock():
        for n in range(20):
            x = x + x[n]
    return x, n


@program
def raises(x):
    for n in range(20):
        x[n] = n
        if n == 3:
            note(x)


@program
def closures(x):
    count = 0

    def bump():
        nonlocal count, x
        count += 1
        x = x + count

    for n in range(12):
        x = np.tanh(x) * count
        if n % 5 == 0:
            call(bump)
        count += 1
    return x, count


@program
def keeps_references(x):
    kept = same([])
    for n in range(6):
        row = x[n : n + 2]
        x += 1
        same(kept).append(row)
        kept[0][0] = n
    return kept, row is kept[-1]


@program
def bound_on_some_paths(x):
    for n in range(6):
        if x[n] > 99:
            never = x * 2
        if n == 4:
            late = x + n
        if n == 2:
            note(n)
    note(late)
    del late
    return never


@program
def sequences(x):
    total = 0.0
    for n, (a, b) in enumerate(zip(x, range(20, 0, -3)), 5):
        total += a * b * n
        if n == 7:
            note(total)
            x[4] = 100.0
    for item in same(iter([1.0, 2.0])):
        total += (x * item).sum()
    return total


@program
def reflects(x):
    y = x * 2
    y = np.exp(y) + y
    note(sorted(locals()))
    return eval("y + 1")


@program
def text_from_data(x):
    for n in range(10):
        x = np.cos(x)
        name = f"step{n:03d}"
        if n % 4 == 0:
            note(json.dumps({name: n}))
    return name.upper()


@program
def classes_see_variables(x):
    scale = 0

    class Viewer:
        def show(self):
            note(scale)

    for n in range(6):
        x, scale = np.cos(x), x[0]
        if n % 2:
            call(Viewer().show)
    return x


@program
def matches_and_delegates(x):
    def echo():
        note((yield))

    def relay():
        yield from echo()
        yield

    for n in range(6):
        last = x = np.cos(x)
        match same([n]):
            case [3]:
                break
        last = None
    sink = relay()
    next(sink), sink.send(n)
    return last


class Base:
    def advance(self):
        self.u = np.cos(self.u)


class Model(Base):
    def __init__(self, u):
        self.u, self.__steps = u, 0
        note("made")

    def advance(self):
        for _ in range(10):
            super().advance()
            self.__steps += 1
            if self.__steps % 4 == 0:
                note(self.__steps, self.u)


@program
def methods(x):
    model = Model(x)
    model.advance()
    return vars(model)


def frames(x):
    for n in range(9):
        x = np.cos(x)
        if n % 3 == 0:
            yield same(x)


@program
def generator(x):
    return [y.sum() for y in frames(x)]


@program
def recursive(x, depth=3):
    note(depth)
    y = np.sin(x) * 2
    return y if depth == 0 else recursive(y, depth - 1) + 1


@program
def outgrows_64_bits(x):
    note(x)
    product = 1
    for value in x:
        print(end="")
        product *= int(abs(value) * 1e6) + 2
    return product


@pytest.mark.parametrize("ignores_costs", [False, True])
@pytest.mark.parametrize("function", PROGRAMS)
def test_it_acts_as_eager_does(function, ignores_costs, monkeypatch, entries):
    monkeypatch.setattr(Region, "ignores_costs", ignores_costs)
    split(function, X)
    assert entries or not ignores_costs


def smooth(u):
    return 0.5 * u + 0.25 * (np.roll(u, 1) + np.roll(u, -1))


def dump(n, u):
    if n % 100 == 0:
        note(n, u)


def dumps_in_place(u):
    for n in range(1000):
        u = smooth(u)
        if n % 100 == 0:
            note(n, u)
    return u


def dumps_in_a_helper(u):
    for n in range(1000):
        u = smooth(u)
        dump(n, u)
    return u


def dumps_in_an_inner_loop(u):
    n = 0
    while n < 1000:
        for _ in range(5):
            u = smooth(u)
            if n % 500 == 0:
                note(n, u)
            n += 1
    return u


@pytest.mark.parametrize("function", [dumps_in_place, dumps_in_a_helper, dumps_in_an_inner_loop])
def test_a_loop_stays_compiled_between_the_trips_that_need_python(function, entries):
    split(function, normal(500))
    assert 2 <= len(entries) / 2 <= 11
    assert all(len(region._variants) == 1 for region in entries)


def test_python_that_is_needed_too_often_keeps_its_loop(entries):
    def chatty(x):
        total = 0.0
        for n in range(1000):
            total += x[n % 8]
            if n % 2:
                same(total)
        return total

    split(chatty, X)
    assert 0 < len(entries) < 50


def test_a_progress_bar_moves_while_its_loop_is_compiled(entries):
    bars = []

    def run(u):
        same(bars).append(same(tqdm)(range(3000), disable=False, file=same(SINK)))
        for n in same(bars[-1]):
            u = smooth(u)
            if n == 1500:
                note(n, u)
        return u

    split(run, normal(500))
    assert [bar.n for bar in bars] == [3000] * 4
    assert 2 < len(entries) < 200


SINK = SimpleNamespace(write=len, flush=int)


def test_helpers_and_callbacks_of_python_statements_are_compiled():
    def energy(x):
        total = 0.0
        for n in range(2000):
            total += (x[0] - n / 2000) ** 2
        return total

    def fit(x):
        return same(scipy.optimize.fmin)(energy, x, disp=False).round(2)

    report = tenfuse.jit(fit).explain(X[:1])
    assert (__file__, energy.__code__.co_firstlineno + 3) in report.compiled_lines


@pytest.mark.parametrize("is_counted", [False, True])
def test_a_handler_of_ctrl_c_sees_the_progress_made(is_counted, monkeypatch):
    def run(u, stop):
        steps = same(0)
        try:
            if is_counted:
                for _ in range(stop):
                    u, steps = smooth(u), steps + 1
            else:
                while steps < stop:
                    u, steps = smooth(u), steps + 1
        except KeyboardInterrupt:
            note(steps)
        return u, steps

    compiled, run_region = split(run, normal(500), 3000)[0], Region.run

    def interrupted(region, *args):
        if region.extract.is_loop and next(shares) == 4:
            raise KeyboardInterrupt
        return run_region(region, *args)

    shares = itertools.count()
    monkeypatch.setattr(Region, "run", interrupted)
    with pytest.warns(tenfuse.FallbackWarning):  # It names the handler's line, which is new.
        _, steps = compiled(normal(500), 3000)
    assert 0 < steps < 3000 and LOG[-1] == (steps,)


def test_one_warning_names_every_line():
    def twice(x):
        note(x)
        x = np.cos(x)
        return same(x)

    line = twice.__code__.co_firstlineno
    message = split(twice, X)[1]
    assert [f"{__file__}:{line + n}:" in message for n in (1, 2, 3)] == [True, False, True]
    with pytest.raises(tenfuse.UnsupportedError, match="Without strict=True"):
        tenfuse.jit(twice, strict=True)(X)


def test_a_value_that_keeps_changing_costs_few_compiles(entries):
    def run(u):
        for n in range(40):
            name = same("x" * n)
            u = smooth(smooth(u))
            u = u + len(name)
        return u

    split(run, normal(500))
    assert sum(len(region._variants) for region in set(entries)) < 12
    assert len(entries) >= 80


def test_bad_input_does_not_split_later_calls():
    compiled = tenfuse.jit(lambda a, b: a + b)
    with warnings.catch_warnings(action="error"):
        with pytest.raises(ValueError, match="broadcast"):
            compiled(X, X[:7])
        assert_same(compiled(X, X + 1), 2 * X + 1)


def test_small_arguments_do_not_keep_large_ones_in_python(entries):
    def scaled(x):
        y = x * 2 + 1
        return same(y)

    compiled = tenfuse.jit(scaled)
    with pytest.warns(tenfuse.FallbackWarning):
        for _ in range(40):
            compiled(X)
    assert not entries
    compiled(normal(100_000))
    assert len(entries) == 1


def test_a_helper_with_nothing_to_compile_is_soon_called_as_it_is(monkeypatch):
    def count(n):
        return same(1) if n < 2 else count(n - 1) + count(n - 2)

    drivers, start = [], Frame.__init__
    monkeypatch.setattr(Frame, "__init__", lambda *args: drivers.append(start(*args)))
    split(count, 20)
    assert len(drivers) <= 1000


def test_threads_share_one_function():
    compiled, u = tenfuse.jit(dumps_in_a_helper), normal(500)
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, [u + n for n in range(8)]))
    assert_same(results, [dumps_in_a_helper(u + n) for n in range(8)])


def test_a_region_runs_in_python_once_the_allowance_for_recompiling_is_spent(entries):
    def run(u):
        for n in range(6):
            part = same(u[n:])
            same(smooth(smooth(part)))
            u = u + smooth(smooth(part)).sum() / 1e4
        return u

    compiled = tenfuse.jit(run)
    compiled._programs._settings.allowance.seconds = -1e9
    with pytest.warns(tenfuse.FallbackWarning):
        assert_same(compiled(normal(500)), run(normal(500)))
    assert max(len(region._variants) for region in entries) == 2


def test_the_arithmetic_in_a_refused_call_is_compiled(entries):
    def show(u):
        note("power", np.log(np.abs(u) ** 2 + 1), np.ma.array(u).sum() + 1)

    split(show, normal(50_000))
    assert len(entries) == 2

"""Statements that run in Python under a derivative."""

import collections
import ctypes
import inspect
import io
import json
import logging
import queue
import shutil
import statistics
import subprocess
import warnings
from fractions import Fraction
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.io

import tenfuse
from tenfuse import FallbackWarning, UnsupportedError

X = np.array([1.0, 2.0, 3.0])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def warned(derivative, *args):
    """The result of a first call, and its one warning."""
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        result = derivative(*args)
    assert [each.category for each in found] == [FallbackWarning]
    return result, str(found[0].message)


def assert_refused(function, text, *args):
    with pytest.raises(UnsupportedError, match=rf"^\S+:{line_of(function, text)}: "):
        tenfuse.grad(function)(*args or (X,))


class Config:
    def __init__(self, **settings):
        self.settings = settings

    def __getattribute__(self, name):
        settings = object.__getattribute__(self, "settings") if name != "settings" else {}
        return settings[name] if name in settings else object.__getattribute__(self, name)


def test_effects_are_made_once_and_in_order(tmp_path, capsys):
    path, seen = tmp_path / "log", queue.SimpleQueue()

    def loss(x):
        total = 0.0
        print("start")
        for i in range(6):
            total += statistics.median([1, i, 9]) * np.sum(x**2)
            with open(path, "a") as log:
                log.write(json.dumps({"step": i, "loss": float(total)}) + "\n")
            if i % 3 == 0:
                seen.put(x * i)
            print(f"{total:.1f}".center(7, "*"))
        return total

    loss(X)
    expected = path.read_text(), capsys.readouterr().out
    gradient = tenfuse.grad(loss)
    for call in (lambda: warned(gradient, X)[0], lambda: gradient(X)):
        path.unlink()
        np.testing.assert_allclose(call(), 32 * X)
        assert (path.read_text(), capsys.readouterr().out) == expected
    np.testing.assert_equal([seen.get() for _ in range(seen.qsize())], [0 * X, 3 * X] * 3)


def test_a_frame_and_a_configuration_are_read_on_each_call():
    frame, config = pd.DataFrame({"y": 2 * X}), Config(rate=0.5, kind="square")

    def loss(x):
        errors = frame["y"].to_numpy() - x
        return config.rate * np.sum(errors**2 if config.kind == "square" else errors)

    gradient = tenfuse.grad(loss)
    found, message = warned(gradient, X)
    np.testing.assert_equal(found, -X)
    assert all(f":{line_of(loss, text)}: " in message for text in ("frame[", "config."))
    frame["y"], config.settings["rate"] = 3 * X, 2.0
    np.testing.assert_equal(gradient(X), -8 * X)
    config.settings["kind"] = "plain"
    np.testing.assert_equal(gradient(X), [-2.0] * 3)
    with pytest.raises(UnsupportedError, match="Without strict=True"):
        tenfuse.grad(loss, strict=True)(X)
    modes = {x.where.line: x.mode.value for x in gradient.explain(X).lines if x.why}
    assert modes[line_of(loss, "frame[")] == "Python"


def test_a_result_may_change_its_length_and_its_dtype():
    gradient = tenfuse.grad(lambda x, column: x * np.sum(column.to_numpy()))
    warned(gradient, 1.0, pd.Series([0.5]))
    for column in [*(np.ones(n) for n in range(2, 7)), np.arange(3)]:
        assert gradient(1.0, pd.Series(column)) == column.sum()


def test_a_loop_over_an_object_of_pythons():
    frame = pd.DataFrame({"t": np.arange(20.0), "k": np.arange(20) % 3})

    def loss(x):
        total = 0.0
        for row in frame.itertuples():
            total += row.t * x[row.k] ** 2
        return total

    expected = 2 * X * np.bincount(frame.k, frame.t)
    np.testing.assert_allclose(warned(tenfuse.grad(loss), X)[0], expected)


def test_loops_and_branches_carry_objects_of_pythons():
    def loss(x):
        previous, current = Fraction(0), Fraction(1)
        while x[0] < 20:
            previous, current = current, previous + current
            if x[0] < 4:
                early = previous
            x = x * 2
        return float(current) * x[1] + float(early) * x[2]

    def tainted(x):
        total = Fraction(0)
        while x[0] < 20:
            x, total = x * float(total + 2), Fraction(x[1])
        return x[0]

    np.testing.assert_equal(warned(tenfuse.grad(loss), X)[0], [0, 8 * 32, 32])
    assert_refused(tainted, "Fraction(x")


def test_every_transformation_makes_each_effect_once():
    seen = queue.SimpleQueue()

    def loss(x):
        seen.put(x[0])
        return np.sum(x**3) * float(Fraction(1, 2))

    for transformed, argument, expected in [
        (tenfuse.jacobian(loss), X, 1.5 * X**2),
        (tenfuse.hessian(loss), X, np.diag(3 * X)),
        (lambda x: tenfuse.jvp(loss, (x,), (x,))[1], X, 54.0),
        (lambda x: tenfuse.vjp(loss, x)[1](2.0)[0], X, 3 * X**2),
        (tenfuse.vmap(tenfuse.grad(loss)), np.outer(X, X), 1.5 * np.outer(X, X) ** 2),
    ]:
        np.testing.assert_allclose(warned(transformed, argument)[0], expected)
        assert [seen.get() for _ in range(seen.qsize())] == list(np.ravel(argument[..., 0]))


def test_a_history_that_python_reads_is_up_to_date():
    history, texts = [], []

    def loss(x):
        value = np.sum(x**2)
        history.append(float(value))
        texts.append(json.dumps(history))
        return value

    gradient = tenfuse.grad(loss)
    warned(gradient, X)
    np.testing.assert_equal(gradient(2 * X), 4 * X)
    assert texts == ["[14.0]", "[14.0, 56.0]"]


def test_text_is_appended_in_a_loop_and_a_lambda_goes_to_a_library():
    lines, shift = [], 1.0

    def loss(x):
        scale = 2
        rate = 1 + json.loads("1", parse_int=lambda _: shift / scale)
        while x[0] < 2:
            x = x * rate
            lines.append(f"{x[0]:.2f}")
        return x[1]

    np.testing.assert_equal(warned(tenfuse.grad(loss), X)[0], [0, 2.25, 0])
    assert lines == ["1.50", "2.25"]


def test_an_opaque_function_may_be_given_a_derivative():
    half = tenfuse.custom_vjp(lambda x: float(Fraction(x) / 2), lambda seed, _, x: seed / 2)
    assert warned(tenfuse.grad(lambda x: half(x * x)), 3.0)[0] == 3.0


def test_an_error_closes_what_is_open(tmp_path):
    logs = queue.SimpleQueue()

    def loss(x):
        with open(tmp_path / "log", "w") as log:
            logs.put(log)
            try:
                scale = json.loads("{")
            except json.JSONDecodeError:
                scale = 2.0
            if x[0] < 0:
                raise ValueError("negative")
        return scale * np.sum(x)

    gradient = tenfuse.grad(loss)
    np.testing.assert_equal(warned(gradient, X)[0], [2.0] * 3)
    with pytest.raises(ValueError, match="negative"):
        gradient(-X)
    assert [logs.get().closed for _ in range(logs.qsize())] == [True, True]


def test_a_flow_through_a_call_or_through_text_is_refused():
    def direct(x):
        y = float(Fraction(x[0]))
        return y + x[1]

    def as_text(x):
        return float(f"{x[0]:.3f}") + x[1]

    def as_pythons_text(x):
        return float(json.dumps(float(x[0]))) + x[1]

    def in_an_error(x):
        try:
            raise ValueError(x[0])
        except ValueError as error:
            return error.args[0] + x[1]

    assert_refused(in_an_error, "try:")
    assert_refused(as_pythons_text, "json")
    assert_refused(direct, "Fraction")
    assert_refused(as_text, "float")


def test_a_flow_through_an_object_or_a_file_is_refused(tmp_path):
    box, path = queue.SimpleQueue(), str(tmp_path / "x.npy")

    def next_trip(x):
        total = x[1]
        box.put(0.0)
        for _ in range(8):
            total = total + box.get()
            box.put(x[0])
        return total

    def nested(x):
        inner, outer = queue.SimpleQueue(), queue.SimpleQueue()
        outer.put(inner)
        inner.put(x[0])
        return outer.get().get() + x[1]

    def on_disk(x):
        np.save(path, x)
        return np.sum(np.load(path) * x)

    assert_refused(next_trip, "box.put(x")
    assert_refused(nested, "inner.put")
    assert_refused(on_disk, "np.save")


def test_any_library_may_pass_a_flow_through_a_file(tmp_path):
    path, copy = str(tmp_path / "x.mtx"), str(tmp_path / "copy")
    tenfuse.register_fake(read := lambda: np.loadtxt(path))(lambda: np.empty(3))

    def by_process(x):
        np.savetxt(path, x)
        return float(subprocess.getoutput(f"head -1 {path}")) + x[1]

    def by_parser(x):
        (tmp_path / "x.mtx").write_text(f"<a>{x[0]}</a>")
        shutil.copy(path, copy)
        return float(ElementTree.parse(copy).getroot().text) + x[1]

    def by_scipy(x):
        scipy.io.mmwrite(path, x[None])
        return np.sum(scipy.io.mmread(path) * x)

    def by_map(x):
        mapped = np.memmap(path, float, "w+", shape=3)
        mapped[:] = x
        return np.sum(np.fromfile(path) * x)

    def by_rule(x):
        np.savetxt(path, x)
        return np.sum(read() * x)

    def by_open_file(x):
        print(x[0], file=stream, flush=True)
        return np.loadtxt(copy) + x[1]

    def by_log(x):
        logger.warning("%r", float(x[0]))
        return float(text.getvalue().split()[-1]) + x[1]

    logger, text = logging.Logger("flows"), io.StringIO()
    logger.addHandler(logging.StreamHandler(text))
    for function in (by_process, by_parser, by_scipy, by_map, by_rule, by_log):
        with pytest.raises(UnsupportedError, match="a derivative flows into"):
            tenfuse.grad(function)(X)
    with open(copy, "w") as stream:
        assert_refused(by_open_file, "print")


def test_reports_leave_data_alone(tmp_path):
    np.save(path := str(tmp_path / "y.npy"), 2 * X)
    config, logger = Config(rate=0.5, folder=tmp_path), logging.Logger("flows")

    def loss(x):
        print(x[0])
        logger.warning("%s", x)
        errors = np.load(path) - x
        np.save(tmp_path / "errors.npy", errors)
        return config.rate * np.sum(errors**2)

    np.testing.assert_equal(warned(tenfuse.grad(loss), X)[0], -X)


def test_a_figure_is_drawn_and_closed():
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("Agg")

    def loss(x):
        plt.plot(x)
        plt.close()
        return np.sum(x**2)

    gradient, figures = tenfuse.grad(loss), plt.get_fignums()
    for found in warned(gradient, X)[0], gradient(X):
        np.testing.assert_equal(found, 2 * X)
    assert len(plt.get_fignums()) <= len(figures)


def test_objects_that_are_linked_between_calls():
    class Recorder:
        def __new__(cls, state):
            return super().__new__(cls)

        def __init__(self, state):
            self.state = state

        def __call__(self, x):
            self.state["scale"] = x[0]

    state = {"scale": 2.0}
    config = Config(callback=Recorder({}))

    def loss(x):
        config.callback(x)
        return state["scale"] * x[1]

    gradient = tenfuse.grad(loss)
    np.testing.assert_equal(warned(gradient, X)[0], [0, 2, 0])
    config.settings["callback"] = Recorder(state)
    with pytest.raises(UnsupportedError, match="a derivative flows into"):
        gradient(X)


def test_a_growing_history_needs_no_new_engine():
    history = collections.UserList()
    gradient = tenfuse.grad(lambda x: history.append({"x": x}) or np.sum(x**2))
    warned(gradient, X)
    for _ in range(40):
        np.testing.assert_equal(gradient(X), 2 * X)
    assert len(history) == 41 and len(gradient._variants) == 1


@pytest.mark.parametrize("same", [np.array_equal, np.allclose])
def test_a_hit_in_a_cache_of_an_earlier_call_is_refused(same):
    cache = SimpleNamespace(key=0 * X, value=0 * X)

    def loss(x):
        if not same(x, cache.key):
            cache.key, cache.value = x.copy(), x**2
        return np.sum(cache.value) + x[0]

    gradient = tenfuse.grad(loss)
    np.testing.assert_equal(gradient(X), [3, 4, 6])
    with pytest.raises(UnsupportedError, match=rf":{line_of(loss, 'if not')}: .* has cached"):
        gradient(X)
    np.testing.assert_equal(gradient(2 * X), [5, 8, 12])


def test_checks_and_effects_come_before_a_raise(capsys):
    def loss(x):
        print("start")
        if x[0] < 0:
            raise KeyError("negative")
        raise ValueError("other")

    gradient = tenfuse.grad(loss)
    for x, error in (-X, KeyError), (X, ValueError):
        with pytest.raises(error):
            gradient(x)
        assert capsys.readouterr().out == "start\n"


LATEST, BUFFER = 1.0, X.copy()


def test_a_flow_through_a_global_is_refused_though_no_value_changes():
    def remember(x):
        global LATEST

        class Local: ...

        LATEST = x[0]

    def fill(x):
        class Local: ...

        BUFFER[:] = x

    def by_name(x):
        remember(x)
        return LATEST * x[1]

    def by_array(x):
        fill(x)
        return np.sum(BUFFER * x)

    def by_operand(x):
        copy = np.array([1.0, 2.0, 3.0])
        ctypes.memmove(copy.ctypes.data, x.ctypes.data, 24)
        return np.sum(copy * x)

    for function in (by_name, by_array, by_operand):
        with pytest.raises(UnsupportedError):
            tenfuse.grad(function)(X)

"""Clocks, logs, warnings, streams and saved arrays: each effect happens once, and in order."""

import logging
import os
import sys
import time
import warnings

import numpy as np
import pytest
from support.eager import agrees, assert_same, count, normal

import tenfuse

X = normal(5)
LOG = logging.getLogger("model.solver")


def logged(caplog, function, *args):
    caplog.clear()
    result = function(*args)
    fields = ("name", "levelname", "pathname", "lineno", "funcName", "message")
    return result, [[getattr(record, name) for name in fields] for record in caplog.records]


def test_a_record_has_the_users_line_and_a_copy_of_each_array(caplog):
    def note(x):
        logging.warning("at %s", x, stacklevel=2)

    def run(x):
        for n in range(6):
            x = np.cos(x)
            LOG.debug("hidden %d", n)
            if x[0] > 0.7:
                LOG.info(f"{n}: {x[0]:.3f}")
        logging.getLogger("other").log(logging.ERROR, "%s", x)
        note(x)
        return x

    caplog.set_level(logging.INFO)
    compiled = tenfuse.jit(run, strict=True)
    assert_same(logged(caplog, compiled, X), logged(caplog, run, X))
    caplog.set_level(logging.DEBUG)
    assert_same(logged(caplog, compiled, X), logged(caplog, run, X))


def test_a_disabled_level_makes_no_host_call():
    def run(x):
        for n in range(100):
            x = np.cos(x)
            LOG.debug("step %d", n)
            if LOG.isEnabledFor(logging.DEBUG):
                print(x)
        return x

    assert count("hostcall", run, X) == 0


def test_a_program_that_sets_the_level(caplog):
    def run(x):
        LOG.setLevel(logging.DEBUG)
        LOG.debug("shown")
        LOG.setLevel(logging.NOTSET)
        LOG.debug("hidden")
        return x + 1

    assert_same(logged(caplog, tenfuse.jit(run, strict=True), X), logged(caplog, run, X))


def test_effects_happen_once_when_the_run_is_replayed(caplog, capsys, tmp_path):
    path = str(tmp_path / "x.txt")

    def run(x, file):
        started = time.perf_counter()
        for n in range(6):
            x += 1
            LOG.warning("step %d", n)
            sys.stdout.write(f"{n} ")
            print(n, file=sys.stderr, flush=True)
            np.savetxt(file, x[None])
        if time.perf_counter() >= started:
            raise ValueError(len(x) == 5)

    def observed(function):
        caplog.clear()
        with open(path, "w+") as file, pytest.raises(ValueError, match="True"):
            function(x := X.copy(), file)
        return x, caplog.messages, tuple(capsys.readouterr()), np.loadtxt(path)

    assert_same(observed(tenfuse.jit(run, strict=True)), observed(run))


def test_clocks():
    def timed(x):
        start, ticks = time.time(), time.monotonic_ns()
        time.sleep(0.002)
        return time.time() > start, time.monotonic_ns() - ticks >= 2 * 10**6, type(start), x + 1

    agrees(timed, (X,), (X,))
    agrees(lambda: "in " + time.strftime("%%%C"), ())


def test_saved_arrays_keep_their_order(tmp_path):
    def run(a, folder):
        for n in range(5):
            a = a + 1
            np.save(os.path.join(folder, f"step{n}.npy"), a.T)
        np.savez(folder + "/all.npz", kept=a[a > 5], n=n)

    def files(function, folder):
        folder.mkdir()
        function(normal(2, 3), str(folder))
        return [x.read_bytes() for x in sorted(folder.glob("*.npy"))], dict(
            np.load(folder / "all.npz")
        )

    assert_same(files(tenfuse.jit(run, strict=True), tmp_path / "a"), files(run, tmp_path / "b"))


@pytest.mark.parametrize("fails", [False, True])
def test_warnings_and_their_filters(fails):
    def run(x):
        x += 1
        warnings.warn(f"first {x[0]:.2f}", RuntimeWarning, stacklevel=1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("hidden", stacklevel=1)
            if x[0] > 50:
                raise KeyError
        warnings.warn(UserWarning("last", x[1]), stacklevel=1)

    def observed(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            filters = list(warnings.filters)
            with pytest.raises(KeyError) if fails else warnings.catch_warnings():
                function(X + 100 * fails)
            assert warnings.filters == filters
        return [(w.category, str(w.message), w.filename, w.lineno) for w in caught]

    assert observed(tenfuse.jit(run, strict=True)) == observed(run)


def test_warnings_as_errors_are_refused():
    def run(x):
        warnings.simplefilter("error")
        return 1 / x

    with pytest.raises(tenfuse.UnsupportedError, match="errstate"):
        tenfuse.jit(run, strict=True)(X)


def test_only_a_function_that_a_rule_could_describe_is_told_of_rules():
    with pytest.raises(tenfuse.UnsupportedError, match="getcwd cannot be compiled") as caught:
        tenfuse.jit(lambda x: os.getcwd(), strict=True)(X)
    assert "register_fake" not in str(caught.value)


def test_a_disabled_module_function_still_gives_the_root_a_handler(monkeypatch):
    def run(x):
        for n in range(100):
            x = np.cos(x)
            logging.debug("step %d", n)
        return x

    monkeypatch.setattr(logging.root, "handlers", [])
    assert_same(tenfuse.jit(run, strict=True)(X), run(X) if logging.root.handlers else None)

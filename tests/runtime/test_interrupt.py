import ctypes
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import I64, program

from tenfuse.cost_model.fixed import RUNS_BEFORE_WATCHING
from tenfuse.runtime import Engine, ParameterSpec


@pytest.fixture(autouse=True)
def default_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def engine():
    """Sends itself a signal (0 is none) and polls; sets `finished` only if it got past that."""
    body = """
      %signal = load i32, ptr %s0
      call i32 @raise(i32 %signal)
      %flag = load volatile i32, ptr %interrupt
      %stop = icmp ne i32 %flag, 0
      br i1 %stop, label %leave, label %finish
    leave:
      ret i32 -2
    finish:
      store i64 1, ptr %s1
      ret i32 0"""
    inputs = (
        ParameterSpec("signal", I64, (), ()),
        ParameterSpec("finished", I64, (), (), written=True),
    )
    return Engine(program(body, "declare i32 @raise(i32)", inputs=inputs, interruptible=1))


def test_ctrl_c_stops_that_run_and_no_other(engine):
    finished = np.array(0)
    with pytest.raises(KeyboardInterrupt):
        engine(int(signal.SIGINT), finished)
    assert not finished
    with ThreadPoolExecutor(1) as thread:
        thread.submit(engine, 0, finished).result()
    assert finished
    finished[...] = 0
    engine(0, finished)
    assert finished
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_a_run_goes_on_under_the_users_own_handler(engine):
    heard, finished = [], np.array(0)
    signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    engine(int(signal.SIGINT), finished)
    assert finished and heard == [True]


@pytest.fixture(scope="module")
def spinning():
    """Polls until Ctrl-C, if its argument is not 0."""
    body = """
      %word = load i64, ptr %s0
      %spins = icmp ne i64 %word, 0
      br i1 %spins, label %poll, label %finish
    poll:
      %flag = load volatile i32, ptr %interrupt
      %stop = icmp ne i32 %flag, 0
      br i1 %stop, label %leave, label %poll
    leave:
      ret i32 -2
    finish:
      ret i32 0"""
    return Engine(program(body, inputs=(ParameterSpec("spins", I64, (), ()),), interruptible=1))


def native_handler():
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return get(signal.SIGINT)


def interrupt_when_heard(python_s):
    while native_handler() == python_s:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)


def stops_after_short_runs(engine):
    python_s = native_handler()
    for _ in range(2 * RUNS_BEFORE_WATCHING):
        engine.run(0)
    is_watched = engine._executor.support.globals.watched > 0
    with ThreadPoolExecutor(1) as thread, pytest.raises(KeyboardInterrupt):
        thread.submit(interrupt_when_heard, python_s)
        engine.run(1)
    return is_watched and native_handler() == python_s


def test_a_long_run_after_many_short_ones_is_stopped_too(spinning):
    assert stops_after_short_runs(spinning) and stops_after_short_runs(spinning)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_the_child_of_a_fork_gets_its_own_watcher(spinning):
    assert stops_after_short_runs(spinning)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(0 if stops_after_short_runs(spinning) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import I64, program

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

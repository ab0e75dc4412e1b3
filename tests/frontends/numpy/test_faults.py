"""Compiled functions under threads, forks, signals and shortages."""

import gc
import os
import pickle
import resource
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.eager import normal

import tenfuse
from tenfuse.backends import cpu

X = normal(300, 300)
PRELUDE = """
import multiprocessing, os, resource, signal, threading, time
import numpy as np
import tenfuse

@tenfuse.jit(strict=True)
def smooth(x):
    return np.tanh(x[1:] + x[:-1]).sum()

X = np.linspace(0, 1, 200_000)

def is_right(function=smooth):
    return bool(np.isclose(function(X), smooth.__wrapped__(X)))
"""


def started(folder, body, **environment):
    script = folder / "script.py"
    if not script.exists():
        indented = textwrap.indent(textwrap.dedent(body), "    ")
        script.write_text(f"{PRELUDE}\nif __name__ == '__main__':\n{indented}")
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
    return subprocess.Popen([sys.executable, script], **options)


def output_of(process):
    try:
        text = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return text.split()


def smooth(x):
    return np.tanh(x[1:] + x[:-1]).sum()


def test_threads_share_a_function_while_it_compiles_for_several_shapes():
    compiled, barrier = tenfuse.jit(smooth, strict=True), threading.Barrier(8)

    def call(n):
        barrier.wait()
        return [compiled(X[n % 2 :] * n) for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        for n, results in enumerate(pool.map(call, range(8))):
            (result,) = set(results)
            assert result == pytest.approx(smooth(X[n % 2 :] * n))


def test_fork_and_spawn_after_use_and_during_a_compile(tmp_path):
    body = """
    tenfuse.set_num_threads(2)
    is_right()
    busy = threading.Thread(target=smooth, args=(X[::2],))
    busy.start()
    for method, x in (("fork", X[1:]), ("spawn", X)):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(is_right, (smooth,)), pool.apply(smooth, (x,)) == smooth(x))
    busy.join()
    """
    assert output_of(started(tmp_path, body)) == ["True"] * 4


def test_processes_on_one_core_and_one_empty_cache(tmp_path):
    body = """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(tenfuse.get_num_threads(), is_right())
    tenfuse.set_num_threads(8)
    print(all(is_right() for _ in range(50)))
    """
    settings = {"TENFUSE_CACHE_DIR": str(tmp_path / "cache"), "TENFUSE_NUM_THREADS": ""}
    processes = [started(tmp_path, body, **settings) for _ in range(3)]
    assert list(map(output_of, processes)) == [["1", "True", "True"]] * 3


def test_ctrl_c_and_a_lack_of_memory_leave_the_process_usable(tmp_path):
    body = """
    def endless(x):
        while x[0] < 2:
            x[1:] = np.sin(x[1:] + x[:-1])

    def spin(v):
        while v > 0:
            v = v * 0.5 + 1
        return v

    for function, argument in ((endless, X.copy()), (spin, 1.0)):
        function = tenfuse.jit(function, strict=True)
        function.engine(argument)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            function(argument)
        except KeyboardInterrupt:
            print("interrupted")

    def iterate(x):
        for _ in range(5000):
            x = np.sin(x)
        return x.sum()

    is_right()
    functions = tenfuse.grad(iterate), tenfuse.jit(lambda x: x[:50_000, None] * x, strict=True)
    [function.engine(X) for function in functions]
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
    for function in functions:
        try:
            function(X)
        except MemoryError:
            print("refused")
    print(is_right())
    """
    body = "\n    signal.signal(signal.SIGINT, signal.default_int_handler)" + body
    assert output_of(started(tmp_path, body)) == [*["interrupted"] * 2, *["refused"] * 2, "True"]


def test_a_tape_that_cannot_grow_raises_and_says_what_to_do():
    def decay(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return x.sum()

    slope = tenfuse.grad(decay)
    slope(X, 2), slope(X, 30)
    with pytest.raises(MemoryError, match="checkpoint=True"):
        slope(X, 10**6)
    assert np.isfinite(slope(X, 40)).all()


def test_an_array_of_more_elements_than_32_bits_count():
    def far_end(x, at):
        x[-100:] += 1
        x[at] += 2
        return x[:: 2**20].sum(), x[at], x[-3:] * 2, x.reshape(2, -1)[1, -200:].argmax()

    x = np.zeros(2**31 + 2**20, np.int8)  # Its pages stay untouched, and so take no memory.
    at = np.array([2**31, 5, -1])
    sparse, picked, last, first_one = tenfuse.jit(far_end, strict=True)(x, at)
    assert (sparse, picked.tolist(), last.tolist(), first_one) == (2, [2, 2, 3], [2, 2, 6], 199)
    repeated = np.broadcast_to(np.int8(1), 2**31 + 7)
    assert tenfuse.jit(lambda x: x.sum(), strict=True)(repeated) == 2**31 + 7


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_memory_does_not_grow_over_many_calls():
    compiled = tenfuse.jit(lambda x, at: (x * 2, x[at].sum()), strict=True)
    x, at = X[:8], np.array([1, 2])
    for calls in (1000, 100_000):
        before = resident_bytes(), sys.getallocatedblocks()
        for _ in range(calls):
            compiled(x, at)
    assert resident_bytes() - before[0] < 2**20
    assert sys.getallocatedblocks() - before[1] < 1000


def test_code_and_the_first_arguments_are_freed():
    compiled, x = tenfuse.jit(smooth, strict=True), X.copy()
    compiled(x)
    library, argument = weakref.ref(compiled.engine(x).run.__self__.library), weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None
    del compiled
    gc.collect()
    assert library() is None


@pytest.mark.parametrize("transform", [tenfuse.jit, tenfuse.grad])
def test_a_pickle_carries_its_machine_code(transform, monkeypatch, tmp_path):
    compiled = transform(smooth)
    want = compiled(X)
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    monkeypatch.delattr(cpu, "Emitted")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(compiled))(X), want)

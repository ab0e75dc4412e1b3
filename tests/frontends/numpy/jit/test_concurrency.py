"""Compiled functions under threads, processes, signals and resource limits."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.eager import normal

import tenfuse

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

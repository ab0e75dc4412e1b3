"""A compiled function that cloudpickle takes by value still compiles where it arrives."""

import subprocess
import sys

import cloudpickle
import numpy as np

import tenfuse

SCRIPT = """
import sys, cloudpickle, tenfuse

def halved(x):
    return x / 2

@tenfuse.jit(strict=True)
def shrunk(x):
    while x.sum() > 1:
        x = halved(x)
    return x

sys.stdout.buffer.write(cloudpickle.dumps(shrunk))
"""
RELAY = """
import sys, cloudpickle
sys.stdout.buffer.write(cloudpickle.dumps(cloudpickle.load(sys.stdin.buffer)))
"""


def output_of(*arguments, given=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def test_a_scripts_function_arrives_through_a_relay_without_its_file(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pickled = output_of(script)
    script.unlink()
    shrunk = cloudpickle.loads(output_of("-c", RELAY, given=pickled))
    assert shrunk(np.ones(4)).tolist() == [0.25] * 4
    kernels = shrunk.engine(np.ones(4)).kernels
    assert {source.file for kernel in kernels for source in kernel.sources} == {str(script)}


def test_a_local_function_finds_its_modules_file():
    def clipped(x):
        return x if x.sum() > 0 else -x

    copy = cloudpickle.loads(cloudpickle.dumps(tenfuse.jit(clipped, strict=True)))
    assert copy(-np.ones(2)).tolist() == [1, 1]

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.measure import Failure, race
from benchmarks.workload import OURS, Contender, Workload

PROGRAMS = {
    "doubling": "def kernel(x):\n    x *= 2\n",
    "opaque": "import zlib\ndef kernel(x):\n    return zlib.crc32(x.tobytes())\n",
    "crashing": "import os\ndef kernel(x):\n    os._exit(7)\n",
}
INITIALISE = "import numpy\ndef initialize(N):\n    return numpy.arange(float(N))\n"


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def make_suite(root):
    """A checkout in npbench's form."""
    folder = root / "npbench/benchmarks/small"
    folder.mkdir(parents=True)
    (root / "bench_info").mkdir()
    for name, source in PROGRAMS.items():
        (folder / f"{name}.py").write_text(INITIALISE)
        (folder / f"{name}_numpy.py").write_text(source)
        info = {
            "relative_path": "small",
            "module_name": name,
            "func_name": "kernel",
            "parameters": {"S": {"N": 8}},
            "init": {"func_name": "initialize", "input_args": ["N"], "output_args": ["x"]},
            "input_args": ["x"],
            "output_args": ["x"],
        }
        (root / f"bench_info/{name}.json").write_text(json.dumps({"benchmark": info}))
    return folder


def test_the_check_counts_only_programs_that_compile_and_agree(tmp_path):
    make_suite(tmp_path)
    crashing, doubling, opaque, total = benchmarks(
        "npbench", tmp_path, "--check"
    ).stdout.splitlines()
    assert "crashed with exit code 7" in crashing
    assert "agrees" in doubling
    assert "UnsupportedError" in opaque
    assert total.startswith("1 of 3")


class Logistic(Workload):
    """A map that doubles any error at each step, with a contender that starts `error` away."""

    def __init__(self, steps, error):
        self.steps, self.error = steps, error

    def inputs(self):
        return [np.array([0.3])]

    def contenders(self):
        def iterate(x):
            for _ in range(self.steps):
                x = 4 * x * (1 - x)
            return x

        return {
            "NumPy": partial(Contender, iterate),
            OURS: partial(Contender, lambda x: iterate(x + self.error)),
        }

    def smallest(self):
        return self if self.steps == 2 else Logistic(2, self.error)


def test_chaos_excuses_rounding_but_not_a_wrong_answer():
    assert "chaotic" in race(Logistic(200, 1e-15), 1).notes[OURS]
    for steps in (200, 3):
        with pytest.raises(Failure, match="WRONG ANSWER"):
            race(Logistic(steps, 1e-3), 1)


def test_a_peer_with_another_answer_is_marked(tmp_path):
    (make_suite(tmp_path) / "doubling_numba_n.py").write_text("def kernel(x):\n    x *= 3\n")
    done = benchmarks("npbench", tmp_path, "--only", "doubling", "--first-call")
    assert done.returncode == 0, done.stdout + done.stderr
    (peer,) = (line for line in done.stdout.splitlines() if line.startswith("  Numba"))
    assert peer.endswith("disagrees with NumPy")
    assert "kernels: 1;" in done.stdout
    assert "first call: tenfuse, cached" in done.stdout

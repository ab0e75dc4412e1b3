"""A few programs of each family, as Hypothesis chooses them. `fuzz.hunt` is the long mode."""

import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from fuzz import hunt
from fuzz.cases import Skipped
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.guarded import POISON, guard_pages
from support.native_programs import child_environment, fixed_output, program

from tenfuse.runtime import Engine

COUNTS = {"views": 20, "arrays": 40, "numbers": 4, "loops": 5, "gradients": 2}
COUNTS |= {"sharing": 10, "reductions": 8, "calls": 12, "failures": 12, "sizes": 8}
COUNTS |= {"partial": 16, "constructs": 8, "trips": 10, "batches": 8, "nests": 6}


@pytest.mark.parametrize("family", COUNTS)
def test_compiled_programs_agree_with_numpy(family):
    skipped = []

    @settings(
        max_examples=COUNTS[family],
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # A program shrinks by its statements, and not by its seed.
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def check(seed):
        case = hunt.FAMILIES[family](Random(seed))
        error = hunt.failure(case, seed)
        skipped.append(isinstance(error, Skipped))
        if error and not skipped[-1]:
            case, error = hunt.shrunk(case, seed, error)
            raise AssertionError(case.source) from error

    check()
    assert sum(skipped) <= len(skipped) // 2


def test_new_memory_is_poisoned():
    with guard_pages(None):
        unwritten = Engine(program("ret i32 0", outputs=(fixed_output((100,)),)))
        assert (unwritten().view(np.uint8) == POISON).all()


def test_a_read_past_an_array_kills_the_process():
    script = (
        "import numpy as np\nfrom support import guarded\n"
        "x = guarded.guarded_copy(np.ones(9), 'end')\n"
        "print(x.sum(), flush=True)\n"
        "print(np.lib.stride_tricks.as_strided(x, (10,)).sum())"
    )
    folder = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True)
    assert (done.stdout, done.returncode) == (b"9.0\n", -11)


_OVERRUN = """
import numpy as np, tenfuse
from support.guarded import guard_pages
from tenfuse.loopir.buffers import Buffer

def program(x):
    return np.cumsum(np.cumsum({})[::-1]).max()

Buffer.nbytes = property(lambda buffer: (buffer.length - 16) * buffer.dtype.itemsize)
with guard_pages("end"):
    engine = tenfuse.build(program, tenfuse.fake((tenfuse.Dim("n"),), "f8"))
    print("built", flush=True)
    engine(np.full(100, 99.0))
"""


@pytest.mark.parametrize("array", ["x", "np.arange(int(x[0]))"], ids=["arena", "heap"])
def test_a_write_past_a_temporary_kills_the_process(array, tmp_path):
    (script := tmp_path / "overrun.py").write_text(_OVERRUN.format(array))
    environment = child_environment(TENFUSE_PASSES="")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True)
    assert (done.stdout, done.returncode) == (b"built\n", -11)

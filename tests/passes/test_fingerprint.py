import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz.random_graphs import random_program
from support.graphs import Builder

from tenfuse import ops
from tenfuse.ir.graph import SourceLine
from tenfuse.passes.fingerprint import fingerprint


def program(name="x", dtype="f8", zero=0.0, high=4, line=1, label="f", error=KeyError, write=False):
    b = Builder()
    b.locate = lambda: SourceLine("model.py", line)
    x = b.parameter((4,), dtype, name)
    n = b.bind(b.parameter(dtype=np.int64), 0, high)
    b(ops.Check(error, "no"), b.parameter(dtype=bool))
    y = b(ops.HostCall(label, lambda x: [x], (x.type,)), b("add", x, zero))
    b.graph.writes = {x: y} if write else {}
    return b.returning(b.view(y, (n,), lambda i: [i]))


def test_equal_programs_agree():
    assert fingerprint(program()) == fingerprint(program())


CHANGES = {"name": "y", "dtype": "f4", "zero": -0.0, "high": 3, "line": 2, "label": "g"}


@pytest.mark.parametrize("change", [*CHANGES.items(), ("error", ValueError), ("write", True)])
def test_every_difference_counts(change):
    assert fingerprint(program(**dict([change]))) != fingerprint(program())


def test_another_process_agrees():
    code = (
        "from fuzz.random_graphs import *; from tenfuse.passes.fingerprint import fingerprint\n"
        "print(*(fingerprint(random_program(seed)[0]) for seed in range(10)))"
    )
    environment = {
        **os.environ,
        "PYTHONHASHSEED": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == [fingerprint(random_program(seed)[0]) for seed in range(10)]

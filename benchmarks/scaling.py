"""How the time and the memory of compiling grow with the length of a program."""

import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import tenfuse
from benchmarks.workload import load_module

# Each kind's statement, with `{n}` for a number that varies, and how many operators that has.
KINDS = {
    "pointwise": ("x = x * 0.{n} + y", 2),
    "stencils": ("x[1:-1] = (x[2:] + x[:-2]) * 0.4{n}", 5),
    "reductions": ("x = x - (x * y).sum() * 1.{n}e-4", 4),
    "elements": ("x[{n} % 4096] += y[{n} % 97]", 4),
    "branches": ("if x[{n} % 4096] > 0.5: x[{n} % 89] = 0.{n}", 4),
    "gradient": ("x = np.sin(x) * 0.{n} + y", 3),
}


def cost_of_compiling(kind: str, operators: int) -> tuple[float, int]:
    """The processor's seconds and the peak of memory gained, for use in a process of its own."""
    statement, each = KINDS[kind]
    lines = [statement.format(n=n + 1) for n in range(operators // each)]
    x, y = np.random.default_rng(0).random((2, 4096))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENFUSE_CACHE_DIR"] = folder
        file = Path(folder, "long_program.py")
        body = "\n    ".join(["def program(x, y):", *lines, "return x.sum()"])
        file.write_text(f"import numpy as np\n{body}\n")
        program = load_module(file).program
        tenfuse.jit(lambda x: x + 1)(x)  # The first compile also imports the compiler.
        compiled = (
            tenfuse.grad(program) if kind == "gradient" else tenfuse.jit(program, strict=True)
        )
        start, peak = time.process_time(), _peak_bytes()
        got = compiled(x.copy(), y)
        cost = time.process_time() - start, _peak_bytes() - peak
    if kind != "gradient":
        np.testing.assert_allclose(got, program(x, y))
    return cost


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

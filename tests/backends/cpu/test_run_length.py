"""Which calls release the GIL and listen for Ctrl-C."""

import numpy as np

import tenfuse
from tenfuse.runtime.formulas import evaluate


def two_loops(x, n, m):
    for _ in range(n):
        x = np.cos(x)
    for _ in range(5, m):
        x = np.sin(x)
    return x


def test_the_integer_arguments_decide_how_long_a_run_is():
    compiled, x = tenfuse.jit(two_loops, strict=True), np.ones(2)
    compiled(x, 100, 100), compiled(x, 101, 101)
    engine = compiled.engine(x, 3, 3)
    for n, m, is_long in [(3, 9, False), (10**9, -(10**9), True), (-(10**9), 10**9, True)]:
        for formula in (engine.program.lengthy, engine.program.interruptible):
            assert (evaluate(formula, {"#1": n, "#2": m}) > 0) == is_long
    for given in (int, np.int64, np.array):
        for n in (3, 20_000):
            engine.run(x, given(n), given(0))
            (workspace,) = engine._executor.workspaces.values()
            assert bool(workspace.thread_state) == (n > 3)

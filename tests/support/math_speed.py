"""Times the CPU math functions beside NumPy's, on one thread and data in the cache.

`PYTHONPATH=tests python -m support.math_speed [NAME ...]` prints nanoseconds for each element.
"""

import sys
import timeit

import numpy as np
from support.math_accuracy import eager
from support.vector_kernels import prepare

from tenfuse.backends.cpu.elementwise import apply
from tenfuse.backends.cpu.target import resolve_target
from tenfuse.backends.cpu.vecmath import FUNCTIONS
from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ops.elementwise import ELEMENTWISE

COUNT = 16_384


def nanoseconds(call):
    return min(timeit.repeat(call, number=2, repeat=50)) / 2 / COUNT * 1e9


def compare(name, dtype, target):
    """Our time and NumPy's."""
    span = (-1, 1) if name in ("arcsin", "arccos", "arctanh") else (1, 8)
    shape = (ELEMENTWISE[name].arity, COUNT)
    operands = np.random.default_rng(0).uniform(*span, shape).astype(dtype)
    lanes = 2 * target.vector_bytes // dtype.itemsize
    ours, (out,) = prepare(lambda *vecs: [apply(name, *vecs)], operands, lanes, target)
    return nanoseconds(ours), nanoseconds(lambda: eager(name)(*operands, out=out))


def main():
    print("| Function | float32 | NumPy | float64 | NumPy |\n" + "|---" * 5 + "|")
    for name in sys.argv[1:] or FUNCTIONS:
        times = [t for dtype in (FLOAT32, FLOAT64) for t in compare(name, dtype, resolve_target())]
        print(f"| `{name}` |", " | ".join(f"{time:.2f}" for time in times), "|")


if __name__ == "__main__":
    main()

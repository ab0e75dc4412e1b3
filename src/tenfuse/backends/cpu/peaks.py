"""Measures the most that this processor can compute and read, for a roofline."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tenfuse.backends.cpu.target import compile_object, host_target
from tenfuse.runtime.loader import LoadedObject
from tenfuse.runtime.system import allocate_pages

_CHAINS = 12  # Enough chains to hide two pipes' latency, and few enough for 16 registers.
_TRIALS = 5


@cache
def _library() -> LoadedObject:
    target, chains = host_target(), range(_CHAINS)
    lanes = target.vector_bytes // 4
    vector, fused = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"

    def loop(name: str, stmt: Callable[[int], str]) -> str:
        sums = (
            f"%s{n} = phi {vector} [splat (float {n}.0), %entry], [%t{n}, %loop]" for n in chains
        )
        lines = [
            f"define void @{name}(ptr %data, i64 %mask, i64 %trips) #0 {{",
            f"entry:\n%x = load {vector}, ptr %data\nbr label %loop",
            "loop:\n%i = phi i64 [0, %entry], [%next, %loop]",
            *sums,
            "%row = and i64 %i, %mask",
            f"%at = getelementptr [{_CHAINS} x {vector}], ptr %data, i64 %row",
            *map(stmt, chains),
            "%next = add i64 %i, 1\n%more = icmp ult i64 %next, %trips",
            "br i1 %more, label %loop, label %done\ndone:",
            *(f"store volatile {vector} %t{n}, ptr %data" for n in chains),
            "ret void\n}",
        ]
        return "\n".join(lines)

    def compute(n: int) -> str:
        return f"%t{n} = call {vector} {fused}({vector} %x, {vector} %x, {vector} %s{n})"

    def read(n: int) -> str:
        return (
            f"%p{n} = getelementptr {vector}, ptr %at, i64 {n}\n%v{n} = load {vector}, ptr %p{n}\n"
            f"%t{n} = fadd {vector} %s{n}, %v{n}"
        )

    parts = [
        f"declare {vector} {fused}({vector}, {vector}, {vector})",
        loop("compute", compute),
        loop("read", read),
        f'attributes #0 = {{ nounwind "min-legal-vector-width"="{32 * lanes}" }}',
    ]
    return LoadedObject(compile_object("\n".join(parts), target), ["compute", "read"])


def _trips_per_second(name: str, rows: int, trips: int, threads: int) -> float:
    """The best rate of all threads together, each on rows of its own. They may share a core."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    function, barrier = signature(_library().address(name)), threading.Barrier(threads)
    blocks = [allocate_pages(rows * _row_bytes()) for _ in range(threads)]

    def spans(thread: int) -> list[tuple[float, float]]:
        blocks[thread][:] = 0  # Pages that were never written are all one page.
        trials = []
        for _ in range(_TRIALS):
            barrier.wait()
            start = time.perf_counter()
            function(blocks[thread].ctypes.data, rows - 1, trips)
            trials.append((start, time.perf_counter()))
        return trials

    with ThreadPoolExecutor(threads) as pool:
        trials = list(zip(*pool.map(spans, range(threads))))
    seconds: float = min(max(map(max, trial)) - min(map(min, trial)) for trial in trials)
    return threads * trips / seconds


def _row_bytes() -> int:
    return _CHAINS * host_target().vector_bytes


def peak_flops(threads: int) -> float:
    """The most floating-point operations in a second, in float32."""
    return _trips_per_second("compute", 1, 4 * 10**6, threads) * 2 * _row_bytes() / 4


def peak_bandwidth(nbytes: int, threads: int) -> float:
    """Bytes a second, when all threads together keep reading up to `nbytes`."""
    rows = 1 << max((nbytes // threads // _row_bytes()).bit_length() - 1, 0)
    trips = max(rows, (32 << 20) // _row_bytes())
    return _trips_per_second("read", rows, trips, threads) * _row_bytes()

"""The least time that a workload's arithmetic and data would take on this machine."""

import numpy as np

import tenfuse
from benchmarks.workload import leaves
from tenfuse.backends.cpu.peaks import peak_bandwidth, peak_flops
from tenfuse.cli.arrays import completed, copies, input_shapes

_BEYOND_CACHES = 2**29  # Bytes.


def floor_seconds(engines: list[tenfuse.Engine]) -> float | None:
    """None where the trips of loops cannot be counted, as when they are very short."""
    floors = [_floor(engine) for engine in engines]
    return sum(floors) if floors and None not in floors else None


def _floor(engine: tenfuse.Engine) -> float | None:
    """The longer of all operations at the peak rate, and one pass over inputs and results."""
    try:
        arrays = completed(engine, {}, input_shapes(engine, {}, lambda dim: max(dim.min, 1)))
    except (ValueError, IndexError):  # The program refuses made-up inputs.
        return None
    profile = engine.profile(*copies(engine, arrays), runs=1)
    if any(row.calls is None for row in profile):
        return None
    results = sum(each.nbytes for each in leaves(engine(*copies(engine, arrays))))
    nbytes = results + sum(array.nbytes for array in (*arrays, *engine.program.constants))
    is_double = any(array.dtype == np.float64 for array in arrays if array.ndim)
    flops = sum(row.kernel.flops * row.calls for row in profile) * (1 + is_double)
    threads = tenfuse.get_num_threads()
    bandwidth = peak_bandwidth(min(nbytes, _BEYOND_CACHES), threads)
    return max(flops / peak_flops(threads), nbytes / bandwidth)

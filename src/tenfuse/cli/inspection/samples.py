"""Makes up the inputs on which an engine is profiled: typical, accepted, and quick to run.

Only a run tells how long loops take, and whether a table is long enough. So sizes start small, and
double up to those that the code is tuned for, while the engine accepts them and stays quick.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenfuse.cli import arrays
from tenfuse.errors import EngineError
from tenfuse.runtime import Dim, Engine

_MOST_SECONDS = 1.5  # For one run.
_MOST_SCRATCH_BYTES = 1 << 30
_FIRST_SIZE = 16
_LEAST_GROWTH = 4  # In time, when sizes double. The work of one call of each kernel may grow less.


def sample_inputs(engine: Engine, given: Mapping[str, Any]) -> list[Any]:
    """The `given` inputs and the others, on which the engine has run. Raises what it raised."""
    known = {name: np.shape(value) for name, value in given.items()}
    settled = arrays.sizes_in(engine, known)
    dims = arrays.dims_of(engine)
    free = [name for name, dim in dims.items() if dim not in settled]
    if not free:
        return arrays.completed(
            engine, given, arrays.input_shapes(engine, known, arrays.least_size)
        )

    from tenfuse.cli.size_checks import SizeChecks  # This loads the compiler.

    checks = SizeChecks(engine)
    typical = engine.program.named(engine.program.typical_sizes)
    typical |= {name: settled[dim] for name, dim in dims.items() if dim in settled}
    unstated = [name for name in free if dims[name].typical is None]
    failures: list[Exception] = []
    # Only if the stated typical sizes are refused do they start small too.
    for growing in dict.fromkeys(map(tuple, (unstated, free))):
        found, ran, seconds = None, typical, 0.0
        for wanted in _doublings(typical, growing, dims):
            sizes = checks.nearest(wanted, free) or wanted
            if found and sizes == ran:
                continue
            if found and not _is_affordable(engine, sizes, ran, seconds):
                break
            chosen = {dim: sizes[name] for name, dim in dims.items()}
            try:
                shapes = arrays.input_shapes(engine, known, chosen.__getitem__)
                found = arrays.completed(engine, given, shapes)
            except EngineError:
                raise
            except Exception as error:  # A check may raise any class.
                failures.append(error)
                if found or isinstance(error, MemoryError):
                    break
                continue
            ran, seconds = sizes, seconds_of(engine, found)
        if found:
            return found
    raise failures[0]


def seconds_of(engine: Engine, inputs: Sequence[Any]) -> float:
    """The time of one run, which changes neither the inputs nor the engine's state."""
    twin, copies, start = engine.clone(), arrays.copies(engine, inputs), time.perf_counter()
    twin.flat_call(*copies)
    return time.perf_counter() - start


def _doublings(
    typical: Mapping[str, int], growing: tuple[str, ...], dims: Mapping[str, Dim]
) -> Iterator[dict[str, int]]:
    """The `typical` sizes, after versions in which the `growing` ones are halved repeatedly."""
    longest = max((typical[name] for name in growing), default=0)
    for halvings in reversed(range(max((longest // _FIRST_SIZE).bit_length(), 1))):
        smaller = {
            name: max(typical[name] >> halvings, arrays.least_size(dims[name])) for name in growing
        }
        yield {**typical, **smaller}


def _is_affordable(
    engine: Engine, sizes: Mapping[str, int], ran: Mapping[str, int], seconds: float
) -> bool:
    """Whether to run at `sizes`, given the `seconds` that a run took at the sizes `ran`."""
    growth = max(_work(engine, sizes) / _work(engine, ran), _LEAST_GROWTH)
    scratch = engine.program.scratch_bytes(1, [*sizes.values()])
    return seconds * growth <= _MOST_SECONDS and scratch <= _MOST_SCRATCH_BYTES


def _work(engine: Engine, sizes: Mapping[str, int]) -> int:
    kernels = (kernel.at(sizes) for kernel in engine.kernels)
    return 1 + sum(kernel.flops + kernel.bytes_moved for kernel in kernels)

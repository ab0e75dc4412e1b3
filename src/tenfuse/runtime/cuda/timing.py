"""Times runs on the GPU with CUDA events."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tenfuse.runtime.cuda.device import logged
from tenfuse.runtime.cuda.pinning import pinned
from tenfuse.runtime.cuda.plan import INTERPRETER
from tenfuse.runtime.engine import Engine
from tenfuse.runtime.program import Array


class Timing(NamedTuple):
    """Milliseconds. `enqueue` is the host's time to launch the kernels; the rest are the GPU's."""

    enqueue: float
    host_to_device: float
    compute: float
    device_to_host: float


class Stopwatch:
    """Runs `engine` on page-locked copies of `arrays`, which has one for each of its inputs."""

    def __init__(self, engine: Engine, arrays: Sequence[Array]) -> None:
        self._engine = engine
        if engine.program.target == INTERPRETER:
            self._arrays = [array.copy() for array in arrays]
        else:
            self._arrays = [pinned(array) for array in arrays]

    def run(self) -> Timing:
        with logged(each_kernel=False) as log:
            self._engine.flat_call(*self._arrays)
        _, uploaded, computed, _ = log.marks
        spans = (log.between(*pair) for pair in pairwise(log.marks))
        return Timing(1000 * (computed.host_time - uploaded.host_time), *spans)

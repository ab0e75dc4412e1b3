"""The GPUs that kernels are built for, and the step from their text to cubins."""

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tenfuse import runtime
from tenfuse.backends.gpu.kernels import Binary, TritonKernel
from tenfuse.cost_model.gpu import GpuHardware
from tenfuse.cost_model.hardware import KIB
from tenfuse.errors import EngineError
from tenfuse.runtime.cuda.plan import INTERPRETER, NEEDS_EXTRA

_OLDEST = 80
# The shared memory that a block may have. Code for sm_80 must also run on sm_86, which has least.
_SHARED_BYTES = dict.fromkeys(("sm_90", "sm_100", "sm_103"), 227 * KIB)
_LEAST_SHARED_BYTES = 99 * KIB


class CudaTarget(NamedTuple):
    """`tuned_on` is the model of the GPU at hand, if tiles are to be timed on it."""

    name: str
    triton_version: str
    tuned_on: str | None = None

    @property
    def hardware(self) -> GpuHardware:
        if self.name == INTERPRETER:  # It takes long over each block, even one with nothing to do.
            return GpuHardware(shared_bytes=_LEAST_SHARED_BYTES, resident_blocks=2)
        return GpuHardware(shared_bytes=_SHARED_BYTES.get(self.name, _LEAST_SHARED_BYTES))


def resolve_target(name: str | None) -> CudaTarget:
    """By default the GPU at hand, or under `TRITON_INTERPRET=1` Triton's interpreter."""
    if not importlib.util.find_spec("triton"):
        raise EngineError(NEEDS_EXTRA)
    version = importlib.metadata.version("triton")
    name, model = name or os.environ.get("TENFUSE_TARGET"), None
    if (name or INTERPRETER) == INTERPRETER and os.environ.get("TRITON_INTERPRET") == "1":
        return CudaTarget(INTERPRETER, version)
    if not name:
        from tenfuse.runtime.cuda import driver

        ordinal = driver.current_ordinal()
        name, model = driver.architecture(ordinal), driver.model_name(ordinal)
    if not re.fullmatch(r"sm_\d+", name) or int(name[3:]) < _OLDEST:
        raise ValueError(f'device="cuda" takes a target from "sm_{_OLDEST}" on, not {name!r}')
    return CudaTarget(name, version, model)


def build(
    target: CudaTarget, names: Mapping[TritonKernel, str], hardware: GpuHardware
) -> dict[TritonKernel, Binary]:
    with ThreadPoolExecutor(runtime.get_num_threads()) as pool:
        return dict(zip(names, pool.map(partial(_build, target, hardware), names, names.values())))


def _build(target: CudaTarget, hardware: GpuHardware, kernel: TritonKernel, name: str) -> Binary:
    if target.name == INTERPRETER:
        return Binary(kernel.named(name).encode(), 0)
    from tenfuse.backends.gpu.assembly import assemble

    # Only Triton knows which loads it keeps in flight, and so how much memory each stage takes.
    for stages in range(kernel.stages, 0, -1):
        compiled = assemble(kernel._replace(stages=stages), name, target.name)
        if compiled.metadata.shared <= hardware.shared_bytes:
            break
    return Binary(compiled.asm["cubin"], compiled.metadata.shared)

"""What kernels are built for, and the building of them."""

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tenfuse import runtime
from tenfuse.backends.gpu.kernels import Kernel
from tenfuse.errors import EngineError
from tenfuse.runtime.cuda.plan import INTERPRETER, NEEDS_EXTRA

_OLDEST = 80
_ROOMY = ("sm_90", "sm_100", "sm_103")  # In shared memory. Code for sm_80 must run on sm_86 too.


class Target(NamedTuple):
    """`tuned_on` is the model of the GPU at hand, if tiles are to be timed on it."""

    name: str
    triton_version: str
    tuned_on: str | None = None


def resolve_target(name: str | None) -> Target:
    """By default the GPU at hand, or under `TRITON_INTERPRET=1` Triton's interpreter."""
    if not importlib.util.find_spec("triton"):
        raise EngineError(NEEDS_EXTRA)
    version = importlib.metadata.version("triton")
    name, model = name or os.environ.get("TENFUSE_TARGET"), None
    if not name and os.environ.get("TRITON_INTERPRET") == "1":
        return Target(INTERPRETER, version)
    if not name:
        from tenfuse.runtime.cuda import driver

        ordinal = driver.current_ordinal()
        name, model = driver.architecture(ordinal), driver.model_name(ordinal)
    if not re.fullmatch(r"sm_\d+", name) or int(name[3:]) < _OLDEST:
        raise ValueError(f'device="cuda" takes a target from "sm_{_OLDEST}" on, not {name!r}')
    return Target(name, version, model)


def build(target: Target, names: Mapping[Kernel, str]) -> dict[Kernel, tuple[bytes, int]]:
    """Each kernel's code, and the shared memory that each of its blocks needs."""
    with ThreadPoolExecutor(runtime.get_num_threads()) as pool:
        return dict(zip(names, pool.map(partial(_build, target), names, names.values())))


def _build(target: Target, kernel: Kernel, name: str) -> tuple[bytes, int]:
    if target.name == INTERPRETER:
        return kernel.named(name).encode(), 0
    from tenfuse.backends.gpu.assembly import assemble

    # Only Triton knows which loads it keeps in flight, and so how much room each stage takes.
    room = (227 if target.name in _ROOMY else 99) << 10
    for stages in range(kernel.stages, 0, -1):
        compiled = assemble(kernel._replace(stages=stages), name, target.name)
        if compiled.metadata.shared <= room:
            break
    return compiled.asm["cubin"], compiled.metadata.shared

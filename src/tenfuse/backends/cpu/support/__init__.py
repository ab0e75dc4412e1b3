"""The native library that every CPU program runs with: thread pool, Python shim and allocator."""

from functools import cache

from tenfuse.backends.cpu.support.allocator import ALLOCATOR_IR
from tenfuse.backends.cpu.support.clock import CLOCK_IR
from tenfuse.backends.cpu.support.host import HOST_IR
from tenfuse.backends.cpu.support.pool import pool_ir
from tenfuse.backends.cpu.support.shim import SHIM_IR
from tenfuse.backends.cpu.target import Target, compile_object, describe
from tenfuse.cache import cached


@cache
def support_object(target: Target) -> bytes:
    """The value for `CompiledProgram.support`.

    It is the same for all targets of an architecture, so that their programs share one pool.
    """
    baseline = describe(target.triple, "generic", "")
    text = pool_ir(target.triple.partition("-")[0]) + CLOCK_IR + SHIM_IR + HOST_IR + ALLOCATOR_IR
    return cached(f"support {target.triple}", lambda: compile_object(text, baseline))

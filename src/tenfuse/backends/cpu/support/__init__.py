"""The native library that every CPU program runs with: thread pool, Python shim and allocator."""

import ctypes
import re
from functools import cache

from tenfuse.backends.cpu.llvm import Module
from tenfuse.backends.cpu.support.allocator import ALLOCATOR_IR
from tenfuse.backends.cpu.support.arguments import define_arguments
from tenfuse.backends.cpu.support.builder import c_string
from tenfuse.backends.cpu.support.clock import CLOCK_IR
from tenfuse.backends.cpu.support.guards import define_guards
from tenfuse.backends.cpu.support.host import HOST_IR
from tenfuse.backends.cpu.support.interrupts import INTERRUPT_GLOBALS, define_interrupts
from tenfuse.backends.cpu.support.pool import pool_ir
from tenfuse.backends.cpu.support.results import define_results
from tenfuse.backends.cpu.support.shim import define_shim
from tenfuse.backends.cpu.target import Target, compile_object, describe
from tenfuse.cache import cached
from tenfuse.runtime.native import BUILTINS, Globals


@cache
def support_object(target: Target) -> bytes:
    """The value for `CompiledProgram.support`.

    It is the same for all targets of an architecture, so that their programs share one pool.
    """
    baseline = describe(target.triple, "generic", "")
    return cached(f"support {target.triple}", lambda: compile_object(_text(baseline), baseline))


def _text(target: Target) -> str:
    module = Module(target)
    for define in (define_arguments, define_results, define_interrupts, define_shim, define_guards):
        define(module)
    methods = [  # Each is a `PyMethodDef`.
        f"@tenfuse_{name} = global {{ ptr, ptr, i32, ptr }} "
        f"{{ ptr {c_string(module, name)}, ptr @{name}, i32 {flags}, ptr null }}"
        for name, flags in BUILTINS.items()
    ]
    shared = f"@tenfuse_globals = dso_local global [{ctypes.sizeof(Globals)} x i8] zeroinitializer"
    written = pool_ir(target.triple.partition("-")[0]), CLOCK_IR, HOST_IR, ALLOCATOR_IR
    parts = *written, INTERRUPT_GLOBALS, f"{shared}, align 64", *methods, str(module)
    return _without_repeated_declarations("\n".join(parts))


def _without_repeated_declarations(text: str) -> str:
    declaration = re.compile(r"^declare [^@]*@([\w.]+).*$", re.MULTILINE)
    lines = {found[1]: found[0] for found in declaration.finditer(text)}
    return "\n".join([*lines.values(), declaration.sub("", text)])

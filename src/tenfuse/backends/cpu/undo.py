"""The function behind a `Save` statement, which adds to an argument's undo log."""

import numpy as np

from tenfuse.backends.cpu.llvm import Module, Vec
from tenfuse.backends.cpu.point import Point
from tenfuse.ir.dtypes import INT64
from tenfuse.loopir.statements import IS_COPIED, LOG_LENGTH, Save, WriteLog


def emit_save(stmt: Save, point: Point, name: str) -> None:
    function = point.function
    if name not in function.module.functions:
        _define(function.module, name, stmt.log)
    wants_copy = function.constant(stmt.address is None)
    address = function.constant(0) if stmt.address is None else point.value(stmt.address)
    pointers = ", ".join(f"ptr {point.pointers[buffer]}" for buffer in stmt.log)
    log = stmt.log
    sizes = map(point.integers.first, (log.addresses.length, log.argument.span[0], log.copy.nbytes))
    integers = ", ".join(each.typed for each in (address, wants_copy, *sizes))
    function.do(f"call void @{name}({pointers}, {integers})")


def _define(module: Module, name: str, log: WriteLog) -> None:
    types = [*["ptr"] * len(log), *["i64"] * 5]
    function = module.function(name, types, internal=True, attributes="noinline")
    argument, state, addresses, values, copy, *integers = function.arguments
    address, wants_copy, entries, low, nbytes = (
        Vec(function, integer, INT64) for integer in integers
    )
    bits = np.dtype(f"u{log.argument.dtype.itemsize}")
    length_field = function.address(state, LOG_LENGTH, INT64)
    copied_field = function.address(state, IS_COPIED, INT64)
    length = function.load(length_field, INT64)
    with function.branch(function.load(copied_field, INT64).eq(0)):
        has_room = length < entries
        with function.branch(has_room & wants_copy.eq(0)) as branch:
            element = function.load(function.address(argument, address, bits), bits)
            function.store(function.address(addresses, length, INT64), address)
            function.store(function.address(values, length, bits), element)
            function.store(length_field, length + 1)
            branch.otherwise()
            lowest = function.address(argument, low, bits)
            module.declare("memcpy", "ptr", ["ptr", "ptr", "i64"])
            function.emit(f"call ptr @memcpy(ptr {copy}, ptr {lowest}, {nbytes.typed})")
            function.store(copied_field, function.constant(1))
    function.do("ret void")

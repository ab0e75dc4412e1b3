"""Runs a function of `Vec`s over NumPy arrays, for the tests and tools of the CPU back end."""

import ctypes
import struct

import llvmlite.binding as binding
import numpy as np

from tenfuse.backends.cpu.llvm import Module, Vec
from tenfuse.backends.cpu.target import NAMED_TARGETS, compile_object, describe, host_target
from tenfuse.ir.dtypes import INT64

HOST = host_target()
FOREIGN = NAMED_TARGETS["aarch64" if HOST.is_x86 else "x86-64-v4"]
RUNNABLE = {"host": HOST}
if HOST.is_x86:
    RUNNABLE["x86-64-v2"] = describe(HOST.triple, "x86-64-v2", "+sse4.2")
if HOST.has_mask_registers:
    RUNNABLE |= {name: NAMED_TARGETS[name] for name in ("x86-64-v3", "x86-64-v4")}


def undefined_symbols(elf):
    """The names that a 64-bit ELF object uses and does not define."""
    (start,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    sections = [struct.unpack_from("<IIQQQQI", elf, start + 64 * at) for at in range(count)]
    *_, offset, size, link = next(section for section in sections if section[1] == 2)
    names = elf[sections[link][4] :]
    symbols = struct.iter_unpack("<IBBHQQ", elf[offset : offset + size])
    return [
        names[name : names.index(0, name)].decode()
        for name, _, _, section, _, _ in symbols
        if name and not section
    ]


def load(module, **options):
    """Compile a module, and return a function from a name and ctypes types to its code."""
    code = compile_object(module, module.target, **options)
    assert undefined_symbols(code) == []
    jit = binding.create_lljit_compiler()
    builder = binding.JITLibraryBuilder().add_object_img(code)
    for name, function in module.functions.items():
        if not str(function).startswith("define internal"):
            builder.export_symbol(name)
    library = builder.link(jit, "kernels")

    def find(name, *signature):
        function = ctypes.CFUNCTYPE(*signature)(library[name])
        function.owners = (library, jit)
        return function

    return find


def map_module(body, dtypes, lanes, target):
    """A loop that stores each of `body(*operands)`; and the dtypes of those results."""
    module = Module(target)
    function = module.function("map", ["i64", "ptr"])
    count, table = function.arguments

    def pointer(at):
        return function.pure(f"load ptr, ptr {function.address(table, at, INT64)}")

    inputs = [pointer(at) for at in range(len(dtypes))]
    with function.loop(0, Vec(function, count, INT64), lanes) as loop:
        operands = [
            function.load(function.address(base, loop.index, dtype), dtype, lanes)
            for base, dtype in zip(inputs, dtypes)
        ]
        results = body(*operands)
        for at, result in enumerate(results, len(dtypes)):
            place = function.address(pointer(at), loop.index, result.dtype)
            function.store(place, result.splat(lanes))
    function.do("ret void")
    return module, [result.dtype for result in results]


def prepare(body, arrays, lanes, target=HOST):
    """A call that maps `body` over 1-D arrays, and the arrays that it fills."""
    module, dtypes = map_module(body, [array.dtype for array in arrays], lanes, target)
    code = load(module)("map", None, ctypes.c_int64, ctypes.c_void_p)
    count = len(arrays[0])
    padded = -(-count // lanes) * lanes
    buffers = [np.resize(array, padded) for array in arrays]
    buffers += [np.empty(padded, dtype) for dtype in dtypes]
    table = (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers))
    table.owners = buffers
    return lambda: code(padded, table), [buffer[:count] for buffer in buffers[len(arrays) :]]


def run(body, arrays, lanes, target=HOST):
    """The arrays that `body`, a function from `Vec`s to a list of them, gives."""
    call, results = prepare(body, arrays, lanes, target)
    call()
    return results


def assert_identical(actual, expected, context=""):
    """The same dtype and bits, except that one NaN is as good as another."""
    assert actual.dtype == expected.dtype, context
    word = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    wrong = np.flatnonzero((actual.view(word) != expected.view(word)) & ~both_nan)[:5]
    assert not len(wrong), f"{context} at {wrong}: {actual[wrong]}, not {expected[wrong]}"

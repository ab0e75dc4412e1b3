"""Builds functions that handle Python's objects. Every value is a 64-bit word, addresses too."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from tenfuse.backends.cpu.llvm import INT32, Module, Vec
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.runtime.native import Globals
from tenfuse.runtime.objects import ArrayFields

Word: TypeAlias = Vec | int
WORD = 8  # Bytes.

# The result and the parameters of each outside function. Python's are in the stable ABI from 3.12
# on, but for those of contexts and functions, which are public.
_SIGNATURES = {
    "memcpy": "ptr ptr ptr i64",
    "memset": "ptr ptr i32 i64",
    "pthread_create": "i32 ptr ptr ptr ptr",
    "pthread_detach": "i32 i64",
    "sched_yield": "i32",
    "sigaction": "i32 i32 ptr ptr",
    "usleep": "i32 i32",
    "Py_DecRef": "void ptr",
    "Py_IncRef": "void ptr",
    "PyBytes_FromStringAndSize": "ptr ptr i64",
    "PyCFunction_NewEx": "ptr ptr ptr ptr",
    "PyContext_Enter": "i32 ptr",
    "PyContext_Exit": "i32 ptr",
    "PyDict_GetItemWithError": "ptr ptr ptr",
    "PyDict_New": "ptr",
    "PyErr_Clear": "void",
    "PyErr_ExceptionMatches": "i32 ptr",
    "PyErr_Fetch": "void ptr ptr ptr",
    "PyErr_Occurred": "ptr",
    "PyErr_Restore": "void ptr ptr ptr",
    "PyErr_SetInterrupt": "void",
    "PyEval_RestoreThread": "void ptr",
    "PyEval_SaveThread": "ptr",
    "PyFunction_GetCode": "ptr ptr",
    "PyFunction_GetGlobals": "ptr ptr",
    "PyList_Append": "i32 ptr ptr",
    "PyList_GetItem": "ptr ptr i64",
    "PyList_New": "ptr i64",
    "PyList_SetItem": "i32 ptr i64 ptr",
    "PyList_SetSlice": "i32 ptr i64 i64 ptr",
    "PyList_Size": "i64 ptr",
    "PyLong_AsLong": "i64 ptr",
    "PyObject_CallMethod": "ptr ptr ptr ptr ...",
    "PyObject_GetAttr": "ptr ptr ptr",
    "PyObject_GetAttrString": "ptr ptr ptr",
    "PyObject_GetItem": "ptr ptr ptr",
    "PyObject_IsTrue": "i32 ptr",
    "PyObject_RichCompareBool": "i32 ptr ptr i32",
    "PyObject_Size": "i64 ptr",
    "PyObject_Vectorcall": "ptr ptr ptr i64 ptr",
    "PyThread_get_thread_ident": "i64",
    "PyTuple_GetItem": "ptr ptr i64",
    "PyTuple_Size": "i64 ptr",
    "PyType_IsSubtype": "i32 ptr ptr",
}


class Record:
    """A ctypes structure at an address. Each attribute loads the field of that name."""

    def __init__(self, code: Code, kind: Any, address: Vec) -> None:
        self._code, self._kind, self.address = code, kind, address

    def at(self, name: str) -> Vec:
        offset: int = getattr(self._kind, name).offset
        return self.address + offset

    def __getattr__(self, name: str) -> Vec:
        if getattr(self._kind, name).size == WORD:
            return self._code.load(self.at(name))
        pointer = self._code.pointer(self.at(name))
        return self._code.function.load(pointer, INT32).convert("sext", INT64)

    def set(self, **values: Word) -> None:
        for name, value in values.items():
            self._code.store(self.at(name), value)


class Code:
    """A function of words that returns one. Only names that begin with "tenfuse_" are exported."""

    def __init__(self, module: Module, name: str, arity: int, returns: str = "i64") -> None:
        is_internal = not name.startswith("tenfuse_")
        self.function = module.function(name, ["i64"] * arity, returns, internal=is_internal)
        self.arguments = [Vec(self.function, each, INT64) for each in self.function.arguments]
        self.branch, self.loop = self.function.branch, self.function.loop
        self._returns = returns

    def word(self, value: Word) -> Vec:
        if isinstance(value, int):
            return self.function.constant(value)
        return value.convert("zext", INT64) if value.dtype == BOOL else value

    # Memory

    def pointer(self, address: Word) -> str:
        return self.function.pure(f"inttoptr {self.word(address).typed} to ptr")

    def address_of(self, pointer: str) -> Vec:
        return Vec(self.function, self.function.pure(f"ptrtoint ptr {pointer} to i64"), INT64)

    def load(self, address: Vec, index: Word = 0) -> Vec:
        return self.function.load(self.pointer(address + index * WORD), INT64)

    def store(self, address: Vec, value: Word, index: Word = 0) -> None:
        self.function.store(self.pointer(address + index * WORD), self.word(value))

    def stack(self, *values: Word, length: int = 0) -> Vec:
        """The address of words on the stack, which begin with `values`."""
        words = self.function.alloca(f"[{max(length, len(values))} x i64]", WORD)
        for index, value in enumerate(values):
            self.store(self.address_of(words), value, index)
        return self.address_of(words)

    def text(self, value: str) -> Vec:
        """The address of a C string."""
        return self.address_of(c_string(self.function.module, value))

    def record(self, kind: Any, address: Vec) -> Record:
        return Record(self, kind, address)

    @contextmanager
    def rows(self, kind: Any, table: Vec, count: Vec) -> Iterator[tuple[Vec, Record]]:
        """A loop over a table of structures, with each one's index."""
        with self.loop(0, count) as loop:
            yield loop.index, self.record(kind, table + loop.index * ctypes.sizeof(kind))

    # Objects

    @property
    def globals(self) -> Record:
        return self.record(Globals, self.address_of("@tenfuse_globals"))

    def type_of(self, item: Vec) -> Vec:
        return self.load(item + self.globals.header_bytes, -1)

    def array(self, item: Vec) -> Record:
        return self.record(ArrayFields, item + self.globals.header_bytes)

    def new_reference(self, item: Vec) -> Vec:
        self.call("Py_IncRef", item)
        return item

    def call_method(self, owner: Vec, name: str, codes: str = "", *values: Word) -> Vec:
        """`codes` describes the arguments, as for `Py_BuildValue`."""
        return self.call("PyObject_CallMethod", owner, self.text(name), self.text(codes), *values)

    def table_of(self, bound: Vec) -> Vec:
        """The address that a built-in function has been bound to; see `Support.bind`."""
        return self.call("PyLong_AsLong", self.call("PyTuple_GetItem", bound, 0))

    # Control

    def call(self, name: str, *values: Word) -> Vec:
        """Calls an outside function, or one that a `Code` defines."""
        if name not in _SIGNATURES:
            return self.call_at(f"@{name}", " ".join(["i64"] * (1 + len(values))), *values)
        returns, *parameters = _SIGNATURES[name].split()
        self.function.module.declare(name, returns, parameters)
        return self.call_at(f"@{name}", _SIGNATURES[name], *values)

    def call_at(self, callee: str | Vec, signature: str, *values: Word) -> Vec:
        function, (returns, *parameters) = self.function, signature.split()
        types = [each for each in parameters if each != "..."] + ["i64"] * len(values)
        operands = ", ".join(map(self._as, types, values))
        target = callee if isinstance(callee, str) else self.pointer(callee)
        instruction = f"call {returns} ({', '.join(parameters)}) {target}({operands})"
        if returns == "void":
            function.do(instruction)
            return self.word(0)
        result = function.emit(instruction)
        if returns == "i32":
            return Vec(function, result, INT32).convert("sext", INT64)
        return self.address_of(result) if returns == "ptr" else Vec(function, result, INT64)

    def _as(self, type_: str, value: Word) -> str:
        if type_ == "ptr":
            return f"ptr {self.pointer(value)}"
        word = self.word(value)
        return (word.convert("trunc", INT32) if type_ == "i32" else word).typed

    def finish(self, value: Word) -> None:
        """Returns, as the last thing in the function."""
        self.function.do(f"ret {self._as(self._returns, value)}")

    def leave(self, value: Word) -> None:
        """Returns from inside a branch."""
        self.finish(value)
        self.function.start(self.function.label("unreached"))

    def leave_if(self, condition: Vec, value: Word) -> None:
        with self.branch(condition, rare=True):
            self.leave(value)


def c_string(module: Module, value: str) -> str:
    return module.constant(np.frombuffer(value.encode() + b"\0", np.uint8))

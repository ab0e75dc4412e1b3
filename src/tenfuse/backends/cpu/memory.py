"""Emits what finds a program's buffers: the arena's layout on entry, and the heap's blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tenfuse.backends.cpu import elementwise
from tenfuse.backends.cpu.context import field, pointer_at, pointer_in
from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.sizes import Atom, Size, Symbol, constant_part, terms
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.index_arithmetic import primitive_of
from tenfuse.loopir.statements import Allocate, LoopProgram, allocated_in, users_of
from tenfuse.runtime.native import ALIGNMENT

_TOO_LARGE = 2**63 - 1


class CheckedSizes:
    """Emits sizes, and notes whether any step of them has overflowed."""

    def __init__(self, function: Function, bound: Mapping[Symbol, Vec]) -> None:
        self.function, self.bound = function, dict(bound)
        self.overflows = function.constant(False, BOOL)

    def value(self, size: Size) -> Vec:
        total = self._constant(constant_part(size))
        for atom, factor in terms(size).items():
            term = self._atom(atom)
            term = term if factor == 1 else self.step("mul", term, self._constant(factor))
            total = term if total.text == "0" else self.step("add", total, term)
        return total

    def step(self, operation: str, a: Vec, b: Vec) -> Vec:
        """`a` and `b`, under "add" or "mul"."""
        function, name, pair = self.function, f"llvm.s{operation}.with.overflow.i64", "{i64, i1}"
        function.module.declare(name, pair, ["i64", "i64"])
        both = function.pure(f"call {pair} @{name}({a.typed}, {b.typed})")
        self.overflows |= Vec(function, function.pure(f"extractvalue {pair} {both}, 1"), BOOL)
        return Vec(function, function.pure(f"extractvalue {pair} {both}, 0"), INT64)

    def saturated(self, value: Vec) -> Vec:
        return self.overflows.select(self.function.constant(_TOO_LARGE), value)

    def _constant(self, number: int) -> Vec:
        if abs(number) > _TOO_LARGE:
            self.overflows = self.function.constant(True, BOOL)
        return self.function.constant(number)

    def _atom(self, atom: Atom) -> Vec:
        if isinstance(atom, Symbol):
            return self.bound[atom]
        (a, b), primitive = map(self.value, atom.operands), primitive_of(atom)
        if primitive == "multiply":
            return self.step("mul", a, b)
        is_division = primitive in ("floor_divide", "remainder")
        return elementwise.apply(primitive, a, b.intrinsic("smax", 1) if is_division else b)


class Share(NamedTuple):
    """One thread's part of a block of the heap."""

    block: Vec
    pointer: str
    nbytes: Vec


class Memory:
    """The memory of the `main` function's run, whose first instructions this emits.

    `variables` are the values of the inputs' sizes and strides.
    """

    def __init__(self, program: LoopProgram, main: Function, variables: Iterable[Symbol]) -> None:
        self.program, self.main = program, main
        self.slots, self.context = main.arguments
        given = [*program.inputs, *program.outputs, *program.constants]
        self._slots = {buffer: k for k, buffer in enumerate(given)}
        self.allocated = allocated_in(program.body)
        sizes = pointer_in(main, self.context, "sizes")
        self.variables = {
            symbol: main.load(main.address(sizes, k, INT64), INT64)
            for k, symbol in enumerate(variables)
        }
        # Hundreds of offsets in registers would slow their allocation, so they lie in a table.
        buffers = [*users_of(program.body), *(b for log in program.undo_logs for b in log)]
        wanted = (program.shared_bytes, program.private_bytes, *(b.offset for b in buffers))
        varying = dict.fromkeys(size for size in wanted if not isinstance(size, int))
        self._entries: dict[Size, int] = {size: k for k, size in enumerate(varying)}
        self._lay_out()

    def _lay_out(self) -> None:
        program, main = self.program, self.main
        if (program.shared_bytes, program.private_bytes, program.wide_sizes) == (0, 0, []):
            return
        sizes = CheckedSizes(main, self.variables)
        for size in program.wide_sizes:
            sizes.value(size)
        for symbol, size in program.layout.items():
            sizes.bound[symbol] = sizes.value(size)
        if self._entries:
            table = main.alloca(f"[{len(self._entries)} x i64]", 8)
            main.do(f"store ptr {table}, ptr {field(main, self.context, 'layout')}")
            for size, entry in self._entries.items():
                main.store(main.address(table, entry, INT64), sizes.value(size))
        private = sizes.step("mul", sizes.value(program.private_bytes), self._threads())
        total = sizes.step("add", sizes.value(program.shared_bytes), private)
        self._reserve(0, sizes.saturated(total), keep=False)
        arena = main.emit(f"load ptr, ptr {self._row(0)}")
        main.do(f"store ptr {arena}, ptr {field(main, self.context, 'arena')}")

    def pointer(self, buffer: Buffer) -> str:
        """Where a buffer that is not private lies now, for the main function."""
        main = self.main
        if buffer.block:
            return main.emit(f"load ptr, ptr {self._row(buffer.block)}")
        if buffer in self.allocated:
            return main.emit(
                f"load ptr, ptr {main.address(self.slots, self._slots[buffer], INT64)}"
            )
        if buffer in self._slots:
            return pointer_at(main, self.slots, self._slots[buffer])
        arena = pointer_in(main, self.context, "arena")
        return main.address(arena, self._offset(main, self.context, buffer.offset))

    def private_pointer(self, task: Function, context: str, worker: Vec, buffer: Buffer) -> str:
        """Where the `worker`'s own `buffer` lies in the arena."""
        shared, each, offset = (
            self._offset(task, context, size)
            for size in (self.program.shared_bytes, self.program.private_bytes, buffer.offset)
        )
        own = task.address(pointer_in(task, context, "arena"), worker * each + shared)
        return task.address(own, offset)

    def capacity(self, buffer: Buffer) -> Vec:
        """How many elements a buffer that grows holds now."""
        assert buffer.block
        nbytes = self.main.load(self._row(buffer.block, 1), INT64)
        return nbytes.binary("udiv", buffer.dtype.itemsize)

    def allocate(self, stmt: Allocate, bound: Mapping[Symbol, Vec]) -> None:
        buffer, sizes = stmt.buffer, CheckedSizes(self.main, bound)
        nbytes = sizes.value(stmt.nbytes).intrinsic("smax", 0)
        if buffer.space is Space.PRIVATE:
            each = sizes.step("add", nbytes, nbytes.like(ALIGNMENT - 1)) & -ALIGNMENT
            nbytes = sizes.step("mul", each, self._threads())
        if buffer.block:
            self._reserve(buffer.block, sizes.saturated(nbytes), keep=stmt.rows is not None)
        else:
            self._ask(-1 - self.program.outputs.index(buffer), sizes.saturated(nbytes), keep=False)

    def share(self, task: Function, context: str, worker: Vec, block: Vec) -> Share:
        """The `worker`'s part of a block, for a buffer that the task allocates."""
        row = task.address(pointer_in(task, context, "blocks"), block * 2, INT64)
        threads = task.load(field(task, context, "threads"), INT64)
        nbytes = task.load(task.address(row, 1, INT64), INT64).binary("udiv", threads) & -ALIGNMENT
        return Share(
            block, task.address(task.emit(f"load ptr, ptr {row}"), worker * nbytes), nbytes
        )

    def widen_shares(self, block: Vec, wanted: Vec) -> None:
        """Gives each thread twice the bytes that one has wanted, so that it seldom asks again."""
        sizes = CheckedSizes(self.main, {})
        each = sizes.step("add", wanted, wanted.like(ALIGNMENT))
        self._ask(block, sizes.saturated(sizes.step("mul", each, self._threads() * 2)), keep=False)

    def swap(self, first: Buffer, second: Buffer) -> None:
        """Two buffers of the heap exchange their blocks."""
        assert first.block and second.block
        rows = self._row(first.block), self._row(second.block)
        for row, contents in zip(rows, [self.main.load(row, INT64, 2) for row in rows[::-1]]):
            self.main.store(row, contents)

    def _offset(self, function: Function, context: str, size: Size) -> Vec | int:
        if isinstance(size, int):
            return size
        table = pointer_in(function, context, "layout")
        entry = function.address(table, self._entries[size], INT64)
        return Vec(function, function.pure(f"load i64, ptr {entry}"), INT64)

    def _threads(self) -> Vec:
        return self.main.load(field(self.main, self.context, "threads"), INT64)

    def _row(self, block: int, column: int = 0) -> str:
        table = pointer_in(self.main, self.context, "blocks")
        return self.main.address(table, 2 * block + column, INT64)

    def _reserve(self, block: int, nbytes: Vec, keep: bool) -> None:
        with self.main.branch(nbytes > self.main.load(self._row(block, 1), INT64), rare=True):
            self._ask(block, nbytes, keep)

    def _ask(self, block: int | Vec, nbytes: Vec, keep: bool) -> None:
        main, allocate = self.main, pointer_in(self.main, self.context, "allocate")
        number = main.constant(block) if isinstance(block, int) else block
        operands = f"ptr {self.context}, {number.typed}, {nbytes.typed}, i64 {int(keep)}"
        status = Vec(main, main.emit(f"call i32 {allocate}({operands})"), INT32)
        with main.branch(status.ne(0), rare=True):
            main.do(f"ret {status.typed}")
            main.start(main.label("unreached"))

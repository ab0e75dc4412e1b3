"""An exported program's context: how it is made and destroyed, and how its memory grows."""

import ctypes
import errno
import mmap
from collections.abc import Sequence

from tenfuse.backends.cpu.context import as_integer, field
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.standalone.libc import (
    CLOSE_ON_EXEC,
    MADV_HUGEPAGE,
    MREMAP_MAYMOVE,
    call_c,
)
from tenfuse.backends.cpu.standalone.preconditions import NO_MEMORY, refuse_if, return_if
from tenfuse.backends.cpu.standalone.signature import Signature
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import LARGEST_SIZE
from tenfuse.runtime.heap import SLACK
from tenfuse.runtime.native import RunContext
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.system import HUGE_PAGE
from tenfuse.runtime.threads import MAX_THREADS

_PAGE = 4096


class ExportedContext:
    """The runtime's `RunContext`, and after it tables of words.

    The table of blocks has a further row for each output. That is the context's own memory if the
    output is lent, and otherwise the room that the caller has given it.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature, self.program = signature, (program := signature.program)
        self._first_constant = len(program.inputs) + len(output_buffers(program))
        lengths = {
            "weights": 1,
            "never": 1,  # The flag for Ctrl-C.
            "sizes": len(program.variables),
            "blocks": 2 * (program.blocks + len(program.outputs)),
            "slots": self._first_constant + len(program.constants),
        }
        self._starts, self._nbytes = {}, ctypes.sizeof(RunContext)
        for table, length in lengths.items():
            self._starts[table] = self._nbytes
            self._nbytes += 8 * length

    def word(self, function: Function, context: str, table: str, position: int = 0) -> str:
        return function.address(context, self._starts[table] + 8 * position)

    def output_row(self, function: Function, context: str, position: int) -> str:
        return self.word(function, context, "blocks", 2 * (self.program.blocks + position))

    def define(self, module: Module, name: str, weights_bytes: int, offsets: Sequence[int]) -> None:
        """Defines the header's `create`, `create_mapped` and `destroy`."""
        _define_grow(module)
        self._define_allocate(module)
        self._define_destroy(module, name, weights_bytes)
        self._define_create(module, name, weights_bytes, offsets)
        for suffix, mapped in (("create", "false"), ("create_mapped", "true")):
            create = module.function(f"{name}_{suffix}", ["ptr", "i32"], "ptr")
            path, threads = create.arguments
            context = create.emit(f"call ptr @create(ptr {path}, i32 {threads}, i1 {mapped})")
            create.do(f"ret ptr {context}")

    def _define_create(
        self, module: Module, name: str, weights_bytes: int, offsets: Sequence[int]
    ) -> None:
        create = module.function("create", ["ptr", "i32", "i1"], "ptr", internal=True)
        path, count, mapped = create.arguments
        threads = Vec(create, count, INT32).convert("sext", INT64)
        with create.branch((threads < 1) | (threads > MAX_THREADS)):
            _fail(create, errno.EINVAL)
        file = call_c(create, "i32", "open", f"ptr {path}", f"i32 {CLOSE_ON_EXEC}")
        return_if(create, Vec(create, file, INT32) < 0, "ptr null")
        weights = create.emit(f"call ptr @weights(i32 {file}, i1 {mapped})")
        call_c(create, "i32", "close", f"i32 {file}")
        return_if(create, as_integer(create, weights).eq(0), "ptr null")
        context = call_c(create, "ptr", "calloc", "i64 1", f"i64 {self._nbytes}")
        with create.branch(as_integer(create, context).eq(0)):
            call_c(create, "i32", "munmap", f"ptr {weights}", f"i64 {weights_bytes}")
            _fail(create, errno.ENOMEM)

        pointers = {
            "parallel": "@tenfuse.parallel",
            "pool": field(create, context, "threads"),
            "interrupt": self.word(create, context, "never"),
            "sizes": self.word(create, context, "sizes"),
            "blocks": self.word(create, context, "blocks"),
            "allocate": "@allocate",
        }
        for member, pointer in pointers.items():
            create.do(f"store ptr {pointer}, ptr {field(create, context, member)}")
        create.store(field(create, context, "threads"), threads)
        create.do(f"store ptr {weights}, ptr {self.word(create, context, 'weights')}")
        for slot, offset in enumerate(offsets, start=self._first_constant):
            constant = create.address(weights, offset)
            create.do(f"store ptr {constant}, ptr {self.word(create, context, 'slots', slot)}")

        # An arena of a fixed size is made now, so that no run asks the system for it.
        shared, private = self.program.shared_bytes, self.program.private_bytes
        if isinstance(shared, int) and isinstance(private, int):
            status = _grow(create, pointers["blocks"], threads * private + shared)
            with create.branch(status.ne(0)):
                create.do(f"call void @{name}_destroy(ptr {context})")
                _fail(create, errno.ENOMEM)
        create.do(f"ret ptr {context}")

    def _define_destroy(self, module: Module, name: str, weights_bytes: int) -> None:
        destroy = module.function(f"{name}_destroy", ["ptr"])
        (context,) = destroy.arguments
        return_if(destroy, as_integer(destroy, context).eq(0), "void")
        with destroy.loop(0, self.program.blocks) as loop:
            table = self.word(destroy, context, "blocks")
            _release(destroy, destroy.address(table, loop.index * 2, INT64))
        for output in self.signature.outputs:
            if output.is_lent:
                _release(destroy, self.output_row(destroy, context, output.position))
        weights = destroy.emit(f"load ptr, ptr {self.word(destroy, context, 'weights')}")
        call_c(destroy, "i32", "munmap", f"ptr {weights}", f"i64 {weights_bytes}")
        call_c(destroy, "void", "free", f"ptr {context}")
        destroy.do("ret void")

    def _define_allocate(self, module: Module) -> None:
        """The `allocate` of `runtime/cpu.py`."""
        allocate = module.function("allocate", ["ptr", "i64", "i64", "i64"], "i32", internal=True)
        context, *integers = allocate.arguments
        block, nbytes, keep = (Vec(allocate, each, INT64) for each in integers)
        for output in self.signature.outputs:
            if None not in self.program.outputs[output.position].shape:
                continue
            with allocate.branch(block.eq(-1 - output.position)):
                row = self.output_row(allocate, context, output.position)
                if output.is_lent:  # Even an empty one gets an address.
                    status = _grow(allocate, row, nbytes.intrinsic("smax", 1), keep)
                    refuse_if(allocate, status.ne(0), NO_MEMORY)
                address, room = contents_of(allocate, row)
                refuse_if(allocate, nbytes > room, NO_MEMORY)
                slot = len(self.program.inputs) + output.position
                allocate.store(self.word(allocate, context, "slots", slot), address)
                allocate.do("ret i32 0")
                allocate.start(allocate.label("unreached"))
        row = allocate.address(self.word(allocate, context, "blocks"), block * 2, INT64)
        allocate.do(f"ret {_grow(allocate, row, nbytes, keep).typed}")


def contents_of(function: Function, row: str) -> list[Vec]:
    """The address and the size in a row of the table of blocks."""
    return [function.load(function.address(row, column, INT64), INT64) for column in (0, 1)]


def set_row(function: Function, row: str, address: Vec, nbytes: Vec) -> None:
    for column, value in enumerate((address, nbytes)):
        function.store(function.address(row, column, INT64), value)


def _fail(function: Function, number: int) -> None:
    """Sets `errno`, and returns null."""
    function.do(f"store i32 {number}, ptr {call_c(function, 'ptr', '__errno_location')}")
    function.do("ret ptr null")
    function.start(function.label("unreached"))


def _release(function: Function, row: str) -> None:
    _, size = contents_of(function, row)
    with function.branch(size.ne(0)):
        call_c(
            function, "i32", "munmap", f"ptr {function.emit(f'load ptr, ptr {row}')}", size.typed
        )
        set_row(function, row, size.like(0), size.like(0))


def _grow(function: Function, row: str, nbytes: Vec, keep: Vec | int = 0) -> Vec:
    operands = f"ptr {row}, {nbytes.typed}, {nbytes.like(keep).typed}"
    return Vec(function, function.emit(f"call i32 @grow({operands})"), INT32)


def _define_grow(module: Module) -> None:
    """`i32 @grow(ptr row, i64 nbytes, i64 keep)` gives a block at least that size."""
    grow = module.function("grow", ["ptr", "i64", "i64"], "i32", internal=True)
    row, *integers = grow.arguments
    nbytes, keep = (Vec(grow, each, INT64) for each in integers)
    return_if(grow, nbytes <= contents_of(grow, row)[1], "i32 0")
    refuse_if(grow, nbytes > LARGEST_SIZE, NO_MEMORY)
    with grow.branch(keep.eq(0)):
        _release(grow, row)
    old, size = grow.emit(f"load ptr, ptr {row}"), contents_of(grow, row)[1]
    generous = (nbytes + nbytes.binary("udiv", SLACK)).intrinsic("smax", size * 2)
    for wanted in (generous, nbytes):
        # Linux aligns a mapping to huge pages only if its length is a multiple of them.
        unit = (wanted >= HUGE_PAGE).select(wanted.like(HUGE_PAGE), _PAGE)
        length = (wanted + unit - 1) & -unit
        with grow.branch(size.eq(0)) as branch:
            access = f"i32 {mmap.PROT_READ | mmap.PROT_WRITE}"
            flags = f"i32 {mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}"
            fresh = "ptr null", length.typed, access, flags, "i32 -1", "i64 0"
            branch.give(as_integer(grow, call_c(grow, "ptr", "mmap", *fresh)))
            branch.otherwise()
            moved = f"ptr {old}", size.typed, length.typed, f"i32 {MREMAP_MAYMOVE}"
            branch.give(as_integer(grow, call_c(grow, "ptr", "mremap", *moved)))
        (address,) = branch.results
        with grow.branch(address.ne(-1)):
            set_row(grow, row, address, length)
            with grow.branch(length >= HUGE_PAGE):
                pages = grow.emit(f"load ptr, ptr {row}")
                call_c(grow, "i32", "madvise", f"ptr {pages}", length.typed, f"i32 {MADV_HUGEPAGE}")
            grow.do("ret i32 0")
            grow.start(grow.label("unreached"))
    grow.do(f"ret i32 {NO_MEMORY}")

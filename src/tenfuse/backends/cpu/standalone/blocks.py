"""An exported program's blocks of memory. Each has a row of two words: its address and its size."""

import mmap

from tenfuse.backends.cpu.context import as_integer
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.standalone.libc import MADV_HUGEPAGE, MREMAP_MAYMOVE, call_c
from tenfuse.backends.cpu.standalone.preconditions import NO_MEMORY, refuse_if, return_if
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import LARGEST_SIZE
from tenfuse.runtime.heap import SLACK
from tenfuse.runtime.system import HUGE_PAGE

_PAGE = 4096


def contents_of(function: Function, row: str) -> list[Vec]:
    """The address and the size in a row of the table of blocks."""
    return [function.load(function.address(row, column, INT64), INT64) for column in (0, 1)]


def set_row(function: Function, row: str, address: Vec, nbytes: Vec) -> None:
    for column, value in enumerate((address, nbytes)):
        function.store(function.address(row, column, INT64), value)


def release(function: Function, row: str) -> None:
    _, size = contents_of(function, row)
    with function.branch(size.ne(0)):
        call_c(
            function, "i32", "munmap", f"ptr {function.emit(f'load ptr, ptr {row}')}", size.typed
        )
        set_row(function, row, size.like(0), size.like(0))


def grow_block(function: Function, row: str, nbytes: Vec, keep: Vec | int = 0) -> Vec:
    operands = f"ptr {row}, {nbytes.typed}, {nbytes.like(keep).typed}"
    return Vec(function, function.emit(f"call i32 @grow({operands})"), INT32)


def define_grow(module: Module) -> None:
    """`i32 @grow(ptr row, i64 nbytes, i64 keep)` gives a block at least that size."""
    grow = module.function("grow", ["ptr", "i64", "i64"], "i32", internal=True)
    row, *integers = grow.arguments
    nbytes, keep = (Vec(grow, each, INT64) for each in integers)
    return_if(grow, nbytes <= contents_of(grow, row)[1], "i32 0")
    refuse_if(grow, nbytes > LARGEST_SIZE, NO_MEMORY)
    with grow.branch(keep.eq(0)):
        release(grow, row)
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

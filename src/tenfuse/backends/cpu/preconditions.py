"""What an exported program checks of its arguments before it runs, as an `Engine` does.

A refusal has a negative status, apart from those of the program's own checks.
"""

import math

from tenfuse.runtime import CompiledProgram, Convention
from tenfuse.runtime.outputs import output_buffers

NULL_POINTER, _OVERLAP, _FIRST_SIZE = -1, -2, -3


def refusals(program: CompiledProgram) -> dict[int, str]:
    """The message for each status."""
    dims = Convention.from_json(program.convention).dims
    return {
        NULL_POINTER: "ValueError: the context or an array is NULL",
        _OVERLAP: "ValueError: an array that is written overlaps another array",
        **{
            _FIRST_SIZE - n: f"ValueError: {dim} must be from {dim.min} to {dim.max}"
            for n, dim in enumerate(dims)
        },
    }


def refusal_ir(program: CompiledProgram) -> str:
    """Defines `i32 @refusal(ptr slots)`, which gives the status of a refusal, or 0."""
    arrays = [(input_.span[1], input_.written) for input_ in program.inputs]
    arrays += [(math.prod(shape) * t.itemsize, True) for shape, t in output_buffers(program)]
    table = ", ".join(f"%extent {{i64 {size}, i1 {int(written)}}}" for size, written in arrays)
    dims = Convention.from_json(program.convention).dims
    ranges = "".join(
        f"""
  %size{n}.at = getelementptr i64, ptr %sizes, i64 {n}
  %size{n} = load i64, ptr %size{n}.at
  %above{n} = sub i64 %size{n}, {dim.min}
  %fits{n} = icmp ule i64 %above{n}, {(dim.max or 0) - dim.min}
  br i1 %fits{n}, label %inside{n}, label %outside{n}
outside{n}:
  ret i32 {_FIRST_SIZE - n}
inside{n}:"""
        for n, dim in enumerate(dims)
    )
    return f"""
%extent = type {{i64, i1}} ; An array's bytes, and whether it is written.
@extents = internal constant [{len(arrays)} x %extent] [{table}]

define internal i32 @refusal(ptr %slots) nounwind {{
entry:
  br label %each
each:
  %n = phi i64 [0, %entry], [%n.next, %next]
  %more = icmp ult i64 %n, {len(arrays)}
  br i1 %more, label %measure, label %ranges
measure:
  {_bounds("a", "%n")}
  %null = icmp eq i64 %a.start, 0
  %missing = and i1 %null, %a.any
  br i1 %missing, label %no.array, label %earlier
earlier:
  %m = phi i64 [0, %measure], [%m.next, %compare]
  %m.more = icmp ult i64 %m, %n
  br i1 %m.more, label %compare, label %next
compare:
  {_bounds("b", "%m")}
  %start = call i64 @llvm.umax.i64(i64 %a.start, i64 %b.start)
  %stop = call i64 @llvm.umin.i64(i64 %a.stop, i64 %b.stop)
  %shared = icmp ult i64 %start, %stop
  %written = or i1 %a.written, %b.written
  %clash = and i1 %shared, %written
  %m.next = add i64 %m, 1
  br i1 %clash, label %overlap, label %earlier
next:
  %n.next = add i64 %n, 1
  br label %each
no.array:
  ret i32 {NULL_POINTER}
overlap:
  ret i32 {_OVERLAP}
ranges:
  %sizes.at = getelementptr ptr, ptr %slots, i64 {max(len(program.inputs) - 1, 0)}
  {"%sizes = load ptr, ptr %sizes.at" if dims else ""}{ranges}
  ret i32 0
}}

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
"""


def _bounds(name: str, number: str) -> str:
    """Defines `name`.start, .stop, .any and .written for the array in the slot `number`."""
    return f"""%{name}.slot = getelementptr i64, ptr %slots, i64 {number}
  %{name}.start = load i64, ptr %{name}.slot
  %{name}.entry = getelementptr %extent, ptr @extents, i64 {number}
  %{name}.extent = load %extent, ptr %{name}.entry
  %{name}.bytes = extractvalue %extent %{name}.extent, 0
  %{name}.written = extractvalue %extent %{name}.extent, 1
  %{name}.any = icmp ne i64 %{name}.bytes, 0
  %{name}.stop = add i64 %{name}.start, %{name}.bytes"""

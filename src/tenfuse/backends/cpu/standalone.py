"""A program, the thread pool and a C interface as one LLVM module, which needs only libc."""

import ctypes
import errno
import mmap
import re
from collections.abc import Sequence

import numpy as np

from tenfuse.backends.cpu.preconditions import NULL_POINTER, refusal_ir
from tenfuse.backends.cpu.support.pool import pool_ir
from tenfuse.backends.cpu.target import Target
from tenfuse.runtime import CompiledProgram
from tenfuse.runtime.native import ALIGNMENT, RunContext
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.program import Array
from tenfuse.runtime.system import HUGE_PAGE
from tenfuse.runtime.threads import MAX_THREADS

_SEEK_END, _MADV_HUGEPAGE, _CLOSE_ON_EXEC = 2, 14, 0o2000000

# An exported context holds the runtime's fields, then these words, and then the slots.
_WEIGHTS, _ARENA_BYTES, _NEVER, _SLOTS = (ctypes.sizeof(RunContext) + 8 * n for n in range(4))


def weights_file(constants: Sequence[Array]) -> tuple[Array, list[int]]:
    """The weights file's bytes, which are never empty, and where each constant starts."""
    sizes = [constant.nbytes + -constant.nbytes % ALIGNMENT for constant in constants]
    offsets = [sum(sizes[:n]) for n in range(len(sizes))]
    contents = np.zeros(sum(sizes) + ALIGNMENT, np.uint8)
    for constant, offset in zip(constants, offsets):
        contents[offset : offset + constant.nbytes] = np.ravel(constant).view(np.uint8)
    return contents, offsets


def standalone_ir(
    text: str,
    program: CompiledProgram,
    target: Target,
    name: str,
    weights: Array,
    offsets: Sequence[int],
) -> str:
    """`text` is the program's IR. Only the functions of the header are visible outside."""
    inner = "\n".join([text, pool_ir(target.triple.partition("-")[0])])
    # With a dot, no name of ours can be the same as one of C's.
    inner = re.sub(r"define (dso_local )?(\w+ @tenfuse_)", r"define internal \2", inner)
    inner = inner.replace("@tenfuse_", "@tenfuse.")
    lines, declared = [], set()
    interface = refusal_ir(program) + _interface(program, name, weights, offsets)
    for line in (inner + interface).splitlines():
        function = line.startswith("declare") and line.partition("@")[2].partition("(")[0]
        if function not in declared:
            lines.append(line)
        if function:
            declared.add(function)
    return "\n".join(lines)


def _checksum(weights: Array) -> int:
    """What `@checksum` gives: the sum of the running sums of the words, plus their sum."""
    total = nested = 0
    words = weights.view(np.uint64)
    for chunk in np.array_split(words, 1 + len(words) // 2**20):
        sums = np.cumsum(chunk ^ (chunk >> np.uint64(32)))
        nested += int(sums.sum()) + total * len(chunk)
        total += int(sums[-1])
    return (nested + total + 2**63) % 2**64 - 2**63


def _field(offset: int, value: str) -> str:
    place = f"%field{offset}"
    return f"{place} = getelementptr i8, ptr %context, i64 {offset}\n  store {value}, ptr {place}"


def _interface(program: CompiledProgram, name: str, weights: Array, offsets: Sequence[int]) -> str:
    arrays = range(len(program.inputs) + len(output_buffers(program)))
    constants = "\n  ".join(
        f"%constant{n} = getelementptr i8, ptr %weights, i64 {offset}\n  "
        + _field(_SLOTS + 8 * (len(arrays) + n), f"ptr %constant{n}")
        for n, offset in enumerate(offsets)
    )
    stores = "\n  ".join(_field(_SLOTS + 8 * n, f"ptr %array{n}") for n in arrays)
    writable, anonymous = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_ANONYMOUS
    return f"""
declare ptr @__errno_location()
declare ptr @calloc(i64, i64)
declare i32 @close(i32)
declare void @free(ptr)
declare i64 @lseek(i32, i64, i32)
declare i32 @madvise(ptr, i64, i32)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @open(ptr, i32, ...)
declare i64 @pread(i32, ptr, i64, i64)

define internal i64 @checksum(ptr %weights) nounwind {{
entry:
  br label %add
add:
  %n = phi i64 [0, %entry], [%next, %add]
  %total = phi i64 [0, %entry], [%total.now, %add]
  %nested = phi i64 [0, %entry], [%nested.now, %add]
  %word.at = getelementptr i64, ptr %weights, i64 %n
  %word = load i64, ptr %word.at
  %high = lshr i64 %word, 32
  %mixed = xor i64 %word, %high
  %total.now = add i64 %total, %mixed
  %nested.now = add i64 %nested, %total.now
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, {len(weights) // 8}
  br i1 %more, label %add, label %done
done:
  %sum = add i64 %nested.now, %total.now
  ret i64 %sum
}}

define internal ptr @refuse() nounwind {{
  %errno = call ptr @__errno_location()
  store i32 {errno.EINVAL}, ptr %errno
  ret ptr null
}}

; Reads the file into the weights, and says whether it had enough bytes.
define internal i1 @fill(ptr %weights, i32 %file) nounwind {{
entry:
  br label %more
more:
  %have = phi i64 [0, %entry], [%have.now, %more]
  %at = getelementptr i8, ptr %weights, i64 %have
  %missing = sub i64 {len(weights)}, %have
  %got = call i64 @pread(i32 %file, ptr %at, i64 %missing, i64 %have)
  %have.now = add i64 %have, %got
  %moved = icmp sgt i64 %got, 0
  %whole = icmp eq i64 %got, %missing
  %partial = xor i1 %whole, true
  %again = and i1 %moved, %partial
  br i1 %again, label %more, label %done
done:
  ret i1 %whole
}}

; Maps the weights or a copy of them, or sets errno and returns null.
define internal ptr @weights(i32 %file, i1 %mapped) nounwind {{
  %size = call i64 @lseek(i32 %file, i64 0, i32 {_SEEK_END})
  %access = select i1 %mapped, i32 {mmap.PROT_READ}, i32 {writable}
  %flags = select i1 %mapped, i32 {mmap.MAP_PRIVATE}, i32 {mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}
  %source = select i1 %mapped, i32 %file, i32 -1
  %weights = call ptr @mmap(
    ptr null, i64 {len(weights)}, i32 %access, i32 %flags, i32 %source, i64 0)
  %unmapped = icmp eq ptr %weights, inttoptr (i64 -1 to ptr)
  br i1 %unmapped, label %failed, label %measure
measure:
  %fits = icmp eq i64 %size, {len(weights)}
  br i1 %fits, label %choose, label %wrong
choose:
  br i1 %mapped, label %check, label %copy
copy:
  call i32 @madvise(ptr %weights, i64 {len(weights)}, i32 {_MADV_HUGEPAGE})
  %filled = call i1 @fill(ptr %weights, i32 %file)
  br i1 %filled, label %check, label %wrong
check:
  %sum = call i64 @checksum(ptr %weights)
  %intact = icmp eq i64 %sum, {_checksum(weights)}
  br i1 %intact, label %done, label %wrong
done:
  ret ptr %weights
wrong:
  call i32 @munmap(ptr %weights, i64 {len(weights)})
  call ptr @refuse()
  br label %failed
failed:
  ret ptr null
}}

define internal ptr @create(ptr %path, i32 %count, i1 %mapped) nounwind {{
  %threads = sext i32 %count to i64
  %helpers = sub i64 %threads, 1
  %sensible = icmp ult i64 %helpers, {MAX_THREADS}
  br i1 %sensible, label %open, label %senseless
senseless:
  %nothing = call ptr @refuse()
  ret ptr %nothing
open:
  %file = call i32 (ptr, i32, ...) @open(ptr %path, i32 {_CLOSE_ON_EXEC})
  %opened = icmp sge i32 %file, 0
  br i1 %opened, label %load, label %failed
load:
  %weights = call ptr @weights(i32 %file, i1 %mapped)
  call i32 @close(i32 %file)
  %no.weights = icmp eq ptr %weights, null
  br i1 %no.weights, label %failed, label %allocate
allocate:
  %private = mul i64 %threads, {program.private_bytes}
  %ahead = add i64 %private, {program.shared_bytes + HUGE_PAGE}
  %bytes = and i64 %ahead, {-HUGE_PAGE}
  %arena = call ptr @mmap(
    ptr null, i64 %bytes, i32 {writable}, i32 {mmap.MAP_PRIVATE | anonymous}, i32 -1, i64 0)
  %no.arena = icmp eq ptr %arena, inttoptr (i64 -1 to ptr)
  br i1 %no.arena, label %drop.weights, label %describe
describe:
  call i32 @madvise(ptr %arena, i64 %bytes, i32 {_MADV_HUGEPAGE})
  %context = call ptr @calloc(i64 1, i64 {_SLOTS + 8 * (len(arrays) + len(offsets))})
  %no.context = icmp eq ptr %context, null
  br i1 %no.context, label %drop.arena, label %fill
fill:
  {_field(RunContext.arena.offset, "ptr %arena")}
  {_field(RunContext.parallel.offset, "ptr @tenfuse.parallel")}
  {_field(RunContext.threads.offset, "i64 %threads")}
  {_field(RunContext.pool.offset, f"ptr %field{RunContext.threads.offset}")}
  {_field(_NEVER, "i32 0")}
  {_field(RunContext.interrupt.offset, f"ptr %field{_NEVER}")}
  {_field(_WEIGHTS, "ptr %weights")}
  {_field(_ARENA_BYTES, "i64 %bytes")}
  {constants}
  ret ptr %context
drop.arena:
  call i32 @munmap(ptr %arena, i64 %bytes)
  br label %drop.weights
drop.weights:
  call i32 @munmap(ptr %weights, i64 {len(weights)})
  br label %failed
failed:
  ret ptr null
}}

define ptr @{name}_create(ptr %path, i32 %count) nounwind {{
  %context = call ptr @create(ptr %path, i32 %count, i1 false)
  ret ptr %context
}}

define ptr @{name}_create_mapped(ptr %path, i32 %count) nounwind {{
  %context = call ptr @create(ptr %path, i32 %count, i1 true)
  ret ptr %context
}}

define i32 @{name}_run(ptr %context{"".join(f", ptr %array{n}" for n in arrays)}) nounwind {{
  %absent = icmp eq ptr %context, null
  br i1 %absent, label %null, label %check
null:
  ret i32 {NULL_POINTER}
check:
  {stores}
  %slots = getelementptr i8, ptr %context, i64 {_SLOTS}
  %refusal = call i32 @refusal(ptr %slots)
  %refused = icmp ne i32 %refusal, 0
  br i1 %refused, label %refuse, label %run
refuse:
  ret i32 %refusal
run:
  %status = call i32 @tenfuse.main(ptr %slots, ptr %context) noinline
  ret i32 %status
}}

define void @{name}_destroy(ptr %context) nounwind {{
  %absent = icmp eq ptr %context, null
  br i1 %absent, label %done, label %release
release:
  %weights.at = getelementptr i8, ptr %context, i64 {_WEIGHTS}
  %arena.at = getelementptr i8, ptr %context, i64 {RunContext.arena.offset}
  %bytes.at = getelementptr i8, ptr %context, i64 {_ARENA_BYTES}
  %weights = load ptr, ptr %weights.at
  %arena = load ptr, ptr %arena.at
  %bytes = load i64, ptr %bytes.at
  call i32 @munmap(ptr %weights, i64 {len(weights)})
  call i32 @munmap(ptr %arena, i64 %bytes)
  call void @free(ptr %context)
  br label %done
done:
  ret void
}}
"""

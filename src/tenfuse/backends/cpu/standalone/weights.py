"""The weights file of an exported program, and the code that reads and verifies it."""

import errno
import mmap
from collections.abc import Sequence

import numpy as np

from tenfuse.backends.cpu.standalone.libc import MADV_HUGEPAGE, SEEK_END
from tenfuse.runtime.native import ALIGNMENT
from tenfuse.runtime.program import Array


def weights_file(constants: Sequence[Array]) -> tuple[Array, list[int]]:
    """The weights file's bytes, which are never empty, and where each constant starts."""
    sizes = [constant.nbytes + -constant.nbytes % ALIGNMENT for constant in constants]
    offsets = [sum(sizes[:n]) for n in range(len(sizes))]
    contents = np.zeros(sum(sizes) + ALIGNMENT, np.uint8)
    for constant, offset in zip(constants, offsets):
        contents[offset : offset + constant.nbytes] = np.ravel(constant).view(np.uint8)
    return contents, offsets


def _checksum(weights: Array) -> int:
    """What `@checksum` gives: the sum of the running sums of the words, plus their sum."""
    total = nested = 0
    words = weights.view(np.uint64)
    for chunk in np.array_split(words, 1 + len(words) // 2**20):
        sums = np.cumsum(chunk ^ (chunk >> np.uint64(32)))
        nested += int(sums.sum()) + total * len(chunk)
        total += int(sums[-1])
    return (nested + total + 2**63) % 2**64 - 2**63


def loader_ir(weights: Array) -> str:
    """Defines `ptr @weights(i32 file, i1 mapped)`."""
    writable = mmap.PROT_READ | mmap.PROT_WRITE
    return f"""
declare ptr @__errno_location()
declare i64 @lseek(i32, i64, i32)
declare i32 @madvise(ptr, i64, i32)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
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
  %size = call i64 @lseek(i32 %file, i64 0, i32 {SEEK_END})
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
  call i32 @madvise(ptr %weights, i64 {len(weights)}, i32 {MADV_HUGEPAGE})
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
  %errno = call ptr @__errno_location()
  store i32 {errno.EINVAL}, ptr %errno
  br label %failed
failed:
  ret ptr null
}}
"""

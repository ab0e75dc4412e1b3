"""A NumPy memory handler (NEP 49) for large outputs, in LLVM IR.

The C library returns freed memory to the system, so each run would fault in every page of its
outputs anew, which can cost many times the computation. This handler keeps the most recently freed
blocks for the next request that they fit. Its arrays own their data like any others.

Where sizes vary, a request takes a larger block, or else replaces a smaller one. So what is kept
follows the largest call, and not the number of sizes that there have been.
"""

from tenfuse.cost_model.fixed import KEPT_BLOCK_SLACK, KEPT_BLOCKS, KEPT_BYTES, LOOSEST_KEPT_BLOCK
from tenfuse.runtime.native import ALIGNMENT
from tenfuse.runtime.system import HUGE_PAGE

_MADV_HUGEPAGE = 14
_NAME = "tenfuse".ljust(127, "\0").replace("\0", "\\00")

ALLOCATOR_IR = f"""
%Block = type {{ ptr, i64 }}

; The oldest comes first. As for NumPy's own cache, the GIL guards these.
@kept = internal global [{KEPT_BLOCKS} x %Block] zeroinitializer
@kept_count = internal global i64 0
@kept_bytes = internal global i64 0

; PyDataMem_Handler: a name, a version, an unused context and the four functions
@handler = internal global {{ [127 x i8], i8, ptr, ptr, ptr, ptr, ptr }} {{
  [127 x i8] c"{_NAME}", i8 1, ptr null,
  ptr @allocate, ptr @allocate_zeros, ptr @reallocate, ptr @release
}}
@capsule_name = internal constant [12 x i8] c"mem_handler\\00"

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @madvise(i64, i64, i32)
declare i64 @malloc_usable_size(ptr)
declare ptr @memmove(ptr, ptr, i64)
declare i32 @posix_memalign(ptr, i64, i64)
declare ptr @realloc(ptr, i64)
declare ptr @PyCapsule_New(ptr, ptr, ptr)

define ptr @tenfuse_memory_handler() nounwind {{
  %capsule = call ptr @PyCapsule_New(ptr @handler, ptr @capsule_name, ptr null)
  ret ptr %capsule
}}

; Removes kept block %n from the list.
define internal ptr @take(i64 %n) nounwind {{
  %block = getelementptr %Block, ptr @kept, i64 %n
  %size.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %following = getelementptr %Block, ptr %block, i64 1
  %data = load ptr, ptr %block
  %size = load i64, ptr %size.at
  %bytes = load i64, ptr @kept_bytes
  %bytes.left = sub i64 %bytes, %size
  store i64 %bytes.left, ptr @kept_bytes
  %count = load i64, ptr @kept_count
  %count.left = sub i64 %count, 1
  store i64 %count.left, ptr @kept_count
  %moved = sub i64 %count.left, %n
  %moved.bytes = mul i64 %moved, 16
  call ptr @memmove(ptr %block, ptr %following, i64 %moved.bytes)
  ret ptr %data
}}

; Frees the oldest blocks, until there is a free place and at most %limit bytes are kept.
define internal void @shrink(i64 %limit) nounwind {{
  br label %test
test:
  %bytes = load i64, ptr @kept_bytes
  %count = load i64, ptr @kept_count
  %too.large = icmp ugt i64 %bytes, %limit
  %full = icmp eq i64 %count, {KEPT_BLOCKS}
  %over = or i1 %too.large, %full
  br i1 %over, label %drop, label %done
drop:
  %oldest = call ptr @take(i64 0)
  call void @free(ptr %oldest)
  br label %test
done:
  ret void
}}

define internal ptr @allocate_fresh(i64 %size) nounwind {{
  %result = alloca ptr
  %failed = call i32 @posix_memalign(ptr %result, i64 {ALIGNMENT}, i64 %size)
  %have = icmp eq i32 %failed, 0
  br i1 %have, label %measure, label %refuse
measure:
  %data = load ptr, ptr %result
  %address = ptrtoint ptr %data to i64
  %ahead = add i64 %address, {HUGE_PAGE - 1}
  %past = add i64 %address, %size
  %begin = and i64 %ahead, {-HUGE_PAGE}
  %end = and i64 %past, {-HUGE_PAGE}
  %holds.huge.page = icmp ult i64 %begin, %end
  br i1 %holds.huge.page, label %advise, label %done
advise:
  %length = sub i64 %end, %begin
  call i32 @madvise(i64 %begin, i64 %length, i32 {_MADV_HUGEPAGE})
  br label %done
done:
  ret ptr %data
refuse:
  ret ptr null
}}

; The place of the latest kept block that has from %least to %most bytes, or -1.
define internal i64 @find(i64 %least, i64 %most) nounwind {{
entry:
  %count = load i64, ptr @kept_count
  br label %search
search:
  %left = phi i64 [%count, %entry], [%n, %compare]
  %n = sub i64 %left, 1
  %exhausted = icmp eq i64 %left, 0
  br i1 %exhausted, label %done, label %compare
compare:
  %size.at = getelementptr %Block, ptr @kept, i64 %n, i32 1
  %size = load i64, ptr %size.at
  %enough = icmp uge i64 %size, %least
  %modest = icmp ule i64 %size, %most
  %fits = and i1 %enough, %modest
  br i1 %fits, label %done, label %search
done:
  ret i64 %n
}}

define internal ptr @allocate(ptr %unused, i64 %size) nounwind {{
entry:
  %slack = udiv i64 %size, {KEPT_BLOCK_SLACK}
  %roomy = add i64 %size, %slack
  %close = call i64 @find(i64 %size, i64 %roomy)
  %has.close = icmp sge i64 %close, 0
  br i1 %has.close, label %reuse, label %widen
widen:
  %most = mul i64 %size, {LOOSEST_KEPT_BLOCK}
  %larger = call i64 @find(i64 %size, i64 %most)
  %has.larger = icmp sge i64 %larger, 0
  br i1 %has.larger, label %reuse, label %miss
reuse:
  %n = phi i64 [%close, %entry], [%larger, %widen]
  %reused = call ptr @take(i64 %n)
  ret ptr %reused
miss:
  %least = udiv i64 %size, {LOOSEST_KEPT_BLOCK}
  %smaller = call i64 @find(i64 %least, i64 %size)
  %has.smaller = icmp sge i64 %smaller, 0
  br i1 %has.smaller, label %replace, label %fresh
replace:
  %outgrown = call ptr @take(i64 %smaller)
  call void @free(ptr %outgrown)
  br label %fresh
fresh:
  %wanted = phi i64 [%size, %miss], [%roomy, %replace]
  %data = call ptr @allocate_fresh(i64 %wanted)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %retry, label %done
retry:
  call void @shrink(i64 0)
  %last.try = call ptr @allocate_fresh(i64 %size)
  ret ptr %last.try
done:
  ret ptr %data
}}

define internal void @release(ptr %unused, ptr %data, i64 %asked) nounwind {{
  %size = call i64 @malloc_usable_size(ptr %data)
  %room = sub i64 {KEPT_BYTES}, %size
  %fits = icmp sge i64 %room, 0
  br i1 %fits, label %keep, label %drop
keep:
  call void @shrink(i64 %room)
  %count = load i64, ptr @kept_count
  %block = getelementptr %Block, ptr @kept, i64 %count
  %size.at = getelementptr %Block, ptr %block, i64 0, i32 1
  store ptr %data, ptr %block
  store i64 %size, ptr %size.at
  %count.now = add i64 %count, 1
  store i64 %count.now, ptr @kept_count
  %bytes = load i64, ptr @kept_bytes
  %bytes.now = add i64 %bytes, %size
  store i64 %bytes.now, ptr @kept_bytes
  ret void
drop:
  call void @free(ptr %data)
  ret void
}}

define internal ptr @allocate_zeros(ptr %unused, i64 %count, i64 %size) nounwind {{
  %data = call ptr @calloc(i64 %count, i64 %size)
  ret ptr %data
}}

define internal ptr @reallocate(ptr %unused, ptr %data, i64 %size) nounwind {{
  %moved = call ptr @realloc(ptr %data, i64 %size)
  ret ptr %moved
}}
"""

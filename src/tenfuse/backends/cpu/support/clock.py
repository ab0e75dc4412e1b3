"""The profiler's stopwatch, in LLVM IR. It uses the pool's `@nanoseconds`."""

from tenfuse.runtime.native import RunContext

CLOCK_IR = f"""
; Charges the time since the last call to the kernel named then, and starts timing %kernel.
; Row 0 of the tally has that time and that kernel's row; row k + 1 has nanoseconds and calls.
define void @tenfuse_clock(ptr %context, i64 %kernel) nounwind {{
  %tally.at = getelementptr i8, ptr %context, i64 {RunContext.tally.offset}
  %tally = load ptr, ptr %tally.at
  %running.at = getelementptr i64, ptr %tally, i64 1
  %now = call i64 @nanoseconds()
  %then = load i64, ptr %tally
  %running = load i64, ptr %running.at
  %elapsed = sub i64 %now, %then
  %spent.at = getelementptr [2 x i64], ptr %tally, i64 %running, i64 0
  %spent = load i64, ptr %spent.at
  %spent.now = add i64 %spent, %elapsed
  store i64 %spent.now, ptr %spent.at
  %row = add i64 %kernel, 1
  %calls.at = getelementptr [2 x i64], ptr %tally, i64 %row, i64 1
  %calls = load i64, ptr %calls.at
  %calls.now = add i64 %calls, 1
  store i64 %calls.now, ptr %calls.at
  store i64 %now, ptr %tally
  store i64 %row, ptr %running.at
  ret void
}}
"""

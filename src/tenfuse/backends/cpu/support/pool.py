"""The thread pool, in LLVM IR. It uses POSIX and nothing of Python.

Each worker has a mailbox, whose state goes round IDLE -> OFFERED -> TAKEN -> IDLE. The caller
offers each worker its range, does its own, and then takes back any offer that is still open, so a
run never waits for a thread that has no core, or that could not be created. A side that has waited
long marks the state and sleeps on a semaphore, which the other side posts on seeing the mark.
"""

from tenfuse.cost_model.fixed import POOL_SPINS, POOL_YIELD_NANOSECONDS
from tenfuse.runtime.threads import MAX_THREADS

_IDLE, _OFFERED, _TAKEN, _WORKER_ASLEEP, _CALLER_ASLEEP = range(5)

_CLOCK_MONOTONIC = 1

_SPIN_HINTS = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.hint(i32)", "call void @llvm.aarch64.hint(i32 1)"),
}


def pool_ir(architecture: str) -> str:
    declare_hint, spin_hint = _SPIN_HINTS[architecture]
    return f"""
; state, task, closure, begin, end, worker, padding; the worker's semaphore, the caller's
%Mailbox = type {{ i64, ptr, ptr, i64, i64, i64, [2 x i64], [4 x i64], [4 x i64] }}

@mailboxes = internal global [{MAX_THREADS} x %Mailbox] zeroinitializer, align 128
@busy = internal global i64 0, align 128
@last_worker = internal global i64 0

{declare_hint}
declare i64 @llvm.smin.i64(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @sched_yield()
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)

define internal i64 @nanoseconds() nounwind {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {_CLOCK_MONOTONIC}, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}}

; Waits until the state is no longer %current.
define internal void @await(ptr %state, i64 %current, i64 %asleep, ptr %semaphore) nounwind {{
entry:
  br label %spin
spin:
  %spins = phi i32 [0, %entry], [%more, %pause]
  %seen = load atomic i64, ptr %state acquire, align 8
  %same = icmp eq i64 %seen, %current
  br i1 %same, label %pause, label %done
pause:
  {spin_hint}
  %more = add i32 %spins, 1
  %eager = icmp ult i32 %more, {POOL_SPINS}
  br i1 %eager, label %spin, label %slow
slow:
  %start = call i64 @nanoseconds()
  br label %yield
yield:
  call i32 @sched_yield()
  %seen.later = load atomic i64, ptr %state acquire, align 8
  %still = icmp eq i64 %seen.later, %current
  br i1 %still, label %clock, label %done
clock:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %start
  %patient = icmp slt i64 %waited, {POOL_YIELD_NANOSECONDS}
  br i1 %patient, label %yield, label %mark
mark:
  %swap = cmpxchg ptr %state, i64 %current, i64 %asleep acq_rel acquire
  %marked = extractvalue {{ i64, i1 }} %swap, 1
  br i1 %marked, label %sleep, label %done
sleep:
  %failed = call i32 @sem_wait(ptr %semaphore)
  %signalled = icmp ne i32 %failed, 0
  br i1 %signalled, label %sleep, label %done
done:
  ret void
}}

; Sets the state, and wakes the other side if it is in @await's sleep.
define internal void @announce(ptr %state, i64 %next, i64 %asleep, ptr %semaphore) nounwind {{
  %previous = atomicrmw xchg ptr %state, i64 %next acq_rel
  %sleeping = icmp eq i64 %previous, %asleep
  br i1 %sleeping, label %wake, label %done
wake:
  call i32 @sem_post(ptr %semaphore)
  br label %done
done:
  ret void
}}

; If the offer in %box is still open, moves its state to %next and runs it.
define internal i1 @claim(ptr %box, i64 %next) nounwind {{
  %swap = cmpxchg ptr %box, i64 {_OFFERED}, i64 %next acq_rel acquire
  %won = extractvalue {{ i64, i1 }} %swap, 1
  br i1 %won, label %run, label %done
run:
  %task.at = getelementptr %Mailbox, ptr %box, i32 0, i32 1
  %closure.at = getelementptr %Mailbox, ptr %box, i32 0, i32 2
  %begin.at = getelementptr %Mailbox, ptr %box, i32 0, i32 3
  %end.at = getelementptr %Mailbox, ptr %box, i32 0, i32 4
  %worker.at = getelementptr %Mailbox, ptr %box, i32 0, i32 5
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  %begin = load i64, ptr %begin.at
  %end = load i64, ptr %end.at
  %worker = load i64, ptr %worker.at
  call void %task(ptr %closure, i64 %begin, i64 %end, i64 %worker)
  br label %done
done:
  ret i1 %won
}}

define internal ptr @work(ptr %box) nounwind {{
  %own = getelementptr %Mailbox, ptr %box, i32 0, i32 7
  %callers = getelementptr %Mailbox, ptr %box, i32 0, i32 8
  br label %wait
wait:
  call void @await(ptr %box, i64 {_IDLE}, i64 {_WORKER_ASLEEP}, ptr %own)
  %ran = call i1 @claim(ptr %box, i64 {_TAKEN})
  br i1 %ran, label %report, label %wait
report:
  call void @announce(ptr %box, i64 {_IDLE}, i64 {_CALLER_ASLEEP}, ptr %callers)
  br label %wait
}}

define internal void @offer(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %worker) nounwind {{
  %thread = alloca i64
  %box = getelementptr %Mailbox, ptr @mailboxes, i64 %worker
  %task.at = getelementptr %Mailbox, ptr %box, i32 0, i32 1
  %closure.at = getelementptr %Mailbox, ptr %box, i32 0, i32 2
  %begin.at = getelementptr %Mailbox, ptr %box, i32 0, i32 3
  %end.at = getelementptr %Mailbox, ptr %box, i32 0, i32 4
  %worker.at = getelementptr %Mailbox, ptr %box, i32 0, i32 5
  %workers = getelementptr %Mailbox, ptr %box, i32 0, i32 7
  %callers = getelementptr %Mailbox, ptr %box, i32 0, i32 8
  %last = load i64, ptr @last_worker
  %new = icmp sgt i64 %worker, %last
  br i1 %new, label %start, label %post
start:
  store i64 %worker, ptr @last_worker
  store i64 {_IDLE}, ptr %box
  call i32 @sem_init(ptr %workers, i32 0, i32 0)
  call i32 @sem_init(ptr %callers, i32 0, i32 0)
  call i32 @pthread_create(ptr %thread, ptr null, ptr @work, ptr %box)
  br label %post
post:
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  store i64 %worker, ptr %worker.at
  call void @announce(ptr %box, i64 {_OFFERED}, i64 {_WORKER_ASLEEP}, ptr %workers)
  ret void
}}

; %pool points to the number of threads that the caller's arena has room for.
define void @tenfuse_parallel(ptr %pool, ptr %task, ptr %closure, i64 %count) nounwind {{
entry:
  %threads = load i64, ptr %pool
  %workers = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %several = icmp sgt i64 %workers, 1
  br i1 %several, label %divide, label %few
few:
  %one = icmp eq i64 %workers, 1
  br i1 %one, label %alone, label %done
alone:
  call void %task(ptr %closure, i64 0, i64 %count, i64 0)
  br label %done
divide:
  %share = udiv i64 %count, %workers
  %spare = urem i64 %count, %workers
  %uneven = icmp ne i64 %spare, 0
  %own.spare = zext i1 %uneven to i64
  %own.end = add i64 %share, %own.spare
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %ours = icmp eq i64 %was.busy, 0
  ; While another call has the pool, the same ranges run here, one after another.
  %hand.over = select i1 %ours, ptr @offer, ptr @do_now
  br label %deal
deal:
  %worker = phi i64 [1, %divide], [%worker.next, %deal]
  %begin = phi i64 [%own.end, %divide], [%end, %deal]
  %gets.spare = icmp ult i64 %worker, %spare
  %extra = zext i1 %gets.spare to i64
  %length = add i64 %share, %extra
  %end = add i64 %begin, %length
  call void %hand.over(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %worker)
  %worker.next = add i64 %worker, 1
  %dealt = icmp eq i64 %worker.next, %workers
  br i1 %dealt, label %own, label %deal
own:
  call void %task(ptr %closure, i64 0, i64 %own.end, i64 0)
  br i1 %ours, label %take.back, label %done
take.back:
  %late = phi i64 [1, %own], [%late.next, %take.back]
  %late.box = getelementptr %Mailbox, ptr @mailboxes, i64 %late
  call i1 @claim(ptr %late.box, i64 {_IDLE})
  %late.next = add i64 %late, 1
  %all.started = icmp eq i64 %late.next, %workers
  br i1 %all.started, label %join, label %take.back
join:
  %joined = phi i64 [1, %take.back], [%joined.next, %join]
  %box = getelementptr %Mailbox, ptr @mailboxes, i64 %joined
  %semaphore = getelementptr %Mailbox, ptr %box, i32 0, i32 8
  call void @await(ptr %box, i64 {_TAKEN}, i64 {_CALLER_ASLEEP}, ptr %semaphore)
  %joined.next = add i64 %joined, 1
  %all.done = icmp eq i64 %joined.next, %workers
  br i1 %all.done, label %release, label %join
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret void
}}

define internal void @do_now(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %worker) nounwind {{
  call void %task(ptr %closure, i64 %begin, i64 %end, i64 %worker)
  ret void
}}

; For the child of a fork, in which no other thread survives.
define void @tenfuse_forget_workers() nounwind {{
  store i64 0, ptr @last_worker
  store i64 0, ptr @busy
  ret void
}}
"""

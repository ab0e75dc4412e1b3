import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import I64, fixed_output, program, run_python

from tenfuse.runtime import Engine, ParameterSpec, get_num_threads, set_num_threads
from tenfuse.runtime.system import cpu_quota

SCALAR = ParameterSpec("n", I64, (), ())

# Row i of the table gets the worker of index i, and counts its visits.
TALLY = """
define void @task(ptr %table, i64 %begin, i64 %end, i64 %worker) {
entry:
  br label %loop
loop:
  %i = phi i64 [%begin, %entry], [%next, %loop]
  %worker.at = getelementptr [2 x i64], ptr %table, i64 %i, i64 0
  %visits.at = getelementptr [2 x i64], ptr %table, i64 %i, i64 1
  store i64 %worker, ptr %worker.at
  %visits = load i64, ptr %visits.at
  %more.visits = add i64 %visits, 1
  store i64 %more.visits, ptr %visits.at
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}"""

# Neither of two ranges ends before both have begun. Then worker 1 lingers, so that the caller
# falls asleep, and each leaves its thread's identity.
RENDEZVOUS = """
@arrivals = internal global i64 0
declare i64 @pthread_self()
declare i32 @usleep(i32)
define void @task(ptr %threads, i64 %begin, i64 %end, i64 %worker) {
  atomicrmw add ptr @arrivals, i64 1 seq_cst
  br label %wait
wait:
  call i32 @usleep(i32 100)
  %arrivals = load atomic i64, ptr @arrivals seq_cst, align 8
  %alone = trunc i64 %arrivals to i1
  br i1 %alone, label %wait, label %done
done:
  %is.worker = trunc i64 %worker to i1
  %delay = select i1 %is.worker, i32 5000, i32 0
  call i32 @usleep(i32 %delay)
  %self = call i64 @pthread_self()
  %self.at = getelementptr i64, ptr %threads, i64 %worker
  store i64 %self, ptr %self.at
  ret void
}"""


@pytest.fixture(autouse=True)
def restore_threads():
    before = get_num_threads()
    yield
    set_num_threads(before)


@pytest.fixture(scope="module")
def tally():
    body = """
      %count = load i64, ptr %s1
      %rounds = load i64, ptr %s2
      br label %loop
    loop:
      %round = phi i64 [0, %entry], [%next, %loop]
      call void %parallel(ptr %pool, ptr @task, ptr %s0, i64 %count)
      %next = add i64 %round, 1
      %more = icmp slt i64 %next, %rounds
      br i1 %more, label %loop, label %done
    done:
      ret i32 0"""
    inputs = (ParameterSpec("table", I64, (1000, 2), (2, 1), written=True), SCALAR, SCALAR)
    engine = Engine(program(body, TALLY, inputs=inputs))

    def check(count, rounds):
        table = np.zeros((1000, 2), I64)
        engine(table, count, rounds)
        expected = np.zeros_like(table)
        for worker, rows in enumerate(np.array_split(np.arange(count), get_num_threads())):
            expected[rows] = worker, rounds
        assert np.array_equal(table, expected)

    return check


@pytest.fixture(scope="module")
def rendezvous():
    body = "call void %parallel(ptr %pool, ptr @task, ptr %s0, i64 2)\nret i32 0"
    return Engine(program(body, RENDEZVOUS, outputs=(fixed_output((2,), I64),)))


@pytest.mark.parametrize("threads", [7, 1, 2, 3])
def test_each_worker_gets_one_even_range(tally, threads):
    set_num_threads(threads)
    for count in (-1, 0, 1, 2, 5, 7, 8, 1000):
        tally(count, rounds=500)


def test_calls_that_find_the_pool_busy_get_the_same_ranges(tally):
    set_num_threads(3)
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(tally, range(980, 1000), [2000] * 20))


def test_one_lasting_thread_works_beside_the_caller_and_wakes_from_sleep(rendezvous):
    set_num_threads(2)
    caller, worker = rendezvous()
    assert caller != worker
    time.sleep(0.05)
    assert rendezvous().tolist() == [caller, worker]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_gets_workers_of_its_own(rendezvous):
    set_num_threads(2)
    rendezvous()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(len(set(rendezvous())))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_the_arena_follows_the_number_of_threads():
    task = """
    define void @task(ptr %arena, i64 %begin, i64 %end, i64 %worker) {
      %own = getelementptr [65536 x i8], ptr %arena, i64 %worker
      store i64 1, ptr %own
      ret void
    }"""
    body = """
      call void %parallel(ptr %pool, ptr @task, ptr %arena, i64 100)
      %threads = load i64, ptr %pool
      store i64 %threads, ptr %s0
      ret i32 0"""
    engine = Engine(program(body, task, outputs=(fixed_output((), I64),), private_bytes=65536))
    for threads in (1, 6, 2):
        set_num_threads(threads)
        assert engine() == threads
        assert engine.scratch_bytes == 65536 * threads


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)])
def test_a_bad_number_of_threads_is_refused(n, error):
    with pytest.raises(error):
        set_num_threads(n)


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "1"), ("5", "5"), ("many", "TENFUSE_NUM_THREADS must be")]
)
def test_the_default_comes_from_the_environment_or_the_affinity(setting, expected):
    script = """
        import os
        from tenfuse.runtime import get_num_threads
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        try:
            print(get_num_threads())
        except ValueError as error:
            print(error)"""
    assert run_python(script, TENFUSE_NUM_THREADS=setting).startswith(expected)


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("3:cpu,cpuacct:/job", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, math.inf),
    ],
)
def test_the_tightest_control_group_sets_the_quota(tmp_path, membership, files, quota):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == quota

"""Checks and times the contenders of a workload."""

import copy
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.roofline import floor_seconds
from benchmarks.workload import OURS, Contender, Outcome, Workload, leaves

_PAUSE = 0.01  # Seconds; long enough for the kernel to count other threads' time.


class Failure(Exception):
    """A workload could not be measured."""


@dataclass
class Race:
    medians: dict[str, float] = field(default_factory=dict)  # In seconds.
    notes: dict[str, str] = field(default_factory=dict)
    kernels: int = 0
    scratch_bytes: int = 0
    remarks: list[str] = field(default_factory=list)
    build_seconds: float | None = None
    floor: float | None = None  # The seconds that the machine's ceilings would allow.

    @property
    def share_of_roofline(self) -> float | None:
        return self.floor and self.floor / self.medians[OURS]

    @property
    def fastest_peer(self) -> str:
        return min(self.medians.keys() - {OURS}, key=self.medians.__getitem__)

    @property
    def speed_up(self) -> float:
        return self.medians[self.fastest_peer] / self.medians[OURS]


def race(workload: Workload, repeats: int, peers: tuple[str, ...] = ("",)) -> Race:
    """Checks each contender against the reference, then times them in turn, `repeats` times.

    Besides the reference, the peers are those whose names start with one of `peers`.
    A peer that disagrees is noted but still counts, so that leaving it out never flatters us.
    """
    inputs, makers, result = workload.inputs(), workload.contenders(), Race()
    entrants = {name: makers.pop(name)(inputs) for name in (workload.reference, OURS)}
    expected, ours = entrants[workload.reference].outcome(), entrants[OURS].outcome()
    checkable = _agrees(workload, ours, expected)
    if not checkable:
        result.notes[OURS] = _check_chaotic(workload, inputs, expected)
    engines = entrants[OURS].engines()
    result.kernels = sum(len(engine.kernels) for engine in engines)
    result.scratch_bytes = sum(engine.scratch_bytes for engine in engines)
    result.build_seconds = entrants[OURS].build_seconds
    result.remarks = workload.remarks(entrants[OURS], ours[0], expected[0])

    results, arguments = expected
    wanted = leaves([results, [arguments[n] for n in workload.written()]])
    for name in [name for name in makers if name.startswith(peers)]:
        try:
            peer = makers[name](inputs)
            got = leaves(peer.outcome())
        except Exception as error:  # Some published versions no longer run.
            result.notes[name] = f"failed: {_summary(error)}"
            continue
        entrants[name] = peer
        # A rewrite for JAX returns what the original writes, in an order of its own.
        found = (any(g.shape == w.shape and workload.close(g, w) for g in got) for w in wanted)
        if checkable and not all(found):
            result.notes[name] = f"disagrees with {workload.reference}"

    # Taking turns spreads the machine's noise evenly.
    rounds = [[_time_alone(contender) for contender in entrants.values()] for _ in range(repeats)]
    result.medians = dict(zip(entrants, map(statistics.median, zip(*rounds))))
    result.floor = floor_seconds(engines) if repeats else None
    return result


def wait_until_idle() -> None:
    """Waits for the threads of the last contender, which spin for a while, to go to sleep."""
    for _ in range(100):
        busy = time.process_time()
        time.sleep(_PAUSE)
        if time.process_time() - busy < _PAUSE / 20:
            break


def _time_alone(contender: Contender) -> float:
    wait_until_idle()
    return contender.run()[0]


def _agrees(workload: Workload, got: Outcome, expected: Outcome) -> bool:
    types = [[(x.dtype, x.shape) for x in leaves(outcome)] for outcome in (got, expected)]
    return types[0] == types[1] and all(map(workload.close, leaves(got), leaves(expected)))


def _check_chaotic(workload: Workload, inputs: list[Any], expected: Outcome) -> str:
    """A different answer is wrong, unless one ulp in the inputs changes the reference's too."""
    nudged = copy.deepcopy(inputs)
    for array in leaves(nudged):
        if array.dtype.kind == "f":
            np.nextafter(array, np.inf, out=array)
    again = workload.contenders()[workload.reference](nudged).outcome()
    smaller = workload.smallest()
    if smaller == workload or _agrees(workload, again, expected):
        raise Failure(f"WRONG ANSWER: it differs from {workload.reference}")
    race(smaller, 0, peers=())
    return "chaotic at this size, so checked at the smallest"


def keep_freed_memory() -> None:
    """Makes glibc's allocator, in the processes started from now on, hold on to what is freed.

    Otherwise page faults on temporaries can take most of the time of NumPy and JAX.
    """
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_ARENA_MAX="1", MALLOC_TRIM_THRESHOLD_=str(2**40))


def first_calls(workload: Workload, timeout: float) -> dict[str, float]:
    """The seconds of a first call in a new process, after the imports and with inputs ready."""
    with tempfile.TemporaryDirectory() as cache:
        runs = {f"{OURS}, cold": OURS, f"{OURS}, cached": OURS}
        if "JAX" in workload.contenders():
            runs["JAX"] = "JAX"
        return {
            label: in_fresh_process(timeout, _first_call, workload, name, cache)
            for label, name in runs.items()
        }


def _first_call(workload: Workload, name: str, cache: str) -> float:
    os.environ["TENFUSE_CACHE_DIR"] = cache
    return workload.contenders()[name](workload.inputs()).run()[0]


def in_fresh_process(timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`. An exception, a crash or running out of time is a `Failure`."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        if not receiver.poll(timeout):
            raise Failure(f"not done after {timeout:g} s")
        result = receiver.recv()
        process.join(10)  # So that it can release what it holds.
    except EOFError:
        process.join()
        raise Failure(f"crashed with exit code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
    if isinstance(result, Failure):
        raise result
    return result


def _send_result(sender: Connection, function: Callable[..., Any], arguments: Any) -> None:
    try:
        sender.send(function(*arguments))
    except Exception as error:
        sender.send(error if isinstance(error, Failure) else Failure(_summary(error)))


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]

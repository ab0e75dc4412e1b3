"""Checks and times the contenders of a workload."""

import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.workload import OURS, Workload


class Failure(Exception):
    """A workload could not be measured."""


@dataclass
class Race:
    medians: dict[str, float] = field(default_factory=dict)  # In seconds.
    notes: dict[str, str] = field(default_factory=dict)
    kernels: int = 0
    scratch_bytes: int = 0

    @property
    def fastest_peer(self) -> str:
        return min(self.medians.keys() - {OURS}, key=self.medians.__getitem__)

    @property
    def speed_up(self) -> float:
        return self.medians[self.fastest_peer] / self.medians[OURS]


def race(workload: Workload, repeats: int, peers: bool = True) -> Race:
    """Checks each contender against the reference, then times them in turn, `repeats` times.

    A peer that disagrees is noted but still counts, so that leaving it out never flatters us.
    """
    inputs, makers, result = workload.inputs(), workload.contenders(), Race()
    order = workload.checked_arguments(inputs)
    entrants = {name: makers.pop(name)(inputs) for name in (workload.reference, OURS)}
    expected = entrants[workload.reference].outcome(order)
    _require_agreement(workload, entrants[OURS].outcome(order), expected)
    engines = entrants[OURS].engines()
    result.kernels = sum(len(engine.kernels) for engine in engines)
    result.scratch_bytes = sum(engine.scratch_bytes for engine in engines)

    for name, make in makers.items() if peers else ():
        try:
            peer = make(inputs)
            outcome = peer.outcome(order)
        except Exception as error:  # Some published versions no longer run.
            result.notes[name] = f"failed: {_summary(error)}"
            continue
        entrants[name] = peer
        if not all(g.shape == e.shape and workload.close(g, e) for g, e in zip(outcome, expected)):
            result.notes[name] = f"disagrees with {workload.reference}"

    # Taking turns spreads the machine's noise evenly.
    rounds = [[contender.run()[0] for contender in entrants.values()] for _ in range(repeats)]
    result.medians = dict(zip(entrants, map(statistics.median, zip(*rounds))))
    return result


def _require_agreement(workload: Workload, got: list[np.ndarray], want: list[np.ndarray]) -> None:
    for position, (g, w) in enumerate(zip(got, want, strict=True)):
        if (g.dtype, g.shape) != (w.dtype, w.shape) or not workload.close(g, w):
            raise Failure(f"WRONG ANSWER: array {position} differs from {workload.reference}'s")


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

"""Runs generated programs by the thousand, and prints the smallest form of each that fails.

PYTHONPATH=tests python -m fuzz.hunt FIRST_SEED COUNT [FAMILY ...]

A program depends on its seed alone, so ranges can be shared among machines, and a hunt goes on from
the next seed that it printed.
"""

import contextlib
import dataclasses
import faulthandler
import gc
import linecache
import multiprocessing
import os
import platform
import re
import signal
import sys
import traceback
from random import Random
from unittest import mock

from fuzz.cases import Case, Skipped
from fuzz.random_arrays import array_case
from fuzz.random_batches import batch_case
from fuzz.random_calls import call_case
from fuzz.random_constructs import construct_case
from fuzz.random_failures import failure_case
from fuzz.random_gradients import gradient_case
from fuzz.random_loops import loop_case
from fuzz.random_nests import nest_case
from fuzz.random_numbers import number_case
from fuzz.random_partial import partial_case
from fuzz.random_reductions import reduction_case
from fuzz.random_sharing import sharing_case
from fuzz.random_sizes import sized_case
from fuzz.random_stencils import random_stencil
from fuzz.random_trips import trip_case
from fuzz.random_views import view_case
from support.guarded import guard_pages
from support.overrides import overriding

import tenfuse
from tenfuse.capturing.patterns import ArrayLayout
from tenfuse.capturing.specialisation import SpecialisationPolicy
from tenfuse.driver.pass_manager import VerifierError

_BATCH, _SECONDS_EACH = 100, 120  # Seconds of the processor, which may have other work.


def stencil_case(random):
    source, make_arguments = random_stencil(random.randrange(2**32))
    tolerance = {4: 1e-3, 8: 1e-10}[make_arguments()[0].itemsize]
    return Case(source.replace("def f(", "def program("), [make_arguments], tolerance)


FAMILIES = {
    "views": view_case,
    "arrays": array_case,
    "numbers": number_case,
    "loops": loop_case,
    "calls": call_case,
    "failures": failure_case,
    "stencils": stencil_case,
    "gradients": gradient_case,
    "sharing": sharing_case,
    "reductions": reduction_case,
    "sizes": sized_case,
    "partial": partial_case,
    "constructs": construct_case,
    "trips": trip_case,
    "batches": batch_case,
    "nests": nest_case,
}
_MIX = ["arrays"] * 14 + list(FAMILIES)


@contextlib.contextmanager
def conditions(seed):
    """Guard pages, a target, run-time sizes, and thresholds that make small arrays large."""
    random, threads = Random(seed), tenfuse.get_num_threads()
    with contextlib.ExitStack() as stack:
        stack.callback(tenfuse.set_num_threads, threads)
        stack.enter_context(guard_pages(side := random.choice([None, None, "start", "end"])))
        if random.random() < 0.3 and platform.machine() == "x86_64":
            stack.enter_context(mock.patch.dict(os.environ, TENFUSE_TARGET="x86-64-v3"))
        lowered = (
            "lowering.min_swapped_bytes=16 threads.min_trips=1 threads.min_work=0 "
            "trips.min_work=0 trips.max_time_share=50.0 "
            f"tiling.tile_bytes={random.choice([32768, 1024])}"
        )
        if random.random() < 0.6:
            stack.enter_context(overriding(lowered))
        if random.random() < 0.1:
            stack.enter_context(
                mock.patch.object(SpecialisationPolicy, "generalise", _as_if_sizes_had_varied)
            )
        if random.random() < 0.4:  # Whatever data sizes then goes to the heap.
            stack.enter_context(
                overriding("lowering.max_bound_ratio=0 lowering.free_bound_elements=0")
            )
        yield side


def _as_if_sizes_had_varied(
    self, family, arrays, *rest, generalise=SpecialisationPolicy.generalise
):
    policy = SpecialisationPolicy(specialised=1)
    ones = {name: (1,) * len(layout.shape) for name, layout in arrays.items()}
    generalise(policy, family, {name: ArrayLayout(n, n) for name, n in ones.items()})
    return generalise(policy, family, arrays, *rest)


def failure(case, seed):
    try:
        with conditions(seed) as side:
            case.check(side)
    except (Exception, VerifierError) as error:
        return error
    return None


def shrunk(case, seed, error):
    """The case with every statement left out that it can fail in the same way without."""
    lines = case.source.splitlines(True)
    first = next(n for n, line in enumerate(lines) if re.match(r" *def (program|step)\(", line)) + 1
    for start in reversed(range(first, len(lines) - 1)):
        depths = [len(line) - len(line.lstrip()) for line in lines]
        stop = next((n for n in range(start + 1, len(lines)) if depths[n] <= depths[start]), 0)
        smaller = dataclasses.replace(case, source="".join(lines[:start] + lines[stop:]))
        is_counter = re.match(r" *i\d+ \+= 1", lines[start])  # Without it a loop would never end.
        found = stop and not is_counter and failure(smaller, seed)
        if type(found) is type(error) and "NameError" not in repr(found):
            case, error, lines = smaller, found, smaller.source.splitlines(True)
    return case, error


def run(seeds, families, latest, verdicts):
    gc.freeze()
    gc.set_threshold(50_000)  # Collections would take a tenth of the time.
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # It says where a hang is, and ends it.
    for latest.value in seeds:
        seed = latest.value
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_EACH)
        family = families[seed % len(families)]
        case = FAMILIES[family](Random(seed))
        error = failure(case, seed)
        if isinstance(error, Skipped):
            print(f"skipped {family} {seed}: {error}", flush=True)
        elif error:
            case, error = shrunk(case, seed, error)
            text = "".join(traceback.format_exception(error, limit=-3))
            print(f"FAILED {family} {seed}\n{case.source}{text[-1500:]}", flush=True)
        verdicts[0 if not error else 1 if isinstance(error, Skipped) else 2] += 1
        linecache.clearcache()


def main(first, count, *families):
    """Each batch has a process of its own, so that a crash costs one program."""
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    context, seed, end = multiprocessing.get_context("fork"), int(first), int(first) + int(count)
    latest, verdicts, families = context.Value("q"), context.Array("q", 3), families or _MIX
    failure(array_case(Random(0)), 0)  # So that no batch has to import the compiler.
    while seed < end:
        seeds = range(seed, min(seed + _BATCH, end))
        process = context.Process(target=run, args=(seeds, families, latest, verdicts))
        process.start()
        process.join()
        seed = latest.value + 1
        if process.exitcode:
            verdicts[2] += 1
            print(f"CRASHED {families[latest.value % len(families)]} {latest.value}")
        print("{} agree, {} skipped, {} failed; next seed {}".format(*verdicts, seed), flush=True)
    return bool(verdicts[2])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

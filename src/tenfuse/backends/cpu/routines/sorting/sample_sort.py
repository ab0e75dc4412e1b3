"""Threads share one long row by a sample sort.

Splitters come from a sample. Each chunk of the row is partitioned by them while it is in a core's
cache, and then each bucket collects its pieces and sorts them. To select a few ranks, only the
splitters near those are used, and only the buckets that hold them are collected.
"""

from typing import NamedTuple, Protocol

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    Variable,
    copy,
    greater,
    in_parallel,
    lesser,
    procedure,
    return_if,
)
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows, partition, sort_all
from tenfuse.cost_model.sorting import (
    BUCKET_ELEMENTS,
    MAX_BUCKETS,
    MAX_CHUNKS,
    MIN_BUCKETS,
    MIN_SHARED_ROW,
    SAMPLES_PER_BUCKET,
    SPLITTER_REACH,
)
from tenfuse.ir.dtypes import INT64

GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose multiples spread evenly.


class Source(Protocol):
    """A row as keys for the quicksort. It is a named tuple, so that procedures can take it."""

    def fill(self, keys: Pointer, begin: Vec, count: Vec) -> None:
        """Stores the keys of `count` elements from `begin` on."""

    def splitter(self, key: Vec) -> Vec:
        """The greatest key up to `key` at which a bucket may begin."""

    def finish(self, keys: Pointer, begin: Vec, end: Vec, wanted: Windows) -> None:
        """Puts in place the wanted ranks of a bucket."""


class _Plan(NamedTuple):
    length: Vec
    chunks: Vec
    buckets: Vec
    splitters: Pointer  # The least key of each bucket but the first.
    shares: Pointer  # About how much of the row lies before each bucket.
    bounds: Pointer  # For each chunk, where each bucket's piece begins, and where the last ends.

    def bounds_of(self, chunk: Vec) -> Pointer:
        return self.bounds + chunk * (self.buckets + 1)


@procedure()
def sample_sort(
    function: Function,
    context: Pointer,
    source: Source,
    count: Vec,
    wanted: Windows,
    keys: Pointer,
    spare: Pointer,
) -> None:
    """`keys` gets the wanted ranks. It and `spare` are as long as the row."""
    parts = count.binary("udiv", BUCKET_ELEMENTS)
    plan = _Plan(
        count,
        lesser(parts, MAX_CHUNKS) & -2,
        lesser(greater(parts, MIN_BUCKETS), MAX_BUCKETS),
        Pointer.on_stack(function, keys.dtype, MAX_BUCKETS),
        Pointer.on_stack(function, INT64, MAX_BUCKETS + 1),
        Pointer.on_stack(function, INT64, MAX_CHUNKS * (MAX_BUCKETS + 1)),
    )
    plan = plan._replace(buckets=_choose_splitters(source, plan, wanted, keys))
    in_parallel(context, plan.chunks, None, _split_chunks, source, plan, spare)
    claimed = Pointer.on_stack(function, INT64, 1)
    claimed[0] = 0
    in_parallel(
        context, plan.buckets, None, _sort_buckets, source, plan, wanted, keys, spare, claimed
    )


def _choose_splitters(source: Source, plan: _Plan, wanted: Windows, sample: Pointer) -> Vec:
    """Keeps those of the plan's buckets that are worth having, and returns their number."""
    function, size = sample.function, plan.buckets * SAMPLES_PER_BUCKET
    step, width = (plan.length.binary("udiv", each) for each in (size, plan.buckets))
    with function.loop(0, size) as loop:
        jitter = (loop.index * GOLDEN).binary("lshr", 40) * lesser(step, 1 << 24) >> 24
        source.fill(sample + loop.index, loop.index * step + jitter, function.constant(1))
    sort_all(sample, size, Setting(MIN_SHARED_ROW))
    kept = Variable(function.constant(1))
    plan.splitters[0], plan.shares[0] = source.splitter(sample[0]), 0
    with function.loop(1, plan.buckets) as loop:
        splitter = source.splitter(sample[loop.index * SAMPLES_PER_BUCKET])
        near = (loop.index - SPLITTER_REACH) * width, (loop.index + SPLITTER_REACH) * width
        with function.branch(wanted.overlap(*near) & (plan.splitters[kept.value - 1] < splitter)):
            plan.splitters[kept.value], plan.shares[kept.value] = splitter, loop.index
            kept.value += 1
    plan.shares[kept.value] = plan.buckets
    return kept.value


def _split_chunks(
    function: Function, first: Vec, last: Vec, source: Source, plan: _Plan, spare: Pointer
) -> None:
    length = plan.length.binary("udiv", plan.chunks)
    with function.loop(first, last) as loop:
        begin, bounds = loop.index * length, plan.bounds_of(loop.index)
        end = (loop.index + 1).eq(plan.chunks).select(plan.length, begin + length)
        source.fill(spare + begin, begin, end - begin)
        bounds[0], bounds[plan.buckets] = begin, end
        _split(function, plan, spare, bounds, 0, plan.buckets)


@procedure()
def _split(
    function: Function, plan: _Plan, keys: Pointer, bounds: Pointer, first: Vec, last: Vec
) -> None:
    """Divides the piece of a chunk that belongs to these buckets among them."""
    return_if(last - first < 2)
    halfway = plan.shares[first] + plan.shares[last] >> 1
    with function.repeat([first + 1]) as loop:
        (at,) = loop.values
        loop.leave_if((at + 1).eq(last) | (plan.shares[at] >= halfway), at)
        loop.values = [at + 1]
    (middle,), begin = loop.results, bounds[first]
    piece = keys + begin, bounds[last] - begin
    bounds[middle] = begin + partition(function, *piece, plan.splitters[middle], takes_equals=False)
    _split(function, plan, keys, bounds, first, middle)
    _split(function, plan, keys, bounds, middle, last)


def _sort_buckets(
    function: Function,
    _first: Vec,
    _last: Vec,
    source: Source,
    plan: _Plan,
    wanted: Windows,
    keys: Pointer,
    spare: Pointer,
    claimed: Pointer,
) -> None:
    """Buckets differ in size, so each thread claims one at a time."""
    with function.repeat() as claiming:
        claim = function.emit(f"atomicrmw add ptr {claimed.text}, i64 1 monotonic")
        bucket = Vec(function, claim, INT64)
        claiming.leave_if(bucket >= plan.buckets)
        with function.loop(0, plan.chunks, carried=[function.constant(0)] * 2) as loop:
            bounds = plan.bounds_of(loop.index)
            loop.values = [n + bounds[bucket + k] - bounds[0] for k, n in enumerate(loop.values)]
        begin, end = loop.results
        with function.branch((begin < end) & wanted.overlap(begin, end)):
            with function.loop(0, plan.chunks, carried=[begin]) as loop:
                bounds = plan.bounds_of(loop.index) + bucket
                start, length = bounds[0], bounds[1] - bounds[0]
                copy(function, spare + start, keys + loop.values[0], length)
                loop.values = [loop.values[0] + length]
            source.finish(keys, begin, end, wanted)

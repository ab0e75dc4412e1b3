"""Times runs of an engine, and reports them in `trtexec`'s words."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from tenfuse.cli import arrays
from tenfuse.cli.trtexec import log
from tenfuse.cli.trtexec.flags import Options
from tenfuse.runtime import Engine, Profile

_UNSTABLE_PERCENT = 2.5
_LISTED_AVERAGES = 200  # Lines of averages at each end of a long trace.

_EXPLANATIONS = (
    "=== Explanations of the performance metrics ===",
    "Throughput: the timed queries, divided by Total Host Walltime.",
    "Latency: H2D Latency, GPU Compute Time and D2H Latency together.",
    "Enqueue Time: how long the host takes to launch a query's kernels; 0 on a CPU.",
    "H2D Latency and D2H Latency: copying inputs to the GPU, and outputs back; 0 on a CPU.",
    "GPU Compute Time: running the kernels; on a CPU, the whole call.",
    "Total Host Walltime: from the start of the first timed query to the end of the last.",
)


class Query(NamedTuple):
    """One run's times, in milliseconds. `start` and `end` count from the start of the warm-up."""

    start: float
    end: float
    enqueue: float
    h2d: float
    compute: float
    d2h: float

    @property
    def latency(self) -> float:
        return self.h2d + self.compute + self.d2h


def measure(engine: Engine, inputs: Sequence[Any], options: Options) -> tuple[int, list[Query]]:
    """The number of queries that warmed up, and those that were timed."""
    runs = [_runner(engine, arrays.copies(engine, inputs)) for _ in range(options.infStreams)]
    stop, origin = threading.Event(), time.perf_counter()
    queries: list[Query] = []

    def stream(run: Callable[[], Any]) -> None:
        count, first, end = 0, None, 0.0
        while first is None or count < options.iterations or end - first < 1e3 * options.duration:
            if stop.is_set() or (options.idleTime and stop.wait(options.idleTime / 1e3)):
                return
            start = 1e3 * (time.perf_counter() - origin)
            parts = run()
            end = 1e3 * (time.perf_counter() - origin)
            queries.append(Query(start, end, *(parts or (0, 0, end - start, 0))))
            if start >= options.warmUp:
                count, first = count + 1, start if first is None else first

    with ThreadPoolExecutor(options.infStreams) as threads:
        others = [threads.submit(stream, run) for run in runs[1:]]
        try:
            stream(runs[0])
            for other in others:
                other.result()
        except KeyboardInterrupt:
            if options.duration < float("inf") or not queries or queries[-1].start < options.warmUp:
                raise
        finally:
            stop.set()
    timed = sorted(query for query in queries if query.start >= options.warmUp)
    return len(queries) - len(timed), timed


def _runner(engine: Engine, inputs: Sequence[Any]) -> Callable[[], Any]:
    """A function that makes one run, and returns the times of its parts if it has several."""
    run: Callable[[], Any]
    if engine.state:
        run = partial(_run_on_clone, engine, inputs)
    elif engine.program.device == "cuda":
        from tenfuse.runtime.cuda.timing import Stopwatch

        run = Stopwatch(engine, inputs).run
    else:

        def run() -> None:
            engine.flat_call(*inputs)

    run()
    return run


def _run_on_clone(engine: Engine, inputs: Sequence[Any]) -> tuple[float, ...]:
    """Each run starts from the saved state, or else a cache would grow throughout the timing."""
    twin, start = engine.clone(), time.perf_counter()
    twin.flat_call(*inputs)
    return 0, 0, 1e3 * (time.perf_counter() - start), 0


def report(warm_ups: int, queries: Sequence[Query], options: Options, device: str) -> None:
    seconds = (max(query.end for query in queries) - queries[0].start) / 1e3
    compute = [query.compute for query in queries]
    log.info(
        f"Warmup completed {warm_ups} queries over {options.warmUp:g} ms",
        f"Timing trace has {len(queries)} queries over {seconds:g} s",
        "",
        "=== Trace details ===",
        f"Trace averages of {options.avgRuns} runs:",
        *_averages(queries, options.avgRuns),
        "",
        "=== Performance summary ===",
        f"Throughput: {len(queries) / seconds:g} qps",
        f"Latency: {_spread([query.latency for query in queries], options.percentile)}",
        f"Enqueue Time: {_spread([query.enqueue for query in queries], options.percentile)}",
        f"H2D Latency: {_spread([query.h2d for query in queries], options.percentile)}",
        f"GPU Compute Time: {_spread(compute, options.percentile)}",
        f"D2H Latency: {_spread([query.d2h for query in queries], options.percentile)}",
        f"Total Host Walltime: {seconds:g} s",
        f"Total GPU Compute Time: {sum(compute) / 1e3:g} s",
    )
    mean = statistics.fmean(compute) or 1
    variation = 100 * statistics.fmean((each - mean) ** 2 for each in compute) ** 0.5 / mean
    if variation > _UNSTABLE_PERCENT:
        remedy = "Locking the GPU's clock" if device == "cuda" else "Stopping other programs"
        log.warning(
            f"* GPU compute time is unstable, with coefficient of variance = {variation:g}%."
        )
        log.warning(f"  {remedy} may improve the stability.")
    if options.infStreams > 1:
        log.warning("* Multiple inference streams are used. They overlap, so go by Throughput.")
    log.info("Explanations of the performance metrics are printed in the verbose logs.")
    log.info(*(("", *_EXPLANATIONS) if options.verbose else ()), "")


def _averages(queries: Sequence[Query], size: int) -> Iterator[str]:
    count = len(queries) // size
    omitted = range(_LISTED_AVERAGES, count - _LISTED_AVERAGES)
    for number in range(count):
        if number not in omitted:
            group = queries[number * size : (number + 1) * size]
            _, _, enqueue, h2d, compute, d2h = map(statistics.fmean, zip(*group))
            yield (
                f"Average on {size} runs - GPU latency: {compute:g} ms - "
                f"Host latency: {h2d + compute + d2h:g} ms (enqueue {enqueue:g} ms)"
            )
        elif number == omitted.start:
            yield f"... Omitting {len(omitted)} lines"


def percentile(ordered: Sequence[float], percent: float) -> float:
    """One of the values themselves, with at most the rest of 100 percent above it."""
    above = int((100 - percent) * len(ordered) / 100)
    return ordered[max(len(ordered) - 1 - above, 0)]


def _spread(values: Sequence[float], percents: Sequence[float]) -> str:
    ordered = sorted(values)
    figures = [("min", ordered[0]), ("max", ordered[-1]), ("mean", statistics.fmean(ordered))]
    figures.append(("median", statistics.median(ordered)))
    figures += [(f"percentile({each:g}%)", percentile(ordered, each)) for each in percents]
    return ", ".join(f"{name} = {value:g} ms" for name, value in figures)


def times_json(queries: Sequence[Query]) -> list[dict[str, float]]:
    records = []
    for start, _, enqueue, h2d, compute, d2h in queries:
        computed = start + h2d + compute
        spans = {"Enq": (start, enqueue), "H2d": (start, h2d), "Compute": (start + h2d, compute)}
        record: dict[str, float] = {}
        for part, (begin, length) in (spans | {"D2h": (computed, d2h)}).items():
            record |= {f"start{part}Ms": begin, f"end{part}Ms": begin + length}
        lengths = {"h2dMs": h2d, "computeMs": compute, "d2hMs": d2h}
        records.append(record | lengths | {"latencyMs": h2d + compute + d2h})
    return records


def profile_json(profile: Profile, runs: int) -> list[dict[str, Any]]:
    total = sum(sum(row.samples) for row in profile) or 1
    layers = [
        {
            "name": row.kernel.name,
            "timeMs": 1e3 * sum(row.samples),
            "averageMs": 1e3 * sum(row.samples) / runs,
            "medianMs": 1e3 * row.seconds,
            "percentage": 100 * sum(row.samples) / total,
        }
        for row in profile
    ]
    return [{"count": runs}, *layers]


def report_profile(profile: Profile, runs: int) -> None:
    rows = [tuple(layer.values()) for layer in profile_json(profile, runs)[1:]]
    totals = [1e3 * sum(run) for run in zip(*(row.samples for row in profile))] or [0]
    rows.append(("Total", sum(totals), sum(totals) / runs, statistics.median(totals), 100))
    log.info("", f"=== Profile ({runs} iterations ) ===")
    log.info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer")
    for name, total, mean, median, share in rows:
        log.info(f"{total:11.2f}{mean:13.4f}{median:13.4f}{share:10.1f}   {name}")
    log.info("")

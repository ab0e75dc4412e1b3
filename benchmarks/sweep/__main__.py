"""Times each function in docs/coverage.md against NumPy, and lists the losses.

It fails if any answer is wrong.
"""

import argparse
import fnmatch
import json
import os
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from benchmarks.measure import keep_freed_memory
from benchmarks.sweep.calls import calls_of
from benchmarks.sweep.cases import Case, cases, covered
from benchmarks.sweep.operands import DTYPES, SIZES
from benchmarks.sweep.timing import PAR, SHORTEST, Result, measure, precompile
from benchmarks.sweep.worker import Worker


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="such as sum, linalg.solve or 'fft.*'")
    add("--dtypes", nargs="+", default=DTYPES, help="any of NumPy's")
    add("--sizes", nargs="+", default=list(SIZES), choices=list(SIZES))
    add("--json", type=Path, help="a file with a line for each case, to go on from and to add to")
    add("--again", action="store_true", help="measure that file's losses and failures again")
    add("--all", action="store_true", help="list every timing, not only the losses")
    add("--jobs", type=int, default=os.cpu_count(), help="processes that compile ahead; may be 0")
    add("--compile-only", action="store_true", help="fill the disk cache, and time nothing")
    add("--timeout", type=float, default=60, help="seconds for one case")
    return parser.parse_args()


def compile_ahead(pending: list[Case], jobs: int, timeout: float) -> None:
    def work(job: int) -> None:
        with closing(Worker(timeout)) as worker:
            for case in pending[job::jobs]:
                worker.run(precompile, case)

    with ThreadPoolExecutor(jobs) as threads:
        list(threads.map(work, range(jobs)))


def read(path: Path | None) -> dict[Case, Result]:
    records = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
    return {Case(**record["case"]): Result(**record["result"]) for record in records}


def is_fine(result: Result) -> bool:
    return result.status in ("timed", "inapplicable") and not result.loss


def show(case: Case, result: Result) -> None:
    if result.status == "timed":
        times = f"{result.numpy * 1e6:10.1f} {result.ours * 1e6:10.1f} {result.speed_up:8.2f}"
        print(f"{times}  {case}{'  LOSS' * result.loss}", flush=True)
    elif result.status != "inapplicable":
        print(f"{result.status:>30}  {case}  {result.reason}", flush=True)


def summarise(results: dict[Case, Result], names: list[str]) -> None:
    counts = Counter(result.status for result in results.values())
    del counts["inapplicable"]
    print(f"\n{len(names)} functions; cases:", ", ".join(f"{n} {s}" for s, n in counts.items()))
    for size in SIZES:
        if judged := [r for case, r in results.items() if case.size == size and r.judged]:
            print(
                f"{size}: {len(judged)} take NumPy over {SHORTEST * 1e6:g} µs;",
                f"{sum(r.loss for r in judged)} are below {PAR};",
                f"geometric mean {statistics.geometric_mean(r.speed_up for r in judged):.2f}",
            )
    if missing := [name for name in names if not calls_of(name)]:
        print("No case:", *missing)


def main() -> int:
    options = parse()
    if unknown := [name for name in options.names if not fnmatch.filter(covered(), name)]:
        raise SystemExit(f"Not in docs/coverage.md: {' '.join(unknown)}")
    names = [n for n in covered() if any(fnmatch.fnmatch(n, each) for each in options.names)]
    chosen = list(cases(names, options.dtypes, options.sizes))
    results = {c: r for c, r in read(options.json).items() if is_fine(r) or not options.again}
    keep_freed_memory()
    if options.jobs:
        compile_ahead([c for c in chosen if c not in results], options.jobs, options.timeout)
    if options.compile_only:
        return 0
    print(f"{'NumPy, µs':>10} {'ours, µs':>10} {'speed-up':>8}")
    with closing(Worker(options.timeout)) as worker:
        for case in chosen:
            if case not in results:
                results[case] = worker.run(measure, case)
                if options.json:
                    with options.json.open("a") as file:
                        record = {"case": asdict(case), "result": asdict(results[case])}
                        print(json.dumps(record), file=file)
            if options.all or not is_fine(results[case]):
                show(case, results[case])
    summarise({case: results[case] for case in chosen}, names)
    return any(results[case].status in ("wrong", "failed") for case in chosen)


if __name__ == "__main__":
    raise SystemExit(main())

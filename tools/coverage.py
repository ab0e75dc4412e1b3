"""Runs ONNX's node tests, PyTorch's op_db and NumPy's functions, and writes docs/coverage.md.

It fails if any answer is wrong.
"""

import argparse
import re
import sys
import textwrap
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT / "tests")  # In place of this folder, which would hide `coverage`.

from support import numpy_api, onnx_suite, op_db  # noqa: E402
from support.sweep_log import Log  # noqa: E402

PAGE = ROOT / "docs" / "coverage.md"
# A refusal goes under the first of these that its message matches.
_CAUSES = {
    "depends on data": "A size or a choice depends on data",
    "sparse|complex32": "Sparse tensors, or `complex32`",
    "linalg|geqrf|ormqr": "A factorisation that needs LAPACK",
    "normal numbers": "Fewer than 16 normal random numbers, which PyTorch draws in another way",
    "before opset": "A form from before opset 11",
    "runtimes differ": "Runtimes disagree on its meaning",
    "": "No decomposition",
}


def paragraph(text):
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def listed(names):
    return " ".join(f"`{name}`" for name in sorted(set(names), key=lambda n: (n.lower(), n)))


def table(titles, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in (titles, ["---"] * len(titles), *rows)
    )


def having(log, status):
    return [record for record in log.values() if record["status"] == status]


def failures(log, key, counted):
    """A table of what did not pass, by cause."""
    groups = defaultdict(list)
    for record in having(log, "refused"):
        cause = next(c for pattern, c in _CAUSES.items() if re.search(pattern, record["reason"]))
        groups[cause].append(record[key])
    for record in having(log, "wrong"):
        groups["**A wrong answer**"].append(record[key])
    rows = [(cause, len(names), listed(names)) for cause, names in sorted(groups.items())]
    return table(["Refused because", counted, "Operators"], rows)


def summary_row(title, log, *statuses):
    counts = log.counts()
    total = len(log) - counts["skipped"]
    figures = (f"{counts[status]:,}" for status in ("refused", "wrong"))
    rest = ", ".join(f"{counts[status]} {status}" for status in statuses if counts[status])
    passed = f"{counts['pass']:,} ({counts['pass'] / total:.1%})"
    return title, f"{total:,}", passed, *figures, rest


def numpy_row(log):
    return summary_row(f"NumPy {version('numpy')}, functions", log, "partial", "host")


def summary(onnx, torch, numpy):
    rows = [
        summary_row(f"ONNX {version('onnx')}, node tests", onnx, "disputed"),
        summary_row(f"PyTorch {version('torch').partition('+')[0]}, operators of `op_db`", torch),
        numpy_row(numpy),
    ]
    yield "# Coverage"
    yield table(["Suite", "Run", "Pass", "Refused", "Wrong", "Other"], rows)
    yield paragraph("""A refusal is an `UnsupportedError` that names its cause; any other error
        counts as wrong. `python tools/coverage.py` runs all three suites on the CPU and writes this
        page. CI runs a seeded slice of each. A [decomposition](decompositions.md) adds an operator.
        """)


def onnx_section(log):
    yield "## ONNX"
    yield paragraph("""These are the node tests that are deterministic and on ordinary numeric
        tensors, run through `tenfuse.onnx_backend` at their own tolerances.""")
    yield failures(log, "operator", "Tests")
    if disputed := having(log, "disputed"):
        yield paragraph(f"""A disputed test misses its stored output, which has rounding errors of
            its own. At the same tolerance it matches ONNX's reference run in float64, and is nearer
            to that than the stored output is: {listed(each["name"] for each in disputed)}.""")
    yield "Operators with tests that pass:"
    yield paragraph(listed(each["operator"] for each in having(log, "pass")))


def torch_section(log):
    passed = having(log, "pass")
    run, total = (sum(each[key] for each in passed) for key in ("run", "total"))
    yield "## PyTorch"
    yield paragraph(f"""Each operator's float32 samples go to the back end with `strict`, without
        Dynamo. Results, and the arguments afterwards, must match eager within {op_db.TOLERANCE:g},
        absolute and relative. One refused sample makes the operator refused. Of the {total:,}
        samples of those that pass, {"all" if run == total else f"{run:,}"} were run. Another
        {len(having(log, "skipped"))} operators have no such samples, or undefined results.""")
    yield failures(log, "name", "Count")
    yield paragraph("""Without `strict`, PyTorch runs these. Most sizes that depend on data do
        compile through `build`, and where Dynamo captures them; see [shapes](shapes.md).""")
    yield "Operators that pass:"
    yield paragraph(listed(each["name"] for each in passed))


def numpy_section(log):
    meanings = {
        "wrong": "**A wrong answer**",
        "refused": "Refused",
        "partial": "Partial: compiled for only some of the calls",
        "host": "Host: compiled code calls out to Python for some of the calls",
        "pass": "Compiled",
    }
    names = {s: [r["name"].removeprefix("numpy.") for r in having(log, s)] for s in meanings}
    yield "## NumPy"
    yield paragraph("""NumPy has no table of samples. So each of its ufuncs and array functions gets
        up to four plain calls through `jit(strict=True)`, and must match eager in type, dtype and
        value. Options are tested apart from this, in `tests/support/samples.py`. Without `strict`,
        the statement that makes a refused call runs in Python, and the rest stays compiled.""")
    yield table(["", "Functions"], [(meanings[s], listed(n)) for s, n in names.items() if n])


def with_numpy_part(page, log):
    """`page` with a new row and a new section for NumPy, which comes last."""
    row = f"| {' | '.join(numpy_row(log))} |"
    others = re.sub(r"(?m)^\| NumPy .*$", row, page.partition("## NumPy")[0])
    return others + "\n\n".join(numpy_section(log)) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, help="a folder of results, to go on from and add to")
    parser.add_argument("--samples", type=int, help="at most this many for each PyTorch operator")
    parser.add_argument("--output", type=Path, default=PAGE)
    parser.add_argument("--numpy", action="store_true", help="keep the other suites' results")
    options = parser.parse_args()
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    logs = onnx, torch, numpy = [
        Log(options.logs and options.logs / f"{name}.jsonl") for name in ("onnx", "torch", "numpy")
    ]
    numpy_api.sweep(numpy, numpy_api.functions())
    if options.numpy:
        options.output.write_text(with_numpy_part(PAGE.read_text(), numpy))
        return numpy.report()
    onnx_suite.sweep(onnx, onnx_suite.counted())
    op_db.sweep(torch, op_db.OPERATORS, options.samples)
    parts = [*summary(*logs), *onnx_section(onnx), *torch_section(torch), *numpy_section(numpy)]
    options.output.write_text("\n\n".join(parts) + "\n")
    return max(log.report() for log in logs)


if __name__ == "__main__":
    raise SystemExit(main())

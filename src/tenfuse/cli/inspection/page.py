"""The facts about an engine as one page, which has no script and fetches nothing."""

import linecache
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tenfuse.backends.cpu.target import NAMED_TARGETS
from tenfuse.backends.description import Request
from tenfuse.cli.console import size_text
from tenfuse.cli.inspection import charts
from tenfuse.cli.inspection.facts import Facts
from tenfuse.cli.inspection.markup import Content, Markup, tag
from tenfuse.cli.inspection.roofline import add_roofline
from tenfuse.cli.inspection.text import (
    conditions,
    giga,
    heap_text,
    milliseconds,
    range_text,
    sizes_text,
    type_text,
)
from tenfuse.cli.shapes import shape_text
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.portable import graph_of, strides_of
from tenfuse.runtime import Engine

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_MOST_LINES, _LINES_IN_ALL = 2000, 60_000


def page(engine: Engine, report: Facts) -> str:
    if report["profile"]:
        add_roofline(report)
    name, memory = Path(report["file"]).name, report["memory"]
    sections: dict[str, Content] = {
        "Inputs and outputs": _bindings(report),
        "Kernels": _kernels(report, _listings(engine)),
        "Fused graph": tag("div", charts.graph(report), class_="tall"),
        "Roofline": _roofline(report) if report["profile"] else None,
        "Arena": _arena(report) if memory["buffers"] and report["scratch_bytes"] else None,
    }
    body: list[Content] = [
        tag("h1", name),
        _figures(report),
        (tag("section", tag("h2", title), part) for title, part in sections.items() if part),
    ]
    style = tag("style", Markup(Path(__file__).with_name("page.css").read_text()))
    head = tag("head", _HEAD, tag("title", name), style)
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", body), lang="en").source


def _listings(engine: Engine) -> list[dict[str, str]]:
    """Each kernel's code, generated again since files hold no text; none if it would now differ."""
    program, graph = engine.program, graph_of(engine)
    strides = strides_of(graph, program.variables, (input_.strides for input_ in program.inputs))
    written = [k for k, input_ in enumerate(program.inputs) if input_.written]
    request = Request(graph, strides, logged=written, atomic=program.atomic)
    is_named = program.target in NAMED_TARGETS or program.target.startswith("sm_")
    unnamed = "host" if program.device == "cpu" else None
    pipeline = pipeline_for(program.device, program.target if is_named else unnamed)
    listings = pipeline.listings(request, graph)
    ours, stored = [kernel for kernel, _ in listings], engine.kernels
    is_alike = [(k.name, k.extents) for k in ours] == [(k.name, k.extents) for k in stored]
    return [code for _, code in listings] if is_alike else [{} for _ in stored]


def _figures(report: Facts) -> Markup:
    figures = {
        "target": ", ".join(filter(None, (report["target"], report["precision"]))),
        "kernels": str(report["kernel_count"]),
        "weights": size_text(report["weight_bytes"]),
        f"scratch memory{sizes_text(report)}": size_text(report["scratch_bytes"]),
    }
    if report["profile"]:
        figures[f"a run, {conditions(report)}"] = f"{milliseconds(report['profile']['seconds'])} ms"
    items = (tag("div", tag("dd", value), tag("dt", key)) for key, value in figures.items())
    return tag("dl", items)


def _bindings(report: Facts) -> Markup:
    rows = [
        (kind, each["name"], type_text(each))
        for kind in ("input", "output")
        for each in report[f"{kind}s"]
    ]
    rows += [("size", dim["name"], range_text(dim)) for dim in report["dims"]]
    return tag("table", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))


def _kernels(report: Facts, listings: Sequence[dict[str, str]]) -> Content:
    kernels, is_timed = report["kernels"], bool(report["profile"])
    order = sorted(range(len(kernels)), key=lambda number: -kernels[number].get("seconds", 0))
    timed = ("ms", "share", "GFLOP/s", "GB/s", "of roofline")
    titles = ["kernel", "loops", *(timed if is_timed else ("MFLOP", "moved"))]
    lines = min(_MOST_LINES, _LINES_IN_ALL // max(len(kernels), 1))
    rows = (
        tag(
            "details",
            tag("summary", _cells(_measures(kernels[number]))),
            tag("div", _inside(kernels[number], listings[number], lines), id=f"k{number}"),
        )
        for number in order
    )
    advice = "Open one for its source and its code."
    if is_timed:
        advice = f"The slowest come first. {advice}"
    header = tag("div", _cells(titles), class_="header")
    return tag("p", advice), tag("div", header, rows, class_="kernels tall")


def _cells(cells: Iterable[Content]) -> Content:
    return [tag("span", cell) for cell in cells]


def _measures(kernel: Facts) -> list[Content]:
    cells: list[Content] = [kernel["name"], shape_text(kernel["extents"])]
    if "seconds" not in kernel:
        return [*cells, f"{kernel['flops'] / 1e6:.2f}", size_text(kernel["bytes_moved"])]
    return [
        *cells,
        milliseconds(kernel["seconds"]),
        f"{kernel['share']:.1%}",
        giga(kernel["flops_per_second"]),
        giga(kernel["bytes_per_second"]),
        f"{kernel['roofline']:.0%} {kernel['bound']}" if "roofline" in kernel else "-",
    ]


def _inside(kernel: Facts, listings: dict[str, str], most_lines: int) -> Iterator[Content]:
    calls = (
        f" It is called {kernel['calls']} times a run." if (kernel.get("calls") or 1) > 1 else ""
    )
    work = f"{kernel['flops']:,} operations on {size_text(kernel['bytes_moved'])}"
    yield tag("p", f"{', '.join(kernel['operators']) or 'A copy'}: {work}.{calls}")
    for source in kernel["sources"]:
        file, line = source["file"], source["line"]
        text = linecache.getline(file, line).strip() if file.endswith(".py") else ""
        yield tag("div", tag("small", f"{file}:{line}"), tag("code", text), class_="source")
    for language, code in listings.items():
        lines = code.splitlines()
        rest = [f"… and {len(lines) - most_lines} more lines"] if lines[most_lines:] else []
        shown = tag("pre", "\n".join([*lines[:most_lines], *rest]))
        yield tag("details", tag("summary", language), shown)
    if not listings and kernel["kind"] != "host":
        yield tag("p", "This tenfuse, on this machine, would generate other code for the engine.")


def _roofline(report: Facts) -> Content:
    limits = report["limits"]
    rates = (f"{giga(rate)} GB/s over {size_text(n)}" for n, rate in limits["bytes_per_second"])
    caption = (
        f"Limits measured on this machine: {giga(limits['flops_per_second'])} GFLOP/s in float32; "
        f"{', '.join(rates)}. A larger dot has a larger share of the time. A math function "
        "counts as one operation."
    )
    return tag("p", caption), charts.roofline(report)


def _arena(report: Facts) -> Content:
    memory = report["memory"]
    caption = (
        f"Temporaries that are never alive together share {size_text(memory['shared_bytes'])}. "
        f"Each thread has {size_text(memory['private_bytes'])} of its own, in grey at the top."
    )
    if heap := heap_text(memory):
        caption += f" {heap}."
    return tag("p", caption), charts.arena(report)

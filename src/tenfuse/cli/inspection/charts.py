"""The page's three drawings: the fused graph, the roofline and the arena."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from tenfuse.cli.console import size_text
from tenfuse.cli.inspection.facts import Facts
from tenfuse.cli.inspection.markup import Content, Markup, tag
from tenfuse.cli.inspection.text import giga, milliseconds, type_text
from tenfuse.cli.shapes import shape_text

_WIDTH, _HEIGHT = 960, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, _WIDTH - 12, 12, _HEIGHT - 40
_ROW, _LANE, _MOST_LANES, _LABEL = 22, 7, 24, 52


def graph(report: Facts) -> Markup:
    """A row for each input, kernel and output, in order. Data flows down the lines on the left."""
    inputs, kernels, outputs = report["inputs"], report["kernels"], report["outputs"]
    flows = _flows(report)
    lanes = _lanes(flows)
    left = 16 + _LANE * min(max(lanes.values(), default=0) + 1, _MOST_LANES)
    parts: list[Content] = []
    for source, targets in flows.items():
        x = left - 12 - _LANE * (lanes[source] % _MOST_LANES)
        ends = " ".join(f"M{x} {_middle(row) - 3} H{left - 5}" for row in targets)
        path = f"M{left} {_middle(source) + 3} H{x} V{_middle(max(targets)) - 3} {ends}"
        parts.append(tag("path", d=path, class_=f"flow hue{lanes[source] % 4}"))
    longest = max((kernel.get("seconds", 0) for kernel in kernels), default=0)
    for row, item in enumerate([*inputs, *kernels, *outputs]):
        y, is_kernel = _middle(row), "operators" in item
        detail = shape_text(item["extents"]) if is_kernel else type_text(item)
        node = [
            tag("title", item["name"], " ", ", ".join(item.get("operators", ()))),
            tag("circle", cx=left, cy=y, r=5, class_="kernel" if is_kernel else "binding"),
            tag("text", _cut(item["name"], _LABEL - 16), x=left + 12, y=y + 4),
            tag("text", _cut(detail, 34), x=left + 270, y=y + 4, class_="faint"),
        ]
        if "seconds" in item:
            start = left + 520
            length = (_WIDTH - 130 - start) * item["seconds"] / (longest or 1)
            figure = f"{milliseconds(item['seconds'])} ms, {item['share']:.1%}"
            node.append(tag("rect", x=start, y=y - 6, width=length, height=12, class_="kernel"))
            node.append(tag("text", figure, x=start + length + 6, y=y + 4, class_="faint"))
        parts.append(tag("a", node, href=f"#k{row - len(inputs)}") if is_kernel else tag("g", node))
    return _svg(parts, _ROW * (len(inputs) + len(kernels) + len(outputs)), "The fused graph")


def _flows(report: Facts) -> dict[int, set[int]]:
    """For each row, the later ones that read what it wrote."""
    first, buffers = len(report["inputs"]), report["memory"]["buffers"]
    writers = {
        number: [buffer["place"]]
        for number, buffer in enumerate(buffers)
        if buffer["space"] == "input" and buffer["place"] < first
    }
    flows: dict[int, set[int]] = {}
    for row, kernel in enumerate(report["kernels"], first):
        for source in (source for number in kernel["reads"] for source in writers.get(number, ())):
            flows.setdefault(source, set()).add(row)
        # Earlier writers still count, unless the kernel reads their part.
        for number in kernel["writes"]:
            writers[number] = [*(() if number in kernel["reads"] else writers.get(number, ())), row]
    for number, buffer in enumerate(buffers):
        if buffer["space"] == "output" and buffer["place"] < len(report["outputs"]):
            row = first + len(report["kernels"]) + buffer["place"]
            for source in writers.get(number, ()):
                flows.setdefault(source, set()).add(row)
    return flows


def _lanes(flows: dict[int, set[int]]) -> dict[int, int]:
    """Lines that run side by side get different lanes, and the shortest the nearest."""
    lanes: dict[int, int] = {}
    taken: set[tuple[int, int]] = set()
    for source in sorted(flows, key=lambda source: max(flows[source]) - source):
        rows = range(source, max(flows[source]))
        lanes[source] = next(n for n in count() if taken.isdisjoint((n, row) for row in rows))
        taken.update((lanes[source], row) for row in rows)
    return lanes


def roofline(report: Facts) -> Markup:
    peak, rates = report["limits"]["flops_per_second"], report["limits"]["bytes_per_second"]
    points = [
        (number, kernel, kernel["flops"] / kernel["bytes_moved"], kernel["flops_per_second"])
        for number, kernel in enumerate(report["kernels"])
        if "roofline" in kernel and kernel["flops"] and kernel["bytes_moved"]
    ]
    ridges = [peak / rate for _, rate in rates]
    across = _decades([*(point[2] for point in points), *ridges, min(ridges) / 3, 3 * max(ridges)])
    up = _decades([*(point[3] for point in points), peak, peak / 100])
    x, y = _logarithmic(across, _LEFT, _RIGHT), _logarithmic(up, _BOTTOM, _TOP)
    parts = [
        _axes(
            [(x(10**n), f"{10**n:g}") for n in across],
            [(y(10**n), f"{10**n / 1e9:g}") for n in up],
            "operations for each byte moved",
            "GFLOP/s",
        )
    ]
    for (size, rate), ridge in zip(rates, ridges):
        start = max(10 ** across[0], 10 ** up[0] / rate)
        path = f"M{x(start):.1f} {y(start * rate):.1f} L{x(ridge):.1f} {y(peak):.1f} H{_RIGHT}"
        title = tag("title", f"{giga(rate)} GB/s over {size_text(size)}")
        parts.append(tag("path", title, d=path, class_="roof"))
    for number, kernel, intensity, speed in points:
        title = tag("title", f"{kernel['name']}: {giga(speed)} GFLOP/s, {kernel['share']:.1%}")
        radius = 2.5 + 14 * math.sqrt(kernel["share"])
        dot = tag("circle", title, cx=x(intensity), cy=y(speed), r=radius, class_="kernel dot")
        parts.append(tag("a", dot, href=f"#k{number}"))
    return _svg(parts, _HEIGHT, "The roofline")


def arena(report: Facts) -> Markup:
    """Each temporary is a box: its bytes, from the first kernel that uses it to the last."""
    memory, kernels = report["memory"], len(report["kernels"])
    total = memory["shared_bytes"] + memory["private_bytes"]
    step, scale = (_RIGHT - _LEFT) / kernels, (_BOTTOM - _TOP) / total
    ticks = range(0, kernels, math.ceil(kernels / 20))
    parts = [
        _axes(
            [(_LEFT + (n + 0.5) * step, f"k{n}") for n in ticks],
            [(_BOTTOM - total * n / 4 * scale, size_text(total * n / 4)) for n in range(5)],
            "kernels, in order",
            "",
        )
    ]
    for number, buffer in enumerate(memory["buffers"]):
        if buffer["space"] in ("shared", "private"):
            is_private = buffer["space"] == "private"
            start = buffer["place"] + (memory["shared_bytes"] if is_private else 0)
            end = start + buffer["nbytes"]
            first, last = buffer["first_kernel"], buffer["last_kernel"]
            title = f"{type_text(buffer)}: {size_text(buffer['nbytes'])}, k{first} to k{last}"
            box = tag(
                "rect",
                tag("title", title),
                x=_LEFT + first * step,
                y=_BOTTOM - end * scale,
                width=(last - first + 1) * step,
                height=max(buffer["nbytes"] * scale, 0.7),
                class_="box private" if is_private else f"box hue{number % 4}",
            )
            parts.append(tag("a", box, href=f"#k{first}"))
    return _svg(parts, _HEIGHT, "The arena over time")


def _axes(
    across: Sequence[tuple[float, str]], up: Sequence[tuple[float, str]], below: str, beside: str
) -> Markup:
    def marks() -> Iterator[Markup]:
        for x, label in across:
            yield tag("text", label, x=x, y=_BOTTOM + 16, text_anchor="middle")
        for y, label in up:
            yield tag("path", d=f"M{_LEFT} {y:.1f} H{_RIGHT}", class_="grid")
            yield tag("text", label, x=_LEFT - 6, y=y + 4, text_anchor="end")
        yield tag("text", below, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")
        yield tag("text", beside, transform=f"translate(14 {_BOTTOM // 2 + 30}) rotate(-90)")

    return tag("g", marks(), class_="faint")


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)


def _logarithmic(decades: range, start: float, end: float) -> Callable[[float], float]:
    return lambda v: start + (end - start) * (math.log10(v) - decades[0]) / (len(decades) - 1)


def _middle(row: int) -> int:
    return _ROW * row + _ROW // 2


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _svg(parts: Sequence[Content], height: int, label: str) -> Markup:
    return tag("svg", parts, viewBox=f"0 0 {_WIDTH + 12} {height}", role="img", aria_label=label)

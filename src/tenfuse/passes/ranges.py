"""Settles comparisons of integers by their ranges, which it follows through loops and branches.

That removes most tests of a counter: whether it is negative as an index, and whether it overflows.
A number that starts far from the limits of int64 and moves by small steps never reaches them, since
that would take a processor weeks.

    i = 0                                   i = 0
    while ...:                              while ...:
      check(i <= 2**63 - 2)         =>        i = i + 1
      i = i + 1                               x[i]
      x[where(i < 0, i + n, i)]
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import interval
from tenfuse.ops import Cast, Constant, Elementwise
from tenfuse.ops.control import passed_values
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.folding import ORDERINGS
from tenfuse.passes.matching import as_size

_Range: TypeAlias = tuple[int, int]

_ANY = -(2**63), 2**63 - 1
# As the end of a range, `_FAR` stands for a start within half of it, and any number of small steps.
_FAR, _SMALL_STEP = 2**61, 256


def settle_comparisons(graph: Graph) -> Graph:
    ranges = _ranges(graph)
    outcomes = {
        node: outcome
        for node in graph.walk()
        if isinstance(node.op, Elementwise) and node.op.function in ORDERINGS
        if all(value in ranges for value in node.inputs)
        if (outcome := _outcome(node.op.function, *(ranges[v] for v in node.inputs))) is not None
    }
    return _Settler(outcomes).rewrite(graph) if outcomes else graph


class _Settler(Rewriter):
    def __init__(self, outcomes: dict[Node, bool]) -> None:
        super().__init__()
        self.outcomes = outcomes

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if node in self.outcomes:
            return [self.emit(Constant.of(self.outcomes[node]))]
        return super().operation(node, op, inputs)


def _outcome(comparison: str, a: _Range, b: _Range) -> bool | None:
    if comparison in ("equal", "not_equal"):
        return comparison == "not_equal" if a[1] < b[0] or b[1] < a[0] else None
    one, other = ORDERINGS[comparison](a[0], b[1]), ORDERINGS[comparison](a[1], b[0])
    return one if one == other else None


def _ranges(graph: Graph) -> dict[Value, _Range]:
    """The range of every int64 scalar, at any time."""
    ranges = dict.fromkeys(filter(_is_integer, graph.parameters), _ANY)

    def visit(region: Graph) -> bool:
        """Returns whether what some loop carries has widened."""
        has_widened = False
        for node in region.nodes:
            if not node.regions:
                ranges.update(
                    (v, _computed(node, v, ranges)) for v in node.outputs if _is_integer(v)
                )
                continue
            passed = [pair for pair in passed_values(node) if _is_integer(pair[1])]
            carried = set(node.regions[0].parameters)
            for source, target in passed:
                if target in carried and source in ranges:
                    ranges[target] = _widened(ranges.get(target), ranges[source])
            for inner in node.regions:
                has_widened |= visit(inner)
            for source, target in passed:
                old = ranges.get(target)
                join = _widened if target in carried else _joined
                ranges[target] = join(old, ranges.get(source, _ANY))
                has_widened |= target in carried and ranges[target] != old
        return has_widened

    while visit(graph):
        pass
    return ranges


def _is_integer(value: Value) -> bool:
    return value.dtype == INT64 and not value.shape


def _joined(old: _Range | None, new: _Range) -> _Range:
    return new if old is None else (min(old[0], new[0]), max(old[1], new[1]))


def _widened(old: _Range | None, new: _Range) -> _Range:
    """An end that moves jumps to the next of a few limits, so that it soon comes to rest."""
    if old is None:
        return new
    low, high = old
    if new[0] < low:
        low = next(limit for limit in (0, -1, -_FAR, _ANY[0]) if limit <= new[0])
    if new[1] > high:
        high = next(limit for limit in (_FAR, _ANY[1]) if limit >= new[1])
    return low, high


def _computed(node: Node, value: Value, ranges: dict[Value, _Range]) -> _Range:
    if (size := as_size(value)) is not None:
        return _checked(*interval(size))
    if isinstance(node.op, Cast) and node.inputs[0].dtype == BOOL:
        return 0, 1
    if not isinstance(node.op, Elementwise) or len(node.inputs) < 2:
        return _ANY
    a, b = (ranges.get(operand, _ANY) for operand in node.inputs[-2:])
    match node.op.function:
        case "add":
            return _sum(a, b)
        case "subtract":
            return _sum(a, (-b[1], -b[0]))
        case "multiply":
            corners = [x * y for x in a for y in b]
            return _checked(min(corners), max(corners))
        case "where":
            return _joined(a, b)
        case "minimum":
            return min(a[0], b[0]), min(a[1], b[1])
        case "maximum":
            return max(a[0], b[0]), max(a[1], b[1])
        case "floor_divide" if b[0] > 0:
            return _checked(min(a[0], 0), max(a[1] // b[0], 0))
        case "right_shift" if b[0] >= 0:
            return min(a[0], 0), max(a[1], 0)
        case "remainder" if b[0] > 0:
            return _checked(0, b[1] - 1)
        case "bitwise_and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "bitwise_or" | "bitwise_xor" if min(a[0], b[0]) >= 0:
            return _checked(0, (1 << max(a[1], b[1]).bit_length()) - 1)
    return _ANY


def _sum(a: _Range, b: _Range) -> _Range:
    def end(x: int, y: int) -> int:
        return _FAR if max(x, y) == _FAR and min(x, y) <= _SMALL_STEP else _past_far(x + y)

    low, high = -end(-a[0], -b[0]), end(a[1], b[1])
    return (low, high) if _ANY[0] <= low and high <= _ANY[1] else _ANY


def _checked(low: float, high: float) -> _Range:
    """Any value, if the result may have wrapped around."""
    fits = _ANY[0] <= low and high <= _ANY[1]
    return (-_past_far(-int(low)), _past_far(int(high))) if fits else _ANY


def _past_far(high: int) -> int:
    """An upper end that cannot be mistaken for a counter's, nor be widened to one."""
    return _FAR + 1 if _FAR // 2 < high <= _FAR else high

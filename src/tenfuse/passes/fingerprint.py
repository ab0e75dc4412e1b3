"""A hash of a graph that is the same in every process."""

import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass

from tenfuse.ir.graph import Graph, Primitive, Value
from tenfuse.ir.sizes import Expr, Symbol
from tenfuse.ops import Constant, Custom, HostCall, WithSlopes
from tenfuse.passes.storage import weights_of


def fingerprint(graph: Graph) -> str:
    """Covers all that code and its description are made from.

    A host call counts by its label. A weight counts by its type, since code only points to it.
    """
    ops: dict[Primitive, str] = {
        op: f"Weight({number}, {text_of(op.type)})" for number, op in enumerate(weights_of(graph))
    }
    text = "\n".join(_lines(graph, {}, ops))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _lines(graph: Graph, numbers: dict[Value, int], ops: dict[Primitive, str]) -> Iterator[str]:
    for value in graph.parameters:
        numbers[value] = len(numbers)
        yield f"{value.name!r} {text_of(value.type)}"
    for node in graph.nodes:
        if node.op not in ops:
            ops[node.op] = text_of(node.op)
        inputs, names = [numbers[v] for v in node.inputs], [v.name for v in node.outputs]
        yield f"{ops[node.op]} {inputs} {names} {node.source!r}"
        for region in node.regions:
            yield from _lines(region, numbers, ops)
        for value in node.outputs:
            numbers[value] = len(numbers)
    writes = [(numbers[parameter], numbers[value]) for parameter, value in graph.writes.items()]
    yield f"return {[numbers[value] for value in graph.results]} {writes}"


def text_of(item: object) -> str:
    if isinstance(item, Constant):
        return f"Constant({text_of(item.type)}, {item.digest})"
    if isinstance(item, HostCall):
        return f"HostCall({item.label!r}, {text_of(item.results)}, {item.is_pure})"
    if isinstance(item, Custom):
        return f"Custom({item.count})"
    if isinstance(item, WithSlopes):
        return repr(item)
    if isinstance(item, Symbol):
        return repr(item.key)
    if isinstance(item, Expr):
        return f"{[(atom.key, factor) for atom, factor in item.sorted_terms()]}+{item.constant}"
    if isinstance(item, tuple):
        return f"({', '.join(map(text_of, item))})"
    if is_dataclass(item):
        return type(item).__name__ + text_of(tuple(getattr(item, f.name) for f in fields(item)))
    return repr(item)

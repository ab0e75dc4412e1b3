"""Exits for a statement whose helper needs Python only on some paths, as every hundredth step.

The driver cannot resume in the middle of a helper. So compiled code first computes whether the
statement would take such a path, and if so exits before it. Python then runs the whole statement.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values.phi import as_value, flag_leaf
from tenfuse.frontends.numpy.values.user_lines import blame
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Branch, Check, HostCall, Loop, Routine
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.trace import current_region


class Trap(UnsupportedError):
    """Compiled code is on a path that it has no code for, and so deoptimises."""


def trapping(line: int, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, in which a path that is refused for good, or at `line`, is a trap."""
    if current_region() is None:
        return function(*args)
    flow = current_interpreter().flow

    def trap(error: UnsupportedError) -> Exception | None:
        is_meant = isinstance(error, FinalRefusal) or getattr(blame(error), "line", 0) == line
        return Trap(str(error) or "a trap") if is_meant and not flow.landings else None

    before, flow.refusal_as_exit = flow.refusal_as_exit, trap
    try:
        return function(*args)
    finally:
        flow.refusal_as_exit = before


def reaches_python(line: int, function: Callable[..., Any], *args: Any) -> Any:
    """The flag that says whether `function(*args)` would fall into a trap. It changes nothing."""
    if current_region() is None:
        return False
    interpreter = current_interpreter()
    savepoint = interpreter.undo_log.open(interpreter.flow.roots)
    try:
        with interpreter.scratch():
            graph = interpreter.region
            interpreter.flow.run(lambda: trapping(line, function, *args))
    finally:
        savepoint.roll_back()
        savepoint.release()
    flag = _trap_flag(graph)
    if isinstance(flag, bool):
        return flag
    unknown = _without_host_calls(graph, set())
    if flag.value in unknown or any(_may_not_end(node) for node in graph.walk()):
        raise FinalRefusal("only running this statement can tell whether it needs Python")
    interpreter.region.nodes += graph.nodes
    return flag


def _is_trap(node: Node) -> bool:
    return isinstance(node.op, Check) and node.op.error is Trap


def _holds_trap(node: Node) -> bool:
    return _is_trap(node) or any(_is_trap(x) for region in node.regions for x in region.walk())


def _may_not_end(node: Node) -> bool:
    return isinstance(node.op, Loop) and node.op.trips is None


def _trap_flag(graph: Graph, keeps_results: bool = False) -> Any:
    """Changes `graph` to compute whether it has met a trap, and to go on if it has."""
    nodes, graph.nodes = graph.nodes, []
    while nodes and not (keeps_results or _holds_trap(nodes[-1])):
        nodes.pop()
    flag: Any = False
    with current_interpreter().inside(graph):
        for node in nodes:
            if _is_trap(node):
                flag = flag | (FakeNumber(node.inputs[0]) ^ True)
            elif not _holds_trap(node):
                graph.nodes.append(node)
            elif isinstance(node.op, Branch):
                flag = flag | _with_flag(node, node.op)
            else:
                raise FinalRefusal("a loop inside this statement needs Python")
    return flag


def _with_flag(branch: Node, op: Branch) -> FakeNumber:
    """Appends the branch, with one more result."""
    interpreter = current_interpreter()
    for arm in branch.regions:
        flag = _trap_flag(arm, keeps_results=True)
        with interpreter.inside(arm):
            arm.results.append(as_value(flag_leaf(flag)))
    flag_type = ArrayType(BOOL, ())
    branch.op = Branch((*op.results, flag_type))
    branch.outputs = (*branch.outputs, Value(flag_type, branch))
    interpreter.region.nodes.append(branch)
    return FakeNumber(branch.outputs[-1])


def _without_host_calls(graph: Graph, unknown: set[Value | Symbol]) -> set[Value | Symbol]:
    """Removes host calls and all that needs their results, which it adds to `unknown`.

    A check that fails here deoptimises, since effects that come before it have been left out.
    """
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for region in node.regions:
            _without_host_calls(region, unknown)
        used = [*node.inputs, *node.symbols, *(x for each in node.regions for x in each.results)]
        is_draw = isinstance(node.op, Routine) and node.op.has_effect
        if is_draw or isinstance(node.op, HostCall) or not unknown.isdisjoint(used):
            unknown.update(node.outputs, filter(None, [node.op.defines]))
            continue
        if isinstance(node.op, Check):
            node.op = replace(node.op, error=Trap)
        graph.nodes.append(node)
    return unknown

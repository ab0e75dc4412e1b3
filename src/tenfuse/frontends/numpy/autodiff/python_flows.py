"""Refuses a derivative that would flow through Python, whose steps the graph cannot see into.

A step that gets a differentiated value is *tainted*. It taints the *channels* that it may write,
such as an object, a package or the file system, and so any later step that reads one of them.
No number that a tainted step gives may reach the result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.values.python_notes import Reason
from tenfuse.ir.graph import Graph, Node, SourceLine, Value
from tenfuse.ops import HostCall, Loop
from tenfuse.transforms.autodiff.activity import active_values

FILES = "the file system"  # A channel that is a string is never merged with another.
Channels = frozenset[Hashable]
EXCEPTIONS = "the caught exceptions"
PRINTED = "what is printed and logged"
# The host calls with compiled meanings that put values where Python can read them.
_WRITERS = {"write": FILES, "numpy.save": FILES, "except": EXCEPTIONS}
_WRITERS |= {"print": PRINTED, "logging.": PRINTED}


class PythonRefusal(FinalRefusal):
    """Python cannot make an operation either. The message begins with that operation's line."""


class FlowsThroughPython(PythonRefusal):
    def __init__(self, reason: Reason, returns_at: SourceLine | None = None) -> None:
        is_elsewhere = returns_at and returns_at != reason.where
        back = f", and may come back at {returns_at}" if is_elsewhere else ""
        is_pandas = " pandas." in reason.cause
        hint = "compute on arrays, as from .to_numpy(); or " if is_pandas else ""
        super().__init__(
            f"{reason.where}: a derivative flows into this statement, which runs in Python{back} "
            f"({reason.cause}): {hint}give it a derivative with tenfuse.custom_vjp, or apply "
            "tenfuse.stop_gradient to what it reads"
        )


@dataclass(eq=False)
class Step:
    """One operation that Python makes. It always writes the channel that is the step itself."""

    reason: Reason
    reads: Channels = frozenset()
    writes: Channels = frozenset()
    # Gives the inputs of compiled code that it could have written behind that code's back.
    exposed: Callable[[], list[Value]] = list
    is_exact: bool = False  # Whether it gives integers that stand for a float.
    is_tainted: bool = False


@dataclass(frozen=True, eq=False)
class StepFunction:
    """The function of each host call that belongs to a step."""

    step: Step
    function: Callable[..., list[object]]

    def __call__(self, *arrays: object) -> list[object]:
        return self.function(*arrays)


class _Use(NamedTuple):
    node: Node
    step: Step
    loop: Node | None  # The outermost one around it.


def step_of(op: object) -> Step | None:
    function = op.function if isinstance(op, HostCall) else None
    if isinstance(guarded := getattr(function, "call", None), HostCall):  # Inside a `try`.
        function = guarded.function
    return function.step if isinstance(function, StepFunction) else None


def refuse_flows(graph: Graph, results: list[Value], registered: Collection[str]) -> None:
    """Marks the steps that the parameters taint, and raises if one of them reaches `results`.

    `registered` has the labels of the functions given to `register_fake`, which may read files.
    """
    if not (registered or any(step_of(node.op) for node in graph.walk())):
        return
    uses = list(_uses(graph, None, registered))
    for use, origin in _tainted(graph, uses).items():
        if origin is use.step and not step_of(use.node.op):
            continue  # The transform itself refuses a host call that has no derivative.
        use.step.is_tainted = True
        if use.step.is_exact or active_values(graph, _given(use), results):
            raise FlowsThroughPython(origin.reason, use.node.source)


def _uses(graph: Graph, loop: Node | None, registered: Collection[str]) -> Iterator[_Use]:
    for node in graph.nodes:
        if step := step_of(node.op):
            yield _Use(node, step, loop)
        elif isinstance(node.op, HostCall):
            label, where = node.op.label, node.source or SourceLine("<unknown>", 0)
            if label in registered:
                files = frozenset([FILES])
                yield _Use(node, Step(Reason(where, f"it calls {label}"), files, files), loop)
            for channel in (x for name, x in _WRITERS.items() if label.startswith(name)):
                reason = Reason(where, f"it adds to {channel}")
                yield _Use(node, Step(reason, writes=frozenset([channel])), loop)
        for region in node.regions:
            around = loop or (node if isinstance(node.op, Loop) else None)
            yield from _uses(region, around, registered)


def _given(use: _Use) -> list[Value]:
    return [*use.node.outputs, *use.step.exposed()]


def _tainted(graph: Graph, uses: list[_Use]) -> dict[_Use, Step]:
    """Each tainted use, with the step at which the derivative has entered Python."""
    writes, found = _merged_writes(uses), dict[_Use, Step]()
    inputs = [value for use in uses for value in use.node.inputs]
    while True:
        count, starts = len(found), [value for use in found for value in _given(use)]
        varied = active_values(graph, [*graph.parameters, *starts], inputs)
        for position, use in enumerate(uses):
            if use not in found and not varied.isdisjoint(use.node.inputs):
                found[use] = use.step
            for other, later in enumerate(uses) if use in found else ():
                follows = other > position or (use.loop is not None and use.loop is later.loop)
                shares = later.step is use.step or not writes[use.step].isdisjoint(later.step.reads)
                if follows and shares:
                    found.setdefault(later, found[use])
        if len(found) == count:
            return found


def _merged_writes(uses: list[_Use]) -> dict[Step, set[Hashable]]:
    """What each step may write, given that objects which have met in a step may hold each other."""
    families: dict[Hashable, set[Hashable]] = {}
    for use in uses:
        objects = [x for x in use.step.writes if not isinstance(x, str)]
        family = set[Hashable](objects).union(*(families.get(x, ()) for x in objects))
        families |= dict.fromkeys(family, family)
    return {
        use.step: {use.step, *(y for x in use.step.writes for y in families.get(x, [x]))}
        for use in uses
    }

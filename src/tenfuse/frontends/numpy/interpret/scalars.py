"""Python's conversions, truth tests and selections, on numbers that may be run-time values."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tenfuse.backends.python import evaluate
from tenfuse.decompositions import basics
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values.phi import MergedObjects, as_value, scalar_phi
from tenfuse.frontends.numpy.values.proxies import DynamicContainer, MaybeNone
from tenfuse.frontends.numpy.values.unions import is_number
from tenfuse.frontends.numpy.values.variants import Variant, for_each_option
from tenfuse.frontends.numpy.values.wide_ints import LongInt
from tenfuse.ir.graph import Node
from tenfuse.ir.sizes import maximum, minimum
from tenfuse.ops import Elementwise
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import emit

_MOST_FOLDED = 64  # The most nodes that are evaluated during a capture to give Python a number.
_LARGEST_FOLDED = 4096


def check(holds: Any, error: type[Exception], message: str) -> None:
    if holds is False:
        raise error(message)
    basics.check(holds, error, message)


def constant(fake: Fake) -> Any:
    """The real array behind `fake` if it comes from a few small constants alone; else None."""
    nodes: dict[Node, None] = {}

    def gather(node: Node | None, depth: int) -> bool:
        if node in nodes:
            return True
        if not node or node.regions or node.symbols or node.has_effect or depth > _MOST_FOLDED:
            return False
        small = all(math.prod(value.shape) <= _LARGEST_FOLDED for value in node.outputs)  # type: ignore[operator]
        if not (small and all(gather(value.node, depth + 1) for value in node.inputs)):
            return False
        nodes[node] = None
        return len(nodes) <= _MOST_FOLDED

    if isinstance(fake, LongInt) or (isinstance(fake, FakeNumber) and fake.symbolic is not None):
        return None
    value = fake.value
    return evaluate([value], nodes)[0] if gather(value.node, 0) else None


def converted(kind: type, *args: Any) -> Any:
    """`bool`, `int`, `float` or `complex` of a value."""
    if not any(isinstance(x, Fake) for x in args):
        return kind(*args)
    if kind is int and len(args) == 1 and (known := constant(args[0])) is not None:
        return kind(known)
    return call(kind, *args)


def truth(value: Any) -> Any:
    """`bool(value)`, as a real or a fake bool."""
    if isinstance(value, Fake):
        return call(bool, value)
    if isinstance(value, Variant):
        return for_each_option(truth, value)
    if isinstance(value, MaybeNone):
        return current_interpreter().flow.choose(
            value.flag, lambda: truth(value.value), lambda: False
        )
    if isinstance(value, DynamicContainer):
        return value.length > 0
    special = current_interpreter().attributes.special(value, "__bool__")
    return truth(special()) if special else bool(value)


def assuming_present(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls `function` on the values of arguments that may be None, or else deoptimises."""
    return function(*map(_present, args), **{name: _present(x) for name, x in keywords.items()})


def _present(value: Any) -> Any:
    if type(value) is MaybeNone:
        check(value.flag, UnsupportedError, "this use of a value that is None on this run")
        return value.value
    if type(value) is tuple and MaybeNone in map(type, value):
        return tuple(map(_present, value))
    return value


def select(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, for values that are already computed."""
    if isinstance(test, bool) or not all(
        is_number(x) and not isinstance(x, LongInt) for x in (a, b)
    ):
        return current_interpreter().flow.choose(test, lambda: a, lambda: b)
    phi = scalar_phi([a, b])
    pairs = zip(*(map(as_value, phi.flatten(x, MergedObjects())) for x in (a, b)))
    return phi.build(
        (emit(Elementwise("where"), test.value, *pair) for pair in pairs), MergedObjects()
    )


def pick(better: Callable[[Any, Any], Any], best: Any, rival: Any) -> Any:
    """One step of `min` or `max`. `best` stays on a tie, and if either is NaN."""
    sizes = [x if type(x) is int else getattr(x, "symbolic", None) for x in (best, rival)]
    if sizes[0] is not None and sizes[1] is not None:
        return number((minimum if better is operator.lt else maximum)(sizes[0], sizes[1]))
    return select(truth(better(rival, best)), rival, best)

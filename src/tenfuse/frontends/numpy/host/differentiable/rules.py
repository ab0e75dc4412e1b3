"""What the rules for SciPy's calls are written with.

A rule gets `plain`, which makes the call as it is made outside a derivative, and then the call's
arguments. If it raises, the plain call stands, and a derivative that reaches that is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, iota
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient, with_pullback
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph
from tenfuse.frontends.numpy.autodiff.tangents import conformed, values_in, with_values
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size
from tenfuse.ops import StopGradient
from tenfuse.ops.operation import is_inexact
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper
from tenfuse.transforms import autodiff

Plain: TypeAlias = Callable[[], Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# By a function's label, or by the name of a class and of its method or attribute.
RULES: dict[str, Callable[..., Any]] = {}
# The rules that apply even if no argument is active, as a callback's closure may be.
UNCONDITIONAL: set[Callable[..., Any]] = set()


def rule(home: str, names: str, always: bool = False) -> Callable[[_Function], _Function]:
    """Registers a rule for each of the `names` in the package or class `home`."""

    def register(function: _Function) -> _Function:
        RULES.update({f"{home}.{name}": function for name in names.split()})
        UNCONDITIONAL.update([function] * always)
        return function

    return register


def formula(home: str, names: str) -> Callable[[_Function], _Function]:
    """Registers a function that takes the call's place. It may only reorder the library's sums."""

    def register(function: _Function) -> _Function:
        rule(home, names)(lambda plain, /, *args, **keywords: function(*args, **keywords))
        return function

    return register


def insist(holds: Any) -> None:
    """Gives up on a rule, unless this is known to hold."""
    if holds is not True:
        raise UnsupportedError("these arguments have no rule")


def may_be_active(*values: Value) -> bool:
    """Whether any of these floats may come from a parameter of a derivative, or of a loop."""
    constants, waiting, seen = set(current_context().graph.parameters), list(values), set[Value]()
    while waiting:
        if (value := waiting.pop()) in seen or value in constants or not is_inexact(value):
            continue
        if value.node is None:
            return True
        seen.add(value)
        waiting += () if isinstance(value.node.op, StopGradient) else value.node.operands()
    return False


def is_constant(owner: Any) -> bool:
    """Whether an object of a library's is sure to be inactive."""
    return not (isinstance(owner, LibraryObject) and may_be_active(owner.token.value))


def with_derivative_of(equal: Any, result: Any) -> Any:
    """The library's `result`, with the derivative of an `equal` array, which is not computed."""
    if isinstance(result, ArrayWrapper):
        return type(result)(result.description, with_derivative_of(equal, result.array))
    insist(isinstance(result, Fake) and is_inexact(result.value))
    equal = FakeArray.holding(conformed(equal, result.value.type, "a rule's result"))
    return with_rule(result, lambda seed, *_: seed, equal)


def with_rule(result: Any, pullback: Callable[..., Any], *args: Any) -> Any:
    """The library's `result`, as depending on `args` alone, in the way that `pullback` says."""
    return with_pullback("a call of SciPy's", lambda *_: stop_gradient(result), pullback, args)


def pulled_back(function: Callable[..., Any], primals: list[Any], seed: Any) -> list[Any]:
    """The adjoints of `primals`, for an adjoint of `function(*primals)`."""
    subgraph = CallSubgraph(lambda given: function(*given), primals)
    wrt, symbol = range(len(subgraph.arguments)), current_context().symbol
    graph = autodiff.vjp(subgraph.graph, wrt, symbol, count=subgraph.count)
    pairs = zip(values_in(seed), graph.results[: subgraph.count], strict=True)
    seeds = [conformed(FakeArray.holding(x), like.type, "an adjoint") for x, like in pairs]
    return list(with_values(primals, subgraph.run(graph, *seeds)[1]))


def attach(made: Any, twin: Any) -> Any:
    """Gives an object a twin: the same thing as arrays, which have derivatives."""
    insist(isinstance(made, LibraryObject))
    made.twin = made.token.value, twin
    return made


def twin_of(owner: Any) -> Any:
    """The twin of an object that has not changed since it got one; else None."""
    has_one = isinstance(owner, LibraryObject) and owner.twin and owner.twin[0] is owner.token.value
    if has_one:
        owner.before_use()  # It may share memory with an array that has changed.
    return owner.twin[1] if has_one else None


def snapshot(x: Any) -> Array:
    """An array of the present contents of `x`, which later writes leave alone."""
    return FakeArray.holding(as_array(x).value)


def positions(length: Size) -> Array:
    return iota((length,), index_of((length,))[0])


def fixed(x: Any) -> Any:
    """An argument's value as a real array, if the capture knows it."""
    if isinstance(x, list | tuple):
        return np.array([*map(fixed, x)])
    known = current_context().constant_of(x) if isinstance(x, Fake) else x
    insist(known is not None)
    return np.asarray(known)


def fixed_shape(x: Array) -> tuple[int, ...]:
    insist(all(isinstance(n, int) for n in x.extents))
    return tuple(n for n in x.extents if isinstance(n, int))


def inexact(x: Any) -> Array:
    """`x` as an array, of doubles if it has integers."""
    x = as_array(x)
    return x if is_inexact(x.value) else x.astype(float)


def attribute_of(owner: Any, name: str) -> Any:
    return current_context().evaluator.get_attribute(owner, name)

"""Functions of the program's that a library calls back, compiled as engines of their own.

A callback is captured where it is handed over, once for each `Signature` that it is called with.
What it reads of the program's run-time values becomes further operands of the host call. A trial
gets zeros from it, so none of the user's code runs then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tenfuse.driver.compiler import compile_graph
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.transactions import generators_released
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.locations import temporary
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.plan import CallSite
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.ops import Bind
from tenfuse.ops.rewriting import Rewriter
from tenfuse.runtime import Engine
from tenfuse.runtime.contracts import Contract, ContractError, Outcome
from tenfuse.runtime.objects import scalar_types
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber, number

# For each argument: a `Passed`, the type of a number, or an array's dtype and shape.
Signature: TypeAlias = tuple[Any, ...]

_MOST_SIGNATURES = 8
_LONGEST_TRIAL = 2000  # In calls of one callback.


class Passed(str):
    """Stands for an item of a solver's `args`, which the solver only hands on. It is the index."""

    __slots__ = ()


def _signature(args: Sequence[Any], keywords: dict[str, Any]) -> Signature:
    if keywords:
        raise FinalRefusal(f"a solver gives its callback the keywords {[*keywords]}: use a closure")
    return tuple(
        [
            (x.dtype, x.shape) if type(x) is np.ndarray else x if type(x) is Passed else type(x)
            for x in args
        ]
    )


class _Body:
    """A callback for one signature: a graph of its arguments and then of `captures`."""

    def __init__(self, function: Any, signature: Signature, passed: Sequence[Any], of: str) -> None:
        context = current_context()
        context.aliases.propagate_writes()
        links = context.aliases.links
        context.aliases.links = list(links)
        savepoint = context.undo_log.open([temporary("callback", (function, passed))])
        savepoint.hide_iterators()
        region = context.undo_log.region()
        try:
            with context.inside(region):
                args = [_argument(kind, passed, region, of) for kind in signature]
                own = [x for kind, x in zip(signature, args) if type(kind) is tuple]
                self.results = Operands(context.evaluator.call(function, *args))
                context.aliases.propagate_writes()
            if savepoint.changes() or any(x.storage.value not in region.parameters for x in own):
                raise FinalRefusal(
                    f"the function that {of} calls changes an argument, or something outside it: "
                    "make it return new values only"
                )
        finally:
            savepoint.roll_back()
            savepoint.release()
            context.aliases.links = links
        region.results, self.results.fakes = self.results.values, []
        self.graph, self.captures = closed(region, of)
        self.signature = signature

    @cached_property
    def engine(self) -> Engine:
        """It is compiled when first called, since most captures of a loop's body are dropped."""
        with generators_released():  # A thread that is compiling may be waiting for one.
            return compile_graph(self.graph, device="cpu")

    @cached_property
    def bind(self) -> Callable[..., Callable[..., Any]]:
        """Makes the callback from a function for other signatures, and the captured arrays.

        A solver calls it thousands of times, so it is written out for its signature.
        """
        names: dict[str, Any] = {
            "np": np,
            "Passed": Passed,
            "body": self,
            "current_objects": self.results.objects,
        }
        names |= {f"kind{k}": kind for k, kind in enumerate(self.signature)}
        tests, given = [f"len(args) == {len(self.signature)}"], []
        for k, kind in enumerate(self.signature):
            x = f"args[{k}]"
            if type(kind) is Passed:
                tests.append(f"type({x}) is Passed and {x} == kind{k}")
            elif type(kind) is tuple:
                tests.append(f"type({x}) is np.ndarray and ({x}.dtype, {x}.shape) == kind{k}")
                given.append(f"np.asarray({x}, None, 'C')")
            else:
                tests.append(f"type({x}) is kind{k}")
                is_taken = kind is not int and kind in scalar_types(np.dtype(kind))
                given.append(x if is_taken else f"np.asarray({x})")
        captured = [f"captured{k}" for k in range(len(self.captures))]
        source = [
            f"def bind(otherwise, {', '.join(captured)}):",
            " run = None",
            " def call(*args, **keywords):",
            "  nonlocal run",
            f"  if keywords or not ({' and '.join(tests)}): return otherwise(*args, **keywords)",
            "  run = run or body.engine.run",
            f"  arrays = run({', '.join([*given, *captured])})",
            *["  objects = current_objects()"] * bool(self.results.slots),
            f"  return {self.results.source}",
            " return call",
        ]
        exec("\n".join(source), scope := names | self.results.names)
        return scope["bind"]  # type: ignore[no-any-return]

    def zeros(self) -> Any:
        shapes = ([n if isinstance(n, int) else 1 for n in x.shape] for x in self.graph.results)
        arrays = [np.zeros(shape, x.dtype) for shape, x in zip(shapes, self.graph.results)]
        return self.results.real(arrays, current_context().host_objects)


def _argument(kind: Any, passed: Sequence[Any], region: Graph, of: str) -> Any:
    if type(kind) is Passed:
        return passed[int(kind)]
    if type(kind) is not tuple and not issubclass(
        kind, np.number | np.bool_ | int | float | complex
    ):
        raise FinalRefusal(f"{of} gives its callback a {kind.__name__}: pass that in `args`")
    type_ = ArrayType(*kind) if type(kind) is tuple else ArrayType(np.dtype(kind), ())
    region.parameters.append(value := Value(type_))
    if type(kind) is tuple:
        return FakeArray.holding(value)
    return FakeScalar.holding(value) if issubclass(kind, np.generic) else FakeNumber(value)


def closed(region: Graph, of: str) -> tuple[Graph, list[Value]]:
    """`region`, with parameters for the values and symbols that it captures; and those values."""
    captures, nodes = region.captures(), list(region.walk())
    if any(symbols_in(*value.shape) for value in captures):
        raise UnsupportedError(f"the function that {of} calls reads an array of run-time size")
    defined, free = {node.op.defines for node in nodes}, dict[Symbol, None]()

    def require(symbols: frozenset[Symbol]) -> None:
        for symbol in sorted(symbols, key=lambda each: each.key):
            require(symbols_in(*(n for n in (symbol.low, symbol.high) if n is not None)))
            if symbol not in defined:
                free[symbol] = None

    for node in nodes:
        require(node.symbols)
    rewriter = Rewriter()
    rewriter.values = {value: Value(value.type, name=value.name) for value in captures}
    sizes = [Value(ArrayType(INT64, ())) for _ in free]
    graph = rewriter.region = Graph([*region.parameters, *rewriter.values.values(), *sizes])
    for symbol, size in zip(free, sizes):
        rewriter.append(Bind(symbol), [size])
    graph.results = rewriter.inline(region)
    return graph, [*captures, *(number(symbol.expr).value for symbol in free)]


class Callback(OpaqueObject):
    """A function that is given to the solver `of`, as its argument number `position`.

    The solver sees `attributes` on it. `passed` has the values that each `Passed` stands for.
    """

    def __init__(
        self, function: Any, of: str, position: int, passed: Sequence[Any], **attributes: Any
    ) -> None:
        self.function, self.of, self.passed, self.attributes = function, of, passed, attributes
        self.bodies: dict[Signature, _Body] = {}
        self.failure: BaseException | None = None  # A solver may hide what its callback raises.
        self._errors, self._calls = np.geterr(), 0
        super().__init__(
            _with(attributes, lambda *args, **named: self._in_trial(args, named)),
            None,
            "a callback",
        )
        context = current_context()
        # A run that meets a new signature reports it as the broken contract of this site.
        self._site = CallSite(context.locate(), f"{of}, callback {position}", (), "")
        if seen := context.inputs.plan.outcomes.get(self._site):
            for _, signature in seen.descriptions:
                self._body(signature)

    def _body(self, signature: Signature) -> _Body:
        if signature not in self.bodies:
            if len(self.bodies) == _MOST_SIGNATURES:
                raise FinalRefusal(f"{self.of} calls its callback with arrays of ever new shapes")
            with np.errstate(**self._errors):
                self.bodies[signature] = _Body(self.function, signature, self.passed, self.of)
        return self.bodies[signature]

    def _in_trial(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        self._calls += 1
        if self._calls > _LONGEST_TRIAL:
            raise TimeoutError
        try:
            return self._body(_signature(args, keywords)).zeros()
        except BaseException as error:
            self.failure = self.failure or error
            raise

    def binder(self, tokens: list[Value]) -> Callable[[Iterator[Any]], tuple[int, Any]]:
        """Adds what it reads to `tokens`. The result makes its function from those arrays."""
        context, bodies, attributes = current_context(), self.bodies, self.attributes
        tokens += [value for body in bodies.values() for value in body.captures]
        slot, contract = context.slot_of(self), Contract(self._site.label, [], [], True)
        known = [["signature", signature] for signature in bodies]
        context.guesses[contract] = self._site, Outcome(None, known, frozenset())

        def refuse(*args: Any, **keywords: Any) -> NoReturn:
            error = ContractError(f"{contract.label} got arguments of new types")
            seen = Outcome(None, [*known, ["signature", _signature(args, keywords)]], frozenset())
            error.contract, error.outcome = contract, seen
            raise error

        def bind(arrays: Iterator[Any]) -> tuple[int, Any]:
            call: Callable[..., Any] = refuse
            for body in bodies.values():
                call = body.bind(
                    call, *[np.asarray(next(arrays), order="C") for _ in body.captures]
                )
            return slot, _with(attributes, call)

        return bind


def _with(attributes: dict[str, Any], function: Any) -> Any:
    vars(function).update(attributes)
    return function

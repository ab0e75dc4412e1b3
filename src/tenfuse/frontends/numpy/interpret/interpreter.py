"""Runs a function on proxies and fake values, within the limits on a program's size."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import CodeType
from typing import Any, TypeVar

from tenfuse.decompositions import Table
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.effects import raise_later
from tenfuse.frontends.numpy.host.python.calls import PythonCalls
from tenfuse.frontends.numpy.interpret import integers
from tenfuse.frontends.numpy.interpret.attributes import AttributeAccess
from tenfuse.frontends.numpy.interpret.branches import ControlFlow, Jump
from tenfuse.frontends.numpy.interpret.calls import Calls
from tenfuse.frontends.numpy.interpret.effort import MOST_TRIPS, Effort
from tenfuse.frontends.numpy.interpret.exceptions import Exceptions
from tenfuse.frontends.numpy.interpret.handlers import catching
from tenfuse.frontends.numpy.interpret.scalars import assuming_present
from tenfuse.frontends.numpy.interpret.sequences import RANGE_TOO_LONG
from tenfuse.frontends.numpy.interpret.unwinding import emit_unwinding
from tenfuse.frontends.numpy.values.context import TracingContext
from tenfuse.frontends.numpy.values.locations import temporary
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.proxies import MaybeNone, ObjectProxy
from tenfuse.frontends.numpy.values.undo_log import TooLargeError
from tenfuse.frontends.numpy.values.variants import for_each_option
from tenfuse.ir.graph import Graph, Node, Primitive, SourceLine, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Check
from tenfuse.tracing.storage import Storage

T = TypeVar("T")

# Beyond this, unrolled code would take longer to compile than it could ever save.
_MOST_NODES = 20_000
_MOST_STEPS = 100_000  # Operators, and calls of the user's functions, in any program.


class Interpreter(TracingContext):
    """A tracing context with control flow, attributes and calls. It is its own `Evaluator`."""

    def __init__(
        self, table: Table, plan: CapturePlan, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(self, table, plan, args, kwargs)
        self.flow: ControlFlow = ControlFlow()
        self.exceptions: Exceptions = Exceptions(self)
        self.attributes: AttributeAccess = AttributeAccess(self)
        self.calls: Calls = Calls(self)
        self.call, self.choose = self.calls.call, self.flow.choose
        self.get_attribute = self.attributes.get
        # The storages that each loop's body wrote when it was last captured.
        self.written_by: dict[CodeType, list[Storage]] = {}
        self.short_counters: list[Symbol] = []  # Of the staged loops that may yet be unrolled.
        self.copies = 1  # How many times the unrolled loops around it repeat the running code.
        # Whether it has made a variant or inlined a generator, where unrolling may do without.
        self.has_speculated = False
        self.wide_lines: set[SourceLine | None] = set()  # The lines that compute on wide ints.
        self.trips, self.effort = 0, Effort()
        self.python: PythonCalls | None = (
            PythonCalls(self, plan.python, self._is_in_plain_code) if plan.python else None
        )
        if self.python:
            self.flow.refusal_as_exit = self.python.refusal_as_exit
            self.flow.ends_path = self.python.ends_path

    def _is_in_plain_code(self) -> bool:
        """Whether the running code is in no callback, pullback or recursion."""
        return self.flow.barriers == self.transformations

    def raise_after_effects(self, error: Exception) -> None:
        if not self.python or error is not self.flow.raised or self.exceptions.catchers:
            return
        is_doubtful = any(is_ours for each, _, is_ours in self.python.failures if each is error)
        if not is_doubtful and any(node.has_effect for node in self.region.nodes):
            raise_later(error)
            raise Jump({})

    def run(self, function: Any, names: Sequence[str]) -> Any:
        """Lifts the arguments and calls `function`. `names` has its positional parameters."""
        guards, lift = self.guards, self.sources.lift
        count = guards.same("len(args)", "the number of positional arguments")
        keys = guards.same("[*kwargs]", "the list of keywords")
        paths = [*names[:count], *(f"args[{n}]" for n in range(count - len(names)))]
        args = [lift(guards.read(f"args[{n}]", path, True)) for n, path in enumerate(paths)]
        keywords = {
            key: lift(guards.read(f"kwargs[{guards.constant(key)}]", key, True)) for key in keys
        }
        return self.enter(self.sources.lift_function(function), args, keywords)

    def enter(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Makes the outermost call. The function and its arguments have been lifted."""
        try:
            result = self.calls.call(function, *args, **keywords)
        except Jump:  # Every path raises.
            result = None
        self.undo_log.check_frozen()
        return result

    def emit(self, op: Primitive, *inputs: Value, regions: Sequence[Graph] = ()) -> Node:
        if op.has_effect and self.flow.landings:
            return self.exceptions.emit(op, inputs, partial(self._emit, regions=regions))
        return self._emit(op, *inputs, regions=regions)

    def _emit(self, op: Primitive, *inputs: Value, regions: Sequence[Graph]) -> Node:
        self.count_step()
        self.emitted += 1
        self.effects += op.has_effect
        plan = self.inputs.plan
        is_limit = isinstance(op, Check) and issubclass(op.error, UnsupportedError)
        # The line of a `for` is also where an int that the loop carries outgrows its width.
        is_limit = is_limit and op.message != RANGE_TOO_LONG  # type: ignore[attr-defined]
        # A run has passed this limit. Refusing leads to a capture where Python does the arithmetic.
        if is_limit and self.locate() in plan.limited - self.wide_lines:
            raise UnsupportedError("a limit of compiled code is passed here")
        if op.has_effect and plan.unwinds is not None:
            node = emit_unwinding(self, op, inputs)
        else:
            node = super().emit(op, *inputs, regions=regions)
        if isinstance(op, Check):
            self.exceptions.uncaught.add(node)
        return node

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        # A check that a handler catches does not hold on the paths after that handler.
        is_check = isinstance(key, tuple) and isinstance(key[0], Check)
        return make() if self.flow.landings and is_check else super().once(key, make)

    @contextmanager
    def inside(self, region: Graph) -> Iterator[Graph]:
        with self.flow.barrier(), super().inside(region):
            yield region

    def call_special(self, instance: ObjectProxy | OpaqueObject, name: str, *operands: Any) -> Any:
        call = partial(self.attributes.call_special, instance, name, *operands)
        if name != "__next__" or isinstance(instance, OpaqueObject):
            return call()
        # Python itself is asking for an item, and so must be told now whether there is one.
        item = temporary("item")
        with self.flow.holding(instance, item):
            has_ended = catching(lambda: item.set(call()), StopIteration)
        if not isinstance(has_ended, bool):
            raise UnsupportedError("Python needs a number of items that is known only at run time")
        if has_ended:
            raise StopIteration
        return item.get()

    def takes_variant(self, is_needed: bool) -> bool:
        """Whether a join may make a variant now. It is taken to do so.

        One that `is_needed` is not put off for peeling a loop, which would not help.
        """
        plan = self.inputs.plan
        may = (self.flow.allows_variants or is_needed) and plan.lists_grow and not plan.frozen
        self.has_speculated |= may
        return may

    def _decompose(
        self, name: str, rule: Callable[..., Any], /, *args: Any, **keywords: Any
    ) -> Any:
        if name.startswith("operator.i") and isinstance(args[-1], MaybeNone):
            args = *args[:-1], args[-1].present()
        decompose = partial(for_each_option, super()._decompose, name, rule)
        try:
            if self.operator_depth:
                return super()._decompose(name, rule, *args, **keywords)
            if not self.dialect and (result := integers.long_result(name, args)) is not None:
                return result
            return assuming_present(decompose, *integers.as_operands(name, args), **keywords)
        except UnsupportedError as error:
            # A loop's first pass may see None for an array. NumPy is asked about a TypeError.
            if self.flow.doubts is None or self.operator_depth or all(x is not None for x in args):
                raise
            raise TypeError(str(error)) from error

    def _note_write(self, storage: Storage) -> None:
        if self.exceptions.late_lines and self.locate() in self.exceptions.late_lines:
            raise UnsupportedError("a write on a line whose FloatingPointError is caught")
        super()._note_write(storage)

    def can_emit(self, nodes: int) -> bool:
        return self.emitted + nodes <= _MOST_NODES

    def count_step(self) -> None:
        self.effort.steps += 1
        if self.effort.steps > _MOST_STEPS:
            raise TooLargeError(f"the program has more than {_MOST_STEPS:,} operators and calls")

    def count_trip(self) -> None:
        self.trips += 1
        if self.trips > MOST_TRIPS or not self.can_emit(0):
            raise UnsupportedError("a loop that Python must unroll is too long")

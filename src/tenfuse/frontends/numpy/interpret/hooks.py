"""What rewritten code calls. Each function that a capture follows has its own `Hooks`."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.interpret import handlers, iterators
from tenfuse.frontends.numpy.interpret.attributes import assigned
from tenfuse.frontends.numpy.interpret.branches import Block, Jump
from tenfuse.frontends.numpy.interpret.generators import Generator
from tenfuse.frontends.numpy.interpret.loops import LoopStatement
from tenfuse.frontends.numpy.interpret.operand_hooks import OperandHooks
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.locations import variables_of
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import ObjectProxy, type_of
from tenfuse.frontends.numpy.values.wide_ints import LongInt
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
    from tenfuse.frontends.numpy.values.sources import NamespaceProxy

_UPDATES = {
    "Add": "iadd",
    "Sub": "isub",
    "Mult": "imul",
    "Div": "itruediv",
    "FloorDiv": "ifloordiv",
    "Mod": "imod",
    "Pow": "ipow",
    "MatMult": "imatmul",
    "LShift": "ilshift",
    "RShift": "irshift",
    "BitAnd": "iand",
    "BitOr": "ior",
    "BitXor": "ixor",
}


class OuterScope:
    """The names that a function takes from its closure, its module or the built-ins."""

    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        self.sources, self.function = interpreter.sources, function
        self.globals = self.sources.of_globals(function.value.__globals__)
        self.cells: dict[str, NamespaceProxy] = {}

    def _home(self, name: str) -> tuple[NamespaceProxy, str]:
        free = self.function.value.__code__.co_freevars
        if name not in free:
            return self.globals, name
        if name not in self.cells:
            self.cells[name] = self.sources.of_cell(self.function, free.index(name))
        return self.cells[name], "cell_contents"

    def __getitem__(self, name: str) -> Any:
        fields, key = self._home(name)
        value = fields.get(key, vars(builtins).get(name, MISSING))
        if value is MISSING:
            raise NameError(f"name {name!r} is not defined")
        return assigned(value, name)

    def __setitem__(self, name: str, value: Any) -> None:
        fields, key = self._home(name)
        fields[key] = value


class _AttributeItems:
    """An object's attributes as items, so that Python's own assignments can store them."""

    def __init__(self, interpreter: Interpreter, owner: Any) -> None:
        self.attributes, self.owner = interpreter.attributes, owner

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.attributes.set(self.owner, name, value)


class Hooks(OperandHooks):
    """Rewritten code reaches these attributes by name, through `hook_call` in `syntax.nodes`."""

    # The program's `except` clauses never see these. The last two may come from a proxy's limits.
    signals = (Jump, UnsupportedError, RecursionError, TypeError, AttributeError)
    anything = Exception  # What a bare `except` catches of compiled code.

    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        super().__init__(interpreter)
        self.outer = OuterScope(interpreter, function)
        self.generator, self.generated = Generator, iterators.map_
        self.comprehended = iterators.comprehended
        self.function, self.jump = interpreter.flow.function, interpreter.flow.jump
        self.branch, self.stored = interpreter.flow.branch, interpreter.aliases.propagate_writes

    def refuse(self, construct: str) -> NoReturn:
        raise FinalRefusal(f"{construct} is not supported")

    # Names and stores

    def read(self, value: Any) -> Any:
        return assigned(value, "a variable")

    def named(self, value: Any, name: str) -> Any:
        """Names the graph value after the variable that it is about to be assigned to."""
        value = self.interpreter.faked(value)
        if isinstance(value, FakeArray):
            if value.index_map.is_identity(value.storage.value.shape):
                value.storage.value.name = value.storage.value.name or name
        elif (
            isinstance(value, FakeNumber)
            and value.symbolic is None
            and not isinstance(value, LongInt)
        ):
            value.value.name = value.value.name or name
        return value

    def bind(self, reader: Block, value: Any) -> Any:
        """Assigns to the one variable that `reader` reads."""
        (variable,) = variables_of(reader)
        variable.set(value := self.named(value, str(variable.name)))
        return value

    def attributes(self, owner: Any) -> _AttributeItems:
        return _AttributeItems(self.interpreter, self.target(owner))

    def target(self, owner: Any) -> Any:
        """The object of a store, brought up to date with the statement's earlier stores."""
        self.stored()
        return owner

    def updated(self, operation: str, target: Any, operand: Any) -> Any:
        result = getattr(operator, _UPDATES[operation])(target, operand)
        self.stored()
        return result

    def imported(self, module: str, level: int, name: str) -> Any:
        namespace = self.outer.function.value.__globals__
        return self.attribute(__import__(module, namespace, None, [name], level), name)

    # Statements

    def for_loop(self, items: Any, *statement: Any) -> None:
        LoopStatement(*statement).run_for(items)

    def while_loop(self, test: Block, *statement: Any) -> None:
        LoopStatement(*statement, test).run_while()  # type: ignore[call-arg]

    def yielded(self, item: Any) -> None:
        consume = self.interpreter.flow.frames[-1].consume
        assert consume
        consume(item)

    def delegated(self) -> NoReturn:
        raise UnsupportedError("the value of `yield from`, in a generator that a loop runs")

    def try_except(self, body: Block, clauses: Any, otherwise: Block, *dead: Any) -> None:
        handlers.try_except(body, clauses, otherwise, handlers.Dead(*dead))

    def try_finally(self, body: Block, final: Block, *dead: Any) -> None:
        handlers.try_finally(body, final, handlers.Dead(*dead))

    def with_block(self, manager: Any, body: Callable[[Any], None], *dead: Any) -> None:
        if type(manager) in (np.errstate, nullcontext):
            with manager as entered:
                body(entered)
        else:
            handlers.with_statement(manager, body, handlers.Dead(*dead))

    def handled(self) -> Any:
        """The exception that a bare `raise` means."""
        handled = self.interpreter.exceptions.handled
        if not handled or handled[-1] is None:
            self.refuse("a bare raise outside an except clause")
        return handled[-1]

    def raising(self, error: Any, cause: Any = None) -> Any:
        if isinstance(error, OpaqueObject) and isinstance(error.sample, Exception):
            self.interpreter.exceptions.raise_again(error)
        self.interpreter.flow.raised = self.callee(error)() if isinstance(error, type) else error
        return self.interpreter.flow.raised

    def check(self, test: Any, *message: Block) -> None:
        def fail() -> NoReturn:
            raise self.raising(effects.exception(AssertionError, *(part() for part in message)))

        self.choose(test, lambda: None, fail)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Surrounds a `try` that Python runs, and refuses it if compiled code could raise in it."""
        effects, forks = self.interpreter.effects, len(self.interpreter.flow.forks)
        try:
            yield
        finally:
            may_raise = (
                self.interpreter.effects > effects or len(self.interpreter.flow.forks) > forks
            )
            if may_raise and not isinstance(sys.exception(), GeneratorExit):
                raise UnsupportedError("a try statement around code that can raise at run time")

    def context(self, manager: Any) -> AbstractContextManager[Any]:
        if isinstance(manager, ObjectProxy | OpaqueObject) or not isinstance(
            manager, np.errstate | nullcontext
        ):
            self.refuse(f"a with statement on a {type_of(manager).__name__}")
        return manager

"""What rewritten code calls. Each function that a capture follows has its own `Hooks`."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.interpret import handlers, integers, iterators
from tenfuse.frontends.numpy.interpret.attributes import assigned
from tenfuse.frontends.numpy.interpret.branches import Block, Jump
from tenfuse.frontends.numpy.interpret.expressions import ExpressionHooks
from tenfuse.frontends.numpy.interpret.generators import Generator, GeneratorManager
from tenfuse.frontends.numpy.interpret.loops import LoopStatement
from tenfuse.frontends.numpy.interpret.scalars import assuming_present
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.libraries import is_native, is_users, package_of
from tenfuse.frontends.numpy.values.locations import variables_of
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import ObjectProxy, type_of
from tenfuse.frontends.numpy.values.variants import Variant, for_each_option
from tenfuse.frontends.numpy.values.wide_ints import LongInt
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
    from tenfuse.frontends.numpy.values.sources import NamespaceProxy

_CONTEXT_MANAGER = contextmanager(iter).__code__  # type: ignore[arg-type]
_NOT_FOR_NONE = (int, float, range, len, min, max, round)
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


class Hooks(ExpressionHooks):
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

    # Expressions, whose operands may be variants

    def callee(self, function: Any) -> Callable[..., Any]:
        call = self.interpreter.calls.call
        if isinstance(function, FunctionType) and function.__code__ is _CONTEXT_MANAGER:
            source = self.interpreter.guards.fixed(function, function.__name__)
            wrapped = self.interpreter.sources.part(source, ".__wrapped__")
            return lambda *args, **keywords: GeneratorManager(call(wrapped, *args, **keywords))
        plain = function.__func__ if isinstance(function, MethodType) else function
        is_followed = isinstance(plain, FunctionType) and is_users(plain) and not is_native(plain)
        if is_followed:
            return partial(call, function)
        if function is print or function is str:
            return lambda *args, **keywords: for_each_option(
                call, function, *map(integers.as_text, args), **keywords
            )
        if function is np.uint64 or function is np.float64:
            dtype = np.dtype(function)
            return lambda *args: assuming_present(
                for_each_option, call, function, *(integers.as_dtype(x, dtype) for x in args)
            )
        is_numeric = package_of(function) in ("numpy", "math", "scipy")
        if is_numeric or any(function is known for known in _NOT_FOR_NONE):
            return partial(assuming_present, for_each_option, call, function)
        return partial(for_each_option, call, function)

    def attribute(self, owner: Any, name: str) -> Any:
        get = self.interpreter.attributes.get
        if type(owner) is not Variant:
            try:
                return get(owner, name)
            except AttributeError as error:
                if error.obj is None and f"no attribute {name!r}" in str(error):
                    error.obj, error.name = owner, name  # As Python sets them.
                raise
        if not any(callable(getattr(type_of(option), name, None)) for option in owner.options):
            return for_each_option(get, owner, name)

        def method(option: Any, /, *args: Any, **keywords: Any) -> Any:
            return self.interpreter.calls.call(get(option, name), *args, **keywords)

        return partial(for_each_option, method, owner)

    def formatted(self, value: Any, conversion: int, spec: Any) -> Any:
        return for_each_option(super().formatted, integers.as_text(value), conversion, spec)

    def joined(self, *parts: Any) -> Any:
        return for_each_option(super().joined, *parts)

    def _compared(self, operation: str, left: Any, right: Any) -> Any:
        return for_each_option(super()._compared, operation, left, right)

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
            if self.interpreter.effects > effects or len(self.interpreter.flow.forks) > forks:
                raise UnsupportedError("a try statement around code that can raise at run time")

    def context(self, manager: Any) -> AbstractContextManager[Any]:
        if isinstance(manager, ObjectProxy | OpaqueObject) or not isinstance(
            manager, np.errstate | nullcontext
        ):
            self.refuse(f"a with statement on a {type_of(manager).__name__}")
        return manager

"""Translates a sampler from its Python source to LLVM IR, with all that it calls inlined.

A value is a `Vec` (an int64, a float64 or a bool), or else a Python object that is known now, on
which operators and branches are evaluated at once. A variable is a slot on the stack.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tenfuse.backends.cpu.llvm import Function, Vec, type_of
from tenfuse.backends.cpu.llvm.vec import call
from tenfuse.backends.cpu.routines.calls import call_for, extern
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64, DType

_DTYPES: dict[Any, DType] = {bool: BOOL, int: INT64, float: FLOAT64}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# The operators that a `Vec` lacks. Samplers divide no negative int.
_ON_VECS: dict[type, Callable[[Vec, Vec], Vec]] = {
    ast.Eq: Vec.eq,
    ast.NotEq: Vec.ne,
    ast.FloorDiv: lambda a, b: a.binary("udiv", b),
    ast.Mod: lambda a, b: a.binary("urem", b),
}
_LIBM = (math.log, math.log1p, math.exp, math.pow, math.cos, math.sin)


class Cells(NamedTuple):
    """Memory that a sampler indexes as a flat array."""

    pointer: str
    dtype: DType
    length: Vec | None = None
    alias_scope: int | None = None


class _Slot(NamedTuple):
    pointer: str
    dtype: DType


def converted(function: Function, x: Any, dtype: DType) -> Vec:
    """A number as C converts it."""
    if not isinstance(x, Vec):
        return function.constant(x, dtype)
    if x.dtype == dtype or dtype == BOOL:
        return x if x.dtype == dtype else x.ne(0)
    if x.dtype.kind == "f" and dtype.kind == "f":
        return x.convert("fpext" if dtype == FLOAT64 else "fptrunc", dtype)
    if x.dtype.kind == "f":  # Out of range, it gives what the processor's instruction does.
        return Vec(function, function.pure(f"freeze {x.convert('fptosi', dtype).typed}"), dtype)
    if dtype.kind == "f":
        return converted(function, x, INT64).convert("sitofp", dtype)
    if x.dtype.itemsize == dtype.itemsize and x.dtype != BOOL:
        return x.bitcast(dtype)
    widen = "sext" if x.dtype.kind == "i" else "zext"
    return x.convert("trunc" if dtype.itemsize < x.dtype.itemsize else widen, dtype)


def _dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(x, Vec) else _DTYPES[type(x)]


def _bit_length(x: Vec) -> Vec:
    return 64 - call("llvm.ctlz.i64", [x, x.function.constant(False, BOOL)], INT64)


@cache
def _tree(sampler: FunctionType) -> ast.FunctionDef:
    (definition,) = ast.parse(inspect.getsource(sampler)).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


class Translator:
    """Emits samplers at the end of `function`. It must be made outside any loop of theirs."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._prologue, self._first_stores = function.do(""), list[str]()
        to_int = partial(converted, function, dtype=INT64)
        to_float = partial(converted, function, dtype=FLOAT64)
        self._builtins: dict[Any, Callable[..., Any]] = {
            int: to_int,
            float: to_float,
            abs: abs,
            len: operator.attrgetter("length"),
            **{each: partial(self._libm, each.__name__) for each in _LIBM},
            min: partial(self._extreme, operator.lt),
            max: partial(self._extreme, operator.gt),
            math.sqrt: lambda x: to_float(x).intrinsic("sqrt"),
            math.floor: lambda x: to_int(x.intrinsic("floor")),
            math.ceil: lambda x: to_int(x.intrinsic("ceil")),
            np.floor: lambda x: x.intrinsic("floor"),
        }

    def call(self, callee: Any, *arguments: Any) -> Any:
        if callee in self._builtins:
            return self._builtins[callee](*arguments)
        if hasattr(callee, "cache_info"):
            return self._remembered(callee.__wrapped__, *arguments)
        if isinstance(callee, FunctionType):
            (frame := _Frame(self, callee, arguments)).inline()
            return frame.returned()
        return callee(*arguments)

    def promoted(self, *numbers: Any, least: DType = INT64) -> list[Vec]:
        dtype = FLOAT64 if FLOAT64 in map(_dtype_of, numbers) else least
        return [converted(self.function, x, dtype) for x in numbers]

    def _libm(self, name: str, *arguments: Any) -> Vec:
        given = self.promoted(*arguments, least=FLOAT64)
        return call_for(FLOAT64, self.function, extern(self.function, name), *given)

    def _extreme(self, precedes: Callable[[Vec, Vec], Vec], *pair: Any) -> Vec:
        first, second = self.promoted(*pair)
        return precedes(second, first).select(second, first)

    def _remembered(self, sampler: FunctionType, *arguments: Vec) -> Any:
        """A function under `lru_cache`, which is called only when its arguments change."""
        function = self.function
        is_known, keys = function.alloca("i8", 1), [function.alloca("i64", 8) for _ in arguments]
        self._first_stores += [
            f"store i8 0, ptr {is_known}",
            *(f"store i64 0, ptr {k}" for k in keys),
        ]
        function.rewrite(self._prologue, "\n".join(self._first_stores))
        is_stale = ~function.load(is_known, BOOL)
        for key, x in zip(keys, arguments):
            is_stale |= function.load(key, INT64).ne(x.bitcast(INT64))
        frame = _Frame(self, sampler, arguments)
        with function.branch(is_stale):
            for pair in zip((is_known, *keys), (function.constant(True, BOOL), *arguments)):
                function.store(*pair)
            frame.inline()
        return frame.returned()


class _Frame:
    """One inlined call. A method for a statement returns whether control may reach the next."""

    def __init__(self, translator: Translator, sampler: Any, arguments: Sequence[Any]) -> None:
        self.translator, self.function, self.sampler = translator, translator.function, sampler
        self.variables: dict[str, Any] = {}
        self.loops: list[tuple[str, str]] = []  # The labels for `continue` and for `break`.
        self.end = self.function.label("returned")
        for parameter, x in zip(_tree(sampler).args.args, arguments, strict=True):
            self.variables[parameter.arg] = self._slot_with(x) if isinstance(x, Vec) else x
        self.results: list[_Slot] = []

    def inline(self) -> None:
        with self.function.scope():
            self._block(_tree(self.sampler).body)
            self._go_to(self.end)

    def returned(self) -> Any:
        values = list(map(self._load, self.results))
        return values[0] if len(values) == 1 else values

    def _return(self, returned: Any) -> None:
        """A result has its annotated type, and the items of a tuple are floats."""
        values = returned if isinstance(returned, list) else [returned]
        dtype = _DTYPES.get(self.sampler.__annotations__["return"], FLOAT64)
        self.results = self.results or [self._slot(dtype) for _ in values]
        for pair in zip(self.results, values, strict=True):
            self._store(*pair)

    def _slot(self, dtype: DType) -> _Slot:
        return _Slot(self.function.alloca("i8" if dtype == BOOL else type_of(dtype), 8), dtype)

    def _slot_with(self, x: Any) -> _Slot:
        self._store(slot := self._slot(_dtype_of(x)), x)
        return slot

    def _load(self, slot: _Slot) -> Vec:
        return self.function.load(*slot)

    def _store(self, slot: _Slot, x: Any) -> None:
        assert slot.dtype == FLOAT64 or _dtype_of(x) != FLOAT64, "an int cannot become a float"
        self.function.store(slot.pointer, converted(self.function, x, slot.dtype))

    def _go_to(self, label: str, then: str | None = None) -> None:
        self.function.jump(label)
        self.function.start(then or label)

    def _leave(self, label: str) -> bool:
        self._go_to(label, self.function.label("unreached"))
        return False

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        return all(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self._binary(op, self._value(target), self._value(value)))
            case ast.If(test, body, orelse):
                if not isinstance(holds := self._test(test), Vec):
                    return self._block(body if holds else orelse)
                with self.function.branch(holds) as branch:
                    self._block(body)
                    branch.otherwise()
                    self._block(orelse)
            case ast.While(test, body):
                self._loop(lambda: self._test(test), body)
            case ast.For(target, ast.Call(ast.Name("range"), limits), body):
                self._count(target, body, *[0, *map(self._value, limits)][-2:])
            case ast.Continue() | ast.Break():
                return self._leave(self.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(returned):
                self._return(self._value(returned) if returned else [])
                return self._leave(self.end)
            case _:
                raise NotImplementedError(ast.unparse(node))
        return True

    def _loop(self, proceeds: Callable[[], Any], body: Sequence[ast.stmt]) -> None:
        function = self.function
        head, inside, end = map(function.label, ("while", "body", "done"))
        self.loops.append((head, end))
        with function.scope():
            self._go_to(head)
            function.jump_if(converted(function, proceeds(), BOOL), inside, end)
            function.start(inside)
            self._block(body)
            self._go_to(head, end)
        self.loops.pop()

    def _count(self, target: ast.expr, body: Sequence[ast.stmt], start: Any, stop: Any) -> None:
        following = self._slot_with(start)

        def proceeds() -> Any:
            self._assign(target, index := self._load(following))
            self._store(following, index + 1)
            return index < stop

        self._loop(proceeds, body)

    def _assign(self, target: ast.expr, x: Any) -> None:
        match target:
            case ast.Tuple(targets):
                for pair in zip(targets, x, strict=True):
                    self._assign(*pair)
            case ast.Name(name) if name in self.variables:
                self._store(self.variables[name], x)
            case ast.Name(name):
                self.variables[name] = self._slot_with(x)
            case ast.Subscript():
                cells, pointer = self._element(target)
                stored = converted(self.function, x, cells.dtype)
                self.function.store(pointer, stored, cells.alias_scope)

    def _element(self, node: ast.Subscript) -> tuple[Cells, str]:
        cells, index = self._value(node.value), self._value(node.slice)
        return cells, self.function.address(cells.pointer, index, cells.dtype)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                scopes = self.variables, self.sampler.__globals__, vars(builtins)
                found = next(scope[name] for scope in scopes if name in scope)
                return self._load(found) if isinstance(found, _Slot) else found
            case ast.Attribute(owner, "bit_length"):
                return partial(_bit_length, self._value(owner))
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name)
            case ast.Tuple(items):
                return [*map(self._value, items)]
            case ast.Subscript(owner, key) if isinstance(table := self._value(owner), dict):
                return table[self._value(key)]
            case ast.Subscript():
                cells, pointer = self._element(node)
                x = self.function.load(pointer, cells.dtype, alias_scope=cells.alias_scope)
                return self.translator.promoted(x)[0]
            case ast.Call(callee, arguments):
                return self.translator.call(self._value(callee), *map(self._value, arguments))
            case ast.BinOp(left, op, right):
                return self._binary(op, self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                x = self._value(operand)
                return -(self.translator.promoted(x)[0] if isinstance(x, Vec) else x)
            case ast.UnaryOp(ast.Not(), operand):
                return ~x if isinstance(x := self._test(operand), Vec) else not x
            case ast.Compare(left, ops, others):
                pairs = zip(ops, pairwise(map(self._value, (left, *others))))
                first, *rest = (self._binary(op, *pair) for op, pair in pairs)
                return first & rest[0] if rest else first
            case ast.BoolOp(ast.And(), [first, second]):
                return self._choose(first, lambda: self._test(second), lambda: False)
            case ast.BoolOp(ast.Or(), [first, second]):
                return self._choose(first, lambda: True, lambda: self._test(second))
            case ast.IfExp(test, body, orelse):
                return self._choose(test, lambda: self._value(body), lambda: self._value(orelse))
        raise NotImplementedError(ast.unparse(node))

    def _test(self, node: ast.expr) -> Any:
        x = self._value(node)
        return converted(self.function, x, BOOL) if isinstance(x, Vec) else bool(x)

    def _choose(self, test: ast.expr, then: Callable[[], Any], other: Callable[[], Any]) -> Any:
        if not isinstance(holds := self._test(test), Vec):
            return then() if holds else other()
        with self.function.branch(holds) as branch:
            result = self._slot_with(then())
            branch.otherwise()
            self._store(result, other())
        return self._load(result)

    def _binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        if not (isinstance(left, Vec) or isinstance(right, Vec)):
            return _OPERATORS[type(op)](left, right)
        least = FLOAT64 if isinstance(op, ast.Div) else INT64
        operate = _ON_VECS.get(type(op)) or _OPERATORS[type(op)]
        return operate(*self.translator.promoted(left, right, least=least))

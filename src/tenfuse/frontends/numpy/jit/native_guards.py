"""Translates guards, which are lines of Python, to steps that the support library runs.

A step takes some nanoseconds, and the table needs no compiling. An expression that has no steps of
its own becomes the call of a `lambda`.
"""

from __future__ import annotations

import ast
import builtins
import gc
import operator
import sys
from collections.abc import Callable, Sequence
from ctypes import addressof, c_int64, c_void_p
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.runtime.guard_steps import COMPARISONS, DispatchTable, EntryTable, GuardRow, Opcode
from tenfuse.runtime.native import Support
from tenfuse.runtime.tables import table_of

_MOST_REGISTERS = 16_384  # They lie on the stack.
_VARIES: Any = object()


class _Register(NamedTuple):
    is_constant: bool
    number: int


_Operand: TypeAlias = _Register | list[_Register] | int
_Step: TypeAlias = tuple[Opcode, _Operand, _Operand, _Operand, _Operand]


def native_entry(
    support: Support, guards: Guards, body: Callable[..., Any], miss: object
) -> Callable[..., Any] | None:
    """A function of `args` and `kwargs` that gives `miss`, or calls `body` with `guards.names`.

    It is None if the guards are too many.
    """
    translator = _Translator(guards.constants)
    for target, code, _ in guards.steps:
        translator.step(target, ast.parse(code, mode="eval").body)
    translator.call(translator.constant(body), [translator.names[x] for x in guards.names])
    table, referents = translator.table(miss)
    fits = table.register_count + table.most_arguments <= _MOST_REGISTERS
    return support.bind("entry", table, referents) if fits else None


def native_dispatch(
    support: Support, entries: Sequence[object], miss: object, otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    pointers = table_of(c_void_p, [*map(id, entries)])
    table = DispatchTable(addressof(pointers), len(entries), id(miss), id(otherwise))
    return support.bind("dispatch", table, (pointers, tuple(entries), miss, otherwise))


class _Translator:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.names = {"args": _Register(False, 0), "kwargs": _Register(False, 1)}
        self._namespace, self._count = namespace, len(self.names)
        self._constants: list[Any] = []
        self._places: dict[int, _Register] = {}  # Of the constants, by their ids.
        self._steps: list[_Step] = []
        self._types: dict[_Register, Any] = {self.names["args"]: tuple}  # As far as tests show.
        self._dicts: dict[_Register, _Register] = {}  # The `__dict__` of each object.
        self._buffers: list[Any] = []

    def constant(self, value: Any) -> _Register:
        if id(value) not in self._places:
            self._places[id(value)] = _Register(True, len(self._constants))
            self._constants.append(value)
        return self._places[id(value)]

    def _known(self, node: ast.expr) -> Any:
        """The value of a constant or a builtin, and else `_VARIES`."""
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
                return -value
            case ast.Name(name) if name not in self.names:
                return self._namespace.get(name, vars(builtins).get(name, _VARIES))
        return _VARIES

    def _add(self, opcode: Opcode, a: _Register, b: _Operand = 0, c: _Operand = 0) -> None:
        self._steps.append((opcode, 0, a, b, c))

    def _read(self, opcode: Opcode, a: _Register, b: _Operand, c: _Operand = 0) -> _Register:
        target, self._count = _Register(False, self._count), self._count + 1
        self._steps.append((opcode, target, a, b, c))
        return target

    def call(self, function: _Register, arguments: list[_Register]) -> _Register:
        return self._read(Opcode.CALL, function, arguments, len(arguments))

    def step(self, target: str | None, node: ast.expr) -> None:
        if target:
            self.names[target] = self.value(node)
            return
        self.test(node)
        match node:
            case ast.Compare(ast.Name(name), [ast.Is()], [b]) if (
                name in self.names and self._namespace.get(name, self) is self._known(b)
            ):
                register = self.names.pop(name)  # From here on it is a constant.
                read = self._steps[-2:][0]
                if read[:2] == (Opcode.GET, register) and register not in self.names.values():
                    self._steps[-2:] = [(Opcode.GET_IS, self.value(b), *read[2:])]

    def value(self, node: ast.expr) -> _Register:
        if (known := self._known(node)) is not _VARIES:
            return self.constant(known)
        value = self.value
        match node:
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Attribute(owner, name):
                return self._read(Opcode.ATTRIBUTE, value(owner), self.constant(sys.intern(name)))
            case ast.Subscript(owner, ast.Constant(int(at))) if self._type_of(owner) is tuple:
                return self._read(Opcode.TUPLE_ITEM, value(owner), at)
            case ast.Subscript(owner, ast.Name() | ast.Constant() | ast.UnaryOp() as key):
                return self._read(Opcode.ITEM, value(owner), value(key))
            case ast.Call(ast.Attribute(owner, "get"), [key, default], []) if _is_plain(node):
                return self._read(Opcode.GET, self._mapping(owner), value(key), value(default))
            case ast.Call(function, arguments, []) if _is_plain(node):
                return self.call(value(function), [*map(value, arguments)])
            case ast.List([ast.Starred(items)]):
                return self.call(self.constant(list), [value(items)])
            case ast.Compare(item, [ast.In()], [items]):
                operands = [value(item), value(items)]
                return self.call(self.constant(operator.contains), operands[::-1])
        used = sorted({x.id for x in ast.walk(node) if isinstance(x, ast.Name)} & self.names.keys())
        function = eval(f"lambda {', '.join(used)}: {ast.unparse(node)}", self._namespace)
        return self.call(self.constant(function), [self.names[name] for name in used])

    def _mapping(self, node: ast.expr) -> _Register:
        match node:
            case ast.Attribute(owner, "__dict__") if isinstance(cls := self._known(owner), type):
                # A class keeps one dict for life, and its read-only view is slow to ask.
                match gc.get_referents(vars(cls)):
                    case [dict() as namespace]:
                        return self.constant(namespace)
            case ast.Attribute(ast.Name(name), "__dict__") if name in self.names:
                if self.names[name] not in self._dicts:
                    self._dicts[self.names[name]] = self.value(node)
                return self._dicts[self.names[name]]
        return self.value(node)

    def test(self, node: ast.expr) -> None:
        value = self.value
        match node:
            case ast.Compare(
                ast.Call(ast.Name("type"), [a]) | ast.Attribute(a, "__globals__"), [ast.Is()]
            ) if type(self._known(a)) is FunctionType and eval(ast.unparse(node), self._namespace):
                pass  # Neither can change.
            case ast.BoolOp(ast.Or(), [ast.Compare(a, [ast.Is()], [b]), otherwise]):
                pair, start = (value(a), value(b)), len(self._steps)
                facts = dict(self._types), dict(self._dicts)  # The skipped steps add none.
                self.test(otherwise)
                self._types, self._dicts = facts
                self._steps.insert(start, (Opcode.SKIP_IF_IS, 0, *pair, len(self._steps) - start))
            case ast.Compare(ast.Call(ast.Name("type"), [ast.Name() as a], []), [ast.Is()], [b]):
                self._add(Opcode.TYPE_IS, register := value(a), value(b))
                self._types[register] = self._known(b)
            case ast.Compare(
                ast.Attribute(a, "__code__" | "__globals__" as field), [ast.Is()], [b]
            ) if self._type_of(a) is FunctionType:
                self._add(Opcode[f"{field.strip('_').upper()}_IS"], value(a), value(b))
            case ast.Compare(a, [ast.Is()], [b]):
                self._add(Opcode.IS, value(a), value(b))
            case ast.Compare(a, [ast.Eq()], [b]) if self._has_special_test(a, self._known(b)):
                pass
            case ast.Compare(a, [comparison], [b]) if type(comparison).__name__ in COMPARISONS:
                number = COMPARISONS.index(type(comparison).__name__)
                self._add(Opcode.COMPARE, value(a), value(b), number)
            case _:
                self._add(Opcode.TRUTH, value(node))

    def _has_special_test(self, node: ast.expr, wanted: Any) -> bool:
        """Adds a step for `node == wanted` that makes no object, if there is one."""
        match node, wanted:
            case ast.Call(ast.Name("len"), [ast.Name() as items], []), int() if wanted >= 0:
                self._add(Opcode.LENGTH, self.value(items), wanted)
            case ast.List([ast.Starred(ast.Name("kwargs"))]), []:
                self._add(Opcode.LENGTH, self.names["kwargs"], 0)
            case ast.Attribute(ast.Name(name), "dtype"), np.dtype() if self._is_array(name):
                self._add(Opcode.DTYPE, self.names[name], self.constant(wanted))
            case ast.Attribute(ast.Name(name), "shape" | "strides" as field), tuple() if (
                self._is_array(name)
            ):
                self._add(Opcode[field.upper()], self.names[name], self._words(wanted), len(wanted))
            case ast.BinOp(
                ast.Attribute(ast.Attribute(ast.Name(name), "flags"), "num"),
                ast.BitAnd(),
                ast.Constant(int(mask)),
            ), int() if self._is_array(name):
                self._add(Opcode.FLAGS, self.names[name], mask, wanted)
            case _:
                return False
        return True

    def _is_array(self, name: str) -> bool:
        return name in self.names and self._type_of(ast.Name(name)) is np.ndarray

    def _type_of(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id in self.names:
            return self._types.get(self.names[node.id])
        return type(self._known(node))

    def _words(self, values: Sequence[int]) -> int:
        self._buffers.append(table_of(c_int64, values))
        return addressof(self._buffers[-1])

    def _encoded(self, operand: _Operand) -> int:
        if isinstance(operand, list):
            return self._words([*map(self._encoded, operand)])
        if isinstance(operand, int):
            return operand
        return operand.number + (0 if operand.is_constant else len(self._constants))

    def table(self, miss: object) -> tuple[EntryTable, object]:
        """The table, whose last step is the call of the body, and all that it points to."""
        *rows, finish = (GuardRow(*map(self._encoded, step)) for step in self._steps)
        steps = table_of(GuardRow, rows)
        table = EntryTable(
            steps=addressof(steps),
            step_count=len(rows),
            constants=self._words([*map(id, self._constants)]),
            constant_count=len(self._constants),
            register_count=len(self._constants) + self._count,
            most_arguments=max(row.c for row in (*rows, finish) if row.opcode == Opcode.CALL),
            miss=id(miss),
            finish=finish,
        )
        return table, (steps, self._constants, self._buffers, miss)


def _is_plain(call: ast.Call) -> bool:
    return not any(isinstance(argument, ast.Starred) for argument in call.args)

"""A builder of LLVM IR text.

No IR passes run on what it builds, so it does their cheap part itself: a pure instruction is
emitted once where an earlier copy dominates it, and loops and branches carry values in phis.
Numbers are `Vec`s. Pointers are plain register names.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tenfuse.backends.cpu.target import Target
from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType

Operand: TypeAlias = "Vec | float"  # A Python number takes the dtype of the `Vec` beside it.
T = TypeVar("T")

INT32: DType = np.dtype(np.int32)
UINT8: DType = np.dtype(np.uint8)
_FLOAT_TYPES = {FLOAT32: "float", FLOAT64: "double"}


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """The LLVM type in a register: bool is i1, halves are i16, and one lane is a scalar."""
    element = "i1" if dtype == BOOL else _FLOAT_TYPES.get(dtype, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def suffix_of(dtype: DType, lanes: int = 1) -> str:
    """The type as the names of intrinsics spell it, such as v8f64."""
    element = f"f{8 * dtype.itemsize}" if dtype in _FLOAT_TYPES else type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(number: Any) -> str:
    """The text of a NumPy scalar."""
    if number.dtype in _FLOAT_TYPES:
        return "0x" + struct.pack(">d", number).hex()
    if number.dtype == BOOL:
        return "true" if number else "false"
    return str(number.view(f"i{number.itemsize}"))


class Module:
    """Functions, declarations and constants; `str()` gives the IR."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self._declarations: dict[str, str] = {}
        self._constants: dict[bytes, str] = {}
        self._texts: list[str] = []

    def function(
        self,
        name: str,
        parameters: Sequence[str] = (),
        returns: str = "void",
        *,
        internal: bool = False,
        attributes: str = "",
    ) -> Function:
        """A new function. `parameters` are types with any attributes, such as "ptr noalias"."""
        header = f"{'internal' if internal else 'dso_local'} {returns} @{name}"
        self.functions[name] = Function(self, header, parameters, attributes)
        return self.functions[name]

    def declare(self, name: str, returns: str, parameters: Sequence[str]) -> None:
        """Declare an intrinsic or an outside function, once however often it is asked for."""
        if name not in self._declarations:
            self._declarations[name] = f"declare {returns} @{name}({', '.join(parameters)})"

    def constant(self, array: np.ndarray[Any, Any]) -> str:
        """A pointer to a read-only copy of the array's bytes, in C order."""
        return self._constants.setdefault(array.tobytes(), f"@constant{len(self._constants)}")

    def add_text(self, text: str) -> None:
        """Add top-level IR as it stands."""
        self._texts.append(text)

    def __str__(self) -> str:
        bits = 8 * self.target.vector_bytes
        parts = [*self._declarations.values(), *self._texts]
        for data, name in self._constants.items():
            escaped = "\\" + data.hex("\\") if data else ""
            parts.append(f'{name} = private constant [{len(data)} x i8] c"{escaped}", align 64')
        parts += map(str, self.functions.values())
        parts.append(
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" '
            f'"prefer-vector-width"="{bits}" }}\n'
        )
        return "\n".join(parts)


class Function:
    """Instructions, appended to the current block. `arguments` are the parameters' registers."""

    def __init__(
        self, module: Module, header: str, parameters: Sequence[str], attributes: str
    ) -> None:
        self.module = module
        self.target = module.target
        self.arguments = [f"%a{position}" for position in range(len(parameters))]
        self.block = "entry"
        listed = ", ".join(map(" ".join, zip(parameters, self.arguments)))
        self._entry = [f"define {header}({listed}) {attributes} #0 {{", "entry:"]
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._known: dict[Hashable, Any] = {}  # In order of emission, so that a scope is a tail.
        self._scope_start = 0

    def __str__(self) -> str:
        return "\n".join([*self._entry, *self._lines, "}"])

    def register(self) -> str:
        """A fresh register name."""
        return f"%v{next(self._numbers)}"

    def do(self, instruction: str) -> int:
        """Append an instruction that has no result, and return its place for `rewrite`."""
        self._lines.append(instruction)
        return len(self._lines) - 1

    def rewrite(self, place: int, instruction: str) -> None:
        self._lines[place] = instruction

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return its register."""
        name = self.register()
        self._lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """`emit` for an instruction that depends on its operands alone, and so can be reused."""
        name: str | None = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.emit(instruction)
        return name

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, or what it gave for the same key in a dominating position."""
        if key not in self._known:
            self._known[key] = build()
        built: T = self._known[key]
        return built

    def alloca(self, llvm_type: str, align: int = 64) -> str:
        """A pointer to a stack slot, which is made once, in the entry block."""
        name = self.register()
        self._entry.append(f"{name} = alloca {llvm_type}, align {align}")
        return name

    def constant(self, number: Any, dtype: DType = INT64, lanes: int = 1) -> Vec:
        """The same number in every lane. An integer wraps to fit."""
        if dtype.kind in "iu":
            scalar = np.uint64(int(number) % 2**64).astype(dtype)
        else:
            scalar = dtype.type(number)
        text = _literal(scalar) if lanes == 1 else f"splat ({type_of(dtype)} {_literal(scalar)})"
        return Vec(self, text, dtype, lanes, scalar)

    def vector(self, numbers: Sequence[Any], dtype: DType = INT64) -> Vec:
        """A constant with one lane for each number."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        element = type_of(dtype)
        listed = ", ".join(f"{element} {_literal(each)}" for each in np.array(numbers, dtype))
        return Vec(self, f"<{listed}>", dtype, len(numbers))

    # Memory. Elements need no alignment, and a bool takes a byte.

    def address(self, pointer: str, index: Vec | int, dtype: DType = UINT8) -> str:
        """The pointer `index` elements further on; a vector of pointers for a vector index."""
        offset = index.typed if isinstance(index, Vec) else f"i64 {index}"
        return self.pure(f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, {offset}")

    def load(self, pointer: str, dtype: DType, lanes: int = 1) -> Vec:
        if dtype == BOOL:
            return self.load(pointer, UINT8, lanes).ne(0)
        text = self.emit(f"load {type_of(dtype, lanes)}, ptr {pointer}, align 1")
        return Vec(self, text, dtype, lanes)

    def store(self, pointer: str, vec: Vec) -> None:
        stored = vec.convert("zext", UINT8) if vec.dtype == BOOL else vec
        self.do(f"store {stored.typed}, ptr {pointer}, align 1")

    # Control flow.

    def label(self, hint: str = "block") -> str:
        """A fresh block name, without its %."""
        return f"{hint}{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Begin a block. What was computed since the innermost `scope` opened is not reused."""
        self._forget()
        self._continue_in(label)

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def jump_if(self, condition: Vec, then: str, otherwise: str, *, rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.do(f"br {condition.typed}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that all before it dominates, and whose values are not reused after it."""
        outer, self._scope_start = self._scope_start, len(self._known)
        yield
        self._forget()
        self._scope_start = outer

    @contextmanager
    def branch(self, condition: Vec, *, rare: bool = False) -> Iterator[Branch]:
        """Run the body if the scalar `condition` holds. `Branch` adds an else, and results."""
        then, branch = self.label("then"), Branch(self)
        self.jump_if(condition, then, branch.else_label, rare=rare)
        with self.scope():
            self.start(then)
            yield branch
            branch.close()

    @contextmanager
    def repeat(self, carried: Sequence[Vec] = ()) -> Iterator[Loop]:
        """Run the body again and again, until a `leave_if` in it holds."""
        loop = Loop(self, carried)
        with self.scope():
            loop.open()
            yield loop
            loop.close()

    @contextmanager
    def loop(
        self, start: Vec | int, stop: Vec | int, step: Vec | int = 1, carried: Sequence[Vec] = ()
    ) -> Iterator[Loop]:
        """`for index in range(start, stop, step)` over int64, with a positive step."""
        first = start if isinstance(start, Vec) else self.constant(start)
        loop = Loop(self, carried)
        with self.scope():
            loop.leave_if(first >= stop, *carried)
            loop.open(first)
            yield loop
            following = Vec(
                self, self.pure(f"add nsw {loop.index.typed}, {first.like(step).text}"), INT64
            )
            loop.leave_if(following >= stop, *loop.values)
            loop.close(following)

    def _continue_in(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def _forget(self) -> None:
        while len(self._known) > self._scope_start:
            self._known.popitem()


_Edge: TypeAlias = "tuple[str, Sequence[Vec]]"  # A block, and the values that leave it.


def _phi(edges: Sequence[_Edge], position: int) -> str:
    sources = ", ".join(f"[{values[position].text}, %{block}]" for block, values in edges)
    return f"phi {edges[0][1][position].type} {sources}"


def _join(function: Function, label: str, edges: Sequence[_Edge]) -> list[Vec]:
    """Begin the block where `edges` meet, and return their values there."""
    function.start(label)
    return [vec.named(function.emit(_phi(edges, at))) for at, vec in enumerate(edges[0][1])]


class Branch:
    """An open `if`. Each arm may `give` values of the same types, which become `results`."""

    def __init__(self, function: Function) -> None:
        self.else_label = function.label("else")
        self.results: list[Vec] = []
        self._function = function
        self._end = function.label("end")
        self._given: Sequence[Vec] = ()
        self._edges: list[_Edge] = []

    def give(self, *values: Vec) -> None:
        self._given = values

    def otherwise(self) -> None:
        """End the first arm, and begin the second."""
        self._end_arm()
        self._function.start(self.else_label)

    def close(self) -> None:
        if not self._edges:
            self.otherwise()
        self._end_arm()
        self.results = _join(self._function, self._end, self._edges)

    def _end_arm(self) -> None:
        self._edges.append((self._function.block, self._given))
        self._function.jump(self._end)
        self._given = ()


class Loop:
    """An open loop. The body reads the carried `values` and sets them for the next trip."""

    index: Vec  # Of a counted loop.

    def __init__(self, function: Function, carried: Sequence[Vec]) -> None:
        self.values = list(carried)
        self.results: list[Vec] = []
        self._function = function
        self._head, self._end = function.label("loop"), function.label("done")
        self._exits: list[_Edge] = []

    def leave_if(self, condition: Vec, *results: Vec) -> None:
        """Leave with these `results` if the scalar `condition` holds."""
        stay = self._function.label("stay")
        self._exits.append((self._function.block, results))
        self._function.jump_if(condition, self._end, stay)
        self._function._continue_in(stay)

    def open(self, *counter: Vec) -> None:
        function, initial = self._function, [*self.values, *counter]
        self._entry: _Edge = (function.block, initial)
        function.jump(self._head)
        function.start(self._head)
        self._phis = [(function.do(""), vec.named(function.register())) for vec in initial]
        self.values = [vec for _, vec in self._phis]
        if counter:
            self.index = self.values.pop()

    def close(self, *counter: Vec) -> None:
        function = self._function
        edges = [self._entry, (function.block, [*self.values, *counter])]
        for position, (place, vec) in enumerate(self._phis):
            function.rewrite(place, f"{vec.text} = {_phi(edges, position)}")
        function.jump(self._head)
        self.results = _join(function, self._end, self._exits)


def _operator(for_float: str, for_signed: str, for_unsigned: str = "") -> Callable[..., Vec]:
    opcodes = {"f": for_float, "i": for_signed}

    def method(self: Vec, other: Operand) -> Vec:
        opcode = opcodes.get(self.dtype.kind, for_unsigned or for_signed)
        return self.binary(opcode, other)

    return method


def _reflected(method: Callable[..., Vec]) -> Callable[..., Vec]:
    return lambda self, other: method(self.like(other), self)


class Vec:
    """`lanes` numbers of one dtype, in a register or as a literal.

    Operators are single instructions, so shifts past the width are undefined; `elementwise.apply`
    has NumPy's meanings. `number` is the NumPy scalar in every lane of a constant, or else None.
    """

    __slots__ = ("dtype", "function", "lanes", "number", "text", "type")
    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to these operators.

    def __init__(
        self, function: Function, text: str, dtype: DType, lanes: int = 1, number: Any = None
    ) -> None:
        self.function = function
        self.text = text
        self.dtype = dtype
        self.lanes = lanes
        self.number = number
        self.type = type_of(dtype, lanes)

    @property
    def typed(self) -> str:
        """The type and the text, as an instruction spells an operand."""
        return f"{self.type} {self.text}"

    def __repr__(self) -> str:
        return self.typed

    def __bool__(self) -> bool:
        raise TypeError("a Vec has no value until the code runs")

    def named(self, text: str) -> Vec:
        """Another register of this type."""
        return Vec(self.function, text, self.dtype, self.lanes)

    def like(self, other: Operand) -> Vec:
        """A Python number as a constant of this type; a `Vec` as it is."""
        if isinstance(other, Vec):
            return other
        return self.function.constant(other, self.dtype, self.lanes)

    def binary(self, opcode: str, other: Operand) -> Vec:
        """One pure instruction, such as "udiv" or "fcmp uno"."""
        left, right = broadcast(self, self.like(other))
        text = self.function.pure(f"{opcode} {left.type} {left.text}, {right.text}")
        return Vec(self.function, text, BOOL if "cmp" in opcode else self.dtype, left.lanes)

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "")
    __rsub__ = _reflected(__sub__)
    __rtruediv__ = _reflected(__truediv__)
    __and__ = __rand__ = _operator("", "and")
    __or__ = __ror__ = _operator("", "or")
    __xor__ = __rxor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    eq = _operator("fcmp oeq", "icmp eq")
    ne = _operator("fcmp une", "icmp ne")

    def __neg__(self) -> Vec:
        if self.dtype.kind == "f":
            return self.named(self.function.pure(f"fneg {self.typed}"))
        return 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return (self < 0).select(-self, self)

    def intrinsic(self, name: str, *others: Operand) -> Vec:
        """`llvm.NAME`, whose operands and result all have this type."""
        operands = broadcast(self, *map(self.like, others))
        lanes = operands[0].lanes
        return call(f"llvm.{name}.{suffix_of(self.dtype, lanes)}", operands, self.dtype, lanes)

    def fma(self, factor: Operand, addend: Operand) -> Vec:
        """`self * factor + addend`, rounded once if the target has the instruction."""
        return self.intrinsic("fmuladd", factor, addend)

    def select(self, then: Operand, otherwise: Operand) -> Vec:
        """In each lane, `then` if this bool holds. One of the two must be a `Vec`."""
        model = then if isinstance(then, Vec) else otherwise
        assert isinstance(model, Vec)
        mask, first, second = broadcast(self, model.like(then), model.like(otherwise))
        text = self.function.pure(f"select {mask.typed}, {first.typed}, {second.typed}")
        return first.named(text)

    def convert(self, opcode: str, dtype: DType) -> Vec:
        """One conversion instruction, such as "sext" or "sitofp"."""
        text = self.function.pure(f"{opcode} {self.typed} to {type_of(dtype, self.lanes)}")
        return Vec(self.function, text, dtype, self.lanes)

    def bitcast(self, dtype: DType) -> Vec:
        """The same bits as another dtype of the same width."""
        if type_of(dtype, self.lanes) != self.type:
            return self.convert("bitcast", dtype)
        number = None if self.number is None else self.number.view(dtype)
        return Vec(self.function, self.text, dtype, self.lanes, number)

    def any(self) -> Vec:
        """Whether this bool holds in some lane, as a scalar."""
        if self.lanes == 1:
            return self
        return call(f"llvm.vector.reduce.or.{suffix_of(BOOL, self.lanes)}", [self], BOOL)

    def splat(self, lanes: int) -> Vec:
        """This scalar in every lane; a vector that has those lanes already, as it is."""
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"{self} does not go with {lanes} lanes"
        return self.shuffle([0] * lanes)

    def lane(self, index: Vec | int) -> Vec:
        if self.lanes == 1:
            return self
        position = index.typed if isinstance(index, Vec) else f"i64 {index}"
        text = self.function.pure(f"extractelement {self.typed}, {position}")
        return Vec(self.function, text, self.dtype)

    def shuffle(self, indices: Sequence[int], other: Vec | None = None) -> Vec:
        """Lanes picked from this vector followed by `other`, which has the same type."""
        function, lanes = self.function, len(indices)
        if other is None and self.number is not None:
            return function.constant(self.number, self.dtype, lanes)
        second = other if other is not None else self
        if lanes == 1:
            return (self if indices[0] < self.lanes else second).lane(indices[0] % self.lanes)
        if list(indices) == list(range(self.lanes)):
            return self
        mask = ", ".join(f"i32 {index}" for index in indices)
        sources = f"{self._as_vector()}, {second._as_vector()}"
        text = function.pure(f"shufflevector {sources}, <{lanes} x i32> <{mask}>")
        return Vec(function, text, self.dtype, lanes)

    def _as_vector(self) -> str:
        if self.lanes > 1:
            return self.typed
        boxed = f"<1 x {self.type}>"
        return f"{boxed} {self.function.pure(f'insertelement {boxed} poison, {self.typed}, i64 0')}"


def broadcast(*vecs: Vec) -> list[Vec]:
    """The operands at one lane count, scalars being splatted."""
    lanes = max(vec.lanes for vec in vecs)
    return [vec.splat(lanes) for vec in vecs]


def concatenate(parts: Sequence[Vec]) -> Vec:
    """The lanes of all the parts, in order."""
    if len(parts) == 1:
        return parts[0]
    middle = (len(parts) + 1) // 2
    left, right = concatenate(parts[:middle]), concatenate(parts[middle:])
    width = max(left.lanes, right.lanes)
    first, second = (
        half.shuffle([min(lane, half.lanes - 1) for lane in range(width)]) for half in (left, right)
    )
    return first.shuffle([*range(left.lanes), *range(width, width + right.lanes)], second)


def call(name: str, operands: Sequence[Vec], dtype: DType, lanes: int = 1) -> Vec:
    """Call a pure intrinsic, or a pure function that the module defines."""
    function, returns = operands[0].function, type_of(dtype, lanes)
    if name not in function.module.functions:
        function.module.declare(name, returns, [operand.type for operand in operands])
    listed = ", ".join(operand.typed for operand in operands)
    return Vec(function, function.pure(f"call {returns} @{name}({listed})"), dtype, lanes)

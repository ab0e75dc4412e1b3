"""Typed numbers in registers, with operators that emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType

if TYPE_CHECKING:
    from tenfuse.backends.cpu.llvm.function import Function

Operand: TypeAlias = "Vec | float"  # A Python number takes the dtype of the `Vec` beside it.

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
    """The type as it appears in the names of intrinsics, such as v8f64."""
    element = f"f{8 * dtype.itemsize}" if dtype in _FLOAT_TYPES else type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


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

    __slots__ = ("compared", "dtype", "function", "lanes", "number", "text", "type")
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
        self.compared: tuple[str, Vec, Vec] | None = None  # If it is a comparison of floats.

    @property
    def typed(self) -> str:
        """The type and the text, as an operand of an instruction."""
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
        result = Vec(self.function, text, BOOL if "cmp" in opcode else self.dtype, left.lanes)
        if "fcmp" in opcode:
            result.compared = opcode, left, right
        return result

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
        if self.compared:
            # Spreading a flag takes eight instructions on AVX2, which LLVM leaves inside a loop.
            opcode, left, right = self.compared
            return left.splat(lanes).binary(opcode, right)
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

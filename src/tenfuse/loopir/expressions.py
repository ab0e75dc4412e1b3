"""Expressions for one element, the bodies of loop nests.

Equal expressions are one object, so a common subexpression is shared by construction. Every
expression is total: it has a value, perhaps garbage, at any index. In particular a `Load` may
fall outside its buffer where nothing uses the result, and the back end must keep that harmless.
Halves only ever meet "cast", "bitcast" and "where".
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property, reduce
from itertools import count
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from tenfuse.cost_model.fixed import CONSTANT_DIVISION_COST
from tenfuse.ir.dtypes import BOOL, FLOAT32, HALVES, INT64, DType
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import Expr, Size, Symbol, provably_le, substitute
from tenfuse.loopir.buffers import Buffer
from tenfuse.ops.elementwise import ELEMENTWISE, result_dtype

_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_serials = count()
_DIVISIONS = ("floor_divide", "remainder")


class Scalar:
    dtype: DType
    operands: tuple[Scalar, ...] = ()  # Everything that must be computed first.
    sizes: tuple[Size, ...] = ()  # The integer expressions in it.
    cost = 1

    @classmethod
    def _intern(cls, **fields: Any) -> Self:
        key = (cls, *fields.values())
        scalar: Self | None = _interned.get(key)
        if scalar is None:
            scalar = _interned[key] = cls()
            vars(scalar).update(fields)
            if scalar.sizes:
                scalar.operands = data_in(*scalar.sizes)
        return scalar

    @cached_property
    def serial(self) -> int:
        return next(_serials)


class Literal(Scalar):
    data: bytes
    cost = 0

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype)[0]


class Position(Scalar):
    """The value of an integer expression."""

    dtype = INT64


class Holds(Scalar):
    """Whether an integer expression is zero or more."""

    dtype = BOOL


class Load(Scalar):
    buffer: Buffer

    @property
    def index(self) -> Index:
        return self.sizes


class Apply(Scalar):
    """An elementwise primitive, "cast" or "bitcast"."""

    function: str


class Datum(Symbol):
    """An int64 element used as an index. It has no range, since it may be garbage."""

    def __init__(self, scalar: Scalar) -> None:
        super().__init__(f"data{scalar.serial}")
        self.scalar = scalar


def data_in(*sizes: Size) -> tuple[Scalar, ...]:
    symbols = (symbol for size in sizes if isinstance(size, Expr) for symbol in size.symbols)
    data = {symbol.scalar for symbol in symbols if isinstance(symbol, Datum)}
    return tuple(sorted(data, key=lambda scalar: scalar.serial))


def literal(value: ArrayLike, dtype: DType) -> Scalar:
    return Literal._intern(dtype=dtype, data=np.asarray(value, dtype).tobytes())


def position(size: Size) -> Scalar:
    return literal(size, INT64) if isinstance(size, int) else Position._intern(sizes=(size,))


def as_size(scalar: Scalar) -> Size:
    if isinstance(scalar, Literal):
        return int(scalar.value)
    return scalar.sizes[0] if isinstance(scalar, Position) else Datum(scalar).expr


def holds(*conditions: Size) -> Scalar:
    """Whether all of `conditions` are zero or more."""
    if any(provably_le(condition, -1) for condition in conditions):
        return literal(False, BOOL)
    tests: list[Scalar] = [Holds._intern(sizes=(c,)) for c in conditions if not provably_le(0, c)]
    return reduce(lambda a, b: apply("bitwise_and", a, b), tests) if tests else literal(True, BOOL)


def load(buffer: Buffer, index: Index) -> Scalar:
    return Load._intern(dtype=buffer.dtype, buffer=buffer, sizes=index)


def cast(operand: Scalar, dtype: DType, function: str = "cast") -> Scalar:
    if operand.dtype == dtype:
        return operand
    return Apply._intern(dtype=dtype, function=function, operands=(operand,))


def apply(function: str, *operands: Scalar) -> Scalar:
    first, dtype = operands[0], operands[-1].dtype
    if function == "where":
        if isinstance(first, Literal) or operands[1] is operands[2]:
            return operands[2 if isinstance(first, Literal) and not first.value else 1]
    elif dtype in HALVES:
        wide = apply(function, *(cast(operand, FLOAT32) for operand in operands))
        return cast(wide, result_dtype(function, dtype))
    elif function == "bitwise_and" and dtype == BOOL:
        for known, other in (operands, operands[::-1]):
            if isinstance(known, Literal):
                return other if known.value else known
    dtype, cost = result_dtype(function, dtype), ELEMENTWISE[function].cost
    if function in _DIVISIONS and dtype.kind in "iu" and isinstance(by := operands[1], Literal):
        cost = 1 if int(by.value).bit_count() == 1 else CONSTANT_DIVISION_COST
    return Apply._intern(dtype=dtype, function=function, operands=operands, cost=cost)


def in_order(roots: Iterable[Scalar], known: Container[Scalar] = ()) -> list[Scalar]:
    """Everything that `roots` need beyond `known`, each once and after its operands."""
    order: list[Scalar] = []
    seen: set[Scalar] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        scalar, ready = stack.pop()
        if ready:
            order.append(scalar)
        elif scalar not in seen and scalar not in known:
            seen.add(scalar)
            stack.append((scalar, True))
            stack.extend((operand, False) for operand in reversed(scalar.operands))
    return order


class Substituter:
    """Rebuilds expressions with symbols and `known` parts replaced, and loads made by `fetch`."""

    def __init__(
        self,
        values: Mapping[Symbol, Size],
        fetch: Callable[[Buffer, Index], Scalar] = load,
        known: Mapping[Scalar, Scalar] | None = None,
    ) -> None:
        self._values, self._fetch = dict(values), fetch
        self._done: dict[Scalar, Scalar] = dict(known or {})

    def sizes(self, sizes: Iterable[Size]) -> tuple[Size, ...]:
        sizes = tuple(sizes)
        for scalar in data_in(*sizes):
            self._values[Datum(scalar)] = as_size(self.scalar(scalar))
        return tuple(substitute(size, self._values) for size in sizes)

    def scalar(self, root: Scalar) -> Scalar:
        if root not in self._done:
            for scalar in in_order([root], self._done):
                self._done[scalar] = self._rebuilt(scalar)
        return self._done[root]

    def _rebuilt(self, scalar: Scalar) -> Scalar:
        if isinstance(scalar, Apply):
            operands = [self._done[operand] for operand in scalar.operands]
            if scalar.function in ("cast", "bitcast"):
                return cast(operands[0], scalar.dtype, scalar.function)
            return apply(scalar.function, *operands)
        sizes = self.sizes(scalar.sizes)
        if isinstance(scalar, Load):
            return self._fetch(scalar.buffer, sizes)
        if isinstance(scalar, Holds):
            return holds(*sizes)
        return position(*sizes) if isinstance(scalar, Position) else scalar

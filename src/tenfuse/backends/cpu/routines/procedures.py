"""Native functions written as Python ones, with typed pointers and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce, wraps
from operator import mul
from typing import Any

import numpy as np

from tenfuse.backends.cpu.context import as_integer
from tenfuse.backends.cpu.llvm import INT32, Function, Operand, Vec, suffix_of, type_of
from tenfuse.backends.cpu.routines.calls import Argument, NativeArray, outlined, parallel
from tenfuse.ir.dtypes import BOOL, INT64, DType


class Pointer:
    """Elements in memory. `p[i]` is one of them, and `p + i` points further on."""

    def __init__(self, function: Function, text: str, dtype: DType) -> None:
        self.function, self.text, self.dtype = function, text, dtype

    @staticmethod
    def to(function: Function, array: NativeArray) -> Pointer:
        return Pointer(function, array.pointer, array.type.dtype)

    @staticmethod
    def on_stack(function: Function, dtype: DType, count: int) -> Pointer:
        return Pointer(function, function.alloca(f"[{count * dtype.itemsize} x i8]"), dtype)

    @staticmethod
    def at(address: Vec, dtype: DType) -> Pointer:
        function = address.function
        return Pointer(function, function.pure(f"inttoptr {address.typed} to ptr"), dtype)

    @property
    def address(self) -> Vec:
        return as_integer(self.function, self.text)

    @property
    def lanes(self) -> int:
        """How many elements fill a vector."""
        return self.function.target.vector_bytes // self.dtype.itemsize

    def viewed_as(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.text, dtype)

    def __add__(self, index: Vec | int) -> Pointer:
        address = self.function.address(self.text, index, self.dtype)
        return Pointer(self.function, address, self.dtype)

    def load(self, index: Vec | int, lanes: int) -> Vec:
        return self.function.load((self + index).text, self.dtype, lanes)

    def __getitem__(self, index: Vec | int) -> Vec:
        return self.load(index, 1)

    def __setitem__(self, index: Vec | int, value: Operand) -> None:
        """Stores a number, or all the lanes of a vector."""
        stored = value if isinstance(value, Vec) else self.function.constant(value, self.dtype)
        self.function.store((self + index).text, stored)

    def set_flag(self) -> None:
        """Stores an int64 of one, which other threads may be doing too."""
        self.function.do(f"store atomic i64 1, ptr {self.text} monotonic, align 8")


class Variable:
    """A local variable, which LLVM keeps in a register."""

    def __init__(self, initial: Vec) -> None:
        self._like, self._slot = initial, initial.function.alloca(initial.type, 8)
        self.value = initial

    @property
    def value(self) -> Vec:
        like = self._like
        return like.named(like.function.emit(f"load {like.type}, ptr {self._slot}, align 8"))

    @value.setter
    def value(self, new: Vec) -> None:
        new.function.do(f"store {new.typed}, ptr {self._slot}, align 8")


def procedure(returns: DType | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes `body(function, *arguments, **settings)` a native function, and a call of it a call.

    An argument is a `Vec`, an int, a `Pointer` or a named tuple of arguments. Each combination of
    their types and the settings is defined once in a module.
    """

    def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(body)
        def caller(function: Function, *arguments: Any, **settings: Any) -> Any:
            def define(callee: Function, *leaves: Argument) -> Any:
                return body(callee, *_rebuilt(callee, arguments, iter(leaves)), **settings)

            name, leaves = _name(body, arguments, settings), _leaves(function, arguments)
            return outlined(function, name, define, *leaves, returns=returns)

        return caller

    return decorate


def in_parallel(
    context: Pointer, count: Vec, pays: Vec | None, body: Callable[..., None], *arguments: Any
) -> None:
    """Has threads run `body(function, begin, end, *arguments)` on ranges that divide [0, count)."""

    def define(task: Function, begin: Vec, end: Vec, *leaves: Argument) -> None:
        body(task, begin, end, *_rebuilt(task, arguments, iter(leaves)))

    function, name = context.function, _name(body, arguments, {})
    parallel(function, context.text, name, count, define, *_leaves(function, arguments), pays=pays)


def _name(body: Callable[..., Any], arguments: Sequence[Any], settings: dict[str, Any]) -> str:
    def described(argument: Any) -> str:
        if isinstance(argument, tuple):
            return "_".join([type(argument).__name__, *map(described, argument)])
        if isinstance(argument, Setting):
            return str(argument.value)
        return "i8" if isinstance(argument, int) else argument.dtype.str[1:]

    module = body.__module__.rpartition(".")[2]
    return ".".join(
        [module, body.__name__, *map(described, arguments), *map(str, settings.values())]
    )


class Setting:
    """An argument that is known when compiling, and so takes no register."""

    def __init__(self, value: int) -> None:
        self.value = value


def _leaves(function: Function, argument: Any) -> list[Argument]:
    if isinstance(argument, tuple):
        return [leaf for each in argument for leaf in _leaves(function, each)]
    if isinstance(argument, Setting):
        return []
    if isinstance(argument, Pointer):
        return [argument.text]
    return [function.constant(argument) if isinstance(argument, int) else argument]


def _rebuilt(function: Function, like: Any, leaves: Iterator[Argument]) -> Any:
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)([_rebuilt(function, each, leaves) for each in like])
    if isinstance(like, Setting):
        return like
    leaf = next(leaves)
    return Pointer(function, str(leaf), like.dtype) if isinstance(like, Pointer) else leaf


def return_if(condition: Vec, result: Vec | None = None) -> None:
    with returning(condition, result):
        pass


@contextmanager
def returning(condition: Vec, result: Vec | None = None) -> Iterator[None]:
    """If `condition` holds, runs the body and then leaves the function."""
    function = condition.function
    with function.branch(condition):
        yield
        function.do("ret void" if result is None else f"ret {result.typed}")
        function.start(function.label("unreached"))


def by_vectors(count: Vec, lanes: int) -> Iterator[tuple[Vec, int]]:
    """Loops over [0, count) by whole vectors, and then by elements. Gives each index and width."""
    whole = count & -lanes
    with count.function.loop(0, whole, lanes) as loop:
        yield loop.index, lanes
    with count.function.loop(whole, count) as loop:
        yield loop.index, 1


@procedure()
def copy(function: Function, source: Pointer, target: Pointer, count: Vec) -> None:
    for at, lanes in by_vectors(count, source.lanes):
        target[at] = source.load(at, lanes)


def lesser(a: Vec, b: Operand) -> Vec:
    """The minimum. Floats are neither NaN nor -0.0."""
    return _extreme("min", a, a.like(b))


def greater(a: Vec, b: Operand) -> Vec:
    return _extreme("max", a, a.like(b))


def _extreme(which: str, a: Vec, b: Vec) -> Vec:
    if a.dtype.kind != "f":
        return a.intrinsic(f"{'s' if a.dtype.kind == 'i' else 'u'}{which}", b)
    name = f"llvm.{which}num.{suffix_of(a.dtype, a.lanes)}"
    a.function.module.declare(name, a.type, [a.type, a.type])
    return a.named(a.function.pure(f"call nnan nsz {a.type} @{name}({a.typed}, {b.typed})"))


def extremes(elements: Pointer, count: Vec) -> tuple[Vec, Vec]:
    """The least and the greatest element that is no NaN. With none, the dtype's ends reversed."""
    function, dtype, wide = elements.function, elements.dtype, 2 * elements.lanes
    ends = (np.inf, -np.inf) if dtype.kind == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    found = {n: [Variable(function.constant(end, dtype, n)) for end in ends] for n in (wide, 1)}

    def include(lanes: int, low: Vec, high: Vec) -> None:
        least, most = found[lanes]
        before = least.value, most.value
        least.value = (low < before[0]).select(low, before[0])
        most.value = (high > before[1]).select(high, before[1])

    for at, lanes in by_vectors(count, wide):
        include(lanes, *[elements.load(at, lanes)] * 2)
    lows, highs = (each.value for each in found[wide])
    for k in range(wide):
        include(1, lows.lane(k), highs.lane(k))
    return found[1][0].value, found[1][1].value


def size_of(function: Function, extents: Sequence[Vec]) -> Vec:
    return reduce(mul, extents, function.constant(1))


def bit_length(number: Vec) -> Vec:
    """Of an int64, taken as unsigned."""
    function = number.function
    function.module.declare("llvm.ctlz.i64", "i64", ["i64", "i1"])
    return 64 - number.named(function.pure(f"call i64 @llvm.ctlz.i64({number.typed}, i1 false)"))


def counting(start: Vec, lanes: int) -> Vec:
    """`start`, `start + 1` and so on."""
    return start + start.function.vector(range(lanes), start.dtype)


def as_bits(mask: Vec) -> Vec:
    """An int64 with one bit for each lane."""
    function = mask.function
    if mask.lanes == 1:
        return mask.convert("zext", INT64)
    bits = function.pure(f"bitcast {mask.typed} to i{mask.lanes}")
    wide = bits if mask.lanes == 64 else function.pure(f"zext i{mask.lanes} {bits} to i64")
    return Vec(function, wide, INT64)


def as_mask(bits: Vec, lanes: int) -> Vec:
    """One lane for each of the low bits."""
    low = bits.function.pure(f"trunc {bits.typed} to i{lanes}")
    mask = bits.function.pure(f"bitcast i{lanes} {low} to {type_of(BOOL, lanes)}")
    return Vec(bits.function, mask, BOOL, lanes)


def count_true(mask: Vec) -> Vec:
    return as_bits(mask).intrinsic("ctpop")


def load_first(source: Pointer, count: Vec, rest: Vec) -> Vec:
    """`rest`, with its first `count` lanes loaded. No memory past them is read."""
    function, name = source.function, f"llvm.masked.load.{suffix_of(rest.dtype, rest.lanes)}.p0"
    mask = first_lanes(count, rest)
    function.module.declare(name, rest.type, ["ptr", "i32", mask.type, rest.type])
    operands = f"ptr {source.text}, i32 1, {mask.typed}, {rest.typed}"
    return rest.named(function.emit(f"call {rest.type} @{name}({operands})"))


def store_first(target: Pointer, count: Vec, vec: Vec) -> None:
    function, name = target.function, f"llvm.masked.store.{suffix_of(vec.dtype, vec.lanes)}.p0"
    function.module.declare(name, "void", [vec.type, "ptr", "i32", type_of(BOOL, vec.lanes)])
    mask = first_lanes(count, vec)
    function.do(f"call void @{name}({vec.typed}, ptr {target.text}, i32 1, {mask.typed})")


def first_lanes(count: Vec, like: Vec) -> Vec:
    """A mask for vectors like this one, from a comparison of lanes as wide as theirs."""
    bound = count if like.dtype.itemsize == 8 else count.convert("trunc", INT32)
    return like.function.vector(range(like.lanes), bound.dtype) < bound

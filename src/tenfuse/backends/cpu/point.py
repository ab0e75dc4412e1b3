"""Emits scalar expressions at one place in a function, for one point or a vector of them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tenfuse.backends.cpu import elementwise
from tenfuse.backends.cpu.access import BufferAccess, VectorWrite, both
from tenfuse.backends.cpu.integers import Integers, Lanes, if_outside, narrowest
from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Holds, Literal, Load, Position, Scalar, in_order
from tenfuse.loopir.statements import Store
from tenfuse.loopir.wrapping import as_bounds_test, as_conditions, as_wrapped

_FLOATS = (FLOAT32, FLOAT64)


class Point:
    """The symbols that have values here, and the expressions that have been emitted."""

    def __init__(
        self,
        function: Function,
        costs: CpuCostModel,
        pointers: Mapping[Buffer, str],
        bound: Mapping[Symbol, Vec],
        nontemporal: frozenset[Buffer] = frozenset(),
    ) -> None:
        self.function, self.costs, self.pointers = function, costs, pointers
        self.nontemporal = nontemporal  # The buffers whose stores go straight to main memory.
        self.trusts_checks = True  # False inside a nest's loops, whose edges have their own tests.
        self.values: ChainMap[Scalar, Vec] = ChainMap()
        self.integers = Integers(function, self.value, dict(bound))

    def inner(self, symbol: Symbol, value: Vec, lanes: Lanes | None = None) -> Point:
        """The place inside a loop over `symbol`."""
        bound = {**self.integers.bound, symbol: value}
        point = Point(self.function, self.costs, self.pointers, bound, self.nontemporal)
        point.values, point.trusts_checks = self.values.new_child(), False
        point.integers.lanes = lanes or self.integers.lanes
        point.integers.in_bounds = self.integers.in_bounds
        return point

    def memory(self, buffer: Buffer) -> BufferAccess:
        pointer = self.pointers[buffer]
        return BufferAccess(self.integers, self.costs, buffer, pointer, buffer in self.nontemporal)

    def value(self, root: Scalar) -> Vec:
        if root not in self.values:
            self.compute(in_order([root], self.values))
        return self.values[root]

    def compute(self, scalars: Iterable[Scalar]) -> None:
        """Emits `scalars`, each of which comes after its operands."""
        for scalar in scalars:
            self.values[scalar] = self._emit(scalar)

    def _emit(self, scalar: Scalar) -> Vec:
        if isinstance(scalar, Apply):
            operands = [self.values[operand] for operand in scalar.operands]
            if self.integers.lanes.count == 1 and (
                indexing := as_wrapped(scalar) or as_bounds_test(scalar)
            ):
                return _wrap_or_test(scalar.dtype, *(self.values[each] for each in indexing))
            if scalar.function == "cast":
                return self._cast(scalar.operands[0], scalar.dtype)
            if scalar.function == "bitcast":
                return elementwise.bitcast(operands[0], scalar.dtype)
            return elementwise.apply(scalar.function, *operands)
        if isinstance(scalar, Literal):
            return self.function.constant(scalar.value, scalar.dtype)
        if isinstance(scalar, Load):
            return self._load(scalar)
        if isinstance(scalar, Holds):
            test = self.integers.holds(scalar.sizes)
            return self.function.constant(True, BOOL) if test is None else test
        return self.integers.each(scalar.sizes[0])

    def assume(self, condition: Scalar) -> None:
        """Notes that a check has passed, so that loads at its index need no test of their own."""
        for size in as_conditions(condition) or ():
            self.integers.assume(size)

    def _load(self, scalar: Load) -> Vec:
        buffer, access = scalar.buffer, self.memory(scalar.buffer)
        sides = (side for at, n in zip(scalar.index, buffer.shape) for side in (at, n - 1 - at))
        if self.trusts_checks and not buffer.capacity and all(map(self.integers.knows, sides)):
            access.integers = replace(self.integers, in_bounds=True)
        return access.load(scalar.index)

    def _cast(self, source: Scalar, dtype: DType) -> Vec:
        """Before AVX-512, x86 converts vectors of floats from and to int32, but not int64."""
        x, target = self.values[source], self.function.target
        if x.lanes == 1 or not target.is_x86 or target.has_mask_registers:
            return elementwise.cast(x, dtype)
        if isinstance(source, Position) and dtype in _FLOATS:
            x = self.integers.each(source.sizes[0], narrowest(source.sizes[0]))
        if x.dtype not in _FLOATS or dtype != INT64:
            return elementwise.cast(x, dtype)
        with self.function.branch((~(abs(x) < 2.0**31)).any(), rare=True) as branch:
            branch.give(elementwise.cast(x, INT64))
            branch.otherwise()
            branch.give(elementwise.cast(elementwise.cast(x, INT32), INT64))
        return branch.results[0]

    def counts(self, store: Store) -> Vec | None:
        """The lanes that are on the axis and pass the store's guards; None if all do."""
        return both(self.integers.holds(store.guards), self.integers.on_axis())

    def store(self, stores: Sequence[Store], values: Sequence[Vec]) -> None:
        writes: dict[Buffer, list[VectorWrite]] = {}
        for store, value in zip(stores, values, strict=True):
            write = VectorWrite(store.buffer.address(store.index), value, self.counts(store))
            writes.setdefault(store.buffer, []).append(write)
        for buffer, group in writes.items():
            self.memory(buffer).store(group)


def _wrap_or_test(dtype: DType, index: Vec, length: Vec) -> Vec:
    """An index counted from the start, or as a bool, whether it is in range."""
    if dtype == BOOL:
        usual = index.function.constant(True, BOOL)
        return if_outside(index, length, "test", lambda: (index >= -length) & (index < 0), usual)
    return if_outside(index, length, "wrap", lambda: (index < 0).select(index + length, index))

"""The graph's parameters: the arrays and numbers that a compiled call reads afresh."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tenfuse.capturing.patterns import ArrayLayout, ArrayPattern, AxisStride
from tenfuse.capturing.signature import ProgramSignature, sized_axes
from tenfuse.capturing.state.scratch import duplicate
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import Guards, ValueSource
from tenfuse.frontends.numpy.values.memory import (
    address_of,
    byte_span,
    element_strides,
    layout_of,
    repeats_elements,
    shared_block,
    strided_view,
)
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.plan import CapturePlan, SharedBlock
from tenfuse.ir.dtypes import INT64, SUPPORTED, DType
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import ArrayType, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of, stride_symbol
from tenfuse.ir.sizes import LARGEST_SIZE, Shape, Size, Symbol, dot
from tenfuse.ops import Bind
from tenfuse.runtime import Dim
from tenfuse.runtime.convention import Convention
from tenfuse.runtime.objects import scalar_types
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace

# A run-time int this small is a symbol, whose sums and products provably fit in 64 bits.
_SMALL = 2**31
# NumPy's NPY_ARRAY flags.
_CONTIGUOUS, _ALIGNED, _WRITEABLE = {"C": 0x1, "F": 0x2}, 0x100, 0x400


class ArraySignature(NamedTuple):
    path: str
    dtype: DType
    shape: tuple[int | str, ...]  # It has the names of any `Dim`s.


@dataclass(eq=False)
class GraphInput:
    """A parameter, and code that gives the array to pass for it."""

    parameter: Value
    source: ValueSource
    code: str
    storage: Storage | None = None  # None for a number.
    # The real arrays that lie in the storage, each with its fake.
    members: list[tuple[ValueSource, FakeArray]] = field(default_factory=list)
    strides: Shape | None = None  # What the code is compiled for, if not the storage's strides.

    @property
    def is_scalar(self) -> bool:
        """Whether it is a number that a CPU's engine takes as it is."""
        return type(self.source.value) in filter(None, scalar_types(self.parameter.dtype))


class GraphInputs:
    def __init__(self, trace: Trace, guards: Guards, plan: CapturePlan) -> None:
        self.trace, self.guards, self.plan = trace, guards, plan
        self.all: list[GraphInput] = []
        self.numbers: dict[str, Any] = {}  # Every number that was read, by its path.
        self.varying: set[str] = set()
        self.symbols: dict[Symbol, ValueSource] = {}  # Those that stand for run-time ints.
        self._number_sources: dict[int, tuple[ValueSource, Any]] = {}  # By the id of the fake.
        self.fixed_arguments: dict[str, Any] = {}
        self.signature: list[ArraySignature] = []
        self.layouts: dict[str, ArrayLayout] = {}  # Of each array of fixed shape, by its path.
        # The storages that a differentiated function writes, though only in a copy.
        self.watched: set[Storage] = set()
        # The arrays that are built in as constants, each with its first value.
        self.frozen: list[tuple[ValueSource, Storage, Value]] = []
        # Gives a parameter in place of the constant, for such an array that is state.
        self.contents_of_frozen: Callable[[ValueSource, Value], Value] = lambda _, value: value
        self._floats_vary = plan.floats_vary
        self._blocks: dict[int, GraphInput] = {}
        self._sized = ProgramSignature()  # It makes the parameters that have `Dim`s.
        self._size_codes: dict[Dim, str] = {}
        self._stride_binds: list[list[Node]] = []  # For each array, those of its free strides.

    @contextmanager
    def fixed_at_first(self) -> Iterator[None]:
        """Specialises on floats until they change, as suits default values, which seldom do."""
        before, self._floats_vary = self._floats_vary, False
        try:
            yield
        finally:
            self._floats_vary = before

    @staticmethod
    def is_number(value: Any) -> bool:
        numpy = isinstance(value, np.generic) and value.dtype in SUPPORTED
        return numpy or type(value) in (int, float, complex)

    def members_of(self, storage: Storage) -> list[tuple[ValueSource, FakeArray]]:
        """The real arrays that lie in `storage`, each with its fake."""
        return [
            member for entry in self.all if entry.storage is storage for member in entry.members
        ]

    def _parameter(
        self, source: ValueSource, dtype: DType, shape: Sequence[Size], code: str
    ) -> GraphInput:
        parameter = Value(ArrayType(dtype, tuple(shape)), name=source.path)
        self.all.append(GraphInput(parameter, source, code))
        return self.all[-1]

    def number(self, source: ValueSource, is_data: bool = False) -> Any:
        """A number that `is_data` is a run-time value from the start, and is never a size."""
        lifted = self._number(source, is_data)
        if isinstance(lifted, FakeNumber | FakeScalar):
            self._number_sources[id(lifted)] = source, lifted
        return lifted

    def source_of_number(self, value: Any) -> ValueSource | None:
        return self._number_sources.get(id(value), (None,))[0]

    def _number(self, source: ValueSource, is_data: bool) -> Any:
        value, plan, guards = source.value, self.plan, self.guards
        self.numbers[source.path] = value
        varies = source.path in plan.varying or (
            self._floats_vary and not isinstance(value, int | np.integer)
        )
        is_long = type(value) is int and abs(value) >= 2**63
        if not (varies or is_data) or is_long or self._is_frozen(source):
            if source.is_argument:
                self.fixed_arguments[source.path] = value
            return guards.same_value(source)
        guards.same_type(source)
        self.varying.add(source.path)
        code = f"{guards.constant(np.asarray)}({source})"
        parameter = self._parameter(source, np.asarray(value).dtype, (), code).parameter
        if isinstance(value, np.generic):
            return FakeScalar.holding(parameter)
        if type(value) is not int:
            return FakeNumber(parameter)
        limit = _SMALL if abs(value) < _SMALL and not is_data else 2**63
        guards.require(f"abs({source}) < {limit}", f"{source.path} is within ±{limit}")
        if limit != _SMALL:
            return FakeNumber(parameter)
        symbol = self.trace.symbol(1 - limit, limit - 1)
        self.symbols[symbol] = source
        self.trace.graph.nodes.insert(0, Node(Bind(symbol), [parameter]))
        return FakeNumber(symbol.expr)

    def column(self, arrays: ValueSource, position: int, path: str, rows: int | None) -> Value:
        """The parameter for one of the arrays to which the guards convert a list."""
        array, name = arrays.value[position], f"{path}[{position}]"
        shape = (Dim(f"rows{len(self.all)}") if rows is None else len(array), *array.shape[1:])
        parameter = self._sized.parameter(name, array.dtype, shape).storage.value
        source = ValueSource(arrays.name, name, None)
        self.all.append(GraphInput(parameter, source, f"{arrays}[{position}]"))
        return parameter

    def _is_frozen(self, source: ValueSource) -> bool:
        return self.plan.frozen and not source.is_argument

    def array(self, source: ValueSource) -> Any:
        array, guards, path = source.value, self.guards, source.path
        dtype = guards.same(f"{source}.dtype", f"the dtype of {path}")
        if dtype not in SUPPORTED:
            return OpaqueObject(array, source, f"an array of dtype {dtype}")
        if path in self.plan.patterns:
            return self._general(source, self.plan.patterns[path])
        shape = guards.same(f"{source}.shape", f"the shape of {path}")
        guards.same(f"{source}.strides", f"the strides of {path}")
        guards.same(f"{source}.flags.num & {_ALIGNED | _WRITEABLE}", f"the flag word of {path}")
        if not array.flags.aligned or any(
            step % array.itemsize for step in element_strides(array, 1)
        ):
            return OpaqueObject(array, source, "an unaligned array")
        self.signature.append(ArraySignature(path, dtype, shape))
        self.layouts[path] = layout_of(array)
        if self._is_frozen(source):
            with self.trace.inside(self.trace.graph):
                fake = current_context().faked(array)
                fake.storage.value = self.contents_of_frozen(source, duplicate(fake.storage.value))
            self.frozen.append((source, fake.storage, fake.storage.value))
            return fake
        for block in self.plan.blocks:
            if path in block.starts:
                entry = self._member(block, source)
                flat = block.starts[path] + dot(index_of(shape), element_strides(array))
                index_map = IndexMap(shape, (flat,))
                break
        else:
            entry = self._parameter(source, dtype, shape, source.name)
            index_map = IndexMap.identity(shape)
            entry.storage = Storage(entry.parameter, element_strides(array), self.trace.graph)
        assert entry.storage
        entry.members.append((source, FakeArray(entry.storage, index_map, array.flags.writeable)))
        return entry.members[-1][1]

    def _general(self, source: ValueSource, pattern: ArrayPattern) -> FakeArray:
        """An array whose sizes or strides are run-time values."""
        array, path = source.value, source.path
        self._guard_pattern(source, pattern)
        names = tuple(n if isinstance(n, int) else n.name for n in pattern.shape)
        self.signature.append(ArraySignature(path, array.dtype, names))
        fake = self._sized.parameter(path, array.dtype, pattern.shape)
        fake.storage.region, fake.writeable = self.trace.graph, array.flags.writeable
        entry = GraphInput(fake.storage.value, source, source.name, fake.storage, [(source, fake)])
        self.all.append(entry)
        if not pattern.is_contiguous("C"):
            name = f"stride{len(self.signature)}"
            entry.strides = pattern.strides(
                fake.extents,
                lambda x, least: (
                    stride_symbol(f"{name}_{x.axis}", max(x.typical, estimate(least))).expr
                ),
            )
            fake.storage.strides = self._seen_strides(source, pattern, fake.extents)
        return fake

    def _guard_pattern(self, source: ValueSource, pattern: ArrayPattern) -> None:
        guards, path = self.guards, source.path
        shape = guards.read(f"{source}.shape", f"{path}.shape").name
        guards.same(f"len({shape})", f"the rank of {path}")
        for axis, size in enumerate(pattern.shape):
            code, claim = f"{shape}[{axis}]", f"axis {axis} of {path}"
            if isinstance(size, int):
                guards.same(code, f"the length of {claim}")
            elif (first := self._size_codes.setdefault(size, code)) != code:
                guards.require(f"{code} == {first}", f"{claim} is as long as another")
            else:
                guards.require(f"{size.min} <= {code}", f"{claim} is at least {size.min}")
        order = next((flag for name, flag in _CONTIGUOUS.items() if pattern.is_contiguous(name)), 0)
        flags = order | _ALIGNED | _WRITEABLE
        guards.same(f"{source}.flags.num & {flags}", f"the flag word of {path}")
        if not order:
            strides = guards.read(f"{source}.strides", f"{path}.strides").name
            test = pattern.stride_test(shape, strides, source.value.itemsize)
            guards.require(f"({test})", f"the axes of {path} have the same order, signs and gaps")

    def _seen_strides(self, source: ValueSource, pattern: ArrayPattern, extents: Shape) -> Shape:
        """The strides as the program sees them. A graph has no layouts, so free ones are inputs."""
        binds: list[Node] = []

        def bound(stride: AxisStride, least: Size) -> Size:
            path, itemsize = f"{source.path}.strides[{stride.axis}]", source.value.itemsize
            number = f"abs({source}.strides[{stride.axis}]) // {itemsize}"
            code = f"{self.guards.constant(np.asarray)}({number})"
            entry = self._parameter(ValueSource(source.name, path, None), INT64, (), code)
            symbol = self.trace.symbol(least, LARGEST_SIZE)
            binds.append(Node(Bind(symbol), [entry.parameter]))
            return symbol.expr

        strides = pattern.strides(extents, bound)
        self.trace.graph.nodes[:0] = binds
        self._stride_binds.append(binds)
        return strides

    def drop_unread_strides(self) -> None:
        """Most programs never ask for a stride, and their calls then need not pass it."""
        graph = self.trace.graph
        read = {symbol for node in graph.walk() for symbol in node.symbols}
        for binds in self._stride_binds:
            if read.isdisjoint(node.op.defines for node in binds):
                graph.nodes[:] = [node for node in graph.nodes if node not in binds]

    def convention(self, used: Sequence[GraphInput]) -> str:
        """The calling convention, as JSON. It says which axes of the inputs have run-time sizes."""
        dims, axes = sized_axes([entry.parameter for entry in used])
        return Convention(dims=dims, axes=axes).to_json() if dims else ""

    def _member(self, block: SharedBlock, source: ValueSource) -> GraphInput:
        """The flat parameter that all arrays of a block share, addressed from the first one."""
        guards, start = self.guards, block.starts[source.path]
        if id(block) not in self._blocks:
            code = f"{guards.constant(strided_view)}({source}, {-start}, ({block.length},), (1,))"
            entry = self._parameter(source, source.value.dtype, (block.length,), code)
            entry.storage = Storage(entry.parameter, (1,), self.trace.graph)
            self._blocks[id(block)] = entry
        first, address = self._blocks[id(block)].source, guards.constant(address_of)
        distance = f"{address}({source}) - {address}({first})"
        guards.same(distance, f"the distance in bytes from {first.path} to {source.path}")
        return self._blocks[id(block)]

    def overlaps(self, used: Iterable[GraphInput]) -> tuple[SharedBlock, ...]:
        """The shared blocks for a new plan; none if no array that is written overlaps another."""
        used = dict.fromkeys([*used, *(e for e in self.all if e.storage in self.watched)])
        arrays = [entry for entry in used if entry.storage and entry.source.value.size]
        written = {entry for entry in arrays if is_written(entry) or entry.storage in self.watched}
        groups = {entry: {entry} for entry in arrays}
        spans = {entry: byte_span(source for source, _ in entry.members) for entry in arrays}
        for a, b in combinations(arrays, 2):
            if written & {a, b} and spans[a][0] < spans[b][1] and spans[b][0] < spans[a][1]:
                groups.update(dict.fromkeys(groups[a] | groups[b], groups[a] | groups[b]))
        new = {
            frozenset(group)
            for entry, group in groups.items()
            if len(group) > 1 or (entry in written and _overlaps_itself(entry))
        }
        if not new:
            self._keep_apart(arrays)
            return ()
        blocks = [shared_block([m for entry in group for m, _ in entry.members]) for group in new]
        taken = {path for block in blocks for path in block.starts}
        return (*blocks, *(b for b in self.plan.blocks if taken.isdisjoint(b.starts)))

    def _keep_apart(self, arrays: Sequence[GraphInput]) -> None:
        """Guards `watched` arrays against overlap, which an engine checks only for its writes."""
        for a, b in combinations(arrays, 2) if self.watched else ():
            if not self.watched.isdisjoint([a.storage, b.storage]):
                code = f"(not {self.guards.constant(np.may_share_memory)}({a.code}, {b.code}))"
                self.guards.require(code, f"{a.source.path} does not overlap {b.source.path}")


def is_written(entry: GraphInput) -> bool:
    return entry.storage is not None and entry.storage.value is not entry.parameter


def _overlaps_itself(entry: GraphInput) -> bool:
    array = entry.source.value
    return entry.code == entry.source.name and repeats_elements(array.shape, element_strides(array))

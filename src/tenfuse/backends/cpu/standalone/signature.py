"""The arguments of an exported program's `run`: inputs, sizes, outputs and extents."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.formulas import size_of
from tenfuse.ir.sizes import LARGEST_SIZE, Symbol, interval, symbols_in
from tenfuse.runtime import CompiledProgram, Convention, Dim
from tenfuse.runtime.formulas import Formula
from tenfuse.runtime.program import DType


class Role(Enum):
    INPUT = auto()
    SIZES = auto()
    OUTPUT = auto()
    EXTENTS = auto()


class Argument(NamedTuple):
    """An array. `position` is among those of its role, and `room` is the shape to allocate."""

    role: Role
    position: int
    name: str
    dtype: DType
    room: tuple[Formula | None, ...]
    is_written: bool

    @property
    def is_lent(self) -> bool:
        """Whether its size has no limit, so that the caller gets a pointer into the context."""
        return None in self.room


class Extent(NamedTuple):
    """An extent of an output that is not a constant. `size` is None if it depends on data."""

    output: int
    axis: int
    size: Formula | None
    bound: Formula | None


class Signature:
    """`dims` has the range of each of the program's variables, in the order of `sizes`.

    The program keeps `arrays` of state. `counters` says which of them holds each other variable.
    """

    def __init__(
        self, program: CompiledProgram, variables: Iterable[Symbol], arrays: int = 0
    ) -> None:
        self.program = program
        convention = Convention.from_json(program.convention)
        carriers = program.inputs[len(program.inputs) - len(convention.counters) :]
        self.counters = {str(x.shape[0]): at for x, at in zip(carriers, convention.counters)}
        self.dims = {
            str(program.inputs[position].shape[axis]): convention.dims[dim]
            for position, axis, dim in sorted(convention.axes, key=lambda entry: entry[2])
        }
        for symbol in (each for each in variables if each.name not in self.counters):
            low, high = map(int, symbol.interval)
            most = high if high < LARGEST_SIZE else None
            self.dims.setdefault(symbol.name, Dim(symbol.name, low, most))
        self.extents = [
            Extent(position, axis, size, bound)
            for position, output in enumerate(program.outputs)
            for axis, (size, bound) in enumerate(zip(output.shape, output.bound))
            if not isinstance(size, int)
        ]
        inputs = [
            Argument(Role.INPUT, k, each.name, each.dtype, each.shape, each.written)
            for k, each in enumerate(program.inputs)
        ]
        given = len(inputs) - len(carriers) - arrays
        self.inputs, self.state = inputs[:given], inputs[given : given + arrays]
        self.outputs = [
            Argument(Role.OUTPUT, k, each.name, each.dtype, each.bound, True)
            for k, each in enumerate(program.outputs)
        ]
        sizes = Argument(Role.SIZES, 0, "sizes", INT64, (len(self.dims),), False)
        extents = Argument(Role.EXTENTS, 0, "extents", INT64, (len(self.extents),), True)
        self.arguments = [
            *self.inputs,
            *([sizes] if self.dims else []),
            *self.outputs,
            *([extents] if self.extents else []),
        ]

    @property
    def has_extents_from_state(self) -> bool:
        limits = (extent.bound for extent in self.extents if extent.bound is not None)
        names = (symbol.name for n in limits for symbol in symbols_in(size_of(n, self._symbols)))
        return not self.counters.keys().isdisjoint(names)

    @property
    def _symbols(self) -> dict[str, Symbol]:
        given = {name: Symbol(name, dim.min, dim.max) for name, dim in self.dims.items()}
        return given | {name: Symbol(name, 0) for name in self.counters}

    def largest(self, argument: Argument) -> int | None:
        """The most elements that an argument can have, if there is a limit."""
        symbols = self._symbols
        ends = [math.inf if n is None else interval(size_of(n, symbols))[1] for n in argument.room]
        count = 0 if any(end <= 0 for end in ends) else math.prod(ends)
        return int(count) if count <= LARGEST_SIZE else None

"""The arguments of an exported program's `run`: inputs, sizes, outputs and extents."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.formulas import size_of
from tenfuse.ir.sizes import LARGEST_SIZE, Symbol, interval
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
    """`dims` has the range of each of the program's variables, in the order of `sizes`."""

    def __init__(self, program: CompiledProgram, variables: Iterable[Symbol]) -> None:
        self.program = program
        convention = Convention.from_json(program.convention)
        self.dims = {
            str(program.inputs[position].shape[axis]): convention.dims[dim]
            for position, axis, dim in sorted(convention.axes, key=lambda entry: entry[2])
        }
        for symbol in variables:
            low, high = map(int, symbol.interval)
            most = high if high < LARGEST_SIZE else None
            self.dims.setdefault(symbol.name, Dim(symbol.name, low, most))
        self.extents = [
            Extent(position, axis, size, bound)
            for position, output in enumerate(program.outputs)
            for axis, (size, bound) in enumerate(zip(output.shape, output.bound))
            if not isinstance(size, int)
        ]
        self.inputs = [
            Argument(Role.INPUT, k, each.name, each.dtype, each.shape, each.written)
            for k, each in enumerate(program.inputs)
        ]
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

    def largest(self, argument: Argument) -> int | None:
        """The most elements that an argument can have, if there is a limit."""
        symbols = {name: Symbol(name, dim.min, dim.max) for name, dim in self.dims.items()}
        ends = [math.inf if n is None else interval(size_of(n, symbols))[1] for n in argument.room]
        count = 0 if any(end <= 0 for end in ends) else math.prod(ends)
        return int(count) if count <= LARGEST_SIZE else None

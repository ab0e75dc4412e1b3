"""What the compiler hands to the runtime: machine code, and plain data that describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tenfuse.runtime.formulas import Formula, evaluate

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


def strides_of(array: Any) -> tuple[int, ...]:
    """The strides in elements, as PyTorch and DLPack count them. NumPy and CuPy count bytes."""
    if hasattr(array, "stride"):
        return tuple(array.stride())
    return tuple(stride // getattr(array, "itemsize", 1) for stride in array.strides)


class SourceLocation(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class InputSpec:
    """An argument of one shape, with the strides (in elements) that the code expects."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    written: bool = False

    @cached_property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def span(self) -> tuple[int, int]:
        """The half-open range of bytes that the array covers, relative to its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.byte_strides)]
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return low, high + self.dtype.itemsize

    def require_type(self, dtype: DType, shape: tuple[int, ...]) -> None:
        if dtype != self.dtype or shape != self.shape:
            raise ValueError(
                f"input {self.name!r} must be {self.dtype} of shape {self.shape}, "
                f"but is {dtype} of shape {shape}"
            )


@dataclass(frozen=True)
class Variable:
    """A name in formulas, whose value a run takes from an input.

    It is the length of an axis, or else the magnitude of its stride, in elements and at least one.
    """

    name: str
    input: int
    axis: int
    is_stride: bool
    typical: int


@dataclass(frozen=True)
class ParameterSpec:
    """An argument of any shape that the code serves."""

    name: str
    dtype: DType
    shape: tuple[Formula, ...]
    strides: tuple[Formula, ...]
    written: bool = False

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(n, int) for n in (*self.shape, *self.strides))

    def at(self, sizes: Mapping[str, int]) -> InputSpec:
        shape, strides = (
            tuple([evaluate(n, sizes) for n in each]) for each in (self.shape, self.strides)
        )
        return InputSpec(self.name, self.dtype, shape, strides, self.written)

    @property
    def span(self) -> tuple[Formula, Formula]:
        """As for an `InputSpec`."""
        low: Formula = 0
        high: Formula = 1
        scale: Formula = 1  # Zero for an empty array.
        for extent, stride in zip(self.shape, self.strides):
            reach = ["*", ["+", extent, -1], stride]
            low, high = ["+", low, ["min", reach, 0]], ["+", high, ["max", reach, 0]]
            scale = ["min", scale, extent]
        scale = ["*", scale, self.dtype.itemsize]
        return ["*", low, scale], ["*", high, scale]


@dataclass(frozen=True)
class OutputSpec:
    """A result, in C order. `shape` has None for an extent that depends on data.

    `bound` has an upper limit on each extent, or None if it has no useful one.
    """

    name: str
    dtype: DType
    shape: tuple[Formula | None, ...]
    bound: tuple[Formula | None, ...]


@dataclass(frozen=True)
class KernelInfo:
    """One fused piece of the program, described for people. Its work is that of one call.

    Its figures are for typical sizes. `reads` and `writes` are positions in the program's
    `buffers`, and `extents` is its largest loop nest. Inside a loop with very short trips,
    `timed_with` is the first kernel of that loop. A size from data counts as its upper limit, and
    the figures are `is_guessed` if it has none.
    """

    name: str
    kind: Literal["cpu", "cuda", "host"]
    operators: tuple[str, ...] = ()
    sources: tuple[SourceLocation, ...] = ()
    flops: int = 0
    bytes_moved: int = 0
    extents: tuple[int, ...] = ()
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    timed_with: int | None = None
    is_guessed: bool = False
    # For `flops`, `bytes_moved` and each extent, if any of them varies.
    formulas: tuple[Formula, ...] = field(default=(), repr=False)

    def at(self, sizes: Mapping[str, int]) -> "KernelInfo":
        """The kernel's figures for other values of the program's variables."""
        if not self.formulas:
            return self
        flops, moved, *extents = (max(evaluate(each, sizes), 0) for each in self.formulas)
        return replace(self, flops=flops, bytes_moved=moved, extents=tuple(extents))


@dataclass(frozen=True)
class BufferInfo:
    """An array that kernels use, described for people, at typical sizes.

    `place` is its position among the inputs, outputs or constants, its block of the heap, or else
    its offset in bytes in the shared part of the arena or in each thread's private part.
    """

    space: Literal["input", "output", "constant", "shared", "private", "heap"]
    place: int
    dtype: DType
    shape: tuple[int, ...]
    nbytes: int
    # For `place`, `nbytes` and each extent, if any of them varies.
    formulas: tuple[Formula, ...] = field(default=(), repr=False)

    def at(self, layout: Mapping[str, int]) -> "BufferInfo":
        """The buffer in another of the program's layouts, as `laid_out` gives them."""
        if not self.formulas:
            return self
        place, nbytes, *shape = (max(evaluate(each, layout), 0) for each in self.formulas)
        return replace(self, place=place, nbytes=nbytes, shape=tuple(shape))


@dataclass(frozen=True)
class CheckInfo:
    """A run-time test, whose failure raises `error(message.format(*details))`.

    `error` is the class's `error_name`. `details` has a letter for each of at most eight 64-bit
    values: "i" for a signed integer, "u" for an unsigned one and "f" for a float.
    """

    error: str
    message: str
    details: str = ""
    source: SourceLocation | None = None


@dataclass(frozen=True)
class HostArray:
    """An operand or result of a host call. Its extents and strides come at run time."""

    dtype: DType
    rank: int
    output: int | None = None  # The program's output that this result is, if no code uses it.


@dataclass(frozen=True)
class HostCallInfo:
    """The signature of a call out to Python. The function itself is given to the `Engine`."""

    label: str
    operands: tuple[HostArray, ...]
    results: tuple[HostArray, ...]
    source: SourceLocation | None = None


@dataclass(frozen=True)
class UndoLogLayout:
    """Where in the arena a run keeps what it overwrites in an input, as offsets in bytes.

    `state` has two int64s: the number of `addresses` and `values`, and whether a `copy` of the
    input's whole span was made after them.
    """

    input: int
    state: Formula
    addresses: Formula
    values: Formula
    copy: Formula


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledProgram:
    """A compiled program. The executor of `device` says what `code` and `support` hold.

    Its formulas name its `variables`. Those for the arena also have `"$k"` for `layout[k]`.
    """

    device: Literal["cpu", "cuda"]
    target: str
    # The processor features, by LLVM's names, without which the code cannot run.
    features: tuple[str, ...] = ()
    precision: str | None = None
    code: bytes
    support: bytes = b""
    externs: tuple[str, ...] = ()  # What the code calls in NumPy and SciPy; see `externs.py`.
    variables: tuple[Variable, ...] = ()
    inputs: tuple[ParameterSpec, ...] = ()
    outputs: tuple[OutputSpec, ...] = ()
    constants: tuple[Array, ...] = ()
    kernels: tuple[KernelInfo, ...] = ()
    buffers: tuple[BufferInfo, ...] = ()
    checks: tuple[CheckInfo, ...] = ()
    host_calls: tuple[HostCallInfo, ...] = ()
    atomic: bool = False  # Whether a run that raises an `Exception` leaves its inputs unchanged.
    undo_logs: tuple[UndoLogLayout, ...] = ()
    layout: tuple[Formula, ...] = ()
    shared_bytes: Formula = 0
    private_bytes: Formula = 0
    blocks: int = 0  # How many blocks of memory a run uses. The first is the arena.
    # Positive if a run may be long, and polls for Ctrl-C. Listening costs two system calls a run.
    interruptible: Formula = 0
    lengthy: Formula = 1  # Positive unless a run is so short that it had better keep the GIL.
    convention: str = ""  # A `Convention`, as JSON.

    @property
    def typical_sizes(self) -> tuple[int, ...]:
        return tuple(variable.typical for variable in self.variables)

    @cached_property
    def sizes_of(self) -> Callable[[Sequence[Any]], tuple[int, ...]]:
        """A fast function from the inputs to the value of each variable."""
        stride = "abs(a[{0:d}].strides[{1:d}]) // a[{0:d}].itemsize"
        if self.device == "cuda":  # Its arrays need not be NumPy's.
            stride = "abs(strides_of(a[{0:d}])[{1:d}])"
        parts = (
            f"max({stride.format(v.input, v.axis)}, 1), "
            if v.is_stride
            else f"a[{v.input:d}].shape[{v.axis:d}], "
            for v in self.variables
        )
        return eval(f"lambda a: ({''.join(parts)})")  # type: ignore[no-any-return]

    def named(self, sizes: Sequence[int]) -> dict[str, int]:
        """The variables, whose values are `sizes`, by name."""
        return {variable.name: size for variable, size in zip(self.variables, sizes, strict=True)}

    def laid_out(self, sizes: Sequence[int]) -> dict[str, int]:
        """The value of every name in the program's formulas."""
        values = self.named(sizes)
        for number, formula in enumerate(self.layout):
            values[f"${number}"] = evaluate(formula, values)
        return values

    def layout_of_copy(self, position: int, sizes: Mapping[str, int]) -> InputSpec:
        """An input's layout, with each stride that may vary just long enough to overlap nothing."""
        input_ = self.inputs[position]
        free = [each for each in self.variables if each.is_stride and each.input == position]
        values = {**sizes, **{each.name: 0 for each in free}}
        for variable in sorted(free, key=lambda each: each.typical):
            low, high = input_.at(values).span
            values[variable.name] = max((high - low) // input_.dtype.itemsize, 1)
        return input_.at(values)

    def scratch_bytes(self, threads: int, sizes: Sequence[int] | None = None) -> int:
        """The size of the arena, by default at typical sizes."""
        total = ["+", self.shared_bytes, ["*", threads, self.private_bytes]]
        return evaluate(total, self.laid_out(self.typical_sizes if sizes is None else sizes))

    @property
    def run_time_extents(self) -> int:
        """The length of the hidden int64 output that follows the others, unless that is 0."""
        return sum(output.shape.count(None) for output in self.outputs)

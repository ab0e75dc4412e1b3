"""What the compiler hands to the runtime: machine code, and plain data that describes it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class SourceLocation(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class InputSpec:
    """An argument, with the strides (in elements) that the code was specialised on."""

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
class OutputSpec:
    """A result. `shape` has None for an extent known only at run time.

    The code writes it into the leading corner of a C-ordered array of shape `bound`.
    """

    name: str
    dtype: DType
    shape: tuple[int | None, ...]
    bound: tuple[int, ...]


@dataclass(frozen=True)
class KernelInfo:
    """One fused piece of the program, described for people. Its work is that of one call.

    `reads` and `writes` are positions in the program's `buffers`, and `extents` is its largest
    loop nest. Inside a loop with very short trips, `timed_with` is the first kernel of that loop.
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


@dataclass(frozen=True)
class BufferInfo:
    """An array that kernels use, described for people.

    `place` is its position among the inputs, outputs or constants, or else its offset in bytes in
    the shared part of the arena or in each thread's private part.
    """

    space: Literal["input", "output", "constant", "shared", "private"]
    place: int
    dtype: DType
    shape: tuple[int, ...]
    nbytes: int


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
    state: int
    addresses: int
    values: int
    copy: int


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledProgram:
    """A compiled program. The executor of `device` says what `code` and `support` hold."""

    device: Literal["cpu", "cuda"]
    target: str
    # The processor features, by LLVM's names, without which the code cannot run.
    features: tuple[str, ...] = ()
    precision: str | None = None
    code: bytes
    support: bytes = b""
    inputs: tuple[InputSpec, ...] = ()
    outputs: tuple[OutputSpec, ...] = ()
    constants: tuple[Array, ...] = ()
    kernels: tuple[KernelInfo, ...] = ()
    buffers: tuple[BufferInfo, ...] = ()
    checks: tuple[CheckInfo, ...] = ()
    host_calls: tuple[HostCallInfo, ...] = ()
    atomic: bool = False  # Whether a run that raises an `Exception` leaves its inputs unchanged.
    undo_logs: tuple[UndoLogLayout, ...] = ()
    shared_bytes: int = 0
    private_bytes: int = 0
    # Whether the code polls for Ctrl-C. Listening for it costs two system calls a run.
    interruptible: bool = False
    convention: str = ""  # A `Convention`, as JSON.

    def scratch_bytes(self, threads: int) -> int:
        return self.shared_bytes + threads * self.private_bytes

    @property
    def run_time_extents(self) -> int:
        """The length of the hidden int64 output that follows the others, unless that is 0."""
        return sum(output.shape.count(None) for output in self.outputs)

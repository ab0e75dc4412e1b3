"""The launch plan: a program's `support`, as JSON. The program's `code` holds the kernels.

Every argument of a kernel is a 64-bit *slot*. The slots hold the addresses of the inputs, the
output buffers and the constants, in that order, and then one value for each of the plan's
`initial_values`. Kernels tell the host what to do next through the *control block*, an array of
int64s. Formulas use the program's names, and those of steps also `counter_name` and `word_name`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from tenfuse.runtime.formulas import Formula

NEEDS_EXTRA = 'device="cuda" needs the gpu extra: pip install "tenfuse[gpu]"'

# The target whose kernels are Triton source, for Triton's interpreter, rather than cubins.
INTERPRETER = "interpreter"

# Words of the control block.
STATUS = 0  # One more than the number of the check that failed. Then no argument is written.
DECISION = 1  # Whether to take a branch, or another trip.
START, STOP = 2, 3  # The range of a loop whose trips come from data.
DETAILS = 4  # The first of eight words that hold the values for a failed check's message.
FIRST_FREE_WORD = 12

# Triton appends these parameters to every kernel. They are null, since ours ask for no scratch.
SCRATCH_POINTERS = 2


def counter_name(slot: int) -> str:
    return f"#slot{slot}"


def word_name(word: int) -> str:
    return f"#word{word}"


@dataclass(frozen=True)
class InitialValue:
    """What a slot holds as a run begins: an offset in bytes into the arena, or a plain number."""

    value: Formula
    in_arena: bool


@dataclass(frozen=True)
class KernelImage:
    """The kernel at `code[start:stop]`. `parameters` has the Triton type of each parameter."""

    name: str
    start: int
    stop: int
    parameters: list[str]
    threads: int
    shared_bytes: int


@dataclass(frozen=True, eq=False)
class Launch:
    """`blocks` names only the program's variables. With none, nothing is launched."""

    function: int
    blocks: Formula
    slots: list[int]


@dataclass(frozen=True, eq=False)
class Overlap:
    """Launches that may run at once, except that each waits for the earlier ones that it needs."""

    body: list[Launch]
    needs: list[list[int]]


@dataclass(frozen=True, eq=False)
class LaunchLoop:
    """Counts in the slot `counter`: from 0 to `trips`, or with None from `START` to `STOP`.

    A `tested` loop looks at `DECISION` before each trip.
    """

    counter: int
    trips: Formula | None
    tested: bool
    body: list[Command]


@dataclass(frozen=True, eq=False)
class LaunchBranch:
    then: list[Command]
    otherwise: list[Command]


@dataclass(frozen=True, eq=False)
class SwapSlots:
    """Two slots swap their values for the rest of the run."""

    slots: list[int]


@dataclass(frozen=True, eq=False)
class Reserve:
    """Gives `slot`, which is an output's or a block's of the heap, at least `nbytes` of memory.

    A block that grows keeps its contents, and the slot `capacity` gets the elements that it holds.
    """

    slot: int
    nbytes: Formula
    reads_control: bool
    capacity: int | None
    itemsize: int


@dataclass(frozen=True)
class DeviceRegion:
    """An array, whose offset in bytes from `slot` is in `word` and whose extents follow that."""

    slot: int
    word: int
    strides: list[Formula]


@dataclass(frozen=True, eq=False)
class HostTransfer:
    number: int
    operands: list[DeviceRegion]
    results: list[DeviceRegion | None]


@dataclass(frozen=True, eq=False)
class Replay:
    """Steps worth recording as a CUDA graph. What they do depends on sizes and `slots` alone."""

    slots: list[int]
    body: list[Command]


Command: TypeAlias = (
    Launch | Overlap | LaunchLoop | LaunchBranch | SwapSlots | Reserve | HostTransfer | Replay
)


@dataclass(frozen=True)
class LaunchPlan:
    """The first of the `initial_values` is the control block's place.

    A run is refused if one of the `wide_sizes` passes 64 bits. It works on copies of the
    `shielded_inputs`, which it writes before it knows that it has enough memory.
    """

    functions: list[KernelImage]
    steps: list[Command]
    initial_values: list[InitialValue]
    control_words: int
    wide_sizes: list[Formula]
    shielded_inputs: list[int]

    def to_json(self) -> bytes:
        return json.dumps(self, default=lambda part: {type(part).__name__: vars(part)}).encode()

    @staticmethod
    def from_json(text: bytes) -> LaunchPlan:
        plan: LaunchPlan = json.loads(text, object_hook=_decoded)
        return plan


_RECORDS = {
    record.__name__: record
    for record in (LaunchPlan, KernelImage, InitialValue, DeviceRegion, *get_args(Command))
}


def _decoded(fields: dict[str, Any]) -> Any:
    name = next(iter(fields))
    return _RECORDS[name](**fields[name]) if name in _RECORDS else fields


def walk(steps: Sequence[Command]) -> Iterator[Command]:
    """Every step, each followed by those inside it."""
    for step in steps:
        yield step
        if isinstance(step, LaunchBranch):
            yield from walk([*step.then, *step.otherwise])
        elif isinstance(step, Overlap | LaunchLoop | Replay):
            yield from walk(step.body)

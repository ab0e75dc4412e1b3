"""What an engine keeps between calls.

A program's state is in hidden inputs, which follow the caller's and which it writes in place. Each
size of the state that varies is a *counter*: a 0-d array that the program sets for the next call.
The last inputs are empty arrays, one for each counter, whose lengths give a run those sizes.

An array that may grow has a formula for its shape, which covers what a call reads and what it
leaves. Its memory has room to spare along the first axis, and doubles when that runs out.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tenfuse.runtime.formulas import as_function
from tenfuse.runtime.program import Array, CompiledProgram, DType

_LARGEST_COUNT = 2**48  # Compiled code assumes that no size is larger.


class StateArrays(NamedTuple):
    """The contents of the hidden inputs that a program writes. No one changes these arrays."""

    initial: Sequence[Array]
    current: Sequence[Array]


class State:
    """An engine's own copy of the state. `counters` are positions among its arrays."""

    def __init__(
        self, program: CompiledProgram, counters: Sequence[int], arrays: StateArrays
    ) -> None:
        self.program, self.counters, self.initial = program, counters, arrays.initial
        self.arguments = len(program.inputs) - len(self.initial) - len(counters)
        hidden = program.inputs[self.arguments :]
        self.inputs = hidden[: len(self.initial)]
        self._given = [each for each in program.variables if each.input < self.arguments]
        counted = [str(each.shape[0]) for each in hidden[len(self.initial) :]]
        # The layers of a cache have one shape, which is worked out once.
        self._alike: dict[str, list[int]] = {}
        for position, each in enumerate(self.inputs):
            if not each.is_fixed:
                self._alike.setdefault(repr(each.shape), []).append(position)
        self._shapes = as_function(
            [*(variable.name for variable in self._given), *counted],
            tuple(self.inputs[positions[0]].shape for positions in self._alike.values()),
        )
        self.lock = threading.RLock()
        self._hold(arrays.current)

    def _hold(self, arrays: Sequence[Array]) -> None:
        self._blocks = [np.array(array, order="C") for array in arrays]
        self._arrays = list(self._blocks)
        self._sizes: list[int] | None = None
        self._carriers: list[Array] = []

    def reset(self) -> None:
        with self.lock:
            self._hold(self.initial)

    @property
    def arrays(self) -> StateArrays:
        """The state as it lies, which is whole only while the caller holds `lock`."""
        return StateArrays(self.initial, self._arrays)

    def copy(self) -> State:
        with self.lock:
            return State(self.program, self.counters, self.arrays)

    def sizes_given(self, arguments: Sequence[Array]) -> dict[str, int]:
        """The variables that the caller's `arguments` decide, by name."""
        return {each.name: arguments[each.input].shape[each.axis] for each in self._given}

    def advance(self, run: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
        """Calls `run` with the hidden inputs after the `arguments`."""
        with self.lock:
            counts = [int(self._arrays[position]) for position in self.counters]
            sizes = [*self.sizes_given(arguments).values(), *counts]
            if sizes != self._sizes:
                self._fit(sizes, counts)
            return run(*arguments, *self._arrays, *self._carriers)

    def _fit(self, sizes: list[int], counts: list[int]) -> None:
        if max(counts, default=0) > _LARGEST_COUNT:
            raise OverflowError(f"a count in the engine's state has passed {_LARGEST_COUNT}")
        self._sizes = None
        blocks, arrays = self._blocks, self._arrays
        for shape, positions in zip(self._shapes(*sizes), self._alike.values()):
            rows, row = shape[0], shape[1:]
            for position in positions:
                block = blocks[position]
                if rows > len(block) or row != block.shape[1:]:
                    block = blocks[position] = _regrown(arrays[position], shape)
                arrays[position] = block[:rows]
        self._carriers = [np.empty((count, 0), np.uint8) for count in counts]
        self._sizes = sizes


def _regrown(array: Array, shape: tuple[int, ...]) -> Array:
    """Memory for `shape` and some more rows, which holds all of `array` that fits."""
    rows = max(shape[0], 2 * len(array)) if shape[0] > len(array) else shape[0]
    try:
        block = _zeros((rows, *shape[1:]), array.dtype)
    except MemoryError:
        block = _zeros(shape, array.dtype)
    corner = tuple(slice(min(sizes)) for sizes in zip(array.shape, shape))
    block[corner] = array[corner]
    return block


def _zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    try:
        return np.zeros(shape, dtype)
    except ValueError:  # NumPy's error for a size past 64 bits.
        raise MemoryError(f"the engine's state cannot grow to the shape {shape}") from None

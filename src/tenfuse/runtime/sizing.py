"""Inputs whose sizes are known only at run time.

The code takes each in the leading corner of an array of its largest shape, since a vector load may
stray anywhere within that. One more input, the last, lists the sizes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.runtime import system
from tenfuse.runtime.program import Array, CompiledProgram, DType, InputSpec


@dataclass(frozen=True)
class Dim:
    """A size from `min` to `max`, inclusive. Those of one name are one size."""

    name: str
    min: int = 1
    max: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"a Dim's name must be a string, not {self.name!r}")
        if type(self.min) is not int or type(self.max) not in (int, type(None)):
            raise TypeError(f"the limits of {self.name} must be ints")
        if self.min < 0 or (self.max is not None and self.max < self.min):
            raise ValueError(f"{self.name} cannot range from {self.min} to {self.max}")

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class SizedInput:
    """An argument with a `Dim` in its shape."""

    name: str
    dtype: DType
    shape: tuple[int | Dim, ...]
    written: bool = False

    def require_type(self, dtype: DType, shape: tuple[int, ...]) -> None:
        if (
            dtype != self.dtype
            or len(shape) != len(self.shape)
            or not all(map(_fits, self.shape, shape))
        ):
            dims = dict.fromkeys(size for size in self.shape if isinstance(size, Dim))
            ranges = " and ".join(f"{dim} from {dim.min} to {dim.max}" for dim in dims)
            raise ValueError(
                f"input {self.name!r} must be {self.dtype} of shape {self.shape}, with {ranges}, "
                f"but is {dtype} of shape {shape}"
            )


def _fits(size: int | Dim, actual: int) -> bool:
    if isinstance(size, int):
        return size == actual
    return size.min <= actual and (size.max is None or actual <= size.max)


def public_inputs(
    inputs: Sequence[InputSpec], dims: Sequence[Dim], axes: Sequence[Sequence[int]]
) -> list[InputSpec | SizedInput]:
    """The code's inputs as the caller sees them."""
    public: list[InputSpec | SizedInput] = list(inputs[:-1] if dims else inputs)
    for position, axis, dim in axes:
        old = public[position]
        shape = (*old.shape[:axis], dims[dim], *old.shape[axis + 1 :])
        public[position] = SizedInput(old.name, old.dtype, shape, old.written)
    return public


class Staging:
    """Runs code that has run-time sizes on arrays of their true shapes."""

    def __init__(
        self,
        run: Callable[..., list[Array]],
        program: CompiledProgram,
        dims: Sequence[Dim],
        axes: Sequence[Sequence[int]],
    ) -> None:
        self._run, self._inputs, self._dims, self._axes = run, program.inputs, dims, axes
        self._atomic = program.atomic
        self._staged = sorted({position for position, _, _ in axes})
        # Buffers are reused, since touching fresh pages would cost more than the copies do.
        self._idle: list[list[Array]] = []

    def run(self, *arrays: Any) -> list[Array]:
        given = [*arrays, self._sizes(arrays)]
        try:
            buffers = self._idle.pop()
        except IndexError:
            buffers = [_staging_buffer(self._inputs[position]) for position in self._staged]
        corners = {}
        for position, buffer in zip(self._staged, buffers):
            given[position], corners[position] = self._placed(position, buffer, arrays[position])
            corners[position][...] = arrays[position]
        try:
            return self._run(*given)
        except Exception:
            if self._atomic:
                corners.clear()
            raise
        finally:
            for position, corner in corners.items():
                if self._inputs[position].written:
                    arrays[position][...] = corner
            self._idle.append(buffers)

    def _placed(self, position: int, buffer: Array, array: Any) -> tuple[Any, Any]:
        """What the code is given for `array`, and the part of that which is to hold it."""
        return buffer, buffer[*map(slice, array.shape)]

    def _sizes(self, arrays: Sequence[Any]) -> Array:
        found: dict[int, tuple[int, int]] = {}
        for position, axis, dim in self._axes:
            size, first = found.setdefault(dim, (arrays[position].shape[axis], position))
            if size != arrays[position].shape[axis]:
                raise ValueError(
                    f"{self._dims[dim]} is {size} in input {self._inputs[first].name!r}, but "
                    f"{arrays[position].shape[axis]} in input {self._inputs[position].name!r}"
                )
        return np.array([found[dim][0] for dim in range(len(self._dims))], np.int64)


def _staging_buffer(input_: InputSpec) -> Array:
    pages = system.allocate_pages(input_.span[1])
    return np.ndarray(input_.shape, input_.dtype, pages, strides=input_.byte_strides)

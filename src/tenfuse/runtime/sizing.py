"""Inputs and outputs whose sizes are known only at run time, as the caller sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenfuse.runtime.formulas import Formula, text
from tenfuse.runtime.program import CompiledProgram, DType, InputSpec


@dataclass(frozen=True)
class Dim:
    """A size from `min` to `max`, inclusive. Those of one name are one size.

    With no `max` it is any size that memory holds. Code is tuned for the `typical` one.
    """

    name: str
    min: int = 1
    max: int | None = None
    typical: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"a Dim's name must be a string, not {self.name!r}")
        optional = (self.max, self.typical)
        if type(self.min) is not int or any(type(n) not in (int, type(None)) for n in optional):
            raise TypeError(f"the limits and the typical size of {self.name} must be ints")
        if self.min < 0 or (self.max is not None and self.max < self.min):
            raise ValueError(f"{self.name} cannot range from {self.min} to {self.max}")
        if self.typical is not None and not self.allows(self.typical):
            raise ValueError(f"{self.name} is {self.range}, so {self.typical} cannot be typical")

    def allows(self, size: int) -> bool:
        return self.min <= size and (self.max is None or size <= self.max)

    @property
    def range(self) -> str:
        return f"at least {self.min}" if self.max is None else f"from {self.min} to {self.max}"

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class SizedInput:
    """An argument with a `Dim` in its shape, or with strides that may vary."""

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
            ranges = " and ".join(f"{dim} {dim.range}" for dim in dims)
            raise ValueError(
                f"input {self.name!r} must be {self.dtype} of shape {self.shape}, "
                f"{f'with {ranges}, ' if dims else ''}but is {dtype} of shape {shape}"
            )


@dataclass(frozen=True)
class Output:
    """A result. Each size is an int, a `Dim`, the text of a formula, or None if data decides it."""

    name: str
    dtype: DType
    shape: tuple[int | Dim | str | None, ...]


def _fits(size: int | Dim, actual: int) -> bool:
    return size == actual if isinstance(size, int) else size.allows(actual)


def public_specs(
    program: CompiledProgram, dims: Sequence[Dim], axes: Sequence[Sequence[int]]
) -> tuple[list[InputSpec | SizedInput], list[Output]]:
    """The code's inputs and outputs, with a `Dim` for each variable that `axes` gives one."""
    names = {str(program.inputs[position].shape[axis]): dims[dim] for position, axis, dim in axes}

    def shown(size: Formula) -> int | Dim:
        return size if isinstance(size, int) else names.get(str(size)) or Dim(text(size, names), 0)

    def shown_result(size: Formula | None) -> int | Dim | str | None:
        if size is None:
            return None
        return text(size, names) if isinstance(size, list) else shown(size)

    inputs = [
        each.at({})
        if each.is_fixed
        else SizedInput(each.name, each.dtype, tuple(map(shown, each.shape)), each.written)
        for each in program.inputs
    ]
    outputs = [Output(o.name, o.dtype, tuple(map(shown_result, o.shape))) for o in program.outputs]
    return inputs, outputs


def require_equal_sizes(
    inputs: Sequence[InputSpec | SizedInput], shapes: Sequence[Sequence[int]]
) -> None:
    """Checks that each `Dim` has one size in all of the inputs."""
    found: dict[Dim, tuple[int, str]] = {}
    for input_, shape in zip(inputs, shapes):
        for dim, actual in zip(input_.shape, shape):
            if isinstance(dim, Dim):
                size, first = found.setdefault(dim, (actual, input_.name))
                if size != actual:
                    raise ValueError(
                        f"{dim} is {size} in input {first!r}, but {actual} in input {input_.name!r}"
                    )

"""Nodes that the world can observe, and which therefore keep their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Primitive, require


@dataclass(frozen=True)
class Check(Primitive):
    """`(holds, *details)`: unless `holds`, raises `error(message.format(*details))`.

    All operands are 0-d, and the details are integers or floats.
    """

    error: type[Exception]
    message: str

    has_effect = True

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        require(operands[0].dtype == BOOL, "a check tests a bool")
        require(all(operand.shape == () for operand in operands), "a check takes scalars")
        return []

    def __repr__(self) -> str:
        return f"check[{self.error.__name__}: {self.message!r}]"


@dataclass(frozen=True)
class HostCall(Primitive):
    """Calls Python. `function` gets read-only arrays that it must not keep, and returns `results`.

    A function that writes an argument is wrapped to return the new contents as one more result.
    """

    label: str
    function: Callable[..., Sequence[ArrayLike | Any]]
    results: tuple[ArrayType, ...]

    has_effect = True

    def infer(self, *operands: ArrayType) -> tuple[ArrayType, ...]:
        return self.results

    def __repr__(self) -> str:
        return f"host[{self.label}]"
